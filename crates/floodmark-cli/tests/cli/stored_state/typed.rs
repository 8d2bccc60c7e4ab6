//! A typed job with every kind of state. A change to it no longer fits the kept checkpoints.

use std::path::Path;
use std::time::Duration;

use floodmark::Data;
use floodmark::prelude::*;
use floodmark::testing::ManualClock;
use floodmark::window::{ContinuousEventTimeTrigger, TimeEvictor, TumblingProcessingTimeWindows};

use super::Run;

const SECOND: Duration = Duration::from_secs(1);

type Key = (i64, String);

/// Uses each shape of state, and a timer.
struct Remembering;

impl KeyedProcessFunction<Key, i64> for Remembering {
    type Output = (Option<i64>, usize, usize);

    fn process_element(
        &self,
        second: i64,
        ctx: &mut KeyedContext<'_, Key>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        const VALUE: ValueStateDescriptor<i64> = ValueStateDescriptor::new("value");
        const LIST: ListStateDescriptor<i64> = ListStateDescriptor::new("list");
        const MAP: MapStateDescriptor<i64, ()> =
            MapStateDescriptor::new("map").with_ttl(StateTtlConfig::event_time(Duration::from_secs(4)));
        ctx.list_state(&LIST)?.add(second);
        ctx.map_state(&MAP)?.put(second, ());
        ctx.register_event_time_timer(Timestamp::from_secs(second + 7));
        let previous = ctx.state(&VALUE)?.update(second);
        out.collect((previous, ctx.list_state(&LIST)?.len(), ctx.map_state(&MAP)?.len()));
        Ok(())
    }

    fn on_timer(
        &self,
        time: Timestamp,
        _: &mut KeyedContext<'_, Key>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        out.collect((Some(time.as_secs()), 0, 0));
        Ok(())
    }
}

fn lines<T: Data>(name: &'static str, stream: &DataStream<T>) -> DataStream<String> {
    stream.map(move |result| format!("{name} {}\n", serde_json::to_string(&result).unwrap()))
}

fn every_operator(env: &StreamExecutionEnvironment) -> DataStream<String> {
    let strategy = WatermarkStrategy::for_bounded_out_of_orderness(2 * SECOND)
        .with_timestamp_assigner(|second| Timestamp::from_secs(*second));
    let partitions = (0..2).map(|first| (0..30).map(move |index| first + 2 * index - index % 4 * 3));
    let seconds = env.from_partitions(partitions).assign_timestamps_and_watermarks(strategy.clone());
    let keyed = seconds.key_by(|second| (second % 3, "key".to_owned()));
    let tumbling = TumblingEventTimeWindows::of(12 * SECOND);
    let sliding = keyed.window(SlidingEventTimeWindows::of(10 * SECOND, 5 * SECOND)).allowed_lateness(SECOND);
    let sessions = keyed.window(EventTimeSessionWindows::with_gap(5 * SECOND));
    let sessions =
        sessions.trigger(ContinuousEventTimeTrigger::of(5 * SECOND)).evictor(TimeEvictor::of(6 * SECOND));
    let merged = seconds.global().assign_timestamps_and_watermarks(strategy);
    let streams = [
        lines("tumbling", &keyed.window(tumbling).sum(|second| *second)),
        lines("sliding", &sliding.reduce(|a, b| a + b)),
        lines("sessions", &sessions.sum(|second| *second)),
        lines("by count", &keyed.count_window(4).max_by(|second| *second)),
        lines("by the clock", &keyed.window(TumblingProcessingTimeWindows::of(SECOND)).count()),
        lines("rolling", &keyed.reduce(|a, b| a + b)),
        lines("process", &keyed.process(Remembering)),
        lines("interval", &keyed.interval_join(&keyed).between(SECOND, 4 * SECOND).apply(|a, b| (*a, *b))),
        lines("window join", &keyed.join(&keyed).window(tumbling).apply(|a, b| (*a, *b))),
        lines("merged", &merged.window_all(tumbling).count()),
    ];
    streams.into_iter().reduce(|all, next| all.union(&next)).unwrap()
}

pub(super) fn run(folder: &Path, run: Run<'_>) -> String {
    let env = StreamExecutionEnvironment::new().with_clock(ManualClock::default()).on_notice(|_| ());
    let budget = if folder.ends_with("rust-spilled") { "1" } else { "1gb" };
    let env = run.configure(env.with_option("floodmark.state.max-memory", budget));
    let results = every_operator(&env).collect();
    run.execute(env);
    results.take().concat()
}
