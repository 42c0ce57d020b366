// Completion of paths under the server's roots, for the inputs that use the list #paths.

import { callRpc } from "./api.js";
import { createElement, findElement } from "./dom.js";

/** The `{ directory, response }` of the last Index/ListFolder call. `response` is a promise. */
let cachedListing;

const listDirectory = (path) => callRpc("Index/ListFolder", { path });

/** Offer and return the entries of the directory in `typedPath`, or else the roots. Return null on an error. */
export async function suggestPaths(typedPath) {
  const directory = typedPath.slice(0, typedPath.lastIndexOf("/") + 1);
  if (directory !== cachedListing?.directory || directory === typedPath) {
    cachedListing = { directory, response: listDirectory(directory).catch(() => listDirectory("")) };
  }
  const listing = cachedListing;
  const { paths } = await listing.response.catch(() => ({ paths: null }));
  if (paths && listing === cachedListing) {
    findElement("#paths").replaceChildren(...paths.map((path) => createElement("option", { value: path })));
  }
  return paths;
}
