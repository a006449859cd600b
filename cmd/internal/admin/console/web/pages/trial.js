// A form that shows what a route, an inspected topic or a ruleset would make of a record.
import { callForRecords } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { brief } from "../lib/format.js";
import { showContent } from "../parts/record.js";
import { actions, badge, banner, card, describeFailure, facts, field, form, muted } from "../parts/widgets.js";

/** @import { Evaluation } from "../lib/types.js" */
/** @import { Tone } from "../parts/widgets.js" */

/** @type {Record<string, [words: string, tone: Tone]>} By verdict, or else by result. */
const outcomes = {
  "route": ["routed", "good"], "discard": ["discarded", "plain"], "errors": ["unmatched", "bad"],
  "rollback": ["rolled back", "bad"], "fail": ["failed", "bad"],
  "accept": ["accepted", "good"], "reject": ["rejected", "bad"], "would_reject": ["would be rejected", "warn"],
  "0": ["hit", "good"], "1": ["miss", "warn"], "-1": ["failed", "bad"], "null": ["not evaluated", "plain"],
};

/** @param {string} text */
function parseHeaders(text) {
  const pairs = text.split("\n").filter((line) => line.trim()).map((line) => {
    const colon = line.indexOf(":");
    if (colon < 0) throw new Error(`the header "${brief(line)}" has no colon; write name: value`);
    return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
  });
  if (new Set(pairs.map(([name]) => name)).size < pairs.length) throw new Error("this form takes each header's name only once");
  return Object.fromEntries(pairs);
}

/** @param {AbortSignal} signal */
export function createTrial(signal) {
  const kind = h("select", { name: "kind" },
    h("option", { value: "route" }, "A route"), h("option", { value: "topic" }, "An inspected topic"), h("option", { value: "ruleset" }, "A ruleset"));
  const routes = h("datalist", { id: "route-names" });
  const name = h("input", { name: "name", required: true, autocomplete: "off", list: routes.id });
  const code = { class: "code", spellcheck: "false" };
  const value = h("textarea", { ...code, name: "value", rows: 4, placeholder: '{"id": 7, "amount": 250}' });
  const key = h("input", { ...code, name: "key", placeholder: "none" });
  const headers = h("textarea", { ...code, name: "headers", rows: 1, placeholder: "name: value" });
  const result = h("div", { class: "stack verdict", "aria-live": "polite" });
  let attempts = 0;
  kind.onchange = () => name.setAttribute("list", kind.value === "route" ? routes.id : "");

  async function evaluate() {
    // As text, the value arrives byte for byte, even if it is not JSON.
    const record = { key: key.value || null, value: value.value, headers: parseHeaders(headers.value) };
    const body = { [kind.value]: name.value.trim(), records: [record] };
    return describe((await callForRecords("POST", "v1/rules/evaluate", { signal, body })).results[0]);
  }

  async function submit() {
    const attempt = ++attempts;
    const shown = await evaluate().catch((error) => banner("bad", describeFailure(error)));
    if (attempt === attempts) patch(result, shown);
  }

  return {
    element: card("Try a record", [form([
      h("div", { class: "fields" }, field("Against", kind), field("Name", name), routes),
      field("Value", value),
      h("div", { class: "fields" }, field("Key", key), field("Headers, one a line", headers)),
      actions(h("button", { class: "solid" }, "Evaluate")),
    ], submit, { class: "stack trial" }), result], muted("nothing is written")),
    /** @param {string[]} names Of the routes. */
    offer(names) {
      patch(routes, names.map((route) => h("option", { value: route })));
      name.defaultValue = names[0] ?? "";
    },
  };
}

/** @param {Evaluation} evaluation */
function describe({ verdict, result, rule, hits, reason, destinations = [], record }) {
  const lines = destinations.map((to) => Object.entries(to).map(([setting, value]) => `${setting}: ${brief(value)}`).join("\n"));
  return [
    facts([
      ["Outcome", badge(...outcomes[verdict ?? String(result)])],
      ["Rule", rule],
      ["Hits", hits.join(", ")],
      ["Reason", reason],
      ["To", lines.length > 0 && h("pre", {}, lines.join("\n\n"))],
    ]),
    showContent(record),
  ];
}
