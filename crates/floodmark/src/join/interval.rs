//! Joins by closeness in event time.

use std::marker::PhantomData;
use std::sync::Arc;

use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::advice::LatenessCheck;
use crate::data::{function_error, required_timestamp};
use crate::encoding::collection_bytes;
use crate::keyed::{KeyState, KeyedLogic, Scope, SortedMap, Timer};
use crate::plan::{Writes, located};
use crate::stream::Pace;
use crate::time::{SignedDuration, TimeDomain};
use crate::{BoxError, Collector, Data, DataStream, Either, Key, KeyedStream, OutputTag, Result, Timestamp};

/// An inner join of records that are close in event time, from [`KeyedStream::interval_join`].
///
/// A pair is emitted as soon as its second record comes, with the later of the two timestamps. A record
/// behind the watermark is late and joins nothing.
#[must_use = "a join does nothing without bounds and a function"]
pub struct IntervalJoin<K, L, R> {
    input: KeyedStream<K, Either<L, R>>,
    bounds: Option<(SignedDuration, SignedDuration)>,
    is_lower_exclusive: bool,
    is_upper_exclusive: bool,
    late_outputs: (Option<OutputTag<L>>, Option<OutputTag<R>>),
}

opaque_debug!(IntervalJoin<K, L, R>);

impl<K: Key, L: Data, R: Data> IntervalJoin<K, L, R> {
    /// Pairs records for which `left + lower <= right <= left + upper`. Either bound may be negative.
    pub fn between(self, lower: impl Into<SignedDuration>, upper: impl Into<SignedDuration>) -> Self {
        Self { bounds: Some((lower.into(), upper.into())), ..self }
    }

    /// Leaves out the pairs that are exactly at the lower bound.
    pub fn lower_bound_exclusive(self) -> Self {
        Self { is_lower_exclusive: true, ..self }
    }

    /// Leaves out the pairs that are exactly at the upper bound.
    pub fn upper_bound_exclusive(self) -> Self {
        Self { is_upper_exclusive: true, ..self }
    }

    /// Sends the late records of the left stream to a side output, instead of dropping them.
    pub fn side_output_left_late_data(mut self, tag: &OutputTag<L>) -> Self {
        self.late_outputs.0 = Some(*tag);
        self
    }

    /// Sends the late records of the right stream to a side output, instead of dropping them.
    pub fn side_output_right_late_data(mut self, tag: &OutputTag<R>) -> Self {
        self.late_outputs.1 = Some(*tag);
        self
    }

    /// Gives a result for each pair.
    #[track_caller]
    pub fn apply<O: Data>(self, function: impl Fn(&L, &R) -> O + Send + Sync + 'static) -> DataStream<O> {
        self.process(move |left, right, _, out| {
            out.collect(function(left, right));
            Ok(())
        })
    }

    /// Calls the function for each pair, with the timestamps and side outputs.
    #[track_caller]
    #[doc(alias = "ProcessJoinFunction")]
    pub fn process<O: Data>(
        self,
        function: impl Fn(&L, &R, &JoinContext, &mut Collector<O>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> DataStream<O> {
        let (lower, upper) = self.bounds.unwrap_or_default();
        let outcome = match self.bounds {
            None => Err("it has no bounds; call between".to_owned()),
            Some(_) if lower > upper => {
                Err(format!("the lower bound {lower:?} is above the upper bound {upper:?}"))
            }
            Some(_) => Ok(()),
        };
        self.input.stream.plan.check("interval_join", outcome);
        let logic = IntervalLogic {
            lower_ms: lower.as_millis().saturating_add(self.is_lower_exclusive.into()),
            upper_ms: upper.as_millis().saturating_sub(self.is_upper_exclusive.into()),
            late_outputs: self.late_outputs,
            function: Arc::new(function),
            key: PhantomData,
        };
        let state_name = format!("interval join from {} ms to {} ms", logic.lower_ms, logic.upper_ms);
        let node = self.input.node(
            located("interval_join"),
            state_name,
            logic,
            Pace::EventTime(LatenessCheck::of_interval_join()),
        );
        self.input.stream.then(node.writing(Writes::Any))
    }

    pub(crate) fn new(input: KeyedStream<K, Either<L, R>>) -> Self {
        Self {
            input,
            bounds: None,
            is_lower_exclusive: false,
            is_upper_exclusive: false,
            late_outputs: (None, None),
        }
    }
}

/// The timestamps of a pair in an [`IntervalJoin`].
#[derive(Debug)]
pub struct JoinContext {
    left: EpochMillis,
    right: EpochMillis,
}

impl JoinContext {
    /// That of the left record.
    pub fn left_timestamp(&self) -> Timestamp {
        Timestamp::from_millis(self.left)
    }

    /// That of the right record.
    pub fn right_timestamp(&self) -> Timestamp {
        Timestamp::from_millis(self.right)
    }

    /// That of the results: the later of the two.
    pub fn timestamp(&self) -> Timestamp {
        self.left_timestamp().max(self.right_timestamp())
    }
}

type JoinFunction<L, R, O> =
    dyn Fn(&L, &R, &JoinContext, &mut Collector<O>) -> Result<(), BoxError> + Send + Sync;

#[derive(Clone)]
struct IntervalLogic<K, L, R, O> {
    /// Both inclusive.
    lower_ms: i64,
    upper_ms: i64,
    late_outputs: (Option<OutputTag<L>>, Option<OutputTag<R>>),
    function: Arc<JoinFunction<L, R, O>>,
    key: PhantomData<fn(K)>,
}

type ByTime<T> = SortedMap<EpochMillis, SmallVec<[T; 1]>>;

#[derive(Serialize, Deserialize)]
struct Buffers<L, R> {
    left: ByTime<L>,
    right: ByTime<R>,
}

impl<L, R> Default for Buffers<L, R> {
    fn default() -> Self {
        Self { left: ByTime::default(), right: ByTime::default() }
    }
}

impl<L: Data, R: Data> KeyState for Buffers<L, R> {
    fn is_empty(&self) -> bool {
        self.left.is_empty() && self.right.is_empty()
    }

    fn held_bytes(&self) -> usize {
        self.left.size_bytes(records_bytes) + self.right.size_bytes(records_bytes)
    }
}

fn records_bytes<T: Data>(records: &SmallVec<[T; 1]>) -> usize {
    let own_bytes = if records.spilled() { records.capacity() * size_of::<T>() } else { 0 };
    own_bytes + collection_bytes(records.len(), records.iter())
}

/// The records from `from` to `to`, with their timestamps.
fn between<T>(
    buffer: &ByTime<T>,
    from: EpochMillis,
    to: EpochMillis,
) -> impl Iterator<Item = (EpochMillis, &T)> {
    let times = (from <= to).then(|| buffer.range(from..=to)).into_iter().flatten();
    times.flat_map(|(timestamp, records)| records.iter().map(move |record| (timestamp, record)))
}

impl<K: Key, L: Data, R: Data, O: Data> KeyedLogic for IntervalLogic<K, L, R, O> {
    type Key = K;
    type Input = Either<L, R>;
    type Output = O;
    type State = Buffers<L, R>;
    /// Whether the records to remove are on the left, and their timestamp.
    type Tag = (bool, EpochMillis);

    fn on_record(
        &mut self,
        record: Either<L, R>,
        timestamp: EpochMillis,
        scope: &mut Scope<'_, Self>,
    ) -> Result<()> {
        required_timestamp(timestamp)?;
        if timestamp < scope.times.watermark {
            let verdict = match record {
                Either::Left(record) => scope.drop_late(record, timestamp, self.late_outputs.0)?,
                Either::Right(record) => scope.drop_late(record, timestamp, self.late_outputs.1)?,
            };
            return scope.trace(|| verdict.to_owned());
        }
        scope.trace(|| "on time".to_owned())?;
        let mut pair = |left: &L, right: &R, context: JoinContext| {
            scope.out.set_timestamp(context.timestamp().as_millis());
            (self.function)(left, right, &context, scope.out).map_err(function_error)
        };
        let (is_left, last_match) = match record {
            Either::Left(left) => {
                let (from, to) =
                    (timestamp.saturating_add(self.lower_ms), timestamp.saturating_add(self.upper_ms));
                for (time, right) in between(&scope.state.right, from, to) {
                    pair(&left, right, JoinContext { left: timestamp, right: time })?;
                }
                scope.state.left.get_or_insert_with(timestamp, SmallVec::new).push(left);
                (true, to)
            }
            Either::Right(right) => {
                let (from, to) =
                    (timestamp.saturating_sub(self.upper_ms), timestamp.saturating_sub(self.lower_ms));
                for (time, left) in between(&scope.state.left, from, to) {
                    pair(left, &right, JoinContext { left: time, right: timestamp })?;
                }
                scope.state.right.get_or_insert_with(timestamp, SmallVec::new).push(right);
                (false, to)
            }
        };
        scope.timers.register(TimeDomain::EventTime, last_match.max(timestamp), (is_left, timestamp));
        Ok(())
    }

    fn on_timer(&mut self, timer: Timer<Self::Tag>, scope: &mut Scope<'_, Self>) -> Result<()> {
        match timer.tag {
            (true, timestamp) => drop(scope.state.left.remove(timestamp)),
            (false, timestamp) => drop(scope.state.right.remove(timestamp)),
        }
        Ok(())
    }
}
