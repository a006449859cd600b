// The small pieces that every page is made of.
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** @import { Attributes, Child } from "../lib/dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

const maxListed = 200;

/**
 * @param {Child} title
 * @param {Child[]} beside
 */
export const heading = (title, ...beside) => h("header", { class: "heading" }, h("h1", { tabindex: -1 }, title), beside);

/**
 * @param {Child} title
 * @param {Child} body
 * @param {Child} [beside]
 */
export const card = (title, body, beside) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), beside), body);

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/**
 * @param {Tone} tone
 * @param {Child[]} text
 */
export const banner = (tone, ...text) => h("p", { class: `banner ${tone}`, role: tone === "bad" && "alert" }, text);

/** @param {Child[]} text */
export const empty = (...text) => h("p", { class: "empty" }, text);

/** @param {Child[]} text */
export const muted = (...text) => h("span", { class: "muted" }, text);

/** @param {Child[]} controls */
export const actions = (...controls) => h("div", { class: "actions" }, controls);

/** @param {[label: string, value: Child][]} figures */
export const tiles = (figures) =>
  h("dl", { class: "tiles" }, figures.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))));

/** @param {[label: string, value: Child][]} pairs Those with no value are left out. */
export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.filter(([, value]) => value || value === 0).map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]));

/**
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {Attributes} more
 */
export const button = (label, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, label);

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/**
 * @param {Child} children
 * @param {() => unknown} submit
 * @param {Attributes} more
 */
export function form(children, submit, more = {}) {
  return h("form", { ...more, onsubmit: (/** @type {Event} */ event) => (event.preventDefault(), submit()) }, children);
}

/**
 * @param {string} label
 * @param {() => void} oninput
 */
export const searchBox = (label, oninput) => h("input", { type: "search", class: "search", placeholder: label, "aria-label": label, oninput });

/** @param {unknown} error */
export function describeFailure(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${text.replace(/^(the|there|this|a|no|nobody|give) /, (word) => word[0].toUpperCase() + word.slice(1))}.`;
}

/**
 * @template T
 * @typedef {[title: string, cell: (item: T) => Child, look?: string]} Column
 */

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {Column<T>[]} columns
 * @param {Child} ifNone
 */
export function list(items, keyOf, columns, ifNone) {
  if (items.length === 0) return empty(ifNone);
  return h("div", { class: "list" },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map(([title, , look]) => h("th", { class: look, scope: "col" }, title)))),
      h("tbody", {}, items.slice(0, maxListed).map((item) =>
        h("tr", { "data-key": keyOf(item) }, columns.map(([, cell, look]) => h("td", { class: look }, cell(item))))))),
    items.length > maxListed && empty(`The first ${maxListed} of ${count(items.length)} are shown.`));
}
