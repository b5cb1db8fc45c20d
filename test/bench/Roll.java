import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The traffic of BenchmarkAimRoll: prints a line for each record that is acknowledged or consumed, until it is killed. */
public class Roll {
    static final String TOPIC = "roll";
    static final int PARTITIONS = 12, TICK_MS = 20, VALUE_BYTES = 1 << 10;

    public static void main(String[] args) throws InterruptedException {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> System.out.println(error));
        System.setProperty("java.util.logging.SimpleFormatter.format", "%1$tT.%1$tL %5$s%n");
        var level = args.length > 1 ? Level.FINE : Level.SEVERE;
        var logger = Logger.getLogger("");
        logger.setLevel(level);
        logger.getHandlers()[0].setLevel(level);
        for (int i = 0; i < 2; i++) {
            new Thread(() -> consume(args[0])).start();
        }
        produce(args[0]);
    }

    static void produce(String seeds) throws InterruptedException {
        var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", seeds), new StringSerializer(), new StringSerializer());
        var value = "x".repeat(VALUE_BYTES);
        for (int number = 0; ; number++) {
            var key = Integer.toString(number);
            for (int partition = 0; partition < PARTITIONS; partition++) {
                producer.send(new ProducerRecord<>(TOPIC, partition, key, value),
                        (stored, error) -> System.out.println(error != null ? error : "acknowledged " + stored.partition() + " " + key));
            }
            Thread.sleep(TICK_MS);
        }
    }

    static void consume(String seeds) {
        var settings = Map.<String, Object>of("bootstrap.servers", seeds, "group.id", TOPIC, "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(TOPIC));
        while (true) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                System.out.println("consumed " + record.partition() + " " + record.key());
            }
        }
    }
}
