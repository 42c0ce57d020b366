// Values that survive a reload, and end with the browser tab or at sign-out.

/** Return the value stored under `key`, or `defaultValue`. */
export function readTabValue(key, defaultValue) {
  return JSON.parse(sessionStorage.getItem(key)) ?? defaultValue;
}

/** Store `value` under `key`, and return whether it fitted. If it did not, the previous value is removed. */
export function writeTabValue(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    sessionStorage.removeItem(key);
    return false;
  }
}
