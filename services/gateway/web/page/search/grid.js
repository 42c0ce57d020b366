// The grid of cards, which loads another page when its end comes near.

import { cloneTemplate, findElement, findElements, renderList } from "../core/dom.js";
import { toJpegUrl } from "../core/files.js";
import { formatDate, formatOffset, formatTimeRange, getFileName } from "../core/format.js";
import { createAction } from "../core/handlers.js";
import { state, watchState } from "../core/state.js";
import { openFrameDialog } from "./frame_dialog.js";
import { describeSighting } from "./requests.js";
import { loadNextPage, searchBySighting } from "./results.js";
import { toggleSelection } from "./selection.js";

/** The next page loads when the "Show more" button is this close to the viewport. */
const PRELOAD_MARGIN = "800px";
/** A card shows this much of its source's id, which tells two files with one name apart. */
const SHORT_ID_LENGTH = 4;
/** The control of the focused card that each letter key activates. */
const CARD_CONTROLS_BY_KEY = { x: "input", m: ".like" };

const moreButton = findElement("#more");
const moreButtonObserver = new IntersectionObserver(
  (entries) => entries.at(-1).isIntersecting && moreButton.click(),
  { rootMargin: PRELOAD_MARGIN },
);

/** Return the id of the section that lists `hit`. A hit has no score while there is no query. */
function getSectionId(hit) {
  if (hit.score === undefined) return "all";
  return hit.strong ? "strong" : "weak";
}

/** Return the clock times of `sighting`, or else its offsets in a video. */
function formatInterval({ clock_start, clock_end, start, end }) {
  if (clock_start) return formatTimeRange(clock_start, clock_end);
  return end ? `${formatOffset(start)} – ${formatOffset(end)} in the video` : "";
}

/** Show the name and a swatch of `color` in `element`, or remove it if the color is unknown. */
function renderColor(element, color) {
  if (!color) {
    element.remove();
    return;
  }
  findElement(".swatch", element).style.backgroundColor = color === "brown" ? "saddlebrown" : color; // CSS's is red
  element.append(color);
}

function createCard(hit) {
  const { sighting } = hit;
  const description = describeSighting(sighting);
  const card = cloneTemplate("card-template");
  const setProperties = (selector, properties) => Object.assign(findElement(selector, card), properties);
  setProperties(".open", { onclick: () => openFrameDialog(hit) });
  setProperties("img", { src: toJpegUrl(hit.thumbnail), alt: `Open ${description}` });
  setProperties("input", { value: sighting.id, ariaLabel: `Select ${description}`, onchange: () => toggleSelection(hit) });
  setProperties("strong", { textContent: sighting.label });
  setProperties(".score", { textContent: hit.score?.toFixed(3) ?? "" });
  setProperties(".camera", { textContent: sighting.camera, title: `Camera ${sighting.camera}` });
  setProperties(".date", { textContent: sighting.clock_start ? formatDate(sighting.clock_start) : "Time unknown" });
  setProperties(".interval", { textContent: formatInterval(sighting) });
  setProperties(".file", { textContent: getFileName(sighting.source), title: sighting.source });
  setProperties(".source-id", {
    textContent: sighting.source_id.slice(0, SHORT_ID_LENGTH),
    title: `Source ${sighting.source_id}`,
  });
  setProperties(".like", { onclick: () => searchBySighting(hit) });
  renderColor(findElement(".color", card), sighting.color);
  if (hit.score === undefined) findElement("input", card).remove();
  return card;
}

function renderGrid({ results: previous }) {
  const { search, cards, hasMore } = state.results;
  const cardsBySection = Object.groupBy(cards, getSectionId);
  for (const list of findElements("#results section > .grid")) {
    const sectionCards = cardsBySection[list.parentElement.id] ?? [];
    renderList(list, sectionCards, { getKey: (hit) => hit.view.id, create: createCard });
    list.parentElement.hidden = !sectionCards.length;
  }
  moreButton.hidden = !hasMore;
  // Observing again triggers the callback even if the button has never left the viewport.
  moreButtonObserver.disconnect();
  moreButtonObserver.observe(moreButton);
  const resultsPane = findElement("#results");
  if (search !== previous?.search && resultsPane.getBoundingClientRect().top < 0) resultsPane.scrollIntoView();
}

function renderCheckboxes() {
  for (const checkbox of findElements(".hit input")) checkbox.checked = state.selection.has(checkbox.value);
}

/** Return the card that is nearest to the column of `cards[index]`, in the next row in `direction` (1 or -1). */
function findCardInAdjacentRow(cards, index, direction) {
  const { offsetTop, offsetLeft } = cards[index];
  const candidates = direction > 0 ? cards.slice(index) : cards.slice(0, index).reverse();
  const rowTop = candidates.find((card) => card.offsetTop !== offsetTop)?.offsetTop;
  const getDistance = (card) => Math.abs(card.offsetLeft - offsetLeft);
  return candidates.filter((card) => card.offsetTop === rowTop).sort((a, b) => getDistance(a) - getDistance(b))[0];
}

/** Arrow keys move the focus between cards, and letter keys act on the focused card. */
function handleCardKey(event) {
  const card = event.target.closest(".hit");
  if (!card || event.ctrlKey || event.metaKey || event.altKey) return;
  const cards = findElements(".hit");
  const index = cards.indexOf(card);
  const findersByKey = {
    ArrowLeft: () => cards[index - 1],
    ArrowRight: () => cards[index + 1],
    ArrowUp: () => findCardInAdjacentRow(cards, index, -1),
    ArrowDown: () => findCardInAdjacentRow(cards, index, 1),
  };
  if (event.key in findersByKey) findersByKey[event.key]()?.querySelector(".open").focus();
  else if (event.key in CARD_CONTROLS_BY_KEY) findElement(CARD_CONTROLS_BY_KEY[event.key], card)?.click();
  else return;
  event.preventDefault();
}

watchState(["results"], renderGrid);
watchState(["results", "selection"], renderCheckboxes);
moreButton.onclick = createAction(loadNextPage);
findElement("#results").onkeydown = handleCardKey;
