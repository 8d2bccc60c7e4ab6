//! `keyed-sum JOB EVENTS [WORKERS]`: a keyed tumbling sum over events that are made in memory.
//!
//! The job is `sum`, `reduce`, `aggregate` or `process`, which is what the sum is written with. It prints the number of results, their checksum and the seconds taken.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use floodmark::prelude::*;
use serde::{Deserialize, Serialize};

const PARTITIONS: u64 = 2;
const KEYS: u64 = 10_000;
const EVENTS_PER_MS: u64 = 100;
const DISORDER_MS: u64 = 1000;
const WINDOW: Duration = Duration::from_secs(10);
const USAGE: &str = "usage: keyed-sum sum|reduce|aggregate|process EVENTS [WORKERS]";
const START_MS: u64 = 1_700_000_000_000;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    key: u64,
    time_ms: u64,
    value: u64,
}

/// The output function of SplitMix64.
fn mix(seed: u64) -> u64 {
    let bits = (seed ^ seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn event(index: u64) -> Event {
    let random = mix(index) >> 1;
    let time_ms = START_MS + index / EVENTS_PER_MS - (random >> 20) % DISORDER_MS;
    Event { key: random % KEYS, time_ms, value: random >> 53 }
}

/// A key, the start of a window, and the sum there.
type Sum = (u64, Timestamp, u64);

struct AddValues;

impl AggregateFunction<Event> for AddValues {
    type Accumulator = u64;
    type Output = u64;

    fn create_accumulator(&self) -> u64 {
        0
    }

    fn add(&self, sum: &mut u64, event: &Event) {
        *sum += event.value;
    }

    fn merge(&self, sum: &mut u64, other: u64) {
        *sum += other;
    }

    fn result(&self, sum: &u64) -> u64 {
        *sum
    }
}

/// The same windows by hand, with keyed state and timers.
struct SumByTimers;

const SUMS: MapStateDescriptor<Timestamp, u64> = MapStateDescriptor::new("sums");

impl KeyedProcessFunction<u64, Event> for SumByTimers {
    type Output = Sum;

    fn process_element(
        &self,
        event: Event,
        ctx: &mut KeyedContext<'_, u64>,
        _: &mut Collector<Sum>,
    ) -> Result<(), BoxError> {
        let start =
            Timestamp::from_millis((event.time_ms - event.time_ms % WINDOW.as_millis() as u64) as i64);
        let mut is_new = false;
        *ctx.map_state(&SUMS)?.get_or_insert_with(start, || {
            is_new = true;
            0
        }) += event.value;
        if is_new {
            ctx.register_event_time_timer(start + WINDOW);
        }
        Ok(())
    }

    fn on_timer(
        &self,
        end: Timestamp,
        ctx: &mut KeyedContext<'_, u64>,
        out: &mut Collector<Sum>,
    ) -> Result<(), BoxError> {
        let sum = ctx.map_state(&SUMS)?.remove(&(end - WINDOW)).ok_or("a timer has no sum")?;
        out.collect((*ctx.current_key(), end - WINDOW, sum));
        Ok(())
    }
}

fn sums(job: &str, events: &DataStream<Event>) -> Result<DataStream<Sum>, BoxError> {
    let keyed = events.key_by(|event| event.key);
    let windows = || keyed.window(TumblingEventTimeWindows::of(WINDOW));
    let flatten = |sum: WindowResult<u64, u64>| (sum.key, sum.window.start(), sum.value);
    Ok(match job {
        "sum" => windows().sum(|event| event.value).map(flatten),
        "aggregate" => windows().aggregate(AddValues).map(flatten),
        "reduce" => windows()
            .reduce(|first, second| Event { value: first.value + second.value, ..first })
            .map(|sum| (sum.key, sum.window.start(), sum.value.value)),
        "process" => keyed.process(SumByTimers),
        _ => return Err(USAGE.into()),
    })
}

fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let job = arguments.next().ok_or(USAGE)?;
    let events: u64 = arguments.next().ok_or(USAGE)?.parse()?;
    let mut env = StreamExecutionEnvironment::new();
    if let Some(workers) = arguments.next() {
        env = env.with_workers(workers.parse()?);
    }
    let checksum = Arc::new(AtomicU64::new(0));
    let total = Arc::clone(&checksum);
    let strategy = WatermarkStrategy::for_bounded_out_of_orderness(Duration::from_millis(DISORDER_MS))
        .with_timestamp_assigner(|event: &Event| Timestamp::from_millis(event.time_ms as i64));
    let partitions = (0..PARTITIONS).map(|first| (first..events).step_by(PARTITIONS as usize).map(event));
    sums(&job, &env.from_partitions(partitions).assign_timestamps_and_watermarks(strategy))?.for_each(
        move |(key, start, sum)| {
            total.fetch_add(mix(mix(mix(key) ^ start.as_millis() as u64) ^ sum), Ordering::Relaxed);
        },
    );
    let start = Instant::now();
    let results = env.execute()?.written;
    let (checksum, seconds) = (checksum.load(Ordering::Relaxed), start.elapsed().as_secs_f64());
    Ok(writeln!(std::io::stdout(), "{results} {checksum:016x} {seconds:.3}")?)
}
