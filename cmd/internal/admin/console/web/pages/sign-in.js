import { keepPassword, keepToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { banner, describeFailure, field, form } from "../parts/widgets.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {Child[]} text */
const note = (...text) => h("p", { class: "muted" }, text);

/** @param {() => void} proceed */
function passwordForm(proceed) {
  const user = h("input", {
    name: "user", required: true, autocomplete: "username", autocapitalize: "none", spellcheck: "false",
    pattern: "[^:]+", title: "The SASL user name, with no colon",
  });
  const password = h("input", { type: "password", name: "password", required: true, autocomplete: "current-password" });
  return form([
    note("Give the user name and password that you use for Kafka. Its ACLs decide what you may see and do."),
    field("User name", user),
    field("Password", password),
    h("button", { class: "solid" }, "Sign in"),
  ], () => {
    keepPassword(user.value.trim(), password.value);
    proceed();
  });
}

/**
 * @param {string[]} accepts
 * @param {() => void} proceed
 */
function tokenForm(accepts, proceed) {
  const second = accepts.includes("password");
  const token = h("input", {
    type: "password", name: "token", required: true, autocomplete: second ? "off" : "current-password",
    pattern: "\\s*[!-~]+\\s*", title: "Printable ASCII, with no spaces",
  });
  return form([
    note(second ? "Or give " : "Give ", accepts.includes("oidc") && "an OIDC token, or ", "one of this proxy's ", h("code", {}, "admin.tokens"), ". ",
      !accepts.includes("token") && "If its config has none, add one there. That needs no restart."),
    field("Token", token),
    h("button", { class: !second && "solid" }, second ? "Use the token" : "Sign in"),
  ], () => {
    keepToken(token.value.trim());
    proceed();
  });
}

/**
 * @param {HTMLElement} root
 * @param {string} reason Why the last credentials were refused, or "".
 * @param {string[]} accepts What the proxy would take.
 * @param {() => void} proceed
 */
export function showSignIn(root, reason, accepts, proceed) {
  root.append(h("section", { class: "card sign-in" },
    h("h1", {}, "Sign in"),
    reason && banner("bad", describeFailure(reason)),
    accepts.includes("password") && passwordForm(proceed),
    tokenForm(accepts, proceed),
    accepts.includes("certificate") && note("A browser that presents your client certificate for Kafka needs no sign-in."),
    note("What you give is kept until this tab closes.")));
  root.querySelector("input")?.focus();
}
