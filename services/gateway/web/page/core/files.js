// Conversion between files and the base64 text of a JSON message, and downloads.

const DOWNLOAD_URL_LIFETIME_MS = 60_000;

export const toJpegUrl = (base64) => `data:image/jpeg;base64,${base64}`;

/** Return a Blob of the MIME type `type` with the bytes that `base64` encodes. */
export function decodeBase64(base64, type) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Blob([bytes], { type });
}

/** Return the bytes of `blob` as base64 text. */
export function encodeBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").pop());
    reader.onerror = () => reject(new Error("The file cannot be read."));
    reader.readAsDataURL(blob);
  });
}

/** Make the browser save `blob` as `fileName`. */
export function downloadFile(fileName, blob) {
  const link = Object.assign(document.createElement("a"), { download: fileName, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_URL_LIFETIME_MS);
}
