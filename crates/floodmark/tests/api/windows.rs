use floodmark::Data;
use floodmark::prelude::*;
use floodmark::testing::TestHarness;
use floodmark::window::*;

use crate::{at, environment, ms};

/// Each firing as its records and timing.
type Firings = TestHarness<i64, (Vec<i64>, Timing)>;

fn firings(windows: impl FnOnce(DataStream<i64>) -> WindowedStream<(), i64>) -> Firings {
    let describe = |records: DataStream<i64>| {
        windows(records).process(|(), ctx, records, out| {
            out.collect((records.to_vec(), ctx.timing()));
            Ok(())
        })
    };
    TestHarness::new(describe).unwrap()
}

fn send<O: Data>(test: &mut TestHarness<i64, O>, times: &[i64]) {
    times.iter().for_each(|&time| test.process_element(time, at(time)).unwrap());
}

#[test]
fn a_result_tells_whether_it_is_early_on_time_or_late() {
    let mut test = firings(|records| {
        let windows = records.window_all(TumblingEventTimeWindows::of(ms(10)));
        windows.trigger(ContinuousEventTimeTrigger::of(ms(5))).allowed_lateness(ms(5))
    });
    send(&mut test, &[1]);
    test.process_watermark(at(12)).unwrap();
    send(&mut test, &[2]);
    assert_eq!(
        test.take_output(),
        [(vec![1], Timing::Early), (vec![1], Timing::OnTime), (vec![1, 2], Timing::Late)]
    );
    test.process_watermark(at(14)).unwrap();
    send(&mut test, &[3]);
    assert_eq!((test.take_output(), test.late_records(), test.state_bytes()), (vec![], 1, 0));
}

#[test]
fn late_records_count_as_dropped_unless_their_side_output_is_read() {
    const LATE: OutputTag<i64> = OutputTag::new("late");
    for is_read in [false, true] {
        let mut test = TestHarness::new(|records: DataStream<i64>| {
            let counts =
                records.window_all(TumblingEventTimeWindows::of(ms(10))).side_output_late_data(&LATE).count();
            drop(is_read.then(|| counts.side_output(&LATE)));
            counts
        })
        .unwrap();
        test.process_watermark(at(9)).unwrap();
        send(&mut test, &[3]);
        let expected = if is_read { (vec![3], 0) } else { (vec![], 1) };
        assert_eq!((test.take_side_output(&LATE), test.late_records()), expected);
    }
}

#[test]
fn processing_time_windows_follow_the_clock_and_fire_at_the_end_of_the_input() {
    let mut test = firings(|records| records.window_all(SlidingProcessingTimeWindows::of(ms(10), ms(5))));
    test.process_untimed(1).unwrap();
    test.set_processing_time(at(4)).unwrap();
    // The window that has just closed must not open again in the same millisecond.
    test.process_untimed(2).unwrap();
    assert_eq!(test.take_output(), [(vec![1], Timing::OnTime)]);
    test.snapshot_and_restore().unwrap();
    test.process_watermark(Timestamp::MAX).unwrap();
    assert_eq!(test.take_output(), [(vec![1, 2], Timing::OnTime), (vec![2], Timing::OnTime)]);
    assert_eq!(test.state_bytes(), 0);
}

#[test]
fn processing_time_sessions_fire_early_by_the_clock() {
    let mut test = firings(|records| {
        let sessions = records.window_all(ProcessingTimeSessionWindows::with_gap(ms(10)));
        sessions.trigger(PurgingTrigger::of(ContinuousProcessingTimeTrigger::of(ms(8))))
    });
    for (time, record) in [(0, 1), (6, 2), (12, 3), (40, 4)] {
        test.set_processing_time(at(time)).unwrap();
        test.process_untimed(record).unwrap();
    }
    assert_eq!(test.take_output(), [(vec![1, 2], Timing::Early), (vec![3], Timing::Early)]);
}

#[test]
fn a_count_window_that_has_just_fired_holds_no_memory() {
    let mut test = firings(|records| records.count_window_all(2));
    send(&mut test, &[1]);
    test.snapshot_and_restore().unwrap();
    assert!(test.state_bytes() > 0);
    send(&mut test, &[2]);
    assert_eq!((test.take_output(), test.state_bytes()), (vec![(vec![1, 2], Timing::OnTime)], 0));
}

#[test]
fn a_continuous_trigger_on_a_global_window_ends_with_the_input() {
    let mut test =
        firings(|records| records.window_all(GlobalWindows).trigger(ContinuousEventTimeTrigger::of(ms(1))));
    send(&mut test, &[1]);
    test.process_watermark(Timestamp::MAX).unwrap();
    assert_eq!(test.take_output().len(), 2);
}

/// Windows that double in length.
struct Doubling;

impl WindowAssigner<i64> for Doubling {
    fn assign_windows(&self, _: &i64, time: Timestamp, windows: &mut Vec<TimeWindow>) {
        let start = 1 << time.as_millis().ilog2();
        windows.push(TimeWindow::new(at(start), at(2 * start)));
    }

    fn state_name(&self) -> String {
        "doubling windows".to_owned()
    }
}

/// Fires once no record has come for 5 ms of the clock.
struct Quiet;

impl Trigger<i64> for Quiet {
    type State = Option<Timestamp>;

    fn on_element(&self, _: &i64, timer: &mut Self::State, ctx: &mut TriggerContext<'_>) -> TriggerResult {
        let next = ctx.current_processing_time() + ms(5);
        if let Some(old) = timer.replace(next) {
            ctx.delete_processing_time_timer(old);
        }
        ctx.register_processing_time_timer(next);
        TriggerResult::Continue
    }

    fn on_processing_time(
        &self,
        _: Timestamp,
        _: &mut Self::State,
        _: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        TriggerResult::Fire
    }

    fn on_merge(&self, _: impl Iterator<Item = Self::State>, _: &mut TriggerContext<'_>) -> Self::State {
        None
    }
}

struct NoOddRecords;

impl Evictor<i64> for NoOddRecords {
    fn evict_before(&self, records: &mut WindowRecords<'_, i64>, _: TimeWindow) {
        records.retain(|record, _| record % 2 == 0);
    }
}

#[test]
fn custom_assigners_triggers_and_evictors_work_together() {
    let mut test = firings(|records| records.window_all(Doubling).trigger(Quiet).evictor(NoOddRecords));
    send(&mut test, &[4, 8]);
    test.advance_processing_time(ms(3)).unwrap();
    test.snapshot_and_restore().unwrap();
    send(&mut test, &[5, 6]);
    test.advance_processing_time(ms(3)).unwrap();
    assert_eq!(test.take_output(), [(vec![8], Timing::Early)]);
    test.advance_processing_time(ms(3)).unwrap();
    assert_eq!(test.take_output(), [(vec![4, 6], Timing::Early)]);
    // Closing a window takes its trigger's pending timer with it.
    send(&mut test, &[7]);
    test.process_watermark(at(15)).unwrap();
    assert_eq!(test.state_bytes(), 0);
}

#[test]
fn min_by_and_max_by_keep_the_first_of_equals() {
    let mut test = TestHarness::new(|records: DataStream<i64>| {
        let least = records.count_window_all(4).min_by(|record| record % 10);
        least.union(&records.count_window_all(4).max_by(|record| record % 10)).map(|result| result.value)
    })
    .unwrap();
    send(&mut test, &[19, 11, 21, 29]);
    assert_eq!(test.take_output(), [11, 19]);
}

/// Many keys and many sessions per key, in any order, against sorting and cutting at the gaps.
#[test]
fn sessions_match_a_plain_model_and_leave_nothing_behind() {
    let mut random = fastrand::Rng::with_seed(5);
    for keys in [2, 1500] {
        let mut records: Vec<(u32, i64)> =
            (0..3000).map(|_| (random.u32(..keys), random.i64(0..20_000))).collect();
        let mut test = TestHarness::new(|records: DataStream<u32>| {
            let counts = records.key_by(|key| *key).window(EventTimeSessionWindows::with_gap(ms(20))).count();
            counts.map(|session| (session.key, session.window.start(), session.value))
        })
        .unwrap();
        records.iter().for_each(|&(key, time)| test.process_element(key, at(time)).unwrap());
        test.snapshot_and_restore().unwrap();
        (1..=21).for_each(|step| test.process_watermark(at(step * 1000)).unwrap());
        records.sort_unstable();
        let sessions = records.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= 20);
        let expected: Vec<_> = sessions.map(|all| (all[0].0, at(all[0].1), all.len() as u64)).collect();
        let mut actual = test.take_output();
        actual.sort_unstable();
        assert_eq!((actual, test.state_bytes()), (expected, 0));
    }
}

/// `sum` is folded before the exchange, and `reduce` is not.
#[test]
fn a_sum_equals_the_same_reduction_whatever_is_late() {
    let mut all_late = 0;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, lateness, delay) = (random.u64(1..60), random.u64(..2) * 25, random.u64(..30));
        let mut partition = |_| {
            Vec::from_iter(
                (0..300).map(|time| (random.u8(..5), time - random.i64(0..70), 1 + random.u64(..9))),
            )
        };
        let partitions: Vec<_> = (0..3).map(&mut partition).collect();
        let env = environment(1 + seed as usize % 3)
            .with_option("floodmark.batch-size", ["1", "200", "1mb"][random.usize(..3)])
            .with_option("floodmark.state.max-memory", ["1", "1gb"][random.usize(..2)]);
        let strategy = WatermarkStrategy::for_bounded_out_of_orderness(ms(delay));
        let keyed = env
            .from_partitions(partitions)
            .assign_timestamps_and_watermarks(
                strategy.with_timestamp_assigner(|record: &(u8, i64, u64)| at(record.1)),
            )
            // Short and long keys, on both sides of the length that a fold keeps inline.
            .key_by(|record| "k".repeat(10 + usize::from(record.0)));
        let windows = || keyed.window(TumblingEventTimeWindows::of(ms(size))).allowed_lateness(ms(lateness));
        let sums =
            windows().sum(|record| record.2).map(|sum| (sum.key, sum.window.start(), sum.timing, sum.value));
        let reduced = windows().reduce(|a, b| (a.0, a.1, a.2 + b.2));
        let reduced = reduced.map(|sum| (sum.key, sum.window.start(), sum.timing, sum.value.2));
        let results = [sums.collect(), reduced.collect()];
        env.execute().unwrap();
        let [mut sums, mut reduced] = results.map(|results| results.take());
        sums.sort_by_key(|sum| sum.0.len());
        reduced.sort_by_key(|sum| sum.0.len());
        assert_eq!(sums, reduced, "seed {seed}");
        all_late += sums.iter().filter(|sum| sum.2 == Timing::Late).count();
    }
    assert!(all_late > 100);
}
