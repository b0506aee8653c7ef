// What the server has to choose from: tunes, song structures and rhyme books.

import { fetchJSON, ServerError } from "../api.js";
import { sheet } from "../editor/sheet.js";
import { emit, on } from "../events.js";

export const choices = {
  tunes: [],
  structures: [],
  rhyme_books: [],
  defaults: { language: "mandarin", rhyme_depth: "1" }, // unless the server was given others
};

let isAsked = false;

async function load() {
  if (isAsked || !sheet.reading) return; // until a reading shows that the server will answer
  isAsked = true;
  try {
    Object.assign(choices, await fetchJSON("lyrics/choices"));
    emit("choices");
  } catch (error) {
    if (!(error instanceof ServerError)) throw error;
    isAsked = false;
  }
}

export function startChoices() {
  on("sheet", load);
}
