// The dialog that moves a group's offsets. It applies only what it has previewed.
import { call, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, plural, sum } from "../lib/format.js";
import { announce } from "../parts/change.js";
import { openDialog } from "../parts/dialog.js";
import { actions, banner, button, describeFailure, field, form, list } from "../parts/widgets.js";

/** @import { Group, Move } from "../lib/types.js" */

const strategies = [
  { id: "to-earliest", label: "The earliest offset", example: "" },
  { id: "to-latest", label: "The latest offset", example: "" },
  { id: "to-offset", label: "An offset", example: "42" },
  { id: "shift-by", label: "So many from the current", example: "-10" },
  { id: "to-datetime", label: "A time, in UTC", example: "2026-03-01T09:30:00" },
  { id: "by-duration", label: "So long ago", example: "90m" },
];

/** @param {Move} move */
const distance = (move) => (move.previous_offset === null ? 0 : move.new_offset - move.previous_offset);

/** @param {string} text */
function parsePartitions(text) {
  const numbers = text.split(/[\s,]+/).filter(Boolean);
  if (!numbers.every((number) => /^\d+$/.test(number))) throw new Error("give the partitions as numbers with commas between them, such as 0, 2");
  return numbers.length > 0 ? numbers.map(Number) : undefined;
}

/**
 * @param {Group} group
 * @param {() => void} refresh
 */
export function openReset({ group, partitions: places }, refresh) {
  const topics = [...new Set(places.map((place) => place.topic))];
  const topic = h("select", { name: "topic" }, topics.length !== 1 && h("option", { value: "" }, "All of its topics"), topics.map((name) => h("option", {}, name)));
  const partitions = h("input", { name: "partitions", placeholder: "all" });
  const strategy = h("select", { name: "strategy", autofocus: true }, strategies.map(({ id, label }) => h("option", { value: id }, label)));
  const value = h("input", { name: "value", required: true, autocomplete: "off" });
  const preview = h("div", { class: "stack", "aria-live": "polite" });
  const apply = button("Reset", reset, { class: "danger solid" });
  let edits = 0;

  /** @param {boolean} dryRun */
  async function send(dryRun) {
    const body = {
      topic: topic.value || undefined, partitions: parsePartitions(partitions.value), strategy: strategy.value,
      value: value.disabled ? "" : value.value.trim(), dry_run: dryRun,
    };
    return /** @type {Move[]} */ ((await call("POST", path`v1/groups/${group}/reset`, { body })).partitions);
  }

  function forgetPreview() {
    edits++;
    value.placeholder = strategies[strategy.selectedIndex].example;
    value.disabled = !value.placeholder;
    apply.disabled = true;
    patch(preview, []);
  }

  async function showPreview() {
    const asked = edits;
    const outcome = await send(true).catch(describeFailure);
    if (asked !== edits) return;
    apply.disabled = typeof outcome === "string" || outcome.length === 0;
    patch(preview, typeof outcome === "string" ? banner("bad", outcome) : describeMoves(outcome));
  }

  async function reset() {
    dialog.close();
    await announce("Reset", async () => `Reset ${plural((await send(false)).length, "partition")} of ${group}.`);
    refresh();
  }

  forgetPreview();
  const dialog = openDialog(`Reset the offsets of ${group}`, form([
    h("div", { class: "fields" }, field("Move to", strategy), field("Value", value), field("Topic", topic), field("Partitions", partitions)),
    preview,
    actions(button("Cancel", () => dialog.close()), h("button", {}, "Preview"), apply),
  ], showPreview, { class: "stack", oninput: forgetPreview }));
}

/** @param {Move[]} moves */
function describeMoves(moves) {
  const again = sum(moves.map((move) => Math.max(0, -distance(move))));
  const passed = sum(moves.map((move) => Math.max(0, distance(move))));
  return [
    list(moves, (move) => `${move.topic} ${move.partition}`, [
      ["Topic", (move) => move.topic, "name"],
      ["Partition", (move) => move.partition, "number"],
      ["Now", (move) => count(move.previous_offset), "number"],
      ["After", (move) => count(move.new_offset), "number"],
      ["Change", (move) => (distance(move) > 0 ? "+" : "") + count(distance(move)), "number"],
    ], "Nothing would move."),
    banner(passed > 0 ? "warn" : "info", `As things stand, ${plural(again, "offset")} would be read again, and ${count(passed)} passed over unread.`),
  ];
}
