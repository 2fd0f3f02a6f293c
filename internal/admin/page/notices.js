// What the page says when something is wrong.

import {Answered} from "./api.js";
import {byId, el, show} from "./dom.js";
import {plural, size} from "./format.js";

const mostHeld = 3;

function say(element, texts) {
  show(element, ...texts.filter(Boolean).map((text) => el("p", "", text)));
  element.hidden = !element.firstChild;
}

// An outage makes every figure doubtful, so it stays in view, over the sheet too.
function showOutage(text) {
  for (const element of document.querySelectorAll(".outage")) say(element, [text]);
}

// With no error, an answer is only late so far.
export function showFailure(error, lastRead) {
  const what = error instanceof Answered ? `The proxy has no figures: ${error.message}.` :
    !error || error.name === "TimeoutError" ? "The proxy does not answer." : `The proxy cannot be reached (${error.message}).`;
  showOutage(lastRead ? `${what} These figures are from ${lastRead.toLocaleTimeString()}.` : what);
}

function alarmNotice(alarm) {
  const remedy = alarm === "NOSPACE" ? "space is freed: see quotaproxy reclaim" : "the cause is gone and etcdctl alarm disarm is run";
  return `etcd has raised its ${alarm} alarm, and refuses every put until ${remedy}.`;
}

export function showNotices(usage) {
  const {database: db, brake} = usage;
  const silent = (db?.members ?? []).filter((m) => m.old);
  // The members are asked at every refresh, so their silence can be the first sign.
  const unreachable = usage.etcd_unreachable || silent.length > 0 && silent.length === db.members.length;
  const cause = usage.stale_cause ? ` The cause is: ${usage.stale_cause}` : "";
  showOutage(unreachable ? `The proxy is up, but it cannot reach etcd. These figures are from revision ${usage.revision}.${cause}` :
    usage.stale && `The ledger is stale: etcd may be ahead of these figures.${cause}`);

  const hard = brake.mode === "hard";
  const held = brake.held_back ?? [];
  const unkept = brake.unkept ?? [];
  const fate = (h) => `${hard ? "are" : "would be"} ${h.slowed ? "slowed" : "refused"}`;
  say(byId("notice"), [
    ...(db?.alarms ?? []).map(alarmNotice),
    brake.tight && `etcd is tight, with ${size(brake.room_bytes)} of room (${brake.fullness}): ${brake.advice}.`,
    ...held.slice(0, mostHeld).map((h) => `Writes of ${h.who} ${fate(h)}: ${h.cause}; ${h.advice}.`),
    held.length > mostHeld && `${held.length - mostHeld} more ${hard ? "are" : "would be"} held back.`,
    unkept.length > 0 && `min_bytes is not kept for ${plural(unkept.length, "group")}, such as ${unkept[0]}: ${brake.unkept_cause}.`,
    hard && brake.problem && !unreachable && `The brake is not working: ${brake.problem}.`,
    ...silent.map((m) => !unreachable && `Member ${m.name} does not answer, so its figures are old or missing.`),
    ...usage.problems ?? [],
    usage.idle_overrides && `These stored overrides match no rule, and have no effect: ${usage.idle_overrides.join(", ")}.`,
    usage.all_warn && !usage.watch_only && "Every group is in warn mode until someone runs quotaproxy quota mode configured.",
  ]);
}
