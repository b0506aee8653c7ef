// A song as a file. Text needs no server, so that the words can always be taken away.

import { fetchFile, ServerError } from "../api.js";
import { button, byId, closeOnClickAway, element } from "../dom.js";
import { sheet } from "../editor/sheet.js";
import { explain, notify } from "../notice.js";
import { word } from "../words/language.js";
import { song } from "./current.js";
import { formOf, nameOf } from "./song.js";

const SUFFIXES = { lrc: "lrc", musicxml: "musicxml", midi: "mid" }; // of what the server renders
const SECONDS_TO_SAVE = 60; // a browser may read the file only after the click has returned
const MOST_NAME_CHARACTERS = 40;

const dialog = byId("export");

function download(file, suffix) {
  const name = [...(nameOf(song()) || word("untitled"))].slice(0, MOST_NAME_CHARACTERS).join("");
  const address = URL.createObjectURL(file);
  element("a", { href: address, download: `${name}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(address), SECONDS_TO_SAVE * 1000);
  dialog.close();
}

function copyText() {
  // Not navigator.clipboard, which a page on another machine has only over HTTPS.
  const offer = (event) => {
    event.clipboardData.setData("text/plain", song().text);
    event.preventDefault();
    notify("copied");
  };
  document.addEventListener("copy", offer);
  document.execCommand("copy");
  document.removeEventListener("copy", offer);
  dialog.close();
}

function saveText() {
  const text = [song().title.trim(), song().text.trimEnd()].filter(Boolean).join("\n\n");
  download(new Blob([`${text}\n`], { type: "text/plain;charset=utf-8" }), "txt");
}

async function saveRendered(format) {
  try {
    const request = { text: song().text, format, form: formOf(song()) };
    download(await fetchFile("lyrics/render", request), SUFFIXES[format]);
  } catch (error) {
    if (!(error instanceof ServerError)) throw error;
    const { code, message } = error;
    const shown = code ? error : { code: "export", field: "text", message };
    byId("export-error").replaceChildren(...explain(shown));
  }
}

function choice(name, act, isAvailable = true) {
  const about = word(isAvailable ? `about.${name}` : `needs.${name}`);
  const label = [element("strong", {}, word(`format.${name}`)), element("small", {}, about)];
  return button({ "aria-disabled": !isAvailable }, () => isAvailable && act(), ...label);
}

export function startExport() {
  closeOnClickAway(dialog);
  byId("show-export").addEventListener("click", () => {
    const formats = sheet.reading?.form.formats ?? [];
    const rendered = Object.keys(SUFFIXES).map((format) =>
      choice(format, () => saveRendered(format), formats.includes(format)),
    );
    const list = byId("format-list");
    list.replaceChildren(choice("copy", copyText), choice("text", saveText), ...rendered);
    byId("export-error").replaceChildren();
    dialog.showModal();
    list.firstChild.focus();
  });
}
