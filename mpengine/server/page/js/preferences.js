// The page's language and colours. They follow the browser's until the user chooses.

import { byId } from "./dom.js";
import { readJSON, writeJSON } from "./songs/storage.js";

const KEY = "mpengine.preferences";
const chosen = { ...readJSON(KEY) };

export const preference = (name) => chosen[name];

export function setPreference(name, value) {
  chosen[name] = value;
  writeJSON(KEY, { ...readJSON(KEY), [name]: value });
}

export function startColours() {
  const root = document.documentElement;
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  root.dataset.colours = chosen.colours ?? "system";
  byId("switch-colours").addEventListener("click", () => {
    const system = systemIsDark.matches ? "dark" : "light";
    const current = root.dataset.colours === "system" ? system : root.dataset.colours;
    const other = current === "dark" ? "light" : "dark";
    root.dataset.colours = other === system ? "system" : other;
    setPreference("colours", root.dataset.colours);
  });
}
