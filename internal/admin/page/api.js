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
  for (const g of usage.all) {
    g.fullness = Math.max(fraction(g.bytes, g.max_bytes), fraction(g.keys, g.max_keys));
    Object.assign(g, g.load);
    g.refused = Boolean(g.last_refusal?.recent);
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
