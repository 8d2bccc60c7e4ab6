//! The typed API as its users see it. The scenarios recorded from Flink are in `crates/scenario`.
#![expect(clippy::unwrap_used, reason = "a test may panic")]

mod advice;
#[cfg(feature = "async-io")]
mod async_io;
mod checkpoints;
#[cfg(feature = "cluster")]
mod cluster;
mod failures;
mod jobs;
mod joins;
mod respelling;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sql")]
mod sql_order;
mod state;
mod threads;
mod troubles;
mod unkeyed_state;
mod watermarks;
mod windows;

use std::time::{Duration, Instant};

use floodmark::prelude::*;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

/// An environment that keeps its notices out of the tests' output.
fn environment(workers: usize) -> StreamExecutionEnvironment {
    StreamExecutionEnvironment::new().with_workers(workers).on_notice(|_| ())
}

/// For records that are their own timestamps.
fn ascending() -> WatermarkStrategy<i64> {
    WatermarkStrategy::for_monotonous_timestamps().with_timestamp_assigner(|millis| at(*millis))
}

fn eventually(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_mins(1), "gave up waiting until {what}");
        std::thread::sleep(ms(5));
    }
}
