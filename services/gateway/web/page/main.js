// The entry point: the header, the banners, and the events that apply to the whole page.

import { findElement, findElements } from "./core/dom.js";
import { TIME_ZONE } from "./core/format.js";
import { withErrorNotice } from "./core/handlers.js";
import { formatFragment, listAllowedSections, navigateTo } from "./core/navigation.js";
import { hasRole, showNotice, state, watchState } from "./core/state.js";
import "./oversight/audits.js";
import "./oversight/query_log.js";
import { chooseQueryImage } from "./search/form.js";
import "./search/results_view.js";
import "./search/selection_bar.js";
import "./search/synchronization.js";
import { startSession } from "./session.js";
import { addUploads } from "./sources/add_form.js";
import "./sources/job_list.js";
import "./sources/source_table.js";
import "./theme.js";

const FILE_HANDLERS_BY_SECTION = { search: (files) => chooseQueryImage(files[0]), sources: addUploads };
const sectionLinks = findElements("nav a");

function renderHeader() {
  const allowedSections = listAllowedSections();
  for (const link of sectionLinks) {
    const { section } = link.dataset;
    link.hidden = !allowedSections.includes(section);
    link.href = formatFragment(section, state.search);
    link.ariaCurrent = section === state.section ? "page" : null;
    findElement(`#${section}-view`).hidden = section !== state.section;
  }
  for (const element of findElements("[data-role]")) element.hidden = !hasRole(element.dataset.role);
  findElement("#account").hidden = !state.caller;
  findElement("#caller").textContent = state.caller?.name ?? "";
}

function renderBanners() {
  findElement("#notice span").textContent = state.notice;
  findElement("#notice").hidden = !state.notice;
  findElement("#offline").hidden = state.isConnected;
}

/** Close the dialogs of the previous view, which the browser's Back button would leave open. */
function closeDialogs() {
  for (const dialog of findElements("dialog[open]:not(#sign-in)")) dialog.close();
}

/** Pass the `files` of a drop or paste `event` to the current section. */
function forwardFiles(event, files) {
  if (!files.length) return;
  event.preventDefault(); // otherwise the browser navigates to the file
  const handleFiles = FILE_HANDLERS_BY_SECTION[state.section];
  if (handleFiles) withErrorNotice(handleFiles)([...files]);
}

/** "/" focuses the text query and "?" lists the keys, unless the user is typing or a dialog is open. */
function handleShortcut(event) {
  const isTyping = event.target.matches("select, input:not([type=checkbox])");
  if (isTyping || event.ctrlKey || event.metaKey || findElement("dialog[open]")) return;
  if (event.key === "/" && listAllowedSections().includes("search")) {
    navigateTo({ section: "search" });
    findElement("#query").text.select();
    event.preventDefault();
  } else if (event.key === "?") {
    findElement("#keys").showModal();
  }
}

watchState(["caller", "section", "search"], renderHeader);
watchState(["section", "search"], closeDialogs);
watchState(["notice", "isConnected"], renderBanners);

for (const link of sectionLinks) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // opens another tab or window
    event.preventDefault();
    navigateTo({ section: link.dataset.section });
  };
}
for (const button of findElements("[data-close]")) button.onclick = () => button.closest("dialog").close();
for (const element of findElements(".time-zone")) element.textContent = `Times are in ${TIME_ZONE}.`;
findElement("#notice button").onclick = () => showNotice("");
findElement("#show-keys").onclick = () => findElement("#keys").showModal();

addEventListener("keydown", handleShortcut);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => forwardFiles(event, event.dataTransfer.files));
addEventListener("paste", (event) => {
  // Office applications copy text together with an image of that text.
  const isTextPaste = event.target instanceof HTMLInputElement && event.clipboardData.types.includes("text/plain");
  if (!isTextPaste) forwardFiles(event, event.clipboardData.files);
});

startSession();
