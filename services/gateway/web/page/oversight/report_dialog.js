// The dialog that shows an audit's HTML report, in a frame that runs no scripts.

import { callRpc } from "../core/api.js";
import { findElement } from "../core/dom.js";
import { decodeBase64, downloadFile } from "../core/files.js";

/** Open the report of the audit `id`. */
export async function openReport(id) {
  const { html } = await callRpc("Audit/GetReport", { id });
  const report = decodeBase64(html, "text/html");
  const markup = await report.text();
  // In a srcdoc frame, a bare fragment resolves against the page's URL and so leaves the report.
  const frame = findElement("#report iframe").cloneNode();
  frame.srcdoc = markup.replaceAll('<a href="#', '<a href="about:srcdoc#');
  findElement("#report iframe").replaceWith(frame); // loading into the old frame would add a history entry
  findElement("#save-report").onclick = () => downloadFile(`report-${id}.html`, report);
  findElement("#report").showModal();
}
