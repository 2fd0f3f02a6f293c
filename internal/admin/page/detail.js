// The sheet for one group, opened by #group=NAME. An empty name means all keys.

import {bar, byId, count, duration, el, fraction, get, percent, plural, size, tile} from "./view.js";

const dialog = byId("detail");
let loading = new AbortController();

function limitTile(title, used, limit, format, state, note) {
  if (limit === null) return tile(title, format(used), "", "No limit");
  const part = fraction(used, limit);
  const element = tile(title, format(used), `of ${format(limit)}`, bar(part), `${percent(part)} used`, note);
  if (state) element.classList.add(state);
  return element;
}

function tiles(group) {
  const bytesNearer = fraction(group.bytes, group.max_bytes) >= fraction(group.keys, group.max_keys);
  const reserve = group.reserve_bytes > 0 && `Reserve: ${size(group.reserve_used_bytes)} of ${size(group.reserve_bytes)}`;
  const rate = group.max_write_rate;
  return el("div", "tiles",
    limitTile("Size", group.bytes, group.max_bytes, size, bytesNearer && group.state, reserve),
    limitTile("Keys", group.keys, group.max_keys, count, !bytesNearer && group.state),
    tile("History", size(group.history_bytes), "", group.heavy && "Heavy: it weighs more than etcd has room for",
      group.paced && `${count(group.paced)} writes paced`),
    tile("Written since start", size(group.written_bytes), "",
      rate && `Budget: ${size(rate.bytes)} per ${duration(rate.per_seconds)}`,
      `${count(group.rejected)} refused, ${count(group.warned)} warned`,
      ...Object.entries(group.by_limit ?? {}).map(([limit, n]) => `${count(n.rejected + n.warned)} by ${limit}`)));
}

// A key may be a megabyte long.
const cut = (name) => name.length > 512 ? `${name.slice(0, 256)}…${name.slice(-128)}` : name;

// Each row is [name, weight, ...figures]; the bar compares weights.
function section(id, title, headings, rows, whenEmpty) {
  const card = el("section", "card", el("h3", "", title));
  card.id = id;
  if (rows.length === 0) {
    card.append(el("p", "quiet", whenEmpty));
    return card;
  }
  const most = Math.max(1, ...rows.map((row) => row[1]));
  const [first, ...others] = headings;
  card.append(el("table", "",
    el("thead", "", el("tr", "", el("th", "", first), el("th", "wide"), ...others.map((text) => el("th", "number", text)))),
    el("tbody", "", ...rows.map(([name, weight, ...figures]) =>
      el("tr", "", el("td", "name", cut(name)), el("td", "", bar(weight / most)), ...figures.map((text) => el("td", "number", text)))))));
  return card;
}

async function load(name, signal) {
  const body = byId("detail-body");
  const pending = el("p", "quiet", "Loading…");
  body.replaceChildren(pending);
  try {
    if (name) {
      const usage = await get("usage", {group: name}, signal);
      const group = usage.groups.concat(usage.empty_groups ?? [], usage.pseudo_groups ?? []).find((g) => g.name === name);
      if (!group) throw new Error("This group holds no keys.");
      const resources = group.resources ?? [];
      const mode = group.mode === "hard" ? "Hard mode: writes that do not fit are refused." : "Warn mode: writes that do not fit are counted, and pass.";
      const about = group.limit_source ? `${mode} Limits come from the ${group.limit_source}.` : "These keys are in no group. Only the brake limits them.";
      pending.before(el("p", "quiet", about), tiles(group));
      if (resources.length > 0) {
        pending.before(section("resources", plural(resources.length, "resource"), ["Resource", "Keys", "Size"],
          resources.map((r) => [r.name, r.bytes, count(r.keys), size(r.bytes)])));
      }
    }
    const {largest, hottest} = await get("top", {group: name}, signal);
    pending.replaceWith(
      section("largest", "Largest keys", ["Key", "Size"], largest.map((k) => [k.key, k.bytes, size(k.bytes)]), "No keys."),
      section("hottest", "Most rewritten keys", ["Key", "Writes", "Written"],
        hottest.map((k) => [k.key, k.written_bytes, count(k.writes), size(k.written_bytes)]), "No key has been rewritten since the proxy started."));
  } catch (error) {
    if (!signal.aborted) pending.replaceWith(el("p", "notice", error.message));
  }
}

function follow() {
  const name = new URLSearchParams(location.hash.slice(1)).get("group");
  loading.abort();
  if (name === null) {
    dialog.close();
    return;
  }
  loading = new AbortController();
  byId("detail-name").textContent = cut(name) || "All keys";
  if (!dialog.open) dialog.showModal();
  load(name, loading.signal);
}

export const detailLink = (name) => `#${new URLSearchParams({group: name})}`;

addEventListener("hashchange", follow);
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  loading.abort();
  history.replaceState(null, "", location.pathname + location.search);
});
follow();
