// Event handlers that report their errors, and that a double click does not repeat.

import { showNotice } from "./state.js";

/** Wrap `handler` so that its error is shown as a notice. */
export function withErrorNotice(handler) {
  return async (...parameters) => {
    try {
      await handler(...parameters);
    } catch (error) {
      showNotice(error.message);
    }
  };
}

/** Wrap the click or submit `handler` of an element, which is marked busy and ignored until it has finished. */
export function createAction(handler) {
  return async (event) => {
    event.preventDefault();
    const element = event.currentTarget;
    if (element.ariaBusy) return;
    element.ariaBusy = true; // `disabled` would remove the keyboard focus
    if (event.isTrusted) showNotice(""); // only the user's own action dismisses the previous error
    await withErrorNotice(handler)(event);
    element.ariaBusy = null;
  };
}

/** A fast action finishes between the two clicks of a double click, so the second click is discarded. */
function discardRepeatedClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeatable])")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", discardRepeatedClick, { capture: true });
