// Drives KafkaJS on commands from standard input. See e2e/client for the lines.
"use strict";

const process = require("node:process");
const readline = require("node:readline");
const { Kafka, logLevel } = require("kafkajs");

/**
 * @typedef {{topic: string, partition: number}} Partition
 * @typedef {Partition & {key: string, value: string, tombstone: boolean, offset: number, headers?: {key: string, value: string}[]}} KafkaRecord
 * @typedef {{op: string, id: number, records?: KafkaRecord[]}} Command
 * @typedef {object} Opening
 * @property {boolean} producer
 * @property {string[]} topics
 * @property {number} limit
 * @property {object} settings
 * @property {boolean} settings.fromBeginning
 * @property {import("kafkajs").KafkaConfig} settings.kafka
 * @property {import("kafkajs").ProducerConfig & import("kafkajs").ConsumerConfig} settings.role
 * @property {import("kafkajs").ProducerBatch & import("kafkajs").ConsumerRunConfig} settings.call
 * @typedef {object} Driver
 * @property {Record<string, (records: KafkaRecord[]) => Promise<unknown>>} calls
 * @property {(records: KafkaRecord[]) => Promise<number[]>} [send] gives the records' offsets
 */

/** @type {(type: string, fields: object) => void} */
const emit = (type, fields) => void process.stdout.write(JSON.stringify({ type, ...fields }) + "\n");

/** @type {(failure: unknown) => {code: number, text: string}} */
function describe(failure) {
  let code = 0;
  for (let cause = failure; cause instanceof Error && code === 0; cause = cause.cause) {
    code = "code" in cause && typeof cause.code === "number" ? Math.max(0, cause.code) : 0;
  }
  return { code, text: String(failure) };
}

/** @type {(record: KafkaRecord) => import("kafkajs").TopicMessages} */
function toTopicMessages({ topic, partition, key, value, tombstone, headers = [] }) {
  const message = {
    partition,
    key: key || null,
    value: tombstone ? null : value,
    headers: Object.fromEntries(headers.map((header) => [header.key, header.value])),
  };
  return { topic, messages: [message] };
}

/** @type {(kafka: Kafka, opening: Opening) => Driver} */
function driveProducer(kafka, { settings }) {
  const producer = kafka.producer(settings.role);
  /** @type {import("kafkajs").Transaction | undefined} */
  let transaction;
  return {
    calls: {
      open: () => producer.connect(),
      begin: async () => (transaction = await producer.transaction()),
      commit: async () => transaction?.commit(),
      abort: async () => transaction?.abort(),
      close: () => producer.disconnect(),
    },
    async send(records) {
      const batch = { ...settings.call, topicMessages: records.map(toTopicMessages) };
      const written = await (transaction ?? producer).sendBatch(batch);
      const next = new Map(written.map((w) => [`${w.topicName}/${w.partition}`, Number(w.baseOffset)]));
      return records.map(({ topic, partition }) => {
        const offset = next.get(`${topic}/${partition}`) ?? -1;
        next.set(`${topic}/${partition}`, offset + 1);
        return offset;
      });
    },
  };
}

/** @type {(kafka: Kafka, opening: Opening) => Driver} */
function driveConsumer(kafka, { settings, topics, limit }) {
  let room = limit;
  const consumer = kafka.consumer(settings.role);
  /** @type {Map<string, import("kafkajs").TopicPartitionOffset>} */
  const positions = new Map();
  /** @type {Partition[]} */
  let held = [];
  const revoke = () => {
    if (held.length > 0) emit("revoked", { partitions: held });
    held = [];
    positions.clear();
  };
  consumer.on(consumer.events.REBALANCING, revoke);
  consumer.on(consumer.events.STOP, revoke);
  consumer.on(consumer.events.CRASH, ({ payload }) => emit("error", { error: describe(payload.error) }));
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    revoke();
    held = Object.entries(payload.memberAssignment).flatMap(([topic, partitions]) =>
      partitions.map((partition) => ({ topic, partition })),
    );
    emit("assigned", { partitions: held });
  });

  /** @type {import("kafkajs").EachMessageHandler} */
  async function eachMessage({ topic, partition, message }) {
    const offset = Number(message.offset);
    positions.set(`${topic}/${partition}`, { topic, partition, offset: String(offset + 1) });
    const headers = Object.entries(message.headers ?? {}).flatMap(([key, values]) =>
      [values].flat().map((value) => ({ key, value: value?.toString() })),
    );
    const [key, value] = [message.key?.toString(), message.value?.toString()];
    emit("record", { record: { topic, partition, offset, key, value, tombstone: message.value === null, headers } });
    if (--room === 0) consumer.pause(topics.map((name) => ({ topic: name })));
  }

  return {
    calls: {
      async open() {
        await consumer.connect();
        await consumer.subscribe({ topics, fromBeginning: settings.fromBeginning });
        // run() resolves only once the group is joined, and other clients open before that.
        consumer.run({ ...settings.call, eachMessage }).catch((e) => emit("error", { error: describe(e) }));
      },
      commit: () => consumer.commitOffsets([...positions.values()]),
      seek: async ([{ topic, partition, offset }]) => consumer.seek({ topic, partition, offset: String(offset) }),
      close: () => consumer.disconnect(),
    },
  };
}

/**
 * Fetches a token for a login. With no URL, the password is the token.
 * @type {(sasl: {mechanism: string, username?: string, password?: string, tokenUrl?: string}) => Promise<string>}
 */
async function token({ username, password = "", tokenUrl }) {
  if (!tokenUrl) return password;
  const answer = await globalThis.fetch(tokenUrl, {
    method: "POST",
    headers: { Authorization: `Basic ${globalThis.btoa(`${username}:${password}`)}` },
    body: new globalThis.URLSearchParams({ grant_type: "client_credentials" }),
  });
  return /** @type {{access_token: string}} */ (await answer.json()).access_token;
}

/** @type {(opening: Opening) => Driver} */
function drive(opening) {
  const { sasl } = opening.settings.kafka;
  if (sasl?.mechanism === "oauthbearer") {
    Object.assign(sasl, { oauthBearerProvider: async () => ({ value: await token(sasl) }) });
  }
  const kafka = new Kafka({
    ...opening.settings.kafka,
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => process.stderr.write(JSON.stringify(entry.log) + "\n"),
  });
  return (opening.producer ? driveProducer : driveConsumer)(kafka, opening);
}

/** @type {(driver: Driver, command: Command) => Promise<void>} */
async function obey(driver, { op, id, records }) {
  if (records && driver.send) {
    // Not awaited, so that sends overlap.
    driver.send(records).then(
      (offsets) => offsets.forEach((offset, i) => emit("done", { id: id + i, offset })),
      (failure) => records.forEach((_, i) => emit("done", { id: id + i, error: describe(failure) })),
    );
    return;
  }
  await driver.calls[op](records ?? []).then(
    () => emit("done", { id }),
    (failure) => emit("done", { id, error: describe(failure) }),
  );
}

async function main() {
  /** @type {Driver | undefined} */
  let driver;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    if (driver) await obey(driver, JSON.parse(line));
    else driver = drive(JSON.parse(line));
  }
  process.exit(0);
}

void main();
