// The columns of the list. Ascending by its "order", each starts with what most needs attention.

import {attributed, el} from "./dom.js";
import {change, count, duration, size} from "./format.js";
import {frequency, throughput, waiting, waits} from "./load.js";
import {gauge, groupLink, lastRefusal, none, quiet, sparkline, warnedWord} from "./parts.js";

const ofLimit = (used, limit, format) => [format(used), limit !== null && quiet(` / ${format(limit)}`)];
const overPeriod = (title) => (usage) => usage.growth_seconds ? `${title}, ${duration(usage.growth_seconds)}` : title;

const rateOf = (title) => (usage) => `${title}, ${duration(usage.load_seconds)}`;

// A figure is a column that shows one field, which the JSON leaves out when it is zero.
const figure = (title, hint, field, format) =>
  ({title, hint, order: (g) => -(g[field] ?? 0), cell: (g) => [g[field] ? format(g[field]) : none()]});

function refusals(g, usage) {
  const last = g.last_refusal && lastRefusal(g, usage);
  const counts = [g.rejected && `${count(g.rejected)} refused`, g.warned && `${count(g.warned)} ${warnedWord(usage)}`].filter(Boolean);
  // A refusal by an enclosing rule is counted there.
  if (last && counts.length === 0) counts.push(g.last_refusal.warned ? warnedWord(usage) : "refused");
  if (counts.length === 0 && !g.paced) return [none()];
  return [
    counts.length > 0 && el("div", last?.tone ?? "quiet", counts.join(", ")),
    last && el("div", "quiet small", `${last.when}, ${last.by}`),
    g.paced && el("div", g.heavy ? "warning ink" : "quiet", `${count(g.paced)} ${usage.brake.mode === "hard" ? "paced" : "would be paced"}`),
  ];
}

// As api.TroubledFirst has it. It is the order until a heading is clicked.
export const byAttention = {order: (g) => -(g.heavy ? 2 : g.troubled ? 1 : 0) * 1e6 - Math.min(g.fullness, 1e5)};

export const columns = {
  name: {
    title: "Group", className: "name", ascending: true, order: (g) => g.name,
    cell: (g) => [groupLink(g), g.heavy && el("span", "badge heavy", "heavy"),
      g.queued && attributed(el("span", "badge waiting", `${count(g.queued)} waiting`), {title: waiting(g).map((line) => line.textContent).join(", ")})],
  },
  mode: {title: "Mode", className: "", ascending: true, order: (g) => g.mode ?? "", cell: (g) => [g.mode && el("span", `badge ${g.mode}`, g.mode)]},
  fullness: {title: "Fullness", hint: "Size or keys, whichever is nearer to its limit", className: "wide", order: (g) => -g.fullness, cell: (g) => [gauge(g)]},
  bytes: {title: "Size", order: (g) => -g.bytes, cell: (g) => ofLimit(g.bytes, g.max_bytes, size)},
  keys: {title: "Keys", order: (g) => -g.keys, cell: (g) => ofLimit(g.keys, g.max_keys, count)},
  history: figure("History", "Old revisions that etcd has not compacted", "history_bytes", size),
  growth: {
    title: overPeriod("Growth"), order: (g) => -(g.growth_bytes ?? 0),
    cell: (g) => [el("span", "trend", sparkline(g), el("span", "", g.growth_bytes ? change(g.growth_bytes) : none()))],
  },
  forecast: {
    title: "Full in", hint: "An estimate: if it keeps growing as it does now", ascending: true,
    order: (g) => g.fullness >= 1 ? 0 : g.seconds_until_full ?? Infinity,
    cell: (g) => [g.fullness >= 1 ? el("span", "exceeded ink", "full") : g.seconds_until_full ? `≈ ${duration(g.seconds_until_full)}` : none()],
  },
  written: figure(overPeriod("Written"), "Bytes put, whether or not they are still there", "period_written_bytes", size),
  requests: figure(rateOf("Requests"), "Through this replica", "request_rate", frequency),
  read: figure(rateOf("Read"), "Replies to calls and to watches, through this replica", "read_rate", throughput),
  sent: figure(rateOf("Sent"), "Through raft, stored or not", "sent_rate", throughput),
  took: figure("Call time", "The average in the last minute, waits included", "call_seconds", duration),
  watchers: {
    title: "Watchers", hint: "Open now", order: (g) => -(g.watchers ?? 0),
    cell: (g) => g.watchers || g.max_watchers != null ? ofLimit(g.watchers ?? 0, g.max_watchers ?? null, count) : [none()],
  },
  seats: {
    title: "Seats in use", hint: "Now, out of max_concurrency, or of what the proxy has chosen", order: (g) => -(g.seats_in_use ?? 0),
    cell: (g) => g.max_concurrency ?? g.auto_seats ? ofLimit(g.seats_in_use ?? 0, g.max_concurrency ?? g.auto_seats, count) : [none()],
  },
  waiting: {
    // In warn mode nobody waits, so the calls that would have break the tie.
    title: "Waiting", hint: "Now, and for what. Below: the calls that have waited their turn since the proxy started",
    order: (g) => g.queued ? -1e9 - g.queued : g.waited_seconds ? -g.waited_seconds : 1 / (1 + (g.waits ?? 0)),
    cell: (g) => g.queued || g.waits ? [...waiting(g), g.waits && el("div", "quiet small", waits(g))] : [none()],
  },
  refusals: {
    title: "Refusals", hint: "All that the proxy remembers; the latest come first", className: "number refusals",
    order: (g) => g.last_refusal ? g.last_refusal.seconds_ago ?? 0 : Infinity, cell: refusals,
  },
};

// Together they would crowd the list, so it shows one set.
export const columnSets = {
  space: ["name", "mode", "fullness", "bytes", "keys", "history", "growth", "forecast", "written", "refusals"],
  load: ["name", "mode", "requests", "read", "sent", "watchers", "took", "seats", "waiting"],
};

const compare = (a, b) => a < b ? -1 : a > b ? 1 : 0;

export function sorted(groups, {order}, reversed) {
  const direction = reversed ? -1 : 1;
  return groups.toSorted((a, b) => direction * compare(order(a), order(b)) || b.bytes - a.bytes || compare(a.name, b.name));
}
