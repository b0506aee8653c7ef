// The server's reading of the song: its form, and each row's tones, length and rhyme.
// One call is under way at a time, and the next asks about the newest text.

import { fetchJSON, ServerError } from "../api.js";
import { emit, on } from "../events.js";
import { song } from "../songs/current.js";
import { formOf } from "../songs/song.js";

const RETRY_SECONDS = 3;
const TIMEOUT_SECONDS = 30; // the first reading of a large score takes several

export const sheet = {
  reading: null, // the last that arrived for this song
  text: "", // that it is a reading of
  form: "", // likewise, as JSON
  error: null, // of the last call
};

let wanted = null; // { text, form }
let asked = null;
let isAsking = false;
let retry;

/** Whether the reading is of another form than the song's, or cannot be renewed. */
export const isStale = () => sheet.error !== null || sheet.form !== wanted?.form;

async function ask(question) {
  try {
    const body = { text: question.text, form: JSON.parse(question.form) };
    const signal = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
    return { ...question, reading: await fetchJSON("lyrics/sheet", body, signal), error: null };
  } catch (error) {
    if (!(error instanceof ServerError)) throw error;
    return { error };
  }
}

async function keepUp() {
  if (isAsking) return;
  isAsking = true;
  clearTimeout(retry);
  try {
    while (asked !== wanted) {
      const question = (asked = wanted);
      const answer = await ask(question);
      if (question.form !== wanted.form) continue;
      Object.assign(sheet, answer);
      emit("sheet");
    }
  } finally {
    isAsking = false;
  }
  if (sheet.error?.code === "unreachable") retry = setTimeout(askAgain, RETRY_SECONDS * 1000);
}

export function askAgain() {
  asked = null;
  keepUp();
}

/** Have this text read in the song's form. */
export function read(text) {
  const form = JSON.stringify(formOf(song()));
  if (text === wanted?.text && form === wanted.form) return;
  wanted = { text, form };
  keepUp();
}

export function startSheet() {
  on("open", () => {
    Object.assign(sheet, { reading: null, text: "", form: "" });
    if (sheet.error?.field) sheet.error = null;
    emit("sheet");
    askAgain();
  });
}
