import { call, callForText } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { age, bytes, count, duration, short } from "../lib/format.js";
import { latency, parseMetrics, ratesBetween, total } from "../lib/metrics.js";
import { live } from "../parts/live.js";
import { createPlot, linear, logarithmic } from "../parts/plot.js";
import { badge, banner, card, empty, heading, list, muted, tiles } from "../parts/widgets.js";

/** @import { Client, Status, View } from "../lib/types.js" */
/** @import { Sample } from "../lib/metrics.js" */

// Made once, so that a look at another page does not empty them.
const traffic = createTrafficPlots();

/** @param {View} view */
export function showOverview({ root, signal, caller }) {
  if (caller.topics && !caller.topics.includes("*") && !caller.whole_proxy) {
    root.append(heading("Overview"), h("section", { class: "card" }, empty("This page is about the whole proxy, and ", caller.role === "acls"
      ? [h("code", {}, caller.name), " lacks Describe on the cluster. The other pages show the topics and groups that it may describe."]
      : ["your token is held to ", h("code", {}, caller.topics?.join(", ")), ". The other pages show what it covers."])));
    return;
  }
  const state = h("div", { class: "badges" });
  const summary = h("div", { class: "stack" });
  const cluster = h("div", { class: "columns wide-first" });
  const { trouble } = live(signal, 1000, async () => {
    /** @type {[Status, {total: number, clients: Client[]}, string]} */
    const [status, connected, metrics] = await Promise.all([
      call("GET", "v1/status", { signal }), call("GET", "v1/clients", { signal }), callForText("GET", "metrics", { signal }),
    ]);
    const samples = parseMetrics(metrics);
    traffic.add(samples);
    patch(state, [status.ready ? badge("ready", "good") : badge("not ready", "bad"), muted(`${status.version} · up ${age(status.started)}`)]);
    patch(summary, [warnings(status), tiles([
      ["Proxies", count(Math.max(1, status.control.proxies.length))],
      ["Brokers", count(status.brokers.length)],
      ["Clients", count(connected.total)],
      ["Connections", count(total([...samples.values()], "penstock_connections"))],
      ["Jobs", count(status.jobs.length)],
    ])]);
    patch(cluster, [clientsCard(connected.clients, connected.total), h("div", { class: "stack" }, proxiesCard(status), brokersCard(status))]);
  });
  root.append(heading("Overview", state), trouble, summary, traffic.element, cluster);
}

function createTrafficPlots() {
  const throughput = createPlot("Throughput", ["In", "Out"], (value) => `${bytes(value)}/s`, linear(1000));
  const requests = createPlot("Requests a second", ["Produce", "Fetch", "Other"], short, linear(10));
  const delays = createPlot("Produce latency", ["p50", "p90", "p99"], duration, logarithmic);
  /** @type {{at: number, samples: Map<string, Sample>} | undefined} */
  let last;
  return {
    element: h("div", { class: "columns" }, throughput.element, requests.element, delays.element),
    /** @param {Map<string, Sample>} samples */
    add(samples) {
      const [before, at] = [last, performance.now()];
      last = { at, samples };
      if (!before) return;
      const rates = ratesBetween(before.samples, samples, (at - before.at) / 1000);
      const [all, produce, fetch] = [undefined, "Produce", "Fetch"].map((api) => total(rates, "penstock_requests_total", api));
      throughput.add(total(rates, "penstock_request_bytes_total"), total(rates, "penstock_reply_bytes_total"));
      requests.add(produce, fetch, Math.max(0, Number((all - produce - fetch).toFixed(3))));
      delays.add(...[0.5, 0.9, 0.99].map((quantile) => latency(rates, "Produce", quantile)));
    },
  };
}

/** @param {Status} status */
function warnings(status) {
  return [
    status.reason && banner("bad", `This proxy is not ready: ${status.reason}`),
    status.last_reload?.error && banner("warn", `The last reload failed, so an older config is running: ${status.last_reload.error}`),
    status.control.policies_differ && banner("warn", "The proxies do not all have the same policies."),
    status.jobs.filter((job) => job.error).map((job) => banner("bad", `The job ${job.name} ${job.stopped ? "has stopped" : "is failing"}: ${job.error}`)),
  ];
}

/**
 * @param {Client[]} clients
 * @param {number} inAll
 */
function clientsCard(clients, inAll) {
  const keyOf = (/** @type {Client} */ client) => JSON.stringify([client.client_id, client.address, client.principal]);
  // By name, since rows that change places every second cannot be read.
  return card("Clients of this proxy", list(clients.toSorted((a, b) => keyOf(a).localeCompare(keyOf(b), "en", { numeric: true })), keyOf, [
    ["Client id", (client) => client.client_id || muted("none"), "name"],
    ["Address", (client) => (client.address === "0.0.0.0" ? muted("this proxy") : client.address)],
    ["Principal", (client) => muted(client.principal)],
    ["Connections", (client) => count(client.connections), "number"],
    ["In", (client) => bytes(client.request_bytes), "number"],
    ["Out", (client) => bytes(client.reply_bytes), "number"],
  ], "No Kafka client is connected."), inAll > clients.length && muted(`the busiest ${clients.length} of ${count(inAll)}`));
}

/** @param {Status} status */
function proxiesCard({ control, jobs }) {
  return card("Proxies", list(control.proxies, (proxy) => proxy.id, [
    ["Address", (proxy) => [proxy.address, " ", proxy.self && badge("this one", "info")], "name"],
    ["Policies", (proxy) => h("code", {}, proxy.fingerprint.slice(0, 8))],
    ["Jobs", (proxy) => count(jobs.filter((job) => job.owner === proxy.id).length), "number"],
  ], "This proxy knows of no peers. It looks for them only while it has policies."));
}

/** @param {Status} status */
function brokersCard({ brokers }) {
  return card("Brokers", list(brokers, (broker) => String(broker.node_id), [
    ["Node", (broker) => broker.node_id, "name"],
    ["Address", (broker) => broker.address],
  ], "No broker has answered yet."));
}
