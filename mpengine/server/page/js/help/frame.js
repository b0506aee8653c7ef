// Putting what the model wrote into the song.
//
// The server plans each request with a frame: for each row of the song, the text that it has now
// (null for a new row) and its parts. A part is text that stays, or the index of a Han character
// in the model's output. So the user's own text never passes through the model.

import { hanOf } from "../songs/song.js";

function filledRows(frame, output) {
  const characters = hanOf(output);
  return frame.map(({ old, parts }) => {
    const texts = parts.map((part) => (typeof part === "number" ? characters[part] : part));
    const missing = texts.indexOf(undefined);
    const hasBlanks = parts.some((part) => typeof part === "number");
    const text = texts.slice(0, missing < 0 ? undefined : missing).join("");
    const hasBegun = parts.some((part) => typeof part === "number" && part < characters.length);
    return { old, text, hasBlanks, hasBegun, isWhole: missing < 0 };
  });
}

/** The song's rows with those that pass `isTaken` replaced. No new row is left empty at the end. */
function textWith(rows, isTaken) {
  const last = rows.findLastIndex((row) => row.old !== null || (row.hasBlanks && isTaken(row)));
  const texts = rows.map((row) => (isTaken(row) ? row.text : (row.old ?? "")));
  return texts.slice(0, last + 1).join("\n");
}

/** The song with each row that has been written to its end. */
export function finishedText(frame, output) {
  return frame ? textWith(filledRows(frame, output), (row) => row.isWhole) : output.trimEnd();
}

/** The song while it is being written, with the row under way. */
export function growingText(frame, output) {
  return frame ? textWith(filledRows(frame, output), (row) => row.isWhole || row.hasBegun) : output;
}

export function isFilled(frame, output) {
  return frame !== null && filledRows(frame, output).every((row) => row.isWhole);
}
