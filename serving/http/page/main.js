// The form holds the state, and the address mirrors it.

import { KeyNeeded, listIndexes, search, setKey } from "./api.js";
import { errorColumn, guideColumn, hitsColumn, moveFocus } from "./columns.js";
import { counted, element } from "./dom.js";
import { closeInspector } from "./inspector.js";
import { MODES, modesOf } from "./modes.js";

const TYPING_PAUSE_MS = 300;

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
let indexes = [];
let running = new AbortController();
let pause = 0;
let composing = false;
/** Whether the newest entry in the history is a query still being typed, which the next one replaces. */
let draft = false;

async function start() {
  try {
    indexes = await listIndexes();
  } catch (error) {
    return fail(error);
  }
  page.index.replaceChildren(...indexes.map(({ name }) => new Option(name, name)));
  page.unlock.hidden = true;
  page.search.hidden = page.picker.hidden = false;
  page.query.focus();
  restore();
}

function restore() {
  const saved = new URLSearchParams(location.search);
  draft = false;
  page.search.reset();
  page.query.value = saved.get("q") ?? "";
  page.filter.value = saved.get("filter") ?? "";
  page.must.value = saved.get("must") ?? "";
  if ([...page.k.options].some((option) => option.value === saved.get("k"))) page.k.value = saved.get("k");
  const name = saved.get("index") ?? page.index.value;
  const known = indexes.some((index) => index.name === name);
  if (known) page.index.value = name;
  showIndex(saved.getAll("mode"));
  if (known) run();
  else fail(new Error(`This server has no index named “${name}”. Choose one above, then search.`));
}

function showIndex(wanted) {
  const index = indexes[page.index.selectedIndex];
  const modes = modesOf(index);
  const chosen = modes.some((mode) => wanted.includes(mode)) ? wanted : modes;
  const toggle = (mode) =>
    element(
      "label",
      { className: mode },
      element("input", { type: "checkbox", name: "mode", value: mode, checked: chosen.includes(mode) }),
      MODES[mode].name,
    );
  page.modes.replaceChildren(...modes.map(toggle));
  page.guide.replaceChildren(...modes.map(guideColumn));
  page.facts.textContent = `${counted(index.documents, "document")} · ${counted(index.chunks, "chunk")}`;
}

function commit(typing = false) {
  const filled = [...new FormData(page.search)].filter(([, value]) => value);
  const address = `?${new URLSearchParams(filled)}`;
  if (address !== location.search) {
    history[draft ? "replaceState" : "pushState"](null, "", address);
    draft = true;
  }
  draft &&= typing;
  run();
}

async function run() {
  stop();
  const { signal } = running;
  const query = page.query.value.trim();
  const modes = new FormData(page.search).getAll("mode");
  document.title = query ? `${query} · lateshard` : "lateshard";
  document.body.classList.toggle("searching", Boolean(query));
  if (!query) return show([]);
  if (!modes.length) return fail(new Error("Choose at least one mode."));

  // The filter goes as typed: parsing it here would round long numbers and drop a repeated field.
  const request = { query, k: Number(page.k.value), filter: page.filter.value.trim() || null, must: mustTerms() };
  page.results.ariaBusy = "true";
  const outcomes = await Promise.allSettled(
    modes.map((mode) => search(page.index.value, { ...request, mode, explain: true, heat_map: mode === "maxsim" }, signal)),
  );
  if (signal.aborted) return;

  const errors = outcomes.map((outcome) => outcome.reason);
  if (errors.every((error) => error && error.message === errors[0].message)) return fail(errors[0]);
  show(outcomes.map(({ value, reason }, at) => (reason ? errorColumn(modes[at], reason) : hitsColumn(modes[at], value, addFilter))));
  page.status.textContent = outcomes
    .map(({ value }, at) => `${MODES[modes[at]].name}: ${value ? counted(value.hits.length, "hit") : "failed"}`)
    .join(", ");
}

function stop() {
  clearTimeout(pause);
  running.abort();
  running = new AbortController();
}

/** Spaces, the Japanese one too, separate terms. Quotes hold a phrase together. */
function mustTerms() {
  return [...page.must.value.matchAll(/["“”]([^"“”]+)["“”]|\S+/g)].map(([word, phrase]) => phrase ?? word);
}

function addFilter(condition) {
  const [present, added] = [page.filter.value.trim(), JSON.stringify(condition)];
  page.filter.value = present && present !== added ? `{"$and": [${present}, ${added}]}` : added;
  page.filter.focus();
  commit();
}

function show(columns, message = "") {
  closeInspector();
  page.results.replaceChildren(...columns);
  page.results.ariaBusy = "false";
  page.status.textContent = "";
  page.error.textContent = message;
  page.error.hidden = !message;
}

function fail(error) {
  stop();
  show([], error.message);
  if (!(error instanceof KeyNeeded)) return;
  page.search.hidden = true;
  page.unlock.hidden = false;
  page.key.focus();
}

function searchAfterPause() {
  clearTimeout(pause);
  if (!composing) pause = setTimeout(commit, TYPING_PAUSE_MS, true);
}

page.search.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!composing) commit();
});
page.search.addEventListener("compositionstart", () => {
  composing = true;
  clearTimeout(pause);
});
page.search.addEventListener("compositionend", (event) => {
  composing = false;
  if (event.target === page.query) searchAfterPause();
});
page.query.addEventListener("input", searchAfterPause);
for (const control of [page.modes, page.k]) control.addEventListener("change", () => commit());
page.index.addEventListener("change", () => {
  showIndex([]);
  commit();
});
page.unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(page.key.value.trim());
  page.key.value = "";
  start();
});
addEventListener("popstate", () => indexes.length && restore());

addEventListener("keydown", (event) => {
  // While an input method is composing, the arrows, Enter and Escape belong to it.
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") return closeInspector();
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), select")) {
    page.query.focus();
    page.query.select();
  } else if (event.key === "ArrowDown" && event.target === page.query) {
    page.results.querySelector("button")?.focus();
  } else if (!moveFocus(event.target, event.key)) {
    return;
  }
  event.preventDefault();
});

start();
