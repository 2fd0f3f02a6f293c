// The sheet's chart, drawn by uPlot.

import {byId} from "./dom.js";
import {count, fraction, plural, size} from "./format.js";

const frame = byId("chart");
const height = 220;
const powersOfTwo = Array.from({length: 60}, (_, i) => 2 ** i);

// A canvas cannot use a CSS variable, so it is read at every drawing.
const color = (name) => () => getComputedStyle(frame).getPropertyValue(`--${name}`);

let plot;
let plotted; // what plot was made for

// A value holds until the next point. A peak came and went just before its point, so it is a dot.
function lines(points, limit, g) {
  const field = (name) => points.map((p) => p[name] ?? null);
  const whole = points.some((p) => p.file_bytes);
  const peaks = points.map((p, i) => p.peak_bytes > Math.max(p.bytes, points[i - 1]?.bytes ?? 0) ? p.peak_bytes : null);
  const byKeys = Boolean(g) && fraction(g.keys, g.max_keys) > fraction(g.bytes, g.max_bytes);
  return [
    {label: whole ? "Live data" : "Size", hue: "live", filled: true, values: field("bytes")},
    {label: "Peak", hue: "live", dots: true, values: peaks, overall: (data) => Math.max(...data[1], ...data[2])},
    // History does not count toward a group's limit, and can dwarf it. But it is what makes a group heavy.
    {label: "History", hue: "history", show: whole || !limit || Boolean(g?.heavy), values: field("history_bytes")},
    whole && {label: "In use", hue: "overhead", values: field("in_use_bytes")},
    whole && {label: "File", hue: "quiet", values: field("file_bytes")},
    {label: "Written", hue: "warning", show: false, values: points.map((p) => p.written_bytes - points[0].written_bytes)},
    limit && {label: limit.label, hue: "exceeded", dash: [6, 4], width: 1.5, show: limit.show ?? !byKeys, values: points.map(() => limit.bytes)},
    g?.max_keys != null && {label: "Keys", hue: "overhead", keys: true, show: byKeys, values: field("keys")},
    g?.max_keys != null && {label: "Key limit", hue: "exceeded", keys: true, dash: [2, 3], width: 1.5, show: byKeys, values: points.map(() => g.max_keys)},
  ].filter(Boolean);
}

function times(u, ticks, axis, space, step) {
  const day = 24 * 3600;
  const format = new Intl.DateTimeFormat(undefined, step >= day ? {month: "short", day: "numeric"} : {
    weekday: u.scales.x.max - u.scales.x.min > 1.5 * day ? "short" : undefined,
    hour: "numeric", minute: "2-digit", second: step < 60 ? "2-digit" : undefined,
  });
  return ticks.map((time) => format.format(time * 1000));
}

// uPlot's legend takes only clicks.
function makeLegendOperable(u) {
  u.root.querySelectorAll(".u-legend .u-series th").forEach((label, i) => {
    if (i === 0) return; // the time
    Object.assign(label, {tabIndex: 0, role: "button", ariaPressed: u.series[i].show});
    label.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      u.setSeries(i, {show: !u.series[i].show});
    };
  });
}

function options(drawn) {
  const axis = {stroke: color("quiet"), font: "12px system-ui, sans-serif", grid: {stroke: color("line"), width: 1}, ticks: {show: false}};
  // With the pointer elsewhere, the legend gives the latest values, and the highest peak.
  const value = (u, bytes, series, index) => {
    const {keys, overall = (data) => data[series].at(-1)} = drawn[series - 1];
    const shown = index === null ? overall(u.data) : bytes;
    return shown === null ? "–" : (keys ? count : size)(shown);
  };
  // The two scales end at different heights, or a line at its most would hide the other's.
  const upTo = (headroom) => ({range: (_, low, high) => high === null ? [null, null] : [0, Math.max(high * headroom, 4)]});
  const hasKeys = drawn.some((line) => line.keys);
  return {
    width: frame.clientWidth, height, padding: [8, 36, 0, 0],
    cursor: {y: false, drag: {x: false}, points: {show: false}},
    legend: {markers: {stroke: (_, i) => `var(--${drawn[i - 1].hue})`, fill: () => null, dash: (_, i) => drawn[i - 1].dots ? "dotted" : drawn[i - 1].dash ? "dashed" : "solid"}},
    scales: {y: upTo(hasKeys ? 1.3 : 1.08), keys: upTo(1.08)},
    hooks: {ready: [makeLegendOperable], setSeries: [makeLegendOperable]},
    axes: [
      {...axis, size: 28, space: 100, values: times},
      {...axis, size: 68, incrs: powersOfTwo, values: (_, ticks) => ticks.map(size)},
      ...(hasKeys ? [{...axis, scale: "keys", side: 1, size: 80, grid: {show: false}, values: (_, ticks) => ticks.map((n) => Number.isInteger(n) ? plural(n, "key") : "")}] : []),
    ],
    series: [
      {label: "At", value: (_, time) => time === null ? "now" : new Date(time * 1000).toLocaleString()},
      ...drawn.map(({label, hue, filled, dash, dots, keys, width = 2, show = true}) => ({
        label, dash, width, show, value, stroke: color(hue), fill: filled ? color("area") : undefined,
        scale: keys ? "keys" : "y", points: {show: Boolean(dots), size: 7, fill: color(hue)}, paths: dots ? () => null : uPlot.paths.stepped({align: 1}),
      })),
    ],
  };
}

// The limit, if there is one, is {label, bytes, show}. For all keys there is no group g.
export function showChart(name, points, limit, g) {
  const drawn = lines(points, limit, g);
  const data = [points.map((p) => p.time), ...drawn.map((line) => line.values)];
  const subject = JSON.stringify([name, g?.heavy, drawn.map((line) => line.label)]);
  // Keeping the plot keeps the lines that the reader has turned on or off.
  if (subject === plotted) return plot.setData(data);
  plot?.destroy();
  plot = new uPlot(options(drawn), data, frame);
  plotted = subject;
}

new ResizeObserver(() => frame.clientWidth && plot?.setSize({width: frame.clientWidth, height})).observe(frame);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw());
