// The browser's storage, which may be full, blocked, or hold something that is not ours.

function attempt(action, otherwise) {
  try {
    return action();
  } catch {
    return otherwise;
  }
}

export const parseJSON = (text) => attempt(() => JSON.parse(text), null);
export const readJSON = (key) => parseJSON(attempt(() => localStorage.getItem(key), null));
export const removeKey = (key) => attempt(() => localStorage.removeItem(key));
export const storedKeys = () => attempt(() => Object.keys(localStorage), []);

/** Whether it was written. */
export function writeJSON(key, value) {
  return attempt(() => {
    localStorage.setItem(key, JSON.stringify(value));
    return true;
  }, false);
}
