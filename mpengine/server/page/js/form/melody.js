// The melody's file. Its content is kept with the song, in base64, which is how the server takes it.

import { byId, setText } from "../dom.js";
import { on } from "../events.js";
import { change, song } from "../songs/current.js";
import { word } from "../words/language.js";
import { report } from "./errors.js";

// Far above a song's MIDI file or lead sheet, and still within what browsers store.
const MOST_BYTES = 2_000_000;

const chooser = byId("melody-file");

function load() {
  const [file] = chooser.files;
  if (!file) return;
  const reader = new FileReader();
  reader.addEventListener("load", () => {
    const melody = reader.result.slice(reader.result.indexOf(",") + 1);
    change({ melody, melody_name: file.name, melody_track: "" });
  });
  reader.addEventListener("error", () => report({ field: "melody" }));
  if (file.size > MOST_BYTES) report({ field: "melody", code: "large_melody" });
  else if (file.size === 0) report({ field: "melody" });
  else reader.readAsDataURL(file);
  chooser.value = ""; // so that the same file can be chosen again, once it has been edited
}

export function startMelody() {
  byId("melody").addEventListener("click", () => chooser.click());
  chooser.addEventListener("change", load);
  on("song language", () => setText(byId("melody-name"), song().melody_name || word("chooseFile")));
}
