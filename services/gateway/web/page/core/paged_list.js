// Loading a list from the server into the state, one page at a time.

import { state, updateState } from "./state.js";

/** Maintains `state[stateKey]` as `{ status, message, items, hasMore }`. */
export class PagedList {
  #stateKey;
  #fetchNextPage;

  constructor(stateKey) {
    this.#stateKey = stateKey;
  }

  /** Remove the items, and show that the list is loading. */
  clearItems() {
    this.#setList({ status: "loading", items: [], hasMore: false });
  }

  /** Replace the items with the first page of `fetchNextPage`, which resolves to `{ items, hasMore }`. */
  async loadFirstPage(fetchNextPage) {
    this.#fetchNextPage = fetchNextPage;
    let list;
    try {
      list = { status: "ready", ...(await fetchNextPage()) };
    } catch (error) {
      list = { status: "failed", message: error.message, items: [], hasMore: false };
    }
    if (fetchNextPage === this.#fetchNextPage) this.#setList(list);
  }

  /** Append the next page. After an error, which is thrown, the earlier pages stay. */
  async loadNextPage() {
    const fetchNextPage = this.#fetchNextPage;
    const page = await fetchNextPage();
    if (fetchNextPage !== this.#fetchNextPage) return;
    this.#setList({ status: "ready", ...page, items: [...state[this.#stateKey].items, ...page.items] });
  }

  #setList(list) {
    updateState({ [this.#stateKey]: list });
  }
}
