//! `advise` foretells exactly what a run loses.

use std::sync::mpsc;
use std::time::Duration;

use floodmark::prelude::*;
use floodmark::{ErrorKind, StreamAdvice};

use crate::{ascending, at, environment, ms};

const RECORDS: u64 = 600;

/// Adds a job to an environment, given a strategy with some delay.
type Job = fn(&StreamExecutionEnvironment, WatermarkStrategy<i64>);

/// Three partitions with up to 400 ms of disorder, and one record from a clock that is far ahead.
fn disordered(env: &StreamExecutionEnvironment) -> DataStream<i64> {
    env.from_partitions((0..3).map(|partition| {
        let mut random = fastrand::Rng::with_seed(partition);
        let lag_ms =
            move |index| if (partition, index) == (1, 150) { -90_000 } else { random.i64(0..20).pow(2) };
        (0..).zip((0..RECORDS as i64 / 3).map(lag_ms)).map(|(index, lag_ms)| index * 7 - lag_ms)
    }))
}

fn count(times: &DataStream<i64>, size_ms: u64) {
    times.key_by(|time| time % 5).window(TumblingEventTimeWindows::of(ms(size_ms))).count().for_each(drop);
}

fn environment_with(job: Job, workers: usize, delay: Duration) -> StreamExecutionEnvironment {
    let env = environment(workers).with_option("floodmark.batch-size", "500");
    let strategy = WatermarkStrategy::for_bounded_out_of_orderness(delay);
    job(&env, strategy.with_timestamp_assigner(|time| at(*time)).with_max_jump(ms(10_000)));
    env
}

fn advise(job: Job, workers: usize) -> StreamAdvice {
    environment_with(job, workers, ms(50)).advise(95.0).unwrap().streams.remove(0)
}

fn lost(job: Job, delay: Duration) -> u64 {
    let records = environment_with(job, 3, delay).execute().unwrap().sources[0].records;
    records.late + records.partly_late
}

#[test]
fn the_advised_delay_is_the_shortest_that_keeps_the_share() {
    let jobs: [Job; 5] = [
        |env, strategy| {
            count(
                &disordered(env).assign_timestamps_and_watermarks(strategy).filter(|time| time % 3 != 0),
                100,
            )
        },
        |env, strategy| {
            let times = disordered(env).assign_timestamps_and_watermarks(strategy);
            let windows = times.window_all(SlidingEventTimeWindows::of(ms(120), ms(40)));
            windows.allowed_lateness(ms(30)).count().for_each(drop);
        },
        // A record is lost once, however many of its copies are dropped, by however many operators.
        |env, strategy| {
            let times = disordered(env).assign_timestamps_and_watermarks(strategy);
            count(&times.flat_map(|time| [time, time + 1]), 70);
            count(&times.filter(|time| time % 2 == 0), 30);
        },
        |env, strategy| {
            let keyed = disordered(env).assign_timestamps_and_watermarks(strategy).key_by(|time| time % 50);
            keyed.interval_join(&keyed).between(ms(0), ms(5)).apply(|_, _| ()).for_each(drop);
        },
        |env, strategy| count(&disordered(env).global().assign_timestamps_and_watermarks(strategy), 100),
    ];
    for (number, job) in jobs.into_iter().enumerate() {
        let advice = advise(job, 1);
        assert_eq!((advice.read, advice.is_exact), (RECORDS, true), "job {number}");
        assert_eq!(advise(job, 3), advice, "job {number}");
        assert_eq!(lost(job, advice.delay), advice.lost, "job {number}");
        assert!(
            advice.lost <= RECORDS / 20 && lost(job, advice.delay - ms(1)) > RECORDS / 20,
            "job {number}"
        );
    }
}

#[test]
fn for_sessions_and_behind_other_state_the_advice_is_a_safe_bound() {
    let jobs: [Job; 2] = [
        |env, strategy| {
            let keyed = disordered(env).assign_timestamps_and_watermarks(strategy).key_by(|time| time % 5);
            keyed.window(EventTimeSessionWindows::with_gap(ms(10))).count().for_each(drop);
        },
        |env, strategy| {
            count(
                &disordered(env).assign_timestamps_and_watermarks(strategy).key_by(|_| ()).reduce(i64::max),
                50,
            )
        },
    ];
    for job in jobs {
        let advice = advise(job, 2);
        assert!(!advice.is_exact && lost(job, ms(0)) > RECORDS / 20);
        assert!(lost(job, advice.delay) <= advice.lost && advice.lost <= RECORDS / 20);
    }
}

#[test]
fn each_side_of_a_join_gets_its_own_advice_and_no_sink_is_written() {
    let env = environment(2);
    let side = |name: &str, times: Vec<i64>| {
        env.from_data(times).name(name).assign_timestamps_and_watermarks(ascending()).key_by(|_| ())
    };
    let (left, right) = (side("<left>", vec![1, 3000, 2]), side("right", vec![1, 2, 3]));
    let pairs = left.join(&right).window(TumblingEventTimeWindows::of(ms(1000))).apply(|_, _| ()).collect();
    let advice = env.advise(100.0).unwrap();
    let figures: Vec<_> =
        advice.streams.iter().map(|of| (of.name.as_str(), of.out_of_order, of.delay)).collect();
    assert_eq!(figures, [("<left>", 1, ms(2001)), ("right", 0, ms(0))]);
    assert!(pairs.take().is_empty());

    let text = advice.to_string();
    assert!(text.contains("for_bounded_out_of_orderness(Duration::from_millis(2100))"), "{text}");
    assert!(text.contains("The present delay of 0 ms loses 1 row"), "{text}");
    assert!(text.ends_with("for_monotonous_timestamps()"), "{text}");
    assert!(advice.to_html().contains("<h2>&lt;left&gt;</h2>"));
}

#[test]
fn advice_on_endless_input_ends() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "5\n1\n").unwrap();
    let env = environment(2).with_checkpoints(folder.path().join(".state"));
    let lines = env.from_source(FileSource::lines(folder.path().join("a*")).monitor_continuously(ms(10)));
    lines.try_map(|line| line.parse::<i64>()).assign_timestamps_and_watermarks(ascending()).for_each(drop);
    let advice = env.advise(100.0).unwrap().streams.remove(0);
    assert_eq!((advice.read, advice.delay, advice.is_exact), (2, ms(4), false));
    assert!(!folder.path().join(".state").exists());

    let (env, (_open, records)) = (environment(1), mpsc::channel());
    count(&env.from_channel(records).assign_timestamps_and_watermarks(ascending()), 10);
    assert_eq!(env.advise_for(99.0, ms(20)).unwrap().streams[0].read, 0);
}

#[test]
fn advice_needs_watermarks_and_a_percentage() {
    for (keep_percent, words) in [(99.0, "assign_timestamps_and_watermarks"), (f64::NAN, "from 0 to 100")] {
        let env = environment(1);
        env.from_data([1]).for_each(drop);
        let error = env.advise(keep_percent).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error:?}");
    }
}
