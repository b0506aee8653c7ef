// Behind the textarea lies a copy of its text, set in the same type, which carries the marks.
// The copy gives the textarea its size, and goes on with the rows that the form still asks for.

import { byId } from "../dom.js";
import { on } from "../events.js";
import { change, song } from "../songs/current.js";
import { hanOf, rowOrigins } from "../songs/song.js";
import { locale, word } from "../words/language.js";
import { area, caretRow, focusEndOfRow, isPreviewing, toggleKept } from "./editor.js";
import { drawRow } from "./rows.js";
import { isStale, sheet } from "./sheet.js";

const mirror = byId("mirror");
const drawnFrom = new WeakMap(); // for each row's element, what it shows, as JSON

export const rowElement = (index) => mirror.children[Math.min(index, mirror.children.length - 1)];

/** A row that was edited since the last reading keeps the marks before the edit. */
function carriedOver(row, oldText, text) {
  const old = [...oldText];
  const firstChanged = [...text, null].findIndex((character, column) => character !== old[column]);
  return {
    ...row,
    heading: "",
    marks: row.marks.filter((mark) => mark.column < firstChanged),
    blanks: row.blanks.slice(Math.max(0, hanOf(text).length - hanOf(oldText).length)),
  };
}

const readRows = () => (sheet.reading ? [...sheet.reading.rows, ...sheet.reading.rest] : []);

/** Each row of the editor, with the reading of it and whether that is still to be renewed. */
export function currentRows() {
  const texts = area.value.split("\n");
  const oldTexts = sheet.text.split("\n");
  const rows = readRows();
  // The model moves no row, whereas the user may.
  const origins = isPreviewing() ? [...texts.keys()] : rowOrigins(oldTexts, texts);
  return origins.map((origin, index) => {
    const text = texts[index];
    const oldText = oldTexts[origin] ?? "";
    const row = rows[origin];
    if (row && text === oldText) return { text, row, isPending: false };
    return { text, row: row && carriedOver(row, oldText, text), isPending: true };
  });
}

function draw() {
  const rows = currentRows();
  const rest = readRows().slice(Math.max(rows.length, sheet.reading?.rows.length ?? 0));
  const all = [...rows, ...rest.map((row) => ({ text: "", row, isRest: true }))];
  const current = caretRow();
  const kept = new Set(song().kept);

  all.forEach(({ text, row, isPending = false, isRest = false }, index) => {
    const content = { text, row };
    const key = JSON.stringify([content, locale()]);
    let drawn = mirror.children[index];
    if (!drawn || drawnFrom.get(drawn) !== key) {
      const fresh = drawRow(content);
      drawnFrom.set(fresh, key);
      if (drawn) drawn.replaceWith(fresh);
      else mirror.append(fresh);
      drawn = fresh;
    }
    drawn.classList.toggle("pending", isPending);
    drawn.classList.toggle("rest", isRest);
    drawn.classList.toggle("written", text.trim() !== "");
    drawn.classList.toggle("kept", kept.has(index));
    drawn.classList.toggle("current", index === current);
  });
  while (mirror.children.length > all.length) mirror.lastChild.remove();

  const isCurrent = !isStale() && sheet.text === area.value;
  byId("editor").classList.toggle("stale", isStale());
  byId("editor").ariaBusy = !isCurrent;
  byId("legend").hidden = !mirror.querySelector('[data-tone="平"], [data-tone="仄"]');
  area.ariaLabel = word("lyrics");
  area.placeholder = sheet.reading?.form.lengths.length ? "" : word("example.text");
}

/** A click on a row that the text has not reached yet lengthens the text to it. */
function reachRow({ clientY }) {
  const rows = [...mirror.children];
  const index = rows.findIndex((row) => row.getBoundingClientRect().bottom > clientY);
  if (!rows[index]?.matches(".rest.line") || isPreviewing() || sheet.text !== area.value) return;
  const added = sheet.reading.rest.slice(0, index + 1 - sheet.reading.rows.length);
  change({ text: [song().text, ...added.map((row) => row.heading)].join("\n") });
  focusEndOfRow(index);
}

export function startMirror() {
  on("typing sheet language", draw);
  area.addEventListener("input", () => rowElement(caretRow()).scrollIntoView({ block: "nearest" }));
  area.addEventListener("click", (event) => {
    if (area.selectionStart === area.value.length) reachRow(event);
  });
  mirror.addEventListener("mousedown", (event) => event.preventDefault()); // leave the focus be
  mirror.addEventListener("click", ({ target }) => {
    const index = [...mirror.children].indexOf(target.closest(".row"));
    if (target.closest(".margin")) toggleKept([index]);
    else if (index >= 0) focusEndOfRow(index);
  });
}
