// The page's one state. Event handlers call `updateState`, and views render from `watchState`.
// A value is replaced, never modified, so a comparison by identity detects each change.

const LOADING_LIST = { status: "loading", items: [], hasMore: false };

export const state = {
  /** The response of Oversight/GetCaller, or null before sign-in. */
  caller: null,
  isConnected: true,
  /** An error message for the banner, or "". */
  notice: "",
  /** "search", "sources" or "oversight", or null before sign-in. */
  section: null,
  /**
   * The submitted search, which `navigation.js` keeps equal to the URL. `query` is null, `{ text }`,
   * `{ like }` with a sighting's id, or `{ imageId, box }`. `box` is [x1, y1, x2, y2] in pixels,
   * [] for the whole image, or null until the user has chosen. `filters` has the fields that are set.
   */
  search: { query: null, filters: {}, purpose: "" },
  /** The text fields of the search form as typed, which the next search submits. */
  draft: { text: "", purpose: "" },
  /** The outcome of `results.search`. `search/results.js` documents the fields. */
  results: { search: null, status: "loading", hits: [], cards: [] },
  /** The hits to export, by sighting id. */
  selection: new Map(),
  /** The query images of this tab, by id. */
  images: new Map(),
  /** The response of Search/GetOverview, or null. */
  overview: null,
  /** Files that have no job yet, because their upload is queued, in progress or has failed. */
  uploads: [],
  jobs: [],
  sources: LOADING_LIST,
  audits: LOADING_LIST,
  log: LOADING_LIST,
};

const watchers = [];

/** Call `onChange(previous)` whenever one of `keys` has changed, and after the first update. */
export function watchState(keys, onChange) {
  watchers.push({ keys, onChange, previous: {} });
}

/** Replace the values in `changes`, and run the watchers of those that differ. */
export function updateState(changes) {
  Object.assign(state, changes);
  for (const watcher of watchers) {
    const { keys, onChange, previous } = watcher;
    if (keys.every((key) => previous[key] === state[key])) continue;
    watcher.previous = Object.fromEntries(keys.map((key) => [key, state[key]]));
    onChange(previous);
  }
}

/** Return the value of `state.draft` that shows `search`. */
export const createDraft = ({ query, purpose }) => ({ text: query?.text ?? "", purpose });

export const hasRole = (role) => Boolean(state.caller?.roles.includes(role));

export const showNotice = (notice) => updateState({ notice });
