// Fetching, formatting and the elements that the list and the detail share.

export const byId = (id) => document.getElementById(id);

export async function get(route, query, signal) {
  const response = await fetch(`api/v1/${route}?${new URLSearchParams(query)}`, {signal});
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.error ?? `HTTP ${response.status}`);
  }
  return response.json();
}

// Strings among the children become text, never markup.
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

export const quiet = (text) => el("span", "quiet", text);
export const count = new Intl.NumberFormat("en-US").format;
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; bytes >= 1024; unit++) bytes /= 1024;
  return `${Number(bytes.toFixed(bytes < 100 ? 1 : 0))} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

// Rounded down, so that only what is full reads 100%.
export const percent = (fraction) => fraction >= 10 ? ">999%" : `${Math.floor(fraction * 100 + 1e-9)}%`;

// -1 with no limit. A limit of 0 is full from the start.
export function fraction(used, limit) {
  if (limit === null) return -1;
  return used === limit ? 1 : used / limit;
}

export function bar(part) {
  const fill = el("span", "");
  fill.style.width = `${Math.min(part, 1) * 100}%`;
  return el("span", "bar", fill);
}

export function tile(title, value, suffix, ...rest) {
  const lines = rest.filter(Boolean).map((line) => typeof line === "string" ? el("p", "quiet", line) : line);
  return el("div", "tile", el("h3", "", title), el("p", "", el("strong", "", value), quiet(suffix && ` ${suffix}`)), ...lines);
}
