// The page's words, in the user's language.

import { byId } from "../dom.js";
import { emit } from "../events.js";
import { preference, setPreference } from "../preferences.js";
import { ENGLISH } from "./en.js";
import { CHINESE } from "./zh.js";

// An element's data attribute names a word, which goes into these attributes.
const ATTRIBUTES = {
  label: ["aria-label", "title"],
  region: ["aria-label"],
  hint: ["title"],
  placeholder: ["placeholder"],
};

const isChinese = () => (preference("language") ?? navigator.language).startsWith("zh");
const words = () => (isChinese() ? CHINESE : ENGLISH);

export const locale = () => (isChinese() ? "zh-Hans" : "en");
export const hasWord = (name) => Object.hasOwn(words(), name);

/** A word is a string, or a function of `values`. */
export function word(name, ...values) {
  const found = words()[name];
  return typeof found === "function" ? found(...values) : found;
}

function translate() {
  document.documentElement.lang = locale();
  for (const target of document.querySelectorAll("[data-word]")) {
    target.textContent = word(target.dataset.word);
  }
  for (const [source, attributes] of Object.entries(ATTRIBUTES)) {
    for (const target of document.querySelectorAll(`[data-${source}]`)) {
      for (const name of attributes) target.setAttribute(name, word(target.dataset[source]));
    }
  }
}

export function startLanguage() {
  for (const picture of document.querySelectorAll("svg")) picture.ariaHidden = "true";
  translate();
  byId("switch-language").addEventListener("click", () => {
    setPreference("language", isChinese() ? "en" : "zh");
    translate();
    emit("language");
  });
}
