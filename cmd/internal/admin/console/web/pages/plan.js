// How the proxy answers the grid's query.
import { call, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { badge } from "../parts/widgets.js";

/** @import { Plan } from "../lib/types.js" */

// About what the grid asks for, since a limit may decide between an index and a scan.
const limit = 80;

/** @param {Plan} plan */
const describe = ({ access, index, sorts, summary }) => [
  badge(access, access === "scan" ? "plain" : "good"),
  index && h("code", {}, index),
  sorts && badge("sort"),
  h("span", { class: "muted", title: summary }, summary),
];

/**
 * The plan is asked for again and again, since it changes when an index has been built.
 * @param {string} table
 * @param {{filter: string, order_by: string}} asked
 * @param {AbortSignal} signal
 */
export function createPlan(table, asked, signal) {
  const element = h("section", { class: "plan badges", role: "group", "aria-label": "Query plan" });
  poll(signal, 3000, async () => {
    const { plans } = await call("GET", path`v1/sow/${table}`, { signal, query: { ...asked, limit, explain: "true", consistency: "local" } });
    patch(element, describe(plans[0]));
  }, (error) => error && patch(element, [])); // the grid says what is wrong
  return element;
}
