// The hits that are selected for export, in `state.selection`. They last across searches and reloads.
// An entry is `{ sourceId, viewId, score, strong, searchRecord }`. It holds no image and no source's name.

import { state, updateState } from "../core/state.js";
import { readTabValue, writeTabValue } from "../core/tab_storage.js";
import { formatSearchRecord } from "./requests.js";

function setSelection(entries) {
  writeTabValue("selection", entries);
  updateState({ selection: new Map(entries) });
}

export const isSelected = (hit) => state.selection.has(hit.sighting.id);

/** Add `hits` of the current results to the selection. A hit that is selected keeps its earlier search. */
export function selectHits(hits) {
  const searchRecord = formatSearchRecord(state.results.search);
  const newEntries = hits
    .filter((hit) => !isSelected(hit))
    .map(({ sighting, view, score, strong }) => [
      sighting.id,
      { sourceId: sighting.source_id, viewId: view.id, score, strong, searchRecord },
    ]);
  setSelection([...state.selection, ...newEntries]);
}

export function toggleSelection(hit) {
  if (isSelected(hit)) setSelection([...state.selection].filter(([id]) => id !== hit.sighting.id));
  else selectHits([hit]);
}

export const clearSelection = () => setSelection([]);

/** Remove the hits of the sources in the Set `sourceIds`. */
export function deselectSources(sourceIds) {
  setSelection([...state.selection].filter(([, entry]) => !sourceIds.has(entry.sourceId)));
}

updateState({ selection: new Map(readTabValue("selection", [])) });
