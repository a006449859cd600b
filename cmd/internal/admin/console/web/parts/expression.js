import { h, patch } from "../lib/dom.js";
import { field } from "./widgets.js";

/**
 * A box for an expression, which can point at a mistake in it.
 * @param {string} label
 * @param {string} name Its parameter in the API.
 * @param {string} example
 * @param {string} value
 */
export function createExpressionBox(label, name, example, value) {
  const mistake = h("div", { class: "mistake", id: `${name}-mistake`, role: "alert" });
  const input = h("input", {
    name, value, class: "code", placeholder: example, spellcheck: "false", autocomplete: "off", "aria-describedby": mistake.id,
  });
  return {
    name, input, mistake, element: field(label, input),
    clear() {
      input.removeAttribute("aria-invalid");
      patch(mistake, []);
    },
    /**
     * @param {number} column In code points, from 1.
     * @param {string} problem
     */
    pointAt(column, problem) {
      const characters = [...input.value];
      const before = characters.slice(0, column - 1).join("");
      input.setAttribute("aria-invalid", "true");
      input.focus();
      input.setSelectionRange(before.length, before.length);
      patch(mistake, [
        h("pre", {}, before, h("mark", {}, characters[column - 1] ?? " "), characters.slice(column).join("")),
        h("p", {}, problem),
      ]);
    },
  };
}
