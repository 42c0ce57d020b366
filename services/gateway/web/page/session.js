// Signing in and out, and the periodic check that the token is valid and the server is reachable.

import { HTTP_STATUS, apiEvents, callRpc } from "./core/api.js";
import { findElement } from "./core/dom.js";
import { createAction } from "./core/handlers.js";
import { restoreRoute } from "./core/navigation.js";
import { state, updateState } from "./core/state.js";
import { readTabValue, writeTabValue } from "./core/tab_storage.js";

const TOKEN_CHECK_INTERVAL_MS = 2000;
const INVALID_TOKEN_MESSAGE = "The token is unknown or has been revoked.";
/** Everything but printable ASCII, such as the whitespace around a pasted token. */
const NON_TOKEN_CHARACTERS = /[^!-~]/g;

const dialog = findElement("#sign-in");
const problemLine = findElement(".problem", dialog);
let isSigningOut = false;

/** Erase what the tab has stored, and reload, which ends every request. The sign-in dialog shows `message`. */
function signOut(message) {
  if (isSigningOut) return;
  isSigningOut = true;
  // The document stays visible until the reload completes, and its handlers may write to the storage until then.
  document.body.hidden = true;
  const eraseStorage = () => {
    sessionStorage.clear();
    writeTabValue("signOutMessage", message);
  };
  eraseStorage();
  addEventListener("pagehide", eraseStorage);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

/** Verify the stored token, and open the page if this is its first success. */
async function verifyToken() {
  const caller = await callRpc("Oversight/GetCaller");
  if (state.caller) return;
  dialog.close();
  updateState({ caller });
  restoreRoute();
}

/** Verify the token at intervals, so that a revocation also clears a page that makes no other request. */
async function monitorToken() {
  try {
    await verifyToken();
    updateState({ isConnected: true });
  } catch {
    updateState({ isConnected: false });
  }
  setTimeout(monitorToken, TOKEN_CHECK_INTERVAL_MS);
}

async function submitToken({ target: form }) {
  writeTabValue("token", form.token.value.replace(NON_TOKEN_CHARACTERS, ""));
  form.reset();
  problemLine.textContent = "";
  try {
    await verifyToken();
    setTimeout(monitorToken, TOKEN_CHECK_INTERVAL_MS);
  } catch (error) {
    writeTabValue("token", "");
    problemLine.textContent = error.status === HTTP_STATUS.unauthorized ? INVALID_TOKEN_MESSAGE : error.message;
  }
}

/** Continue with the tab's token, or ask for one. */
export function startSession() {
  if (readTabValue("token", "")) {
    monitorToken();
    return;
  }
  problemLine.textContent = readTabValue("signOutMessage", "");
  writeTabValue("signOutMessage", "");
  dialog.showModal();
}

apiEvents.addEventListener("unauthenticated", () => {
  if (!dialog.open) signOut(INVALID_TOKEN_MESSAGE);
});
findElement("form", dialog).onsubmit = createAction(submitToken);
findElement("#sign-out").onclick = () => signOut("");
