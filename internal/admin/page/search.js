// Which groups the text in the search box finds: by name, and by key prefix.

import {get, latest} from "./api.js";
import {view} from "./link.js";

// Only plain spaces are trimmed: a full-width one may be just what is sought.
const typed = () => view.search.replace(/^ +| +$/g, "");

const decoder = new TextDecoder("utf-8", {ignoreBOM: true});
const unescaped = (name) => name.replace(/(%[0-9A-F]{2})+/g,
  (run) => decoder.decode(Uint8Array.from(run.slice(1).split("%"), (hex) => parseInt(hex, 16))));

// A name is found as its tenant wrote it, and as the page shows it.
const spellings = (g) => g.spellings ??= [g.name, unescaped(g.name), g.short_name ?? ""].map((name) => name.toLowerCase());

let byPrefix = {text: "", names: new Set()};

// Only the proxy knows the keys. LookUp asks it, and never fails.
export const lookUp = latest(async (signal) => {
  const text = typed();
  try {
    byPrefix = {text, names: new Set(text ? (await get("find", {prefix: text}, signal)).groups : [])};
  } catch (error) {
    if (!signal.aborted) byPrefix = {text, names: byPrefix.text === text ? byPrefix.names : new Set(), problem: error.message};
  }
});

// Search also says whether the answer by prefix is still to come, or why there is none.
export function search(usage) {
  const text = typed();
  if (!text) {
    // A cluster has dozens of pseudo-groups, so they are listed only when they matter.
    const matters = (g) => g.heavy || g.last_refusal || g.paced || g.queued || g.history_bytes > usage.history.bytes / 10 ||
      view.columns === "load" && (g.request_rate || g.read_rate || g.watchers);
    return {found: usage.all.filter((g) => !g.pseudo || matters(g))};
  }
  const folded = text.toLowerCase();
  const pending = byPrefix.text !== text;
  const found = usage.all.filter((g) => !pending && byPrefix.names.has(g.name) || spellings(g).some((name) => name.includes(folded)));
  return {found, pending, problem: !pending && byPrefix.problem};
}
