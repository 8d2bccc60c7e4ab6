//! A typed job names its troubles in the words of the Rust API.

use std::sync::mpsc;

use floodmark::ErrorKind;
use floodmark::prelude::*;

use crate::{ascending, at, environment, ms};

/// Runs a job until it says something with `first` in it, which must also have the `others`.
#[track_caller]
fn assert_says(
    first: &str,
    others: &[&str],
    build: impl FnOnce(&StreamExecutionEnvironment) -> DataStream<i64>,
) {
    let (sender, notices) = mpsc::channel();
    let env = environment(2).with_option("floodmark.explain-after", "200 ms");
    let env = env.on_notice(move |text| drop(sender.send(text.to_owned())));
    build(&env).window_all(TumblingEventTimeWindows::of(ms(1000))).count().name("seconds").for_each(drop);
    let _job = env.execute_async().unwrap();
    let mut said = std::iter::from_fn(|| notices.recv_timeout(ms(60_000)).ok());
    let text = said.find(|text| text.contains(first)).unwrap();
    assert!(others.iter().all(|words| text.contains(words)), "{text}");
}

/// A channel that stays open as long as its sender is kept.
fn channel_of(times: &[i64]) -> (mpsc::Sender<i64>, mpsc::Receiver<i64>) {
    let (sender, receiver) = mpsc::channel();
    times.iter().for_each(|time| sender.send(*time).unwrap());
    (sender, receiver)
}

#[test]
fn an_empty_partition_is_named_while_one_on_another_worker_never_catches_up() {
    let (_open, nothing) = channel_of(&[]);
    assert_says("of source empty holds it: it is empty", &["of seconds needs", "with_idleness"], |env| {
        let (busy, empty) = (env.from_data(std::iter::repeat(5)), env.from_channel(nothing).name("empty"));
        busy.union(&empty).assign_timestamps_and_watermarks(ascending())
    });
}

#[test]
fn a_source_without_watermarks_is_named() {
    let (_open, times) = channel_of(&[1]);
    assert_says("The source bare has no watermarks", &["assign_timestamps_and_watermarks"], |env| {
        let timestamps = WatermarkStrategy::no_watermarks().with_timestamp_assigner(|time| at(*time));
        let marked = env.from_data([1, 5000]).assign_timestamps_and_watermarks(ascending());
        marked.union(&env.from_channel(times).name("bare").assign_timestamps_and_watermarks(timestamps))
    });
}

#[test]
fn a_generator_after_a_shuffle_is_named() {
    let (_open, times) = channel_of(&[1]);
    assert_says("It comes from merged time", &["JobClient::drain"], |env| {
        env.from_channel(times).global().assign_timestamps_and_watermarks(ascending()).name("merged time")
    });
}

#[test]
fn seconds_taken_for_milliseconds_get_a_hint() {
    assert_says("seconds read as milliseconds", &["2024-03-01 10:00:00", "Timestamp::from_secs"], |env| {
        env.from_data([1_709_287_200]).assign_timestamps_and_watermarks(ascending())
    });
}

#[test]
fn a_record_counts_once_under_the_worst_of_its_verdicts() {
    let env = environment(3);
    let times = env.from_data([1, 25, 2, 15, 22]).assign_timestamps_and_watermarks(ascending());
    for (size_ms, lateness_ms) in [(2, 100), (10, 10), (5, 0), (10, 0)] {
        let windows = times.filter(move |time| *time != 22 || size_ms == 2).key_by(move |_| size_ms);
        let windows = windows.window(TumblingEventTimeWindows::of(ms(size_ms)));
        windows.allowed_lateness(ms(lateness_ms)).count().for_each(drop);
    }
    let report = env.execute().unwrap();
    let records = report.sources[0].records;
    assert_eq!([records.read, records.on_time, records.late_accepted, records.late], [5, 2, 1, 2]);
    assert_eq!(report.operators.iter().map(|of| of.records.late).collect::<Vec<_>>(), [0, 1, 2, 2]);
    assert_eq!(report.late, 2);
}

#[test]
fn a_record_in_the_side_output_for_late_data_is_neither_on_time_nor_dropped() {
    const LATE: OutputTag<i64> = OutputTag::new("late");
    let env = environment(2);
    let times = env.from_data([1, 25, 2]).assign_timestamps_and_watermarks(ascending());
    let counts = times.window_all(TumblingEventTimeWindows::of(ms(10))).side_output_late_data(&LATE).count();
    counts.side_output(&LATE).for_each(drop);
    let summary = env.execute().unwrap().to_string();
    assert_eq!(summary, "source: 3 read, 2 on time, 0 late, 1 late (to a side output)");
}

#[test]
fn a_panic_in_a_listener_ends_an_endless_job() {
    let env = environment(1).on_notice(|_| panic!("deaf"));
    env.from_data(std::iter::repeat(1_709_287_200))
        .assign_timestamps_and_watermarks(ascending())
        .for_each(drop);
    let error = env.execute().unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string().as_str()),
        (ErrorKind::Function, "a listener: panicked: deaf")
    );
}
