// The form as the server read it, so that a wrong guess about a song or a melody is seen.

import { button, byId, element, setText } from "../dom.js";
import { focusText } from "../editor/editor.js";
import { isStale, sheet } from "../editor/sheet.js";
import { on } from "../events.js";
import { change, song } from "../songs/current.js";
import { locale, word } from "../words/language.js";

const MOST_LINES_LISTED = 64;
const MOST_EXAMPLE_CHARACTERS = 16;

let shownAs = "";

function abridged(items, separator, most) {
  return items.slice(0, most).join(separator) + (items.length > most ? "…" : "");
}

function facts(form) {
  const { name, lengths, outline, scheme, tracks, track, looks_like: looksLike } = form;
  const characters = lengths.reduce((sum, length) => sum + length, 0);
  const useTune = () => {
    focusText();
    change({ kind: "tune", tune: looksLike, tones: "" });
  };
  const examples = form.passed_over.map(({ kind, text }) => {
    const example = abridged([...text], "", MOST_EXAMPLE_CHARACTERS);
    return element("div", {}, word("passedOverAs", word(`unsung.${kind}`), example));
  });
  return Object.entries({
    name: name && [name],
    track: tracks.length > 1 && [word("track", track + 1, tracks[track])],
    size: lengths.length && [word("size", lengths.length, characters)],
    lengths: outline && [abridged(outline.split(" "), " ", MOST_LINES_LISTED)],
    scheme: /[A-Z]/.test(scheme) && [abridged([...scheme], "", MOST_LINES_LISTED)],
    passedOver: examples.length && examples,
    looksLike: looksLike && [button({ class: "link" }, useTune, word("useTune", looksLike))],
  }).filter(([, value]) => value);
}

function show() {
  const form = sheet.reading?.form;
  byId("reading").classList.toggle("stale", isStale());
  setText(byId("form-name"), (!isStale() && form?.name) || word(`kind.${song().kind}`));
  const key = JSON.stringify([form, locale()]);
  if (key === shownAs) return;
  shownAs = key;

  const entries = (form ? facts(form) : []).flatMap(([name, value]) => [
    element("dt", {}, word(`fact.${name}`)),
    element("dd", { "data-fact": name }, ...value),
  ]);
  byId("reading-facts").replaceChildren(...entries);
  byId("reading").hidden = !entries.length;
}

export function startReading() {
  on("song sheet language", show);
}
