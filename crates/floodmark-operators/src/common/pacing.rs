//! Keeps an operator whose every update is costly from taking quadratic time.
//!
//! A list that is aggregated is written out whole whenever it changes. If that happened for each batch, n rows would cost n²
//! over the size of a batch. So after an update that went over many rows, the operator lets new rows gather until they are
//! half as many, and their changes become one. All updates together then cost about three times the last.
//!
//! The end of the input and a barrier end the wait. On live input so does the clock, within half a second.

use floodmark_time::EpochMillis;

/// An update over fewer rows than this is never put off.
const CHEAP_ROWS: usize = 2048;
/// About how many rows an update goes over in a millisecond. Rows wait no longer than the last one took.
const ROWS_PER_MS: usize = 1000;
const LONGEST_WAIT_MS: usize = 500;

pub(crate) struct Pacing {
    is_live: bool,
    /// How many rows the last update went over.
    cost: usize,
    waiting_rows: usize,
    due_at: Option<EpochMillis>,
}

impl Pacing {
    pub(crate) fn new(is_live: bool) -> Self {
        Self { is_live, cost: 0, waiting_rows: 0, due_at: None }
    }

    /// Takes note of new rows, and tells whether all that wait should be dealt with now.
    pub(crate) fn admit(&mut self, rows: usize, now: EpochMillis) -> bool {
        self.waiting_rows += rows;
        if self.is_live && self.waiting_rows > 0 {
            self.due_at
                .get_or_insert(now.saturating_add((self.cost / ROWS_PER_MS).min(LONGEST_WAIT_MS) as i64));
        }
        self.cost < CHEAP_ROWS
            || 2 * self.waiting_rows >= self.cost
            || self.due_at.is_some_and(|due| due <= now)
    }

    /// The rows that waited have been dealt with, by an update that went over `cost` rows.
    pub(crate) fn finish(&mut self, cost: usize) {
        if self.waiting_rows > 0 {
            *self = Self { cost, ..Self::new(self.is_live) };
        }
    }

    pub(crate) fn due_at(&self) -> Option<EpochMillis> {
        self.due_at
    }

    /// Makes any rows that wait due at once, and gives that time.
    pub(crate) fn hasten(&mut self) -> Option<EpochMillis> {
        self.due_at = (self.waiting_rows > 0).then_some(EpochMillis::MIN);
        self.due_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn updates_cost_a_few_times_the_rows_and_live_rows_never_wait_long() {
        let (mut pacing, mut total_cost) = (Pacing::new(false), 0);
        for rows in (1000..=1_000_000).step_by(1000) {
            if pacing.admit(1000, rows as i64) {
                pacing.finish(rows);
                total_cost += rows;
            }
        }
        assert!(total_cost < 3_000_000, "{total_cost}");
        assert!(pacing.due_at().is_none() && pacing.hasten().is_some() && pacing.admit(0, 0));

        let mut pacing = Pacing::new(true);
        assert!(pacing.admit(1, 0));
        pacing.finish(1_000_000_000);
        assert_eq!([pacing.admit(1, 0), pacing.admit(1, 499), pacing.admit(0, 500)], [false, false, true]);
    }
}
