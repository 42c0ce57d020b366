// Starting, following, cancelling and deleting audits.

import { callRpc, fetchAllItems } from "../core/api.js";
import { cloneTemplate, findElement, renderList } from "../core/dom.js";
import { formatDateTime } from "../core/format.js";
import { createAction } from "../core/handlers.js";
import { PagedList } from "../core/paged_list.js";
import { suggestPaths } from "../core/path_suggestions.js";
import { renderListPlaceholder } from "../core/placeholder.js";
import { state, watchState } from "../core/state.js";
import { openReport } from "./report_dialog.js";

const PATH_LABELS_BY_KIND = {
  store: "Footage with labelled people, on the server",
  dataset: "The dataset's directory on the server",
};
const STATE_LABELS = { done: "Finished", cancelled: "Cancelled" };
const POLL_INTERVAL_MS = 1000;
/** An audit's id begins with its start time in UTC, as YYYYMMDD-HHMMSS. */
const AUDIT_ID_PATTERN = /^(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d).*/;

const form = findElement("#start-audit");
const deleteDialog = findElement("#delete-audit");
const auditList = new PagedList("audits");
let pollTimer;

const isRunning = (audit) => audit.state === "running";

/** Return all audits, newest first. If that fails while some are running, return those as reconnecting. */
async function fetchAudits() {
  try {
    return { items: (await fetchAllItems("Audit/ListAudits", "audits")).reverse() };
  } catch (error) {
    if (!state.audits.items.some(isRunning)) throw error;
    return { items: state.audits.items.map((audit) => ({ ...audit, isReconnecting: true })) };
  }
}

/** Reload the audits, and keep polling while any of them is running. */
async function reloadAudits() {
  await auditList.loadFirstPage(() => fetchAudits());
  clearTimeout(pollTimer);
  if (state.section === "oversight" && state.audits.items.some(isRunning)) {
    pollTimer = setTimeout(reloadAudits, POLL_INTERVAL_MS);
  }
}

async function startAudit() {
  const path = form.path.value.trim();
  const request = form.kind.value === "store" ? { store: { people: path } } : { dataset: { path } };
  if (form.minutes.value) request.minutes = form.minutes.valueAsNumber;
  await callRpc("Audit/StartAudit", request);
  form.path.value = "";
  await reloadAudits();
}

async function cancelAudit(id) {
  await callRpc("Audit/CancelAudit", { id });
  await reloadAudits();
}

function formatTitle({ id, kind, user }) {
  return `${kind}, ${formatDateTime(id.replace(AUDIT_ID_PATTERN, "$1-$2-$3T$4:$5:$6Z"))}, by ${user}`;
}

function formatStatus(audit) {
  if (!isRunning(audit)) return STATE_LABELS[audit.state] ?? `Failed: ${audit.error}`;
  return audit.isReconnecting ? "Reconnecting…" : `${audit.stage}, ${Math.round(100 * audit.done)}%`;
}

function openDeleteDialog(audit) {
  findElement("p", deleteDialog).textContent = formatTitle(audit);
  findElement("form", deleteDialog).onsubmit = createAction(async () => {
    await callRpc("Audit/DeleteAudit", { id: audit.id }).finally(() => deleteDialog.close());
    await reloadAudits();
  });
  deleteDialog.showModal();
}

function createAuditCard(audit) {
  const card = cloneTemplate("audit-template");
  findElement("strong", card).textContent = formatTitle(audit);
  findElement(".cancel", card).onclick = createAction(() => cancelAudit(audit.id));
  findElement(".read", card).onclick = createAction(() => openReport(audit.id));
  findElement(".delete", card).onclick = () => openDeleteDialog(audit);
  return card;
}

function updateAuditCard(card, audit) {
  card.classList.toggle("failed", audit.state === "failed");
  findElement(".job-status", card).textContent = formatStatus(audit);
  Object.assign(findElement("progress", card), { hidden: !isRunning(audit), value: audit.done });
  findElement(".cancel", card).hidden = !isRunning(audit);
  findElement(".read", card).hidden = audit.state !== "done";
  findElement(".delete", card).hidden = isRunning(audit);
}

function renderAudits() {
  const renderer = { getKey: (audit) => audit.id, create: createAuditCard, update: updateAuditCard };
  renderList(findElement("#audits"), state.audits.items, renderer);
  renderListPlaceholder(findElement("#audits-placeholder"), state.audits, {
    noun: "audits",
    empty: { title: "No audit has been run here", paragraphs: ["An audit measures whether people can be re-identified."] },
    reload: reloadAudits,
  });
}

function renderPathLabel() {
  findElement("#audit-path").textContent = PATH_LABELS_BY_KIND[form.kind.value];
}

watchState(["audits"], renderAudits);
watchState(["section"], async () => {
  if (state.section !== "oversight") return;
  reloadAudits();
  form.path.placeholder = (await suggestPaths(""))?.[0] ?? "";
});
renderPathLabel();
form.kind.onchange = renderPathLabel;
form.path.oninput = () => suggestPaths(form.path.value);
form.onsubmit = createAction(startAudit);
