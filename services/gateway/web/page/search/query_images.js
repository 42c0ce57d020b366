// The query images in `state.images`. A URL holds only an image's id.
// An image is `{ name, photo, preview, width, height }`. `photo` is the base64 file that a search sends, and
// `preview` a base64 JPEG of it. A frame is its own preview, and has the `sourceId` and `viewId` of its hit.

import { HTTP_STATUS, fetchImagePreview } from "../core/api.js";
import { encodeBase64 } from "../core/files.js";
import { state, updateState } from "../core/state.js";
import { readTabValue, writeTabValue } from "../core/tab_storage.js";

const MAX_IMAGE_MB = 45;
const MAX_IMAGE_COUNT = 8;
/** Browsers store about 5 million characters for a tab, and the selection needs some of them. */
const MAX_STORED_CHARACTERS = 4_000_000;

/** Replace `state.images` with `entries`, and store the newest ones that fit for a reload. */
function setImages(entries) {
  const storedEntries = [];
  let freeCharacters = MAX_STORED_CHARACTERS;
  for (const [id, image] of entries.toReversed()) {
    const characterCount = image.photo.length + (image.preview?.length ?? 0);
    if (characterCount > freeCharacters) continue;
    freeCharacters -= characterCount;
    storedEntries.unshift([id, image]);
  }
  writeTabValue("images", storedEntries);
  updateState({ images: new Map(entries) });
}

/** Add `image`, drop the oldest images beyond MAX_IMAGE_COUNT, and return the new id. */
export function addImage(image) {
  const id = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
  setImages([...state.images, [id, image]].slice(-MAX_IMAGE_COUNT));
  return id;
}

/** Remove the frames of the sources in the Set `sourceIds`. */
export function removeImagesOfSources(sourceIds) {
  setImages([...state.images].filter(([, image]) => !sourceIds.has(image.sourceId)));
}

/** Return the user's `file` as an image. The server decodes it, so a box has the orientation of a search. */
export async function readImageFile(file) {
  if (file.type && !file.type.startsWith("image/")) {
    throw new Error(`${file.name} is not an image. Use a photo or a screenshot; videos go under Sources.`);
  }
  if (file.size > MAX_IMAGE_MB * 1e6) throw new Error(`${file.name} is larger than ${MAX_IMAGE_MB} MB.`);
  try {
    const [photo, { jpeg, width, height }] = await Promise.all([encodeBase64(file), fetchImagePreview(file)]);
    return { name: file.name, photo, preview: jpeg, width, height };
  } catch (error) {
    if (error.status === HTTP_STATUS.badRequest) throw new Error(`${file.name} cannot be read. ${error.message}.`);
    throw error;
  }
}

updateState({ images: new Map(readTabValue("images", [])) });
