// Messages, in the page's language. A notice stands above the buttons, which are always in sight.

import { byId, element } from "./dom.js";
import { on } from "./events.js";
import { hasWord, word } from "./words/language.js";

const SECONDS_SHOWN = 6; // for news; an error stays until the user goes on

let content = null; // a function, so that the notice can follow a change of language
let timer;

/** What went wrong. The server's own sentence is in English, so it is folded away below ours. */
export function explain(error) {
  const names = [`error.${error.code}`, `error.${error.field}`, "error.other"];
  const name = names.find(hasWord);
  const nodes = [element("span", {}, word(name))];
  if (error.message && (error.field || name === "error.other")) {
    const summary = element("summary", {}, word("details"));
    nodes.push(element("details", {}, summary, element("span", { lang: "en" }, error.message)));
  }
  return nodes;
}

function draw() {
  const notice = byId("notice");
  if (notice.contains(document.activeElement)) byId("text").focus({ preventScroll: true });
  notice.replaceChildren(...(content?.() ?? []));
}

function show(newContent, isError) {
  clearTimeout(timer);
  content = newContent;
  byId("notice").classList.toggle("problem", isError);
  draw();
}

/** News that stays until Escape or the next notice. */
export function announce(name) {
  show(() => [word(name)], false);
}

export function notify(name) {
  announce(name);
  timer = setTimeout(clearNotice, SECONDS_SHOWN * 1000);
}

export function notifyError(error) {
  show(() => explain(error), true);
}

export function clearNotice() {
  show(null, false);
}

export function startNotices() {
  on("language", draw);
  on("song", () => {
    if (byId("notice").classList.contains("problem")) clearNotice();
  });
}
