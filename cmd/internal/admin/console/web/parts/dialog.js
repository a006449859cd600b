import { h } from "../lib/dom.js";
import { actions, button } from "./widgets.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * Opens a modal dialog. The browser keeps the focus inside it, closes it on Escape, and gives the focus back.
 * @param {string} title
 * @param {Child[]} body
 */
export function openDialog(title, ...body) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), body);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @typedef {{title: string, consequence: string, verb: string}} Question */

/**
 * Cancel has the focus, so a stray Enter destroys nothing.
 * @param {Question} question
 * @returns {Promise<boolean>}
 */
export function ask({ title, consequence, verb }) {
  const dialog = openDialog(title, h("p", {}, consequence), actions(
    button("Cancel", () => dialog.close(), { autofocus: true }),
    button(verb, () => dialog.close("yes"), { class: "danger solid" })));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}
