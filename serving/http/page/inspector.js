// The panel that explains one hit.

import { ask } from "./api.js";
import { decimal, element, where } from "./dom.js";
import { heatMap } from "./heat-map.js";
import { goesOn, highlighted } from "./highlight.js";
import { panelFields } from "./metadata.js";
import { MODES } from "./modes.js";
import { termBars } from "./terms.js";

const panel = document.getElementById("inspector");
let opener = null;

export function openInspector(hit, mode, button, search) {
  closeInspector();
  // So that going back closes the panel. Its entry outlasts it, and serves the next one too.
  if (!history.state?.panel) history.pushState({ panel: true }, "");
  opener = button;
  opener.ariaExpanded = "true";
  const header = element(
    "header",
    {},
    element("span", { className: "badge" }, `${MODES[mode].name} ${decimal(hit.score)}`),
    element("h2", { dir: "auto" }, hit.title ? highlighted(hit, "title") : hit.id),
    element("span", { className: "place" }, `${hit.id} · characters ${hit.start}–${hit.end}`),
    element("button", { type: "button", onclick: closeInspector }, "Close", element("kbd", { ariaHidden: "true" }, "Esc")),
  );
  const text = element("p", { dir: "auto" }, highlighted(hit, "text"));
  text.classList.toggle("follows", hit.start > 0);
  text.classList.toggle("goes-on", goesOn(hit));
  const passage = element(
    "div",
    { className: "passage", tabIndex: 0 },
    where(hit) && element("div", { className: "place where", dir: "auto" }, where(hit)),
    text.className && wholeButton(hit, text, search.index),
    text,
    panelFields(hit, search.onFilter),
  );
  const reasons = element("div", { className: "reasons", tabIndex: 0 }, hit.heat_map ? heatMap(hit) : termBars(hit));
  panel.className = mode;
  panel.replaceChildren(header, passage, reasons);
  panel.hidden = false;
  panel.focus();
  opener.scrollIntoView({ block: "nearest" });
}

/** Says whether it was open. */
export function closeInspector() {
  if (!opener) return false;
  if (panel.contains(document.activeElement)) opener.focus();
  opener.ariaExpanded = "false";
  opener = null;
  panel.hidden = true;
  panel.replaceChildren();
  return true;
}

/** It puts the rest of the document round the passage. */
function wholeButton(hit, text, index) {
  async function onclick() {
    try {
      const [whole] = (await ask(index, "list", { filter: { id: hit.id } })).documents;
      const points = Array.from(whole?.text ?? "");
      if (points.slice(hit.start, hit.end).join("") !== hit.text) throw new Error("The document has changed. Search again.");
      const passage = element("span", { className: "own" }, highlighted(hit, "text"));
      text.replaceChildren(points.slice(0, hit.start).join(""), passage, points.slice(hit.end).join(""));
      text.className = "whole";
      text.parentElement.focus();
      button.remove();
      passage.scrollIntoView({ block: "center" });
    } catch (error) {
      button.textContent = error.message;
    }
  }
  const button = element("button", { type: "button", className: "more", onclick }, "Show the whole document");
  return button;
}
