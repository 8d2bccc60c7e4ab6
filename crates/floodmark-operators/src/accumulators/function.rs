//! An aggregate function for one group, and the loop that runs it for many.

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Builder, Float64Builder, Int64Builder};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{Int8Type, Int16Type, Int32Type};
use floodmark_base::{ErrorKind, Result, bail};
use floodmark_expr::{DataType, Evaluator, Rows, Value, arrow_error, build_array, canonical_floats};
use floodmark_state::codec;
use floodmark_state::keyed::LOOKAHEAD;
use prefetch_index::prefetch_index;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::arguments::Argument;
use super::{Accumulator, Failure, NO_SLOT, Step};
use crate::common::encoding::{EncodedRows, RowDecoder};

/// The value that a function takes from each row.
pub(super) type Input<'a, F> = <<F as Function>::Argument as Argument>::Value<'a>;

/// An aggregate function. Checkpoints hold its `State`.
pub(super) trait Function: Clone + Send + Sync + 'static {
    type Argument: Argument;
    type State: Default + Send + Sync + Serialize + DeserializeOwned;
    type Results: Results;

    /// Whether it has a [`prefetch`](Self::prefetch). Otherwise the loops still pay for its bounds checks.
    const PREFETCHES: bool = false;

    /// Starts to fetch what adding a value will need outside the state itself.
    fn prefetch(_state: &Self::State, _value: Input<'_, Self>) {}

    /// Adds a value `times` times. It is negative for a retraction.
    fn add(&self, state: &mut Self::State, value: Input<'_, Self>, times: i64);

    /// Adds the values of `later` after those of `state`.
    fn merge(&self, state: &mut Self::State, later: &Self::State);

    /// Appends one result, or else fails and appends nothing. It may tidy the state.
    fn emit(&self, state: &mut Self::State, results: &mut Self::Results) -> Result<()>;

    /// How many of the values a state keeps, each with an allocation of its own if it is long.
    fn kept_values(_state: &Self::State) -> usize {
        0
    }

    /// The other memory that a state has allocated.
    fn allocated_bytes(_state: &Self::State) -> usize {
        0
    }

    fn ignores_order(&self) -> bool {
        true
    }

    /// Appends a state to a snapshot.
    #[inline]
    fn write(state: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        codec::write(state, out)
    }

    /// Reads a state that is only to be merged.
    #[inline]
    fn read(&self, bytes: &mut &[u8]) -> Result<Self::State> {
        codec::read(bytes)
    }
}

/// The results of one run.
pub(super) trait Results: Default {
    fn push_null(&mut self, data_type: &DataType);

    fn into_array(self, data_type: &DataType) -> Result<ArrayRef>;
}

impl Results for Int64Builder {
    fn push_null(&mut self, _: &DataType) {
        self.append_null();
    }

    /// A value too wide for the type keeps its low bits, as in Java.
    fn into_array(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let (values, target) = (self.finish(), data_type.to_arrow());
        match target.primitive_width() {
            Some(1) => cast(&values.unary::<_, Int8Type>(|value| value as i8), &target),
            Some(2) => cast(&values.unary::<_, Int16Type>(|value| value as i16), &target),
            Some(4) => cast(&values.unary::<_, Int32Type>(|value| value as i32), &target),
            _ => cast(&values, &target),
        }
        .map_err(arrow_error)
    }
}

impl Results for Float64Builder {
    fn push_null(&mut self, _: &DataType) {
        self.append_null();
    }

    fn into_array(mut self, data_type: &DataType) -> Result<ArrayRef> {
        cast(&self.finish(), &data_type.to_arrow()).map_err(arrow_error)
    }
}

impl Results for Decimal128Builder {
    fn push_null(&mut self, _: &DataType) {
        self.append_null();
    }

    fn into_array(mut self, data_type: &DataType) -> Result<ArrayRef> {
        Ok(std::sync::Arc::new(self.finish().with_data_type(data_type.to_arrow())))
    }
}

impl Results for EncodedRows {
    fn push_null(&mut self, data_type: &DataType) {
        self.push(&RowDecoder::new([data_type]).null_row());
    }

    fn into_array(self, data_type: &DataType) -> Result<ArrayRef> {
        Ok(RowDecoder::new([data_type]).decode(self.iter())?.swap_remove(0))
    }
}

impl Results for Vec<Value> {
    fn push_null(&mut self, _: &DataType) {
        self.push(Value::Null);
    }

    fn into_array(self, data_type: &DataType) -> Result<ArrayRef> {
        build_array(data_type, &self)
    }
}

/// Where an aggregate finds its values, and the type of its results.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) arguments: Vec<Evaluator>,
    pub(super) filter: Option<usize>,
    /// A row is skipped if any of this many leading arguments is NULL.
    pub(super) required_arguments: usize,
    /// Whether the function compares its values, which must then have the same bits if they are equal.
    pub(super) is_distinct: bool,
    pub(super) data_type: DataType,
}

impl Call {
    /// The arguments, and the rows that count if not all do.
    pub(super) fn evaluate(&self, rows: &Rows) -> Result<(Vec<ArrayRef>, Option<NullBuffer>)> {
        let arguments = self.arguments.iter().map(|argument| argument.evaluate(rows.batch()));
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        if self.is_distinct {
            arguments = arguments.iter().map(canonical_floats).collect();
        }
        let mut counted = self.filter.map(|index| match rows.column(index).as_boolean_opt() {
            Some(filter) if let Some(nulls) = filter.nulls() => (filter.values() & nulls.inner()).into(),
            Some(filter) => filter.values().clone().into(),
            None => NullBuffer::new_null(rows.len()),
        });
        for argument in arguments.iter().take(self.required_arguments) {
            counted = NullBuffer::union(counted.as_ref(), argument.logical_nulls().as_ref());
        }
        Ok((arguments, counted.filter(|counted| counted.null_count() > 0)))
    }
}

/// A longer value is not inline, and the allocator adds about as much.
const INLINE_VALUE_BYTES: usize = 16;

/// What states hold outside themselves.
#[derive(Clone, Copy, Default)]
struct Held {
    values: usize,
    bytes: usize,
}

impl Held {
    /// Changes a state, and keeps count.
    #[inline(always)]
    fn through<F: Function, T>(
        &mut self,
        state: &mut F::State,
        change: impl FnOnce(&mut F::State) -> T,
    ) -> T {
        let (values, bytes) = (F::kept_values(state), F::allocated_bytes(state));
        let result = change(state);
        self.values = self.values + F::kept_values(state) - values;
        self.bytes = self.bytes + F::allocated_bytes(state) - bytes;
        result
    }
}

/// A state whose size is no power of two can lie across two cache lines. Its end is where the next one starts.
#[inline]
fn prefetch_state<State>(states: &[State], slot: usize) {
    prefetch_index(states, slot);
    if !size_of::<State>().is_power_of_two() {
        prefetch_index(states, slot.wrapping_add(1));
    }
}

/// The steps without those of rows that do not count. Which those are cannot be predicted, so it takes no branch.
fn steps_that_count(steps: &[Step], counted: &NullBuffer) -> Vec<Step> {
    let (mut kept, mut len) = (steps.to_vec(), 0);
    for &step in steps {
        kept[len] = step;
        len += match step {
            Step::Add { row, .. } | Step::Retract { row, .. } => usize::from(counted.is_valid(row as usize)),
            _ => 1,
        };
    }
    kept.truncate(len);
    kept
}

/// A function with a state for each slot.
pub(super) struct States<F: Function> {
    pub(super) function: F,
    call: Call,
    states: Vec<F::State>,
    held: Held,
    mean_value_bytes: usize,
}

impl<F: Function> States<F> {
    pub(super) fn new(function: F, call: Call) -> Self {
        Self { function, call, states: Vec::new(), held: Held::default(), mean_value_bytes: 0 }
    }

    pub(super) fn without_rows(&self) -> Self {
        Self {
            mean_value_bytes: self.mean_value_bytes,
            ..Self::new(self.function.clone(), self.call.clone())
        }
    }

    /// The memory that a slot holds outside itself.
    pub(super) fn held_bytes(&self, slot: u32) -> usize {
        let held = |state| Held { values: F::kept_values(state), bytes: F::allocated_bytes(state) };
        self.states.get(slot as usize).map_or(0, |state| self.bytes_of(held(state)))
    }

    fn bytes_of(&self, held: Held) -> usize {
        let is_long = self.mean_value_bytes > INLINE_VALUE_BYTES;
        held.bytes + if is_long { held.values * (self.mean_value_bytes + INLINE_VALUE_BYTES) } else { 0 }
    }

    #[cold]
    fn grow(&mut self, slot: usize) {
        self.states.resize_with(slot + 1 + slot.min(1024), Default::default);
    }

    /// The value of each row, and the rows that count if not all do.
    fn values(&mut self, input: Option<&Rows>) -> Result<(F::Argument, Option<NullBuffer>)> {
        let Some(rows) = input.filter(|rows| !rows.is_empty()) else { return Ok(Default::default()) };
        let (arguments, counted) = self.call.evaluate(rows)?;
        let values = F::Argument::new(&arguments, rows.len())?;
        self.mean_value_bytes = values.mean_bytes();
        Ok((values, counted))
    }

    #[inline]
    pub(super) fn change<T>(&mut self, slot: u32, change: impl FnOnce(&F, &mut F::State) -> T) -> T {
        if slot as usize >= self.states.len() {
            self.grow(slot as usize);
        }
        self.held.through::<F, T>(&mut self.states[slot as usize], |state| change(&self.function, state))
    }

    /// [`Accumulator::run`]. `divert` sees each step first, and tells whether it has taken it.
    #[inline(always)]
    pub(super) fn run_unless(
        &mut self,
        input: Option<&Rows>,
        steps: &[Step],
        failures: &mut Vec<Failure>,
        mut divert: impl FnMut(&mut Self, Step, &F::Argument, &mut F::Results) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let (values, counted) = self.values(input)?;
        let counted_steps = counted.map(|counted| steps_that_count(steps, &counted));
        let steps = counted_steps.as_deref().unwrap_or(steps);
        // How many results the steps before `counted_until` have given.
        let (mut results, mut emitted, mut counted_until) = (F::Results::default(), 0, 0);
        for (index, &step) in steps.iter().enumerate() {
            if let Some(soon) = steps.get(index + 2 * LOOKAHEAD) {
                prefetch_state(&self.states, soon.source());
            }
            if F::PREFETCHES
                && let Some(&Step::Add { slot, row }) = steps.get(index + LOOKAHEAD)
                && let Some(state) = self.states.get(slot as usize)
            {
                F::prefetch(state, values.get(row as usize));
            }
            match divert(self, step, &values, &mut results)
                .and_then(|is_taken| if is_taken { Ok(()) } else { self.take(step, &values, &mut results) })
            {
                Err(error) if error.kind() == ErrorKind::Data => {
                    results.push_null(&self.call.data_type);
                    let is_emit = |step: &&Step| matches!(step, Step::Emit { .. });
                    emitted += steps[counted_until..index].iter().filter(is_emit).count();
                    counted_until = index;
                    failures.push((emitted, error));
                }
                outcome => outcome?,
            }
        }
        results.into_array(&self.call.data_type)
    }

    /// Only an `Emit` fails for its data.
    #[inline(always)]
    fn take(&mut self, step: Step, values: &F::Argument, results: &mut F::Results) -> Result<()> {
        match step {
            Step::Add { row, slot } => {
                self.change(slot, |function, state| function.add(state, values.get(row as usize), 1))
            }
            Step::Retract { row, slot } => {
                self.change(slot, |function, state| function.add(state, values.get(row as usize), -1));
            }
            Step::Merge { from, into } => {
                if from.max(into) as usize >= self.states.len() {
                    self.grow(from.max(into) as usize);
                }
                let Ok([later, state]) = self.states.get_disjoint_mut([from as usize, into as usize]) else {
                    bail!(Internal, "a slot is merged into itself")
                };
                self.held.through::<F, _>(state, |state| self.function.merge(state, later));
            }
            Step::Emit { slot } => return self.change(slot, |function, state| function.emit(state, results)),
            Step::Clear { slot } => self.change(slot, |_, state| *state = F::State::default()),
        }
        Ok(())
    }
}

impl<F: Function> Accumulator for States<F> {
    fn fresh(&self) -> Box<dyn Accumulator> {
        Box::new(self.without_rows())
    }

    fn run(&mut self, input: Option<&Rows>, steps: &[Step], failures: &mut Vec<Failure>) -> Result<ArrayRef> {
        self.run_unless(input, steps, failures, |_, _, _, _| Ok(false))
    }

    fn add_rows(&mut self, rows: &Rows, slots: &[u32], slot_end: usize) -> Result<()> {
        let (values, counted) = self.values(Some(rows))?;
        let counted_slots: Option<Vec<_>> = counted.map(|counted| {
            slots.iter().zip(&counted).map(|(&slot, counts)| if counts { slot } else { NO_SLOT }).collect()
        });
        let slots = counted_slots.as_deref().unwrap_or(slots);
        if slot_end > self.states.len() {
            self.grow(slot_end);
        }
        let (function, states, mut held) = (&self.function, &mut self.states[..], self.held);

        for (row, &slot) in slots.iter().enumerate() {
            if let Some(&soon) = slots.get(row + 2 * LOOKAHEAD) {
                prefetch_state(states, soon as usize);
            }
            if F::PREFETCHES
                && let Some(state) = slots.get(row + LOOKAHEAD).and_then(|&soon| states.get(soon as usize))
            {
                F::prefetch(state, values.get(row + LOOKAHEAD));
            }
            if let Some(state) = states.get_mut(slot as usize) {
                held.through::<F, _>(state, |state| function.add(state, values.get(row), 1));
            }
        }
        self.held = held;
        Ok(())
    }

    fn prefetch(&self, slots: &[u32]) {
        slots.iter().for_each(|&slot| prefetch_state(&self.states, slot as usize));
    }

    fn write_state(&self, slot: u32, out: &mut Vec<u8>) -> Result<()> {
        let unused = F::State::default();
        F::write(self.states.get(slot as usize).unwrap_or(&unused), out)
    }

    fn merge_state(&mut self, slot: u32, state: &mut &[u8]) -> Result<()> {
        let (len, later) = (state.len(), self.function.read(state)?);
        if self.mean_value_bytes == 0 {
            self.mean_value_bytes = (len - state.len()).checked_div(F::kept_values(&later)).unwrap_or(0);
        }
        self.change(slot, |function, state| function.merge(state, &later));
        Ok(())
    }

    fn size_bytes(&self, live_slots: usize) -> usize {
        live_slots * size_of::<F::State>() + self.bytes_of(self.held)
    }

    fn ignores_order(&self) -> bool {
        self.function.ignores_order()
    }
}
