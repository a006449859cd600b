// The part of the address after #, as in #/tables/orders.sow?filter=…

export function readAddress() {
  const [, page = "", name = "", query = ""] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  try {
    return { page, name: decodeURIComponent(name), query: new URLSearchParams(query) };
  } catch {
    return { page, name, query: new URLSearchParams(query) };
  }
}

/**
 * @param {string} page
 * @param {string} name
 * @param {Record<string, string>} query Empty values are left out.
 */
export function addressOf(page, name, query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${page}/${encodeURIComponent(name)}${text && "?"}${text}`;
}
