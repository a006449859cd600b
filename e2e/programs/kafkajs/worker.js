// A queue's worker as KafkaJS's own guide writes one. Its settings are the defaults, but for those given as JSON.
//
//     node worker.js BOOTSTRAP GROUP QUEUE_TOPIC SETTINGS
//
// It prints each job as it begins. It throws on the job "bad", and a job that is a number takes so many seconds.
"use strict";

const process = require("node:process");
const { setTimeout } = require("node:timers/promises");
const { Kafka } = require("kafkajs");

/** @type {import("kafkajs").EachMessageHandler} */
async function eachMessage({ message }) {
  const job = String(message.value);
  process.stdout.write(`job ${job}#${message.headers?.["penstock-attempt"]}\n`);
  if (job === "bad") throw new Error("the job is bad");
  await setTimeout(1000 * (Number(job) || 0));
}

/** @type {(args: string[]) => Promise<void>} */
async function main([bootstrap, groupId, topic, settings]) {
  const consumer = new Kafka({ brokers: [bootstrap] }).consumer({ ...JSON.parse(settings), groupId });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic] });
  await consumer.run({ eachMessage });
}

void main(process.argv.slice(2));
