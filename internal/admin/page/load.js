// How a group's load and its waits are put into words.

import {el} from "./dom.js";
import {count, duration, plural, size} from "./format.js";
import {tile} from "./parts.js";

const obstacles = {
  room: "room that other writes hold", ledger: "the ledger to catch up", brake: "the brake", write_rate: "the write rate",
  seat: "a seat", replay: "a turn to replay history", memory: "memory for the reply",
};

export const frequency = (n) => `${n >= 10 ? count(Math.round(n)) : n > 0 && n < 0.01 ? "<0.01" : Number(n.toPrecision(2))}/s`;
export const throughput = (bytes) => `${bytes > 0 && bytes < 0.1 ? "<0.1 B" : size(bytes)}/s`;

// Waiting has one line for each thing that the group's calls wait for now.
export const waiting = (g, className = "") => Object.entries(g.queues ?? {}).filter(([, queue]) => queue.waiting)
  .map(([reason, queue]) => el("div", `warning ink ${className}`, `${count(queue.waiting)} for ${obstacles[reason] ?? reason}`));

export const waits = (g) => `${plural(g.waits, "call")} ${g.mode === "hard" || g.waited_seconds ? "waited" : "would have waited"}`;

export function loadTiles(g, usage) {
  const seats = g.max_concurrency ?? g.auto_seats;
  const period = `over ${duration(usage.load_seconds)}`;
  return [
    tile("Requests", frequency(g.request_rate), period, `${throughput(g.read_rate)} read, ${throughput(g.sent_rate)} sent`,
      g.call_seconds && `A call takes ${duration(g.call_seconds)}`),
    g.queued && tile("Waiting now", plural(g.queued, "call"), "", ...waiting(g, "small")),
    (g.watchers || g.max_watchers != null) && tile("Watchers", count(g.watchers ?? 0), g.max_watchers != null && `of ${count(g.max_watchers)}`,
      g.refused_watches && `${count(g.refused_watches)} ${g.mode === "hard" ? "refused" : "would be refused"}`),
    (seats || g.waits) && tile("Seats in use", count(g.seats_in_use ?? 0), seats ? `of ${count(seats)}` : "not held back now",
      g.waits && `${waits(g)}${g.waited_seconds ? `, ${duration(g.waited_seconds)} in all,` : ""} since the proxy started`),
  ];
}
