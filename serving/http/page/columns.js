// A column of hits for each mode.

import { counted, decimal, element, where } from "./dom.js";
import { highlighted, snippet } from "./highlight.js";
import { openInspector } from "./inspector.js";
import { cardFields } from "./metadata.js";
import { MODES } from "./modes.js";
import { termChips } from "./terms.js";

let chosenTab = null;

export function guideColumn(mode) {
  return column(mode, element("p", {}, MODES[mode].about));
}

export function errorColumn(mode, error) {
  return column(mode, element("p", { className: "error", role: "alert" }, error.message));
}

/** `search` has the `index`, `k`, `onFilter`, and `page(mode, offset)`, which fetches hits. */
export function hitsColumn(mode, first, search) {
  const list = element("ol", {});
  const more = element("button", { type: "button", className: "more", onclick: extend }, "More hits");
  const body = first.hits.length ? [list, more] : element("p", { className: "empty" }, "Nothing matches.");
  const made = column(mode, body);
  let offset = 0;

  function add({ hits, version }) {
    // A write between two pages can move a hit from one to the next.
    const shown = new Set([...list.children].map((each) => each.dataset.id));
    for (const hit of hits.filter(({ id }) => !shown.has(id))) list.append(card(hit, list.children.length + 1, mode, search));
    made.querySelector("header > span").textContent = `${counted(list.children.length, "hit")} · version ${version}`;
    offset += hits.length;
    more.hidden = hits.length < search.k;
  }

  async function extend() {
    const count = list.children.length;
    more.disabled = true;
    try {
      add(await search.page(mode, offset));
      more.textContent = "More hits";
    } catch (error) {
      more.textContent = error.message;
    }
    more.disabled = false;
    (list.children[count] ?? list.lastChild).querySelector("button").focus();
  }

  add(first);
  return made;
}

/** A narrow screen shows one column at a time. */
export function tabsFor(columns) {
  const choose = (mode) => {
    chosenTab = mode;
    columns.forEach((each, at) => (tabs[at].ariaPressed = each.classList.toggle("chosen", modes[at] === mode)));
  };
  const modes = columns.map((each) => each.dataset.mode);
  const tabs = modes.map((mode) => element("button", { type: "button", className: mode, onclick: () => choose(mode) }, MODES[mode].name));
  if (modes.length) choose(modes.includes(chosenTab) ? chosenTab : modes[0]);
  return tabs.length > 1 ? tabs : [];
}

/** Gives a function that puts the focus back, on the same hit if it is still there, once the hits are replaced. */
export function rememberFocus() {
  const [id, mode] = ["[data-id]", "[data-mode]"].map((each) => document.activeElement.closest(each)?.dataset);
  return () => {
    if (!mode) return;
    const cards = [...document.querySelectorAll(`#results .column.${mode.mode} .hit`)];
    const same = cards.find((each) => each.dataset.id === id?.id) ?? cards[0];
    (same?.querySelector("button") ?? document.getElementById("query")).focus();
  };
}

/** Arrow keys move among the hits, as they lie on a wide screen. Says whether there was one to move to. */
export function moveFocus(from, key) {
  const step = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] }[key];
  const lists = [...document.querySelectorAll("#results ol")].map((list) => [...list.querySelectorAll("button")]);
  const across = lists.findIndex((buttons) => buttons.includes(from));
  if (!step || across < 0) return false;
  const down = lists[across].indexOf(from) + step[1];
  const buttons = lists[across + step[0]] ?? [];
  const target = down < 0 ? document.getElementById("query") : buttons[Math.min(down, buttons.length - 1)];
  target?.focus();
  return Boolean(target);
}

function column(mode, body) {
  const { name, kind } = MODES[mode];
  const header = element("header", {}, element("h2", {}, name, element("small", {}, kind)), element("span", {}));
  const made = element("section", { className: `column ${mode}`, ariaLabel: name }, header, body);
  made.dataset.mode = mode;
  return made;
}

function card(hit, rank, mode, search) {
  const button = element(
    "button",
    { type: "button", dir: "auto", ariaExpanded: "false", onclick: () => openInspector(hit, mode, button, search) },
    hit.title ? highlighted(hit, "title") : hit.id,
  );
  const made = element(
    "li",
    { className: "hit card", onmouseenter: () => markTwins(hit.id), onmouseleave: () => markTwins(null) },
    element(
      "header",
      {},
      element("span", { className: "rank" }, String(rank)),
      element("h3", {}, button),
      element("b", {}, decimal(hit.score)),
    ),
    hit.title && element("div", { className: "place" }, hit.id),
    where(hit) && element("div", { className: "place where", dir: "auto" }, where(hit)),
    element("p", { dir: "auto" }, snippet(hit)),
    cardFields(hit),
    termChips(hit, mode),
  );
  made.dataset.id = hit.id;
  // The whole card opens the explanation, unless the click ends a selection of its text.
  made.addEventListener("click", (event) => {
    if (!button.contains(event.target) && getSelection().isCollapsed) button.click();
  });
  return made;
}

/** Shows where the other modes put the same document. */
function markTwins(id) {
  for (const card of document.querySelectorAll(".hit")) card.classList.toggle("twin", card.dataset.id === id);
}
