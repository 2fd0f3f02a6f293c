// What the sheet says of one group, of a rule's groups, and of keys.

import {byAttention, sorted} from "./columns.js";
import {attributed, el, keyed} from "./dom.js";
import {change, count, duration, fraction, percent, plural, size} from "./format.js";
import {loadTiles} from "./load.js";
import {bar, gauge, groupLink, lastRefusal, limitName, link, tile, warnedWord} from "./parts.js";

const mostGroups = 20;

function limitTile(title, used, limit, format, state, ...notes) {
  if (limit === null) return tile(title, format(used), "no limit", ...notes);
  const part = fraction(used, limit);
  const element = tile(title, format(used), `of ${format(limit)}`, el("span", "gauge ink", bar(part), percent(part)), ...notes);
  if (state) element.classList.add(state);
  return element;
}

function refusalsTile(g, usage) {
  const last = g.last_refusal && lastRefusal(g, usage);
  const limits = Object.entries(g.by_limit ?? {}).map(([limit, n]) => `${count(n.rejected + n.warned)} by ${limitName(limit)}`);
  return tile(usage.watch_only ? "Would be refused" : "Refusals", count(usage.watch_only ? g.warned : g.rejected), "in all",
    last && el("p", last.tone, `Last ${last.when}, ${last.by}`),
    !usage.watch_only && g.warned && `${count(g.warned)} ${warnedWord(usage)}`, limits.join(", "),
    g.paced && `${plural(g.paced, "write")} ${usage.brake.mode === "hard" ? "paced" : "would be paced"}`);
}

export function groupTiles(g, usage) {
  const bytesNearer = fraction(g.bytes, g.max_bytes) >= fraction(g.keys, g.max_keys);
  const period = usage.growth_seconds && `in ${duration(usage.growth_seconds)}`;
  const rate = g.max_write_rate;
  return [
    limitTile("Size", g.bytes, g.max_bytes, size, bytesNearer && g.state, g.peak_bytes > g.bytes && `Peak: ${size(g.peak_bytes)}`,
      g.min_bytes && (g.promised_bytes < g.min_bytes ? el("p", "exceeded ink", `Promised ${size(g.min_bytes)}, but that is not kept`) : `Promised: ${size(g.min_bytes)}`),
      g.reserve_bytes > 0 && `Reserve: ${size(g.reserve_used_bytes)} of ${size(g.reserve_bytes)}`),
    limitTile("Keys", g.keys, g.max_keys, count, !bytesNearer && g.state),
    tile("Growth", g.growth_bytes ? change(g.growth_bytes) : "None", period, g.seconds_until_full && `Full in about ${duration(g.seconds_until_full)}`),
    tile("History", size(g.history_bytes), "", g.heavy && el("p", "exceeded ink", "Heavy: it has taken more than the room that is left")),
    tile("Written", size(g.period_written_bytes ?? 0), period, rate && `Budget: ${size(rate.bytes)} per ${duration(rate.per_seconds)}`),
    refusalsTile(g, usage),
    ...(usage.watch_only ? [] : loadTiles(g, usage)),
  ];
}

export function about(g, usage) {
  if (g.pseudo) return [usage.watch_only ? "These keys are in no group." : "These keys are in no group. Only the brake limits them."];
  const mode = usage.watch_only ? "The proxy only watches: writes that do not fit are counted, and none is refused." :
    g.mode === "hard" ? "Hard mode: writes that do not fit are refused." : "Warn mode: writes that do not fit are counted, and pass.";
  const [rule] = g.name.split("/", 1);
  return [...(rule === g.name ? [] : ["A group of the rule ", link(rule, {group: rule}), ". "]), `${mode} Limits come from the ${g.limit_source}.`];
}

// Each row is [key, name, picture, ...figures].
function section(id, title, headings, rows, note) {
  const [first, ...others] = headings;
  const table = rows.length > 0 && el("table", "",
    el("thead", "", el("tr", "", el("th", "", first), el("th", "picture"), ...others.map((text) => el("th", "number", text)))),
    el("tbody", "", ...rows.map(([key, name, picture, ...figures]) =>
      keyed(key, el("tr", "", el("td", "name", name), el("td", "picture", picture), ...figures.map((text) => el("td", "number", text)))))));
  return keyed(id, attributed(el("section", "card", el("h3", "", title), table, note && el("p", "quiet", note)), {id}));
}

// Bars returns a function that draws an item's field against the largest among the items.
function bars(items, field) {
  const most = items.reduce((n, item) => Math.max(n, item[field]), 1);
  return (item) => bar(item[field] / most);
}

export function groupsSection(name, groups) {
  const rows = sorted(groups, byAttention).slice(0, mostGroups).map((g) => [g.name, groupLink(g), gauge(g), count(g.keys), size(g.bytes)]);
  return section("members", plural(groups.length, "group"), ["Group", "Keys", "Size"], rows,
    groups.length === 0 ? "No key matches this rule yet." : link("Show them all in the list", {search: `${name}/`, state: "", page: "1"}));
}

export function rulesSection({limits: {rules}}) {
  const limits = (r) => r.groups === 0 ? "–" : r.unlimited_groups === r.groups ? "no limit" : size(r.bytes);
  const rows = rules.map((r) => [r.name, link(r.name, {group: r.name}), r.within && el("span", "quiet", `within ${r.within}`), count(r.groups), limits(r)]);
  return section("rules", plural(rules.length, "rule"), ["Rule", "Groups", "Sum of limits"], rows,
    rules.some((r) => r.within) && "A rule that lies within another is left out of the total, so that no key counts twice.");
}

export function partsSection(heading, parts) {
  const [noun, draw] = [heading.toLowerCase(), bars(parts, "bytes")];
  return section(`${noun}s`, plural(parts.length, noun), [heading, "Keys", "Size"],
    parts.map((part) => [part.name, part.name, draw(part), count(part.keys), size(part.bytes)]));
}

function writerName(w, usage) {
  const client = w.elsewhere ? usage.watch_only ? "a client of etcd" : "not through this replica" :
    [w.address, w.certificate && `certificate ${w.certificate}`, w.user && `user ${w.user}`].filter(Boolean).join(", ");
  const tone = w.elsewhere && !usage.watch_only ? "warning ink" : w.manager ? "quiet" : "";
  return el("div", "", w.manager && el("div", "", w.manager), el("div", tone, client));
}

function writerSections({writers = [], leases = []}, usage) {
  const rows = (list, field, ...figures) => {
    const draw = bars(list, field);
    return list.map((w) => [JSON.stringify([w.address, w.certificate, w.user, w.manager]), writerName(w, usage), draw(w),
      `${duration(w.seconds_ago)} ago`, ...figures.map((figure) => `${w.estimate ? "≈ " : ""}${figure(w)}`)]);
  };
  const writes = (w) => count(w.writes);
  return [
    section("writers", "Who writes", ["Writer", "Last", "Writes", "Written"], rows(writers, "written_bytes", writes, (w) => size(w.written_bytes)),
      `${writers.length ? "In" : "Nobody, in"} the last 5 to 10 minutes.${writers.some((w) => w.estimate) ? " A figure with ≈ is an estimate." : ""}`),
    leases.length > 0 && section("leases", "Who is granted leases", ["Client", "Last", "Leases"], rows(leases, "writes", writes), "Through this replica, in the last 5 to 10 minutes."),
  ];
}

export function keySections(top, usage) {
  const {largest, hottest} = top;
  const running = `in the ${duration(top.running_seconds)} since the proxy started`;
  const [drawSize, drawWritten] = [bars(largest, "bytes"), bars(hottest, "written_bytes")];
  const atLeast = (k, text) => k.estimate ? `≥ ${text}` : text;
  return [
    ...writerSections(top, usage),
    section("largest", "Largest keys", ["Key", "Size"],
      largest.map((k) => [k.key, k.short_key ?? k.key, drawSize(k), size(k.bytes)]), largest.length === 0 && "No keys."),
    section("hottest", "Most rewritten keys", ["Key", "Writes", "Written"],
      hottest.map((k) => [k.key, k.short_key ?? k.key, drawWritten(k), atLeast(k, count(k.writes)), atLeast(k, size(k.written_bytes))]),
      hottest.length === 0 ? `No key has been rewritten ${running}.` :
        `Counted ${running}.${hottest.some((k) => k.estimate) ? " A figure with ≥ is an estimate: the key was written at least that much." : ""}`),
  ];
}
