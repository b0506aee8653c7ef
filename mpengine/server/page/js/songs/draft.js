// Earlier versions of the page kept one draft, under a key of its own. It becomes a song.

import { preference, setPreference } from "../preferences.js";
import { makeSong } from "./song.js";
import { readJSON, removeKey } from "./storage.js";
import { isUnsaved, newRecord, saveRecord } from "./store.js";

const KEY = "draft";
const MOST_THEME_CHARACTERS = 200; // the server's limit

const listOf = (value) => (Array.isArray(value) ? value : []);

function recordOf(draft) {
  const { opening: typedOpening, ...settings } = draft.fields ?? {};
  const opening = String(typedOpening ?? "").trim();
  const hasForm = Object.values(settings).some((value) => String(value).trim());

  // With a form, the opening only told the model what to write about: as a line, it would push
  // every other line out of its place. With none, the song went on from it.
  const isTheme = hasForm && !opening.includes("\n") && opening.length <= MOST_THEME_CHARACTERS;
  const textOf = (lines) => {
    const text = listOf(lines).join("\n");
    return isTheme || text.startsWith(opening) ? text : [opening, ...listOf(lines)].join("\n");
  };
  const song = makeSong({
    ...settings,
    kind: String(settings.like ?? "").trim() ? "like" : "free",
    theme: isTheme ? opening : "",
    text: textOf(draft.lines),
  });
  const undo = listOf(draft.earlier).map((lines) => ({ text: textOf(lines), kept: [] }));
  return newRecord({ song, undo });
}

/** The record made of the draft, or null. The draft stays until that record is safely stored. */
export function importDraft() {
  const draft = readJSON(KEY);
  if (!draft?.lines) return null;
  if (!preference("language") && typeof draft.language === "string") {
    setPreference("language", draft.language);
  }
  const made = recordOf(draft);
  const isEmpty = !made.undo.length && JSON.stringify(made.song) === JSON.stringify(makeSong());
  const record = isEmpty ? null : saveRecord(made);
  if (!record || !isUnsaved(record.id)) removeKey(KEY);
  return record;
}
