import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;

/**
 * Streams SERVERS JOB TOPIC EVENTS: a job of bench/kafka on Kafka Streams. Prints the processor seconds and the seconds
 * from its first record until all are committed.
 */
public class Streams {
    static final Duration WINDOW = Duration.ofSeconds(10);
    /** A repartition topic does not keep the order of time, so a short grace would drop rows. */
    static final Duration GRACE = Duration.ofDays(1);
    static final DateTimeFormatter SECONDS = DateTimeFormatter.ofPattern("yyyy-MM-dd HH:mm:ss");
    static final ObjectReader JSON =
            new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES).readerFor(Click.class);
    static final Serde<long[]> TOTALS = Serdes.serdeFrom(
            (topic, all) -> ByteBuffer.allocate(24).putLong(all[0]).putLong(all[1]).putLong(all[2]).array(),
            (topic, bytes) -> {
                ByteBuffer all = ByteBuffer.wrap(bytes);
                return new long[] {all.getLong(), all.getLong(), all.getLong()};
            });
    static final CountDownLatch FIRST = new CountDownLatch(1);

    public static class Click {
        public long event_id, amount;
        public String page, country, ts;
    }

    static Click parse(String topic, byte[] bytes) {
        FIRST.countDown();
        try {
            return JSON.readValue(bytes);
        } catch (IOException cause) {
            throw new UncheckedIOException(cause);
        }
    }

    static long millis(Click click) {
        return LocalDateTime.parse(click.ts.replace(' ', 'T')).toInstant(ZoneOffset.UTC).toEpochMilli();
    }

    /** As Flink writes a time: without zeros at the end of its fraction. */
    static String trimmed(String time) {
        int end = time.length();
        while (end > 19 && (time.charAt(end - 1) == '0' || time.charAt(end - 1) == '.')) {
            end--;
        }
        return time.substring(0, end);
    }

    static KStream<String, String> copy(KStream<String, Click> clicks, CountDownLatch left) {
        return clicks.peek((key, click) -> left.countDown())
                .filter((key, click) -> !click.country.equals("JP"))
                .mapValues(click -> "{\"event_id\":" + click.event_id + ",\"page\":\"" + click.page + "\",\"cents\":"
                        + click.amount * 100 + ",\"ts\":\"" + trimmed(click.ts) + "\"}");
    }

    static KStream<String, String> tumble(KStream<String, Click> clicks, CountDownLatch left) {
        return clicks.map((key, click) -> KeyValue.pair(click.page, click.amount))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
                .windowedBy(TimeWindows.ofSizeAndGrace(WINDOW, GRACE))
                .aggregate(() -> new long[3], (page, amount, all) -> {
                    left.countDown();
                    return new long[] {all[0] + 1, all[1] + amount, Math.max(all[2], amount)};
                }, Materialized.<String, long[]>as(Stores.inMemoryWindowStore("sums", GRACE.plus(WINDOW), WINDOW, false))
                        .withKeySerde(Serdes.String()).withValueSerde(TOTALS))
                .toStream()
                .map((key, all) -> KeyValue.pair(key.key(), "{\"window_start\":\""
                        + SECONDS.format(key.window().startTime().atOffset(ZoneOffset.UTC)) + "\",\"page\":\"" + key.key()
                        + "\",\"clicks\":" + all[0] + ",\"total\":" + all[1] + ",\"largest\":" + all[2] + "}"));
    }

    static long cpuMillis() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis();
    }

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.putAll(Map.of(
                "bootstrap.servers", args[0], "application.id", args[2], "commit.interval.ms", 1000,
                "num.stream.threads", Runtime.getRuntime().availableProcessors(),
                "processing.guarantee", args[1].endsWith("exactly-once") ? "exactly_once_v2" : "at_least_once",
                "statestore.cache.max.bytes", 256 << 20, "producer.batch.size", 1_000_000));
        CountDownLatch left = new CountDownLatch(Integer.parseInt(args[3]));
        StreamsBuilder builder = new StreamsBuilder();
        Serde<Click> json = Serdes.serdeFrom((topic, click) -> null, Streams::parse);
        KStream<String, Click> clicks = builder.stream(List.of("clicks-0", "clicks-1"),
                Consumed.with(Serdes.String(), json).withTimestampExtractor((record, previous) ->
                        args[1].equals("tumble") ? millis((Click) record.value()) : record.timestamp()));
        (args[1].equals("tumble") ? tumble(clicks, left) : copy(clicks, left))
                .to(args[2], Produced.with(Serdes.String(), Serdes.String()));
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(cause -> {
            cause.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
        FIRST.await();
        long startMillis = System.currentTimeMillis(), startCpuMillis = cpuMillis();
        left.await();
        streams.close();
        System.out.println((cpuMillis() - startCpuMillis) / 1000.0 + " " + (System.currentTimeMillis() - startMillis) / 1000.0);
    }
}
