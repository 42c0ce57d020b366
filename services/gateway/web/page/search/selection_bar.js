// The bar above the results, which counts, clears and exports the selection.

import { findElement, findElements } from "../core/dom.js";
import { createAction } from "../core/handlers.js";
import { state, watchState } from "../core/state.js";
import { exportClips, exportTable } from "./export.js";
import { clearSelection, selectHits } from "./selection.js";

const countLabel = findElement("#selection-count");
const clipsButton = findElement("#export-clips");

function renderSelectionBar() {
  const { selection, results } = state;
  const shownCount = results.hits.filter((hit) => selection.has(hit.sighting.id)).length;
  const otherCount = results.status === "ready" ? selection.size - shownCount : 0;
  countLabel.textContent = `${selection.size.toLocaleString()} selected`;
  if (otherCount) countLabel.append(`, ${otherCount.toLocaleString()} from other searches`);
  findElement("#selection").hidden = !selection.size && !results.hits.length;
  findElement("#select-strong").hidden = !results.hits.some((hit) => hit.strong);
  for (const button of findElements("#selection [data-needs-selection]")) button.disabled = !selection.size;
}

async function selectStrongHits() {
  const { pager } = state.results;
  const hits = await pager.fetchAllStrongHits();
  if (pager === state.results.pager) selectHits(hits);
}

async function exportClipsWithProgress() {
  const label = clipsButton.textContent;
  try {
    await exportClips((number, count) => {
      clipsButton.textContent = `Clip ${number} of ${count}…`;
    });
  } finally {
    clipsButton.textContent = label;
  }
}

watchState(["selection", "results"], renderSelectionBar);
findElement("#select-strong").onclick = createAction(selectStrongHits);
findElement("#clear-selection").onclick = clearSelection;
findElement("#export-csv").onclick = createAction(() => exportTable("csv"));
findElement("#export-html").onclick = createAction(() => exportTable("html"));
clipsButton.onclick = createAction(exportClipsWithProgress);
