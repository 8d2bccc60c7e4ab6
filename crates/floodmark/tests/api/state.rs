use floodmark::ErrorKind;
use floodmark::prelude::*;
use floodmark::state::{AggregatingStateDescriptor, ReducingStateDescriptor};
use floodmark::testing::TestHarness;
use floodmark::time::TimeDomain;

use crate::{ascending, at, environment, ms};

type Context<'a> = KeyedContext<'a, ()>;

/// What the value, the list and the map still have.
type Remembered = (Option<i64>, Vec<i64>, Vec<i64>);

/// For each record, the values that the three kinds of state still have.
fn remembered(ttl: StateTtlConfig) -> TestHarness<i64, Remembered> {
    let last = ValueStateDescriptor::new("last").with_ttl(ttl);
    let list = ListStateDescriptor::new("list").with_ttl(ttl);
    let map = MapStateDescriptor::new("map").with_ttl(ttl);
    TestHarness::new(|records: DataStream<i64>| {
        records.key_by(|_| ()).process_fn(move |record, ctx, out| {
            let listed = ctx.list_state(&list)?.iter().copied().collect();
            let mapped = ctx.map_state(&map)?.iter().map(|(_, value)| *value).collect();
            out.collect((ctx.state(&last)?.update(record), listed, mapped));
            ctx.list_state(&list)?.add(record);
            ctx.map_state(&map)?.put(record % 2, record);
            Ok(())
        })
    })
    .unwrap()
}

#[test]
fn each_entry_expires_by_itself_in_either_kind_of_time() {
    for ttl in [StateTtlConfig::event_time(ms(10)), StateTtlConfig::processing_time(ms(10))] {
        let mut test = remembered(ttl);
        let move_to = |test: &mut TestHarness<_, _>, time| {
            test.set_processing_time(at(time)).unwrap();
            test.process_watermark(at(time)).unwrap();
            test.snapshot_and_restore().unwrap();
        };
        for time in [0, 3, 9, 10, 19, 29] {
            move_to(&mut test, time);
            test.process_element(time, at(time)).unwrap();
        }
        let expected = [
            (None, vec![], vec![]),
            (Some(0), vec![0], vec![0]),
            (Some(3), vec![0, 3], vec![0, 3]),
            (Some(9), vec![3, 9], vec![9]),
            (Some(10), vec![10], vec![10]),
            (None, vec![], vec![]),
        ];
        assert_eq!(test.take_output(), expected);
        move_to(&mut test, 39);
        assert_eq!(test.state_bytes(), 0);
    }
}

#[test]
fn a_key_that_keeps_writing_holds_only_its_recent_entries() {
    let mut test = remembered(StateTtlConfig::event_time(ms(10)));
    let sizes = (0..400).map(|time| {
        test.process_element(time, at(time)).unwrap();
        test.process_watermark(at(time)).unwrap();
        test.state_bytes()
    });
    let sizes: Vec<_> = sizes.collect();
    assert!(sizes[..50].iter().max() >= sizes[350..].iter().max(), "{sizes:?}");
}

/// Sets a timer of each kind 5 ms ahead, and reports what each finds in a state that lives for 6.
struct BothTimers;

const RECORD: ValueStateDescriptor<i64> =
    ValueStateDescriptor::new("record").with_ttl(StateTtlConfig::event_time(ms(6)));

impl KeyedProcessFunction<(), i64> for BothTimers {
    type Output = (Option<TimeDomain>, Option<i64>);

    fn process_element(
        &self,
        record: i64,
        ctx: &mut Context<'_>,
        _: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        ctx.state(&RECORD)?.update(record);
        ctx.register_event_time_timer(ctx.timestamp()? + ms(5));
        ctx.register_processing_time_timer(ctx.current_processing_time() + ms(5));
        Ok(())
    }

    fn on_timer(
        &self,
        _: Timestamp,
        ctx: &mut Context<'_>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        out.collect((ctx.time_domain(), ctx.state(&RECORD)?.value().copied()));
        Ok(())
    }
}

#[test]
fn timers_of_both_kinds_fire_once_and_see_the_state_of_their_own_time() {
    let mut test = TestHarness::new(|records| records.key_by(|_| ()).process(BothTimers)).unwrap();
    test.process_element(7, at(0)).unwrap();
    test.process_element(8, at(0)).unwrap();
    test.snapshot_and_restore().unwrap();
    test.set_processing_time(at(5)).unwrap();
    test.process_watermark(at(1000)).unwrap();
    let expected = [
        ((Some(TimeDomain::ProcessingTime), Some(8)), None),
        ((Some(TimeDomain::EventTime), Some(8)), Some(at(5))),
    ];
    assert_eq!((test.take_timestamped_output(), test.state_bytes()), (expected.to_vec(), 0));
}

#[test]
fn one_name_with_two_types_is_an_error() {
    let mut test = TestHarness::new(|records: DataStream<i64>| {
        records.key_by(|_| ()).process_fn::<()>(|record, ctx, _| {
            ctx.state(&ValueStateDescriptor::new("total"))?.update(record);
            ctx.list_state(&ListStateDescriptor::new("total"))?.add(record);
            Ok(())
        })
    })
    .unwrap();
    let error = test.process_untimed(1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("the state \"total\": it is also used with another type"), "{error}");
}

struct Heartbeat;

impl KeyedProcessFunction<(), i64> for Heartbeat {
    type Output = ();

    fn process_element(
        &self,
        _: i64,
        ctx: &mut Context<'_>,
        out: &mut Collector<()>,
    ) -> Result<(), BoxError> {
        self.on_timer(ctx.timestamp()?, ctx, out)
    }

    fn on_timer(
        &self,
        time: Timestamp,
        ctx: &mut Context<'_>,
        _: &mut Collector<()>,
    ) -> Result<(), BoxError> {
        ctx.register_event_time_timer(time + ms(1));
        Ok(())
    }
}

#[test]
fn a_timer_that_always_sets_the_next_fails_at_the_end_of_the_input_instead_of_hanging() {
    let mut test = TestHarness::new(|records| records.key_by(|_| ()).process(Heartbeat)).unwrap();
    test.process_element(1, at(1)).unwrap();
    assert_eq!(test.process_watermark(Timestamp::MAX).unwrap_err().kind(), ErrorKind::Limit);
}

/// Applies one seeded operation to a map and a list, and describes all that can be seen of them.
fn operate(
    step: i64,
    ctx: &mut KeyedContext<'_, i64>,
    ttl: Option<StateTtlConfig>,
) -> Result<String, BoxError> {
    let (map, list) = (MapStateDescriptor::<i64, i64>::new("map"), ListStateDescriptor::<i64>::new("list"));
    let (map, list) = ttl.map_or((map, list), |ttl| (map.with_ttl(ttl), list.with_ttl(ttl)));
    let mut random = fastrand::Rng::with_seed(step as u64);
    let (key, operation) = (random.i64(0..3000), random.u32(..1000));
    let mut map = ctx.map_state(&map)?;
    let outcome = match operation {
        0 => format!("{:?}", map.clear()),
        1..5 => format!("{:?}", map.retain(|key, _| key % 3 > 0)),
        5..25 => format!("{:?}", Vec::from_iter(map.iter().rev())),
        25..300 => format!("{:?}", map.remove(&key)),
        300..400 => format!("{:?}", map.get_or_default(key)),
        _ => format!("{:?}", (0..8).map(|index| map.put(key * 7 % 3000 + index * 90, step)).last()),
    };
    let seen = format!(
        "{outcome} {} {:?} {:?}",
        map.len(),
        map.get(&(key + 1)),
        Vec::from_iter(map.range(key..key + 20))
    );
    let mut list = ctx.list_state(&list)?;
    let outcome = match operation {
        0..3 => format!("{:?}", list.take()),
        3..9 => format!("{:?}", list.retain(|step| step % 5 > 0)),
        9..30 => format!("{:?}", Vec::from_iter(list.iter())),
        _ => format!("{:?}", list.add(step)),
    };
    Ok(format!("{step}: {seen} {outcome} {} {:?}", list.len(), list.iter().next()))
}

#[test]
fn lists_and_maps_on_disk_act_as_those_in_memory() {
    let short = StateTtlConfig::event_time(ms(400));
    for ttl in [None, Some(short), Some(short.update_ttl_on_read_and_write())] {
        let run = |env: StreamExecutionEnvironment| {
            let steps = env.from_data(0..2000).assign_timestamps_and_watermarks(ascending());
            let seen = steps.key_by(|step| step % 2).process_fn(move |step, ctx, out| {
                out.collect((step, operate(step, ctx, ttl)?));
                Ok(())
            });
            let seen = seen.collect();
            let report = env.execute().unwrap();
            (seen.take(), report.operators.iter().map(|operator| operator.state_disk_bytes).sum::<u64>())
        };
        let (mut expected, _) = run(environment(1));
        let (checkpoints, mut seen) = (tempfile::tempdir().unwrap(), Vec::new());
        for (workers, budget, records) in [(1, "1", 500), (3, "1gb", 200), (2, "2mb", 500), (2, "1", 9000)] {
            let env = environment(workers)
                .with_checkpoints(checkpoints.path())
                .with_option("floodmark.state.max-memory", budget)
                .with_option("floodmark.batch-size", "400")
                .with_option("floodmark.read-ahead", "800")
                .with_option("floodmark.stop-after-records", records.to_string());
            let (more, disk_bytes) = run(env);
            assert!(!more.is_empty() && (records > 2000 || disk_bytes > 0));
            seen.extend(more);
        }
        expected.sort();
        seen.sort();
        assert_eq!(seen.iter().zip(&expected).find(|(seen, expected)| seen != expected), None);
        assert_eq!(seen.len(), 2000);
    }
}

#[test]
fn a_read_renews_only_what_it_reads_and_only_if_asked() {
    let plain = StateTtlConfig::event_time(ms(10));
    for (ttl, kept) in
        [(plain, (false, vec![], 0)), (plain.update_ttl_on_read_and_write(), (true, vec![1], 2))]
    {
        let mut test = TestHarness::new(|times: DataStream<i64>| {
            times.key_by(|_| ()).process_fn(move |time, ctx, out| {
                let value = ValueStateDescriptor::new("value").with_ttl(ttl);
                let list = ListStateDescriptor::new("list").with_ttl(ttl);
                let map = MapStateDescriptor::new("map").with_ttl(ttl);
                if time == 0 {
                    ctx.state(&value)?.update(());
                    ctx.list_state(&list)?.extend([1, 2]);
                    (1..3).try_for_each(|key| ctx.map_state(&map).map(|mut map| _ = map.put(key, ())))?;
                }
                let mut map = ctx.map_state(&map)?;
                assert!(map.len() >= usize::from(map.contains(&1)));
                let mut keys = Vec::new();
                map.retain(|key, ()| {
                    keys.push(*key);
                    true
                });
                out.collect((
                    ctx.state(&value)?.value().is_some(),
                    keys,
                    ctx.list_state(&list)?.iter().count(),
                ));
                Ok(())
            })
        })
        .unwrap();
        for time in [0, 8, 16, 24, 40] {
            test.process_watermark(at(time)).unwrap();
            test.process_element(time, at(time)).unwrap();
            test.snapshot_and_restore().unwrap();
        }
        let all = (true, vec![1, 2], 2);
        assert_eq!(test.take_output(), [all.clone(), all, kept.clone(), kept, (false, vec![], 0)]);
    }
}

#[test]
fn reducing_and_aggregating_state_fold_in_order_until_they_expire() {
    struct Digits;

    impl AggregateFunction<i64> for Digits {
        type Accumulator = Vec<i64>;
        type Output = String;

        fn create_accumulator(&self) -> Vec<i64> {
            Vec::new()
        }

        fn add(&self, digits: &mut Vec<i64>, digit: &i64) {
            digits.push(*digit);
        }

        fn merge(&self, digits: &mut Vec<i64>, other: Vec<i64>) {
            digits.extend(other);
        }

        fn result(&self, digits: &Vec<i64>) -> String {
            format!("{digits:?}")
        }
    }

    const TTL: StateTtlConfig = StateTtlConfig::event_time(ms(3));
    const NUMBER: ReducingStateDescriptor<i64> =
        ReducingStateDescriptor::new("number", |number, digit| 10 * number + digit).with_ttl(TTL);
    const DIGITS: AggregatingStateDescriptor<i64, Digits> =
        AggregatingStateDescriptor::new("digits", Digits).with_ttl(TTL);
    let mut test = TestHarness::new(|digits: DataStream<i64>| {
        digits.key_by(|_| ()).process_fn(|digit, ctx, out| {
            out.collect((ctx.reducing_state(&NUMBER)?.get().copied(), ctx.aggregating_state(&DIGITS)?.get()));
            ctx.reducing_state(&NUMBER)?.add(digit);
            ctx.aggregating_state(&DIGITS)?.add(&digit);
            Ok(())
        })
    })
    .unwrap();
    for digit in [1, 2, 4, 8, 9] {
        test.process_watermark(at(digit)).unwrap();
        test.process_element(digit, at(digit)).unwrap();
        test.snapshot_and_restore().unwrap();
    }
    let seen = |number, digits: &str| (Some(number), Some(digits.to_owned()));
    assert_eq!(
        test.take_output(),
        [(None, None), seen(1, "[1]"), seen(12, "[1, 2]"), (None, None), seen(8, "[8]")]
    );
}

#[test]
fn text_in_state_counts_by_its_length() {
    const TEXT: ValueStateDescriptor<String> = ValueStateDescriptor::new("text");
    let mut test = TestHarness::new(|keys: DataStream<i64>| {
        keys.key_by(|key| *key).process_fn(|_, ctx, _: &mut Collector<()>| {
            ctx.state(&TEXT)?.update("x".repeat(10_000));
            Ok(())
        })
    })
    .unwrap();
    (0..500).for_each(|key| test.process_element(key, at(0)).unwrap());
    assert!((5_000_000..6_000_000).contains(&test.state_bytes()), "{}", test.state_bytes());
}
