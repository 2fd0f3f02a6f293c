// What the page says of etcd's file and of the brake.

import {bar, duration, size, tile} from "./view.js";

export function historyTile({history, database: db}) {
  const ago = db?.compacted_seconds_ago;
  const compacted = !db?.compact_revision ? "Never compacted" :
    ago === undefined ? `Compacted to revision ${db.compact_revision}` : `Compacted ${duration(ago)} ago`;
  return tile("History", size(history.bytes), "", db && compacted, !history.complete && "Any from before the proxy's scan is unattributed");
}

export function databaseTile({database: db, brake}) {
  if (!db) return tile("etcd database", "–", "", "etcd does not report its size");
  const title = db.members.length > 1 ? `etcd database on ${db.member}` : "etcd database";
  const inUse = `${size(db.in_use_bytes)} in use: ${size(db.contents.overhead_bytes)} is overhead, ${size(db.contents.unexplained_bytes)} unexplained`;
  if (!db.quota_bytes) return tile(title, size(db.bytes), "", inUse);
  const part = db.bytes / db.quota_bytes;
  const element = tile(title, size(db.bytes), `of ${size(db.quota_bytes)}`, bar(part), inUse, `Brake in ${brake.mode} mode`);
  if (part >= 0.8 || brake.tight) element.classList.add(part >= 1 ? "exceeded" : "warning");
  return element;
}

function alarmNotice(alarm) {
  const remedy = alarm === "NOSPACE" ? "space is freed: see quotaproxy reclaim" : "the cause is gone and etcdctl alarm disarm is run";
  return `etcd has raised its ${alarm} alarm, and refuses every put until ${remedy}.`;
}

export function databaseNotices({database: db, brake}) {
  const hard = brake.mode === "hard";
  const until = brake.fragmented ? "it is defragmented" : "it is compacted or keys are deleted";
  return [
    ...(db?.alarms ?? []).map(alarmNotice),
    brake.tight && `etcd is tight, with ${size(brake.room_bytes)} of room: heavy groups ${hard ? "are" : "would be"} held back until ${until}.`,
    hard && brake.problem && `The brake is not working: ${brake.problem}.`,
    ...(db?.members ?? []).filter((m) => m.old).map((m) => `Member ${m.name} does not answer, so its figures are old or missing.`),
  ];
}
