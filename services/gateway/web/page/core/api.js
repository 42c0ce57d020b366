// Calls to the gRPC methods through the server's HTTP bridge.

import { readTabValue } from "./tab_storage.js";

export const HTTP_STATUS = { ok: 200, badRequest: 400, unauthorized: 401, notFound: 404, refused: 422 };
export const MAX_PAGE_SIZE = 1000;
const UNREACHABLE_FAILURE = { message: "The server cannot be reached. Try again once it is running." };

/** Dispatches "unauthenticated" when the server rejects the token. */
export const apiEvents = new EventTarget();

// The token is not in a cookie, because a cookie would go to every other port of the host.
const getAuthorization = () => `Bearer ${readTabValue("token", "")}`;

/** Return an Error with the HTTP `status` of a failed call. It has no status if the server did not respond. */
function handleFailure({ status, message }) {
  if (status === HTTP_STATUS.unauthorized) apiEvents.dispatchEvent(new Event("unauthenticated"));
  // Only a plain first word is capitalized, so that a leading file name stays as it is.
  const error = new Error(message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)));
  error.status = status;
  return error;
}

function throwUnreachable() {
  throw handleFailure(UNREACHABLE_FAILURE);
}

/** Send `body` to `path` under /api/, and return the Response. Throw if it failed. */
async function postRequest(path, body, signal) {
  const headers = { authorization: getAuthorization() };
  const response = await fetch(`api/${path}`, { method: "POST", headers, body, signal }).catch(throwUnreachable);
  if (response.ok) return response;
  const { failure } = await response.json().catch(() => ({}));
  throw handleFailure(failure ?? UNREACHABLE_FAILURE);
}

/** Call the unary RPC `method`, such as "Search/Search", with `request`, and return its response message. */
export async function callRpc(method, request = {}) {
  const response = await postRequest(method, JSON.stringify(request));
  return response.json().catch(throwUnreachable);
}

/** Call the streaming RPC `method` with `request`, and yield its messages until `signal` aborts it. */
export async function* streamRpc(method, request, signal) {
  const response = await postRequest(method, JSON.stringify(request), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let incompleteLine = "";
  while (true) {
    const chunk = await reader.read().catch(throwUnreachable);
    if (chunk.done) return;
    const lines = (incompleteLine + chunk.value).split("\n");
    incompleteLine = lines.pop();
    for (const line of lines) {
      const message = JSON.parse(line);
      if (message.failure) throw handleFailure(message.failure);
      yield message;
    }
  }
}

/** Return a function that fetches the next `{ items, hasMore }` from the field `fieldName` of a list RPC. */
export function createPageFetcher(method, fieldName, request = {}) {
  let pageToken = "";
  return async () => {
    const page = await callRpc(method, { ...request, page_token: pageToken });
    pageToken = page.next_page_token;
    return { items: page[fieldName], hasMore: Boolean(pageToken) };
  };
}

/** Return the items in the response field `fieldName` of all pages of the list RPC `method`. */
export async function fetchAllItems(method, fieldName) {
  const fetchNextPage = createPageFetcher(method, fieldName, { page_size: MAX_PAGE_SIZE });
  const items = [];
  let page;
  do {
    page = await fetchNextPage();
    items.push(...page.items);
  } while (page.hasMore);
  return items;
}

/** Return `{ jpeg, width, height }`: a base64 preview of the image `file`, and its size as the server reads it. */
export async function fetchImagePreview(file) {
  const response = await postRequest("image-preview", file);
  return response.json().catch(throwUnreachable);
}

/** Upload `file` for indexing, and return its job. `onProgress` receives the fraction that has been sent. */
export function uploadFile(file, origin, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(); // fetch does not report upload progress
    const header = JSON.stringify({ path: file.name, size: file.size, origin });
    request.open("POST", `api/Index/Upload?${new URLSearchParams({ header })}`);
    request.setRequestHeader("authorization", getAuthorization());
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onerror = () => reject(new Error("The upload was interrupted."));
    request.onload = () => {
      if (request.status === HTTP_STATUS.ok) resolve(request.response);
      else reject(handleFailure(request.response?.failure ?? UNREACHABLE_FAILURE));
    };
    request.send(file);
  });
}
