// The search form. It shows `state.search`, and every search submits the whole form as it is shown.

import { createElement, findElement, setInputValue } from "../core/dom.js";
import { toJpegUrl } from "../core/files.js";
import { withErrorNotice } from "../core/handlers.js";
import { FILTER_NAMES } from "../core/navigation.js";
import { state, updateState, watchState } from "../core/state.js";
import { BoxSelector } from "./box_selector.js";
import { addImage, readImageFile } from "./query_images.js";
import { describeSighting } from "./requests.js";
import { submitSearch } from "./results.js";

/** The values of Scope.color. */
const COLORS = ["black", "white", "grey", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown"];

const form = findElement("#query");
const searchButton = findElement(".primary", form);
const boxSelector = new BoxSelector(findElement("#example .boxer"), (box) => submitBox(box));

/** Return the filters that are set in the form. */
function readFilters() {
  const entries = FILTER_NAMES.map((name) => [name, form[name].value]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

/** Return the query that the form shows: its text, or else its image or sighting. */
function readQuery() {
  const text = state.draft.text.trim();
  if (text) return { text };
  return state.search.query?.text ? null : state.search.query;
}

/** Search for the pixel `box` of the query image: [] is the whole image, and null asks for a new box. */
export function submitBox(box) {
  submitSearch({ query: { imageId: state.search.query.imageId, box } });
}

/** Make `file` the query image. Nothing is searched or logged until the user has had a chance to draw a box. */
export async function chooseQueryImage(file) {
  const dropZone = findElement("#drop");
  dropZone.ariaBusy = true;
  try {
    const imageId = addImage(await readImageFile(file));
    submitSearch({ query: { imageId, box: null } });
  } finally {
    dropZone.ariaBusy = null;
  }
}

function submitForm(event) {
  event.preventDefault();
  const query = readQuery();
  // Only the Search button confirms an image without a box. Enter in a field does not.
  const confirmsWholeImage = query?.box === null && !document.activeElement.matches("input, select");
  submitSearch({ query: confirmsWholeImage ? { ...query, box: [] } : query, filters: readFilters() });
}

function submitChangedFilters() {
  const filters = readFilters();
  const hasChanged = FILTER_NAMES.some((name) => filters[name] !== state.search.filters[name]);
  if (hasChanged) submitSearch({ query: readQuery(), filters });
}

/** A date input fires "change" for each typed digit, so a typed date is applied on Enter or on leaving it. */
function bindDateInput(input) {
  let isTyping = false;
  input.onkeydown = () => {
    isTyping = true;
  };
  input.onpointerdown = () => {
    isTyping = false;
  };
  input.onchange = () => {
    if (!isTyping) submitChangedFilters();
  };
  input.onblur = ({ relatedTarget }) => {
    isTyping = false;
    if (relatedTarget !== searchButton) submitChangedFilters(); // that button's click submits them
  };
}

/** Offer "Any" and `names` in `select`. The value of the search is offered even if the store lacks it. */
function renderOptions(select, names = []) {
  const value = state.search.filters[select.name] ?? "";
  const values = [...new Set(["", ...names, value])];
  select.replaceChildren(...values.map((name) => createElement("option", { value: name }, name || "Any")));
  select.value = value;
}

function renderSelects() {
  renderOptions(form.camera, state.overview?.cameras);
  renderOptions(form.label, state.overview?.labels);
  renderOptions(form.color, COLORS);
}

function renderDates() {
  for (const input of [form.after, form.before]) setInputValue(input, state.search.filters[input.name] ?? "");
}

function renderDraft() {
  setInputValue(form.text, state.draft.text);
  setInputValue(form.purpose, state.draft.purpose);
}

/** Show the query's image with its box, or the thumbnail of its sighting. */
function renderExample() {
  const { query } = state.search;
  const image = state.images.get(query?.imageId);
  const card = query?.like ? state.results.example : undefined;
  const hasBox = Boolean(image && query.box);
  findElement("#example").hidden = !image && !query?.like;
  findElement("#example-name").textContent = card ? `Like the ${describeSighting(card.sighting)}` : (image?.name ?? "");
  findElement("#example-thumbnail").replaceChildren(
    card ? createElement("img", { src: toJpegUrl(card.thumbnail), alt: "The object of the search" }) : "",
  );
  findElement("#redraw-box").hidden = !hasBox;
  boxSelector.showImage(hasBox ? image : null, { selectedBox: query?.box });
}

watchState(["search", "overview"], renderSelects);
watchState(["search"], renderDates);
watchState(["draft"], renderDraft);
watchState(["search", "images", "results"], renderExample);

form.onsubmit = submitForm;
for (const input of [form.text, form.purpose]) {
  input.oninput = () => updateState({ draft: { ...state.draft, [input.name]: input.value } });
}
for (const select of form.querySelectorAll("select")) select.onchange = submitChangedFilters;
for (const input of [form.after, form.before]) bindDateInput(input);
form.image.onchange = withErrorNotice(async () => {
  const [file] = form.image.files;
  form.image.value = ""; // so that choosing the same file again fires a change event
  if (file) await chooseQueryImage(file);
});
findElement("#redraw-box").onclick = () => submitBox(null);
findElement("#remove-example").onclick = () => {
  const { draft } = state;
  submitSearch({ query: null });
  updateState({ draft });
  form.text.focus();
};
