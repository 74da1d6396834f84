// Metadata on a card and in the panel, its facets, and the filter that a click on a value makes.

import { ask, parse } from "./api.js";
import { element } from "./dom.js";

const ON_A_CARD = 4;
const FACETS = 5;
const VALUES = 6;

export function cardFields({ metadata }) {
  const field = ([name, value]) => element("span", {}, element("b", {}, name), [value].flat().map(shown).join(", "));
  return element("div", { className: "metadata" }, Object.entries(metadata).slice(0, ON_A_CARD).map(field));
}

/** An address is a link. Any other value that a filter can name is a button that filters by it. */
export function panelFields({ metadata }, onFilter) {
  const field = (name, value) => {
    const content = [element("b", {}, name), shown(value)];
    if (isAddress(value)) return element("a", { href: value, target: "_blank", rel: "noreferrer" }, content);
    if (!canFilter(name, value)) return element("span", {}, content);
    const onclick = () => onFilter({ [name]: value }, true);
    return element("button", { type: "button", title: "Filter by this value", onclick }, content);
  };
  return element("div", { className: "metadata" }, values(metadata).map((pair) => field(...pair)));
}

/** For the fields that some hits have, their commonest values among all the documents that pass the filter. */
export async function facets(index, hits, filter, onFilter, signal) {
  const pairs = hits.flatMap((hit) => values(hit.metadata));
  const fields = [...new Set(pairs.filter((pair) => canFilter(...pair) && !isAddress(pair[1])).map(([name]) => name))];
  const chosen = conditions(filter).map((each) => JSON.stringify(each));
  const group = async (field) => {
    const chip = ({ value, count }) => {
      const isChosen = chosen.includes(JSON.stringify({ [field]: value }));
      const onclick = () => onFilter({ [field]: value }, !isChosen);
      const properties = { type: "button", ariaPressed: String(isChosen), onclick };
      return element("button", properties, element("span", {}, shown(value)), element("small", {}, count.toLocaleString("en")));
    };
    const found = (await ask(index, "facets", { field, filter, limit: VALUES }, signal)).facets;
    // Where every document has a value of its own, a few of them are no help.
    const isUseful = found.length < VALUES || found[0].count > 1;
    return isUseful && element("div", { role: "group", ariaLabel: field }, element("b", {}, field), found.map(chip));
  };
  const outcomes = await Promise.allSettled(fields.slice(0, FACETS).map(group));
  return outcomes.map(({ value }) => value).filter(Boolean);
}

/** A filter's text, with a condition once or not at all. */
export function edited(filter, condition, isWanted) {
  const others = conditions(filter).filter((each) => JSON.stringify(each) !== JSON.stringify(condition));
  const all = isWanted ? [...others, condition] : others;
  return all.length ? JSON.stringify(all.length > 1 ? { $and: all } : all[0]) : "";
}

function conditions(filter) {
  const parsed = filter && parse(filter);
  if (!parsed) return [];
  return Object.keys(parsed).join() === "$and" ? parsed.$and : [parsed];
}

const values = (metadata) => Object.entries(metadata).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const isAddress = (value) => typeof value === "string" && /^https?:\/\/\S+$/i.test(value);
const canFilter = (name, value) => typeof value !== "object" && name !== "id" && !name.startsWith("$");
