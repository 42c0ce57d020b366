// The results pane: the status line, and the placeholder or box prompt that is shown in place of hits.

import { findElement } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { createAction } from "../core/handlers.js";
import { navigateTo } from "../core/navigation.js";
import { renderPlaceholder } from "../core/placeholder.js";
import { hasRole, state, watchState } from "../core/state.js";
import { BoxSelector } from "./box_selector.js";
import { submitBox } from "./form.js";
import "./grid.js";
import { describeQuery } from "./requests.js";
import { runSearch, submitSearch } from "./results.js";
import "./timeline.js";

const boxSelector = new BoxSelector(findElement("#box-prompt .boxer"), submitBox);

function formatSummary(results) {
  const strongCount = results.hits.filter((hit) => hit.strong).length;
  if (!strongCount) return `No strong match for ${describeQuery(results)}.`;
  const countText = formatCount(strongCount, "strong match", "strong matches");
  return `${countText}${results.pager.mayHaveMoreStrongHits ? " or more" : ""} for ${describeQuery(results)}.`;
}

function formatStatus(results) {
  if (results.status === "loading") return results.search?.query ? "Searching…" : "Loading…";
  if (!results.cards.length) return "";
  return results.search.query ? formatSummary(results) : "Describe an object, drop an image, or start from one of these.";
}

function formatAdvice({ status, search, hits }) {
  if (status !== "ready") return "";
  const sentences = [];
  if (hits.length && !hits.some((hit) => hit.strong)) {
    sentences.push("It may not be in the footage, but look at the first weak matches.");
    sentences.push("What people wear or carry is never indexed.");
  }
  if (search.filters.after || search.filters.before) sentences.push("Footage with no recording time is left out.");
  if (search.filters.color) sentences.push("Objects whose colour is unknown are left out.");
  return sentences.join(" ");
}

function getEmptyPlaceholder(results) {
  const { query, filters } = results.search;
  const title = query ? `Nothing was found for ${describeQuery(results)}` : "No objects to show";
  if (Object.keys(filters).length) {
    const action = { label: "Clear the filters", run: () => submitSearch({ filters: {} }) };
    return { kind: "empty", title, paragraphs: ["No sighting passes these filters."], action };
  }
  const action = hasRole("index") && { label: "Add footage", run: () => navigateTo({ section: "sources" }) };
  return { kind: "empty", title, paragraphs: ["Objects appear here once footage has been indexed."], action };
}

function getPlaceholder(results) {
  const { status, message } = results;
  if (status === "failed") {
    const action = { label: "Retry", run: runSearch };
    return { kind: "error", title: "The search failed", paragraphs: [message], action };
  }
  if (status === "refused") {
    const advice =
      "You can search for vehicles, animals, and bags or other things that were put down. " +
      "The refusal is in the query log.";
    const action = results.search.query.imageId && { label: "Draw a box on the image", run: () => submitBox(null) };
    return { kind: "refusal", title: "People cannot be searched for", paragraphs: [message, advice], action };
  }
  return status === "ready" && !results.cards.length && !results.hasMore ? getEmptyPlaceholder(results) : null;
}

function renderResults({ results: previous }) {
  const { results } = state;
  const needsBox = results.status === "needsBox";
  findElement("#results").ariaBusy = results.status === "loading";
  findElement("#status").textContent = formatStatus(results);
  findElement("#advice").textContent = formatAdvice(results);
  findElement("#stale").hidden = !results.isStale || results.status !== "ready";
  findElement("#skeleton").hidden = results.status !== "loading";
  findElement("#results-legend").hidden = !results.cards.length;
  renderPlaceholder(findElement("#results-placeholder"), getPlaceholder(results));
  findElement("#box-prompt").hidden = !needsBox;
  boxSelector.showImage(needsBox ? state.images.get(results.search.query.imageId) : null);
  if (results.status === previous?.status) return;
  if (needsBox) boxSelector.element.focus();
  // The control that started the search, such as a card's button, may have been removed with the old results.
  else if (results.search?.query && !document.activeElement.matches("#query *, header *, dialog *")) {
    findElement("#results").focus({ preventScroll: true });
  }
}

watchState(["results"], renderResults);
findElement("#search-whole-image").onclick = () => submitBox([]);
findElement("#stale button").onclick = createAction(() => submitSearch({}));
findElement("#skip-to-results").onclick = () => (findElement(".hit .open") ?? findElement("#results")).focus();
