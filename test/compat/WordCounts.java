import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A Flink job that writes "WORD COUNT" to the topic "counts" for each record of "words", exactly once. Its arguments
 * are the brokers, how the sink names its transactions, and Flink's settings as KEY=VALUE. It runs until it is killed.
 */
public final class WordCounts {
  public static void main(String[] args) throws Exception {
    var settings = new Configuration();
    for (var i = 2; i < args.length; i++) {
      var parts = args[i].split("=", 2);
      settings.setString(parts[0], parts[1]);
    }
    var words = KafkaSource.<String>builder()
        .setBootstrapServers(args[0])
        .setTopics("words")
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setValueOnlyDeserializer(new SimpleStringSchema())
        .build();
    var counts = KafkaSink.<String>builder()
        .setBootstrapServers(args[0])
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix("word-counts")
        .setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(args[1]))
        .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
            .setTopic("counts").setValueSerializationSchema(new SimpleStringSchema()).build())
        .build();

    var flink = StreamExecutionEnvironment.createLocalEnvironment(2, settings);
    flink.fromSource(words, WatermarkStrategy.noWatermarks(), "words")
        .map(word -> Tuple2.of(word, 1), Types.<Tuple2<String, Integer>>TUPLE(Types.STRING, Types.INT))
        .keyBy(count -> count.f0, Types.STRING)
        .sum(1)
        .map(count -> count.f0 + " " + count.f1, Types.STRING)
        .sinkTo(counts);
    flink.execute();
  }
}
