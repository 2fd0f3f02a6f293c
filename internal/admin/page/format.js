// Figures as text.

export const count = new Intl.NumberFormat("en-US").format;
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  // From 1023.5 up, rounding would print "1024 KiB".
  for (; bytes >= 1023.5; unit++) bytes /= 1024;
  return `${Number(bytes.toFixed(bytes < 100 ? 1 : 0))} ${units[unit]}`;
}

export const change = (bytes) => `${bytes > 0 ? "+" : "−"}${size(Math.abs(bytes))}`;

export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.ceil(seconds * 1000)} ms`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

// Rounded down, so that only what is full reads 100%.
export function percent(part) {
  if (part >= 10) return ">999%";
  return part > 0 && part < 0.01 ? "<1%" : `${Math.floor(part * 100 + 1e-9)}%`;
}

// -1 with no limit. A limit of 0 is full from the start.
export function fraction(used, limit) {
  if (limit === null) return -1;
  return used === limit ? 1 : used / limit;
}
