// In words, what the marks show: for the caret's line below the editor, and for the song above it.

import { byId, setText } from "../dom.js";
import { on } from "../events.js";
import { song } from "../songs/current.js";
import { locale, word } from "../words/language.js";
import { caretRow } from "./editor.js";
import { currentRows } from "./mirror.js";
import { lengthLabel } from "./rows.js";
import { isStale, sheet } from "./sheet.js";

// The checker words its own findings, in both languages.
const problemInWords = (problem) => problem[locale()] ?? word(`problem.${problem.kind}`);

function showLine() {
  const index = caretRow();
  const { row, isPending } = currentRows()[index];
  const status = byId("line-status");
  if (isStale() || row?.kind !== "line") {
    for (const part of status.children) setText(part, "");
    return;
  }
  if (isPending) return;
  const facts = [
    word("lineNumber", row.number),
    word("lineLength", lengthLabel(row)),
    row.rhyme,
    song().kept.includes(index) && word("kept"),
  ];
  const problems = (verdict) =>
    row.problems
      .filter((problem) => problem.verdict === verdict)
      .map((problem) => ` · ${problemInWords(problem)}`)
      .join("");
  const parts = [facts.filter(Boolean).join(" · "), problems("fault"), problems("doubt")];
  parts.forEach((text, part) => setText(status.children[part], text));
}

function showSong() {
  const { form, rows = [] } = sheet.reading ?? {};
  const faults = rows.flatMap((row) => row.problems).filter(({ verdict }) => verdict === "fault");
  const parts = [form?.name, form?.variant, form?.rhyme_book, faults.length && word("faultCount", faults.length)];
  setText(byId("byline"), parts.filter(Boolean).join(" · "));
  byId("byline").classList.toggle("stale", isStale());
}

export function startStatus() {
  on("typing sheet language", () => {
    showLine();
    showSong();
  });
}
