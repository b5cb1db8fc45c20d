"""confluent-kafka, behind the verbs in README.md."""

import os
import sys
import threading
import time

import confluent_kafka as kafka


def setting(name):
    return os.environ["COMPAT_" + name]


def connection():
    config = {"bootstrap.servers": setting("BROKER")}
    if "COMPAT_MECHANISM" in os.environ:
        config |= {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": setting("CA"),
            "sasl.mechanism": setting("MECHANISM"),
            "sasl.username": setting("USER"),
            "sasl.password": setting("PASSWORD"),
        }
    return config | dict(line.split("=", 1) for line in os.environ.get("COMPAT_SETTINGS", "").splitlines())


def version():
    print(kafka.__version__)


def produce():
    producer = kafka.Producer(connection() | {
        "enable.idempotence": True,
        "compression.type": setting("CODEC"),
        "linger.ms": 60_000,  # only a flush sends
    })
    producer.list_topics(setting("TOPIC"))  # or the first batch may leave in parts

    def report(error, message):
        print(f"error {error.str()}" if error else f"offset {message.offset()}")

    for line in sys.stdin:
        if not line.strip():
            producer.flush()
            continue
        partition, value, *headers = line.split()
        producer.produce(
            setting("TOPIC"), value, partition=int(partition),
            headers=[tuple(header.split("=")) for header in headers], on_delivery=report,
        )


def poll(consumer):
    """Yields messages until standard input ends."""
    input_open = threading.Thread(target=sys.stdin.read, daemon=True)
    input_open.start()
    while input_open.is_alive():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            raise kafka.KafkaException(message.error())
        yield message


def consume():
    consumer = kafka.Consumer(connection() | {
        "group.id": setting("TOPIC"),
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 100,
        "check.crcs": True,
    })
    consumer.subscribe([setting("TOPIC")])
    for message in poll(consumer):
        headers = [f"{key}={text.decode()}" for key, text in message.headers() or []]
        value = "null" if message.value() is None else message.value().decode()
        print(message.partition(), message.offset(), value, *headers)
    consumer.close()


def member():
    config = {
        "group.id": setting("TOPIC"),
        "group.protocol": setting("PROTOCOL"),
        "auto.offset.reset": "earliest",
        # An automatic commit that meets a coordinator's move is sent again, and can undo a later commit.
        "enable.auto.commit": False,
    }
    if setting("PROTOCOL") == "consumer":
        config["group.remote.assignor"] = setting("ASSIGNOR")
    else:
        config |= {"partition.assignment.strategy": setting("ASSIGNOR"), "heartbeat.interval.ms": 200}
    if "COMPAT_INSTANCE" in os.environ:
        config["group.instance.id"] = setting("INSTANCE")

    def report(*event):
        print(time.time_ns() // 1000, *event)

    def reporter(event):
        return lambda _, partitions: [report(event, p.partition) for p in partitions]

    def commit(consumer):
        try:
            consumer.commit(asynchronous=False)
        except kafka.KafkaException as failure:
            print(failure, file=sys.stderr)  # as when there is nothing new to commit

    def revoked(consumer, partitions):
        commit(consumer)
        reporter("revoked")(consumer, partitions)

    consumer = kafka.Consumer(connection() | config)
    consumer.subscribe(
        [os.environ.get("COMPAT_REGEX", setting("TOPIC"))],
        on_assign=reporter("assigned"), on_revoke=revoked, on_lost=reporter("lost"),
    )
    for message in poll(consumer):
        report("read", message.partition(), message.offset())
        if message.offset() % 25 == 0:
            commit(consumer)
    consumer.close()


def transform():
    producer = kafka.Producer(connection() | {"transactional.id": "transformer"})
    producer.init_transactions()
    consumer = kafka.Consumer(connection() | {
        "group.id": setting("TOPIC"),
        "group.instance.id": "transformer",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    })
    consumer.subscribe([setting("TOPIC")])
    while True:
        messages = consumer.consume(1000, 0.05)
        if not messages:
            continue
        producer.begin_transaction()
        offsets = {}
        for message in messages:
            if message.error():
                raise kafka.KafkaException(message.error())
            topic, partition = message.topic(), message.partition()
            producer.produce(topic + "-out", message.value().upper(), partition=partition)
            offsets[partition] = kafka.TopicPartition(topic, partition, message.offset() + 1)
        producer.send_offsets_to_transaction(list(offsets.values()), consumer.consumer_group_metadata())
        producer.flush()
        time.sleep(0.1)
        producer.commit_transaction()


sys.stdout.reconfigure(line_buffering=True)
{"version": version, "produce": produce, "consume": consume, "member": member, "transform": transform}[sys.argv[1]]()
