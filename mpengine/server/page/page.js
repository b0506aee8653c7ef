import { WORDS } from "./words.js";

const CANDIDATES = 5;
const FORM_FIELDS = ["line_lengths", "rhyme_scheme", "rhyme", "acrostic", "like"];
const $ = (id) => document.getElementById(id);
const fields = $("form").elements;

const draft = {
  language: navigator.language.startsWith("zh") ? "zh" : "en",
  fields: {},
  lines: [],
  earlier: [],
  ...JSON.parse(localStorage.getItem("draft")),
};
let running = null; // the AbortController of the call under way

const save = () => localStorage.setItem("draft", JSON.stringify(draft));
const word = (name, number) => WORDS[draft.language][name].replace("#", number);
const say = (text) => ($("message").textContent = text);
const shape = () => Object.fromEntries(FORM_FIELDS.map((name) => [name, fields[name].value.trim() || null]));

async function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.status === 401) $("key-field").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* complete(body) {
  const response = await post("v1/completions", { ...body, stream: true }, running.signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (pending + part.value).split("\n\n");
    pending = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const { error, choices } = JSON.parse(data);
      if (error) throw new Error(error.message);
      yield* choices;
    }
  }
}

// Make `list` show one copy of a template for each text, and mark each text's count and rhyme.
function fill(list, template, texts) {
  while (list.children.length > texts.length) list.lastChild.remove();
  while (list.children.length < texts.length) list.append($(template).content.firstElementChild.cloneNode(true));
  texts.forEach((text, index) => {
    const words = list.children[index].querySelector(".words");
    if (words.tagName !== "INPUT") words.textContent = text;
    else if (words.value !== text) words.value = text;
  });
  list.unmarked = texts;
  if (texts.length && !list.marking) list.marking = mark(list).catch(() => {}).finally(() => (list.marking = null));
}

async function mark(list) {
  while (list.unmarked) {
    const lines = list.unmarked;
    list.unmarked = null;
    const marks = await (await post("lyrics/marks", { lines })).json();
    marks.forEach(({ length, rhyme }, index) => {
      const label = list.children[index]?.querySelector(".marks");
      if (!label) return;
      label.textContent = length ? `${length} · ${rhyme ?? "?"}` : "";
      label.classList.toggle("rhymes", marks.filter((other) => rhyme && other.rhyme === rhyme).length > 1);
    });
  }
}

function show() {
  fill($("song"), "line", draft.lines);
  $("song").querySelectorAll("input").forEach((input, index) => {
    input.ariaLabel = word("line", index + 1);
    input.readOnly = Boolean(running);
  });
  document.documentElement.lang = draft.language;
  for (const element of document.querySelectorAll("[data-word]")) element.textContent = word(element.dataset.word);
  for (const button of document.querySelectorAll("[data-idle]")) button.disabled = Boolean(running);
  $("stop").disabled = !running;
  $("undo").disabled ||= !draft.earlier.length;
  $("copy").disabled = !draft.lines.length;
  $("empty").hidden = draft.lines.length > 0 || !$("choice").hidden;
  save();
}

function replaceSong(lines) {
  draft.earlier = [...draft.earlier.slice(-30), draft.lines];
  draft.lines = lines;
  $("choice").hidden = true;
  show();
}

async function run(work) {
  if (running) return;
  running = new AbortController();
  say("");
  $("choice").hidden = true;
  show();
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") say(error instanceof TypeError ? word("unreachable") : error.message);
  } finally {
    running = null;
    show();
  }
}

const promptOf = (lines) => [fields.opening.value.trim(), ...lines].filter(Boolean).join("\n");

async function writeSong() {
  const form = shape();
  const opening = fields.opening.value.trim();
  // With no form, the model goes straight on from the opening's last character.
  let text = Object.values(form).some(Boolean) ? "" : opening;
  let isFirst = true;
  for await (const choice of complete({ prompt: opening, ...form })) {
    if (isFirst) replaceSong([]);
    isFirst = false;
    text += choice.text;
    draft.lines = text.split("\n");
    show();
  }
}

async function offerLines(index) {
  const line = await (await post("lyrics/line", { form: shape(), lines: draft.lines, index }, running.signal)).json();
  const before = draft.lines.slice(0, index);
  const opensSong = draft.lines.join("\n").startsWith(fields.opening.value.trim());
  const texts = Array(CANDIDATES).fill("");
  $("candidates").dataset.index = index;
  $("choice-title").textContent = word("pick", index + 1);
  const prompt = opensSong ? before.join("\n") : promptOf(before);
  for await (const choice of complete({ ...line, prompt, n: CANDIDATES, line_candidates: 3 })) {
    texts[choice.index] += choice.text;
    fill($("candidates"), "candidate", [...new Set(texts.filter(Boolean))]);
    $("choice").hidden = false;
  }
  $("choice").scrollIntoView({ block: "nearest" });
}

const placeOf = (element) => [...$("song").children].indexOf(element.closest("li"));

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  run(writeSong);
});
$("form").addEventListener("input", ({ target }) => {
  if (target.name) draft.fields[target.name] = target.value;
  save();
});
$("song").addEventListener("input", ({ target }) => {
  draft.lines = draft.lines.with(placeOf(target), target.value);
  show();
});
$("song").addEventListener("click", ({ target }) => {
  if (target.matches(".rewrite")) run(() => offerLines(placeOf(target)));
});
$("candidates").addEventListener("click", ({ target }) => {
  if (!target.matches(".words") || running) return;
  replaceSong(draft.lines.toSpliced(Number($("candidates").dataset.index), 1, target.textContent));
});
$("next").addEventListener("click", () => run(() => offerLines(draft.lines.length)));
$("stop").addEventListener("click", () => running.abort());
$("clear").addEventListener("click", () => replaceSong([]));
$("undo").addEventListener("click", () => {
  draft.lines = draft.earlier.pop();
  $("choice").hidden = true;
  show();
});
$("copy").addEventListener("click", () => {
  // Not navigator.clipboard, which a page on another machine has only over HTTPS.
  const offer = (event) => {
    event.clipboardData.setData("text/plain", draft.lines.join("\n"));
    event.preventDefault();
    say(word("copied"));
  };
  document.addEventListener("copy", offer, { once: true });
  document.execCommand("copy");
});
$("language").addEventListener("click", () => {
  draft.language = draft.language === "zh" ? "en" : "zh";
  show();
});

for (const [name, value] of Object.entries(draft.fields)) fields[name].value = value;
show();
