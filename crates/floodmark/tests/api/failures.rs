use std::error::Error as _;
use std::sync::mpsc;

use floodmark::prelude::*;
use floodmark::{Error, ErrorKind};

use crate::{ascending, at, environment, ms};

#[track_caller]
fn assert_fails(kind: ErrorKind, words: &str, build: impl FnOnce(&StreamExecutionEnvironment)) {
    let env = environment(3);
    build(&env);
    let error = env.execute().unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

fn endless(env: &StreamExecutionEnvironment) -> DataStream<i64> {
    env.from_data(0..).assign_timestamps_and_watermarks(ascending())
}

fn give_up_at_50(number: i64) -> i64 {
    assert!(number != 50, "fifty");
    number
}

#[test]
fn a_panic_anywhere_ends_an_endless_job_and_names_the_place() {
    let check = |words, build: fn(&StreamExecutionEnvironment) -> DataStream<i64>| {
        assert_fails(ErrorKind::Function, words, |env| drop(build(env).for_each(drop)));
    };
    check("source: panicked: fifty", |env| env.from_data((0..).map(give_up_at_50)));
    check("map at failures.rs:", |env| endless(env).map(give_up_at_50));
    check("watermarks", |env| {
        let strategy =
            ascending().with_timestamp_assigner(|time| Timestamp::from_millis(give_up_at_50(*time)));
        env.from_data(0..).assign_timestamps_and_watermarks(strategy)
    });
    check("totals: panicked: fifty", |env| {
        endless(env).key_by(|n| give_up_at_50(*n)).reduce(i64::max).name("totals")
    });
    check("window sum at failures.rs:", |env| {
        let windows = endless(env).key_by(|n| n % 7).window(TumblingEventTimeWindows::of(ms(10)));
        windows.sum(|n| give_up_at_50(*n)).map(|sum| sum.value)
    });
    assert_fails(ErrorKind::Function, "out: panicked: fifty", |env| {
        endless(env).for_each(|n| assert!(give_up_at_50(n) >= 0)).name("out");
    });
}

#[test]
fn an_error_of_a_function_stays_its_source() {
    let env = environment(2);
    endless(&env).try_for_each(|number| u8::try_from(number).map(drop));
    let error = env.execute().unwrap_err();
    assert!(error.source().unwrap().is::<std::num::TryFromIntError>(), "{error:?}");
}

#[test]
fn a_function_can_choose_the_kind_of_its_error() {
    assert_fails(ErrorKind::Io, "out: the ledger: it is closed", |env| {
        let closed = |_| Err(Error::new(ErrorKind::Io, "it is closed").at("the ledger"));
        endless(env).try_for_each(closed).name("out");
    });
}

/// Panics in the method that it names.
struct Fragile(&'static str);

impl AggregateFunction<i64> for Fragile {
    type Accumulator = ();
    type Output = ();

    fn create_accumulator(&self) {}

    fn add(&self, (): &mut (), _: &i64) {
        assert!(self.0 != "add", "add");
    }

    fn merge(&self, (): &mut (), (): ()) {
        assert!(self.0 != "merge", "merge");
    }

    fn result(&self, (): &()) {
        assert!(self.0 != "result", "result");
    }
}

#[test]
fn a_panic_in_an_aggregate_ends_the_job_with_an_error() {
    for method in ["add", "merge", "result"] {
        assert_fails(ErrorKind::Function, &format!("sessions: panicked: {method}"), |env| {
            let strategy = WatermarkStrategy::no_watermarks().with_timestamp_assigner(|time| at(*time));
            let times = env.from_data([0, 20, 10]).assign_timestamps_and_watermarks(strategy);
            let sessions = times.window_all(EventTimeSessionWindows::with_gap(ms(15)));
            sessions.aggregate(Fragile(method)).name("sessions").for_each(drop);
        });
    }
}

#[test]
fn a_dropped_receiver_ends_the_job() {
    assert_fails(ErrorKind::OutputClosed, "receiver", |env| drop(endless(env).sink_to(mpsc::channel().0)));
}

#[test]
fn mistakes_in_a_job_are_named_with_their_remedy() {
    let tens = TumblingEventTimeWindows::of(ms(10));
    let invalid = |words, build: &dyn Fn(DataStream<i64>) -> DataStream<i64>| {
        assert_fails(ErrorKind::Invalid, words, |env| drop(build(env.from_data([1])).print()));
    };
    let sums =
        |numbers: DataStream<i64>, windows| numbers.window_all(windows).sum(|n| *n).map(|sum| sum.value);
    invalid("call assign_timestamps_and_watermarks", &|numbers| sums(numbers, tens));
    invalid("window at failures.rs:", &|numbers| sums(numbers, tens.with_offset(ms(10))));
    invalid("trigger at failures.rs:", &|numbers| numbers.count_window_all(0).count().map(|_| 0));
    invalid("1 or more", &|numbers| numbers.sliding_count_window_all(0, 1).count().map(|_| 0));
    invalid("does not write to \"late\"", &|numbers| {
        sums(numbers, tens).side_output(&OutputTag::new("late"))
    });
    invalid("two operators have the uid \"a\"", &|numbers| numbers.uid("a").map(i64::abs).uid("a"));
    invalid("a union or side output", &|numbers| numbers.union(&numbers).name("both"));
    invalid("different environments", &|numbers| numbers.union(&environment(1).from_data([2])));
    invalid("call between", &|numbers| {
        numbers.key_by(|n| *n).interval_join(&numbers.key_by(|n| *n)).apply(|n, _| *n)
    });
    assert_fails(ErrorKind::Invalid, "no sink", |env| drop(env.from_data([1])));
    assert_fails(ErrorKind::Unsupported, "did you mean 'csv.field-delimiter'", |env| {
        env.from_source(FileSource::<(u8,)>::csv("a.csv").with_option("csv.field-delimeter", ";")).print();
    });
    let env = environment(1).with_option("floodmark.ordre", "arrival");
    env.from_data([1]).print();
    assert!(env.execute().unwrap_err().to_string().contains("'floodmark.order'"));
}
