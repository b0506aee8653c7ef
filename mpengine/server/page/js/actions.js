// The buttons, and the keys that do the same.

import { byId, onPress, setAvailable, setText } from "./dom.js";
import { focusText, hasSelection, selectedRows, toggleKept } from "./editor/editor.js";
import { sheet } from "./editor/sheet.js";
import { on } from "./events.js";
import { focusKind } from "./form/settings.js";
import { offerCandidates } from "./help/candidates.js";
import { closePopup } from "./help/popup.js";
import { showRhymes } from "./help/rhymes.js";
import { isWriting, stopWriting, write } from "./help/writing.js";
import { clearNotice } from "./notice.js";
import { canRedo, canUndo, open, redo, song, undo } from "./songs/current.js";
import { isComposing, onKey } from "./typing.js";
import { word } from "./words/language.js";

function newSong() {
  open();
  focusKind();
}

// By the id of each one's button.
const ACTIONS = {
  write: () => (isWriting() ? stopWriting() : write("fill")),
  rewrite: () => write("rewrite"),
  "next-line": () => offerCandidates("next"),
  suggest: () => offerCandidates("suggest"),
  keep: () => toggleKept(selectedRows()),
  "show-rhymes": showRhymes,
  "new-song": newSong,
  undo,
  redo,
};

// Control stands for a Mac's Command too.
const SHORTCUTS = {
  "Control+Enter": "suggest",
  "Control+Shift+Enter": "write",
  "Alt+Enter": "next-line",
  "Alt+R": "rewrite",
  "Alt+K": "keep",
  "Alt+L": "show-rhymes",
  "Control+Z": "undo",
  "Control+Shift+Z": "redo",
  "Control+Y": "redo",
};

// Their text is no part of the song, so they keep the browser's own undo.
const OUTSIDE_SONG = "#key, #rhyme-query";

function shortcutOf(event) {
  // With Option held, a Mac reports another character, so the letter comes from the key's place.
  const isPlainLetter = /^[a-z]$/i.test(event.key);
  const key = isPlainLetter ? event.key.toUpperCase() : event.code.replace(/^(Key|Numpad)/, "");
  const control = event.ctrlKey || event.metaKey;
  const parts = [control && "Control", event.altKey && "Alt", event.shiftKey && "Shift", key];
  return parts.filter(Boolean).join("+");
}

/** Escape ends one thing at a time, the nearest first. */
function escape() {
  if (closePopup()) return;
  if (isWriting()) stopWriting();
  else clearNotice();
}

function handleKey(event) {
  if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") return escape();
  const id = SHORTCUTS[shortcutOf(event)];
  if (!id || event.target.matches(OUTSIDE_SONG)) return;
  event.preventDefault();
  byId(id).click();
}

/** Undo from a menu, or from shaking a phone. */
function handleHistoryInput(event) {
  const act = { historyUndo: undo, historyRedo: redo }[event.inputType];
  if (!act || isComposing() || event.target.matches(OUTSIDE_SONG)) return;
  event.preventDefault();
  act();
}

function show() {
  const { text, kept } = song();
  const isEmpty = text.trim() === "";
  const isFull = !isWriting() && Boolean(sheet.reading?.is_full);
  const writeLabel = isWriting() ? "stop" : isEmpty ? "write" : "fill";
  setText(byId("write").querySelector("span"), word(writeLabel));
  byId("write").title = word(`hint.${writeLabel}`);
  byId("write-icon").setAttribute("href", isWriting() ? "#icon-stop" : "#icon-brush");
  byId("write").classList.toggle("primary", !isFull);
  byId("rewrite").classList.toggle("primary", isFull);
  setText(byId("suggest").querySelector("span"), word(hasSelection() ? "suggestWords" : "suggest"));

  const texts = text.split("\n");
  const written = selectedRows().filter((row) => texts[row]?.trim());
  byId("keep").ariaPressed = written.length > 0 && written.every((row) => kept.includes(row));
  setAvailable(byId("keep"), written.length > 0 && !isWriting());
  setAvailable(byId("rewrite"), !isEmpty && !isWriting());
  setAvailable(byId("undo"), canUndo() || isWriting());
  setAvailable(byId("redo"), canRedo());
}

export function startActions() {
  for (const [id, act] of Object.entries(ACTIONS)) onPress(byId(id), act);
  for (const [keys, id] of Object.entries(SHORTCUTS)) {
    byId(id).ariaKeyShortcuts = [byId(id).ariaKeyShortcuts, keys].filter(Boolean).join(" ");
  }
  byId("skip").addEventListener("click", (event) => {
    event.preventDefault(); // the address names the song
    focusText();
  });
  onKey(document, handleKey);
  document.addEventListener("beforeinput", handleHistoryInput);
  on("typing sheet writing language", show);
}
