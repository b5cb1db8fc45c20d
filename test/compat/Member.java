import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The verb "member" of README.md. */
final class Member implements ConsumerRebalanceListener {
  private final KafkaConsumer<String, String> consumer;

  private Member(KafkaConsumer<String, String> consumer) {
    this.consumer = consumer;
  }

  static void run() {
    var inputOpen = Client.watchInput();
    try (var consumer = new KafkaConsumer<>(Client.config(settings()), new StringDeserializer(), new StringDeserializer())) {
      if (Client.setting("REGEX") != null) {
        consumer.subscribe(new SubscriptionPattern(Client.setting("REGEX")), new Member(consumer));
      } else {
        consumer.subscribe(List.of(Client.setting("TOPIC")), new Member(consumer));
      }
      while (inputOpen.isAlive()) {
        consumer.poll(Duration.ofMillis(100)).forEach(record -> report("read " + record.partition() + " " + record.offset()));
      }
    }
  }

  private static Map<String, String> settings() {
    var own = new HashMap<>(Map.of("group.id", Client.setting("TOPIC"), "group.protocol", Client.setting("PROTOCOL"),
        "auto.offset.reset", "earliest", "auto.commit.interval.ms", "1000"));
    var assignor = Client.setting("ASSIGNOR");
    if (Client.setting("PROTOCOL").equals("consumer")) {
      own.put("group.remote.assignor", assignor);
    } else {
      own.put("partition.assignment.strategy", (assignor.equals("range") ? RangeAssignor.class : CooperativeStickyAssignor.class).getName());
      own.put("heartbeat.interval.ms", "200");
    }
    if (Client.setting("INSTANCE") != null) {
      own.put("group.instance.id", Client.setting("INSTANCE"));
    }
    return own;
  }

  private static void report(String event) {
    System.out.println(ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()) + " " + event);
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    partitions.forEach(p -> report("assigned " + p.partition()));
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    consumer.commitSync(); // a cooperative member reads on after its last automatic commit
    partitions.forEach(p -> report("revoked " + p.partition()));
  }

  @Override
  public void onPartitionsLost(Collection<TopicPartition> partitions) {
    partitions.forEach(p -> report("lost " + p.partition()));
  }
}
