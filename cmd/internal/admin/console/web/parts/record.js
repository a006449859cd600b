// One record in full.
import { h } from "../lib/dom.js";
import { brief, count, cut } from "../lib/format.js";
import { openDialog } from "./dialog.js";
import { actions, button, facts } from "./widgets.js";

/** @import { Content, Row } from "../lib/types.js" */

const maxShown = 100_000;

// Bytes that are not text come in base64, which must not pass for what was written.
const binary = "(base64) ";

/** @param {Content} record */
export const briefKey = (record) => (record.key_encoding ? binary : "") + brief(record.key);

/** @param {Content} record */
export const briefValue = (record) => (record.encoding === "base64" ? binary : "") + brief(record.value);

/** @param {Content} record */
export function showContent(record) {
  const headers = [
    ...Object.entries(record.headers ?? {}).map(([name, value]) => `${name}: ${value}`),
    ...Object.entries(record.binary_headers ?? {}).map(([name, value]) => `${name} (base64): ${value}`),
  ];
  const value = record.encoding === "json" ? JSON.stringify(record.value, null, 2) : String(record.value);
  return facts([
    [record.key_encoding ? "Key (base64)" : "Key", record.key !== null && h("code", {}, record.key)],
    ["Headers", headers.length > 0 && h("pre", {}, cut(headers.join("\n"), maxShown))],
    [record.encoding === "base64" ? "Value (base64)" : "Value", h("pre", {}, cut(value, maxShown))],
  ]);
}

/**
 * @param {string} title
 * @param {Row} row
 */
export function openRecord(title, row) {
  const dialog = openDialog(title,
    h("p", { class: "muted" }, `Partition ${row.partition}, offset ${count(row.offset)}, at ${row.timestamp}`),
    showContent(row), actions(button("Close", () => dialog.close(), { autofocus: true })));
}
