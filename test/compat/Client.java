import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.internals.AppInfoParser;

/** The Java client, behind the verbs in README.md. */
public final class Client {
  private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in, UTF_8));

  public static void main(String[] args) throws Exception {
    switch (args[0]) {
      case "version" -> System.out.println(AppInfoParser.getVersion());
      case "produce" -> produce();
      case "consume" -> consume();
      case "member" -> Member.run();
      case "transform" -> transform();
      case "administer" -> Administer.run();
      default -> throw new IllegalArgumentException("unknown verb " + args[0]);
    }
  }

  static String setting(String name) {
    return System.getenv("COMPAT_" + name);
  }

  /** Returns the settings that reach the broker, and those given. */
  static Map<String, Object> config(Map<String, String> own) {
    var config = new HashMap<String, Object>(own);
    config.put("bootstrap.servers", setting("BROKER"));
    if (setting("MECHANISM") != null) {
      config.put("security.protocol", "SASL_SSL");
      config.put("ssl.truststore.type", "PEM");
      config.put("ssl.truststore.location", setting("CA"));
      config.put("sasl.mechanism", setting("MECHANISM"));
      config.put("sasl.jaas.config",
          "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"%s\" password=\"%s\";"
              .formatted(setting("USER"), setting("PASSWORD")));
    }
    if (setting("SETTINGS") != null) {
      setting("SETTINGS").lines().map(line -> line.split("=", 2)).forEach(pair -> config.put(pair[0], pair[1]));
    }
    return config;
  }

  static KafkaProducer<String, String> producer(Map<String, String> own) {
    return new KafkaProducer<>(config(own), new StringSerializer(), new StringSerializer());
  }

  static KafkaConsumer<String, String> consumer() {
    return consumer(Map.of("auto.commit.interval.ms", "100"));
  }

  private static KafkaConsumer<String, String> consumer(Map<String, String> own) {
    var config = config(own);
    config.putAll(Map.of("group.id", setting("TOPIC"), "auto.offset.reset", "earliest"));
    var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of(setting("TOPIC")));
    return consumer;
  }

  private static void produce() throws IOException {
    var own = Map.of("enable.idempotence", "true", "compression.type", setting("CODEC"),
        "linger.ms", "60000", "batch.size", "500000"); // only a flush sends
    try (var producer = producer(own)) {
      for (String line; (line = INPUT.readLine()) != null; ) {
        if (line.isEmpty()) {
          producer.flush();
          continue;
        }
        producer.send(parse(line), (stored, error) ->
            System.out.println(error == null ? "offset " + stored.offset() : "error " + error.getMessage()));
      }
    }
  }

  private static ProducerRecord<String, String> parse(String line) {
    var words = List.of(line.split(" "));
    var record = new ProducerRecord<String, String>(setting("TOPIC"), Integer.valueOf(words.get(0)), null, words.get(1));
    for (var header : words.subList(2, words.size())) {
      var parts = header.split("=");
      record.headers().add(parts[0], parts[1].getBytes(UTF_8));
    }
    return record;
  }

  /** Returns a thread that lives until standard input ends. */
  static Thread watchInput() {
    var inputOpen = new Thread(() -> INPUT.lines().forEach(line -> {}));
    inputOpen.setDaemon(true);
    inputOpen.start();
    return inputOpen;
  }

  private static void consume() {
    var inputOpen = watchInput();
    try (var consumer = consumer()) {
      while (inputOpen.isAlive()) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          var line = new StringBuilder(record.partition() + " " + record.offset() + " " + record.value());
          record.headers().forEach(header -> line.append(" " + header.key() + "=" + new String(header.value(), UTF_8)));
          System.out.println(line);
        }
      }
    }
  }

  private static void transform() throws InterruptedException {
    var producer = producer(Map.of("transactional.id", "transformer"));
    producer.initTransactions();
    var consumer = consumer(Map.of("group.instance.id", "transformer", "enable.auto.commit", "false", "isolation.level", "read_committed"));
    while (true) {
      var records = consumer.poll(Duration.ofSeconds(1));
      if (records.isEmpty()) {
        continue;
      }
      producer.beginTransaction();
      records.forEach(r -> producer.send(new ProducerRecord<>(r.topic() + "-out", r.partition(), null, r.value().toUpperCase())));
      producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
      producer.flush();
      Thread.sleep(100);
      producer.commitTransaction();
    }
  }
}
