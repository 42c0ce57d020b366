// The upload queue in `state.uploads`. An entry is `{ id, name, status, done, message }`, and its status is
// "queued", "uploading" or "failed". A completed upload is replaced by its job.

import { uploadFile } from "../core/api.js";
import { state, updateState } from "../core/state.js";
import { readTabValue, writeTabValue } from "../core/tab_storage.js";
import { addJob } from "./jobs.js";

const INTERRUPTED = { status: "failed", message: "The page was reloaded before the upload ended. Upload it again." };

/** A promise chain that sends one file at a time. */
let uploadQueue = Promise.resolve();

function updateUpload(id, changes) {
  updateState({ uploads: state.uploads.map((upload) => (upload.id === id ? { ...upload, ...changes } : upload)) });
}

export function removeUpload(id) {
  updateState({ uploads: state.uploads.filter((upload) => upload.id !== id) });
}

/** Return why the server would reject `file`, or "". */
function findProblem(file) {
  const limitMb = state.caller.upload_limit_mb;
  if (!file.size) return "The file is empty, or is a directory.";
  return file.size > limitMb * 1e6 ? `The file is larger than the server's limit of ${limitMb} MB.` : "";
}

async function sendFile(id, file, origin) {
  if (!state.uploads.some((upload) => upload.id === id)) return; // cancelled
  updateUpload(id, { status: "uploading" });
  try {
    const job = await uploadFile(file, origin, (done) => updateUpload(id, { done }));
    removeUpload(id);
    addJob(job, file.name);
  } catch (error) {
    updateUpload(id, { status: "failed", message: error.message });
  }
}

/** Queue `files` for upload and indexing, with the Origin message `origin`. */
export function queueUploads(files, origin) {
  const uploads = [];
  for (const file of files) {
    const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
    const message = findProblem(file);
    uploads.push({ id, name: file.name, status: message ? "failed" : "queued", done: 0, message });
    if (!message) uploadQueue = uploadQueue.then(() => sendFile(id, file, origin));
  }
  updateState({ uploads: [...state.uploads, ...uploads] });
}

// The server knows nothing of these files, so only the tab can list them after a reload.
addEventListener("pagehide", () => {
  const failedUploads = state.uploads.map((upload) => (upload.message ? upload : { ...upload, ...INTERRUPTED }));
  writeTabValue("uploads", failedUploads);
});
updateState({ uploads: readTabValue("uploads", []) });
