// Downloading the selection as a table or as clips.

import { callRpc } from "../core/api.js";
import { decodeBase64, downloadFile } from "../core/files.js";
import { TIME_ZONE } from "../core/format.js";
import { state } from "../core/state.js";

const MAX_LISTED_CLIP_ERRORS = 3;

/** Return the selection as a list of entries for each search, in rank order. Scores of two searches differ. */
function groupSelection() {
  const groups = Map.groupBy(state.selection.values(), (entry) => entry.searchRecord);
  return [...groups.values()].map((entries) => entries.sort((a, b) => b.strong - a.strong || b.score - a.score));
}

/** Return the searches of `groups` as text. If there are several, each has the numbers of its hits. */
function formatSearches(groups) {
  if (groups.length === 1) return groups[0][0].searchRecord;
  const parts = [];
  let lastNumber = 0;
  for (const entries of groups) {
    const firstNumber = lastNumber + 1;
    lastNumber += entries.length;
    const numbers = entries.length === 1 ? `Hit ${firstNumber}` : `Hits ${firstNumber} to ${lastNumber}`;
    parts.push(`${numbers}: ${entries[0].searchRecord}.`);
  }
  return parts.join(" ");
}

/** Download the selection as one file in `format`, which is "csv" or "html". */
export async function exportTable(format) {
  const groups = groupSelection();
  const files = await callRpc("Search/Export", {
    choices: groups.flat().map(({ viewId, score, strong }) => ({ view_id: viewId, score, strong })),
    query: formatSearches(groups),
    purpose: state.draft.purpose,
    timezone: TIME_ZONE,
  });
  downloadFile(`hits.${format}`, decodeBase64(files[format], `text/${format}`));
}

/** Download a clip of each selected hit, and then throw if any failed. Calls `onProgress(number, count)`. */
export async function exportClips(onProgress) {
  const entries = groupSelection().flat();
  const { purpose } = state.draft;
  const errorMessages = [];
  for (const [index, { viewId }] of entries.entries()) {
    onProgress(index + 1, entries.length);
    try {
      const { mp4 } = await callRpc("Search/GetClip", { view_id: viewId, purpose });
      downloadFile(`${viewId}.mp4`, decodeBase64(mp4, "video/mp4"));
    } catch (error) {
      errorMessages.push(`No clip of hit ${index + 1}: ${error.message}`);
    }
  }
  if (!errorMessages.length) return;
  const parts = errorMessages.slice(0, MAX_LISTED_CLIP_ERRORS);
  const unlistedCount = errorMessages.length - parts.length;
  if (unlistedCount) parts.push(`and ${unlistedCount} more`);
  throw new Error(parts.join(" · "));
}
