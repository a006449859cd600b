// The rows of one query. Only a window around those in sight is ever fetched, and it is fetched again to stay live.
import { call, callForRecords, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { brief, clock } from "../lib/format.js";
import { createGrid } from "../parts/grid.js";
import { live } from "../parts/live.js";
import { briefKey, briefValue, openRecord } from "../parts/record.js";
import { button, empty } from "../parts/widgets.js";

/** @import { Row } from "../lib/types.js" */

const margin = 30;
const maxFields = 24;

/** @param {Row} row */
const placeOf = (row) => `${row.partition} ${row.offset}`;

/**
 * The fields of a row whose value is a JSON object. A number that has kept its digits has no prototype.
 * @param {Row} row
 */
function fieldsOf({ value }) {
  return value && Object.getPrototypeOf(value) === Object.prototype ? new Map(Object.entries(value)) : undefined;
}

/** @param {number} characters */
const widthFor = (characters) => 32 + 8 * Math.min(Math.max(characters, 5), 40);

/** @param {string} name */
const pathTo = (name) => (/^[A-Za-z_]\w*$/.test(name) ? `/${name}` : `/"${name.replaceAll('"', '""')}"`);

/**
 * @param {string} table
 * @param {{filter: string, order_by: string}} asked
 * @param {AbortSignal} signal
 * @param {object} page
 * @param {boolean} page.restricted Whether a filter in the config hides the table's size.
 * @param {() => number} page.size The table's rows, before any filter.
 * @param {(expression: string) => void} page.sort
 * @param {(first: number, last: number, total: number) => void} page.tell
 */
export function createRows(table, asked, signal, { restricted, size, sort, tell }) {
  const filtered = restricted || asked.filter.trim() !== "";
  let loaded = { offset: 0, limit: 0, rows: /** @type {Row[]} */ ([]), fresh: new Set() };
  let requested = { offset: 0, limit: 0 };
  let wanted = { first: 0, count: 0 };
  let matching = 0;
  // Columns and their lengths only grow, so that the grid holds still.
  /** @type {Map<string, number>} */
  const fields = new Map();
  const longest = { key: 0, bareValue: -1 };
  const notice = h("div", { class: "notice" }, empty("Loading…"));
  const rowAt = (/** @type {number} */ index) => loaded.rows[index - loaded.offset];

  function total() {
    const [end, counted] = [loaded.offset + loaded.rows.length, filtered ? matching : size()];
    if (loaded.rows.length === loaded.limit) return Math.max(end, counted);
    return loaded.rows.length > 0 ? end : Math.min(end, counted); // a short window has seen the end
  }

  /** @param {Row} row */
  function makeRoomFor(row) {
    const own = fieldsOf(row);
    longest.key = Math.max(longest.key, briefKey(row).length);
    if (!own) longest.bareValue = Math.max(longest.bareValue, briefValue(row).length);
    for (const [name, value] of own ?? []) {
      if (fields.has(name) || fields.size < maxFields) fields.set(name, Math.max(fields.get(name) ?? name.length, brief(value).length));
    }
  }

  /** @param {[name: string, length: number]} field */
  function sortingHeader([name, length]) {
    const ascending = pathTo(name);
    const order = asked.order_by === ascending ? "ascending" : asked.order_by === `${ascending} DESC` && "descending";
    const next = order === "ascending" ? `${ascending} DESC` : order ? "" : ascending;
    return h("th", { role: "columnheader", "aria-sort": order, width: widthFor(length) },
      button(brief(name), () => sort(next), { title: `Order by ${ascending}` }));
  }

  /** @param {Row} row */
  function cells(row) {
    const own = fieldsOf(row);
    const cell = (/** @type {string} */ text, look = "") => h("td", { role: "gridcell", class: look }, text);
    return [
      cell(briefKey(row), "key"),
      [...fields.keys()].map((name) => cell(brief(own?.get(name)), typeof own?.get(name) === "string" ? "" : "literal")),
      longest.bareValue >= 0 && cell(own ? "" : briefValue(row)),
      cell(clock(row.timestamp), "time"),
    ];
  }

  /** @type {(title: string, length: number, look?: string) => HTMLElement} */
  const header = (title, length, look) => h("th", { role: "columnheader", class: look, width: widthFor(length) }, title);
  const grid = createGrid(`Rows of ${table}`, {
    total,
    head: () => [
      header("Key", longest.key), [...fields].map(sortingHeader), longest.bareValue >= 0 && header("Value", longest.bareValue), header("Written", 16, "time"),
    ],
    row(index) {
      const row = rowAt(index);
      return row && { key: placeOf(row), cells: cells(row), fresh: loaded.fresh.has(row) };
    },
    moved(first, count) {
      const changed = first !== wanted.first || count !== wanted.count;
      wanted = { first, count };
      tell(first + 1, Math.min(first + count, total()), total());
      if (changed && (first < requested.offset || first + count > requested.offset + requested.limit)) feed.refresh();
    },
    open: (index) => rowAt(index) && openRecord(`A row of ${table}`, rowAt(index)),
  }, signal);

  const feed = live(signal, 1000, async () => {
    const range = { offset: Math.max(0, wanted.first - margin), limit: wanted.count + 2 * margin };
    requested = range;
    /** @type {Row[]} */
    const rows = (await callForRecords("GET", path`v1/sow/${table}`, { signal, query: { ...asked, ...range, consistency: "local" } })).records;
    const before = new Set(loaded.rows.map(placeOf));
    const unmoved = range.offset === loaded.offset && range.limit === loaded.limit;
    loaded = { ...range, rows, fresh: new Set(rows.filter((row) => unmoved && !before.has(placeOf(row)))) };
    rows.forEach(makeRoomFor);
    patch(notice, total() === 0 && empty(filtered ? "No row matches." : "The table has no rows."));
    grid.draw();
  });
  const counter = filtered && live(signal, 2000, async () => {
    matching = (await call("GET", path`v1/sow/${table}/count`, { signal, query: { filter: asked.filter, consistency: "local" } })).count;
    grid.draw();
  });
  return [feed.trouble, ...(counter ? [counter.trouble] : []), grid.element, notice];
}
