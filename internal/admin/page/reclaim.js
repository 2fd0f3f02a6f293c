// What automatic reclaiming is doing, and has done.

import {attributed, el} from "./dom.js";
import {duration} from "./format.js";
import {quiet} from "./parts.js";

const sentence = (text) => `${text.replace(/^(?!etcd)./, (letter) => letter.toUpperCase())}.`;

export function reclaimTiles({reclaim}) {
  if (!reclaim) return [];
  const actions = (reclaim.actions ?? []).map((a) => el("p", a.failed ? "exceeded ink" : "quiet", `${duration(a.seconds_ago)} ago: ${a.detail}.`));
  return [attributed(el("div", reclaim.blocked ? "tile warning" : "tile",
    el("h3", "", reclaim.blocked ? "Reclaiming is blocked" : "Reclaiming", quiet(`automatic; keeps ${duration(reclaim.keep_seconds)} of history`)),
    el("p", reclaim.blocked ? "ink" : "", sentence(reclaim.detail)), ...actions.reverse()), {id: "reclaim"})];
}
