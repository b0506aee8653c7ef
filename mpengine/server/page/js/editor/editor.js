// The song's text is one plain textarea, so that selecting, pasting, input methods and screen
// readers work as they do anywhere. Its marks are drawn behind it, by mirror.js.

import { byId } from "../dom.js";
import { emit, on } from "../events.js";
import { change, song } from "../songs/current.js";
import { keptAfterEdit } from "../songs/song.js";
import { isComposing, onTyped } from "../typing.js";
import { read } from "./sheet.js";

export const area = byId("text");

let preview = null; // shown in place of the song's text while the model writes

const rowAt = (offset) => area.value.slice(0, offset).split("\n").length - 1;
export const caretRow = () => rowAt(area.selectionStart);
export const hasSelection = () => area.selectionStart < area.selectionEnd;

/** The selection as the server counts: in characters, where JavaScript counts some twice. */
export function selection() {
  const charactersBefore = (offset) => [...area.value.slice(0, offset)].length;
  return { start: charactersBefore(area.selectionStart), end: charactersBefore(area.selectionEnd) };
}

export function selectedRows() {
  const first = caretRow();
  const last = rowAt(Math.max(area.selectionStart, area.selectionEnd - 1));
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

export function focusText(start = area.selectionStart, end = area.selectionEnd) {
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, end);
  emit("typing");
}

export function focusEndOfRow(row) {
  const end = area.value.split("\n").slice(0, row + 1).join("\n").length;
  focusText(end, end);
}

export function toggleKept(rows) {
  const { kept, text } = song();
  const texts = text.split("\n");
  const written = rows.filter((row) => texts[row]?.trim());
  const others = kept.filter((row) => !written.includes(row));
  const wereAllKept = written.every((row) => kept.includes(row));
  change({ kept: wereAllKept ? others : [...others, ...written].sort((a, b) => a - b) });
}

function edit(text, typedIn) {
  if (!isPreviewing()) change({ text, kept: keptAfterEdit(song(), text) }, typedIn);
}

/** Put text at the caret, in place of the selection or of a blank that the caret touches. */
export function insert(text) {
  let { selectionStart: start, selectionEnd: end } = area;
  if (start === end && area.value[end] === "_") end++;
  else if (start === end && area.value[start - 1] === "_") start--;
  edit(area.value.slice(0, start) + text + area.value.slice(end), null);
  focusText(start + text.length, start + text.length);
}

export const isPreviewing = () => preview !== null;

export function showPreview(text) {
  preview = text;
  area.readOnly = isPreviewing();
  show();
}

/** Replace only the part that differs, so that the caret ends up where the change was. */
function replaceText(text) {
  const old = area.value;
  let tail = 0;
  while (tail < Math.min(old.length, text.length) && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  area.value = text;
  area.setSelectionRange(text.length - tail, text.length - tail);
}

function show() {
  if (isComposing(area)) return;
  const text = preview ?? song().text;
  if (area.value !== text) replaceText(text);
  read(song().text); // not the preview: reading it over and over would slow the model down
  emit("typing");
}

export function startEditor() {
  // A step of undo is the typing on one row, up to a pause.
  onTyped(area, (text) => edit(text, `row ${caretRow()}`));
  for (const name of ["input", "selectionchange", "focus", "blur"]) {
    area.addEventListener(name, () => emit("typing"));
  }
  area.addEventListener("scroll", () => area.scrollTo(0, 0)); // it would slide off its marks
  on("song", show);
}
