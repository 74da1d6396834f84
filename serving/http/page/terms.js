// The parts of a score: a few as chips on a card, and all as bars.

import { decimal, element, withLevel } from "./dom.js";
import { isAdded } from "./highlight.js";
import { MODES } from "./modes.js";

const CHIPS = 4;

export function termChips(hit, mode) {
  const parts = mode === "hybrid" ? shares(hit) : largestFirst(hit.explanation.filter((part) => !isAdded(part)));
  const shown = parts.slice(0, CHIPS);
  const firstExpansion = parts.find((part) => part.expansion);
  if (firstExpansion && !shown.includes(firstExpansion)) shown[CHIPS - 1] = firstExpansion;
  const chip = (part) =>
    element("li", { className: classOf(part) }, termName(part), element("b", {}, part.score.toFixed(2)));
  return element("ul", { className: "terms", ariaLabel: "Largest parts of the score" }, shown.map(chip));
}

export function termBars(hit) {
  const parts = withAddedTokensJoined(hit.explanation);
  const top = Math.max(...parts.map((part) => part.score));
  const row = (part) =>
    element(
      "li",
      { className: classOf(part) },
      termName(part),
      withLevel(element("i", {}), part.score / top),
      element("b", {}, decimal(part.score)),
    );
  return shares(hit).map(({ mode, term, score }) => {
    const own = largestFirst(parts.filter((part) => part.mode === mode));
    const legend = own.some((part) => part.expansion) && "+ marks expansion: the model added it to the query or the text";
    return element(
      "section",
      { className: mode },
      element("h3", {}, `${term} terms add up to ${decimal(score)}`, legend && element("small", {}, legend)),
      element("ul", { className: "bars" }, own.map(row)),
    );
  });
}

function shares(hit) {
  return Object.entries(MODES).flatMap(([mode, { name }]) => {
    const own = hit.explanation.filter((part) => part.mode === mode);
    return own.length ? [{ mode, term: name, score: total(own) }] : [];
  });
}

function withAddedTokensJoined(parts) {
  const added = parts.filter(isAdded);
  if (!added.length) return parts;
  const joined = { mode: "maxsim", term: "masks, markers", score: total(added), expansion: true };
  return [...parts.filter((part) => !isAdded(part)), joined];
}

function termName(part) {
  const matchedAnother = part.mode === "maxsim" && part.match && part.match !== part.term;
  const name = `${part.expansion ? "+" : ""}${part.term}${matchedAnother ? ` → ${part.match}` : ""}`;
  return element("span", { title: part.expansion ? `${part.term}: added by the model` : name }, name);
}

const classOf = (part) => (part.expansion ? `${part.mode} expansion` : part.mode);
const total = (parts) => parts.reduce((sum, part) => sum + part.score, 0);
const largestFirst = (parts) => parts.toSorted((a, b) => b.score - a.score);
