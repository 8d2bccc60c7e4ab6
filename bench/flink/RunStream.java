import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.flink.api.common.eventtime.*;
import org.apache.flink.api.common.functions.*;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeinfo.*;
import org.apache.flink.api.connector.source.*;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.io.*;
import org.apache.flink.runtime.minicluster.*;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.*;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.*;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.*;
import org.apache.flink.streaming.api.functions.co.KeyedBroadcastProcessFunction;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.windowing.*;
import org.apache.flink.streaming.api.windowing.assigners.*;
import org.apache.flink.streaming.api.windowing.evictors.*;
import org.apache.flink.streaming.api.windowing.triggers.*;
import org.apache.flink.streaming.api.windowing.windows.*;
import org.apache.flink.util.*;
import org.apache.flink.util.Collector;

/**
 * Runs scenario files (see tests/conformance/stream/FORMAT.md) on an in-process Flink cluster.
 * Arguments: OUTPUT CASE... Writes each case's "expected" object to OUTPUT, one per line.
 */
@SuppressWarnings({"unchecked", "rawtypes"})
public class RunStream {
    static final ObjectMapper JSON = new ObjectMapper();
    static final TypeInformation<Row> ROW = TypeInformation.of(Row.class);
    static final OutputTag<Row> LATE = new OutputTag<>("late", ROW);
    /** What the running job has produced. Its tasks run in this JVM and append here. */
    static volatile ObjectNode expected;

    public static void main(String[] args) throws Exception {
        Configuration conf = Configuration.fromMap(Map.of(
                "rest.bind-address", "127.0.0.1", "rest.address", "127.0.0.1", "rest.bind-port", "0",
                "jobmanager.bind-host", "127.0.0.1", "taskmanager.bind-host", "127.0.0.1",
                "parallelism.default", "1", "pipeline.auto-watermark-interval", "0 ms"));
        try (PrintWriter out = new PrintWriter(args[0], "UTF-8");
                MiniCluster cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                        .setConfiguration(conf).setCommonBindAddress("127.0.0.1")
                        .setNumSlotsPerTaskManager(4).build())) {
            cluster.start();
            for (String path : Arrays.copyOfRange(args, 1, args.length)) {
                expected = JSON.createObjectNode();
                try {
                    StreamExecutionEnvironment env = new StreamExecutionEnvironment(conf);
                    build(env, JSON.readTree(new File(path)));
                    cluster.executeJobBlocking(env.getStreamGraph().getJobGraph());
                } catch (Exception e) {
                    Throwable cause = e;
                    while (cause.getCause() != null) cause = cause.getCause();
                    System.err.println(path + ": " + cause);
                    // Flink refusing a parameter is a result. Anything else is a fault of the case.
                    expected = JSON.createObjectNode()
                            .put(cause instanceof IllegalArgumentException ? "rejected" : "failed", true);
                }
                out.println(expected);
            }
        }
    }

    static void build(StreamExecutionEnvironment env, JsonNode job) {
        JsonNode marks = job.get("watermarks");
        if (job.has("join")) {
            expected.putArray("joined");
            join(job.get("join"), source(env, marks, List.of(job.get("left"))),
                    source(env, marks, List.of(job.get("right")))).sinkTo(new DiscardingSink<>());
            return;
        }
        List<JsonNode> partitions = new ArrayList<>();
        if (job.has("partitions")) job.get("partitions").forEach(partitions::add);
        else partitions.add(job.get("events"));
        DataStream<Row> rows = source(env, marks, partitions);
        if (job.has("partitions")) {
            expected.putArray("arrivals");
            rows = tap(rows, (r, ts, wm) -> expected.withArray("arrivals").addArray().add(r.ids[0]).add(wm));
        }
        ArrayNode results = expected.putArray("stages");
        for (JsonNode stage : job.get("stages")) {
            int n = results.size();
            ObjectNode result = results.addObject();
            switch (stage.get("op").asText()) {
                case "filter" -> rows = rows.filter(r -> r.value >= 0);
                case "watermarks" -> rows = rows.assignTimestampsAndWatermarks(strategy(stage));
                case "process" -> {
                    result.putArray("firings");
                    rows = firings(n, rows.keyBy(keyOf(stage), Types.STRING).process(new Timers(stage), ROW));
                }
                case "fold", "broadcast", "batch" -> {
                    result.putArray("firings");
                    rows = firings(n, switch (stage.get("op").asText()) {
                        case "fold" -> rows.keyBy(keyOf(stage), Types.STRING).process(new Fold(), ROW);
                        case "batch" -> rows.process(new Batch(stage.get("size").asInt()), ROW);
                        default -> broadcast(env, rows);
                    });
                }
                case "window" -> {
                    result.putArray("firings");
                    result.putArray("late");
                    SingleOutputStreamOperator<Row> fired = window(rows, stage);
                    tap(fired.getSideOutput(LATE), (r, ts, wm) -> list(n, "late").add(r.ids[0]))
                            .sinkTo(new DiscardingSink<>());
                    rows = firings(n, fired);
                }
                default -> throw unknown(stage);
            }
        }
        rows.sinkTo(new DiscardingSink<>());
    }

    static RuntimeException unknown(JsonNode what) { return new IllegalStateException("not understood: " + what); }

    static Duration ms(JsonNode node, String field) { return Duration.ofMillis(node.path(field).asLong()); }

    // ---- Rows and recording

    /** An event (one id) or a result (the ids it was made from, and what its function could see). */
    public static class Row implements Serializable {
        public long[] ids = {};
        public String key, on;
        public long ts, value;
        public Long start, end, wm;

        static Row of(long id, String key, long ts, long value) {
            Row r = new Row();
            r.ids = new long[] {id};
            r.key = key;
            r.ts = ts;
            r.value = value;
            return r;
        }

        static Row concat(Row a, Row b) {
            Row r = of(0, b.key == null ? a.key : b.key, 0, a.value + b.value);
            r.ids = Arrays.copyOf(a.ids, a.ids.length + b.ids.length);
            System.arraycopy(b.ids, 0, r.ids, a.ids.length, b.ids.length);
            return r;
        }

        static Row concat(Iterable<Row> rows) {
            Row all = new Row();
            for (Row r : rows) all = concat(all, r);
            return all;
        }
    }

    interface Observer extends Serializable { void see(Row row, long timestamp, long watermark); }

    /** Shows each row to the observer and passes it on as an event. */
    static DataStream<Row> tap(DataStream<Row> rows, Observer observer) {
        return rows.process(new ProcessFunction<Row, Row>() {
            public void processElement(Row r, Context c, Collector<Row> out) {
                synchronized (JSON) { observer.see(r, c.timestamp(), c.timerService().currentWatermark()); }
                out.collect(Row.of(Arrays.stream(r.ids).max().orElse(0), r.key, c.timestamp(), r.value));
            }
        }, ROW);
    }

    static ArrayNode list(int stage, String name) { return (ArrayNode) expected.get("stages").get(stage).get(name); }

    static DataStream<Row> firings(int stage, DataStream<Row> results) {
        return tap(results, (r, ts, arrival) -> {
            ObjectNode f = list(stage, "firings").addObject().put("key", r.key);
            if (r.on != null) f.put("on", r.on);
            if (r.start != null) f.put("start", r.start).put("end", r.end);
            if (r.wm != null) f.put("wm", r.wm);
            f.put("ts", ts).put("arrival", arrival).put("sum", r.value).set("ids", JSON.valueToTree(r.ids));
        });
    }

    // ---- Watermarks and the source

    static WatermarkGenerator<Row> generator(JsonNode spec) {
        WatermarkGenerator<Row> stock = switch (spec.get("kind").asText()) {
            case "bounded" -> new BoundedOutOfOrdernessWatermarks<>(ms(spec, "delay"));
            case "monotonous" -> new AscendingTimestampsWatermarks<>();
            case "punctuated", "none" -> new NoWatermarksGenerator<>();
            default -> throw unknown(spec);
        };
        boolean punctuated = spec.get("kind").asText().equals("punctuated");
        return new WatermarkGenerator<>() {
            public void onEvent(Row r, long ts, WatermarkOutput out) {
                stock.onEvent(r, ts, out);
                stock.onPeriodicEmit(out);
                if (punctuated && r.ids[0] % 10 == 0) out.emitWatermark(new Watermark(ts - spec.path("delay").asLong()));
            }

            public void onPeriodicEmit(WatermarkOutput out) {}
        };
    }

    static WatermarkStrategy<Row> strategy(JsonNode spec) {
        return WatermarkStrategy.<Row>forGenerator(c -> generator(spec)).withTimestampAssigner((r, old) -> r.ts);
    }

    static DataStream<Row> source(StreamExecutionEnvironment env, JsonNode marks, List<JsonNode> partitions) {
        return env.fromSource(new Partitions(marks, new ArrayList<>(partitions)), strategy(marks), "events", ROW);
    }

    /** One partition's read position, with a second generator that tells the reader its watermark. */
    static class Cursor implements WatermarkOutput {
        Iterator<JsonNode> events;
        WatermarkGenerator<Row> generator;
        SourceOutput<Row> output;
        long watermark = Long.MIN_VALUE;

        public void emitWatermark(Watermark w) { watermark = Math.max(watermark, w.getTimestamp()); }
        public void markIdle() {}
        public void markActive() {}
    }

    /** Chooses only the reading order. Flink generates and merges the per-split watermarks. */
    record Partitions(JsonNode marks, List<JsonNode> partitions) implements Source<Row, SourceSplit, Integer> {
        public SourceReader<Row, SourceSplit> createReader(SourceReaderContext context) {
            return new SourceReader<>() {
                List<Cursor> open;

                public InputStatus pollNext(ReaderOutput<Row> out) {
                    if (open == null) {
                        open = new ArrayList<>();
                        for (JsonNode events : partitions) {
                            Cursor c = new Cursor();
                            c.events = events.iterator();
                            c.generator = generator(marks);
                            c.output = out.createOutputForSplit("p" + open.size());
                            open.add(c);
                        }
                    }
                    if (open.isEmpty()) return InputStatus.END_OF_INPUT;
                    Cursor lowest = open.get(0);
                    for (Cursor c : open) if (c.watermark < lowest.watermark) lowest = c;
                    if (lowest.events.hasNext()) {
                        JsonNode e = lowest.events.next();
                        Row r = Row.of(e.get(0).asLong(), e.get(1).asText(), e.get(2).asLong(), e.get(3).asLong());
                        lowest.generator.onEvent(r, r.ts, lowest);
                        lowest.output.collect(r);
                    } else {
                        // Releasing the split would move the merged watermark only at some later update.
                        lowest.output.emitWatermark(Watermark.MAX_WATERMARK);
                        open.remove(lowest);
                    }
                    return InputStatus.MORE_AVAILABLE;
                }

                public CompletableFuture<Void> isAvailable() { return CompletableFuture.completedFuture(null); }
                public List<SourceSplit> snapshotState(long id) { return List.of(); }
                public void addSplits(List<SourceSplit> splits) {}
                public void notifyNoMoreSplits() {}
                public void start() {}
                public void close() {}
            };
        }

        public SplitEnumerator<SourceSplit, Integer> createEnumerator(SplitEnumeratorContext<SourceSplit> c) {
            return new SplitEnumerator<>() {
                public Integer snapshotState(long id) { return 0; }
                public void handleSplitRequest(int subtask, String host) {}
                public void addSplitsBack(List<SourceSplit> splits, int subtask) {}
                public void addReader(int subtask) {}
                public void start() {}
                public void close() {}
            };
        }

        public SplitEnumerator<SourceSplit, Integer> restoreEnumerator(SplitEnumeratorContext<SourceSplit> c, Integer s) {
            return createEnumerator(c);
        }

        public Boundedness getBoundedness() { return Boundedness.BOUNDED; }
        public SimpleVersionedSerializer<SourceSplit> getSplitSerializer() { return new Unused<>(); }
        public SimpleVersionedSerializer<Integer> getEnumeratorCheckpointSerializer() { return new Unused<>(); }
    }

    static class Unused<T> implements SimpleVersionedSerializer<T> {
        public int getVersion() { return 1; }
        public byte[] serialize(T value) { return new byte[0]; }
        public T deserialize(int version, byte[] bytes) { return null; }
    }

    // ---- Windows

    static KeySelector<Row, String> keyOf(JsonNode stage) {
        return switch (stage.path("by").asText("key")) {
            case "key" -> r -> r.key;
            case "initial" -> r -> r.key.substring(0, 1);
            case "all" -> r -> "*";
            default -> throw unknown(stage);
        };
    }

    static WindowAssigner assigner(JsonNode a) {
        return switch (a.get("kind").asText()) {
            case "tumbling" -> TumblingEventTimeWindows.of(ms(a, "size"), ms(a, "offset"));
            case "sliding" -> SlidingEventTimeWindows.of(ms(a, "size"), ms(a, "slide"), ms(a, "offset"));
            case "session" -> EventTimeSessionWindows.withGap(ms(a, "gap"));
            case "dynamic_session" -> EventTimeSessionWindows.<Row>withDynamicGap(r -> r.value);
            case "global" -> GlobalWindows.create();
            default -> throw unknown(a);
        };
    }

    static Trigger trigger(JsonNode t) {
        Trigger inner = switch (t.get("kind").asText()) {
            case "event_time" -> EventTimeTrigger.create();
            case "count" -> CountTrigger.of(t.get("count").asLong());
            case "continuous" -> ContinuousEventTimeTrigger.of(ms(t, "interval"));
            default -> throw unknown(t);
        };
        return t.path("purging").asBoolean() ? PurgingTrigger.of(inner) : inner;
    }

    static Evictor evictor(JsonNode e) {
        return switch (e.get("kind").asText()) {
            case "count" -> CountEvictor.of(e.get("count").asLong(), e.path("after").asBoolean());
            case "time" -> TimeEvictor.of(ms(e, "size"), e.path("after").asBoolean());
            default -> throw unknown(e);
        };
    }

    static SingleOutputStreamOperator<Row> window(DataStream<Row> rows, JsonNode stage) {
        JsonNode a = stage.get("assigner");
        boolean counted = a.get("kind").asText().equals("count");
        long size = a.path("size").asLong(), slide = a.path("slide").asLong();
        KeySelector<Row, String> key = keyOf(stage);
        rows = rows.map(r -> Row.of(r.ids[0], key.getKey(r), r.ts, r.value), ROW);
        // The keyed and non-keyed window builders have the same methods but no common type.
        if (stage.path("by").asText().equals("all")) {
            AllWindowedStream<Row, Window> w = (AllWindowedStream) (!counted ? rows.windowAll(assigner(a))
                    : a.has("slide") ? rows.countWindowAll(size, slide) : rows.countWindowAll(size));
            if (stage.has("trigger")) w.trigger(trigger(stage.get("trigger")));
            if (stage.has("evictor")) w.evictor(evictor(stage.get("evictor")));
            w.allowedLateness(ms(stage, "lateness")).sideOutputLateData(LATE);
            return switch (stage.get("function").asText()) {
                case "reduce" -> w.reduce(Row::concat);
                case "aggregate" -> w.aggregate(new Concat());
                case "process" -> w.process(new DescribeAll());
                case "aggregate_process" -> w.aggregate(new Concat(), new DescribeAll());
                default -> throw unknown(stage);
            };
        }
        KeyedStream<Row, String> keyed = rows.keyBy(r -> r.key, Types.STRING);
        WindowedStream<Row, String, Window> w = (WindowedStream) (!counted ? keyed.window(assigner(a))
                : a.has("slide") ? keyed.countWindow(size, slide) : keyed.countWindow(size));
        if (stage.has("trigger")) w.trigger(trigger(stage.get("trigger")));
        if (stage.has("evictor")) w.evictor(evictor(stage.get("evictor")));
        w.allowedLateness(ms(stage, "lateness")).sideOutputLateData(LATE);
        return switch (stage.get("function").asText()) {
            case "reduce" -> w.reduce(Row::concat);
            case "aggregate" -> w.aggregate(new Concat());
            case "process" -> w.process(new Describe());
            case "changes" -> w.process(new Changes());
            case "aggregate_process" -> w.aggregate(new Concat(), new Describe());
            default -> throw unknown(stage);
        };
    }

    static class Concat implements AggregateFunction<Row, Row, Row> {
        public Row createAccumulator() { return new Row(); }
        public Row add(Row r, Row sofar) { return Row.concat(sofar, r); }
        public Row merge(Row a, Row b) { return Row.concat(a, b); }
        public Row getResult(Row sofar) { return sofar; }
    }

    static Row describe(String key, Window window, Long watermark, Iterable<Row> rows) {
        Row r = Row.concat(rows);
        r.key = key;
        r.wm = watermark;
        if (window instanceof TimeWindow t) {
            r.start = t.getStart();
            r.end = t.getEnd();
        }
        return r;
    }

    static class Describe extends ProcessWindowFunction<Row, Row, String, Window> {
        public void process(String key, Context c, Iterable<Row> rows, Collector<Row> out) {
            out.collect(describe(key, c.window(), c.currentWatermark(), rows));
        }
    }

    static class DescribeAll extends ProcessAllWindowFunction<Row, Row, Window> {
        public void process(Context c, Iterable<Row> rows, Collector<Row> out) {
            out.collect(describe("*", c.window(), null, rows));
        }
    }

    static class Changes extends ProcessWindowFunction<Row, Row, String, Window> {
        public void process(String key, Context c, Iterable<Row> rows, Collector<Row> out) throws IOException {
            ValueState<Long> reported = c.windowState().getState(new ValueStateDescriptor<>("reported", Types.LONG));
            Row r = describe(key, c.window(), c.currentWatermark(), rows);
            long sum = r.value;
            r.value -= reported.value() == null ? 0 : reported.value();
            reported.update(sum);
            out.collect(r);
        }
    }

    // ---- Other kinds of state

    static class Fold extends KeyedProcessFunction<String, Row, Row> {
        transient ReducingState<Long> reduced;
        transient AggregatingState<Row, Row> aggregated;

        public void open(OpenContext c) {
            reduced = getRuntimeContext().getReducingState(new ReducingStateDescriptor<>("r", (a, b) -> 2 * a - b, Types.LONG));
            aggregated = getRuntimeContext().getAggregatingState(new AggregatingStateDescriptor<>("a", new Concat(), ROW));
        }

        public void processElement(Row r, Context c, Collector<Row> out) throws Exception {
            if (r.value < 0) {
                reduced.clear();
                aggregated.clear();
            } else {
                reduced.add(r.value);
                aggregated.add(r);
            }
            Row result = Row.concat(new Row(), aggregated.get() == null ? new Row() : aggregated.get());
            result.key = c.getCurrentKey();
            result.value = reduced.get() == null ? 0 : reduced.get();
            out.collect(result);
        }
    }

    static class Batch extends ProcessFunction<Row, Row> implements CheckpointedFunction {
        final int size;
        transient ListState<Row> buffer;

        Batch(int size) { this.size = size; }

        public void initializeState(FunctionInitializationContext c) throws Exception {
            buffer = c.getOperatorStateStore().getListState(new ListStateDescriptor<>("buffer", ROW));
        }

        public void snapshotState(FunctionSnapshotContext c) {}

        public void processElement(Row r, Context c, Collector<Row> out) throws Exception {
            buffer.add(r);
            Row all = Row.concat(buffer.get());
            if (all.ids.length == size) {
                out.collect(all);
                buffer.clear();
            }
        }
    }

    static final MapStateDescriptor<String, Long> FACTORS = new MapStateDescriptor<>("factors", Types.STRING, Types.LONG);
    /** Flink reads two inputs in any order, so an event is let in only when the one before it has been handled. */
    static volatile Semaphore turn;

    static DataStream<Row> broadcast(StreamExecutionEnvironment env, DataStream<Row> events) {
        env.setBufferTimeout(0);
        turn = new Semaphore(1);
        DataStream<Row> rows = events.filter(r -> turn.tryAcquire(1, TimeUnit.MINUTES));
        return rows.filter(r -> r.value >= 0).keyBy(r -> r.key, Types.STRING)
                .connect(rows.filter(r -> r.value < 0).broadcast(FACTORS)).process(new Scale(), ROW);
    }

    static class Scale extends KeyedBroadcastProcessFunction<String, Row, Row, Row> {
        public void processBroadcastElement(Row r, Context c, Collector<Row> out) throws Exception {
            c.getBroadcastState(FACTORS).put(r.key, -r.value);
            out.collect(Row.of(r.ids[0], "*", 0, r.value));
            turn.release();
        }

        public void processElement(Row r, ReadOnlyContext c, Collector<Row> out) throws Exception {
            out.collect(Row.of(r.ids[0], r.key, 0, r.value * factor(r.key, c)));
            c.timerService().registerEventTimeTimer(r.ts);
            turn.release();
        }

        public void onTimer(long time, OnTimerContext c, Collector<Row> out) throws Exception {
            out.collect(Row.of(0, c.getCurrentKey(), 0, factor(c.getCurrentKey(), c)));
        }

        long factor(String key, ReadOnlyContext c) throws Exception {
            return Objects.requireNonNullElse(c.getBroadcastState(FACTORS).get(key), 1L);
        }
    }

    // ---- Keyed process function

    static class Timers extends KeyedProcessFunction<String, Row, Row> {
        final JsonNode stage;
        transient ValueState<Long> sum, lastId, deadline;

        Timers(JsonNode stage) { this.stage = stage; }

        public void open(OpenContext c) {
            sum = getRuntimeContext().getState(new ValueStateDescriptor<>("sum", Types.LONG));
            lastId = getRuntimeContext().getState(new ValueStateDescriptor<>("last id", Types.LONG));
            deadline = getRuntimeContext().getState(new ValueStateDescriptor<>("deadline", Types.LONG));
        }

        public void processElement(Row r, Context c, Collector<Row> out) throws IOException {
            sum.update(r.value + (sum.value() == null ? 0 : sum.value()));
            lastId.update(r.ids[0]);
            if (stage.has("timeout")) {
                if (deadline.value() != null) c.timerService().deleteEventTimeTimer(deadline.value());
                deadline.update(c.timestamp() + stage.get("timeout").asLong());
                c.timerService().registerEventTimeTimer(deadline.value());
            } else {
                emit("event", c, out);
                act(stage.path("on_event").path("" + r.ids[0]), c);
            }
        }

        public void onTimer(long time, OnTimerContext c, Collector<Row> out) throws IOException {
            emit("timer", c, out);
            if (stage.has("timeout")) clear();
            else act(stage.path("on_timer").path("" + time), c);
        }

        void emit(String on, Context c, Collector<Row> out) throws IOException {
            Row r = sum.value() == null ? new Row() : Row.of(lastId.value(), null, 0, sum.value());
            r.key = c.getCurrentKey();
            r.on = on;
            r.wm = c.timerService().currentWatermark();
            out.collect(r);
        }

        void act(JsonNode actions, Context c) {
            for (JsonNode a : actions) {
                switch (a.get(0).asText()) {
                    case "register" -> c.timerService().registerEventTimeTimer(a.get(1).asLong());
                    case "delete" -> c.timerService().deleteEventTimeTimer(a.get(1).asLong());
                    case "clear" -> clear();
                    default -> throw unknown(a);
                }
            }
        }

        void clear() {
            sum.clear();
            lastId.clear();
            deadline.clear();
        }
    }

    // ---- Joins

    static DataStream<Row> join(JsonNode spec, DataStream<Row> left, DataStream<Row> right) {
        KeySelector<Row, String> key = r -> r.key;
        DataStream<Row> joined = switch (spec.get("kind").asText()) {
            case "interval" -> {
                KeyedStream.IntervalJoined<Row, Row, String> j = left.keyBy(key, Types.STRING)
                        .intervalJoin(right.keyBy(key, Types.STRING)).between(ms(spec, "lower"), ms(spec, "upper"));
                if (spec.path("lower_exclusive").asBoolean()) j.lowerBoundExclusive();
                if (spec.path("upper_exclusive").asBoolean()) j.upperBoundExclusive();
                yield j.process(new ProcessJoinFunction<Row, Row, Row>() {
                    public void processElement(Row l, Row r, Context c, Collector<Row> out) { out.collect(sides(l, r)); }
                }, ROW);
            }
            case "window" -> left.join(right).where(key, Types.STRING).equalTo(key, Types.STRING)
                    .window(assigner(spec.get("assigner")))
                    .apply((JoinFunction<Row, Row, Row>) RunStream::sides, ROW);
            case "cogroup" -> left.coGroup(right).where(key, Types.STRING).equalTo(key, Types.STRING)
                    .window(assigner(spec.get("assigner")))
                    .apply((CoGroupFunction<Row, Row, Row>) (l, r, out) -> out.collect(sides(Row.concat(l), Row.concat(r))), ROW);
            default -> throw unknown(spec);
        };
        return tap(joined, (r, ts, wm) -> {
            ObjectNode j = expected.withArray("joined").addObject().put("key", r.key).put("ts", ts);
            j.set("left", JSON.valueToTree(Arrays.stream(r.ids).limit(r.value).sorted().toArray()));
            j.set("right", JSON.valueToTree(Arrays.stream(r.ids).skip(r.value).sorted().toArray()));
        });
    }

    /** Both sides' ids in one row, whose value says how many are from the left. */
    static Row sides(Row left, Row right) {
        Row both = Row.concat(left, right);
        both.value = left.ids.length;
        return both;
    }
}
