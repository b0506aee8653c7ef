// A panel that belongs to a row of the song: just below it, or on a phone, at the foot of the
// screen with the row above. One is open at a time, and closing it gives the focus back.

import { focusText } from "../editor/editor.js";
import { rowElement } from "../editor/mirror.js";
import { on } from "../events.js";
import { song } from "../songs/current.js";
import { onKey } from "../typing.js";

let opened = null; // { popup, row, opener, song, onClose }

export function closePopup() {
  if (!opened) return false;
  const { popup, opener, onClose } = opened;
  opened = null;
  const hadFocus = popup.contains(document.activeElement);
  popup.hidden = true;
  document.querySelector(".row.target")?.classList.remove("target");
  onClose();
  if (hadFocus && opener.matches("button")) opener.focus({ preventScroll: true });
  else if (hadFocus) focusText();
  return true;
}

/** Bring the popup and its row into sight. Call it again when the popup has grown. */
export function placePopup() {
  if (!opened) return;
  const row = rowElement(opened.row);
  row.classList.add("target");
  opened.popup.style.setProperty("--top", `${row.offsetTop + row.offsetHeight}px`);
  opened.popup.scrollIntoView({ block: "nearest" });
  row.scrollIntoView({ block: "nearest" });
}

export function openPopup(popup, row, onClose) {
  closePopup();
  opened = { popup, row, opener: document.activeElement, song: song(), onClose };
  popup.hidden = false;
  popup.focus({ preventScroll: true });
  placePopup();
}

/** Arrow keys move among a list's buttons, of which Tab stops at one. */
export function moveByArrows(list) {
  list.addEventListener("focusin", ({ target }) => {
    for (const other of list.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
    target.tabIndex = 0;
  });
  onKey(list, (event) => {
    const buttons = [...list.querySelectorAll("button")];
    const index = buttons.indexOf(event.target);
    const inColumn = (other) => other.offsetLeft === event.target.offsetLeft;
    const next = {
      ArrowRight: () => buttons[index + 1],
      ArrowLeft: () => buttons[index - 1],
      ArrowDown: () => buttons.slice(index + 1).find(inColumn),
      ArrowUp: () => buttons.slice(0, index).findLast(inColumn),
      Home: () => buttons[0],
      End: () => buttons.at(-1),
    }[event.key];
    if (!next) return;
    event.preventDefault();
    next()?.focus();
  });
}

export function startPopups() {
  for (const close of document.querySelectorAll(".popup .close")) {
    close.addEventListener("click", closePopup);
  }
  document.addEventListener("focusin", ({ target }) => {
    if (!opened?.popup.contains(target)) closePopup();
  });
  on("interrupt", closePopup);
  // What a popup offers is for the song as it was.
  on("song", () => opened?.song !== song() && closePopup());
}
