// The URL and the browser's history, as the serialized form of `state.section` and `state.search`.
// Both are in the fragment, which a browser sends to no server. The purpose is only in the history entry.

import { createDraft, hasRole, state, updateState } from "./state.js";

export const FILTER_NAMES = ["camera", "label", "color", "after", "before"];
const ROLES_BY_SECTION = { search: ["search"], sources: ["search", "index"], oversight: ["audit"] };
const WHOLE_IMAGE = "all";
const BOX_PATTERN = /^\d+(,\d+){3}$/;

/** Return the sections that the user's roles allow. */
export function listAllowedSections() {
  return Object.keys(ROLES_BY_SECTION).filter((section) => ROLES_BY_SECTION[section].some(hasRole));
}

/** Return the URL fragment for `section` and `search`, such as "#search?text=van&camera=gate". */
export function formatFragment(section, { query, filters }) {
  const fields = { text: query?.text, like: query?.like, image: query?.imageId };
  if (query?.box) fields.box = query.box.join(",") || WHOLE_IMAGE;
  for (const name of FILTER_NAMES) fields[name] = filters[name];
  const parameters = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  return parameters.size ? `#${section}?${parameters}` : `#${section}`;
}

function parseBox(text) {
  if (text === WHOLE_IMAGE) return [];
  return BOX_PATTERN.test(text) ? text.split(",").map(Number) : null;
}

function parseQuery({ text, like, image, box }) {
  if (text) return { text };
  if (like) return { like };
  if (image) return { imageId: image, box: parseBox(box) };
  return null;
}

export function isSameSearch(first, second) {
  return first.purpose === second.purpose && formatFragment("", first) === formatFragment("", second);
}

/** Put `section` and `search` into the state. An equal search keeps its identity, and so its results. */
function applyRoute(section, search) {
  const changes = { section };
  if (section !== state.section) changes.notice = "";
  if (!isSameSearch(search, state.search)) {
    changes.search = search;
    changes.draft = createDraft(search);
  }
  updateState(changes);
}

/** Go to `section` and `search`, in a new history entry unless `replacesEntry` is true. */
export function navigateTo({ section = state.section, search = state.search, replacesEntry = false }) {
  const entry = [{ purpose: search.purpose }, "", formatFragment(section, search)];
  const isUnchanged = section === state.section && isSameSearch(search, state.search);
  if (replacesEntry || isUnchanged) history.replaceState(...entry);
  else history.pushState(...entry);
  applyRoute(section, search);
}

/** Go to the route in the URL. A section that the user's roles do not allow becomes the first allowed one. */
export function restoreRoute() {
  if (!state.caller) return;
  const [, requestedSection, parameters] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const fields = Object.fromEntries(new URLSearchParams(parameters));
  const filters = Object.fromEntries(FILTER_NAMES.filter((name) => fields[name]).map((name) => [name, fields[name]]));
  const purpose = history.state?.purpose ?? state.search.purpose;
  const sections = listAllowedSections();
  const section = sections.includes(requestedSection) ? requestedSection : sections[0];
  navigateTo({ section, search: { query: parseQuery(fields), filters, purpose }, replacesEntry: true });
}

addEventListener("popstate", restoreRoute);
