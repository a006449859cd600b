// A grid of any number of rows. Only those in sight are elements; the scroll bar stands for the rest.
import { h, patch } from "../lib/dom.js";

/** @import { Child } from "../lib/dom.js" */

// As in figures.css.
const rowHeight = 30;
// Firefox lays out nothing taller than about 17 million pixels, so a pixel may stand for more than its share of a row.
const maxHeight = 8_000_000;

/**
 * @typedef {object} GridSource
 * @property {() => number} total
 * @property {() => Child} head The cells of the heading.
 * @property {(index: number) => {key: string, cells: Child, fresh: boolean} | undefined} row Undefined until it is loaded.
 * @property {(first: number, count: number) => void} moved Is told which rows are in sight.
 * @property {(index: number) => void} open
 */

/**
 * @param {string} label
 * @param {GridSource} source
 * @param {AbortSignal} signal
 */
export function createGrid(label, source, signal) {
  let first = 0;
  let current = 0;
  let placedAt = 0;
  const table = h("table", { role: "presentation" });
  const track = h("div", {}, table);
  const element = h("div", { class: "grid", role: "grid", tabindex: 0, "aria-label": label, onscroll, onkeydown }, track);

  const inSight = () => Math.max(1, Math.floor(element.clientHeight / rowHeight) - 1);
  const lastFirst = () => Math.max(0, source.total() - inSight());
  const travel = () => Math.min(lastFirst() * rowHeight, maxHeight);

  function onscroll() {
    if (element.scrollTop === placedAt) return;
    placedAt = element.scrollTop;
    first = Math.round((lastFirst() * placedAt) / Math.max(1, travel()));
    current = Math.min(Math.max(current, first), first + inSight() - 1);
    draw();
  }

  /** @param {number} index */
  function goTo(index) {
    current = Math.max(0, Math.min(index, source.total() - 1));
    first = Math.max(Math.min(first, current), current - inSight() + 1);
    draw();
    element.scrollTop = (travel() * first) / Math.max(1, lastFirst());
    placedAt = element.scrollTop;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.target !== element) return;
    /** @type {Record<string, number>} */
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: inSight(), PageUp: -inSight(), End: Infinity, Home: -Infinity };
    if (event.key in steps) goTo(current + steps[event.key]);
    else if (event.key === "Enter") source.open(current);
    else return;
    event.preventDefault();
  }

  /** @param {number} index */
  function drawRow(index) {
    const row = source.row(index);
    return h("tr", {
      role: "row", id: `row-${index}`, "data-key": row?.key, "aria-rowindex": index + 2, "aria-selected": String(index === current),
      class: row ? row.fresh && "fresh" : "awaited", onclick: () => (goTo(index), source.open(index)),
    }, row?.cells ?? h("td", { role: "gridcell", colspan: 100 }));
  }

  function draw() {
    first = Math.min(first, lastFirst());
    const count = Math.min(inSight(), source.total() - first);
    track.style.height = `${element.clientHeight + travel()}px`;
    element.setAttribute("aria-rowcount", String(source.total() + 1));
    element.setAttribute("aria-activedescendant", `row-${current}`);
    patch(table, [
      h("thead", {}, h("tr", { role: "row", "aria-rowindex": 1 }, source.head())),
      h("tbody", {}, Array.from({ length: count }, (_, i) => drawRow(first + i))),
    ]);
    source.moved(first, inSight());
  }

  const resizes = new ResizeObserver(() => requestAnimationFrame(() => goTo(current)));
  resizes.observe(element);
  signal.addEventListener("abort", () => resizes.disconnect());
  return { element, draw, goTo };
}
