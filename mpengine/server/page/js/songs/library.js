// The list of songs, and the bin.

import { button, byId, closeOnClickAway, element, icon } from "../dom.js";
import { on } from "../events.js";
import { locale, word } from "../words/language.js";
import { erase, open, setDeleted, songId } from "./current.js";
import { nameOf } from "./song.js";
import { allRecords } from "./store.js";

const PREVIEW_CHARACTERS = 60; // more than a row of the list can show

const dialog = byId("library");

const nameFor = (record) => nameOf(record.song) || word("untitled");

function description(record) {
  const format = { dateStyle: "medium", timeStyle: "short" };
  const date = new Date(record.updated).toLocaleString(locale(), format);
  return [
    element("strong", {}, nameFor(record)),
    element("span", { class: "preview" }, record.song.text.slice(0, PREVIEW_CHARACTERS)),
    element("small", {}, `${word(`kind.${record.song.kind}`)} · ${date}`),
  ];
}

function songItem(record) {
  const openSong = () => {
    dialog.close();
    open(record.id);
  };
  const current = record.id === songId() ? "true" : null;
  const label = word("deleteSong", nameFor(record));
  const deleteSong = () => setDeleted(record.id, true);
  return element(
    "li",
    {},
    button({ class: "song", "aria-current": current }, openSong, ...description(record)),
    button({ class: "tool", "aria-label": label, title: label }, deleteSong, icon("bin")),
  );
}

function binItem(record) {
  const eraseSong = () => {
    if (confirm(word("confirmErase", nameFor(record)))) erase(record.id);
  };
  return element(
    "li",
    {},
    element("div", { class: "song" }, ...description(record)),
    button({ class: "link" }, () => setDeleted(record.id, false), word("restore")),
    button({ class: "link danger" }, eraseSong, word("erase")),
  );
}

function draw() {
  const buttons = () => [...dialog.querySelectorAll("button")].filter((b) => b.checkVisibility());
  const focused = buttons().indexOf(document.activeElement);
  const records = allRecords();
  const songs = records.filter((record) => !record.deleted).map(songItem);
  const deleted = records.filter((record) => record.deleted).map(binItem);
  if (!songs.length) songs.push(element("li", { class: "hint" }, word("noSongs")));
  byId("song-list").replaceChildren(...songs);
  byId("bin-list").replaceChildren(...deleted);
  byId("bin").hidden = !deleted.length;
  if (focused >= 0) (buttons()[focused] ?? buttons().at(-1)).focus();
}

export function startLibrary() {
  closeOnClickAway(dialog);
  on("library", () => {
    if (dialog.open) draw();
  });
  byId("show-library").addEventListener("click", () => {
    draw();
    dialog.showModal();
    dialog.querySelector("[aria-current]")?.focus();
  });
}
