import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.WindowStore;

/**
 * A Streams program that joins the stream "clicks" with the table "users", and writes the clicks of each
 * city and minute to "counts". Its argument is a file of properties. It runs until standard input ends.
 */
public final class ClickCounts {
  public static void main(String[] args) throws Exception {
    var properties = new Properties();
    try (var file = Files.newBufferedReader(Path.of(args[0]))) {
      properties.load(file);
    }
    var streams = new KafkaStreams(topology(), properties);
    streams.setGlobalStateRestoreListener(new RestoreReporter());
    streams.setStateListener((state, before) -> {
      if (state == KafkaStreams.State.ERROR) {
        Runtime.getRuntime().halt(1);
      }
    });
    streams.start();
    Client.watchInput().join();
    // Otherwise the next run waits for this one's session to expire.
    streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
  }

  /** The stores have no cache, so that each update reaches a changelog and leaves something to compact. */
  private static Topology topology() {
    var text = Serdes.String();
    var builder = new StreamsBuilder();
    var users = builder.table("users", Consumed.with(text, text),
        Materialized.<String, String, KeyValueStore<Bytes, byte[]>>as("cities").withCachingDisabled());
    builder.stream("clicks", Consumed.with(text, text))
        .join(users, (page, city) -> city)
        .groupBy((user, city) -> city, Grouped.with("by-city", text, text))
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
        .count(Materialized.<String, Long, WindowStore<Bytes, byte[]>>as("windows").withCachingDisabled())
        .toStream()
        .map((city, count) -> KeyValue.pair(city.key() + "@" + city.window().start(), count.toString()))
        .to("counts", Produced.with(text, text));
    return builder.build();
  }

  /** Prints "CHANGELOG RECORDS" for each partition that has been restored. */
  private static final class RestoreReporter implements StateRestoreListener {
    @Override
    public void onRestoreStart(TopicPartition changelog, String store, long from, long to) {}

    @Override
    public void onBatchRestored(TopicPartition changelog, String store, long to, long records) {}

    @Override
    public void onRestoreEnd(TopicPartition changelog, String store, long records) {
      System.out.println(changelog.topic() + " " + records);
    }
  }
}
