//! Triggers say when a window fires. When it closes is a separate matter: see [`crate::lifecycle`].

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::duration::{SignedDuration, check_length, millis};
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

/// Fires when the watermark reaches the end of the window, and for each record after that.
///
/// It is the default for windows in event time.
#[derive(Debug, Clone, Copy, Default)]
pub struct EventTimeTrigger;

impl<T> Trigger<T> for EventTimeTrigger {
    type State = ();

    #[inline]
    fn on_element(&self, _: &T, (): &mut (), ctx: &mut TriggerContext<'_>) -> TriggerResult {
        let end = ctx.window().max_timestamp();
        if end <= ctx.current_watermark() {
            return TriggerResult::Fire;
        }
        ctx.register_event_time_timer(end);
        TriggerResult::Continue
    }

    fn on_event_time(&self, time: Timestamp, (): &mut (), ctx: &mut TriggerContext<'_>) -> TriggerResult {
        TriggerResult::fire_if(time == ctx.window().max_timestamp())
    }

    fn on_merge(&self, _: impl Iterator<Item = ()>, _: &mut TriggerContext<'_>) {}
}

/// Fires when the clock reaches the end of the window.
///
/// It is the default for windows in processing time.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProcessingTimeTrigger;

impl<T> Trigger<T> for ProcessingTimeTrigger {
    type State = ();

    fn on_element(&self, _: &T, (): &mut (), ctx: &mut TriggerContext<'_>) -> TriggerResult {
        ctx.register_processing_time_timer(ctx.window().max_timestamp());
        TriggerResult::Continue
    }

    fn on_processing_time(&self, _: Timestamp, (): &mut (), _: &mut TriggerContext<'_>) -> TriggerResult {
        TriggerResult::Fire
    }

    fn on_merge(&self, _: impl Iterator<Item = ()>, _: &mut TriggerContext<'_>) {}
}

/// Fires at every so many records, and not at the end of the window.
#[derive(Debug, Clone, Copy)]
pub struct CountTrigger {
    count: u64,
}

impl CountTrigger {
    /// Fires once `count` records have come since the last firing.
    pub fn of(count: u64) -> Self {
        Self { count }
    }
}

impl<T> Trigger<T> for CountTrigger {
    type State = u64;

    fn on_element(&self, _: &T, seen: &mut u64, _: &mut TriggerContext<'_>) -> TriggerResult {
        *seen = if *seen + 1 >= self.count { 0 } else { *seen + 1 };
        TriggerResult::fire_if(*seen == 0)
    }

    fn on_merge(&self, seen: impl Iterator<Item = u64>, _: &mut TriggerContext<'_>) -> u64 {
        seen.sum()
    }

    fn validate(&self) -> Result<(), String> {
        if self.count == 0 { Err("the number of records must be 1 or more".to_owned()) } else { Ok(()) }
    }
}

/// The timer of a continuous trigger, whose state is the time of its next early firing.
#[derive(Debug, Clone, Copy)]
struct Repeating {
    interval: Duration,
    domain: TimeDomain,
}

impl Repeating {
    fn start(self, time: Timestamp, next: &mut Option<Timestamp>, ctx: &mut TriggerContext<'_>) {
        ctx.timers.register(self.domain, ctx.window.max_timestamp());
        if next.is_none() {
            // The remainder rounds towards zero, as Flink's does.
            let past_interval = SignedDuration::from_millis(time.as_millis() % millis(self.interval));
            self.set_next(time - past_interval, next, ctx);
        }
    }

    fn set_next(self, last: Timestamp, next: &mut Option<Timestamp>, ctx: &mut TriggerContext<'_>) {
        let time = (last + self.interval).min(ctx.window.max_timestamp());
        ctx.timers.register(self.domain, *next.insert(time));
    }

    fn on_timer(
        self,
        time: Timestamp,
        next: &mut Option<Timestamp>,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        if time == ctx.window.max_timestamp() {
            return TriggerResult::Fire;
        }
        if *next != Some(time) {
            return TriggerResult::Continue;
        }
        self.set_next(time, next, ctx);
        TriggerResult::Fire
    }

    fn merge(
        self,
        next: impl Iterator<Item = Option<Timestamp>>,
        ctx: &mut TriggerContext<'_>,
    ) -> Option<Timestamp> {
        next.flatten().min().inspect(|&time| ctx.timers.register(self.domain, time))
    }

    fn validate(self) -> Result<(), String> {
        check_length("a trigger's interval", self.interval)
    }
}

/// Fires early at an interval of event time, and otherwise as [`EventTimeTrigger`] does.
#[derive(Debug, Clone, Copy)]
pub struct ContinuousEventTimeTrigger(Repeating);

impl ContinuousEventTimeTrigger {
    /// Fires at each multiple of `interval` after the window's first record.
    pub fn of(interval: Duration) -> Self {
        Self(Repeating { interval, domain: TimeDomain::EventTime })
    }
}

impl<T> Trigger<T> for ContinuousEventTimeTrigger {
    type State = Option<Timestamp>;

    fn on_element(&self, _: &T, next: &mut Self::State, ctx: &mut TriggerContext<'_>) -> TriggerResult {
        if ctx.window().max_timestamp() <= ctx.current_watermark() {
            return TriggerResult::Fire;
        }
        self.0.start(ctx.timestamp(), next, ctx);
        TriggerResult::Continue
    }

    fn on_event_time(
        &self,
        time: Timestamp,
        next: &mut Self::State,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        self.0.on_timer(time, next, ctx)
    }

    fn on_merge(&self, next: impl Iterator<Item = Self::State>, ctx: &mut TriggerContext<'_>) -> Self::State {
        self.0.merge(next, ctx)
    }

    fn validate(&self) -> Result<(), String> {
        self.0.validate()
    }
}

/// Fires early at an interval of the clock, and when the clock reaches the end of the window.
#[derive(Debug, Clone, Copy)]
pub struct ContinuousProcessingTimeTrigger(Repeating);

impl ContinuousProcessingTimeTrigger {
    /// Fires at each multiple of `interval` after the window's first record.
    pub fn of(interval: Duration) -> Self {
        Self(Repeating { interval, domain: TimeDomain::ProcessingTime })
    }
}

impl<T> Trigger<T> for ContinuousProcessingTimeTrigger {
    type State = Option<Timestamp>;

    fn on_element(&self, _: &T, next: &mut Self::State, ctx: &mut TriggerContext<'_>) -> TriggerResult {
        self.0.start(ctx.current_processing_time(), next, ctx);
        TriggerResult::Continue
    }

    fn on_processing_time(
        &self,
        time: Timestamp,
        next: &mut Self::State,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        self.0.on_timer(time, next, ctx)
    }

    fn on_merge(&self, next: impl Iterator<Item = Self::State>, ctx: &mut TriggerContext<'_>) -> Self::State {
        self.0.merge(next, ctx)
    }

    fn validate(&self) -> Result<(), String> {
        self.0.validate()
    }
}

/// Makes another trigger discard the window's records whenever it fires, so each is in one result only.
#[derive(Debug, Clone, Copy)]
pub struct PurgingTrigger<Inner>(Inner);

impl<Inner> PurgingTrigger<Inner> {
    /// Fires when `trigger` does.
    pub fn of(trigger: Inner) -> Self {
        Self(trigger)
    }
}

fn purging(result: TriggerResult) -> TriggerResult {
    if result.is_fire() { TriggerResult::FireAndPurge } else { result }
}

impl<T, Inner: Trigger<T>> Trigger<T> for PurgingTrigger<Inner> {
    type State = Inner::State;

    fn on_element(&self, record: &T, state: &mut Self::State, ctx: &mut TriggerContext<'_>) -> TriggerResult {
        purging(self.0.on_element(record, state, ctx))
    }

    fn on_event_time(
        &self,
        time: Timestamp,
        state: &mut Self::State,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        purging(self.0.on_event_time(time, state, ctx))
    }

    fn on_processing_time(
        &self,
        time: Timestamp,
        state: &mut Self::State,
        ctx: &mut TriggerContext<'_>,
    ) -> TriggerResult {
        purging(self.0.on_processing_time(time, state, ctx))
    }

    fn on_merge(
        &self,
        states: impl Iterator<Item = Self::State>,
        ctx: &mut TriggerContext<'_>,
    ) -> Self::State {
        self.0.on_merge(states, ctx)
    }

    fn validate(&self) -> Result<(), String> {
        self.0.validate()
    }
}
