// The sheet's chart, drawn by uPlot.

import {byId} from "./dom.js";
import {size} from "./format.js";

const frame = byId("chart");
const height = 220;
const powersOfTwo = Array.from({length: 60}, (_, i) => 2 ** i);

// A canvas cannot use a CSS variable, so it is read at every drawing.
const color = (name) => () => getComputedStyle(frame).getPropertyValue(`--${name}`);

let plot;
let plotted; // what plot was made for

// A value holds until the next point, but a peak was reached since the point before.
function lines(points, limit) {
  const field = (name) => points.map((p) => p[name] ?? null);
  const whole = points.some((p) => p.file_bytes);
  return [
    {label: whole ? "Live data" : "Size", hue: "live", filled: true, values: field("bytes")},
    {label: "Peak", hue: "live", dash: [2, 3], width: 1, align: -1, values: field("peak_bytes"), overall: (peaks) => Math.max(...peaks)},
    // History does not count toward a group's limit, and can dwarf it.
    {label: "History", hue: "history", show: whole || !limit, values: field("history_bytes")},
    whole && {label: "In use", hue: "overhead", values: field("in_use_bytes")},
    whole && {label: "File", hue: "quiet", values: field("file_bytes")},
    {label: "Written", hue: "warning", show: false, values: points.map((p) => p.written_bytes - points[0].written_bytes)},
    limit && {label: limit.label, hue: "exceeded", dash: [6, 4], width: 1.5, show: limit.show, values: points.map(() => limit.bytes)},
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

function options(drawn) {
  const axis = {stroke: color("quiet"), font: "12px system-ui, sans-serif", grid: {stroke: color("line"), width: 1}, ticks: {show: false}};
  // With the pointer elsewhere, the legend gives the latest values, and the highest peak.
  const value = (u, bytes, series, index) => {
    const {overall = (values) => values.at(-1)} = drawn[series - 1];
    const shown = index === null ? overall(u.data[series]) : bytes;
    return shown === null ? "–" : size(shown);
  };
  return {
    width: frame.clientWidth, height, padding: [8, 36, 0, 0],
    cursor: {y: false, drag: {x: false}, points: {show: false}},
    legend: {markers: {stroke: (_, i) => `var(--${drawn[i - 1].hue})`, fill: () => null, dash: (_, i) => drawn[i - 1].dash ? "dashed" : "solid"}},
    scales: {y: {range: (_, low, high) => [0, Math.max(high * 1.08, 4)]}},
    axes: [{...axis, size: 28, space: 100, values: times}, {...axis, size: 68, incrs: powersOfTwo, values: (_, ticks) => ticks.map(size)}],
    series: [
      {label: "At", value: (_, time) => time === null ? "now" : new Date(time * 1000).toLocaleString()},
      ...drawn.map(({label, hue, filled, dash, width = 2, align = 1, show = true}) => ({
        label, dash, width, show, value, stroke: color(hue), fill: filled ? color("area") : undefined,
        points: {show: false}, paths: uPlot.paths.stepped({align}),
      })),
    ],
  };
}

// The limit, if there is one, is {label, bytes, show}.
export function showChart(name, points, limit) {
  const drawn = lines(points, limit);
  const data = [points.map((p) => p.time), ...drawn.map((line) => line.values)];
  const subject = JSON.stringify([name, drawn.map((line) => line.label)]);
  // Keeping the plot keeps the lines that the reader has turned on or off.
  if (subject === plotted) return plot.setData(data);
  plot?.destroy();
  plot = new uPlot(options(drawn), data, frame);
  plotted = subject;
}

new ResizeObserver(() => frame.clientWidth && plot?.setSize({width: frame.clientWidth, height})).observe(frame);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw());
