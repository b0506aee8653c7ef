// Having the model write into the song: what is missing, or all that is not kept.

import { complete, fetchJSON, ServerError } from "../api.js";
import { showPreview } from "../editor/editor.js";
import { emit, on } from "../events.js";
import { report } from "../form/errors.js";
import { foldSettings } from "../form/settings.js";
import { clearNotice, notify } from "../notice.js";
import { change, hold, song } from "../songs/current.js";
import { formOf } from "../songs/song.js";
import { finishedText, growingText, isFilled } from "./frame.js";

let run = null; // { controller, frame, output }, while the model writes

export const isWriting = () => run !== null;

/** The server's plan for an action on the song: a request to send, and its frame. */
export function planFor(action, signal, selection = {}) {
  const { text, kept } = song();
  return fetchJSON("lyrics/plan", { action, text, kept, form: formOf(song()), ...selection }, signal);
}

/** Keep the rows that are finished, as one step of undo. The others stay as they were. */
export function stopWriting() {
  if (!run) return;
  const { controller, frame, output } = run;
  run = null;
  controller.abort();
  if (output.trim()) change({ text: finishedText(frame, output) });
  hold(false);
  showPreview(null);
  emit("writing");
}

async function writeInto(thisRun, action) {
  const { signal } = thisRun.controller;
  const { request, frame } = await planFor(action, signal);
  thisRun.frame = frame;
  foldSettings();
  for await (const choice of complete(request, signal)) {
    thisRun.output += choice.text;
    showPreview(growingText(frame, thisRun.output));
    if (isFilled(frame, thisRun.output)) return;
  }
  if (frame) throw new ServerError({ code: "dead_end" });
}

export async function write(action) {
  emit("interrupt");
  clearNotice();
  const thisRun = { controller: new AbortController(), frame: null, output: "" };
  run = thisRun;
  hold(true);
  showPreview(song().text);
  emit("writing");
  try {
    await writeInto(thisRun, action);
    if (run !== thisRun) return;
    stopWriting();
    notify("written");
  } catch (error) {
    if (run !== thisRun) return; // it was stopped
    stopWriting();
    if (!(error instanceof ServerError)) throw error;
    report(error);
  }
}

export function startWriting() {
  on("interrupt", stopWriting);
}
