// The table of the query log, and the verification of its hash chain.

import { callRpc } from "../core/api.js";
import { createTableRow, findElement, renderList } from "../core/dom.js";
import { formatDateTime } from "../core/format.js";
import { createAction } from "../core/handlers.js";
import { PagedList } from "../core/paged_list.js";
import { renderListPlaceholder } from "../core/placeholder.js";
import { state, watchState } from "../core/state.js";
import { createLogFetcher } from "./log_filter.js";

/** A longer list is shown as its first items and a count. */
const MAX_LISTED_ITEMS = 4;
/** Matches a SHA-256 digest, and captures its first 12 digits. */
const SHA256_PATTERN = /\b([0-9a-f]{12})[0-9a-f]{52}\b/g;

const table = findElement("#log");
const filterForm = findElement("#log-filters");
const logList = new PagedList("log");

/** Format a `value` of an entry, with long lists and SHA-256 digests shortened. */
function abbreviateValue(value) {
  if (!Array.isArray(value)) return String(value).replace(SHA256_PATTERN, "$1…");
  const listedItems = value.slice(0, MAX_LISTED_ITEMS).map(abbreviateValue).join(", ");
  return value.length > MAX_LISTED_ITEMS ? `${listedItems} and ${value.length - MAX_LISTED_ITEMS} more` : listedItems;
}

/** Format the query of an entry as sorted "key: value" pairs. The user's text is never shortened. */
function formatDetails({ action, query, sources }) {
  const fields = { ...query };
  // The sources of a search are those of its hits. Those of any other action are what it applied to.
  if (action !== "search" && sources.length) fields.sources = sources;
  const pairs = Object.entries(fields)
    .filter(([, value]) => value !== null)
    .map(([key, value]) => `${key}: ${key === "text" ? value : abbreviateValue(value)}`);
  return pairs.sort().join("; ");
}

function createLogRow(entry) {
  const { number, time, user, action, purpose, outcome } = entry;
  const row = createTableRow(table, [number, formatDateTime(time), user, action, purpose, formatDetails(entry), outcome]);
  row.classList.toggle("refused", outcome.startsWith("refused"));
  return row;
}

function reloadLog() {
  logList.clearItems();
  const { user, firstDay, lastDay, onlyRefusals } = filterForm;
  return logList.loadFirstPage(
    createLogFetcher({
      user: user.value.trim(),
      firstDay: firstDay.value,
      lastDay: lastDay.value,
      onlyRefusals: onlyRefusals.checked,
    }),
  );
}

function renderLog() {
  const { items, hasMore } = state.log;
  renderList(table.tBodies[0], items, { getKey: (entry) => entry.number, create: createLogRow });
  findElement("#more-log").hidden = !hasMore;
  renderListPlaceholder(findElement("#log-placeholder"), state.log, {
    noun: "query log",
    empty: {
      title: hasMore ? "No recent entry matches" : "No entries to show",
      paragraphs: ["Searches, frames, exports and erasures that pass the filters are listed here."],
    },
    reload: reloadLog,
  });
}

function setVerificationStatus(text, kind) {
  Object.assign(findElement("#verified"), { textContent: text, className: kind });
}

/** Verify the log's hash chain, which must contain the hash in `form` if there is one. */
async function verifyLog({ target: form }) {
  setVerificationStatus("Verifying…", "busy");
  try {
    const { newest_hash } = await callRpc("Oversight/VerifyLog", { anchor: form.anchor.value.trim() || undefined });
    const intactMessage = `The log is intact. Keep its newest hash elsewhere, to verify against later: ${newest_hash}`;
    setVerificationStatus(newest_hash ? intactMessage : "The log has no entries yet.", "success");
  } catch (error) {
    setVerificationStatus(error.message, "problem");
  }
}

watchState(["log"], renderLog);
watchState(["section"], () => state.section === "oversight" && reloadLog());
filterForm.onsubmit = createAction(reloadLog);
filterForm.onlyRefusals.onchange = reloadLog;
findElement("#verify").onsubmit = createAction(verifyLog);
findElement("#more-log").onclick = createAction(() => logList.loadNextPage());
