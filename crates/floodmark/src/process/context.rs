//! What a process function can see and change.

use floodmark_time::EpochMillis;

use super::Purpose;
use crate::data::{NO_TIMESTAMP, required_timestamp};
use crate::keyed::{Timers, Times};
use crate::state::{
    AggregatingState, AggregatingStateDescriptor, Cells, ListState, ListStateDescriptor, MapState,
    MapStateDescriptor, Now, ReducingState, ReducingStateDescriptor, ValueState, ValueStateDescriptor,
};
use crate::time::TimeDomain;
use crate::window::AggregateFunction;
use crate::{Data, Result, Timestamp};

/// The current key, with its state and timers, and the time.
#[doc(alias = "TimerService", alias = "OnTimerContext", alias = "RuntimeContext")]
pub struct KeyedContext<'a, K> {
    pub(super) key: &'a K,
    pub(super) cells: &'a mut Cells,
    pub(super) timers: &'a mut Timers<Purpose>,
    pub(super) times: Times,
    pub(super) timestamp: EpochMillis,
    pub(super) timer_domain: Option<TimeDomain>,
    pub(super) has_set_event_timer: bool,
}

opaque_debug!(KeyedContext<'a, K>);

impl<'a, K> KeyedContext<'a, K> {
    /// The key of the record or timer.
    pub fn current_key(&self) -> &'a K {
        self.key
    }

    /// The timestamp of the record or event-time timer, or an error if there is none.
    pub fn timestamp(&self) -> Result<Timestamp> {
        required_timestamp(self.timestamp)
    }

    /// In `on_timer`, the kind of timer that has fired.
    pub fn time_domain(&self) -> Option<TimeDomain> {
        self.timer_domain
    }

    /// How far event time has come: [`Timestamp::MAX`] at the end of the input.
    pub fn current_watermark(&self) -> Timestamp {
        Timestamp::from_millis(self.times.watermark)
    }

    /// The time on the job's clock.
    pub fn current_processing_time(&self) -> Timestamp {
        Timestamp::from_millis(self.times.processing_time)
    }

    /// Asks for a call of `on_timer` when the watermark reaches `time`. A key has one timer per time at most.
    ///
    /// One that a record sets at or behind the watermark fires when the watermark next rises.
    pub fn register_event_time_timer(&mut self, time: Timestamp) {
        self.timers.register(TimeDomain::EventTime, time.as_millis(), Purpose::Function);
        self.has_set_event_timer = true;
    }

    /// Withdraws the key's event-time timer at `time`, if it has one.
    pub fn delete_event_time_timer(&mut self, time: Timestamp) {
        self.timers.delete(TimeDomain::EventTime, time.as_millis(), Purpose::Function);
    }

    /// Asks for a call of `on_timer` when the clock reaches `time`. A key has one timer per time at most.
    pub fn register_processing_time_timer(&mut self, time: Timestamp) {
        self.timers.register(TimeDomain::ProcessingTime, time.as_millis(), Purpose::Function);
    }

    /// Withdraws the key's processing-time timer at `time`, if it has one.
    pub fn delete_processing_time_timer(&mut self, time: Timestamp) {
        self.timers.delete(TimeDomain::ProcessingTime, time.as_millis(), Purpose::Function);
    }

    /// The key's single value. It fails if the name is used with another type, here or in the checkpoint.
    #[doc(alias = "get_state")]
    pub fn state<T: Data>(&mut self, descriptor: &ValueStateDescriptor<T>) -> Result<ValueState<'_, T>> {
        descriptor.open(self.now(), self.cells)
    }

    /// The key's list. It fails as [`state`](Self::state) does.
    #[doc(alias = "get_list_state")]
    pub fn list_state<T: Data>(&mut self, descriptor: &ListStateDescriptor<T>) -> Result<ListState<'_, T>> {
        descriptor.open(self.now(), self.cells)
    }

    /// The key's map. It fails as [`state`](Self::state) does.
    #[doc(alias = "get_map_state")]
    pub fn map_state<M: Data + Ord, V: Data>(
        &mut self,
        descriptor: &MapStateDescriptor<M, V>,
    ) -> Result<MapState<'_, M, V>> {
        descriptor.open(self.now(), self.cells)
    }

    /// The key's reduced value. It fails as [`state`](Self::state) does.
    #[doc(alias = "get_reducing_state")]
    pub fn reducing_state<T: Data>(
        &mut self,
        descriptor: &ReducingStateDescriptor<T>,
    ) -> Result<ReducingState<'_, T>> {
        descriptor.open(self.now(), self.cells)
    }

    /// The key's aggregate. It fails as [`state`](Self::state) does.
    #[doc(alias = "get_aggregating_state")]
    pub fn aggregating_state<'s, T, F: AggregateFunction<T>>(
        &'s mut self,
        descriptor: &'s AggregatingStateDescriptor<T, F>,
    ) -> Result<AggregatingState<'s, T, F>> {
        descriptor.open(self.now(), self.cells)
    }

    fn now(&self) -> Now {
        // A timer sees the state as it was at its own time, however far the watermark has jumped.
        let timer_time = self.timer_domain.map_or(NO_TIMESTAMP, |_| self.timestamp);
        Now {
            event_time: self.times.previous_watermark.max(timer_time),
            processing_time: self.times.processing_time,
            timestamp: self.timestamp,
        }
    }
}
