//! Assigners say which windows a record belongs to.

use std::fmt;
use std::time::Duration;

use crate::duration::{SignedDuration, check_length, millis};
use crate::slicing;
use crate::timestamp::Timestamp;
use crate::window::{TimeDomain, TimeWindow};

/// Says which windows a record belongs to.
pub trait WindowAssigner<T>: Send + Sync + 'static {
    /// Adds the record's windows to `windows`, which is empty. A record may have none.
    ///
    /// `time` is the record's timestamp or, for windows in processing time, the time on the clock.
    fn assign_windows(&self, record: &T, time: Timestamp, windows: &mut Vec<TimeWindow>);

    /// The kind of time that closes these windows, and by default fires them.
    ///
    /// With `None` they stay open for good, and fire only by a trigger that the job sets.
    fn time_domain(&self) -> Option<TimeDomain> {
        Some(TimeDomain::EventTime)
    }

    /// Whether a key's windows that overlap or touch become one, as sessions do.
    fn is_merging(&self) -> bool {
        false
    }

    /// Whether every record whose time is in one of these windows belongs to that window and to no other.
    ///
    /// It only makes a job faster: [`assign_windows`](Self::assign_windows) is then skipped for such records.
    fn is_tumbling(&self) -> bool {
        false
    }

    /// The end of the first window of any record at `time`, if that depends on nothing else.
    ///
    /// It only lets the dashboard draw the windows.
    fn first_window_end(&self, time: Timestamp) -> Option<Timestamp> {
        let _ = time;
        None
    }

    /// Names the state of these windows in checkpoints, unless the operator has a `uid`.
    ///
    /// Put in every parameter that shapes them, as in `event-time windows of 60000 ms`, so that a job with other
    /// windows is refused their state.
    fn state_name(&self) -> String;

    /// Says what is wrong with the parameters, if anything. The job then fails before it reads a record.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

/// For a job that chooses its windows at run time.
impl<T: 'static> WindowAssigner<T> for Box<dyn WindowAssigner<T>> {
    fn assign_windows(&self, record: &T, time: Timestamp, windows: &mut Vec<TimeWindow>) {
        (**self).assign_windows(record, time, windows);
    }

    fn time_domain(&self) -> Option<TimeDomain> {
        (**self).time_domain()
    }

    fn is_merging(&self) -> bool {
        (**self).is_merging()
    }

    fn is_tumbling(&self) -> bool {
        (**self).is_tumbling()
    }

    fn first_window_end(&self, time: Timestamp) -> Option<Timestamp> {
        (**self).first_window_end(time)
    }

    fn state_name(&self) -> String {
        (**self).state_name()
    }

    fn validate(&self) -> Result<(), String> {
        (**self).validate()
    }
}

/// Each record is copied into every window that holds it.
const MAX_WINDOWS_PER_RECORD: i64 = 10_000_000;

/// Windows of one size, of which one starts at every `slide` from `offset`.
#[derive(Debug, Clone, Copy)]
struct Periodic {
    size: Duration,
    slide: Duration,
    size_ms: i64,
    slide_ms: i64,
    offset: SignedDuration,
}

impl Periodic {
    fn new(size: Duration, slide: Duration) -> Self {
        Self { size, slide, size_ms: millis(size), slide_ms: millis(slide), offset: SignedDuration::ZERO }
    }

    #[inline]
    fn assign(&self, time: Timestamp, windows: &mut Vec<TimeWindow>) {
        let (time, offset_ms) = (time.as_millis(), self.offset.as_millis());
        let window = |start: i64| {
            let start = Timestamp::from_millis(start);
            TimeWindow::new(start, start + SignedDuration::from_millis(self.size_ms))
        };
        if self.size_ms == self.slide_ms {
            windows.push(window(slicing::period_start(time, self.size_ms, offset_ms)));
        } else {
            windows.extend(slicing::sliding_starts(time, self.size_ms, self.slide_ms, offset_ms).map(window));
        }
    }

    /// Windows end at every slide too.
    fn first_end(&self, time: Timestamp) -> Option<Timestamp> {
        let offset_ms = self.offset.as_millis().checked_add(self.size_ms)?;
        let last_end =
            (self.slide_ms > 0).then(|| slicing::period_start(time.as_millis(), self.slide_ms, offset_ms))?;
        Some(Timestamp::from_millis(last_end) + self.slide)
    }

    fn state_name(&self, domain: TimeDomain) -> String {
        let Self { size_ms, slide_ms, offset, .. } = *self;
        let mut text = format!("{domain} windows of {size_ms} ms");
        if slide_ms != size_ms {
            text += &format!(" every {slide_ms} ms");
        }
        if offset != SignedDuration::ZERO {
            text += &format!(" offset by {} ms", offset.as_millis());
        }
        text
    }

    fn validate(&self) -> Result<(), String> {
        check_length("a window's size", self.size)?;
        check_length("a window's slide", self.slide)?;
        if self.offset.unsigned_abs() >= self.slide {
            let (offset, period) = (self.offset, self.slide);
            return Err(format!("the offset {offset:?} must be shorter than the {period:?} between windows"));
        }
        if self.size_ms / self.slide_ms > MAX_WINDOWS_PER_RECORD {
            return Err(format!(
                "windows of {:?} every {:?} pass the limit of {MAX_WINDOWS_PER_RECORD} windows per record; \
                 use a longer slide",
                self.size, self.slide
            ));
        }
        Ok(())
    }
}

macro_rules! periodic_assigner {
    ($(#[$doc:meta])* $name:ident, $domain:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub struct $name(Periodic);

        impl $name {
            /// Shifts the windows, which otherwise line up with midnight UTC of 1970-01-01.
            ///
            /// Days in UTC+8 have an offset of minus 8 hours.
            #[must_use]
            pub fn with_offset(self, offset: impl Into<SignedDuration>) -> Self {
                Self(Periodic { offset: offset.into(), ..self.0 })
            }
        }

        impl<T> WindowAssigner<T> for $name {
            #[inline]
            fn assign_windows(&self, _: &T, time: Timestamp, windows: &mut Vec<TimeWindow>) {
                self.0.assign(time, windows);
            }

            fn time_domain(&self) -> Option<TimeDomain> {
                Some(TimeDomain::$domain)
            }

            fn is_tumbling(&self) -> bool {
                self.0.size_ms == self.0.slide_ms
            }

            fn first_window_end(&self, time: Timestamp) -> Option<Timestamp> {
                self.0.first_end(time)
            }

            fn state_name(&self) -> String {
                self.0.state_name(TimeDomain::$domain)
            }

            fn validate(&self) -> Result<(), String> {
                self.0.validate()
            }
        }
    };
}

periodic_assigner!(
    /// Windows of one size that follow each other, by the records' timestamps.
    TumblingEventTimeWindows, EventTime
);
periodic_assigner!(
    /// Windows of one size that follow each other, by the clock.
    TumblingProcessingTimeWindows, ProcessingTime
);
periodic_assigner!(
    /// Windows of one size that start at a fixed interval and may overlap, by the records' timestamps.
    SlidingEventTimeWindows, EventTime
);
periodic_assigner!(
    /// Windows of one size that start at a fixed interval and may overlap, by the clock.
    SlidingProcessingTimeWindows, ProcessingTime
);

impl TumblingEventTimeWindows {
    /// Windows of the given size.
    pub fn of(size: Duration) -> Self {
        Self(Periodic::new(size, size))
    }
}

impl TumblingProcessingTimeWindows {
    /// Windows of the given size.
    pub fn of(size: Duration) -> Self {
        Self(Periodic::new(size, size))
    }
}

impl SlidingEventTimeWindows {
    /// Windows of the given size, of which one starts every `slide`.
    pub fn of(size: Duration, slide: Duration) -> Self {
        Self(Periodic::new(size, slide))
    }
}

impl SlidingProcessingTimeWindows {
    /// Windows of the given size, of which one starts every `slide`.
    pub fn of(size: Duration, slide: Duration) -> Self {
        Self(Periodic::new(size, slide))
    }
}

enum Gap<T> {
    Fixed(Duration),
    Dynamic(Box<dyn Fn(&T) -> Duration + Send + Sync>),
}

macro_rules! session_assigner {
    ($(#[$doc:meta])* $name:ident, $domain:ident) => {
        $(#[$doc])*
        pub struct $name<T>(Gap<T>);

        impl<T> $name<T> {
            /// A session ends when `gap` passes without a record of its key.
            pub fn with_gap(gap: Duration) -> Self {
                Self(Gap::Fixed(gap))
            }

            /// Each record says how long it keeps its session open. Less than a millisecond fails the job.
            pub fn with_dynamic_gap(gap: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
                Self(Gap::Dynamic(Box::new(gap)))
            }
        }

        impl<T: 'static> WindowAssigner<T> for $name<T> {
            fn assign_windows(&self, record: &T, time: Timestamp, windows: &mut Vec<TimeWindow>) {
                let gap = match &self.0 {
                    Gap::Fixed(gap) => *gap,
                    Gap::Dynamic(gap) => gap(record),
                };
                windows.push(TimeWindow::new(time, time + gap));
            }

            fn time_domain(&self) -> Option<TimeDomain> {
                Some(TimeDomain::$domain)
            }

            fn is_merging(&self) -> bool {
                true
            }

            fn state_name(&self) -> String {
                let domain = TimeDomain::$domain;
                match self.0 {
                    Gap::Fixed(gap) => format!("{domain} sessions with a gap of {} ms", millis(gap)),
                    Gap::Dynamic(_) => format!("{domain} sessions with a dynamic gap"),
                }
            }

            fn validate(&self) -> Result<(), String> {
                match self.0 {
                    Gap::Fixed(gap) => check_length("a session's gap", gap),
                    Gap::Dynamic(_) => Ok(()),
                }
            }
        }

        impl<T: 'static> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.state_name())
            }
        }
    };
}

session_assigner!(
    /// Windows that last while a key's records keep coming, by the records' timestamps.
    EventTimeSessionWindows, EventTime
);
session_assigner!(
    /// Windows that last while a key's records keep coming, by the clock.
    ProcessingTimeSessionWindows, ProcessingTime
);

/// One window per key, [`TimeWindow::GLOBAL`], which never closes and fires only by a trigger that you set.
#[derive(Debug, Clone, Copy, Default)]
pub struct GlobalWindows;

impl<T> WindowAssigner<T> for GlobalWindows {
    fn assign_windows(&self, _: &T, _: Timestamp, windows: &mut Vec<TimeWindow>) {
        windows.push(TimeWindow::GLOBAL);
    }

    fn time_domain(&self) -> Option<TimeDomain> {
        None
    }

    fn state_name(&self) -> String {
        "global windows".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn bounds(assigner: impl WindowAssigner<()>, time: i64) -> Vec<(i64, i64)> {
        let mut windows = Vec::new();
        assigner.assign_windows(&(), Timestamp::from_millis(time), &mut windows);
        windows.iter().map(|window| (window.start().as_millis(), window.end().as_millis())).collect()
    }

    #[test]
    fn offsets_shift_windows_either_way() {
        let tumbling = TumblingEventTimeWindows::of(10 * MS);
        assert_eq!(bounds(tumbling.with_offset(3 * MS), 2), [(-7, 3)]);
        assert_eq!(bounds(tumbling.with_offset(SignedDuration::from_millis(-3)), 7), [(7, 17)]);
        assert_eq!(
            bounds(SlidingEventTimeWindows::of(10 * MS, 5 * MS).with_offset(MS), 7),
            [(6, 16), (1, 11)]
        );
    }

    #[test]
    fn the_first_end_is_that_of_the_earliest_window() {
        let sliding = SlidingEventTimeWindows::of(10 * MS, 4 * MS).with_offset(MS);
        for time in -20..20 {
            let first_end = WindowAssigner::<()>::first_window_end(&sliding, Timestamp::from_millis(time));
            assert_eq!(
                first_end.map(Timestamp::as_millis),
                bounds(sliding, time).last().map(|window| window.1)
            );
        }
    }

    #[test]
    fn wrong_parameters_are_named() {
        fn problem(assigner: impl WindowAssigner<()>) -> String {
            assigner.validate().unwrap_err()
        }
        assert!(problem(TumblingEventTimeWindows::of(Duration::ZERO)).contains("size"));
        assert!(problem(TumblingEventTimeWindows::of(Duration::from_micros(1500))).contains("1.5ms"));
        assert!(problem(TumblingEventTimeWindows::of(MS).with_offset(MS)).contains("offset"));
        assert!(problem(SlidingEventTimeWindows::of(Duration::from_hours(24), MS)).contains("limit"));
        assert!(problem(EventTimeSessionWindows::with_gap(Duration::ZERO)).contains("gap"));
    }
}
