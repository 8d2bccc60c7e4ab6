use std::sync::mpsc;

use floodmark::prelude::*;
use floodmark::testing::{ManualClock, TestHarness};
use floodmark::time::OnViolation;
use floodmark::{ErrorKind, RuntimeExecutionMode};

use crate::{ascending, at, environment, eventually, ms};

fn harness(strategy: WatermarkStrategy<i64>) -> TestHarness<i64, i64> {
    TestHarness::new(|records| records.assign_timestamps_and_watermarks(strategy)).unwrap()
}

fn counts(records: &DataStream<i64>) -> DataStream<u64> {
    records.window_all(TumblingEventTimeWindows::of(ms(10))).count().map(|result| result.value)
}

#[test]
fn a_periodic_watermark_waits_for_its_interval() {
    let mut test = harness(ascending().with_periodic_interval(ms(200)));
    test.process_untimed(50).unwrap();
    test.snapshot_and_restore().unwrap();
    test.set_processing_time(at(199)).unwrap();
    assert_eq!(test.output_watermark(), Timestamp::MIN);
    test.set_processing_time(at(200)).unwrap();
    assert_eq!(test.output_watermark(), at(49));
}

#[test]
fn ingestion_time_stamps_by_the_clock_and_moves_on_without_records() {
    let mut test = harness(WatermarkStrategy::for_ingestion_time());
    test.set_processing_time(at(30)).unwrap();
    test.process_untimed(7).unwrap();
    assert_eq!((test.take_timestamped_output(), test.output_watermark()), (vec![(7, Some(at(30)))], at(29)));
    test.set_processing_time(at(500)).unwrap();
    assert_eq!(test.output_watermark(), at(499));
}

#[test]
fn a_running_job_follows_a_manual_clock() {
    let (clock, (sender, receiver)) = (ManualClock::starting_at(at(1000)), mpsc::channel());
    let env = environment(2).with_clock(clock.clone());
    let stamped =
        env.from_channel(receiver).assign_timestamps_and_watermarks(WatermarkStrategy::for_ingestion_time());
    let results = counts(&stamped).collect();
    let job = env.execute_async().unwrap();
    [1, 2].into_iter().for_each(|record| sender.send(record).unwrap());
    eventually("both are read", || job.client().report().read == 2);
    assert!(results.take().is_empty());
    eventually("the window fires", || {
        clock.advance(ms(200));
        results.take() == [2]
    });
}

#[test]
fn a_violation_is_ignored_logged_or_fatal() {
    let run = |on_violation| {
        let (sender, notices) = mpsc::channel();
        let env = environment(1).on_notice(move |text| sender.send(text.to_owned()).unwrap());
        env.from_data([5, 5, 4, 3])
            .assign_timestamps_and_watermarks(ascending().on_violation(on_violation))
            .for_each(drop);
        env.execute()
            .map(|_| notices.try_iter().filter(|text| text.contains("came after")).collect::<Vec<_>>())
    };
    assert!(run(OnViolation::Ignore).unwrap().is_empty());
    assert!(
        matches!(&run(OnViolation::Log).unwrap()[..], [text] if text.contains("00:00:00.004Z came after"))
    );
    assert_eq!(run(OnViolation::Fail).unwrap_err().kind(), ErrorKind::Data);
}

#[test]
fn a_quiet_partition_is_named_and_idleness_gets_past_it() {
    for is_idling in [false, true] {
        let (notice_sender, notices) = mpsc::channel();
        let env = environment(2).with_option("floodmark.explain-after", "100 ms");
        let env = env.on_notice(move |text| drop(notice_sender.send(text.to_owned())));
        let strategy = if is_idling { ascending().with_idleness(ms(300)) } else { ascending() };
        let ((busy, busy_records), (quiet, quiet_records)) = (mpsc::channel(), mpsc::channel());
        let [left, right] = [(busy_records, "busy"), (quiet_records, "quiet")].map(|(records, name)| {
            env.from_channel(records).name(name).assign_timestamps_and_watermarks(strategy.clone())
        });
        let results = counts(&left.union(&right)).collect();
        quiet.send(2).unwrap();
        busy.send(1).unwrap();
        let _job = env.execute_async().unwrap();
        let mut time = 20;
        eventually("something comes out", || {
            time += 1;
            busy.send(time).unwrap();
            match is_idling {
                true => results.take().first() == Some(&2),
                false => {
                    notices.try_iter().any(|text| text.contains("quiet") && text.contains("with_idleness"))
                }
            }
        });
    }
}

#[test]
fn a_jump_limit_or_batch_mode_keeps_records_behind_a_wrong_clock() {
    let late = |env: StreamExecutionEnvironment, strategy| {
        counts(&env.from_data([1, 9000, 2, 3]).assign_timestamps_and_watermarks(strategy)).for_each(drop);
        let report = env.execute().unwrap();
        (report.late, report.sources[0].records.suspect)
    };
    assert_eq!(late(environment(2), ascending()), (2, 0));
    assert_eq!(late(environment(2), ascending().with_max_jump(ms(100))), (0, 1));
    assert_eq!(late(environment(2).with_runtime_mode(RuntimeExecutionMode::Batch), ascending()), (0, 0));
}

#[test]
fn partitions_without_watermarks_do_not_wait_for_each_other() {
    let env = environment(2);
    let ((_first, silent), (second, records)) = (mpsc::channel::<i64>(), mpsc::channel());
    let strategy = WatermarkStrategy::no_watermarks().with_timestamp_assigner(|millis| at(*millis));
    let both =
        env.from_channel(silent).union(&env.from_channel(records)).assign_timestamps_and_watermarks(strategy);
    let results = both.count_window_all(1).count().collect();
    let _job = env.execute_async().unwrap();
    second.send(1).unwrap();
    eventually("the record comes out", || !results.take().is_empty());
}
