import { call, callForRecords, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { clock, plural } from "../lib/format.js";
import { changeButtons } from "../parts/change.js";
import { live } from "../parts/live.js";
import { briefValue, openRecord } from "../parts/record.js";
import { actions, button, card, list } from "../parts/widgets.js";

/** @import { Letter, View } from "../lib/types.js" */

const pageSize = 20;

/** @param {View} view Of a queue. */
export function createDeadLetters({ signal, caller, name }) {
  /** @type {string[]} Where each page so far began, but for the first. */
  const starts = [];
  const [body, controls, paging] = [h("div"), actions(), h("footer", { class: "actions" })];
  const { trouble, refresh } = live(signal, 3000, async () => {
    const query = { limit: pageSize, from: starts.at(-1) ?? "" };
    /** @type {{dead_letters: Letter[], next?: string}} */
    const { dead_letters: letters, next } = await callForRecords("GET", path`v1/groups/${name}/dead-letters`, { signal, query });
    if (letters.length === 0 && starts.pop()) return refresh();
    patch(controls, letters.length > 0 && sweepButtons());
    patch(body, list(letters, (letter) => letter.id, [
      ["Id", (letter) => letter.id, "name"],
      ["Time", (letter) => clock(letter.timestamp)],
      ["Value", (letter) => h("code", {}, briefValue(letter)), "clipped"],
      ["Reason", (letter) => letter.reason, "prose"],
      ["Attempts", (letter) => letter.attempt, "number"],
      ["", (letter) => [button("View", () => openRecord(`Dead letter ${letter.id}, from ${letter.topic}`, letter), { class: "small" }), sweepButtons(letter.id)], "controls"],
    ], "There are no dead letters."));
    patch(paging, Boolean(next || starts.length) && [
      button("Older", () => (starts.pop(), refresh()), { disabled: starts.length === 0 }),
      button("Newer", () => (next && starts.at(-1) !== next && starts.push(next), refresh()), { disabled: !next }),
    ]);
  });
  const change = changeButtons(caller, refresh);

  /** @param {string} [id] One letter's, or none for all. */
  function sweepButtons(id) {
    const [which, all, look] = id ? [`dead letter ${id}`, "", "small"] : ["every dead letter", " all", ""];
    return [
      change(`Redrive${all}`, {
        title: `Redrive ${which} of ${name}?`, verb: "Redrive", consequence: "The queue's consumers will get each again, as a first attempt.",
      }, async () => {
        const { redriven } = await call("POST", path`v1/groups/${name}/dead-letters/redrive`, { body: id ? { ids: [id] } : {} });
        return `Redrove ${plural(redriven, "dead letter")}.`;
      }, look),
      change(`Purge${all}`, {
        title: `Purge ${which} of ${name}?`, verb: "Purge", consequence: "What is purged is never delivered. This cannot be undone.",
      }, async () => {
        const { purged } = await call("DELETE", path`v1/groups/${name}/dead-letters`, { query: id ? { ids: id } : {} });
        return `Purged ${plural(purged, "dead letter")}.`;
      }, `${look} danger`),
    ];
  }

  return card("Dead letters", [trouble, body, paging], controls);
}
