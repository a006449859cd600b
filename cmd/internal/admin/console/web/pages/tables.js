import { addressOf } from "../lib/address.js";
import { ApiError, call, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count, short } from "../lib/format.js";
import { createExpressionBox } from "../parts/expression.js";
import { live } from "../parts/live.js";
import { badge, banner, describeFailure, empty, form, heading, muted } from "../parts/widgets.js";
import { createPlan } from "./plan.js";
import { createRows } from "./rows.js";

/** @import { Table, View } from "../lib/types.js" */

/** @param {View} view */
export function showTables(view) {
  const { root, signal } = view;
  const [picker, about] = [h("nav", { class: "picker", "aria-label": "Tables" }), h("div", { class: "badges" })];
  const pane = h("section", { class: "card browser" });
  /** @type {ReturnType<typeof browse> | undefined} */
  let browser;
  let { name } = view;
  const { trouble } = live(signal, 1000, async () => {
    /** @type {Table[]} */
    const tables = (await call("GET", "v1/sow", { signal })).tables;
    name ||= tables[0]?.name;
    if (!name) return patch(pane, empty("There is no table. Define some under ", h("code", {}, "sow"), " in the config."));
    const table = tables.find((candidate) => candidate.name === name);
    browser ??= browse({ ...view, name }, pane, table?.restricted ?? false);
    browser.setSize(table?.rows ?? 0);
    patch(about, table && describe(table));
    patch(picker, tables.map((each) => h("a", { href: addressOf("tables", each.name), "data-key": each.name, "aria-current": each === table && "true" },
      h("span", {}, each.name), each.state === "ready" && !each.reason ? muted(each.rows === undefined ? "filtered" : short(each.rows)) : stateBadge(each))));
  });
  root.append(heading("Tables", about), trouble, h("div", { class: "tables" }, picker, pane));
}

/** @param {Table} table */
const stateBadge = ({ state, reason }) =>
  state === "ready" ? badge(reason ? "behind" : state, reason ? "warn" : "good") : badge(state.replace("_", " "), state === "loading" ? "warn" : "bad");

/** @param {Table} table */
function describe(table) {
  const origin = table.source ? `${table.kind === "view" ? "a view of" : "made from"} ${table.source}` : table.kind === "in_place" && "a compacted topic";
  const held = [table.storage === "disk" && "on disk", table.memory_bytes === undefined ? "filtered for you" : `${bytes(table.memory_bytes)} in memory`];
  return [
    stateBadge(table), muted([table.name, origin, ...held, table.reason].filter(Boolean).join(" · ")),
    (table.indexes ?? []).map((index) =>
      index.state === "ready" ? badge(`index ${index.expression} · ${bytes(index.bytes)}`) : badge(`index ${index.expression} · ${index.state}`, "warn")),
  ];
}

/**
 * Fills the pane with one table's query boxes and rows.
 * @param {View} view
 * @param {HTMLElement} pane
 * @param {boolean} restricted
 */
function browse({ signal, name, query }, pane, restricted) {
  const filter = createExpressionBox("Filter", "filter", "/status = 'open' AND /qty > 10", query.get("filter") ?? "");
  const order = createExpressionBox("Order by", "order_by", "/qty DESC", query.get("order_by") ?? "");
  const [failure, place, tally] = [h("div"), h("div", { class: "rows" }), h("footer", { class: "muted" })];
  let shown = new AbortController();
  let size = 0;
  let attempts = 0;

  async function apply() {
    const asked = { filter: filter.input.value, order_by: order.input.value };
    const attempt = ++attempts;
    // A query for no rows only checks the syntax, so a mistake leaves the last rows in place.
    const check = async () => call("GET", path`v1/sow/${name}`, { signal, query: { ...asked, limit: 0, consistency: "local" } });
    const error = await check().then(() => undefined, (/** @type {unknown} */ refusal) => refusal);
    if (signal.aborted || attempt !== attempts) return;
    const mistake = error instanceof ApiError && error.status === 400 ? error : undefined;
    const box = [filter, order].find((each) => each.name === mistake?.parameter);
    filter.clear();
    order.clear();
    patch(failure, mistake && !box && banner("bad", describeFailure(mistake)));
    place.classList.toggle("stale", Boolean(mistake));
    if (mistake) return box?.pointAt(mistake.column ?? 1, mistake.message);
    history.replaceState(null, "", addressOf("tables", name, asked));
    shown.abort();
    shown = new AbortController();
    const sorting = place.contains(document.activeElement);
    const untilReplaced = AbortSignal.any([signal, shown.signal]);
    place.replaceChildren(createPlan(name, asked, untilReplaced), ...createRows(name, asked, untilReplaced, {
      restricted,
      size: () => size,
      sort: (expression) => ((order.input.value = expression), apply()),
      tell: (first, last, total) => patch(tally, total > 0 && `Rows ${count(first)}–${count(last)} of ${count(total)}`),
    }));
    if (sorting) /** @type {HTMLElement | null} */ (place.querySelector(".grid"))?.focus();
  }

  pane.replaceChildren(
    form([filter.element, order.element, h("button", { class: "solid" }, "Apply")], apply, { class: "query" }),
    filter.mistake, order.mistake, failure, place, tally);
  void apply();
  return { setSize: (/** @type {number} */ rows) => void (size = rows) };
}
