//! What a clock on the wall shows.

use crate::calendar::{DAY_MS, date_from_days, days_from_date, days_in_month};

/// Milliseconds in a minute.
pub const MINUTE_MS: i64 = 60_000;
/// Milliseconds in an hour.
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
/// Nanoseconds in a millisecond.
pub const NANOS_PER_MILLI: i64 = 1_000_000;

/// A date and time with no zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime {
    /// Since 1970-01-01 00:00.
    pub millis: i64,
    /// What is finer than a millisecond.
    pub nanos_of_milli: i64,
}

impl WallTime {
    /// So many milliseconds after 1970-01-01 00:00.
    #[inline]
    pub fn from_millis(millis: i64) -> Self {
        Self { millis, nanos_of_milli: 0 }
    }

    /// The day may lie beyond its month, and the time beyond its day.
    #[inline]
    pub fn new(year: i64, month: i64, day: i64, millis_of_day: i64, nanos: i64) -> Self {
        let days = first_of_month(year * 12 + month - 1) + day - 1;
        let millis = days.saturating_mul(DAY_MS).saturating_add(millis_of_day + nanos / NANOS_PER_MILLI);
        Self { millis, nanos_of_milli: nanos % NANOS_PER_MILLI }
    }

    /// Days since 1970-01-01.
    #[inline]
    pub fn days(self) -> i64 {
        self.millis.div_euclid(DAY_MS)
    }

    /// Milliseconds since midnight.
    #[inline]
    pub fn millis_of_day(self) -> i64 {
        self.millis.rem_euclid(DAY_MS)
    }

    /// Nanoseconds since the last whole second.
    #[inline]
    pub fn nanos_of_second(self) -> i64 {
        self.millis.rem_euclid(1000) * NANOS_PER_MILLI + self.nanos_of_milli
    }

    /// The year, month and day.
    #[inline]
    pub fn date(self) -> (i64, u32, u32) {
        date_from_days(self.days())
    }

    /// Months since January of the year 0.
    #[inline]
    pub fn months(self) -> i64 {
        let (year, month, _) = self.date();
        year * 12 + i64::from(month) - 1
    }

    /// From 0 for Sunday to 6.
    #[inline]
    pub fn weekday(self) -> i64 {
        (self.days() + 4).rem_euclid(7)
    }

    /// From 1 for the first of January.
    #[inline]
    pub fn day_of_year(self) -> i64 {
        self.days() - days_from_date(self.date().0, 1, 1) + 1
    }

    /// The year and number of the ISO week, which belongs to the year of its Thursday.
    #[inline]
    pub fn iso_week(self) -> (i64, i64) {
        self.week_by(3 - (self.weekday() + 6) % 7)
    }

    /// The year and number of the American week, which belongs to the year of its Saturday.
    #[inline]
    pub fn american_week(self) -> (i64, i64) {
        self.week_by(6 - self.weekday())
    }

    fn week_by(self, days_ahead: i64) -> (i64, i64) {
        let day = self.plus_millis(days_ahead * DAY_MS);
        (day.date().0, (day.day_of_year() - 1) / 7 + 1)
    }

    /// So much later, up to the largest time.
    #[inline]
    pub fn plus_millis(self, millis: i64) -> Self {
        Self { millis: self.millis.saturating_add(millis), ..self }
    }

    /// A day that the new month lacks becomes its last.
    #[inline]
    pub fn plus_months(self, months: i64) -> Self {
        let months = self.months() + months;
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
        let day = self.date().2.min(days_in_month(year, month as u32));
        Self::new(year, month, day.into(), self.millis_of_day(), self.nanos_of_milli)
    }
}

/// The day on which a month starts, given as [`WallTime::months`].
pub fn first_of_month(months: i64) -> i64 {
    days_from_date(months.div_euclid(12), months.rem_euclid(12) as u32 + 1, 1)
}
