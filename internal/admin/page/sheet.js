// The sheet that slides over the list: opening it, closing it and keeping it current.

import {Answered, get, getUsage, latest} from "./api.js";
import {showChart} from "./chart.js";
import {about, groupTiles, groupsSection, keySections, partsSection, rulesSection} from "./detail.js";
import {byId, el, released, show} from "./dom.js";
import {hasSheet, leaveSheet, onChange, period, view} from "./link.js";

const dialog = byId("detail");
const [summary, timeline, parts, keys] = ["detail-summary", "timeline", "detail-parts", "detail-keys"].map(byId);

let usage; // of all groups
let loading = false;

// Fill shows what draw makes of an answer. If the proxy is silent, the figures
// stay as they were: the outage notice says so, and the next refresh tries again.
async function fill(element, answer, draw, signal) {
  try {
    const body = await answer;
    await released();
    if (!signal.aborted) show(element, ...draw(body));
  } catch (error) {
    if (error instanceof Answered && !signal.aborted) show(element, el("p", "notice", error.message));
  }
}

function drawTimeline({points}, g) {
  timeline.hidden = false;
  const {bytes: file, quota_bytes: quota} = usage.database ?? {};
  // A quota that is far off would flatten every other line.
  const limit = g ? g.max_bytes !== null && {label: "Limit", bytes: g.max_bytes} : quota && {label: "Quota", bytes: quota, show: file > quota / 4};
  showChart(view.group, points, limit, g);
  return [];
}

const load = latest(async (signal) => {
  loading = false;
  if (!usage || !hasSheet(view)) return;
  if (view.group === undefined) {
    show(summary, rulesSection(usage));
    return;
  }
  const [name, since] = [view.group, period()];
  const g = usage.named.get(name);
  const below = usage.all.filter((other) => other.name.startsWith(`${name}/`));
  const isRule = usage.limits.rules.some((rule) => rule.name === name);
  const members = (below.length > 0 || isRule && !g) && groupsSection(name, below);
  const describe = (one) => [el("p", "quiet", ...about(one, usage)), el("div", "tiles", ...groupTiles(one, usage))];
  show(byId("detail-name"), g?.short_name ?? (name || "All keys"));

  const requests = [];
  if (g) {
    show(summary, ...describe(g));
    // Only an answer for one group has its parts.
    requests.push(fill(parts, getUsage({group: name}, signal), ({named}) => {
      const {namespaces, resources} = named.get(name) ?? {};
      return [namespaces && partsSection("Namespace", namespaces), resources && partsSection("Resource", resources), members];
    }, signal));
  } else {
    show(parts, members);
    if (name && !members) {
      // The list lacks a group that has an override and no keys yet.
      requests.push(fill(summary, getUsage({group: name}, signal), ({all}) => describe(all[0]), signal));
    } else {
      show(summary);
    }
  }
  if (g || !name) requests.push(fill(byId("timeline-problem"), get("timeline", {group: name, since}, signal), (answer) => drawTimeline(answer, g), signal));
  else timeline.hidden = true;
  if (g || !name || below.length > 0) requests.push(fill(keys, get("top", {group: name}, signal), (top) => keySections(top, usage), signal));
  else show(keys);

  loading = true;
  await Promise.all(requests);
  if (!signal.aborted) loading = false;
});

// A slow answer is left to arrive, or a large etcd's would never be seen.
export function showSheet(latestUsage) {
  usage = latestUsage;
  if (!loading) load();
}

function open() {
  for (const element of [summary, parts, keys, byId("timeline-problem")]) show(element);
  timeline.hidden = true;
  if (hasSheet(view)) {
    show(byId("detail-name"), view.group === undefined ? "Rules" : view.group || "All keys");
    show(summary, el("p", "quiet", "Loading…"));
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
  } else {
    dialog.close();
  }
  load();
}

onChange((changed) => {
  if (changed.has("group") || changed.has("rules")) open();
  else if (changed.has("since")) load();
});
byId("close").addEventListener("click", () => dialog.close());
// Not "click", which a selection that is dragged out of the sheet would also make.
dialog.addEventListener("pointerdown", (event) => event.target === dialog && event.offsetX < 0 && dialog.close());
dialog.addEventListener("close", () => !dialog.open && hasSheet(view) && leaveSheet());
open();
