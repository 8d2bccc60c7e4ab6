//! Aggregate functions written in Rust.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use floodmark_base::Result;
use floodmark_expr::{Rows, Value, build_array};
use floodmark_state::codec;

use super::function::Call;
use super::{Accumulator, Failure, Step};

/// The accumulator of a [`UserAggregate`] for one group.
pub type UserState = Box<dyn Any + Send + Sync>;

/// Users' aggregate functions, by their names in upper case.
pub type UserAggregates = BTreeMap<String, Arc<dyn UserAggregate>>;

/// An aggregate function, with its types erased. It also gets the rows whose arguments are NULL.
pub trait UserAggregate: Send + Sync {
    /// The state of a group with no rows.
    fn create(&self) -> UserState;

    fn accumulate(&self, state: &mut UserState, arguments: &[Value]) -> Result<()>;

    /// Whether [`retract`](Self::retract) works. If not, a query that needs it is refused.
    fn can_retract(&self) -> bool;

    fn retract(&self, state: &mut UserState, arguments: &[Value]) -> Result<()>;

    /// Whether the result is the same for any order of the rows, so that they need not wait for each other.
    fn ignores_order(&self) -> bool;

    /// Adds the rows of `later`. Only windows that overlap or merge call it.
    fn merge(&self, state: &mut UserState, later: &UserState) -> Result<()>;

    fn result(&self, state: &UserState) -> Result<Value>;

    /// The state as bytes, for a checkpoint.
    fn save(&self, state: &UserState) -> Result<Vec<u8>>;

    fn load(&self, bytes: &[u8]) -> Result<UserState>;
}

/// A user's state is opaque, so it is taken to need this much, and twice what it takes when it is saved.
const BOX_BYTES: usize = 64;
/// After a state has been weighed, the next waits for a step for so many of its bytes.
const BYTES_PER_STEP: usize = 16;

pub(super) struct UserStates {
    function: Arc<dyn UserAggregate>,
    call: Call,
    states: Vec<Option<UserState>>,
    /// A moving mean over a sample of the saved states.
    saved_bytes: usize,
    steps_until_sample: usize,
    samples: usize,
}

impl UserStates {
    pub(super) fn boxed(function: Arc<dyn UserAggregate>, call: Call) -> Box<dyn Accumulator> {
        Box::new(Self {
            function,
            call,
            states: Vec::new(),
            saved_bytes: 0,
            steps_until_sample: 0,
            samples: 0,
        })
    }

    /// Weighs the state of some slot, if enough steps have been taken since the last.
    fn sample(&mut self, steps: usize) -> Result<()> {
        const REMEMBERED_SAMPLES: usize = 8;
        self.steps_until_sample = self.steps_until_sample.saturating_sub(steps);
        if self.steps_until_sample > 0 || self.states.is_empty() {
            return Ok(());
        }
        self.samples += 1;
        let first = self.samples.wrapping_mul(0x9E37_79B9) % self.states.len();
        let Some(state) = self.states[first..].iter().take(64).flatten().next() else { return Ok(()) };
        let (bytes, weight) =
            (self.function.save(state)?.len(), self.samples.min(REMEMBERED_SAMPLES).min(self.states.len()));
        self.saved_bytes = (self.saved_bytes * (weight - 1) + bytes) / weight;
        self.steps_until_sample = bytes / BYTES_PER_STEP;
        Ok(())
    }

    fn place(&mut self, slot: u32) -> &mut Option<UserState> {
        if slot as usize >= self.states.len() {
            self.states.resize_with(slot as usize + 1, || None);
        }
        &mut self.states[slot as usize]
    }
}

impl Accumulator for UserStates {
    fn fresh(&self) -> Box<dyn Accumulator> {
        Self::boxed(self.function.clone(), self.call.clone())
    }

    fn run(&mut self, input: Option<&Rows>, steps: &[Step], _: &mut Vec<Failure>) -> Result<ArrayRef> {
        let (columns, counted) = input.map(|rows| self.call.evaluate(rows)).transpose()?.unwrap_or_default();
        let counts = |row: u32| counted.as_ref().is_none_or(|counted| counted.is_valid(row as usize));
        let values =
            |row: u32| columns.iter().map(|c| Value::from_array(c, row as usize)).collect::<Vec<_>>();
        let (function, mut results) = (self.function.clone(), Vec::new());
        let create = || function.create();
        for &step in steps {
            match step {
                Step::Add { row, slot } if counts(row) => {
                    function.accumulate(self.place(slot).get_or_insert_with(create), &values(row))?;
                }
                Step::Retract { row, slot } if counts(row) => {
                    function.retract(self.place(slot).get_or_insert_with(create), &values(row))?;
                }
                Step::Add { .. } | Step::Retract { .. } => {}
                Step::Merge { from, into } => {
                    if let Some(later) = self.place(from).take() {
                        function.merge(self.place(into).get_or_insert_with(create), &later)?;
                        *self.place(from) = Some(later);
                    }
                }
                Step::Emit { slot } => {
                    results.push(function.result(self.place(slot).get_or_insert_with(create))?)
                }
                Step::Clear { slot } => *self.place(slot) = None,
            }
        }
        self.sample(steps.len())?;
        build_array(&self.call.data_type, &results)
    }

    fn write_state(&self, slot: u32, out: &mut Vec<u8>) -> Result<()> {
        let state = self.states.get(slot as usize).and_then(Option::as_ref);
        codec::write(&state.map(|state| self.function.save(state)).transpose()?, out)
    }

    fn merge_state(&mut self, slot: u32, state: &mut &[u8]) -> Result<()> {
        let saved: Option<&[u8]> = codec::read(state)?;
        let function = self.function.clone();
        match (saved.map(|bytes| function.load(bytes)).transpose()?, self.place(slot)) {
            (Some(later), Some(state)) => function.merge(state, &later)?,
            (later, place @ None) => *place = later,
            (None, Some(_)) => {}
        }
        Ok(())
    }

    fn size_bytes(&self, live_slots: usize) -> usize {
        live_slots * (BOX_BYTES + 2 * self.saved_bytes)
    }

    fn ignores_order(&self) -> bool {
        self.function.ignores_order()
    }
}
