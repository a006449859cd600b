// Every request of the console. Paths are relative, so it also works under a prefix.

// The Authorization header lasts as long as the tab, and is never in a cookie or an address.
const credentialsKey = "penstock.authorization";
const readTimeout = 60_000;

/** @type {(refusal: ApiError) => void} */
let refused = () => {};

export const hasCredentials = () => sessionStorage.getItem(credentialsKey) !== null;
export const forgetCredentials = () => sessionStorage.removeItem(credentialsKey);

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(credentialsKey, `Bearer ${token}`);

/**
 * @param {string} user
 * @param {string} password
 */
export function keepPassword(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`); // btoa alone would send Latin-1
  sessionStorage.setItem(credentialsKey, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

/** @param {typeof refused} listener Is told when the proxy wants other credentials. */
export function whenRefused(listener) {
  refused = listener;
}

export class ApiError extends Error {
  /** @param {{status: number, detail: string, parameter?: string, column?: number, accepts?: string[], refused?: string}} problem */
  constructor(problem) {
    super(problem.detail);
    this.status = problem.status;
    this.parameter = problem.parameter;
    this.column = problem.column;
    this.refused = problem.refused;
    this.accepts = problem.accepts ?? [];
  }
}

/**
 * A template tag that makes each value one step of a path.
 * @param {TemplateStringsArray} fixed
 * @param {(string | number)[]} names
 */
export function path(fixed, ...names) {
  // A browser resolves these even when they are escaped, and so would call another route.
  if (names.some((name) => name === "." || name === "..")) {
    throw new Error("a browser cannot put the name . or .. in an address; use the command line");
  }
  return String.raw(fixed, ...names.map(encodeURIComponent));
}

/**
 * @typedef {object} Options
 * @property {AbortSignal} [signal]
 * @property {Record<string, string | number>} [query] Empty values are left out.
 * @property {object} [body]
 */

/**
 * @param {string} method
 * @param {string} route
 * @param {Options} options
 */
export async function callForText(method, route, { signal, query = {}, body } = {}) {
  const url = new URL(route, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value !== "") url.searchParams.set(name, String(value));
  }
  const authorization = sessionStorage.getItem(credentialsKey);
  const headers = new Headers(authorization ? { Authorization: authorization } : {});
  if (body) headers.set("Content-Type", "application/json");
  const limit = signal && AbortSignal.any([signal, AbortSignal.timeout(readTimeout)]);
  let answer, text;
  try {
    answer = await fetch(url, { method, headers, signal: limit, body: body && JSON.stringify(body) });
    text = await answer.text();
  } catch (cause) {
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    throw new Error(`the proxy did not answer${doubt}`, { cause });
  }
  signal?.throwIfAborted();
  if (answer.ok) return text;
  const isProblem = answer.headers.get("Content-Type") === "application/problem+json";
  const error = new ApiError(isProblem ? JSON.parse(text) : { status: answer.status, detail: `the answer had status ${answer.status}` });
  if (answer.status === 401) refused(error);
  throw error;
}

/**
 * @param {string} method
 * @param {string} route
 * @param {Options} [options]
 * @returns {Promise<any>} What openapi.json says.
 */
export async function call(method, route, options) {
  return JSON.parse(await callForText(method, route, options));
}

/**
 * As call, for an answer with records. Their numbers keep their own digits, so a 64-bit id is not rounded.
 * @type {typeof call}
 */
export async function callForRecords(method, route, options) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => object}} */ (JSON);
  /** @type {(name: string, value: unknown, context?: {source?: string}) => unknown} */
  const keepDigits = (_, value, context) =>
    rawJSON && typeof value === "number" && context?.source && context.source !== String(value) ? rawJSON(context.source) : value;
  return JSON.parse(await callForText(method, route, options), keepDigits);
}
