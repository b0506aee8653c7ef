// Looking up characters that rhyme, in the song's rhyme book.

import { fetchJSON, ServerError } from "../api.js";
import { button, byId, element, narrowScreen, setText } from "../dom.js";
import { caretRow, insert } from "../editor/editor.js";
import { currentRows } from "../editor/mirror.js";
import { emit } from "../events.js";
import { report } from "../form/errors.js";
import { song } from "../songs/current.js";
import { formOf } from "../songs/song.js";
import { onKey, onTyped } from "../typing.js";
import { word } from "../words/language.js";
import { closePopup, moveByArrows, openPopup, placePopup } from "./popup.js";

const popup = byId("rhymes");
const query = byId("rhyme-query");
const list = byId("rhyme-list");
const status = byId("rhymes-status");

let controller = new AbortController(); // of the newest look-up

function group({ name, tone, characters }) {
  const title = [name, tone && word("toneGroup", tone)].filter(Boolean).join(" · ");
  const choice = (character) => button({ tabindex: -1 }, () => insert(character), character);
  return element(
    "div",
    { role: "group", "aria-label": title },
    element("h3", {}, title),
    element("div", { class: "characters", lang: "zh" }, ...[...characters].map(choice)),
  );
}

function showGroups(groups, message) {
  list.replaceChildren(...groups.map(group));
  list.querySelector("button")?.setAttribute("tabindex", 0);
  setText(status, message);
  placePopup();
}

async function lookUp(rhyme) {
  controller.abort();
  controller = new AbortController();
  const { signal } = controller;
  query.ariaInvalid = false;
  if (!rhyme.trim()) return showGroups([], word("rhymeHint"));
  try {
    const request = { rhyme, text: song().text, form: formOf(song()) };
    const { rhyme_book: book, groups } = await fetchJSON("lyrics/rhymes", request, signal);
    showGroups(groups, book);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof ServerError)) throw error;
    if (error.code === "unknown_rhyme") {
      query.ariaInvalid = true;
      showGroups([], word("error.rhyme"));
    } else {
      closePopup();
      report(error);
    }
  }
}

/** It opens on the rhyme that the caret's line is to have, or else has. */
export function showRhymes() {
  emit("interrupt");
  const rows = currentRows().slice(0, caretRow() + 1).map(({ row }) => row);
  const nearest = rows.findLast((row) => row?.wanted_rhyme ?? row?.rhyme);
  query.value = nearest?.wanted_rhyme ?? nearest?.rhyme ?? "";
  list.replaceChildren();
  openPopup(popup, caretRow(), () => controller.abort());
  // A phone's keyboard would cover the answer.
  if (!query.value || !narrowScreen.matches) query.focus({ preventScroll: true });
  query.setSelectionRange(0, query.value.length);
  lookUp(query.value);
}

export function startRhymes() {
  moveByArrows(list);
  onTyped(query, lookUp);
  onKey(query, (event) => {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    list.querySelector("button")?.focus();
  });
}
