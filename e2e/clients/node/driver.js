// Drives KafkaJS, as the README of the clients folder describes.
'use strict';

const { CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs');

const [action, bootstrap, topic, countText, ...rest] = process.argv.slice(2);
const count = Number(countText);
const kafka = new Kafka({
  brokers: bootstrap.split(','),
  logLevel: logLevel.WARN,
  logCreator: () => ({ log }) => console.error(JSON.stringify(log)),
});

async function connectProducer(settings) {
  const producer = kafka.producer({
    createPartitioner: Partitioners.DefaultPartitioner,
    ...settings,
  });
  await producer.connect();
  return producer;
}

// Returns the consumer, which is still in its group, with what it read and where it has got to.
async function read(groupId) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  const messages = [];
  const next = new Map();
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
    const eachMessage = async ({ partition, message }) => {
      next.set(partition, { partition, offset: String(Number(message.offset) + 1) });
      if (messages.push(message) === count) resolve();
    };
    consumer.run({ autoCommit: false, eachMessage }).catch(reject);
  });
  return { consumer, messages, partitions: [...next.values()] };
}

async function produce(...writers) {
  for (const key of writers) {
    const [acks, codec] = key.split(':');
    const producer = await connectProducer({ idempotent: acks === 'all' });
    await producer.send({
      topic,
      acks: acks === 'all' ? -1 : Number(acks),
      compression: { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec],
      messages: Array.from({ length: count }, (_, n) => ({
        key,
        value: String(n).padStart(100, '0'),
        headers: { n: String(n) },
      })),
    });
    await producer.disconnect();
  }
}

async function consume(group) {
  const { consumer, messages, partitions } = await read(group);
  for (const { key, value, headers } of messages) console.log(`${key} ${value} ${headers.n}`);
  await consumer.commitOffsets(partitions.map((position) => ({ topic, ...position })));
  await consumer.disconnect();
}

async function transact(group, target) {
  const { consumer, messages, partitions } = await read(group);
  const producer = await connectProducer({
    transactionalId: group,
    idempotent: true,
    maxInFlightRequests: 1,
  });
  const copies = messages.map(({ key, value, headers }) => ({ key, value, headers }));
  for (const commit of [false, true]) {
    const transaction = await producer.transaction();
    await transaction.send({ topic: target, messages: copies });
    if (commit) {
      await transaction.sendOffsets({ consumerGroupId: group, topics: [{ topic, partitions }] });
      await transaction.commit();
    } else {
      await transaction.abort();
    }
  }
  await producer.disconnect();
  await consumer.disconnect();
}

({ produce, consume, transact })[action](...rest);
