// The server counts offsets in code points, so text is handled as an array of them, never indexed as a string.

import { element, withLevel } from "./dom.js";

const SNIPPET = 170;
const LEAD_IN = 30;

/** Whether the model put this token in the query, as it does with [CLS] and its masks. */
export function isAdded(part) {
  return part.mode === "maxsim" && (part.expansion || /^(\[\w+\] ?|<\/?\w+>)$/.test(part.term));
}

/** A hit's "text" or "title", with the matched spans marked. */
export function highlighted(hit, field) {
  const { points, levels } = painted(hit, field);
  return marked(points, levels, 0, points.length);
}

/** As much of the text as a card has room for, from where it matches best. */
export function snippet(hit) {
  const { points, levels } = painted(hit, "text");
  let start = Math.max(0, Math.min(bestWindow(levels, SNIPPET - LEAD_IN) - LEAD_IN, points.length - SNIPPET));
  let end = Math.min(points.length, start + SNIPPET);
  start = toSpace(points, start, -1);
  end = toSpace(points, end, 1);
  return [start > 0 && "…", ...marked(points, levels, start, end), end < points.length && " …"];
}

/** Where the run of `width` values with the largest sum begins. */
export function bestWindow(values, width) {
  let sum = 0;
  let best = { sum: 0, start: 0 };
  for (let start = values.length - 1; start >= 0; start--) {
    sum += values[start] - (values[start + width] ?? 0);
    if (values[start] > 0 && sum >= best.sum) best = { sum, start };
  }
  return best.start;
}

/** How strongly each code point matched. Spans may overlap, as Japanese bigrams do. */
function painted(hit, field) {
  const points = Array.from(hit[field]);
  const levels = new Array(points.length).fill(0);
  const parts = hit.explanation.filter((part) => part.field && part.score > 0 && !isAdded(part));
  const top = Math.max(...parts.map((part) => part.score));
  const origin = field === "text" ? hit.start : 0;
  for (const part of parts.filter((part) => part.field === field)) {
    let [start, end] = [part.start - origin, part.end - origin];
    while (inOneWord(points[start - 1], points[start])) start--;
    while (inOneWord(points[end - 1], points[end])) end++;
    for (let at = start; at < end; at++) levels[at] = Math.max(levels[at], part.score / top);
  }
  return { points, levels };
}

/** A token may be a piece of a word, and the whole word reads better. Japanese shows no word ends. */
function inOneWord(...points) {
  return points.every((point) => /[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}]/u.test(point ?? ""));
}

function marked(points, levels, start, end) {
  const nodes = [];
  while (start < end) {
    let stop = start + 1;
    while (stop < end && levels[stop] > 0 === levels[start] > 0) stop++;
    const text = points.slice(start, stop).join("");
    const level = levels.slice(start, stop).reduce((most, each) => Math.max(most, each));
    nodes.push(level > 0 ? withLevel(element("mark", {}, text), level) : text);
    start = stop;
  }
  return nodes;
}

/** The nearest word boundary in one direction. Japanese may have none, and is cut where it is. */
function toSpace(points, from, step) {
  for (let at = from; Math.abs(at - from) < 16; at += step) {
    if (at <= 0 || at >= points.length || /\s/.test(points[at])) return at;
  }
  return from;
}
