// Reads /metrics, and compares one reading with the last.
import { sum } from "./format.js";

/** @typedef {{name: string, labels: Record<string, string>, value: number}} Sample */

/**
 * @param {string} text
 * @returns {Map<string, Sample>} By series.
 */
export function parseMetrics(text) {
  const samples = new Map();
  for (const [, series, name, pairs = "", value] of text.matchAll(/^((penstock_\w+)(?:\{(.*)\})?) (\S+)$/gm)) {
    const labels = Object.fromEntries([...pairs.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((pair) => pair.slice(1)));
    samples.set(series, { name, labels, value: Number(value) });
  }
  return samples;
}

/**
 * How fast each counter grew, per second. One that fell belongs to a process that has started again.
 * @param {Map<string, Sample>} before
 * @param {Map<string, Sample>} now
 * @param {number} seconds
 */
export function ratesBetween(before, now, seconds) {
  return [...now].map(([series, sample]) => ({ ...sample, value: Math.max(0, sample.value - (before.get(series)?.value ?? 0)) / seconds }));
}

/**
 * @param {Sample[]} samples
 * @param {string} name
 * @param {string} [api]
 */
const select = (samples, name, api) => samples.filter((sample) => sample.name === name && (!api || sample.labels.api === api));

/** @param {Parameters<typeof select>} which */
export const total = (...which) => sum(select(...which).map((sample) => sample.value));

/**
 * Estimates a quantile as Prometheus does, or gives null if there was no request.
 * @param {Sample[]} rates
 * @param {string} api
 * @param {number} quantile
 */
export function latency(rates, api, quantile) {
  const buckets = select(rates, "penstock_request_duration_seconds_bucket", api);
  const rank = quantile * (buckets.at(-1)?.value ?? 0);
  if (rank === 0) return null;
  let [bound, below] = [0, 0];
  for (const { labels, value } of buckets.slice(0, -1)) {
    if (value >= rank) return bound + ((Number(labels.le) - bound) * (rank - below)) / (value - below);
    [bound, below] = [Number(labels.le), value];
  }
  return bound;
}
