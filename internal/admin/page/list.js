// The list of groups. All are searched and sorted, but only one page of them is
// in the document, which is what keeps 10,000 quick.

import {byAttention, columnSets, columns, sorted} from "./columns.js";
import {attributed, byId, el, keyed, show} from "./dom.js";
import {count, plural} from "./format.js";
import {choose, hasSheet, linkTo, onChange, view} from "./link.js";
import {lookUp, search} from "./search.js";

const pageSize = 100;
const table = byId("groups");
const box = byId("search");

const states = new Map([
  ["", () => true],
  ["refused", (g) => g.lately === "refused"],
  ["warned", (g) => g.lately === "warned"],
  ["waiting", (g) => g.queued > 0],
  ["exceeded", (g) => g.state === "exceeded"],
  ["warning", (g) => g.state === "warning"],
  ["ok", (g) => g.state === "ok" && !g.troubled && !g.heavy],
]);

let usage;
let listed = [];

// A link may hold anything, so each choice has a fallback.
// A proxy that only watches sees no calls.
const setId = () => view.columns === "load" && !usage.watch_only ? "load" : "space";
const sortId = () => columnSets[setId()].includes(view.sort) ? view.sort : {load: "requests"}[setId()];
const stateId = () => states.has(view.state) ? view.state : "";
const pageNumber = () => Math.max(1, Math.min(parseInt(view.page) || 1, Math.ceil(listed.length / pageSize)));

function heading(id) {
  const {title, hint, ascending = false, className = "number"} = columns[id];
  const direction = ascending === Boolean(view.reversed) ? "descending" : "ascending";
  const button = attributed(el("button", "", typeof title === "string" ? title : title(usage)), {title: hint});
  return keyed(id, attributed(el("th", className, button), {"data-sort": id, "aria-sort": id === sortId() ? direction : undefined}));
}

function row(g, ids) {
  const cells = ids.map((id) => attributed(el("td", columns[id].className ?? "number", ...columns[id].cell(g, usage)), {"data-column": id}));
  return keyed(g.name, el("tr", g.lately, ...cells));
}

function whyEmpty(pending) {
  if (pending) return "Searching…";
  if (view.search || stateId()) return "No group matches.";
  if (usage.limits.rules.length === 0) return "There are no rules yet. Add one under quotas, or run quotaproxy scan --suggest.";
  return usage.total.keys ? "No key matches a rule yet. A group appears with its first key." : "etcd holds no keys yet. A group appears with its first key.";
}

function draw() {
  if (box.value !== view.search) box.value = view.search;
  if (!usage) return;
  const {found, pending, problem} = search(usage);
  for (const button of byId("states").children) {
    button.setAttribute("aria-pressed", button.dataset.state === stateId());
    const n = found.filter(states.get(button.dataset.state)).length;
    show(button.lastElementChild, count(n));
    // The rarer states take room in the toolbar only when there are any.
    const rare = ["waiting", usage.watch_only ? "refused" : "warned"].includes(button.dataset.state);
    button.hidden = rare && n === 0 && button.dataset.state !== stateId() && button !== document.activeElement;
  }
  byId("columns").hidden = Boolean(usage.watch_only);
  for (const button of byId("columns").children) button.setAttribute("aria-pressed", button.dataset.columns === setId());
  show(byId("warned-label"), usage.watch_only ? "Would be refused" : "Warned");

  const spanning = setId() === "load" && !view.search && !stateId() ? [usage.spanning] : [];
  listed = sorted(found.filter(states.get(stateId())).concat(spanning), columns[sortId()] ?? byAttention, sortId() && view.reversed);
  const first = (pageNumber() - 1) * pageSize;
  const page = listed.slice(first, first + pageSize);
  const ids = columnSets[setId()].filter((id) => id !== "mode" || !usage.watch_only);
  const focused = table.contains(document.activeElement);
  show(table.tHead, el("tr", "", ...ids.map(heading)));
  show(table.tBodies[0], ...page.map((g) => row(g, ids)));
  // If the row with the focus has left the page, the keyboard goes on from the table.
  if (focused && !table.contains(document.activeElement)) table.focus({preventScroll: true});

  show(byId("count"), page.length ? `${count(first + 1)}–${count(first + page.length)} of ${plural(listed.length, spanning.length ? "row" : "group")}` : whyEmpty(pending),
    problem && ` (Only names were searched: ${problem})`);
  // A button that is really disabled would drop the focus.
  byId("previous").ariaDisabled = first === 0;
  byId("next").ariaDisabled = first + page.length === listed.length;
  byId("order").hidden = Boolean(sortId()) || listed.length < 2;
  byId("previous").hidden = byId("next").hidden = listed.length <= pageSize;
  if (!pending) openEntered();
}

// Enter takes effect once its text has been looked up, whichever lookup answers first.
let entered;

function openEntered() {
  const only = entered === view.search && (listed.length === 1 ? listed[0] : listed.find((g) => g.name === entered));
  entered = undefined;
  if (only) location.hash = linkTo({group: only.name});
}

const searchKeys = () => lookUp().then(draw);

export function showList(latestUsage) {
  usage = latestUsage;
  draw();
  if (view.search) searchKeys();
}

function turnPage(button, step) {
  if (button.ariaDisabled === "true") return;
  choose({page: String(pageNumber() + step)});
  box.scrollIntoView({block: "center"});
}

onChange((changed) => {
  if (changed.has("search")) searchKeys();
  draw();
});
table.tHead.addEventListener("click", ({target}) => {
  const sort = target.closest("th")?.dataset.sort;
  if (!sort) return;
  // A third click leads back to the first order.
  const again = sort === sortId();
  choose({sort: again && view.reversed ? "" : sort, reversed: again && !view.reversed ? "true" : "", page: "1"});
});
for (const button of byId("states").children) {
  button.addEventListener("click", () => choose({state: button.dataset.state, page: "1"}));
}
for (const button of byId("columns").children) {
  button.addEventListener("click", () => choose({columns: button.dataset.columns, sort: "", reversed: "", page: "1"}));
}
box.addEventListener("input", () => choose({search: box.value, page: "1"}));
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  entered = view.search;
  draw();
});
byId("previous").addEventListener("click", ({target}) => turnPage(target, -1));
byId("next").addEventListener("click", ({target}) => turnPage(target, 1));
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== box && !hasSheet(view)) {
    event.preventDefault();
    box.focus();
  }
});
draw();
