// A topic's partitions as cells. The map is one tab stop, and the arrow keys move within it.
import { h } from "../lib/dom.js";

/** @import { Lease } from "../lib/types.js" */

const maxLabelled = 48;

export const mapLegend = () => h("div", { class: "legend" },
  h("span", { class: "held" }, "Held"), h("span", { class: "grace" }, "Holder away"), h("span", { class: "free" }, "Free"));

/**
 * @param {string} topic
 * @param {number[]} partitions -1 stands for the whole topic.
 * @param {Map<number, Lease>} leases
 * @param {number} chosen
 * @param {(partition: number) => void} choose
 */
export function leaseMap(topic, partitions, leases, chosen, choose) {
  const labelled = partitions.length <= maxLabelled;

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const map = /** @type {HTMLElement} */ (event.currentTarget);
    const across = getComputedStyle(map).gridTemplateColumns.split(" ").length;
    /** @type {Record<string, number>} */
    const steps = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: across, ArrowUp: -across, End: Infinity, Home: -Infinity };
    if (!(event.key in steps)) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(partitions.indexOf(chosen) + steps[event.key], partitions.length - 1));
    choose(partitions[index]);
    map.querySelectorAll("button")[index].focus();
  }

  /** @param {number} partition */
  function cell(partition) {
    const { state = "free", client_id: holder = "", waiters = [] } = leases.get(partition) ?? {};
    const name = partition < 0 ? "all" : partition;
    const words = [`Partition ${name}`, state, holder, waiters.length > 0 && `${waiters.length} waiting`].filter(Boolean).join(", ");
    return h("button", {
      type: "button", role: "option", class: `cell ${state}`, title: words, "aria-label": words, "data-key": partition,
      "aria-selected": String(partition === chosen), tabindex: partition === chosen ? 0 : -1, onclick: () => choose(partition),
    },
    h("strong", {}, name),
    waiters.length > 0 && h("em", {}, labelled ? `${waiters.length} waiting` : `+${waiters.length}`),
    labelled && h("span", {}, holder || state));
  }

  return h("div", { class: labelled ? "map" : "map dense", role: "listbox", "aria-label": `Partitions of ${topic}`, onkeydown }, partitions.map(cell));
}
