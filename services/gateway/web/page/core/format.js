// Formatting of times, counts and paths. Clock times are in the browser's time zone.

const TENTHS_PER_MINUTE = 600;
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export const TIME_ZONE = DATE_TIME_FORMAT.resolvedOptions().timeZone;

/** Return the last component of a POSIX or Windows `path`. */
export const getFileName = (path) => path.split(/[\\/]/).pop();

/** Join the truthy values in `parts` with `separator`. */
export const joinNonEmpty = (parts, separator) => parts.filter(Boolean).join(separator);

/** Format `time` (RFC 3339 text or epoch milliseconds). Return "" for none. */
export const formatDateTime = (time) => (time ? DATE_TIME_FORMAT.format(new Date(time)) : "");

export const formatDate = (time) => DATE_FORMAT.format(new Date(time));

/** Format the times of day from `start` to `end`. The dates are included only if they differ. */
export const formatTimeRange = (start, end) => TIME_FORMAT.formatRange(new Date(start), new Date(end));

/** Return text such as "1 hit" or "1,200 hits". */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString()} ${count === 1 ? singular : plural}`;
}

/** Format an offset of `seconds` into a video as minutes and seconds, such as "1:04.5". */
export function formatOffset(seconds) {
  const tenths = Math.round(seconds * 10);
  const minutes = Math.floor(tenths / TENTHS_PER_MINUTE);
  const remainingSeconds = (tenths % TENTHS_PER_MINUTE) / 10;
  return `${minutes}:${remainingSeconds.toFixed(1).padStart(4, "0")}`;
}
