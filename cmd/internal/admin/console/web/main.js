// Finds out who is calling, and shows the page that the address names.
import { ApiError, call, forgetCredentials, hasCredentials, whenRefused } from "./lib/api.js";
import { find, h, patch } from "./lib/dom.js";
import { readAddress } from "./lib/address.js";
import { poll } from "./lib/poll.js";
import { showGroup } from "./pages/group.js";
import { showGroups } from "./pages/groups.js";
import { showLeases } from "./pages/leases.js";
import { showOverview } from "./pages/overview.js";
import { showRoutes } from "./pages/routes.js";
import { showSignIn } from "./pages/sign-in.js";
import { showTables } from "./pages/tables.js";
import { themeButton } from "./parts/theme.js";
import { actions, badge, banner, button, describeFailure, muted } from "./parts/widgets.js";

/** @import { Caller, View } from "./lib/types.js" */

/** @type {{id: string, title: string, show: (view: View) => void}[]} */
const pages = [
  { id: "overview", title: "Overview", show: showOverview },
  { id: "leases", title: "Leases", show: showLeases },
  { id: "groups", title: "Groups", show: (view) => (view.name ? showGroup(view) : showGroups(view)) },
  { id: "tables", title: "Tables", show: showTables },
  { id: "routes", title: "Routes", show: showRoutes },
];

const roles = { admin: "admin", read: "read only", acls: "Kafka ACLs" };

const root = find("main");
const account = h("div", { class: "account" });
let shown = new AbortController();
/** @type {Caller | undefined} */
let caller;

/** Ends all that the last page had going. */
function clear() {
  shown.abort();
  shown = new AbortController();
  root.replaceChildren();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  return shown.signal;
}

function showPage() {
  if (!caller) return;
  const { page: id, name, query } = readAddress();
  const page = pages.find((candidate) => candidate.id === id) ?? pages[0];
  document.title = [name, page.title, "Penstock"].filter(Boolean).join(" · ");
  patch(find("nav"), pages.map((each, i) =>
    h("a", { href: `#/${each.id}`, "aria-current": each === page && "page", "aria-keyshortcuts": i + 1 },
      each.title, h("kbd", { "aria-hidden": "true" }, i + 1))));
  page.show({ root, signal: clear(), caller, name, query });
  root.querySelector("h1")?.focus();
}

/** @param {Caller | undefined} next */
function setCaller(next) {
  caller = next;
  if (!next) patch(find("nav"), []);
  patch(account, next && (hasCredentials() || next.kind === "certificate") && [
    h("div", { class: "who" }, h("strong", {}, next.name), badge(roles[next.role])),
    hasCredentials() ? button("Sign out", signOut) : muted("Known by your certificate"),
  ]);
}

/** The proxy then says what it would take, or knows the caller by a certificate. */
function signOut() {
  forgetCredentials();
  setCaller(undefined);
  begin();
}

/** @param {ApiError} refusal */
function askToSignIn(refusal) {
  const reason = hasCredentials() || refusal.refused ? refusal.message : "";
  forgetCredentials();
  setCaller(undefined);
  clear();
  showSignIn(root, reason, refusal.accepts, begin);
}

function begin() {
  const signal = clear();
  poll(signal, 2000, async () => {
    setCaller(await call("GET", "v1/whoami", { signal }));
    showPage();
  }, (error) => {
    const refusal = error instanceof ApiError && error.status === 403;
    if (error) patch(root, [banner("bad", describeFailure(error), refusal ? "" : " Trying again…"), hasCredentials() && actions(button("Sign out", signOut))]);
  });
}

/** @param {KeyboardEvent} event */
function takeShortcut(event) {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const page = pages[Number(event.key) - 1];
  if (page) location.hash = `#/${page.id}`;
  if (event.key === "/") {
    event.preventDefault();
    root.querySelector("input")?.focus();
  }
}

find(".rail footer").append(account, themeButton(), h("a", { href: "openapi.json" }, "API description"));
whenRefused(askToSignIn);
addEventListener("hashchange", showPage);
addEventListener("keydown", takeShortcut);
begin();
