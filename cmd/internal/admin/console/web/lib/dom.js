// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{[Symbol.iterator](): Iterator<Child>}} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
  if (child instanceof Node) return [child];
  if (child === false || child === null || child === undefined || child === "") return [];
  return typeof child === "object" ? [...child].flatMap(nodesOf) : [document.createTextNode(String(child))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} selector Of an element in index.html. */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;

/**
 * Makes an element's children like the given ones, in place, so that focus, selection and scrolling outlive a refresh.
 * An element with a data-key stands only for that key: a focused button never comes to act on another row.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const wanted = nodesOf(children).map((next) => {
    const kept = spare.get(identity(next))?.shift();
    if (kept) update(kept, next);
    return kept ?? next;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/**
 * @param {Node} kept
 * @param {Node} next
 */
function update(kept, next) {
  if (!(kept instanceof Element && next instanceof Element)) {
    if (kept.nodeValue !== next.nodeValue) kept.nodeValue = next.nodeValue;
    return;
  }
  for (const name of kept.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") kept.removeAttribute(name); // what the user has unfolded stays so
  }
  for (const { name, value } of next.attributes) {
    if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  for (const handler of ["onclick", "onkeydown"]) Reflect.set(kept, handler, Reflect.get(next, handler));
  patch(kept, [...next.childNodes]);
}
