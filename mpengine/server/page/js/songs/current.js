// The song that is open in this tab. Every change to it passes through here, to be saved at once
// and to be undone later.

import { byId } from "../dom.js";
import { emit } from "../events.js";
import { announce } from "../notice.js";
import { isComposing } from "../typing.js";
import { changed, stepped } from "./history.js";
import * as store from "./store.js";

const TYPING_PAUSE_MS = 1000; // edits of one field that are closer than this are one step

let record = store.newRecord();
let lastEdit = null; // { field, time }, while the newest step can still grow
let isHeld = false;

export const song = () => record.song;
export const songId = () => record.id;
export const canUndo = () => record.undo.length > 0;
export const canRedo = () => record.redo.length > 0;

/** While the model writes into the song, another tab's version must not take its place. */
export function hold(held) {
  isHeld = held;
}

function show(newRecord) {
  // The address names the song, so that each tab comes back to its own.
  if (location.hash !== `#${newRecord.id}`) history.replaceState(null, "", `#${newRecord.id}`);
  record = newRecord;
  byId("unsaved").hidden = !store.hasUnsaved();
  emit("song");
}

function save(newRecord) {
  store.retryUnsaved(newRecord.id);
  const saved = store.saveRecord(newRecord);
  show(saved);
  if (saved.id !== newRecord.id) announce("savedAsCopy");
}

/** Change parts of the song. `typedIn` names the field, if the user is typing in one. */
export function change(changes, typedIn = null) {
  const differs = ([name, value]) => String(value) !== String(record.song[name]);
  if (!Object.entries(changes).some(differs)) return;
  const time = performance.now();
  const goesOn = typedIn !== null && typedIn === lastEdit?.field;
  const joinsLastStep = goesOn && time - lastEdit.time < TYPING_PAUSE_MS;
  lastEdit = { field: typedIn, time };
  save(changed(record, changes, joinsLastStep));
}

function step(from, to) {
  emit("interrupt");
  lastEdit = null;
  if (record[from].length) save(stepped(record, from, to));
}

export const undo = () => step("undo", "redo");
export const redo = () => step("redo", "undo");

/** Open the song with this id. With none, or one that is gone, a new song. */
export function open(id = null) {
  emit("interrupt");
  lastEdit = null;
  show(store.findRecord(id) ?? store.newRecord());
  emit("open");
}

const newestId = () => store.allRecords().find((each) => !each.deleted)?.id;

/** Move a song to the bin, or back. */
export function setDeleted(id, deleted) {
  emit("interrupt");
  const found = store.findRecord(id);
  if (found) store.saveRecord({ ...found, deleted });
  if (id === record.id) open(deleted ? newestId() : id);
  emit("library");
}

export function erase(id) {
  store.eraseRecord(id);
  if (store.isUnsaved(record.id)) save(record); // there may be room for it now
  byId("unsaved").hidden = !store.hasUnsaved();
  emit("library");
}

/** Take what another tab has saved, unless this tab has work of its own that would be lost. */
function followOtherTabs(event) {
  const stored = store.storedRecord(record.id);
  const isBehind = stored && stored.revision !== record.revision;
  if (isBehind && store.overwrites(event, record)) {
    save(record);
  } else if (isBehind && !isHeld && !isComposing() && !store.isUnsaved(record.id)) {
    lastEdit = null;
    if (stored.deleted) open(newestId());
    else show(stored);
  }
  emit("library");
}

export function startSongs(importedId) {
  const named = store.findRecord(location.hash.slice(1));
  open(importedId ?? (named && !named.deleted ? named.id : newestId()));
  addEventListener("storage", followOtherTabs);
  addEventListener("focus", followOtherTabs); // a tab that was frozen has heard nothing
  addEventListener("pagehide", () => emit("interrupt"));
  addEventListener("beforeunload", (event) => {
    if (store.hasUnsaved()) event.preventDefault();
  });
}
