// Inclusive bounds, as RFC 3339 text, of the minute or second that a datetime-local input names.

const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
const LOCAL_TIME_PATTERN = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?$/;

/** Throw unless `value`, which may come from a URL, is a local date and time. */
function validateLocalTime(value) {
  if (!LOCAL_TIME_PATTERN.test(value) || Number.isNaN(Date.parse(value))) {
    throw new Error(`“${value}” is not a date and time.`);
  }
}

export function getLowerBound(value) {
  if (!value) return undefined;
  validateLocalTime(value);
  return new Date(value).toISOString();
}

export function getUpperBound(value) {
  if (!value) return undefined;
  validateLocalTime(value);
  const hasSeconds = value.split(":").length > 2;
  const last = new Date(`${value.split(".")[0]}${hasSeconds ? "" : ":59"}.999`);
  return getLastOccurrence(last).toISOString().replace("Z", "999Z");
}

/** When daylight-saving time ends, a local time occurs twice, and `Date` takes the first occurrence. */
function getLastOccurrence(time) {
  const nextDayOffset = new Date(time.getTime() + DAY_MS).getTimezoneOffset();
  const repeated = new Date(time.getTime() + (nextDayOffset - time.getTimezoneOffset()) * MINUTE_MS);
  return repeated > time && repeated.getTimezoneOffset() === nextDayOffset ? repeated : time;
}
