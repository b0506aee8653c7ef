// A song: its title, its text, the rows to keep, and the settings of its form.

// What a song can start from, and the settings that belong to each. Those of the other kinds stay
// with the song, but are neither shown nor sent.
export const KINDS = {
  free: ["line_lengths", "rhyme_scheme"],
  tune: ["tune", "tones"],
  couplet: ["couplet"],
  structure: ["structure"],
  like: ["like"],
  melody: ["melody", "melody_track"],
};
export const FURTHER_SETTINGS = [
  "rhyme",
  "rhyme_book",
  "acrostic",
  "include_words",
  "ban_words",
  "language",
  "script",
  "rhyme_depth",
];
const COMMON_SETTINGS = ["theme", ...FURTHER_SETTINGS];
export const SETTINGS = [...Object.values(KINDS).flat(), ...COMMON_SETTINGS];

/** A whole song from any part of one. What is missing, or of the wrong type, is left empty. */
export function makeSong(parts = {}) {
  const song = {
    kind: Object.hasOwn(KINDS, parts.kind) ? parts.kind : "free",
    kept: Array.isArray(parts.kept) ? parts.kept.filter(Number.isInteger) : [],
  };
  for (const name of ["title", "text", "melody_name", ...SETTINGS]) {
    song[name] = typeof parts[name] === "string" ? parts[name] : "";
  }
  return song;
}

export const settingsInUse = (song) => [...KINDS[song.kind], ...COMMON_SETTINGS];

/** The form, as the server takes it. */
export function formOf(song) {
  const settings = settingsInUse(song).map((name) => [name, song[name].trim()]);
  return Object.fromEntries(settings.filter(([, value]) => value));
}

/** What to call it in a list or a file's name. Empty if it has nothing yet. */
export function nameOf(song) {
  const firstRow = song.text.split("\n").find((row) => /^\s*[^\s[]/.test(row)) ?? "";
  const form = formOf(song);
  const byForm = [form.tune, form.theme].filter(Boolean).join("·");
  return song.title.trim() || byForm || form.couplet || firstRow.trim();
}

export const hanOf = (text) => text.match(/\p{Script=Han}/gu) ?? [];

/** For each new row, the index of the old row that it is or was edited from; -1 if none. */
export function rowOrigins(oldRows, newRows) {
  const shared = Math.min(oldRows.length, newRows.length);
  let head = 0;
  while (head < shared && oldRows[head] === newRows[head]) head++;
  let tail = 0;
  while (head + tail < shared && oldRows.at(-1 - tail) === newRows.at(-1 - tail)) tail++;

  return newRows.map((_, index) => {
    if (index >= newRows.length - tail) return index + oldRows.length - newRows.length;
    return index <= head && index < oldRows.length - tail ? index : -1;
  });
}

/** The rows to keep once the text has been edited: a mark moves with its row, and goes with it. */
export function keptAfterEdit(song, text) {
  const oldRows = song.text.split("\n");
  const newRows = text.split("\n");
  const keptTexts = new Set(song.kept.map((index) => oldRows[index]));
  return rowOrigins(oldRows, newRows).flatMap((origin, index) => {
    const isKept = origin < 0 ? keptTexts.has(newRows[index]) : song.kept.includes(origin);
    return isKept && newRows[index].trim() ? [index] : [];
  });
}
