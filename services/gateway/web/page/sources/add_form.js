// The form that adds footage, from a path on the server or by upload.

import { callRpc } from "../core/api.js";
import { findElement } from "../core/dom.js";
import { createAction, withErrorNotice } from "../core/handlers.js";
import { suggestPaths } from "../core/path_suggestions.js";
import { hasRole, state, watchState } from "../core/state.js";
import { addJob, loadJobs } from "./jobs.js";
import { queueUploads } from "./uploads.js";

const form = findElement("#add-path");
const getOrigin = () => ({ camera: form.camera.value.trim() || undefined });

/** Queue the chosen, dropped or pasted `files` under the camera in the form. */
export function addUploads(files) {
  if (!hasRole("index")) throw new Error("Your token may not add footage.");
  queueUploads(files, getOrigin());
}

async function indexServerPath() {
  const path = form.path.value.trim();
  addJob(await callRpc("Index/IndexPaths", { paths: [path], origin: getOrigin() }), path);
  form.path.value = "";
}

async function showRoots() {
  const roots = await suggestPaths("");
  form.path.placeholder = roots?.[0] ?? "";
  findElement("#no-roots").hidden = roots?.length !== 0;
}

watchState(["section"], () => {
  if (state.section !== "sources" || !hasRole("index")) return;
  findElement("#not-kept").hidden = state.caller.keeps_uploads;
  showRoots();
  withErrorNotice(loadJobs)();
});
form.path.oninput = () => suggestPaths(form.path.value);
form.onsubmit = createAction(indexServerPath);
findElement("#upload").onchange = withErrorNotice(({ target }) => {
  addUploads([...target.files]);
  target.value = "";
});
