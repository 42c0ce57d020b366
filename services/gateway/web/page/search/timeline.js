// The timeline of hits by clock time, with one lane for each camera.

import { createElement, findElement } from "../core/dom.js";
import { formatCount, formatDateTime } from "../core/format.js";
import { state, watchState } from "../core/state.js";
import { openFrameDialog } from "./frame_dialog.js";

const MAX_MARKERS = 1000;
/** Less than 100, so that the last marker fits in its lane. */
const AXIS_WIDTH_PERCENT = 99;

const getStartMs = (hit) => Date.parse(hit.sighting.clock_start);
const getEndMs = (hit) => Date.parse(hit.sighting.clock_end);

/** Return the button for `hit` on an axis from `firstMs` to `lastMs`. */
function createMarker(hit, firstMs, lastMs) {
  const toPercent = (durationMs) => `${(AXIS_WIDTH_PERCENT * durationMs) / Math.max(lastMs - firstMs, 1)}%`;
  const startMs = getStartMs(hit);
  const title = `${hit.sighting.label}, ${formatDateTime(startMs)}`;
  const marker = createElement("button", {
    title,
    ariaLabel: title,
    tabIndex: -1, // keyboard users reach the same hits in the grid, without a tab stop at every marker
    className: hit.strong ? "strong" : "",
    onclick: () => openFrameDialog(hit),
  });
  marker.style.left = toPercent(startMs - firstMs);
  marker.style.width = toPercent(getEndMs(hit) - startMs);
  return marker;
}

/** Return the axis labels: the first time, the number of hits without a time, and the last time. */
function createAxis(firstMs, lastMs, undatedCount) {
  const undatedLabel = undatedCount ? `${formatCount(undatedCount, "hit")} with no recording time` : "";
  const labels = [formatDateTime(firstMs), undatedLabel, formatDateTime(lastMs)];
  return createElement("div", { className: "axis" }, ...labels.map((label) => createElement("span", {}, label)));
}

/** Replace the timeline with the first MAX_MARKERS hits that have a recording time. */
function renderTimeline({ results: previous }) {
  const { hits } = state.results;
  if (hits === previous?.hits) return;
  const timeline = findElement("#timeline");
  timeline.replaceChildren();
  const datedHits = hits.filter((hit) => hit.sighting.clock_start);
  const drawnHits = datedHits.slice(0, MAX_MARKERS);
  if (!drawnHits.length) return;
  const firstMs = Math.min(...drawnHits.map(getStartMs));
  const lastMs = Math.max(...drawnHits.map(getEndMs));
  const cameras = new Set(drawnHits.map((hit) => hit.sighting.camera));
  for (const camera of [...cameras].sort()) {
    const cameraHits = drawnHits.filter((hit) => hit.sighting.camera === camera);
    const markers = cameraHits.map((hit) => createMarker(hit, firstMs, lastMs));
    timeline.append(
      createElement("span", { title: camera }, camera),
      createElement("div", { className: "lane" }, ...markers),
    );
  }
  timeline.append(createAxis(firstMs, lastMs, hits.length - datedHits.length));
}

watchState(["results"], renderTimeline);
