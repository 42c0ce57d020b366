// The table of indexed sources, and forgetting one of them.

import { callRpc, createPageFetcher } from "../core/api.js";
import { createElement, createTableRow, findElement, renderList } from "../core/dom.js";
import { formatCount, formatDateTime, getFileName, joinNonEmpty } from "../core/format.js";
import { createAction } from "../core/handlers.js";
import { PagedList } from "../core/paged_list.js";
import { renderListPlaceholder } from "../core/placeholder.js";
import { hasRole, state, updateState, watchState } from "../core/state.js";
import { removeSources } from "../search/synchronization.js";
import { loadJobs } from "./jobs.js";

/** The minimum time between reloads while jobs run, because counting a large store keeps the server busy. */
const RELOAD_INTERVAL_MS = 3000;

const table = findElement("#source-list");
const forgetDialog = findElement("#forget");
const forgetForm = findElement("form", forgetDialog);
const sourceList = new PagedList("sources");
let reloadTimer;

/** Reload the store's totals and the first page of sources. */
async function reloadSources() {
  clearTimeout(reloadTimer);
  reloadTimer = undefined;
  if (!hasRole("search")) return;
  const fetchSources = createPageFetcher("Search/ListSources", "sources");
  const [overview] = await Promise.all([
    callRpc("Search/GetOverview").catch(() => state.overview), // the list shows the error
    sourceList.loadFirstPage(fetchSources),
  ]);
  updateState({ overview });
}

/** Reload the sources when a job has finished a file: at once if no job is running, and otherwise at intervals. */
function followJobs({ jobs: previousJobs = [] }) {
  const previousById = new Map(previousJobs.map((job) => [job.id, job]));
  const hasAdvanced = (job) => {
    const previous = previousById.get(job.id);
    // Only a job that the user has just started has a title, and it may have ended before its first update.
    return previous && (job.files_finished !== previous.files_finished || job.title !== previous.title);
  };
  if (!state.jobs.some(hasAdvanced)) return;
  if (state.jobs.some((job) => job.state === "running")) reloadTimer ??= setTimeout(reloadSources, RELOAD_INTERVAL_MS);
  else reloadSources();
}

async function forgetSource(source) {
  try {
    await callRpc("Search/ForgetSources", { sources: [source.id], purpose: forgetForm.purpose.value });
    removeSources(new Set([source.id]));
  } finally {
    forgetDialog.close();
    await Promise.all([reloadSources(), loadJobs()]);
  }
}

function openForgetDialog(source) {
  forgetForm.reset();
  forgetForm.onsubmit = createAction(() => forgetSource(source));
  findElement("#forget-source").textContent = `${source.path} (source ${source.id})`;
  forgetDialog.showModal();
}

/** Return the table row for `source`, with a Forget button if the user is an admin. */
function createSourceRow(source) {
  const ariaLabel = `Forget ${getFileName(source.path)}`;
  return createTableRow(table, [
    source.path,
    source.id,
    source.camera,
    formatDateTime(source.recorded_at) || "Unknown",
    joinNonEmpty([source.status, source.reason], ": "),
    source.sightings,
    source.people_kept_out,
    hasRole("admin") && createElement("button", { ariaLabel, onclick: () => openForgetDialog(source) }, "Forget"),
  ]);
}

function renderSources() {
  const { items, hasMore } = state.sources;
  const sortedSources = items.toSorted((a, b) => a.path.localeCompare(b.path));
  renderList(table.tBodies[0], sortedSources, { getKey: JSON.stringify, create: createSourceRow });
  findElement("#more-sources").hidden = !hasMore;
  renderListPlaceholder(findElement("#sources-placeholder"), state.sources, {
    noun: "sources",
    empty: { title: "Nothing has been indexed yet", paragraphs: ["Indexed videos and photos are listed here."] },
    reload: reloadSources,
  });
}

function formatTotals(overview) {
  if (!overview?.sources) return "";
  const sightings = formatCount(overview.sightings, "sighting");
  const sources = formatCount(overview.sources, "source");
  const people = formatCount(overview.people_kept_out, "person", "people");
  return `${sightings} in ${sources}. About ${people} kept out.`;
}

watchState(["sources"], renderSources);
watchState(["overview"], () => findElement("#totals").replaceChildren(formatTotals(state.overview)));
watchState(["jobs"], followJobs);
watchState(["section"], () => state.section === "sources" && reloadSources());
findElement("#more-sources").onclick = createAction(() => sourceList.loadNextPage());
forgetDialog.onclose = () => {
  if (!forgetDialog.open) findElement("#forget-source").textContent = "";
};
