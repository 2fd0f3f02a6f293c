// What stands above the list: etcd's file, who fills it, and the sums over all groups.

import {attributed, byId, el, keyed, show} from "./dom.js";
import {count, duration, percent, plural, size} from "./format.js";
import {groupLink, link, quiet, stack, tile} from "./parts.js";
import {reclaimTiles} from "./reclaim.js";

const contributors = 5;

function compaction(db) {
  if (!db.compact_revision) return "never compacted";
  return db.compacted_seconds_ago === undefined ? `compacted to revision ${db.compact_revision}` : `compacted ${duration(db.compacted_seconds_ago)} ago`;
}

function fileParts({database: db, total, history}) {
  const live = {id: "live", title: "Live data", bytes: total.bytes, note: plural(total.keys, "key")};
  const old = {id: "history", title: "History", bytes: history.bytes, note: db && compaction(db)};
  if (!db) return [live, old];
  return [
    live, old,
    {id: "overhead", title: "Overhead", bytes: db.contents.overhead_bytes, note: "an estimate"},
    {id: "unexplained", title: "Unexplained", bytes: db.contents.unexplained_bytes, note: history.complete ? "leases, part-empty pages" : "older history, leases, part-empty pages"},
    {id: "free", title: "Free", bytes: Math.max(db.bytes - db.in_use_bytes, 0), note: "pages that etcd can use again"},
  ];
}

// The bar is of the file, not of the quota, beside which most files would be a sliver.
function fileTile(usage) {
  const {database: db, brake} = usage;
  const parts = fileParts(usage);
  const whole = Math.max(parts.reduce((sum, part) => sum + part.bytes, 0), 1);
  const full = db?.quota_bytes ? db.bytes / db.quota_bytes : 0;
  const quota = db?.quota_bytes ? `${percent(full)} of its ${size(db.quota_bytes)} quota` : db ? "its quota is not known" : "etcd does not report its size";
  const element = tile(db?.members.length > 1 ? `etcd's file on ${db.member}` : "etcd's file", db ? size(db.bytes) : "–", quota,
    stack(...parts.map((part) => [part.id, part.bytes / whole])),
    el("div", "legend", ...parts.map((part) =>
      el("div", part.id, el("span", "swatch"), el("span", "", part.title), el("span", "number", size(part.bytes)), quiet(part.note)))));
  element.firstChild.append(link("Over time", {group: ""}));
  if (db?.reclaimable_bytes) element.append(el("p", "hint", `${size(db.reclaimable_bytes)} is free pages, which etcd can use again. `, el("code", "", "quotaproxy reclaim"), " shrinks the file."));
  if (full >= 1 || full >= 0.8 && !db.reclaimable_bytes || brake.tight) element.classList.add(full >= 1 ? "exceeded" : "warning");
  return attributed(element, {id: "file"});
}

const weight = (g) => g.bytes + g.history_bytes;
const ruleOf = (g) => g.name.split("/", 1)[0];

// MereSums returns the rules most of whose weight is that of rules within them, whose groups say more.
function mereSums({all, limits: {rules}}) {
  const weights = new Map();
  for (const g of all) weights.set(ruleOf(g), (weights.get(ruleOf(g)) ?? 0) + weight(g));
  const within = (rule) => (rule.encloses ?? []).reduce((sum, inner) => sum + (weights.get(inner) ?? 0), 0);
  return new Set(rules.filter((rule) => within(rule) > weights.get(rule.name) / 2).map((rule) => rule.name));
}

function contributorsTile(usage) {
  const sums = mereSums(usage);
  const largest = usage.all.filter((g) => weight(g) && !sums.has(ruleOf(g))).sort((a, b) => weight(b) - weight(a)).slice(0, contributors);
  const rows = largest.map((g) => keyed(g.name, el("div", "contributor",
    el("span", "name", groupLink(g)), el("span", "number", size(weight(g))),
    stack(["live", g.bytes / weight(largest[0])], ...(g.history_bytes ? [["history", g.history_bytes / weight(largest[0])]] : [])))));
  return attributed(el("div", "tile", el("h3", "", "Largest contributors", quiet("live data and history")),
    ...(rows.length ? rows : [el("p", "quiet", "None yet.")])), {id: "contributors"});
}

function limitsTile({limits: {bytes, unlimited_groups: unlimited}, database: db, ungrouped}) {
  const over = db?.quota_bytes && bytes > db.quota_bytes;
  const element = tile("Sum of limits", size(bytes), db?.quota_bytes && `${percent(bytes / db.quota_bytes)} of the quota`,
    over && el("p", "ink", "Overcommitted"),
    unlimited > 0 && `${plural(unlimited, "group")} with no byte limit`,
    ungrouped.keys > 0 && `${size(ungrouped.bytes)} in ${plural(ungrouped.keys, "key")} outside any group`);
  if (over) element.classList.add("warning");
  return element;
}

function refusalsTile(usage) {
  const sum = (field) => count(usage.all.reduce((n, g) => n + g[field], 0));
  if (usage.watch_only) return tile("Would be refused", sum("warned"), "in all", "Nothing is enforced");
  return tile("Refusals", sum("rejected"), "in all", `${sum("warned")} more passed in warn mode`, `The brake is in ${usage.brake.mode} mode`);
}

export function showTotals(usage) {
  show(byId("summary"), fileTile(usage), contributorsTile(usage), el("div", "sums", limitsTile(usage), refusalsTile(usage)), ...reclaimTiles(usage));
}
