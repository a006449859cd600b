import { call, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { changeButtons } from "../parts/change.js";
import { live } from "../parts/live.js";
import { actions, badge, card, empty, facts, heading, muted, searchBox } from "../parts/widgets.js";
import { leaseMap, mapLegend } from "./lease-map.js";

/** @import { Lease, LeasedTopic, View } from "../lib/types.js" */

const maxTopics = 30;

/** @param {Lease} lease */
const hasHolder = (lease) => lease.state === "held" || lease.state === "grace";

/** @param {View} view */
export function showLeases({ root, signal, caller }) {
  /** @type {LeasedTopic[] | undefined} */
  let ruled;
  /** @type {Lease[] | undefined} */
  let leases;
  /** @type {Map<string, number>} Each topic's chosen partition. */
  const chosen = new Map();
  const search = searchBox("Find a topic", draw);
  const cards = h("div", { class: "stack" });
  // The topics cost the brokers a listing, and seldom change.
  const topicsFeed = live(signal, 15_000, async () => {
    ruled = (await call("GET", "v1/leased-topics", { signal })).topics;
    draw();
  });
  const leasesFeed = live(signal, 1000, async () => {
    leases = (await call("GET", "v1/leases", { signal })).leases;
    draw();
  });
  const change = changeButtons(caller, leasesFeed.refresh);
  root.append(heading("Leases", mapLegend(), actions(search)), leasesFeed.trouble, topicsFeed.trouble, cards);

  function draw() {
    if (!leases) return;
    const byTopic = Map.groupBy(leases, (lease) => lease.topic);
    const rules = new Map(ruled?.map((topic) => [topic.topic, topic]));
    const names = [...new Set([...rules.keys(), ...byTopic.keys()])].filter((name) => name.includes(search.value.trim())).sort();
    const ifNone = search.value ? "No leased topic has that in its name." : ["No topic has a lease. List some under ", h("code", {}, "leases"), " in the config."];
    patch(cards, [
      names.slice(0, maxTopics).map((name) => h("div", { "data-key": name }, topicCard(name, rules.get(name), byTopic.get(name) ?? []))),
      names.length > maxTopics && empty(`The first ${maxTopics} of ${count(names.length)} topics are shown. Search for the others.`),
      names.length === 0 && ruled && h("section", { class: "card" }, empty(ifNone)),
    ]);
  }

  /**
   * @param {string} topic
   * @param {LeasedTopic | undefined} rule
   * @param {Lease[]} own
   */
  function topicCard(topic, rule, own) {
    const byPartition = new Map(own.map((lease) => [lease.partition, lease]));
    const known = Math.max(rule?.partitions ?? 0, (own.at(-1)?.partition ?? 0) + 1);
    const partitions = rule?.scope === "topic" ? [] : Array.from({ length: known }, (_, i) => i);
    if (rule?.scope === "topic" || byPartition.has(-1)) partitions.unshift(-1);
    const partition = chosen.get(topic) ?? own[0]?.partition ?? partitions[0];
    const held = own.filter(hasHolder).length;
    const map = leaseMap(topic, partitions, byPartition, partition, (next) => {
      chosen.set(topic, next);
      draw();
    });
    return card(topic, h("div", { class: "lease-body" }, map, details(partition, byPartition.get(partition))), [
      rule && [badge(rule.mode, "info"), !rule.enforce && badge("not enforced", "warn"), rule.claim_topic && badge(`claimed through ${rule.claim_topic}`)],
      muted(`${count(held)} of ${count(partitions.length)} held`),
      held > 1 && actions(change("Revoke all", {
        title: `Revoke every lease on ${topic}?`, verb: "Revoke all",
        consequence: `Its holders, ${count(held)} at present, will have their writes refused, and others may take their partitions at once.`,
      }, async () => `Revoked ${plural((await call("DELETE", path`v1/leases/${topic}`)).revoked.length, "lease")} on ${topic}.`, "danger")),
    ]);
  }

  /**
   * @param {number} partition
   * @param {Lease | undefined} lease
   */
  function details(partition, lease) {
    const title = partition < 0 ? "The whole topic" : `Partition ${partition}`;
    const line = (/** @type {string[]} */ producers) => producers.length > 0 && h("ol", {}, producers.map((producer) => h("li", {}, producer)));
    return h("div", { class: "lease-details", "data-key": `${partition} ${lease?.generation}` },
      h("header", {}, h("h3", {}, title), lease && hasHolder(lease) && actions(revokeButton(lease))),
      facts([
        ["Holder", lease?.holder || muted(lease?.state === "unreadable" ? "stored in a format that this proxy cannot read" : "nobody")],
        ["State", lease?.state === "grace" && "away, and may still come back"],
        ["Generation", lease?.holder && lease.generation],
        ["Waiting", lease && line(lease.waiters)],
        ["Locked out", lease && line(lease.locked_out)],
      ]));
  }

  /** @param {Lease} lease */
  function revokeButton(lease) {
    const { topic, partition, generation } = lease;
    const where = partition < 0 ? topic : `partition ${partition} of ${topic}`;
    return change("Revoke", {
      title: `Revoke the lease on ${where}?`, verb: "Revoke",
      consequence: `The writes of ${lease.holder} will be refused, and ${lease.waiters[0] ?? "any other producer"} may write at once.`,
    }, async () => {
      // The question may have been open for long.
      /** @type {Lease[]} */
      const now = (await call("GET", "v1/leases")).leases;
      if (!now.some((other) => other.topic === topic && other.partition === partition && other.generation === generation)) {
        throw new Error("the lease has changed hands meanwhile, so nothing was revoked");
      }
      await call("DELETE", partition < 0 ? path`v1/leases/${topic}` : path`v1/leases/${topic}/${partition}`);
      return `Revoked the lease on ${where}.`;
    }, "danger");
  }
}
