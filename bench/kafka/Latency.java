import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Latency SERVERS SECONDS: feeds latency.sql 100,000 events a second, and prints the number of results and the
 * median, 99th percentile and maximum of their latency in milliseconds.
 *
 * <p>A latency runs from when the record that closes a window is due to be sent until this consumer has a row of that
 * window. So it includes two trips through the broker, and any delay in sending.
 */
public class Latency {
    static final int EVENTS_PER_MS = 100, PAGES = 100, WINDOW_MS = 100, WARM_UP_MS = 60_000;
    static final long FIRST_MS = 1_700_000_000_000L;

    public static void main(String[] args) throws Exception {
        String servers = args[0];
        int windows = Integer.parseInt(args[1]) * 1000 / WINDOW_MS;
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", servers))) {
            var topics = List.of(new NewTopic("ticks", 2, (short) 1), new NewTopic("tick-sums", 1, (short) 1));
            admin.createTopics(topics).all().get();
        }
        System.out.println("ready");

        long start = System.nanoTime();
        Thread sender = new Thread(() -> send(servers, start));
        sender.setDaemon(true);
        sender.start();
        double[] latencies = receive(servers, start, windows * PAGES);
        Arrays.sort(latencies);
        int count = latencies.length;
        System.out.println(count + " " + latencies[count / 2] + " " + latencies[count * 99 / 100] + " " + latencies[count - 1]);
        System.exit(0);
    }

    /** Each millisecond's events are due at its start, and go to both partitions. */
    static void send(String servers, long start) {
        Map<String, Object> settings = Map.of("bootstrap.servers", servers, "linger.ms", 1, "batch.size", 65536);
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        for (long ms = 0; ; ms++) {
            for (long wait; (wait = start + ms * 1_000_000 - System.nanoTime()) > 0; ) {
                LockSupport.parkNanos(wait);
            }
            for (int event = 0; event < EVENTS_PER_MS; event++) {
                String value = "{\"page\":" + event % PAGES + ",\"amount\":" + event + ",\"ms\":" + (FIRST_MS + ms) + "}";
                producer.send(new ProducerRecord<>("ticks", event % 2, null, value.getBytes(StandardCharsets.US_ASCII)));
            }
        }
    }

    static double[] receive(String servers, long start, int count) {
        Map<String, Object> settings = Map.of("bootstrap.servers", servers, "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.assign(List.of(new TopicPartition("tick-sums", 0)));
        double[] latencies = new double[count];
        for (int received = 0; received < count; ) {
            var records = consumer.poll(Duration.ofSeconds(60));
            double nowMs = (System.nanoTime() - start) / 1e6;
            if (records.isEmpty()) {
                throw new IllegalStateException("no result for a minute");
            }
            for (var record : records) {
                String[] fields = record.value().split(",");
                if (Long.parseLong(fields[2]) != WINDOW_MS * EVENTS_PER_MS / PAGES) {
                    throw new IllegalStateException("a window has the wrong count: " + record.value());
                }
                long closingMs = Long.parseLong(fields[0]) - FIRST_MS + 1;
                if (closingMs > WARM_UP_MS && received < count) {
                    latencies[received++] = nowMs - closingMs;
                }
            }
        }
        return latencies;
    }
}
