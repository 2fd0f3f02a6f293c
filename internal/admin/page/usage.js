// The totals and the list of groups. All groups are searched and sorted, but
// only one page of them is in the document, which is what keeps 10,000 quick.

import {databaseNotices, databaseTile, historyTile} from "./database.js";
import {detailLink} from "./detail.js";
import {bar, byId, count, duration, el, fraction, get, percent, plural, quiet, size, tile} from "./view.js";

const pageSize = 100;
const refreshMillis = 5000;
const timeoutMillis = 20000;

// Ascending by these, each column starts with what most needs attention.
const sortKeys = {
  name: (g) => g.name,
  mode: (g) => g.mode,
  fullness: (g) => g.heavy ? -Infinity : -g.fullness,
  bytes: (g) => -g.bytes,
  keys: (g) => -g.keys,
  history: (g) => -g.history_bytes,
  growth: (g) => -(g.growth_bytes ?? 0),
  forecast: (g) => g.fullness >= 1 ? 0 : g.seconds_until_full ?? Infinity,
  written: (g) => -g.written_bytes,
  violations: (g) => -(g.rejected + g.warned),
};
const startsAscending = new Set(["name", "mode", "forecast"]);

const view = {sort: "fullness", reversed: false, state: "", page: 0};
const headings = document.querySelectorAll("th[data-sort]");
const stateButtons = byId("states").querySelectorAll("button");
let groups = [];

const compare = (a, b) => a < b ? -1 : a > b ? 1 : 0;

function sortGroups() {
  const key = sortKeys[view.sort];
  const direction = view.reversed ? -1 : 1;
  groups.sort((a, b) => direction * compare(key(a), key(b)) || b.bytes - a.bytes || compare(a.name, b.name));
  for (const heading of headings) {
    if (heading.dataset.sort === view.sort) {
      heading.setAttribute("aria-sort", startsAscending.has(view.sort) === view.reversed ? "descending" : "ascending");
    } else {
      heading.removeAttribute("aria-sort");
    }
  }
}

function row(g) {
  const link = el("a", "", g.short_name ?? g.name);
  link.href = detailLink(g.name);
  const none = () => quiet("–");
  const ofLimit = (used, limit, format) => el("td", "number", format(used), quiet(limit === null ? "" : ` / ${format(limit)}`));
  const growth = g.growth_bytes ? `${g.growth_bytes > 0 ? "+" : "−"}${size(Math.abs(g.growth_bytes))}` : none();
  const forecast = g.fullness >= 1 ? el("span", "ink", "full") : g.seconds_until_full ? duration(g.seconds_until_full) : none();
  const refusals = [];
  if (g.rejected) refusals.push(el("div", "exceeded ink", `${count(g.rejected)} refused`));
  if (g.warned) refusals.push(el("div", "warning ink", `${count(g.warned)} warned`));
  if (g.by_limit) refusals.push(el("div", "quiet limits", `by ${Object.keys(g.by_limit).join(", ")}`));
  if (g.paced) refusals.push(el("div", "warning ink", `${count(g.paced)} paced`));
  return el("tr", g.state,
    el("td", "name", link),
    el("td", "", el("span", `mode ${g.mode}`, g.mode), g.heavy ? el("span", "mode heavy", "heavy") : ""),
    el("td", "", g.fullness < 0 ? quiet("no limit") : el("span", "gauge ink", bar(g.fullness), percent(g.fullness))),
    ofLimit(g.bytes, g.max_bytes, size),
    ofLimit(g.keys, g.max_keys, count),
    el("td", "number", g.history_bytes ? size(g.history_bytes) : none()),
    el("td", "number", growth),
    el("td", "number", forecast),
    el("td", "number", g.written_bytes ? size(g.written_bytes) : none()),
    el("td", "number", ...(refusals.length ? refusals : [none()])));
}

function showGroups() {
  const text = byId("search").value.trim().toLowerCase();
  const found = groups.filter((g) => g.folded.includes(text));
  const inState = (state) => state ? found.filter((g) => g.state === state) : found;
  for (const button of stateButtons) {
    button.setAttribute("aria-pressed", button.dataset.state === view.state);
    button.lastElementChild.textContent = count(inState(button.dataset.state).length);
  }

  const listed = inState(view.state);
  view.page = Math.max(0, Math.min(view.page, Math.ceil(listed.length / pageSize) - 1));
  const first = view.page * pageSize;
  const page = listed.slice(first, first + pageSize);
  const body = byId("groups").tBodies[0];
  // A refresh must not take the keyboard's place in the list away.
  const focused = body.contains(document.activeElement) && document.activeElement.href;
  body.replaceChildren(...page.map(row));
  if (focused) [...body.querySelectorAll("a")].find((a) => a.href === focused)?.focus({preventScroll: true});

  const nothing = groups.length ? "No group matches." : "No groups yet. Add a rule under quotas, or run quotaproxy scan --suggest.";
  byId("count").textContent = page.length ? `${count(first + 1)}–${count(first + page.length)} of ${plural(listed.length, "group")}` : nothing;
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + page.length === listed.length;
  byId("previous").hidden = byId("next").hidden = listed.length <= pageSize;
}

function limitsTile({bytes, unlimited_groups: unlimited}, quota) {
  const share = quota && el("p", bytes > quota ? "ink" : "quiet",
    `${percent(bytes / quota)} of etcd's quota${bytes > quota ? ": overcommitted" : ""}`);
  const element = tile("Sum of limits", size(bytes), "", quota && bar(bytes / quota), share,
    unlimited > 0 && `${plural(unlimited, "group")} with no byte limit`);
  if (quota && bytes > quota) element.classList.add("warning");
  return element;
}

function showTotals(usage) {
  const sum = (field) => groups.reduce((n, g) => n + g[field], 0);
  byId("summary").replaceChildren(
    tile("Live data", size(usage.total.bytes), `in ${plural(usage.total.keys, "key")}`,
      `${size(usage.ungrouped.bytes)} in ${plural(usage.ungrouped.keys, "key")} outside any group`),
    historyTile(usage),
    databaseTile(usage),
    limitsTile(usage.limits, usage.database?.quota_bytes),
    tile("Refusals", count(sum("rejected")), "since start", `${count(sum("warned"))} more passed in warn mode`));
  byId("growth").textContent = usage.growth_seconds ? `Growth, ${duration(usage.growth_seconds)}` : "Growth";
  byId("status").textContent = `revision ${usage.revision} · updated ${new Date().toLocaleTimeString()}`;
}

function notify(...texts) {
  const text = texts.filter(Boolean).join(" ");
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

async function refresh() {
  try {
    const usage = await get("usage", {}, AbortSignal.timeout(timeoutMillis));
    // A cluster has dozens of pseudo-groups, so they are listed only when they matter.
    const matters = (g) => g.heavy || g.by_limit || g.paced || g.history_bytes > usage.history.bytes / 10;
    groups = usage.groups.concat(usage.empty_groups ?? [], (usage.pseudo_groups ?? []).filter(matters));
    for (const g of groups) {
      g.fullness = Math.max(fraction(g.bytes, g.max_bytes), fraction(g.keys, g.max_keys));
      g.folded = g.name.toLowerCase();
    }
    sortGroups();
    showTotals(usage);
    showGroups();
    notify(...databaseNotices(usage),
      usage.stale && "The ledger is stale: etcd may be ahead of these figures.",
      usage.all_warn && "Every group is in warn mode until someone runs quotaproxy quota mode configured.");
  } catch (error) {
    notify(`Cannot read usage: ${error.message}.`, groups.length > 0 && "The figures below are old.");
  }
}

function change(changes) {
  Object.assign(view, {page: 0}, changes);
  if ("sort" in changes) sortGroups();
  showGroups();
}

function turnPage(step) {
  change({page: view.page + step});
  byId("search").scrollIntoView({block: "nearest"});
}

for (const heading of headings) {
  const sort = heading.dataset.sort;
  heading.addEventListener("click", () => change({sort, reversed: sort === view.sort && !view.reversed}));
}
for (const button of stateButtons) {
  button.addEventListener("click", () => change({state: button.dataset.state}));
}
byId("search").addEventListener("input", () => change({}));
byId("previous").addEventListener("click", () => turnPage(-1));
byId("next").addEventListener("click", () => turnPage(1));
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});

await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, refreshMillis));
  // Redrawing would drop a selection that someone is about to copy.
  if (!document.hidden && getSelection().isCollapsed) await refresh();
}
