import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.source.legacy.RichParallelSourceFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/**
 * KeyedSum JOB EVENTS: a job of bench/typed on the DataStream API. Prints the number of results, their checksum
 * and the job's run time in seconds, without JVM start.
 */
public class KeyedSum {
    static final int PARTITIONS = 2;
    static final long KEYS = 10_000, EVENTS_PER_MS = 100, DISORDER_MS = 1000, START_MS = 1_700_000_000_000L;
    static final long WINDOW_MS = 10_000;
    static final AtomicLong RESULTS = new AtomicLong(), CHECKSUM = new AtomicLong();

    public static class Event {
        public long key, timeMs, value;
    }

    static long mix(long seed) {
        long bits = (seed ^ seed >>> 30) * 0xbf58476d1ce4e5b9L;
        bits = (bits ^ bits >>> 27) * 0x94d049bb133111ebL;
        return bits ^ bits >>> 31;
    }

    /** One partition for each subtask. It reuses its event, as object reuse allows. */
    static class Events extends RichParallelSourceFunction<Event> {
        final long count;

        Events(long count) { this.count = count; }

        public void run(SourceContext<Event> out) {
            Event event = new Event();
            for (long index = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask(); index < count; index += PARTITIONS) {
                long random = mix(index) >>> 1;
                event.key = random % KEYS;
                event.timeMs = START_MS + index / EVENTS_PER_MS - (random >>> 20) % DISORDER_MS;
                event.value = random >>> 53;
                out.collect(event);
            }
        }

        public void cancel() {}
    }

    static class Sum implements AggregateFunction<Event, Long, Long> {
        public Long createAccumulator() { return 0L; }
        public Long add(Event event, Long sum) { return sum + event.value; }
        public Long merge(Long a, Long b) { return a + b; }
        public Long getResult(Long sum) { return sum; }
    }

    static class Checksum extends ProcessWindowFunction<Long, Long, Long, TimeWindow> {
        public void process(Long key, Context context, Iterable<Long> sums, Collector<Long> out) {
            count(key, context.window().getStart(), sums.iterator().next());
        }
    }

    static void count(long key, long startMs, long sum) {
        RESULTS.incrementAndGet();
        CHECKSUM.addAndGet(mix(mix(mix(key) ^ startMs) ^ sum));
    }

    static class ReducedChecksum extends ProcessWindowFunction<Event, Long, Long, TimeWindow> {
        public void process(Long key, Context context, Iterable<Event> sums, Collector<Long> out) {
            count(key, context.window().getStart(), sums.iterator().next().value);
        }
    }

    /** The same windows by hand, with keyed state and timers. */
    static class SumByTimers extends KeyedProcessFunction<Long, Event, Long> {
        transient MapState<Long, Long> sums;

        public void open(OpenContext context) {
            sums = getRuntimeContext().getMapState(new MapStateDescriptor<>("sums", Types.LONG, Types.LONG));
        }

        public void processElement(Event event, Context context, Collector<Long> out) throws Exception {
            long startMs = event.timeMs - event.timeMs % WINDOW_MS;
            Long sum = sums.get(startMs);
            if (sum == null) {
                context.timerService().registerEventTimeTimer(startMs + WINDOW_MS);
            }
            sums.put(startMs, event.value + (sum == null ? 0 : sum));
        }

        public void onTimer(long timeMs, OnTimerContext context, Collector<Long> out) throws Exception {
            count(context.getCurrentKey(), timeMs - WINDOW_MS, sums.get(timeMs - WINDOW_MS));
            sums.remove(timeMs - WINDOW_MS);
        }
    }

    static Event add(Event first, Event second) {
        Event sum = new Event();
        sum.key = first.key;
        sum.timeMs = first.timeMs;
        sum.value = first.value + second.value;
        return sum;
    }

    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment(Configuration.fromMap(Map.of(
                "rest.bind-address", "127.0.0.1", "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1", "pipeline.object-reuse", "true",
                "parallelism.default", "" + Runtime.getRuntime().availableProcessors())));
        KeyedStream<Event, Long> keyed = env.addSource(new Events(Long.parseLong(args[1]))).setParallelism(PARTITIONS)
                .assignTimestampsAndWatermarks(WatermarkStrategy.<Event>forBoundedOutOfOrderness(Duration.ofMillis(DISORDER_MS))
                        .withTimestampAssigner((event, previous) -> event.timeMs))
                .keyBy(event -> event.key, Types.LONG);
        TumblingEventTimeWindows windows = TumblingEventTimeWindows.of(Duration.ofMillis(WINDOW_MS));
        DataStream<Long> results = switch (args[0]) {
            case "reduce" -> keyed.window(windows).reduce(KeyedSum::add, new ReducedChecksum());
            case "process" -> keyed.process(new SumByTimers());
            default -> keyed.window(windows).aggregate(new Sum(), new Checksum());
        };
        results.sinkTo(new DiscardingSink<>());
        long millis = env.execute().getNetRuntime();
        System.out.printf("%d %016x %s%n", RESULTS.get(), CHECKSUM.get(), millis / 1000.0);
        System.exit(0);
    }
}
