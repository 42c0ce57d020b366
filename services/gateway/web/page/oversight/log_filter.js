// Filtering the query log, newest entry first. The RPC has no filters, so its pages are scanned here.

import { MAX_PAGE_SIZE, createPageFetcher } from "../core/api.js";

const PAGE_SIZE = 100;
/** One call scans at most this many of the RPC's pages, so that a rare match in a long log does not block it. */
const MAX_SCANNED_PAGES = 20;

/**
 * Return a function that fetches the next `{ items, hasMore }` of the entries that match. `user` is part of a
 * name. `firstDay` and `lastDay` are inclusive local dates, as YYYY-MM-DD. An empty value matches every entry.
 */
export function createLogFetcher({ user, firstDay, lastDay, onlyRefusals }) {
  const firstMs = firstDay ? Date.parse(`${firstDay}T00:00`) : -Infinity;
  const lastMs = lastDay ? Date.parse(`${lastDay}T23:59:59.999`) : Infinity;
  const isMatch = (entry) =>
    entry.user.toLowerCase().includes(user.toLowerCase()) &&
    Date.parse(entry.time) >= firstMs &&
    Date.parse(entry.time) <= lastMs &&
    (!onlyRefusals || entry.outcome.startsWith("refused"));
  const isFiltered = user || firstDay || lastDay || onlyRefusals;
  const request = { newest_first: true, page_size: isFiltered ? MAX_PAGE_SIZE : PAGE_SIZE };
  const fetchEntries = createPageFetcher("Oversight/ListLogEntries", "entries", request);
  const matches = [];
  let hasOlderEntries = true;

  return async () => {
    if (firstMs > lastMs) throw new Error("From is later than To. Change one of them.");
    for (let pageCount = 0; hasOlderEntries && matches.length < PAGE_SIZE && pageCount < MAX_SCANNED_PAGES; pageCount++) {
      const page = await fetchEntries();
      matches.push(...page.items.filter(isMatch));
      hasOlderEntries = page.hasMore;
    }
    const items = matches.splice(0, PAGE_SIZE);
    return { items, hasMore: hasOlderEntries || matches.length > 0 };
  };
}
