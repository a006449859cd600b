// Buttons that change something, and the notes that say how it went.
import { find, h, patch } from "../lib/dom.js";
import { ask } from "./dialog.js";
import { button, describeFailure } from "./widgets.js";

/** @import { Caller } from "../lib/types.js" */
/** @import { Question } from "./dialog.js" */

const maxToasts = 4;
const successShownFor = 6000;

/**
 * Tells of work that is under way, and then of its outcome. A failure stays until it is dismissed.
 * @param {string} label
 * @param {() => Promise<string>} work Gives the words for its success.
 */
export async function announce(label, work) {
  const toasts = find(".toasts");
  const toast = h("div", { class: "toast info" }, h("span", {}, `${label}…`));
  toasts.append(toast);
  if (toasts.children.length > maxToasts) toasts.firstChild?.remove();
  try {
    patch(toast, h("span", {}, await work()));
    toast.className = "toast good";
    setTimeout(() => toast.remove(), successShownFor);
  } catch (error) {
    patch(toast, [h("span", {}, `${label} failed. ${describeFailure(error)}`), button("Dismiss", () => toast.remove())]);
    toast.className = "toast bad";
    if (!toast.isConnected) toasts.append(toast);
  }
}

/**
 * A button that a token for reading cannot press. Where ACLs decide, a refusal names the one that is missing.
 * @param {Caller} caller
 * @param {string} label
 * @param {() => unknown} press
 * @param {string} [look]
 */
export function adminButton(caller, label, press, look) {
  const disabled = caller.role === "read";
  return button(label, press, { class: look, disabled, title: disabled && "This needs a token with the role admin" });
}

/**
 * @param {Caller} caller
 * @param {() => void} refresh Is called after each change, whatever its outcome.
 */
export function changeButtons(caller, refresh) {
  /**
   * @param {string} label
   * @param {Question | null} question
   * @param {() => Promise<string>} work
   * @param {string} [look]
   */
  return (label, question, work, look) => adminButton(caller, label, async () => {
    if (question && !(await ask(question))) return;
    await announce(label, work);
    refresh();
  }, look);
}
