// The songs in this browser. Each is a record under a key of its own, so that tabs with different
// songs never write to the same place. Each save has a new revision, and names the one before it.

import { stepsToSave } from "./history.js";
import { makeSong } from "./song.js";
import { parseJSON, readJSON, removeKey, storedKeys, writeJSON } from "./storage.js";

const PREFIX = "mpengine.song.";

const unsaved = new Map(); // by id: records that storage refused, which last as long as the tab

// Not crypto.randomUUID, which a page on another machine has only over HTTPS.
const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export function newRecord(parts = {}) {
  const history = { undo: [], redo: [] };
  return { song: makeSong(), ...history, ...parts, id: randomId(), revision: null, deleted: false };
}

function asRecord(value) {
  if (typeof value?.id !== "string" || !value.song) return null;
  const steps = (stack) => (Array.isArray(stack) ? stack : []);
  return { ...value, song: makeSong(value.song), undo: steps(value.undo), redo: steps(value.redo) };
}

export const storedRecord = (id) => asRecord(readJSON(PREFIX + id));
export const findRecord = (id) => unsaved.get(id) ?? storedRecord(id);
export const isUnsaved = (id) => unsaved.has(id);
export const hasUnsaved = () => unsaved.size > 0;

/** The newest first. */
export function allRecords() {
  const keys = storedKeys().filter((key) => key.startsWith(PREFIX));
  const ids = new Set([...keys.map((key) => key.slice(PREFIX.length)), ...unsaved.keys()]);
  const records = [...ids].map(findRecord).filter(Boolean);
  return records.sort((first, second) => second.updated - first.updated);
}

/** The record as saved. If another tab has changed it meanwhile, this version gets a new id. */
export function saveRecord(record) {
  const stored = storedRecord(record.id);
  if (stored && stored.revision !== record.revision) {
    unsaved.delete(record.id);
    return saveRecord(newRecord(record));
  }
  const updated = Date.now();
  const saved = { ...record, updated, revision: randomId(), parent: record.revision };
  const write = (undo, redo) => writeJSON(PREFIX + record.id, { ...saved, undo, redo });
  if (write(stepsToSave(saved.undo), stepsToSave(saved.redo)) || write([], [])) {
    unsaved.delete(record.id);
    return saved;
  }
  unsaved.set(record.id, { ...record, updated });
  return unsaved.get(record.id);
}

export function eraseRecord(id) {
  unsaved.delete(id);
  removeKey(PREFIX + id);
}

/** Save again what storage refused, but for one record, which its owner will save. */
export function retryUnsaved(exceptId) {
  for (const record of [...unsaved.values()]) {
    if (record.id !== exceptId) saveRecord(record);
  }
}

/** Whether a storage event tells of a save that replaced this record without having seen it. */
export function overwrites(event, record) {
  if (event.key !== PREFIX + record.id || !event.newValue) return false;
  const replaced = parseJSON(event.oldValue)?.revision;
  return replaced === record.revision && parseJSON(event.newValue)?.parent !== record.revision;
}
