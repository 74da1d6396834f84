// Every element is made here. Strings become text nodes, so a document's text is never read as HTML.

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) {
    if (child) made.append(child);
  }
  return made;
}

/** Gives the style sheet a number from 0 to 1 to colour or size the element by. */
export function withLevel(made, level) {
  made.style.setProperty("--level", Math.min(1, Math.max(0, level || 0)).toFixed(2));
  return made;
}

export function decimal(value) {
  return value.toFixed(Math.abs(value) < 1 ? 3 : 2);
}

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** A hit's location in words. */
export function where({ location: { section = [], page, line, anchor } }) {
  const parts = [section.join(" › "), page && `page ${page}`, line && `line ${line}`, anchor && `#${anchor}`];
  return parts.filter(Boolean).join(" · ");
}
