// Numbers, times and values as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export const count = (value) => (value === null || value === undefined ? "–" : whole.format(value));

/** @param {number} value */
export const short = (value) => compact.format(value);

/**
 * @param {number} value
 * @param {string} noun One whose plural ends in s.
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${threeDigits.format(value / 1000 ** power)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${threeDigits.format(seconds * 1000)} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${count(seconds)} s`;
  if (seconds < 2 * 3600) return `${count(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${count(seconds / 3600)} h` : `${count(seconds / 86400)} days`;
}

/** @param {string} time */
export const age = (time) => duration(Math.max(0, Math.round((Date.now() - Date.parse(time)) / 1000)));

/**
 * In the browser's zone, with the date unless it is today.
 * @param {string | number} time
 */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? date.toLocaleTimeString("sv") : date.toLocaleString("sv"); // Swedish has ISO's order
}

/**
 * @param {string} text
 * @param {number} most
 */
export const cut = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/**
 * A record's value, or one field of it, on one line.
 * @param {unknown} value
 */
export const brief = (value) => cut(typeof value === "string" ? value : (JSON.stringify(value) ?? ""), 200);

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/**
 * Writes 0, 1, 2, 5 as "0–2, 5".
 * @param {number[]} numbers
 */
export function ranges(numbers) {
  const all = new Set(numbers);
  return [...all].filter((first) => !all.has(first - 1)).sort((a, b) => a - b).map((first) => {
    let last = first;
    while (all.has(last + 1)) last++;
    return first === last ? first : `${first}–${last}`;
  }).join(", ");
}
