// The panel that explains one hit.

import { decimal, element, where } from "./dom.js";
import { heatMap } from "./heat-map.js";
import { highlighted } from "./highlight.js";
import { MODES } from "./modes.js";
import { termBars } from "./terms.js";

const panel = document.getElementById("inspector");
let opener = null;

export function openInspector(hit, mode, button, onFilter) {
  closeInspector();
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
  const passage = element(
    "div",
    { className: "passage", tabIndex: 0 },
    where(hit) && element("div", { className: "place where", dir: "auto" }, where(hit)),
    element("p", { dir: "auto" }, highlighted(hit, "text")),
    element("div", { className: "metadata" }, Object.entries(hit.metadata).map((entry) => field(...entry, onFilter))),
  );
  const reasons = element("div", { className: "reasons", tabIndex: 0 }, hit.heat_map ? heatMap(hit) : termBars(hit));
  panel.className = mode;
  panel.replaceChildren(header, passage, reasons);
  panel.hidden = false;
  panel.focus();
  opener.scrollIntoView({ block: "nearest" });
}

export function closeInspector() {
  if (!opener) return;
  if (panel.contains(document.activeElement)) opener.focus();
  opener.ariaExpanded = "false";
  opener = null;
  panel.hidden = true;
  panel.replaceChildren();
}

/** A field of the metadata. One that a filter can name, with a plain value, is a button that filters by it. */
function field(name, value, onFilter) {
  const content = [element("b", {}, name), typeof value === "string" ? value : JSON.stringify(value)];
  if (typeof value === "object" || name === "id" || name.startsWith("$")) return element("span", {}, content);
  const onclick = () => onFilter({ [name]: value });
  return element("button", { type: "button", title: "Filter by this value", onclick }, content);
}
