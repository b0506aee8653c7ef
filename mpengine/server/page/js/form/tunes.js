// The tune's field: a combobox that finds a tune by any of its names.

import { byId, element } from "../dom.js";
import { on } from "../events.js";
import { change, song } from "../songs/current.js";
import { onKey, onTyped, setValue } from "../typing.js";
import { word } from "../words/language.js";
import { choices } from "./choices.js";

const input = byId("tune");
const list = byId("tune-list");

let matches = [];
let active = -1; // the match that Enter would take
let isTyping = false; // the field holds a search, which is not the song's tune yet

/** The tunes with this name, then those with a name that starts so, then those that hold it. */
function search(query) {
  const tests = [
    (name) => name === query,
    (name) => name.startsWith(query),
    (name) => name.includes(query),
  ];
  const found = tests.flatMap((test) => choices.tunes.filter((tune) => tune.spellings.some(test)));
  return [...new Set(found)];
}

function option(tune, index) {
  return element(
    "li",
    { id: `tune-${index}`, role: "option", "aria-selected": false, "data-index": index },
    element("strong", {}, tune.name),
    element("small", {}, tune.other_names.join(" ")),
    element("span", {}, word("characterCount", tune.characters)),
  );
}

function activate(index) {
  list.children[active]?.setAttribute("aria-selected", false);
  active = index;
  const chosen = list.children[active];
  if (!chosen) return input.removeAttribute("aria-activedescendant");
  chosen.setAttribute("aria-selected", true);
  chosen.scrollIntoView({ block: "nearest" });
  input.setAttribute("aria-activedescendant", chosen.id);
}

function showMatches(found) {
  matches = found;
  list.replaceChildren(...matches.map(option));
  list.hidden = !matches.length;
  input.ariaExpanded = !list.hidden;
  activate(isTyping && input.value.trim() ? 0 : -1);
}

const openList = () => showMatches(search(isTyping ? input.value.trim().toLowerCase() : ""));

function showTune() {
  isTyping = false;
  showMatches([]);
  setValue(input, song().tune);
}

function take(tune) {
  isTyping = false;
  change({ tune, ...(tune && { tones: "" }) });
  showTune();
}

const takeActive = () => take(matches[active]?.name ?? input.value.trim().toWellFormed());

function handleKey(event) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (move && list.hidden) openList();
  if (move) activate(Math.min(Math.max(active + move, 0), matches.length - 1));
  else if (event.key === "Enter") takeActive();
  else if (event.key === "Escape" && (isTyping || !list.hidden)) showTune();
  else return;
  event.preventDefault();
}

export function startTunes() {
  onTyped(input, () => {
    isTyping = true;
    openList();
  });
  onKey(input, handleKey);
  input.addEventListener("click", openList);
  input.addEventListener("blur", () => (isTyping ? takeActive() : showTune()));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // the field keeps focus
  list.addEventListener("click", ({ target }) => {
    const index = target.closest("li")?.dataset.index;
    if (index) take(matches[index].name);
  });
  on("song", showTune);
  on("choices", () => {
    if (isTyping) openList();
  });
}
