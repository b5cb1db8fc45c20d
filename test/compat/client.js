// kafkajs, behind the verbs in README.md.
'use strict'

const { once } = require('node:events')
const fs = require('node:fs')
const readline = require('node:readline')
const { CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs')

const setting = name => process.env[`COMPAT_${name}`]
const topic = setting('TOPIC')

function connect() {
  const config = {
    brokers: [setting('BROKER')],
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

async function transact() {
  const producer = newProducer({ transactionalId: 'payments' })
  try {
    await producer.connect()
    await producer.transaction()
  } catch (error) {
    console.log('error', error.message)
  }
  await producer.disconnect()
}

const verbs = { version, produce, consume, transact }
// After it has lost a broker, kafkajs can keep the event loop alive beyond disconnect().
Promise.resolve(verbs[process.argv[2]]()).then(() => process.stdout.write('', () => process.exit()))
