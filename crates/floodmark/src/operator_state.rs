//! State that belongs to an operator, and to no key: a list that stays in memory and is checkpointed whole.

use std::sync::Arc;

use floodmark_runtime::exchange::Distribution;
use floodmark_runtime::{Event, Input, Operator, Output};
use floodmark_state::HotState;
use floodmark_time::{EpochMillis, MAX_WATERMARK};

use crate::collector::SideOutput;
use crate::data::{Stamped, function_error};
use crate::encoding::{decode, encode, heap_bytes};
use crate::exchange::{ByKey, Unkeyed};
use crate::plan::{Kind, Node, Writes, located};
use crate::process::named_by_type;
use crate::{BoxError, Collector, Data, DataStream, ProcessContext, Result};

/// How many lists of operator state there are, and what becomes of them on a restore.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperatorStateMode {
    /// One list, on one worker, which gets the whole stream in order. Only this gives the same results for any number of workers.
    #[default]
    Single,
    /// A list on each worker, for the records that it has. If the number of workers changes, the items are shared out evenly.
    #[doc(alias = "get_list_state")]
    Split,
    /// A list on each worker. After a restore, each has the items of all.
    #[doc(alias = "get_union_list_state")]
    Union,
}

/// A function over a stream without keys that keeps a list of items, such as a buffer.
///
/// ```
/// use floodmark::prelude::*;
/// use floodmark::{OperatorStateFunction, ProcessContext};
///
/// /// Gathers numbers in threes.
/// struct Threes;
///
/// impl OperatorStateFunction<u32> for Threes {
///     type Item = u32;
///     type Output = Vec<u32>;
///
///     fn process_element(
///         &self, number: u32, buffer: &mut Vec<u32>, _: &ProcessContext, out: &mut Collector<Vec<u32>>,
///     ) -> Result<(), BoxError> {
///         buffer.push(number);
///         if buffer.len() >= 3 { self.finish(buffer, out) } else { Ok(()) }
///     }
///
///     fn finish(&self, buffer: &mut Vec<u32>, out: &mut Collector<Vec<u32>>) -> Result<(), BoxError> {
///         out.extend((!buffer.is_empty()).then(|| std::mem::take(buffer)));
///         Ok(())
///     }
/// }
///
/// let env = StreamExecutionEnvironment::new();
/// let threes = env.from_data(1..=4).process_with_state(Threes).collect();
/// env.execute()?;
/// assert_eq!(threes.take(), [vec![1, 2, 3], vec![4]]);
/// # Ok::<(), floodmark::Error>(())
/// ```
#[doc(alias = "CheckpointedFunction")]
pub trait OperatorStateFunction<T>: Send + Sync + 'static {
    /// What the list holds.
    type Item: Data;
    /// What it emits.
    type Output: Data;

    /// Called for each record.
    fn process_element(
        &self,
        record: T,
        state: &mut Vec<Self::Item>,
        ctx: &ProcessContext,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError>;

    /// Called for each list at the end of the input, or when the job is drained. Its results have the highest timestamp.
    fn finish(&self, state: &mut Vec<Self::Item>, out: &mut Collector<Self::Output>) -> Result<(), BoxError> {
        let _ = (state, out);
        Ok(())
    }

    /// How many lists there are.
    fn mode(&self) -> OperatorStateMode {
        OperatorStateMode::default()
    }

    /// As [`KeyedProcessFunction::state_name`](crate::KeyedProcessFunction::state_name).
    fn state_name(&self) -> String {
        named_by_type::<Self>()
    }
}

impl<T: Data> DataStream<T> {
    /// Runs a function that has state, but no keys. [`OperatorStateFunction`] has an example.
    #[track_caller]
    pub fn process_with_state<F: OperatorStateFunction<T>>(&self, function: F) -> DataStream<F::Output> {
        let (state_name, mode, function) = (function.state_name(), function.mode(), Arc::new(function));
        let kind = Kind::Operator {
            state_name,
            check: None,
            factory: Box::new(move |context, sides| {
                let (function, workers) = (Arc::clone(&function), context.workers);
                Box::new(UnkeyedOperator {
                    function: Box::new(move |call, items, out| match call {
                        Some((record, ctx)) => function.process_element(record, items, ctx, out),
                        None => function.finish(items, out),
                    }),
                    items: Vec::new(),
                    share: Some(Share { mode, worker: context.worker, workers }),
                    out: Collector::new(sides),
                })
            }),
            connect: Box::new(move |_, (spec, input)| match mode {
                OperatorStateMode::Single => spec.input(input, ByKey::<(), T>::unkeyed()).without_keys(),
                _ => spec.input(input, Unkeyed::<T>::new(Distribution::Forward)),
            }),
        };
        self.then(Node::new(located("process"), kind).writing(Writes::Any))
    }
}

/// Which of the stored items are an instance's.
#[derive(Clone, Copy)]
struct Share {
    mode: OperatorStateMode,
    worker: usize,
    workers: usize,
}

/// It gets no record at the end of the input.
type Function<T, I, O> =
    dyn Fn(Option<(T, &ProcessContext)>, &mut Vec<I>, &mut Collector<O>) -> Result<(), BoxError>;

pub(crate) struct UnkeyedOperator<T, I, O> {
    function: Box<Function<T, I, O>>,
    items: Vec<I>,
    /// `None` if it has no state.
    share: Option<Share>,
    out: Collector<O>,
}

impl<T: Data, O: Data> UnkeyedOperator<T, (), O> {
    pub(crate) fn stateless(
        sides: &[SideOutput],
        function: impl Fn(T, &ProcessContext, &mut Collector<O>) -> Result<(), BoxError> + 'static,
    ) -> Self {
        let function: Box<Function<T, (), O>> =
            Box::new(move |call, _, out| call.map_or(Ok(()), |(record, ctx)| function(record, ctx, out)));
        Self { function, items: Vec::new(), share: None, out: Collector::new(sides) }
    }
}

impl<T: Data, I: Data, O: Data> Operator for UnkeyedOperator<T, I, O> {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        let (mut records, mut watermark) =
            (input.take::<Vec<Stamped<T>>>(0)?.into_iter().flatten(), input.watermark);
        for event in input.events {
            match *event {
                Event::Rows { ref rows, .. } => {
                    for (row, Stamped(record, timestamp)) in rows.clone().zip(&mut records) {
                        self.out.set_timestamp(timestamp);
                        let context = ProcessContext { timestamp, watermark, processing_time: input.now };
                        (self.function)(Some((record, &context)), &mut self.items, &mut self.out)
                            .map_err(function_error)?;
                        self.out.claim_new_rows(|port| output.caused_by_row(port, 0, row));
                    }
                }
                Event::Watermark(MAX_WATERMARK) => {
                    self.out.set_timestamp(EpochMillis::MAX);
                    (self.function)(None, &mut self.items, &mut self.out).map_err(function_error)?;
                    let worker = self.share.map_or(0, |share| share.worker).to_be_bytes();
                    self.out.claim_new_rows(|port| {
                        output.caused_by_timer(port, MAX_WATERMARK, MAX_WATERMARK, &worker)
                    });
                }
                Event::Watermark(next) => watermark = next,
            }
        }
        self.out.pass_on(output);
        Ok(())
    }

    fn snapshot_operator_state(&self) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        encode(&self.items, &mut bytes).map(|()| Some(bytes))
    }

    fn restore_operator_state(&mut self, states: &[&[u8]]) -> Result<()> {
        let Some(Share { mode, worker, workers }) = self.share else { return Ok(()) };
        let lists = states
            .iter()
            .map(|bytes| decode::<Vec<I>>(bytes).map_err(|error| error.at("its operator state")));
        let mut lists = lists.collect::<Result<Vec<_>>>()?;
        self.items = match mode {
            OperatorStateMode::Split if lists.len() == workers => lists.swap_remove(worker),
            OperatorStateMode::Split => {
                let total: usize = lists.iter().map(Vec::len).sum();
                let [start, end] = [worker, worker + 1].map(|worker| total * worker / workers);
                lists.into_iter().flatten().take(end).skip(start).collect()
            }
            OperatorStateMode::Single | OperatorStateMode::Union => lists.into_iter().flatten().collect(),
        };
        Ok(())
    }
}

impl<T, I: Data, O> HotState for UnkeyedOperator<T, I, O> {
    fn size_bytes(&self) -> usize {
        heap_bytes(&self.items)
    }

    fn can_spill(&self) -> bool {
        false
    }
}
