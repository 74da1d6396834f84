// A column of hits for each mode.

import { counted, decimal, element, where } from "./dom.js";
import { highlighted, snippet } from "./highlight.js";
import { openInspector } from "./inspector.js";
import { MODES } from "./modes.js";
import { termChips } from "./terms.js";

export function guideColumn(mode) {
  return column(mode, "", element("p", {}, MODES[mode].about));
}

export function errorColumn(mode, error) {
  return column(mode, "", element("p", { className: "error", role: "alert" }, error.message));
}

export function hitsColumn(mode, { hits, version }, onFilter) {
  const cards = hits.map((hit, at) => card(hit, at + 1, mode, onFilter));
  const body = cards.length ? element("ol", {}, cards) : element("p", { className: "empty" }, "Nothing matches.");
  return column(mode, `${counted(hits.length, "hit")} · version ${version}`, body);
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

function column(mode, note, body) {
  const { name, kind } = MODES[mode];
  const header = element("header", {}, element("h2", {}, name, element("small", {}, kind)), element("span", {}, note));
  return element("section", { className: `column ${mode}`, ariaLabel: name }, header, body);
}

function card(hit, rank, mode, onFilter) {
  const button = element(
    "button",
    { type: "button", dir: "auto", ariaExpanded: "false", onclick: () => openInspector(hit, mode, button, onFilter) },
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
