//! State that folds what is added to it into one value.

use std::fmt;
use std::marker::PhantomData;

use super::{Cells, Now, StateTtlConfig, ValueState, ValueStateDescriptor};
use crate::window::AggregateFunction;
use crate::{Data, Result};

/// Names a [`ReducingState`], for [`KeyedContext::reducing_state`](crate::KeyedContext::reducing_state).
///
/// It is stored as a value of the same name is, so either can take over from the other.
pub struct ReducingStateDescriptor<T> {
    value: ValueStateDescriptor<T>,
    reduce: fn(T, T) -> T,
}

impl<T> ReducingStateDescriptor<T> {
    /// `reduce` gets the value so far, and then the one that is added.
    pub const fn new(name: &'static str, reduce: fn(T, T) -> T) -> Self {
        Self { value: ValueStateDescriptor::new(name), reduce }
    }

    /// Lets the state expire.
    #[must_use]
    pub const fn with_ttl(self, ttl: StateTtlConfig) -> Self {
        Self { value: self.value.with_ttl(ttl), ..self }
    }
}

impl<T> fmt::Debug for ReducingStateDescriptor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReducingStateDescriptor").field(&self.value).finish()
    }
}

impl<T: Data> ReducingStateDescriptor<T> {
    pub(crate) fn open<'a>(&self, now: Now, cells: &'a mut Cells) -> Result<ReducingState<'a, T>> {
        Ok(ReducingState { value: self.value.open(now, cells)?, reduce: self.reduce })
    }
}

/// All values that were added for the current key, reduced to one.
pub struct ReducingState<'a, T> {
    value: ValueState<'a, T>,
    reduce: fn(T, T) -> T,
}

opaque_debug!(ReducingState<'a, T>);

impl<T: Data> ReducingState<'_, T> {
    /// Reduces a value into the state.
    pub fn add(&mut self, value: T) {
        let reduced = match self.value.take() {
            Some(so_far) => (self.reduce)(so_far, value),
            None => value,
        };
        self.value.update(reduced);
    }

    /// The result, if anything has been added.
    pub fn get(&self) -> Option<&T> {
        self.value.value()
    }

    /// Forgets all that has been added.
    pub fn clear(&mut self) {
        self.value.clear();
    }
}

/// Names an [`AggregatingState`], for [`KeyedContext::aggregating_state`](crate::KeyedContext::aggregating_state).
pub struct AggregatingStateDescriptor<T, F> {
    name: &'static str,
    ttl: Option<StateTtlConfig>,
    function: F,
    input: PhantomData<fn(T)>,
}

impl<T, F: AggregateFunction<T>> AggregatingStateDescriptor<T, F> {
    /// The function's accumulator is what is stored. Its `merge` is never called.
    pub const fn new(name: &'static str, function: F) -> Self {
        Self { name, ttl: None, function, input: PhantomData }
    }

    /// Lets the state expire.
    #[must_use]
    pub const fn with_ttl(mut self, ttl: StateTtlConfig) -> Self {
        self.ttl = Some(ttl);
        self
    }

    pub(crate) fn open<'a>(&'a self, now: Now, cells: &'a mut Cells) -> Result<AggregatingState<'a, T, F>> {
        let descriptor = ValueStateDescriptor { ttl: self.ttl, ..ValueStateDescriptor::new(self.name) };
        Ok(AggregatingState { accumulator: descriptor.open(now, cells)?, function: &self.function })
    }
}

impl<T, F> fmt::Debug for AggregatingStateDescriptor<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AggregatingStateDescriptor")
            .field("name", &self.name)
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}

/// An aggregate of all values that were added for the current key.
pub struct AggregatingState<'a, T, F: AggregateFunction<T>> {
    accumulator: ValueState<'a, F::Accumulator>,
    function: &'a F,
}

impl<T, F: AggregateFunction<T>> fmt::Debug for AggregatingState<'_, T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AggregatingState").finish_non_exhaustive()
    }
}

impl<T, F: AggregateFunction<T>> AggregatingState<'_, T, F> {
    /// Adds a value to the accumulator.
    pub fn add(&mut self, value: &T) {
        self.function.add(self.accumulator.get_or_insert_with(|| self.function.create_accumulator()), value);
    }

    /// The result, if anything has been added.
    pub fn get(&self) -> Option<F::Output> {
        self.accumulator.value().map(|accumulator| self.function.result(accumulator))
    }

    /// Forgets all that has been added.
    pub fn clear(&mut self) {
        self.accumulator.clear();
    }
}
