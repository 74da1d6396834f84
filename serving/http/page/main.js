// The form holds the state, and the address mirrors it.

import { ask, KeyNeeded, listIndexes, setKey } from "./api.js";
import { errorColumn, guideColumn, hitsColumn, moveFocus, rememberFocus, tabsFor } from "./columns.js";
import { counted, element } from "./dom.js";
import { closeInspector } from "./inspector.js";
import { edited, facets } from "./metadata.js";
import { MODES, modesOf } from "./modes.js";

const TYPING_PAUSE_MS = 300;
const HESITATION_MS = 2000;
const MOST_EXPLAINED = 100;

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
let indexes = [];
let running = new AbortController();
let pause = 0;
let composing = false;
/** The address whose search is shown, and its query and time if that was searched for as it was typed. */
let current = null;
let draft = null;
/** The whole form as it was then, since an address may leave out the defaults. */
let searched = null;

async function start() {
  try {
    indexes = await listIndexes();
  } catch (error) {
    return fail(error);
  }
  if (!indexes.length) return fail(new KeyNeeded("That token opens none of this server's indexes. Enter another."));
  page.index.replaceChildren(...indexes.map(({ name }) => new Option(name, name)));
  page.unlock.hidden = true;
  page.search.hidden = page.picker.hidden = false;
  page.query.focus();
  restore();
}

function restore() {
  const saved = new URLSearchParams(location.search);
  [current, draft] = [location.search, null];
  page.search.reset();
  page.query.value = saved.get("q") ?? "";
  page.filter.value = saved.get("filter") ?? "";
  page.must.value = saved.get("must") ?? "";
  const k = String(Math.min(parseInt(saved.get("k")), MOST_EXPLAINED));
  if (k > 0) {
    if (![...page.k.options].some((option) => option.value === k)) page.k.add(new Option(k));
    page.k.value = k;
  }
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
  showCounts(index);
}

function showCounts({ documents, chunks }) {
  page.facts.textContent = `${counted(documents, "document")} · ${counted(chunks, "chunk")}`;
}

function address() {
  return `?${new URLSearchParams([...new FormData(page.search)].filter(([, value]) => value))}`;
}

function commit(typing = false) {
  const query = page.query.value;
  if (address() !== location.search) {
    // Half a word is not worth going back to.
    const goesOn = draft && query.startsWith(draft.query) && /\S/.test(query[draft.query.length] ?? "");
    const isSpare = history.state?.panel || (goesOn && Date.now() - draft.time < HESITATION_MS);
    history[isSpare ? "replaceState" : "pushState"](null, "", address());
  }
  [current, draft] = [location.search, typing ? { query, time: Date.now() } : null];
  run();
}

async function run() {
  stop();
  searched = address();
  const { signal } = running;
  const [index, k, must] = [page.index.value, Number(page.k.value), mustTerms()];
  const query = page.query.value.trim() || must.join(" ");
  const modes = new FormData(page.search).getAll("mode");
  document.title = query ? `${query} · lateshard` : "lateshard";
  document.body.classList.toggle("searching", Boolean(query));
  if (!query) return show([]);
  if (!modes.length) return fail(new Error("Choose at least one mode."));

  // The filter goes as typed: parsing it here would round long numbers and drop a repeated field.
  const filter = page.filter.value.trim() || null;
  async function hitsPage(mode, offset) {
    const request = { query, k, offset, filter, must, mode, context: 1, explain: true, heat_map: mode === "maxsim" };
    const found = await ask(index, "search", request, signal);
    return { ...found, hits: found.hits.map((hit) => ({ ...hit, must })) };
  }
  page.results.ariaBusy = "true";
  page.busy.hidden = false;
  const outcomes = await Promise.allSettled(modes.map((mode) => hitsPage(mode, 0)));
  if (signal.aborted) return;

  const errors = outcomes.map((outcome) => outcome.reason);
  if (errors.every((error) => error && error.message === errors[0].message)) return fail(errors[0]);
  const search = { index, k, onFilter, page: hitsPage };
  show(outcomes.map(({ value, reason }, at) => (reason ? errorColumn(modes[at], reason) : hitsColumn(modes[at], value, search))));
  page.status.textContent = outcomes
    .map(({ value }, at) => `${MODES[modes[at]].name}: ${value ? counted(value.hits.length, "hit") : "failed"}`)
    .join(", ");

  const answers = outcomes.flatMap(({ value }) => value ?? []);
  if (answers.some(({ version }) => version !== indexes[page.index.selectedIndex].version)) refreshCounts();
  const groups = await facets(index, answers.flatMap(({ hits }) => hits), filter, onFilter, signal);
  if (!signal.aborted) page.facets.replaceChildren(...groups);
}

async function refreshCounts() {
  indexes = await listIndexes().catch(() => indexes);
  showCounts(indexes[page.index.selectedIndex]);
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

function onFilter(condition, isWanted) {
  page.filter.value = edited(page.filter.value.trim(), condition, isWanted);
  page.filter.focus({ preventScroll: true });
  commit();
}

function show(columns, message = "") {
  closeInspector();
  const refocus = rememberFocus();
  page.results.replaceChildren(...columns);
  page.tabs.replaceChildren(...tabsFor(columns));
  if (!columns.length) page.facets.replaceChildren();
  refocus();
  page.busy.hidden = true;
  page.results.ariaBusy = "false";
  page.status.textContent = "";
  page.error.textContent = message;
  page.error.hidden = page.retry.hidden = !message;
}

function fail(error) {
  stop();
  show([], error.message);
  if (!(error instanceof KeyNeeded)) return;
  page.search.hidden = page.retry.hidden = true;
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
for (const field of [page.filter, page.must]) field.addEventListener("blur", () => address() !== searched && commit());
page.retry.addEventListener("click", () => (indexes.length ? commit() : start()));
page.index.addEventListener("change", () => {
  page.filter.value = "";
  showIndex([]);
  commit();
});
page.unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(page.key.value.trim());
  page.key.value = "";
  start();
});
addEventListener("popstate", ({ state }) => {
  if (!indexes.length) return;
  if (location.search !== current) restore();
  else if (!closeInspector() && !state?.panel) history.back(); // The entry of a panel that was closed by hand.
});

addEventListener("keydown", (event) => {
  // While an input method is composing, the arrows, Enter and Escape belong to it.
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") return closeInspector();
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), select")) {
    page.query.focus();
    page.query.select();
  } else if (event.key === "ArrowDown" && event.target === page.query) {
    [...page.results.querySelectorAll("button")].find((each) => each.offsetParent)?.focus();
  } else if (!moveFocus(event.target, event.key)) {
    return;
  }
  event.preventDefault();
});

start();
