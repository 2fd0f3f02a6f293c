// The elements that the list, the totals and the sheet share.

import {attributed, el, keyed} from "./dom.js";
import {duration, percent, size} from "./format.js";
import {linkTo} from "./link.js";

export const quiet = (text) => el("span", "quiet", text);
export const none = () => quiet("–");
export const link = (text, changes) => attributed(el("a", "", text), {href: linkTo(changes)});

// A name that must wrap does so after its rule.
export function groupLink(g) {
  if (g.spanning) return attributed(quiet(g.name), {title: "Calls and watches for ranges that no one group contains"});
  const [, rule, rest] = (g.short_name ?? g.name).match(/^([^/]*\/?)(.*)$/s);
  return attributed(el("a", "", rule, el("wbr"), rest), {href: linkTo({group: g.name})});
}

// Each segment of a bar is [className, its share of the whole].
export function stack(...segments) {
  return el("span", "bar", ...segments.map(([className, part]) => {
    const fill = el("span", className);
    fill.style.width = `${Math.min(part, 1) * 100}%`;
    return fill;
  }));
}

export const bar = (part) => stack(["", part]);
export const gauge = (g) => g.fullness < 0 ? quiet("no limit") : el("span", `gauge ink ${g.state}`, bar(g.fullness), percent(g.fullness));

export function tile(title, value, suffix, ...rest) {
  const lines = rest.map((line) => line && typeof line === "string" ? el("p", "quiet", line) : line);
  return keyed(title, el("div", "tile", el("h3", "", title), el("p", "", el("strong", "", value), quiet(suffix && ` ${suffix}`)), ...lines));
}

const svg = (tag, attributes) => attributed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);

// A sparkline is one path, since a hundred real charts would slow every refresh.
// Its height spans at least a tenth of the size, so that a trifle does not look like a leap.
export function sparkline(g) {
  const [width, height, margin] = [72, 22, 2];
  const sizes = g.sparkline ?? [g.bytes, g.bytes];
  const [low, high] = [Math.min(...sizes), Math.max(...sizes)];
  const span = Math.max(high - low, high / 10, 1);
  const x = (i) => margin + i / (sizes.length - 1) * (width - 2 * margin);
  const y = (bytes) => height / 2 - (bytes - (low + high) / 2) / span * (height - 2 * margin);
  const image = svg("svg", {
    class: low === high ? "sparkline flat" : "sparkline", width, height, role: "img",
    "aria-label": `From ${size(sizes[0])} to ${size(sizes.at(-1))}`,
  });
  image.append(svg("polyline", {points: sizes.map((bytes, i) => `${x(i).toFixed(1)},${y(bytes).toFixed(1)}`).join(" ")}));
  return image;
}

export const limitName = (limit) => limit === "database" ? "the brake" : limit;

// LastRefusal says when a write of the group last did not fit, and whose limit was in the way.
export function lastRefusal(g, usage) {
  const {seconds_ago: ago = 0, limit, group, warned} = g.last_refusal;
  const other = group && group !== g.name && (usage.named.get(group)?.short_name ?? group);
  return {
    tone: !g.lately ? "quiet" : warned ? "warning ink" : "exceeded ink",
    when: `${duration(ago)} ago`,
    by: `by ${limitName(limit)}${other && limit !== "database" ? ` of ${other}` : ""}`,
  };
}

// A warned write is one that hard mode would have refused. A proxy that only watches has no modes.
export const warnedWord = (usage) => usage.watch_only ? "would be refused" : "warned";
