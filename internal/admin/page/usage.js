// The page's start: it reads usage every few seconds and hands it to each part.

import {getUsage, latest} from "./api.js";
import {byId, released, show} from "./dom.js";
import {duration} from "./format.js";
import {choose, linkTo, onChange, period} from "./link.js";
import {showList} from "./list.js";
import {showFailure, showNotices} from "./notices.js";
import {showSheet} from "./sheet.js";
import {showTotals} from "./totals.js";

// Together these bound how long a hung proxy goes unreported. A late answer is still taken.
const refreshMillis = 5000;
const lateMillis = 3500;

let usage;
let lastRead;
let next;

function showChoices() {
  for (const select of document.querySelectorAll(".period")) select.value = period();
  byId("all-keys").href = linkTo({group: ""});
  byId("all-rules").href = linkTo({rules: "all"});
  if (usage) showTotals(usage); // its links carry the choices too
}

function showAll() {
  showNotices(usage);
  showTotals(usage);
  showList(usage);
  showSheet(usage);
  byId("watch-only").hidden = !usage.watch_only;
  const gaps = usage.unwatched_seconds ? ` with gaps of ${duration(usage.unwatched_seconds)}` : "";
  show(byId("status"), `revision ${usage.revision} · `, usage.watched_seconds > 0 && `watched for ${duration(usage.watched_seconds)}${gaps} · `,
    `updated ${lastRead.toLocaleTimeString()}`);
}

const refresh = latest(async (signal) => {
  clearTimeout(next);
  const late = setTimeout(() => showFailure(null, lastRead), lateMillis);
  try {
    const answer = await getUsage({since: period(), sparklines: true}, signal).finally(() => clearTimeout(late));
    await released();
    if (signal.aborted) return;
    [usage, lastRead] = [answer, new Date()];
  } catch (error) {
    if (!signal.aborted) showFailure(error, lastRead);
    return;
  } finally {
    if (!signal.aborted) next = setTimeout(() => document.hidden || refresh(), refreshMillis);
  }
  showAll();
});

onChange((changed) => {
  showChoices();
  if (changed.has("since") || changed.has("columns")) refresh();
});
for (const select of document.querySelectorAll(".period")) {
  select.addEventListener("change", () => choose({since: select.value}));
}
document.addEventListener("visibilitychange", () => document.hidden || refresh());
showChoices();
refresh();
