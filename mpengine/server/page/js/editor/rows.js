// One row of the mirror: its text, unseen but for the marks on it, with its blanks and its label.

import { element, icon } from "../dom.js";
import { word } from "../words/language.js";

const RHYME_COLOURS = 3; // in editor.css
const MOST_BLANKS = 60; // more than the widest page has room for

function markedText(text, marks) {
  const characters = [...text];
  const nodes = [];
  let done = 0;
  for (const { column, tone, wanted, verdict } of marks) {
    const attributes = { class: `character ${verdict}`, "data-tone": tone, "data-wanted": wanted };
    nodes.push(characters.slice(done, column).join(""));
    nodes.push(element("span", attributes, characters[column]));
    done = column + 1;
  }
  return [...nodes, characters.slice(done).join("")];
}

/** What the form still asks for, after the text. It takes no room, or rows would wrap sooner. */
function ghost(row) {
  const blank = (wanted) =>
    element("span", wanted === null ? { class: "pause" } : { class: "blank", "data-wanted": wanted });
  const blanks = row.blanks.slice(0, MOST_BLANKS).map(blank);
  return element("span", { class: "ghost" }, row.heading, ...blanks);
}

export function lengthLabel({ lengths, wanted_lengths: wanted }) {
  const label = lengths.join("+") || "0";
  const wantedLabel = wanted.join("+");
  return wantedLabel && wantedLabel !== label ? `${label}/${wantedLabel}` : label;
}

function label(row) {
  const has = (kind) => row.problems.find((problem) => problem.kind === kind)?.verdict ?? "";
  const count = row.lengths.length ? lengthLabel(row) : row.wanted_lengths.join("+");
  const length = element("span", { class: `length ${has("length") || has("extra")}` }, count);

  const colour = row.letter ? (row.letter.charCodeAt(0) - "A".charCodeAt(0)) % RHYME_COLOURS : null;
  const attributes = { class: `rhyme ${has("rhyme")} ${row.rhyme ? "" : "due"}`, "data-colour": colour };
  const name = row.rhyme ?? row.wanted_rhyme ?? (row.letter ? word("rhymeDue", row.letter) : "");
  return element("span", { class: "label" }, length, element("span", attributes, name));
}

/** `row` is the server's reading of the text, if there is one. */
export function drawRow({ text, row }) {
  const words = element("div", { class: "words" }, ...markedText(text, row?.marks ?? []));
  if (row) words.append(ghost(row));
  const margin = element("span", { class: "margin" }, element("span", {}, row?.number ?? ""), icon("lock"));
  const parts = row?.kind === "line" ? [margin, words, label(row)] : [words];
  return element("div", { class: `row ${row?.kind ?? ""}` }, ...parts);
}
