//! The triggers that fire early, at an interval.

use std::time::Duration;

use super::{Trigger, TriggerContext, TriggerResult};
use crate::duration::{SignedDuration, check_length, millis};
use crate::timestamp::Timestamp;
use crate::window::TimeDomain;

/// The state of a continuous trigger: the time of its next early firing.
type Next = Option<Timestamp>;

/// A continuous trigger in either kind of time.
#[derive(Debug, Clone, Copy)]
struct Repeating {
    interval: Duration,
    domain: TimeDomain,
}

impl Repeating {
    fn on_element(self, next: &mut Next, ctx: &mut TriggerContext<'_>) -> TriggerResult {
        let end = ctx.window.max_timestamp();
        let time = match self.domain {
            TimeDomain::EventTime if end <= ctx.current_watermark() => return TriggerResult::Fire,
            TimeDomain::EventTime => ctx.timestamp(),
            TimeDomain::ProcessingTime => ctx.current_processing_time(),
        };
        ctx.timers.register(self.domain, end);
        if next.is_none() {
            // The remainder rounds towards zero, as Flink's does.
            let past_interval = SignedDuration::from_millis(time.as_millis() % millis(self.interval));
            self.set_next(time - past_interval, next, ctx);
        }
        TriggerResult::Continue
    }

    fn on_timer(self, time: Timestamp, next: &mut Next, ctx: &mut TriggerContext<'_>) -> TriggerResult {
        if time == ctx.window.max_timestamp() {
            return TriggerResult::Fire;
        }
        if *next != Some(time) {
            return TriggerResult::Continue;
        }
        self.set_next(time, next, ctx);
        TriggerResult::Fire
    }

    fn set_next(self, last: Timestamp, next: &mut Next, ctx: &mut TriggerContext<'_>) {
        let time = (last + self.interval).min(ctx.window.max_timestamp());
        ctx.timers.register(self.domain, *next.insert(time));
    }
}

macro_rules! continuous_trigger {
    ($(#[$doc:meta])* $name:ident, $domain:ident, $on_timer:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub struct $name(Repeating);

        impl $name {
            /// Fires at each multiple of `interval` after the window's first record.
            pub fn of(interval: Duration) -> Self {
                Self(Repeating { interval, domain: TimeDomain::$domain })
            }
        }

        impl<T> Trigger<T> for $name {
            type State = Next;

            fn on_element(&self, _: &T, next: &mut Next, ctx: &mut TriggerContext<'_>) -> TriggerResult {
                self.0.on_element(next, ctx)
            }

            fn $on_timer(&self, time: Timestamp, next: &mut Next, ctx: &mut TriggerContext<'_>) -> TriggerResult {
                self.0.on_timer(time, next, ctx)
            }

            fn on_merge(&self, next: impl Iterator<Item = Next>, ctx: &mut TriggerContext<'_>) -> Next {
                next.flatten().min().inspect(|&time| ctx.timers.register(TimeDomain::$domain, time))
            }

            fn validate(&self) -> Result<(), String> {
                check_length("a trigger's interval", self.0.interval)
            }
        }
    };
}

continuous_trigger!(
    /// Fires early at an interval of event time, and otherwise as
    /// [`EventTimeTrigger`](super::EventTimeTrigger) does.
    ContinuousEventTimeTrigger, EventTime, on_event_time
);
continuous_trigger!(
    /// Fires early at an interval of the clock, and when the clock reaches the end of the window.
    ContinuousProcessingTimeTrigger, ProcessingTime, on_processing_time
);
