import { call, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, duration, ranges, short } from "../lib/format.js";
import { adminButton, changeButtons } from "../parts/change.js";
import { live } from "../parts/live.js";
import { createPlot, linear } from "../parts/plot.js";
import { actions, badge, banner, card, heading, list, muted, tiles } from "../parts/widgets.js";
import { createDeadLetters } from "./dead-letters.js";
import { hasConsumers, lagOf, stateBadge, typeBadge } from "./groups.js";
import { openReset } from "./reset.js";

/** @import { Group, Move, Place, View } from "../lib/types.js" */

/** @param {Group} group */
const isQueue = (group) => group.backlog !== undefined;

/** @param {Group} group */
const canMove = (group) => hasConsumers(group) || (group.protocol === "streams" && group.members.length === 0);

/** @param {View} view */
export function showGroup(view) {
  const { root, signal, caller, name } = view;
  const [badges, controls] = [h("div", { class: "badges" }), actions()];
  const [summary, details] = [h("div", { class: "stack" }), h("div", { class: "columns" })];
  /** @type {ReturnType<typeof createPlot> | undefined} */
  let plot;
  const { trouble, refresh } = live(signal, 1000, async () => {
    /** @type {Group} */
    const group = await call("GET", path`v1/groups/${name}`, { signal });
    if (!plot) {
      plot = createPlot("Lag", isQueue(group) ? ["Backlog", "In flight", "Retrying"] : ["Unread records"], short, linear(10));
      root.append(summary, plot.element, details);
      if (isQueue(group)) root.append(createDeadLetters(view));
    }
    plot.add(lagOf(group), group.in_flight ?? 0, group.retrying ?? 0);
    patch(badges, [typeBadge(group), stateBadge(group)]);
    patch(controls, [
      (hasConsumers(group) || group.paused) && pauseButton(group),
      canMove(group) && adminButton(caller, "Reset offsets…", () => openReset(group, refresh)),
    ]);
    patch(summary, [group.problem && banner("bad", group.problem), group.warnings.map(({ message }) => banner("warn", message)), figures(group)]);
    patch(details, [membersCard(group), partitionsCard(group)]);
  });
  const change = changeButtons(caller, refresh);
  root.append(heading([h("a", { href: "#/groups" }, "Groups"), muted(" / "), name], badges, controls), trouble);

  /** @param {Group} group */
  function pauseButton({ paused }) {
    const question = {
      title: `Pause ${name}?`, verb: "Pause",
      consequence: "Its members stay in the group but get no records until it is resumed, even across restarts.",
    };
    return change(paused ? "Resume" : "Pause", paused ? null : question, async () => {
      await call("POST", path`v1/groups/${name}/${paused ? "resume" : "pause"}`);
      return `${paused ? "Resumed" : "Paused"} ${name}.`;
    }, paused ? "solid" : undefined);
  }

  /** @param {Place} place */
  function skipButton({ topic, partition, current_offset: offset }) {
    const record = `offset ${offset} in partition ${partition} of ${topic}`;
    return change("Skip one", {
      title: "Skip a record?", verb: "Skip",
      consequence: `${name} will pass over ${record} without reading it. If it has moved on by then, nothing is skipped.`,
    }, async () => {
      /** @type {Move[]} */
      const moves = (await call("POST", path`v1/groups/${name}/skip`, { body: { topic, partition, offset } })).partitions;
      return moves.some((move) => move.new_offset !== move.previous_offset) ? `Skipped ${record}.` : "The group had moved on, so nothing was skipped.";
    }, "small");
  }

  /** @param {Group} group */
  function partitionsCard(group) {
    return card(isQueue(group) ? "Source partitions" : "Partitions", list(group.partitions, (place) => `${place.topic} ${place.partition}`, [
      ["Topic", (place) => place.topic, "name"],
      ["Partition", (place) => place.partition, "number"],
      ["Offset", (place) => count(place.current_offset), "number"],
      ["End", (place) => count(place.log_end_offset), "number"],
      ["Lag", (place) => count(place.lag), "number"],
      ["", (place) => !isQueue(group) && canMove(group) && Boolean(place.lag) && skipButton(place), "controls"],
    ], "The group has no place in any topic."));
  }
}

/** @param {Group} group */
function figures(group) {
  if (!isQueue(group)) {
    return tiles([["Lag", count(lagOf(group))], ["Members", count(group.members.length)], ["Partitions", count(group.partitions.length)]]);
  }
  return tiles([
    ["Backlog", count(group.backlog)], ["In flight", count(group.in_flight)], ["Retrying", count(group.retrying)],
    ["Dead letters", count(group.dead_letters)], ["Oldest unfinished", duration(group.oldest_age ?? 0)],
  ]);
}

/** @param {Group} group */
function membersCard(group) {
  return card("Members", list(group.members, (member) => member.member_id, [
    ["Client id", (member) => [
      h("span", { title: member.member_id }, member.client_id), " ", member.role && badge(member.role, member.role === "active" ? "good" : "plain"),
    ], "name"],
    ["Host", (member) => member.host?.replace(/^\//, "") ?? muted("over HTTP")],
    [isQueue(group) ? "Lanes" : "Partitions", (member) => {
      const assigned = Object.entries(member.assignment).filter(([, partitions]) => partitions.length > 0);
      return assigned.map(([topic, partitions]) => `${topic}: ${ranges(partitions)}`).join("; ") || muted("none");
    }, "prose"],
  ], "Nobody is in the group."));
}
