// A line plot of the last minutes, as this tab has seen them.
import { h, patch, svg } from "../lib/dom.js";
import { clock } from "../lib/format.js";

const minSpan = 30_000;
const maxSpan = 600_000;
// Readings that are further apart, as when the tab was hidden, are not joined.
const maxGap = 20_000;
const size = 1000;

/** @typedef {{at: number, values: (number | null)[]}} Reading */

/**
 * Fits an axis to the highest value. levels go from top to bottom, and height is from 0 to 1.
 * @typedef {(highest: number) => {levels: number[], height: (value: number) => number}} Scale
 */

/**
 * @param {number} leastTop Keeps noise from filling the plot.
 * @returns {Scale}
 */
export const linear = (leastTop) => (highest) => {
  const value = Math.max(leastTop, highest);
  const power = 10 ** Math.floor(Math.log10(value));
  const top = power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
  return { levels: [top, top / 2, 0], height: (each) => each / top };
};

/**
 * For seconds, where one slow request must not flatten all the rest.
 * @type {Scale}
 */
export function logarithmic(highest) {
  const top = Math.ceil(Math.log10(Math.max(highest, 0.01)));
  const decades = 2 * Math.ceil((top + 4) / 2);
  return {
    levels: [top, top - decades / 2, top - decades].map((power) => 10 ** power),
    height: (each) => Math.max(0, 1 - (top - Math.log10(each)) / decades),
  };
}

/**
 * @param {Reading[]} readings
 * @param {number} series
 * @returns {[at: number, value: number][][]}
 */
function unbrokenRuns(readings, series) {
  /** @type {[number, number][][]} */
  const runs = [];
  let last = -Infinity;
  for (const { at, values } of readings) {
    const value = values[series];
    if (value === null) continue;
    if (at - last > maxGap) runs.push([]);
    runs[runs.length - 1].push([at, value]);
    last = at;
  }
  return runs;
}

/**
 * @param {string} title
 * @param {string[]} names One for each line.
 * @param {(value: number) => string} format
 * @param {Scale} scale
 */
export function createPlot(title, names, format, scale) {
  /** @type {Reading[]} */
  let readings = [];
  /** @type {number | null} Where the pointer is, from 0 to 1. */
  let pointer = null;
  const legend = h("div", { class: "legend" });
  const levels = h("div", { class: "levels" });
  const times = h("div", { class: "times" });
  const lines = svg("svg", {
    viewBox: `0 0 ${size} ${size}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time`,
    onpointermove: (/** @type {PointerEvent} */ event) => {
      const { left, width } = lines.getBoundingClientRect();
      pointer = (event.clientX - left) / width;
      draw();
    },
    onpointerleave: () => ((pointer = null), draw()),
  });

  function draw() {
    const end = readings.at(-1)?.at ?? Date.now();
    const span = Math.max(minSpan, end - (readings[0]?.at ?? end));
    const axis = scale(Math.max(0, ...readings.flatMap(({ values }) => values.map((value) => value ?? 0))));
    const x = (/** @type {number} */ at) => (size * (1 - (end - at) / span)).toFixed(1);
    const pointedAt = end - span * (1 - (pointer ?? 1));
    const shown = readings.find(({ at }) => at >= pointedAt);
    patch(legend, [pointer !== null && shown && h("time", {}, clock(shown.at)), names.map((name, i) => {
      const value = shown?.values[i] ?? null;
      return h("span", { class: `series-${i}` }, `${name} `, h("strong", {}, value === null ? "–" : format(value)));
    })]);
    patch(levels, axis.levels.map((level) => h("span", {}, level && format(level))));
    patch(times, [end - span, end - span / 2, end].map((at) => h("span", {}, clock(at))));
    patch(lines, [
      svg("path", { class: "rule", d: `M0 0H${size}M0 ${size / 2}H${size}M0 ${size}H${size}` }),
      names.map((_, i) => svg("g", { class: `series-${i}` }, unbrokenRuns(readings, i).map((run) => {
        const line = `M${run.map(([at, value]) => `${x(at)} ${(size * (1 - axis.height(value))).toFixed(1)}`).join("L")}h0`;
        return [svg("path", { class: "area", d: `${line}V${size}H${x(run[0][0])}Z` }), svg("path", { class: "line", d: line })];
      }))),
      pointer !== null && shown && svg("path", { class: "cursor", d: `M${x(shown.at)} 0V${size}` }),
    ]);
  }

  draw();
  return {
    element: h("section", { class: "card plot" },
      h("header", {}, h("h2", {}, title), legend), h("div", { class: "frame" }, levels, lines, times)),
    /** @param {(number | null)[]} values */
    add(...values) {
      const at = Date.now();
      readings = [...readings.filter((reading) => at - reading.at <= maxSpan), { at, values }];
      draw();
    },
  };
}
