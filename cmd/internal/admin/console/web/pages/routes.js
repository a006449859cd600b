import { call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { age, count, sum } from "../lib/format.js";
import { live } from "../parts/live.js";
import { badge, banner, card, empty, heading, list, muted } from "../parts/widgets.js";
import { createTrial } from "./trial.js";

/** @import { Route, View } from "../lib/types.js" */
/** @typedef {{name: string, to: string, records: number, tone?: string}} Outcome */

/** @param {View} view */
export function showRoutes({ root, signal }) {
  const cards = h("div", { class: "stack" });
  const trial = createTrial(signal);
  const { trouble } = live(signal, 1000, async () => {
    /** @type {Route[]} */
    const routes = (await call("GET", "v1/routes", { signal })).routes;
    trial.offer(routes.map((route) => route.name));
    patch(cards, [
      routes.map((route) => h("div", { "data-key": route.name }, routeCard(route))),
      routes.length === 0 && h("section", { class: "card" }, empty("There is no route. Define some under ", h("code", {}, "routes"), " in the config.")),
    ]);
  });
  root.append(heading("Routes"), trouble, h("div", { class: "columns wide-first" }, cards, trial.element));
}

/** @param {Route} route */
function routeCard(route) {
  const { error, last_error: last, partitions } = route;
  const unowned = partitions.length === 0 || partitions.some((partition) => !partition.owner);
  return card(route.name, [
    error && banner("bad", error),
    last && banner("warn", muted(`Last error, ${age(last.at)} ago: `), last.message),
    outcomes(route),
    h("details", {}, h("summary", {}, `Partitions of ${route.source}`), list(partitions, (each) => String(each.partition), [
      ["Partition", (each) => each.partition, "name"],
      ["Proxy", (each) => each.owner || muted("none")],
      ["Error", (each) => each.error, "prose"],
      ["Lag", (each) => count(each.lag), "number"],
    ], "The source does not exist yet.")),
  ], [
    error ? badge("held up", "bad") : unowned ? badge("waiting for a proxy", "warn") : badge("running", "good"),
    muted(`from ${route.source} · lag ${count(route.lag)}`),
  ]);
}

/** @param {Route} route */
function outcomes(route) {
  /** @type {Outcome[]} */
  const all = [
    ...route.rules.map((rule) => ({ name: rule.name, to: rule.destination, records: rule.routed })),
    { name: "Discarded", to: "", records: route.discarded, tone: "plain" },
    { name: "Unmatched", to: route.errors_topic, records: route.unmatched, tone: "warn" },
    { name: "Failed, and ignored", to: "", records: route.ignored, tone: "warn" },
    { name: "Rolled back", to: route.errors_topic, records: route.rolled_back, tone: "bad" },
  ];
  const total = Math.max(1, sum(all.map((outcome) => outcome.records)));
  return list(all, (outcome) => `${outcome.tone} ${outcome.name}`, [
    ["Rule", ({ name, tone }) => (tone ? muted(name) : name), "name"],
    ["Destination", ({ to }) => h("code", {}, to), "prose"],
    ["Share", ({ name, records, tone }) => h("progress", { class: tone ?? "info", value: records, max: total, "aria-label": `Share of ${name}` })],
    ["Records", ({ records }) => count(records), "number"],
  ], "");
}
