// Conversion of a search in the state to a request, and to text.

import { getFileName } from "../core/format.js";
import { state } from "../core/state.js";
import { getLowerBound, getUpperBound } from "../core/time_bounds.js";

/** Return `filters` as a Scope message. Throw if their times are invalid. */
export function buildScope(filters) {
  const scope = { ...filters, after: getLowerBound(filters.after), before: getUpperBound(filters.before) };
  if (Date.parse(scope.after) > Date.parse(scope.before)) {
    throw new Error("From is later than To. Change one of them.");
  }
  return scope;
}

/** Return the SearchRequest for a search that has a query, without a limit. */
export function buildSearchRequest({ query, filters, purpose }) {
  const request = { scope: buildScope(filters), purpose };
  if (!query.imageId) return { ...request, ...query };
  return { ...request, examples: [{ photo: state.images.get(query.imageId).photo, box: query.box }] };
}

export const describeSighting = (sighting) => `${sighting.label} in ${getFileName(sighting.source)}`;

/** Return the name of the query behind `results`, for the user. */
export function describeQuery({ search: { query }, example }) {
  if (query.text) return `“${query.text}”`;
  if (query.like) return `the ${describeSighting(example.sighting)}`;
  const name = state.images.get(query.imageId)?.name;
  return query.box.length ? `a box in ${name}` : name;
}

/**
 * Return a search as the text that an export records. It names sightings and frames by id, because the
 * selection keeps this text after their source has been forgotten.
 */
export function formatSearchRecord({ query, filters }) {
  const parts = [];
  if (query.text) parts.push(`“${query.text}”`);
  if (query.like) parts.push(`objects like sighting ${query.like}`);
  if (query.imageId) {
    const { name, viewId } = state.images.get(query.imageId);
    parts.push(viewId ? `a frame near view ${viewId}` : name);
    if (query.box.length) parts.push(`box: ${query.box.join(", ")}`);
  }
  for (const [name, value] of Object.entries(buildScope(filters))) {
    if (value) parts.push(`${name}: ${value}`);
  }
  return parts.join("; ");
}
