import { addressOf } from "../lib/address.js";
import { call, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, sum } from "../lib/format.js";
import { live } from "../parts/live.js";
import { actions, badge, heading, list, muted, searchBox } from "../parts/widgets.js";

/** @import { Group, GroupSummary, View } from "../lib/types.js" */

// Each lag costs a call, so only the top of the list gets them.
const maxDescribed = 25;

/**
 * Null for a group that has no offset, whose lag is not known.
 * @param {Group} group
 */
export function lagOf({ backlog, partitions }) {
  const known = partitions.flatMap((place) => place.lag ?? []);
  return backlog ?? (known.length > 0 ? sum(known) : null);
}

/**
 * False for share groups and the Streams group protocol, whose members cannot be paused.
 * @param {{protocol?: string}} group
 */
export const hasConsumers = ({ protocol }) => protocol !== "streams" && protocol !== "share";

/** @param {{type?: string, protocol?: string}} group */
export function typeBadge({ type, protocol = "" }) {
  if (!hasConsumers({ protocol })) return badge(protocol);
  return type ? badge(type, "info") : badge("plain");
}

/** @param {{state: string, paused: boolean}} group */
export function stateBadge({ state, paused }) {
  if (paused) return badge("Paused", "warn");
  return badge(state, state === "Stable" ? "good" : state === "Empty" ? "plain" : "warn");
}

/** @param {View} view */
export function showGroups({ root, signal }) {
  /** @type {GroupSummary[]} */
  let groups = [];
  /** @type {Map<string, Group | undefined>} */
  let described = new Map();
  const search = searchBox("Find a group", () => (draw(), refresh()));
  const body = h("section", { class: "card whole" });
  const matching = () => groups.filter(({ group }) => group.includes(search.value.trim()));
  const describe = async (/** @type {string} */ name) => call("GET", path`v1/groups/${name}`, { signal });

  const { trouble, refresh } = live(signal, 2000, async () => {
    groups = (await call("GET", "v1/groups", { signal })).groups;
    draw();
    const next = new Map();
    for (const { group } of matching().slice(0, maxDescribed)) {
      next.set(group, await describe(group).catch(() => undefined)); // the group's own page says why
    }
    described = next;
    draw();
  });
  root.append(heading("Groups", actions(search)), trouble, body);

  function draw() {
    patch(body, list(matching(), ({ group }) => group, [
      ["Group", ({ group }) => h("a", { href: addressOf("groups", group) }, group), "name"],
      ["Type", typeBadge],
      ["State", stateBadge],
      ["Topics", ({ topics }) => topics.join(", ") || muted("none"), "prose"],
      ["Members", ({ members }) => count(members), "number"],
      ["Lag", ({ group }) => {
        const found = described.get(group);
        return count(found && lagOf(found));
      }, "number"],
      ["Dead letters", ({ group }) => count(described.get(group)?.dead_letters), "number"],
    ], search.value ? "No group has that in its name." : "There is no consumer group yet."));
  }
}
