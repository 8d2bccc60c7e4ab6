//! Windows, and the two kinds of time that they can follow.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::lifecycle;
use crate::timestamp::Timestamp;

/// A kind of time. There will be no others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TimeDomain {
    /// The time in the records, which the watermark moves.
    EventTime,
    /// The time on the job's clock. Results that depend on it differ from run to run.
    ProcessingTime,
}

/// `event-time` or `processing-time`.
impl fmt::Display for TimeDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::EventTime { "event-time" } else { "processing-time" })
    }
}

/// The stretch of time from `start` up to, but not including, `end`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimeWindow {
    start: Timestamp,
    end: Timestamp,
}

impl TimeWindow {
    /// The one window of a global or count assigner, which holds all of time.
    pub const GLOBAL: Self = Self::new(Timestamp::MIN, Timestamp::MAX);

    /// The window `[start, end)`.
    #[inline]
    pub const fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end }
    }

    /// The first time in the window.
    #[inline]
    pub const fn start(self) -> Timestamp {
        self.start
    }

    /// The first time after the window.
    #[inline]
    pub const fn end(self) -> Timestamp {
        self.end
    }

    /// The last time in the window: when it fires on time, and the timestamp of its results.
    #[inline]
    pub fn max_timestamp(self) -> Timestamp {
        if self == Self::GLOBAL {
            return Timestamp::MAX;
        }
        Timestamp::from_millis(lifecycle::fire_time(self.end.as_millis()))
    }
}

/// `[start, end)`.
impl fmt::Display for TimeWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::GLOBAL {
            f.write_str("global")
        } else {
            write!(f, "[{}, {})", self.start, self.end)
        }
    }
}

impl fmt::Debug for TimeWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
