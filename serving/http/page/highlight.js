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
  const [hasBefore, hasAfter] = [start > 0 || hit.start > 0, end < points.length || goesOn(hit)];
  return [hasBefore && "…", ...marked(points, levels, start, end), hasAfter && "\u00a0…"];
}

/** Whether the document has more text after the hit. */
export function goesOn(hit) {
  return !hit.context.endsWith(hit.text);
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
  const paint = (start, end, level) => {
    for (let at = start; at < end; at++) levels[at] = Math.max(levels[at], level);
  };
  const folded = points.map(fold);
  const origins = folded.flatMap((each, at) => Array(each.length).fill(at));
  const text = folded.join("");
  for (const { words, level, span } of matches(hit)) {
    if (span?.field === field) paint(span.start, span.end, level);
    // An explanation has only one place for each term.
    for (const found of words.flatMap((word) => [...text.matchAll(pattern(word))])) {
      const [start, end] = [origins[found.index], origins[found.index + found[0].length - 1] + 1];
      if (!inOneWord(points[start - 1], points[start]) && !inOneWord(points[end - 1], points[end])) paint(start, end, level);
    }
  }
  return { points, levels };
}

/** The words that a hit must hold, and those that its score comes from. */
function matches(hit) {
  const fields = { text: Array.from(hit.text), title: Array.from(hit.title) };
  const parts = hit.explanation.filter((part) => part.field && part.score > 0 && !isAdded(part));
  const top = Math.max(...parts.map((part) => part.score));
  const match = ({ mode, term, score, field, start, end }) => {
    const points = fields[field];
    if (field === "text") [start, end] = [start - hit.start, end - hit.start];
    while (inOneWord(points[start - 1], points[start])) start--;
    while (inOneWord(points[end - 1], points[end])) end++;
    const words = [points.slice(start, end).join(""), ...(mode === "bm25" ? [term] : [])];
    return { words: words.filter((word) => /[\p{L}\p{N}]/u.test(word)), level: score / top, span: { field, start, end } };
  };
  return [{ words: hit.must, level: 1 }, ...parts.map(match)];
}

/** Case, width and accents do not count. */
function fold(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFKC").toLowerCase();
}

/** BM25 finds a word by its stem, so the commonest endings may differ. */
function pattern(word) {
  const escaped = fold(word).replace(/[^\p{L}\p{N}\s]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);
  const endings = /[a-z]{3}$/.test(escaped) ? "(?:ing|ed|es|s)?" : "";
  return new RegExp(escaped.replace(/\s+/g, "\\s+") + endings, "gu");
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
