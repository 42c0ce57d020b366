// The cards of uploads and index jobs, newest first.

import { callRpc } from "../core/api.js";
import { cloneTemplate, createElement, findElement, renderList } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { createAction } from "../core/handlers.js";
import { state, watchState } from "../core/state.js";
import { filterListedJobs, hasFailure } from "./jobs.js";
import { removeUpload } from "./uploads.js";

const UPLOAD_LABELS = { queued: "Queued", uploading: "Uploading", failed: "Failed" };
const JOB_LABELS = { running: "Indexing", done: "Finished", cancelled: "Cancelled" };

/** Fill `card`. `done` is the completed fraction, or null for no progress bar. `action` is `{ label, run }`. */
function fillCard(card, { title, status, done, isFailed, messages, action }) {
  card.classList.toggle("failed", Boolean(isFailed));
  findElement("strong", card).textContent = title;
  findElement(".job-status", card).textContent = status;
  Object.assign(findElement("progress", card), { hidden: done === null, value: done ?? 0 });
  const button = findElement("button", card);
  button.hidden = !action;
  if (action) Object.assign(button, { textContent: action.label, onclick: createAction(action.run) });
  const items = messages.map(({ text, isFailure }) => createElement("li", { className: isFailure ? "problem" : "" }, text));
  findElement("ul", card).replaceChildren(...items);
}

function updateUploadCard(card, { id, name, status, done, message }) {
  const actionLabel = { queued: "Cancel", failed: "Dismiss" }[status];
  fillCard(card, {
    title: name,
    status: UPLOAD_LABELS[status],
    done: status === "uploading" ? done : null,
    isFailed: status === "failed",
    messages: message ? [{ text: message, isFailure: true }] : [],
    action: actionLabel && { label: actionLabel, run: () => removeUpload(id) },
  });
}

function formatJobTitle({ title, files, summary }) {
  if (title) return title;
  if (!summary?.firstFileName) return formatCount(files, "file");
  return files > 1 ? `${summary.firstFileName} and ${files - 1} more` : summary.firstFileName;
}

function formatJobStatus({ state: jobState, error, summary, isReconnecting }) {
  if (isReconnecting) return "Reconnecting…";
  if (!summary) return jobState === "running" ? "Waiting" : "Loading…";
  const label = JOB_LABELS[jobState] ?? `Failed: ${error}`;
  const fileCounts = Object.entries(summary.fileCountsByStatus).map(([status, count]) => `${count} ${status}`);
  if (!fileCounts.length) return label;
  const sightings = formatCount(summary.sightingCount, "sighting");
  const people = formatCount(summary.personCount, "person", "people");
  return `${label}: ${fileCounts.join(", ")}. ${sightings} stored, ${people} kept out.`;
}

function updateJobCard(card, job) {
  const isRunning = job.state === "running";
  fillCard(card, {
    title: formatJobTitle(job),
    status: formatJobStatus(job),
    done: isRunning ? job.done : null,
    isFailed: hasFailure(job),
    messages: job.summary?.messages ?? [],
    action: isRunning && { label: "Cancel", run: () => callRpc("Index/CancelJob", { id: job.id }) },
  });
}

function renderCards(list, items, update) {
  renderList(list, items, { getKey: (item) => item.id, create: () => cloneTemplate("job-template"), update });
}

watchState(["uploads"], () => renderCards(findElement("#uploads"), state.uploads, updateUploadCard));
watchState(["jobs"], () => renderCards(findElement("#jobs"), filterListedJobs(state.jobs).reverse(), updateJobCard));
