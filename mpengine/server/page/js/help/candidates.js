// Candidates for the next line, the caret's line or the selected words.

import { complete, ServerError } from "../api.js";
import { button, byId, element, setText } from "../dom.js";
import { focusEndOfRow, selection } from "../editor/editor.js";
import { emit } from "../events.js";
import { report } from "../form/errors.js";
import { foldSettings } from "../form/settings.js";
import { clearNotice } from "../notice.js";
import { change, song } from "../songs/current.js";
import { onKey } from "../typing.js";
import { word } from "../words/language.js";
import { finishedText, isFilled } from "./frame.js";
import { closePopup, moveByArrows, openPopup, placePopup } from "./popup.js";
import { isWriting, planFor } from "./writing.js";

const DRAWN_AT_ONCE = 6;
const HAVE_NUMBER_KEYS = 9;

const popup = byId("candidates");
const list = byId("candidate-list");
const status = byId("candidates-status");

let offer = null; // { controller, plan, seen, isDrawing }, from the request until the popup closes

/** The target row as the candidate has it, with the model's characters set apart from the user's. */
function wording(plan, text) {
  const characters = [...text.split("\n")[plan.row]];
  return plan.frame[plan.row].parts.map((part) => {
    if (typeof part === "number") return characters.shift();
    return element("span", { class: "own" }, characters.splice(0, [...part].length).join(""));
  });
}

function addCandidate(plan, text) {
  const take = () => {
    change({ text });
    focusEndOfRow(plan.row);
  };
  const number = list.children.length + 1;
  const key = element("kbd", { "aria-hidden": true }, number <= HAVE_NUMBER_KEYS ? number : "");
  const words = element("span", { lang: "zh" }, ...wording(plan, text));
  const candidate = button({ tabindex: number === 1 ? 0 : -1 }, take, key, words);
  list.append(candidate);
  placePopup();
  if (document.activeElement === popup) candidate.focus({ preventScroll: true });
  candidate.scrollIntoView({ block: "nearest" });
}

async function drawCandidates({ controller, plan, seen }) {
  const outputs = Array(DRAWN_AT_ONCE).fill("");
  const hangUp = new AbortController(); // the rest of each output is text that the song has
  const signal = AbortSignal.any([controller.signal, hangUp.signal]);
  for await (const choice of complete({ ...plan.request, n: DRAWN_AT_ONCE }, signal)) {
    outputs[choice.index] += choice.text;
    if (!isFilled(plan.frame, outputs[choice.index])) continue;
    const text = finishedText(plan.frame, outputs[choice.index]);
    if (!seen.has(text)) addCandidate(plan, text);
    seen.add(text);
    if (outputs.every((output) => isFilled(plan.frame, output))) break;
  }
  hangUp.abort();
}

/** Run a step of an offer, and report its failure unless the offer has been closed. */
async function attempt(thisOffer, step) {
  try {
    await step();
  } catch (error) {
    if (thisOffer.controller.signal.aborted) return;
    if (!(error instanceof ServerError)) throw error;
    closePopup();
    report(error);
  }
}

async function drawMore() {
  const thisOffer = offer;
  if (thisOffer.isDrawing) return;
  const before = list.children.length;
  thisOffer.isDrawing = true;
  popup.ariaBusy = true;
  setText(status, word("drawing"));
  await attempt(thisOffer, () => drawCandidates(thisOffer));
  if (thisOffer.controller.signal.aborted) return;
  thisOffer.isDrawing = false;
  popup.ariaBusy = false;
  setText(status, list.children.length > before ? "" : word("noCandidates"));
}

/** `action` is "next" or "suggest". */
export async function offerCandidates(action) {
  emit("interrupt");
  clearNotice();
  offer?.controller.abort();
  const asked = song();
  const thisOffer = { controller: new AbortController(), seen: new Set([asked.text]) };
  offer = thisOffer;
  await attempt(thisOffer, async () => {
    thisOffer.plan = await planFor(action, thisOffer.controller.signal, selection());
    if (song() !== asked || isWriting()) return; // the user has gone on meanwhile
    foldSettings();
    list.replaceChildren();
    setText(byId("candidates-title"), word("candidatesFor", thisOffer.plan.number));
    openPopup(popup, thisOffer.plan.row, () => thisOffer.controller.abort());
    await drawMore();
  });
}

export function startCandidates() {
  moveByArrows(list);
  byId("more-candidates").addEventListener("click", drawMore);
  onKey(popup, (event) => {
    if (!/^[1-9]$/.test(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault(); // or the digit would be typed into the song, which gets the focus
    list.children[event.key - 1]?.click();
  });
}
