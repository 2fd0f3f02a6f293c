// What the reader has chosen. It lives in the link, after the "#", so that it
// survives a reload and can be sent to someone.

const defaults = {search: "", state: "", columns: "space", sort: "", reversed: "", since: "", page: "1"};

// Either of these opens the sheet: "group" for a name, or for all keys if it is empty.
const noSheet = {group: undefined, rules: undefined};

const periods = [...document.querySelector(".period").options].map((option) => option.value);

function parse(url) {
  const query = new URLSearchParams(new URL(url).hash.slice(1));
  if (!periods.includes(query.get("since"))) query.delete("since");
  return Object.fromEntries(Object.entries({...defaults, ...noSheet}).map(([name, value]) => [name, query.get(name) ?? value]));
}

function spell(choices) {
  const chosen = Object.entries(choices).filter(([name, value]) => value !== defaults[name]);
  return `#${new URLSearchParams(chosen).toString().replaceAll("%2F", "/")}`;
}

export const view = parse(location.href);
// Until a period is chosen, load is about now, and space about the day.
export const period = () => view.since || (view.columns === "load" ? "5m" : "24h");
export const hasSheet = (choices) => choices.group !== undefined || choices.rules !== undefined;
export const linkTo = (changes) => spell({...view, ...noSheet, ...changes});

const listeners = [];

// OnChange calls listener, with the names of what changed, whenever the view does.
export const onChange = (listener) => listeners.push(listener);

function adopt(next) {
  const changed = new Set(Object.keys(next).filter((name) => next[name] !== view[name]));
  Object.assign(view, next);
  for (const listener of listeners) listener(changed);
}

// Choose changes the view without adding a step to the browser's history.
export function choose(changes) {
  const next = {...view, ...changes};
  history.replaceState(history.state, "", location.pathname + location.search + spell(next).replace(/^#$/, ""));
  adopt(next);
}

// Opening a sheet is a step, so that Back closes it. Closing it any other way must
// undo that step, or Back would lead from the list to the same list. So each entry
// of the history records how many steps above the list it is; 0 means that there
// is no list beneath it, as when a link led straight to the sheet.
let depth = history.state?.depth ?? 0;

export function leaveSheet() {
  if (depth === 0) return choose(noSheet);
  const {since} = view; // the sheet can change it
  addEventListener("popstate", () => choose({since}), {once: true});
  history.go(-depth);
}

// Not "hashchange", which waits in a queue: a click can overtake it, and a step would then be missed.
addEventListener("popstate", () => {
  const next = parse(location.href);
  const overList = hasSheet(next) && spell({...next, ...noSheet}) === linkTo({}) && (depth > 0 || !hasSheet(view));
  depth = history.state?.depth ?? (overList ? depth + 1 : 0);
  history.replaceState({depth}, "");
  adopt(next);
});
