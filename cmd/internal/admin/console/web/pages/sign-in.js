import { keepToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { banner, describeFailure, field, form } from "../parts/widgets.js";

/**
 * @param {HTMLElement} root
 * @param {string} reason Why the last token was refused, or "".
 * @param {() => void} proceed
 */
export function showSignIn(root, reason, proceed) {
  const token = h("input", {
    type: "password", name: "token", required: true, autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*", title: "Printable ASCII, with no spaces",
  });
  root.append(form([
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, "Give one of this proxy's ", h("code", {}, "admin.tokens"), ". It is kept until this tab closes."),
    h("p", { class: "muted" }, "If its config has none, add one there. That needs no restart."),
    reason && banner("bad", describeFailure(reason)),
    field("Token", token),
    h("button", { class: "solid" }, "Sign in"),
  ], () => {
    keepToken(token.value.trim());
    proceed();
  }, { class: "card sign-in" }));
  token.focus();
}
