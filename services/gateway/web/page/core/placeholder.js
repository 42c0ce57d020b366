// The panel that stands in for a list that is loading, is empty or has failed.

import { createElement } from "./dom.js";
import { createAction } from "./handlers.js";

/**
 * Show `content` in `container`, or hide the container if `content` is null. `content` has a `kind` ("loading",
 * "empty", "error" or "refusal") and a `title`, and optionally `paragraphs` and an `action` of `{ label, run }`.
 */
export function renderPlaceholder(container, content) {
  container.hidden = !content;
  if (!content) {
    container.replaceChildren();
    return;
  }
  const { kind, title, paragraphs = [], action } = content;
  container.className = `placeholder ${kind}`;
  container.role = kind === "error" || kind === "refusal" ? "alert" : "status";
  container.replaceChildren(
    createElement("span", { className: "symbol", ariaHidden: true }),
    createElement("h3", {}, title),
    ...paragraphs.map((text) => createElement("p", {}, text)),
  );
  if (action) container.append(createElement("button", { onclick: createAction(action.run) }, action.label));
}

/** Render the placeholder of a PagedList's state `list`. `empty` is the content for a list without items. */
export function renderListPlaceholder(container, list, { noun, empty, reload }) {
  let content = null;
  if (list.status === "loading") {
    content = { kind: "loading", title: `Loading the ${noun}…` };
  } else if (list.status === "failed") {
    const action = { label: "Retry", run: reload };
    content = { kind: "error", title: `The ${noun} cannot be loaded`, paragraphs: [list.message], action };
  } else if (!list.items.length) {
    content = { kind: "empty", ...empty };
  }
  renderPlaceholder(container, content);
}
