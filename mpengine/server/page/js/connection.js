// The banners for a server that cannot be reached, or that wants its key.

import { useKey } from "./api.js";
import { byId } from "./dom.js";
import { focusText } from "./editor/editor.js";
import { askAgain, sheet } from "./editor/sheet.js";
import { on } from "./events.js";
import { word } from "./words/language.js";

let hasTriedKey = false;

function show() {
  const form = byId("key-form");
  const wantsKey = sheet.error?.code === "invalid_api_key";
  if (!wantsKey && form.contains(document.activeElement)) focusText();
  form.hidden = !wantsKey;
  byId("key-label").textContent = word(hasTriedKey ? "wrongKey" : "needsKey");
  byId("offline").hidden = sheet.error?.code !== "unreachable";
}

export function startConnection() {
  on("sheet language", show);
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    hasTriedKey = true;
    useKey(byId("key").value.trim());
    askAgain();
  });
}
