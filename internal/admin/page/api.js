// Reading the admin listener's JSON.

import {fraction} from "./format.js";

// An Answered error is the proxy's own word, as opposed to its silence.
export class Answered extends Error {}

const timeoutMillis = 30000;

export async function get(route, query, signal) {
  const response = await fetch(`api/v1/${route}?${new URLSearchParams(query)}`,
    {signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMillis)])});
  if (!response.ok) {
    const {error} = await response.json().catch(() => ({}));
    throw error ? new Answered(error) : new Error(`HTTP ${response.status}`);
  }
  return response.json();
}

// GetUsage adds "all", which lists groups of every kind, and "named", which finds them.
export async function getUsage(query, signal) {
  const usage = await get("usage", query, signal);
  for (const g of usage.pseudo_groups ?? []) g.pseudo = true;
  usage.all = usage.groups.concat(usage.empty_groups ?? [], usage.pseudo_groups ?? []);
  // It is a row of the load's columns, though no group.
  usage.spanning = {name: "(in no one group)", spanning: true, bytes: 0, keys: 0, max_bytes: null, max_keys: null, load: usage.spanning_reads};
  for (const g of [...usage.all, usage.spanning]) {
    g.fullness = Math.max(fraction(g.bytes, g.max_bytes), fraction(g.keys, g.max_keys));
    Object.assign(g, g.load);
    ({requests: g.request_rate = 0, read_bytes: g.read_rate = 0, sent_bytes: g.sent_rate = 0} = g.per_second ?? {});
    g.queued = Object.values(g.queues ?? {}).reduce((sum, queue) => sum + queue.waiting, 0);
    // What became of its last write that did not fit, if that was lately.
    g.lately = g.last_refusal?.recent ? g.last_refusal.warned ? "warned" : "refused" : "";
    g.troubled = Boolean(g.lately || g.queued || g.fullness >= 1);
  }
  usage.named = new Map(usage.all.map((g) => [g.name, g]));
  return usage;
}

// Latest wraps a task so that starting it again aborts the run before.
export function latest(task) {
  let running = new AbortController();
  return () => {
    running.abort();
    running = new AbortController();
    return task(running.signal);
  };
}
