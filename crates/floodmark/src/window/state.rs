//! State that a window function keeps from one firing of a window to the next.

use parking_lot::MutexGuard;

use super::AggregateFunction;
use crate::state::{
    AggregatingState, AggregatingStateDescriptor, Cells, ListState, ListStateDescriptor, MapState,
    MapStateDescriptor, Now, ReducingState, ReducingStateDescriptor, ValueState, ValueStateDescriptor,
};
use crate::{Data, Result};

/// The states of one key's window, from [`WindowContext::window_state`](super::WindowContext::window_state). They go when
/// the window closes. Its methods fail as those of [`KeyedContext`](crate::KeyedContext) do.
pub struct WindowState<'a> {
    pub(super) cells: MutexGuard<'a, Cells>,
    pub(super) now: Now,
}

opaque_debug!(WindowState<'a>);

impl WindowState<'_> {
    /// The window's single value.
    pub fn state<T: Data>(&mut self, descriptor: &ValueStateDescriptor<T>) -> Result<ValueState<'_, T>> {
        descriptor.open(self.now, &mut self.cells)
    }

    /// The window's list.
    pub fn list_state<T: Data>(&mut self, descriptor: &ListStateDescriptor<T>) -> Result<ListState<'_, T>> {
        descriptor.open(self.now, &mut self.cells)
    }

    /// The window's map.
    pub fn map_state<K: Data + Ord, V: Data>(
        &mut self,
        descriptor: &MapStateDescriptor<K, V>,
    ) -> Result<MapState<'_, K, V>> {
        descriptor.open(self.now, &mut self.cells)
    }

    /// The window's reduced value.
    pub fn reducing_state<T: Data>(
        &mut self,
        descriptor: &ReducingStateDescriptor<T>,
    ) -> Result<ReducingState<'_, T>> {
        descriptor.open(self.now, &mut self.cells)
    }

    /// The window's aggregate.
    pub fn aggregating_state<'s, T, F: AggregateFunction<T>>(
        &'s mut self,
        descriptor: &'s AggregatingStateDescriptor<T, F>,
    ) -> Result<AggregatingState<'s, T, F>> {
        descriptor.open(self.now, &mut self.cells)
    }
}
