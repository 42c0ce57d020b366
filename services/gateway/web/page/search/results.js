// Submitting a search, and loading its outcome into `state.results`, which has these fields:
//   search   The value of `state.search` that the results are for.
//   status   "loading", "ready", "needsBox", or "refused" or "failed" with a `message`.
//   hits     The ranked hits that have been loaded.
//   cards    The hits in the grid, each with a base64 `thumbnail`. `hasMore` is true if `pager` has another page.
//   example  For "More like this", the card of the query's sighting.
//   isStale  True if the indexed footage has changed since the search.

import { HTTP_STATUS, callRpc } from "../core/api.js";
import { isSameSearch, navigateTo } from "../core/navigation.js";
import { createDraft, showNotice, state, updateState } from "../core/state.js";
import { SearchPager, SightingPager } from "./pagers.js";
import { buildScope, buildSearchRequest } from "./requests.js";

/** Aborted when a newer search starts. */
let searchController = new AbortController();
/** The page of hits whose thumbnails failed to load, as `{ pager, page }`, or null. */
let incompletePage = null;

export function updateResults(changes) {
  updateState({ results: { ...state.results, ...changes } });
}

/** Submit the current search with the `query` or `filters` in `changes`, under the purpose in the form. */
export function submitSearch(changes) {
  const search = { ...state.search, purpose: state.draft.purpose, ...changes };
  showNotice("");
  const isRepetition = isSameSearch(search, state.search);
  navigateTo({ search });
  updateState({ draft: createDraft(search) });
  if (isRepetition && state.results.status !== "loading") runSearch();
}

export const searchBySighting = ({ sighting }) => submitSearch({ query: { like: sighting.id } });

/** Replace the current history entry with one that has `changes` and no query. The form's purpose is kept. */
export function discardQuery(changes = {}) {
  const search = { ...state.search, query: null, purpose: state.draft.purpose, ...changes };
  navigateTo({ search, replacesEntry: true });
}

/** Return `hits` with their thumbnails. A hit that has been forgotten is omitted. */
async function fetchCards(hits) {
  const { jpegs } = await callRpc("Search/BatchGetThumbnails", { view_ids: hits.map((hit) => hit.view.id) });
  return hits.filter((hit) => hit.view.id in jpegs).map((hit) => ({ ...hit, thumbnail: jpegs[hit.view.id] }));
}

/** Return the card of the sighting `id`, or undefined if it has been forgotten. */
async function fetchExample(id) {
  try {
    const sighting = await callRpc("Search/GetSighting", { id });
    const [card] = await fetchCards([{ sighting, view: sighting.views[0] }]);
    return card;
  } catch (error) {
    if (error.status === HTTP_STATUS.notFound) return undefined;
    throw error;
  }
}

/** Load the first page of `search`. Throw on an error, and once `signal` has aborted. */
async function loadResults(search, signal) {
  const { query } = search;
  if (query?.imageId && !state.images.has(query.imageId)) {
    discardQuery();
    showNotice("This tab no longer has the image of that search. Choose it again.");
    return;
  }
  if (query?.box === null) {
    updateResults({ status: "needsBox" });
    return;
  }
  if (query?.like) {
    const example = await fetchExample(query.like);
    signal.throwIfAborted();
    if (!example) {
      discardQuery();
      showNotice("The object of that search is no longer in the store.");
      return;
    }
    updateResults({ example });
  }
  const pager = query
    ? new SearchPager(buildSearchRequest(search), signal)
    : new SightingPager(buildScope(search.filters));
  const { items, hasMore } = await pager.fetchNextPage();
  const cards = await fetchCards(items);
  signal.throwIfAborted();
  updateResults({ status: "ready", pager, hits: pager.hits, cards, hasMore });
}

/** Replace the results with those of `state.search`. The previous hits are removed at once. */
export async function runSearch() {
  searchController.abort();
  searchController = new AbortController();
  const { signal } = searchController;
  const { search } = state;
  updateState({ results: { search, status: "loading", hits: [], cards: [] } });
  try {
    await loadResults(search, signal);
  } catch (error) {
    if (signal.aborted) return;
    updateResults({ status: error.status === HTTP_STATUS.refused ? "refused" : "failed", message: error.message });
  }
}

/** Load the results of a changed `state.search`. Other filters do not repeat, and log, a refused query. */
export function followSearch() {
  const { search, status } = state.results;
  const isSameQuery = JSON.stringify(search?.query) === JSON.stringify(state.search.query);
  if (status === "refused" && isSameQuery) updateResults({ search: state.search });
  else runSearch();
}

/** Append the next page to the grid. After an error, the next call loads the same page. */
export async function loadNextPage() {
  const { pager, hasMore } = state.results;
  if (!hasMore) return;
  const page = incompletePage?.pager === pager ? incompletePage.page : await pager.fetchNextPage();
  incompletePage = { pager, page };
  const cards = await fetchCards(page.items);
  incompletePage = null;
  if (pager !== state.results.pager) return;
  updateResults({ hits: pager.hits, cards: [...state.results.cards, ...cards], hasMore: page.hasMore });
}
