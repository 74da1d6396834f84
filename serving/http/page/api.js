// Addresses are relative, so the page also works behind a proxy that adds a path.

const KEY = "lateshard.key";

export class KeyNeeded extends Error {}

export function setKey(key) {
  sessionStorage.setItem(KEY, key);
}

export async function listIndexes() {
  return (await call("v1/indexes", {})).indexes;
}

/** `route` is search, facets or list. */
export function ask(index, route, request, signal) {
  const path = `v1/indexes/${encodeURIComponent(index)}/${route}`;
  return call(path, { method: "POST", body: JSON.stringify(request), signal });
}

async function call(path, options) {
  const key = sessionStorage.getItem(KEY);
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  let response, answer;
  try {
    response = await fetch(path, { ...options, headers });
    answer = parse(await response.text());
  } catch {
    throw new Error("The server cannot be reached. Check that it is running, then try again.");
  }
  if (response.status === 401) throw new KeyNeeded(key ? "The server refused that key, or it has expired. Enter another." : "");
  if (response.ok && answer) return answer;
  throw new Error(answer?.error?.message ?? `The server answered with status ${response.status}. Try again.`);
}

/** Null for what is not JSON. Integers that a double would round keep their digits. */
export function parse(text) {
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
  try {
    return JSON.parse(text, /\d{16}\s*[,}\]]/.test(text) ? exact : undefined);
  } catch {
    return null;
  }
}
