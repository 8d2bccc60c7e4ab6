//! The triggers that fire at the end of a window or by count, and the one that makes another purge.

use super::{Trigger, TriggerContext, TriggerResult};
use crate::timestamp::Timestamp;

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
        state: &mut Inner::State,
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
