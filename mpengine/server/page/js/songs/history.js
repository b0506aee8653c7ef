// Undo and redo. A step holds the earlier values of just those parts of the song that it changed.

const MOST_STEPS = 500;
const MOST_SAVED_CHARACTERS = 50_000; // of each stack: all songs share about five million

const pick = (song, names) => Object.fromEntries(names.map((name) => [name, song[name]]));

/** The record after a change. With `joinsLastStep`, one undo takes back both. */
export function changed(record, changes, joinsLastStep) {
  const step = pick(record.song, Object.keys(changes));
  const undo = joinsLastStep
    ? record.undo.with(-1, { ...step, ...record.undo.at(-1) })
    : [...record.undo, step].slice(-MOST_STEPS);
  return { ...record, song: { ...record.song, ...changes }, undo, redo: [] };
}

/** The record after a step is taken off one stack, and its opposite put on the other. */
export function stepped(record, from, to) {
  const step = record[from].at(-1);
  return {
    ...record,
    song: { ...record.song, ...step },
    [from]: record[from].slice(0, -1),
    [to]: [...record[to], pick(record.song, Object.keys(step))],
  };
}

/** As many of the newest steps as are worth their room in storage. */
export function stepsToSave(steps) {
  let size = 0;
  const firstLeftOut = steps.findLastIndex((step) => {
    size += JSON.stringify(step).length;
    return size > MOST_SAVED_CHARACTERS;
  });
  return steps.slice(firstLeftOut + 1);
}
