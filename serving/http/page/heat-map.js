// MaxSim's similarities: a row for each query token, and a column for each token of the chunk.

import { decimal, element, withLevel } from "./dom.js";
import { bestWindow, isAdded } from "./highlight.js";

export function heatMap(hit) {
  const { query_tokens: names, tokens, similarities } = hit.heat_map;
  const rows = names.map((name, at) => ({ name, values: similarities[at], part: hit.explanation[at] }));
  const written = rows.filter((row) => !isAdded(row.part));
  const frame = element("div", { className: "heat", tabIndex: 0, role: "group", ariaLabel: "Heat map" });
  const legend = element("small", {});
  const toggle = element("input", { type: "checkbox", checked: !written.length });

  function draw() {
    const shown = toggle.checked ? rows : written;
    const hidden = rows.filter((row) => !shown.includes(row));
    const rest = hidden.length ? `, and the ${hidden.length} hidden ones to ${decimal(sumOf(hidden))}` : "";
    legend.textContent = `Outlined cells are best matches. These rows add up to ${decimal(sumOf(shown))}${rest}.`;
    frame.replaceChildren(table(shown, tokens));
    requestAnimationFrame(() => scrollToMatches(frame, shown));
  }
  toggle.addEventListener("change", draw);
  draw();

  const addedRows = element("label", {}, toggle, `Show the model's ${rows.length - written.length} added tokens`);
  return element("section", {}, element("h3", {}, "Query tokens × text tokens", legend, addedRows), frame);
}

function table(rows, tokens) {
  // Models differ in the range that their similarities take, so the colours span this map's own.
  const low = Math.min(...rows.map((row) => Math.min(...row.values)));
  const high = Math.max(...rows.map((row) => Math.max(...row.values)));
  const matched = new Set(rows.map(bestOf));

  const heading = (token, at) =>
    element("th", { scope: "col", className: matched.has(at) ? "matched" : "" }, element("span", {}, token));
  const line = (row) => {
    const best = bestOf(row);
    const cell = (value, at) =>
      withLevel(
        element("td", { title: `${row.name} × ${tokens[at]}: ${decimal(value)}`, className: at === best ? "best" : "" }),
        ((value - low) / (high - low)) ** 2,
      );
    const name = element("th", { scope: "row" }, row.name, element("b", {}, row.part.similarity.toFixed(2)));
    return element("tr", {}, name, row.values.map(cell));
  };
  const head = element("thead", {}, element("tr", {}, element("td", {}), tokens.map(heading)));
  return element("table", {}, head, element("tbody", {}, rows.map(line)));
}

function sumOf(rows) {
  return rows.reduce((sum, row) => sum + row.part.score, 0);
}

function bestOf(row) {
  return row.values.indexOf(Math.max(...row.values));
}

function scrollToMatches(frame, rows) {
  const [corner, ...columns] = frame.querySelector("tr").cells;
  const width = columns[0]?.offsetWidth;
  if (!width) return;
  const weights = columns.map(() => 0);
  for (const row of rows) weights[bestOf(row)] += Math.max(0, row.part.score);
  const margin = 2;
  const fitting = Math.max(1, Math.floor((frame.clientWidth - corner.offsetWidth) / width) - margin);
  frame.scrollLeft = (bestWindow(weights, fitting) - margin) * width;
}
