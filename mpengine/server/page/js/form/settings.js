// The form's settings. What is shown is what is sent: no setting acts from out of sight.

import { fetchJSON, ServerError } from "../api.js";
import { byId, element, narrowScreen, onPress, setAvailable, setText } from "../dom.js";
import { sheet } from "../editor/sheet.js";
import { emit, on } from "../events.js";
import { notifyError } from "../notice.js";
import { change, song, songId } from "../songs/current.js";
import { FURTHER_SETTINGS, nameOf, SETTINGS, settingsInUse } from "../songs/song.js";
import { onTyped, setValue } from "../typing.js";
import { locale, word } from "../words/language.js";
import { choices } from "./choices.js";

const HAVE_OWN_MODULES = ["tune", "melody"];
const PLAIN_SETTINGS = SETTINGS.filter((name) => !HAVE_OWN_MODULES.includes(name));

const form = byId("form");
const panel = byId("form-panel");

/** `options` are [value, label] pairs. The song's own value is offered even if it is not there. */
function setOptions(name, options) {
  const value = song()[name];
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  const select = byId(name);
  if (select.dataset.options === JSON.stringify(all)) return; // or an open menu would close
  select.dataset.options = JSON.stringify(all);
  select.replaceChildren(...all.map(([each, label]) => element("option", { value: each }, label)));
}

/** For a menu without "automatic". A setting that is left empty has the server's default. */
function setOptionsWithDefault(name, options) {
  const isImplied = (value) => value === choices.defaults[name] && value !== song()[name];
  setOptions(name, options.map(([value, key]) => [isImplied(value) ? "" : value, word(key)]));
}

function showOptions() {
  const automatic = ["", word("automatic")];
  const structureLabel = (each) => (locale() === "en" ? each.name : each.chinese_name);
  const structures = choices.structures.map((each) => [each.name, structureLabel(each)]);
  const knownTracks = (sheet.error ?? sheet.reading?.form)?.tracks ?? [];
  const tracks = knownTracks.map((track, index) => [`${index + 1}`, word("track", index + 1, track)]);
  setOptions("structure", [["", word("choose")], ...structures]);
  setOptions("rhyme_book", [automatic, ...choices.rhyme_books.map((name) => [name, name])]);
  setOptions("melody_track", [automatic, ...tracks]);
  setOptionsWithDefault("language", [["mandarin", "mandarin"], ["cantonese", "cantonese"]]);
  setOptionsWithDefault("rhyme_depth", [["1", "singleRhyme"], ["2", "doubleRhyme"]]);
}

function show() {
  const current = song();
  const inUse = settingsInUse(current);
  showOptions();
  form.elements.kind.value = current.kind;
  setText(byId("kind-hint"), word(`about.${current.kind}`));
  for (const name of SETTINGS) {
    const isIdle = name === "melody_track" && byId(name).length <= 2 && !current[name];
    const field = byId(name).closest(".field");
    const isHidden = !inUse.includes(name) || isIdle;
    if (isHidden && field.contains(document.activeElement)) focusKind();
    field.hidden = isHidden;
  }
  for (const name of PLAIN_SETTINGS) setValue(byId(name), current[name]);
  setAvailable(byId("take-words"), current.like.trim() !== "");

  const further = FURTHER_SETTINGS.filter((name) => current[name].trim());
  setText(byId("more-count"), further.length ? String(further.length) : "");
  setValue(byId("title"), current.title);
  document.title = [nameOf(current), "mpengine"].filter(Boolean).join(" – ");
  byId("first-line").hidden = current.kind !== "couplet" || !current.couplet.trim();
  setText(byId("first-line"), current.couplet);
}

export function focusKind() {
  panel.open = true;
  form.querySelector("[name=kind]:checked").focus();
}

/** On a phone the settings stand above the song, so they make way once there are words. */
export function foldSettings() {
  if (!narrowScreen.matches) return;
  if (form.contains(document.activeElement)) panel.querySelector("summary").focus();
  panel.open = false;
}

function fitToSong() {
  panel.open = !narrowScreen.matches || song().text.trim() === "";
  byId("more").open = FURTHER_SETTINGS.some((name) => song()[name].trim());
}

/** Put the pasted song's own words in the editor, without its times and credits. */
async function takeWords() {
  const id = songId();
  try {
    const { text } = await fetchJSON("lyrics/words", { form: { like: song().like } });
    emit("interrupt");
    if (id === songId()) change({ text, kept: [] });
  } catch (error) {
    if (!(error instanceof ServerError)) throw error;
    notifyError(error);
  }
}

function chooseKind(kind) {
  const usual = choices.structures[0]?.name;
  const needsStructure = kind === "structure" && usual && !song().structure;
  change(needsStructure ? { kind, structure: usual } : { kind });
}

export function startSettings() {
  for (const name of [...PLAIN_SETTINGS, "title"]) {
    const typedIn = byId(name).tagName === "SELECT" ? null : name;
    onTyped(byId(name), (value) => {
      // A pasted pattern takes the tune's place.
      change({ [name]: value, ...(name === "tones" && { tune: "" }) }, typedIn);
    });
  }
  byId("kinds").addEventListener("change", ({ target }) => chooseKind(target.value));
  form.addEventListener("submit", (event) => event.preventDefault());
  onPress(byId("take-words"), takeWords);
  on("song sheet choices language", show);
  on("open", fitToSong);
  narrowScreen.addEventListener("change", fitToSong);
}
