// Keeps the Search section consistent with the URL and with the store. A change of the store never repeats a
// query, because that would log a search that nobody submitted.

import { MAX_PAGE_SIZE, callRpc } from "../core/api.js";
import { withErrorNotice } from "../core/handlers.js";
import { state, updateState, watchState } from "../core/state.js";
import { removeImagesOfSources } from "./query_images.js";
import { discardQuery, followSearch, runSearch, updateResults } from "./results.js";
import { deselectSources } from "./selection.js";

const OVERVIEW_FIELDS_BY_FILTER = { camera: "cameras", label: "labels" };

/** The overview when the user last entered the section, or null. */
let previousOverview = null;

/** Remove everything that derives from the sources in the Set `sourceIds`: hits, frames, selection and query. */
export function removeSources(sourceIds) {
  const isKept = (hit) => !sourceIds.has(hit.sighting.source_id);
  const { pager, hits, cards, example } = state.results;
  const queryImage = state.images.get(state.search.query?.imageId);
  if ((example && !isKept(example)) || sourceIds.has(queryImage?.sourceId)) {
    updateState({ results: { search: null, status: "loading", hits: [], cards: [] } });
    discardQuery();
  } else {
    pager?.filterHits?.(isKept);
    updateResults({ hits: hits.filter(isKept), cards: cards.filter(isKept) });
  }
  removeImagesOfSources(sourceIds);
  deselectSources(sourceIds);
}

/** Return the ids of the sources that the state refers to and the store no longer has. */
async function findForgottenSources() {
  const { hits, example } = state.results;
  const viewIdsBySource = new Map();
  for (const { sighting, view } of example ? [example, ...hits] : hits) viewIdsBySource.set(sighting.source_id, view.id);
  for (const { sourceId, viewId } of [...state.selection.values(), ...state.images.values()]) {
    if (sourceId) viewIdsBySource.set(sourceId, viewId);
  }
  const forgottenIds = new Set();
  const entries = [...viewIdsBySource];
  for (let start = 0; start < entries.length; start += MAX_PAGE_SIZE) {
    const batch = entries.slice(start, start + MAX_PAGE_SIZE);
    const { jpegs } = await callRpc("Search/BatchGetThumbnails", { view_ids: batch.map(([, viewId]) => viewId) });
    for (const [sourceId, viewId] of batch) {
      if (!(viewId in jpegs)) forgottenIds.add(sourceId);
    }
  }
  return forgottenIds;
}

/** Discard the search if it filters by a camera or label that the store had in `previous`, and no longer has. */
function discardObsoleteFilters(previous) {
  const filters = { ...state.search.filters };
  const obsoleteNames = Object.keys(OVERVIEW_FIELDS_BY_FILTER).filter((name) => {
    const field = OVERVIEW_FIELDS_BY_FILTER[name];
    return previous[field].includes(filters[name]) && !state.overview[field].includes(filters[name]);
  });
  for (const name of obsoleteNames) delete filters[name];
  if (obsoleteNames.length) discardQuery({ filters });
}

/** Apply the changes of the store. `keptSearch` is the search whose results predate them, or null. */
async function applyStoreChanges(keptSearch) {
  const overview = await callRpc("Search/GetOverview");
  const previous = previousOverview;
  updateState({ overview });
  if (JSON.stringify(overview) === JSON.stringify(previous)) return;
  const forgottenIds = await findForgottenSources();
  previousOverview = overview;
  if (forgottenIds.size) removeSources(forgottenIds);
  if (previous) discardObsoleteFilters(previous);
  if (state.results.search !== keptSearch || !keptSearch) return;
  if (keptSearch.query) updateResults({ isStale: true });
  else await runSearch(); // listing sightings is not logged
}

watchState(["section", "search"], (previous) => {
  if (state.section !== "search") return;
  const keepsResults = state.results.search === state.search;
  if (previous.section !== "search") withErrorNotice(applyStoreChanges)(keepsResults ? state.search : null);
  if (!keepsResults) followSearch();
});
