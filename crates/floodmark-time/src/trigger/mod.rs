//! Triggers say when a window fires. When it closes is a separate matter: see [`crate::lifecycle`].

mod builtin;
mod continuous;

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::builtin::{CountTrigger, EventTimeTrigger, ProcessingTimeTrigger, PurgingTrigger};
pub use self::continuous::{ContinuousEventTimeTrigger, ContinuousProcessingTimeTrigger};
use crate::timestamp::Timestamp;
use crate::window::{TimeDomain, TimeWindow};

/// What to do with a window: whether to fire it, and whether to purge it. There will be no others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TriggerResult {
    /// Nothing.
    Continue,
    /// Emit its result, and keep its records.
    Fire,
    /// Discard its records.
    Purge,
    /// Emit its result, then discard its records.
    FireAndPurge,
}

impl TriggerResult {
    /// Whether the window emits its result.
    #[inline]
    pub fn is_fire(self) -> bool {
        matches!(self, Self::Fire | Self::FireAndPurge)
    }

    /// Whether the window discards its records.
    #[inline]
    pub fn is_purge(self) -> bool {
        matches!(self, Self::Purge | Self::FireAndPurge)
    }

    #[inline]
    fn fire_if(condition: bool) -> Self {
        if condition { Self::Fire } else { Self::Continue }
    }
}

/// Says when a window fires.
///
/// Each window of each key has its own [`State`](Self::State) and timers. They are checkpointed, and go
/// when the window closes, so there is nothing to clear.
pub trait Trigger<T>: Send + Sync + 'static {
    /// What the trigger remembers about one window. While it equals its default, it takes no memory.
    type State: Default + PartialEq + Serialize + DeserializeOwned + Send + 'static;

    /// Called for each record that joins the window.
    fn on_element(&self, record: &T, state: &mut Self::State, ctx: &mut TriggerContext<'_>) -> TriggerResult;

    /// Called for each of the window's event-time timers, including the one that closes it.
    fn on_event_time(
        &self,
        time: Timestamp,
        state: &mut Self::State,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        let _ = (time, state, ctx);
        TriggerResult::Continue
    }

    /// Called for each of the window's processing-time timers, including the one that closes it.
    fn on_processing_time(
        &self,
        time: Timestamp,
        state: &mut Self::State,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        let _ = (time, state, ctx);
        TriggerResult::Continue
    }

    /// Called when sessions merge, with the states of the old windows, for the state of the new one.
    ///
    /// The old windows' timers are gone. `on_element` follows, for the record that caused the merge.
    fn on_merge(
        &self,
        states: impl Iterator<Item = Self::State>,
        ctx: &mut TriggerContext<'_>,
    ) -> Self::State;

    /// Says what is wrong with the parameters, if anything. The job then fails before it reads a record.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

/// The timers of one window, as its operator keeps them.
pub trait WindowTimers {
    /// Sets a timer, unless it is set already.
    fn register(&mut self, domain: TimeDomain, time: Timestamp);
    /// Removes a timer, if it is set.
    fn delete(&mut self, domain: TimeDomain, time: Timestamp);
}

/// The times at which a trigger is called.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// Of the record or timer.
    pub timestamp: Timestamp,
    /// Of the operator's input.
    pub watermark: Timestamp,
    /// On the job's clock.
    pub processing_time: Timestamp,
}

/// Makes a context. It is not a method, so that exporting the type does not export it.
#[inline]
pub fn context(window: TimeWindow, moment: Moment, timers: &mut dyn WindowTimers) -> TriggerContext<'_> {
    TriggerContext { window, moment, timers }
}

/// What a [`Trigger`] knows of its window and of time.
pub struct TriggerContext<'a> {
    window: TimeWindow,
    moment: Moment,
    timers: &'a mut dyn WindowTimers,
}

impl fmt::Debug for TriggerContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TriggerContext").field("window", &self.window).finish_non_exhaustive()
    }
}

impl TriggerContext<'_> {
    /// The window in question.
    #[inline]
    pub fn window(&self) -> TimeWindow {
        self.window
    }

    /// The timestamp of the record, or the time of the timer.
    #[inline]
    pub fn timestamp(&self) -> Timestamp {
        self.moment.timestamp
    }

    /// How far event time has come.
    #[inline]
    pub fn current_watermark(&self) -> Timestamp {
        self.moment.watermark
    }

    /// The time on the job's clock.
    #[inline]
    pub fn current_processing_time(&self) -> Timestamp {
        self.moment.processing_time
    }

    /// Asks for one call of [`Trigger::on_event_time`] when the watermark reaches `time`.
    #[inline]
    pub fn register_event_time_timer(&mut self, time: Timestamp) {
        self.timers.register(TimeDomain::EventTime, time);
    }

    /// Withdraws an event-time timer.
    pub fn delete_event_time_timer(&mut self, time: Timestamp) {
        self.timers.delete(TimeDomain::EventTime, time);
    }

    /// Asks for one call of [`Trigger::on_processing_time`] when the clock reaches `time`.
    pub fn register_processing_time_timer(&mut self, time: Timestamp) {
        self.timers.register(TimeDomain::ProcessingTime, time);
    }

    /// Withdraws a processing-time timer.
    pub fn delete_processing_time_timer(&mut self, time: Timestamp) {
        self.timers.delete(TimeDomain::ProcessingTime, time);
    }
}
