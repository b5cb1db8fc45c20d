import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.config.ConfigResource;

/** Takes a topic and a group through their lives with the AdminClient, and prints what it sees. */
final class Administer {
  private static final int RECORDS = 10;

  private final Admin admin;
  private final String topic = Client.setting("TOPIC");
  private final String group = topic;
  private final TopicPartition first = new TopicPartition(topic, 0);

  private Administer(Admin admin) {
    this.admin = admin;
  }

  static void run() throws Exception {
    try (var admin = Admin.create(Client.config(Map.of()))) {
      var steps = new Administer(admin);
      steps.create();
      steps.configure();
      steps.fill();
      steps.readInAGroup();
      steps.trim();
      steps.delete();
    }
  }

  private static void show(String what, Object value) {
    System.out.println(what + ": " + value);
  }

  private static String refusal(KafkaFuture<?> result) throws InterruptedException {
    try {
      return "accepted with " + result.get();
    } catch (ExecutionException refused) {
      return refused.getCause().getClass().getSimpleName();
    }
  }

  private int broker() throws Exception {
    return admin.describeCluster().controller().get().id();
  }

  private void create() throws Exception {
    show("brokers", admin.describeCluster().nodes().get().size());
    var wanted = List.of(new NewTopic(topic, 2, (short) 3).configs(Map.of("retention.ms", "3600000")));
    show("created with retention.ms", admin.createTopics(wanted).config(topic).get().get("retention.ms").value());
    show("created again", refusal(admin.createTopics(wanted).all()));
    admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(4))).all().get();
    var partitions = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
    show("partitions", partitions.size());
    show("replicas", partitions.get(0).replicas().size());
    show("topics", admin.listTopics().names().get());
    show("ACLs", admin.describeAcls(AclBindingFilter.ANY).values().get());
  }

  private KafkaFuture<Void> alter(ConfigResource resource, AlterConfigOp.OpType op, String key, String value) {
    return admin.incrementalAlterConfigs(Map.of(resource, List.of(new AlterConfigOp(new ConfigEntry(key, value), op)))).all();
  }

  private void configure() throws Exception {
    var own = new ConfigResource(ConfigResource.Type.TOPIC, topic);
    var broker = new ConfigResource(ConfigResource.Type.BROKER, String.valueOf(broker()));
    alter(own, AlterConfigOp.OpType.SET, "segment.ms", "60000").get();
    alter(own, AlterConfigOp.OpType.DELETE, "retention.ms", null).get();
    alter(broker, AlterConfigOp.OpType.SET, "log.retention.bytes", "1000000").get();
    show("an unknown policy", refusal(alter(own, AlterConfigOp.OpType.SET, "cleanup.policy", "archive")));
    var configs = admin.describeConfigs(List.of(own, broker)).all().get();
    for (var key : List.of("segment.ms", "retention.ms", "retention.bytes")) {
      var entry = configs.get(own).get(key);
      show(key, entry.value() + " " + entry.source());
    }
    show("log.retention.bytes", configs.get(broker).get("log.retention.bytes").value());
  }

  private long offset(OffsetSpec spec) throws Exception {
    return admin.listOffsets(Map.of(first, spec)).partitionResult(first).get().offset();
  }

  private void fill() throws Exception {
    try (var producer = Client.producer(Map.of())) {
      for (int i = 0; i < RECORDS; i++) {
        producer.send(new ProducerRecord<>(topic, 0, 1000L * i, null, "record " + i)).get();
      }
    }
    show("latest", offset(OffsetSpec.latest()));
    show("at 2500 ms", offset(OffsetSpec.forTimestamp(2500)));
    show("newest", offset(OffsetSpec.maxTimestamp()));
  }

  private Object committed() throws Exception {
    var offset = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().get(first);
    return offset == null ? "none" : offset.offset();
  }

  private void readInAGroup() throws Exception {
    try (var consumer = Client.consumer()) {
      for (int read = 0; read < RECORDS; ) {
        read += consumer.poll(Duration.ofMillis(100)).count();
      }
      var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
      show("group", described.groupState());
      described.members().forEach(member -> show("member's partitions", member.assignment().topicPartitions().size()));
      show("group deleted in use", refusal(admin.deleteConsumerGroups(List.of(group)).all()));
    }
    show("groups", admin.listGroups().all().get().stream().map(listed -> listed.groupId()).toList());
    show("committed", committed());
    admin.alterConsumerGroupOffsets(group, Map.of(first, new OffsetAndMetadata(4))).all().get();
    show("committed after a reset", committed());
    admin.deleteConsumerGroupOffsets(group, Set.of(first)).all().get();
    show("committed after a delete", committed());
  }

  private long size() throws Exception {
    var dirs = admin.describeLogDirs(List.of(broker())).allDescriptions().get().get(broker());
    return dirs.values().stream().mapToLong(dir -> dir.replicaInfos().get(first).size()).sum();
  }

  private void trim() throws Exception {
    long before = size();
    var deleted = admin.deleteRecords(Map.of(first, RecordsToDelete.beforeOffset(RECORDS / 2)));
    show("low watermark", deleted.lowWatermarks().get(first).get().lowWatermark());
    show("earliest", offset(OffsetSpec.earliest()));
    show("share of the log's size left", (double) size() / before);
  }

  private void delete() throws Exception {
    admin.deleteConsumerGroups(List.of(group)).all().get();
    show("groups after a delete", admin.listGroups().all().get());
    admin.deleteTopics(List.of(topic)).all().get();
    show("topic after a delete", refusal(admin.describeTopics(List.of(topic)).allTopicNames()));
  }
}
