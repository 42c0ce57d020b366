// The two sources of the grid's hits: a search, and the list of all sightings in a scope.
// Both have `fetchNextPage()`, which resolves to `{ items, hasMore }`.

import { callRpc, createPageFetcher } from "../core/api.js";

const PAGE_SIZE = 48;
const INITIAL_LIMIT = 4 * PAGE_SIZE;
const MAX_LIMIT = 10_000;
const LIMIT_GROWTH_FACTOR = 4;
/** More hits are requested once this fraction of the loaded hits has been shown. */
const PREFETCH_FRACTION = 1 / 4;
/** If more than this fraction of the loaded hits is strong, a larger limit may find more strong hits. */
const STRONG_FRACTION_FOR_GROWTH = 1 / 2;

/** Searches run one at a time, because the server admits only one with a large image. */
let searchQueue = Promise.resolve();

/** Return the hits for `request`, strong ones first. It is not sent if `signal` aborts while it is queued. */
async function fetchHits(request, signal) {
  const response = searchQueue.then(() => {
    signal.throwIfAborted();
    return callRpc("Search/Search", request);
  });
  searchQueue = response.catch(() => {});
  const { hits } = await response;
  return hits.sort((a, b) => b.strong - a.strong);
}

/** The hits of one search. The RPC has no page token, so the search is repeated with a growing limit. */
export class SearchPager {
  /** All hits that have been loaded, including those of pages that have not been fetched. */
  hits = [];
  #request;
  #signal;
  #limit = 0;
  #canLoadMore = true;
  #fetchedCount = 0;
  /** The promise of the search in progress, or null. */
  #pendingLoad = null;

  /** `request` is a SearchRequest without a limit. No search is sent after `signal` has aborted. */
  constructor(request, signal) {
    this.#request = request;
    this.#signal = signal;
  }

  /** Whether a larger limit may find more strong hits. */
  get mayHaveMoreStrongHits() {
    const strongCount = this.hits.filter((hit) => hit.strong).length;
    return this.#canLoadMore && strongCount > this.hits.length * STRONG_FRACTION_FOR_GROWTH;
  }

  async fetchNextPage() {
    if (this.#canLoadMore && this.#fetchedCount >= this.hits.length * PREFETCH_FRACTION) {
      const load = this.#loadMoreHits();
      if (this.#fetchedCount >= this.hits.length) await load;
      else load.catch(() => {}); // a failed prefetch is repeated for the next page
    }
    const items = this.hits.slice(this.#fetchedCount, this.#fetchedCount + PAGE_SIZE);
    this.#fetchedCount += items.length;
    return { items, hasMore: this.#fetchedCount < this.hits.length || this.#canLoadMore };
  }

  /** Return the strong hits, after raising the limit until they are at most half of the loaded hits. */
  async fetchAllStrongHits() {
    while (this.mayHaveMoreStrongHits) await this.#loadMoreHits();
    return this.hits.filter((hit) => hit.strong);
  }

  /** Keep only the hits for which `isKept(hit)` is true. */
  filterHits(isKept) {
    this.#fetchedCount = this.hits.slice(0, this.#fetchedCount).filter(isKept).length;
    this.hits = this.hits.filter(isKept);
  }

  /** Repeat the search with a larger limit, unless that is in progress already. */
  #loadMoreHits() {
    this.#pendingLoad ??= this.#appendNewHits().finally(() => {
      this.#pendingLoad = null;
    });
    return this.#pendingLoad;
  }

  async #appendNewHits() {
    const limit = Math.min(LIMIT_GROWTH_FACTOR * this.#limit || INITIAL_LIMIT, MAX_LIMIT);
    const hits = await fetchHits({ ...this.#request, limit }, this.#signal);
    const knownIds = new Set(this.hits.map((hit) => hit.sighting.id));
    this.hits = [...this.hits, ...hits.filter((hit) => !knownIds.has(hit.sighting.id))];
    this.#limit = limit;
    this.#canLoadMore = hits.length >= limit && limit < MAX_LIMIT;
  }
}

/** All sightings in `scope`, as hits without a score. They are shown while there is no query. */
export class SightingPager {
  /** Always empty: only ranked hits are summarized and drawn on the timeline. */
  hits = [];
  #fetchSightings;

  constructor(scope) {
    this.#fetchSightings = createPageFetcher("Search/ListSightings", "sightings", { scope, page_size: PAGE_SIZE });
  }

  async fetchNextPage() {
    const { items, hasMore } = await this.#fetchSightings();
    return { items: items.map((sighting) => ({ sighting, view: sighting.views[0] })), hasMore };
  }
}
