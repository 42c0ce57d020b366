// The dialog that shows a hit in its frame. The server masks people before it sends a frame.

import { HTTP_STATUS, callRpc } from "../core/api.js";
import { createElement, findElement, findElements } from "../core/dom.js";
import { toJpegUrl } from "../core/files.js";
import { formatDateTime, formatOffset, getFileName, joinNonEmpty } from "../core/format.js";
import { state } from "../core/state.js";
import { BoxSelector, scaleBox } from "./box_selector.js";
import { addImage } from "./query_images.js";
import { searchBySighting, submitSearch } from "./results.js";

/** The server sends frames up to this long before and after a sighting. */
const MAX_CONTEXT_SECONDS = 30;
/** A frame is that of a stored view if their times differ by less than this. */
const VIEW_TIME_TOLERANCE_SECONDS = 0.002;
const STEP_SECONDS_BY_KEY = { ",": -0.5, ".": 0.5, "<": -5, ">": 5 };

const dialog = findElement("#context");
const slider = findElement("#steps input");
const boxSelector = new BoxSelector(findElement(".boxer", dialog), searchByBox);

/** The `{ hit, time, rangeLoaded }` that the user requested last, or null while the dialog is closed. */
let latestRequest = null;
/** The frame in view, as a query image. */
let shownImage = null;
let isLoading = false;

/** Return the object's box in `frame` as fractions, or null if `sighting` has no view of that frame. */
function findObjectBox(sighting, frame) {
  const view = sighting.views.find(({ time }) => Math.abs(time - frame.time) < VIEW_TIME_TOLERANCE_SECONDS);
  return view ? scaleBox(view.box, 1 / frame.width, 1 / frame.height) : null;
}

/** Return the label of `hit`, with its strength and score if it is the result of a search. */
function formatTitle({ sighting, score, strong }) {
  if (score === undefined) return sighting.label;
  return `${sighting.label}, ${strong ? "strong" : "weak"} match, ${score.toFixed(3)}`;
}

/** Return the clock time of `frame` of `sighting`, and its offset in the video. */
function formatFrameTime(sighting, frame) {
  const clockTime = sighting.clock_start && Date.parse(sighting.clock_start) + 1000 * (frame.time - sighting.start);
  return joinNonEmpty([formatDateTime(clockTime), sighting.end && formatOffset(frame.time)], " · ");
}

function setStatus(text, kind = "") {
  const status = findElement("#context-status");
  status.textContent = text;
  status.className = kind;
}

/** Show the frame `image`, or else the base64 `thumbnail`, or else nothing. */
function showContent({ image = null, objectBox, thumbnail }) {
  shownImage = image;
  boxSelector.showImage(image, { objectBox });
  findElement("#context-thumbnail").replaceChildren(
    thumbnail ? createElement("img", { src: toJpegUrl(thumbnail), alt: "The stored thumbnail" }) : "",
  );
}

/** Limit the slider to the duration of the source of `hit`, because the server rejects a later time. */
async function limitSliderRange(hit) {
  const { source_id, end } = hit.sighting;
  const { sources } = await callRpc("Search/ListSources", { source: source_id }).catch(() => ({ sources: [] }));
  if (hit !== latestRequest?.hit || !sources.length) return;
  slider.max = Math.min(end + MAX_CONTEXT_SECONDS, Math.max(sources[0].seconds, end));
}

/** Fetch and show the frame of `request`, unless a newer request replaces it meanwhile. */
async function loadFrame(request) {
  const { sighting, view } = request.hit;
  await request.rangeLoaded;
  if (request !== latestRequest) return;
  request.time = Math.min(request.time, slider.max);
  slider.value = request.time;
  const { purpose } = state.draft;
  const frame = await callRpc("Search/GetFrame", { view_id: view.id, time: request.time, purpose });
  // A large frame is scaled down, and a box must be in the pixels of the JPEG.
  const decoded = createElement("img", { src: toJpegUrl(frame.jpeg) });
  await decoded.decode();
  if (request !== latestRequest) return;
  const image = {
    name: getFileName(sighting.source),
    photo: frame.jpeg,
    width: decoded.naturalWidth,
    height: decoded.naturalHeight,
    sourceId: sighting.source_id,
    viewId: view.id,
  };
  showContent({ image, objectBox: findObjectBox(sighting, frame) });
  setStatus(formatFrameTime(sighting, frame));
}

/** Show `error`, and the stored thumbnail instead of the frame that `request` failed to load. */
async function showFailure(request, error) {
  const { jpeg } = await callRpc("Search/GetThumbnail", { view_id: request.hit.view.id }).catch(() => ({}));
  if (request !== latestRequest) return;
  showContent({ thumbnail: jpeg });
  setStatus(`The frame cannot be shown. ${error.message}`, "problem");
  if (error.status === HTTP_STATUS.notFound) findElement("#steps").hidden = true;
}

/** Show the frame at `time` seconds. One frame loads at a time; of the requests meanwhile, the last wins. */
async function seekTo(time) {
  latestRequest = { ...latestRequest, time: Math.max(time, slider.min) };
  slider.value = latestRequest.time;
  setStatus("Masking the people in the frame…", "busy");
  if (isLoading) return;
  isLoading = true;
  let request;
  while (latestRequest && request !== latestRequest) {
    request = latestRequest;
    try {
      await loadFrame(request);
    } catch (error) {
      await showFailure(request, error);
    }
  }
  isLoading = false;
}

const stepBy = (seconds) => seekTo(Math.min(latestRequest.time, slider.max) + seconds);

function searchByBox(box) {
  const imageId = addImage(shownImage);
  dialog.close();
  submitSearch({ query: { imageId, box } });
}

/** Open the dialog at the frame of `hit`. */
export function openFrameDialog(hit) {
  const { sighting, view } = hit;
  const isVideo = Boolean(sighting.end);
  const interval = isVideo ? `seen from ${formatOffset(sighting.start)} to ${formatOffset(sighting.end)}` : "";
  findElement("#context-title").textContent = formatTitle(hit);
  findElement("#context-file").textContent = joinNonEmpty([sighting.camera, sighting.source, interval], " · ");
  findElement("#steps").hidden = !isVideo;
  slider.min = Math.max(sighting.start - MAX_CONTEXT_SECONDS, 0);
  slider.max = sighting.end;
  latestRequest = { hit, rangeLoaded: limitSliderRange(hit) };
  showContent({ thumbnail: hit.thumbnail });
  dialog.showModal();
  seekTo(view.time);
}

// The content is removed, so that none of it remains if its source is forgotten.
dialog.onclose = () => {
  if (dialog.open) return; // reopened before this event was dispatched
  latestRequest = null;
  showContent({});
  for (const element of findElements("#context-title, #context-file, #context-status")) element.textContent = "";
};
dialog.onkeydown = ({ key }) => {
  if (key in STEP_SECONDS_BY_KEY && !findElement("#steps").hidden) stepBy(STEP_SECONDS_BY_KEY[key]);
};
findElement("#like").onclick = () => {
  const { hit } = latestRequest;
  dialog.close();
  searchBySighting(hit);
};
findElement("#to-view").onclick = () => seekTo(latestRequest.hit.view.time);
slider.onchange = () => seekTo(slider.valueAsNumber);
for (const button of findElements("[data-step]")) button.onclick = () => stepBy(Number(button.dataset.step));
