//! Broadcast and operator state, across workers and restores.

use std::marker::PhantomData;

use floodmark::broadcast::KeyedBroadcastProcessFunction;
use floodmark::prelude::*;
use floodmark::{Data, ErrorKind, OperatorStateFunction, OperatorStateMode, ProcessContext};

use crate::checkpoints::Resumable;
use crate::{ascending, environment};

/// Gives each record with the sum of the broadcast elements and of its key's records so far.
struct Sums;

impl KeyedBroadcastProcessFunction<i64, i64, i64> for Sums {
    type State = i64;
    type Output = (i64, i64, i64);

    fn process_element(
        &self,
        record: i64,
        shared: &i64,
        ctx: &mut KeyedContext<'_, i64>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        const OWN: ListStateDescriptor<i64> = ListStateDescriptor::new("own");
        ctx.list_state(&OWN)?.add(record);
        out.collect((record, *shared, ctx.list_state(&OWN)?.len().try_into()?));
        Ok(())
    }

    fn process_broadcast_element(
        &self,
        element: i64,
        shared: &mut i64,
        _: &ProcessContext,
        _: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        *shared += element;
        Ok(())
    }
}

fn with_tens_broadcast(numbers: &DataStream<i64>) -> DataStream<(i64, i64, i64)> {
    let tens = numbers.filter(|number| number % 10 == 0).broadcast();
    numbers
        .filter(|number| number % 10 != 0)
        .key_by(|number| number % 10)
        .connect_broadcast(&tens)
        .process(Sums)
}

fn expected_sums(count: i64) -> Vec<(i64, i64, i64)> {
    (0..count).filter(|n| n % 10 != 0).map(|n| (n, (0..n).step_by(10).sum(), n / 10 + 1)).collect()
}

#[test]
fn each_record_sees_the_elements_before_it_with_any_workers_and_on_disk() {
    for (workers, batch, memory) in [(1, "1mb", "1gb"), (3, "64", "1gb"), (2, "1kb", "1kb")] {
        let env = environment(workers)
            .with_option("floodmark.batch-size", batch)
            .with_option("floodmark.state.max-memory", memory);
        let results =
            with_tens_broadcast(&env.from_data(0..3000).assign_timestamps_and_watermarks(ascending()))
                .collect();
        env.execute().unwrap();
        assert_eq!(results.take(), expected_sums(3000));
    }
}

#[test]
fn broadcast_state_is_restored_on_more_workers() {
    let mut job = Resumable::new();
    let halves = [(); 2].map(|()| job.run(|numbers| with_tens_broadcast(&numbers)).unwrap());
    assert!(halves.iter().all(|half| !half.is_empty()));
    assert_eq!(halves.concat(), expected_sums(100));
}

/// Keeps all records as `I`, and gives them at the end.
struct Hoard<I>(OperatorStateMode, PhantomData<fn() -> I>);

impl<I: Data + std::str::FromStr> OperatorStateFunction<i64> for Hoard<I> {
    type Item = I;
    type Output = I;

    fn process_element(
        &self,
        record: i64,
        items: &mut Vec<I>,
        _: &ProcessContext,
        _: &mut Collector<I>,
    ) -> Result<(), BoxError> {
        items.push(record.to_string().parse().map_err(|_| "no number")?);
        Ok(())
    }

    fn finish(&self, items: &mut Vec<I>, out: &mut Collector<I>) -> Result<(), BoxError> {
        out.extend(items.drain(..));
        Ok(())
    }

    fn mode(&self) -> OperatorStateMode {
        self.0
    }

    fn state_name(&self) -> String {
        "hoard".to_owned()
    }
}

#[test]
fn operator_state_is_shared_out_or_given_to_all_on_a_restore() {
    use OperatorStateMode::{Single, Split, Union};
    for (mode, copies) in [(Single, 1), (Split, 1), (Union, 3)] {
        let mut job = Resumable::new();
        let mut run =
            || job.run(|numbers| numbers.process_with_state(Hoard::<i64>(mode, PhantomData))).unwrap();
        assert!(run().is_empty());
        let mut items = run();
        assert_eq!(items.iter().filter(|item| **item == 0).count(), copies, "{mode:?}");
        items.sort();
        items.dedup();
        assert_eq!(items, Vec::from_iter(0..100), "{mode:?}");
    }
}

#[test]
fn operator_state_of_another_type_is_refused() {
    let (mut job, mode) = (Resumable::new(), OperatorStateMode::Single);
    job.run(|numbers| numbers.process_with_state(Hoard::<i64>(mode, PhantomData))).unwrap();
    let as_text = job.run(|numbers| numbers.process_with_state(Hoard::<String>(mode, PhantomData)));
    assert_eq!(as_text.unwrap_err().kind(), ErrorKind::IncompatibleState);
}
