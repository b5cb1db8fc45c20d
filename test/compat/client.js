// kafkajs, behind the verbs in README.md.
'use strict'

const { once } = require('node:events')
const fs = require('node:fs')
const readline = require('node:readline')
const { setTimeout } = require('node:timers/promises')
const { CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs')

const setting = name => process.env[`COMPAT_${name}`]
const topic = setting('TOPIC')

function connect() {
  const config = {
    brokers: setting('BROKER').split(','),
    logLevel: logLevel.WARN,
    // The default logger writes to standard output.
    logCreator: () => ({ log }) => console.error(JSON.stringify(log)),
  }
  if (setting('MECHANISM')) {
    config.ssl = { ca: fs.readFileSync(setting('CA')) }
    config.sasl = { mechanism: setting('MECHANISM').toLowerCase(), username: setting('USER'), password: setting('PASSWORD') }
  }
  return new Kafka(config)
}

const newProducer = options => connect().producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner, ...options })

function version() {
  console.log(require('kafkajs/package.json').version)
}

async function produce() {
  const producer = newProducer()
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[setting('CODEC')]
  await producer.connect()
  let messages = []
  for await (const line of readline.createInterface({ input: process.stdin })) {
    if (line) {
      const [partition, value, ...headers] = line.split(' ')
      messages.push({ partition: Number(partition), value, headers: Object.fromEntries(headers.map(header => header.split('='))) })
      continue
    }
    try {
      // kafkajs gives an offset for each batch, and none for a record.
      const batches = await producer.send({ topic, compression, messages })
      for (const { partition } of messages) {
        const batch = batches.find(batch => batch.partition === partition)
        console.log(batch ? `offset ${batch.baseOffset}` : `error send() succeeded without writing to partition ${partition}`)
      }
    } catch (error) {
      messages.forEach(() => console.log('error', error.message))
    }
    messages = []
  }
  await producer.disconnect()
}

async function consume() {
  const consumer = connect().consumer({ groupId: topic, maxWaitTimeInMs: 500 })
  await consumer.connect()
  await consumer.subscribe({ topic, fromBeginning: true })
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      const headers = Object.entries(message.headers).map(([key, text]) => `${key}=${text}`)
      console.log([partition, message.offset, message.value ?? 'null', ...headers].join(' '))
    },
  })
  await once(process.stdin.resume(), 'end')
  await consumer.disconnect()
}

async function transform() {
  const producer = newProducer({ transactionalId: 'transformer', maxInFlightRequests: 1 })
  await producer.connect()
  // kafkajs does not ask for stable offsets, so what the last process left open must end first.
  await (await producer.transaction()).abort()
  const consumer = connect().consumer({ groupId: topic, maxWaitTimeInMs: 500, sessionTimeout: 6000, heartbeatInterval: 1000 })
  const fail = error => {
    console.error(error)
    process.exit(1)
  }
  consumer.on(consumer.events.CRASH, event => fail(event.payload.error))
  await consumer.connect()
  await consumer.subscribe({ topic, fromBeginning: true })
  const transact = async ({ partition, messages }) => {
    const transaction = await producer.transaction()
    await transaction.send({ topic: `${topic}-out`, messages: messages.map(({ value }) => ({ partition, value: String(value).toUpperCase() })) })
    const offset = String(BigInt(messages.at(-1).offset) + 1n)
    await transaction.sendOffsets({ consumerGroupId: topic, topics: [{ topic, partitions: [{ partition, offset }] }] })
    await setTimeout(100)
    await transaction.commit()
  }
  let last = Promise.resolve() // it fetches from each broker at once
  await consumer.run({ autoCommit: false, eachBatch: ({ batch }) => (last = last.then(() => transact(batch)).catch(fail)) })
  await once(process, 'SIGTERM')
}

const verbs = { version, produce, consume, transform }
// After it has lost a broker, kafkajs can keep the event loop alive beyond disconnect().
Promise.resolve(verbs[process.argv[2]]()).then(() => process.stdout.write('', () => process.exit()))
