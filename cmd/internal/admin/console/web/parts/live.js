import { h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { banner, describeFailure } from "./widgets.js";

/**
 * Keeps part of a page current. While that fails, trouble says why, and the styles dim what follows it.
 * @param {AbortSignal} signal
 * @param {number} interval
 * @param {() => Promise<void>} work
 */
export function live(signal, interval, work) {
  const trouble = h("div", { class: "trouble" });
  const refresh = poll(signal, interval, work, (error) => patch(trouble, Boolean(error) && banner("bad", describeFailure(error))));
  return { trouble, refresh };
}
