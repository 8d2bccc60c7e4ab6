//! When a quote in live CSV is taken to be unclosed.
//!
//! A quoted field may hold line breaks, so the lines behind an open quote are either part of it or records that wait. In a
//! finished file the end decides. Live input has no end, so there the clock does: a writer does not dwell on one record.

use std::time::{Duration, Instant};

use crate::csv::Dialect;

const PATIENCE: Duration = Duration::from_secs(30);

/// A record whose quote is open beyond its line.
#[derive(Debug, Clone, Copy)]
pub struct OpenQuote {
    /// Where the record starts.
    offset: u64,
    since: Instant,
}

impl OpenQuote {
    /// Looks at the text from `offset`, which has no whole record. Gives the length of the first once it has waited enough.
    pub(super) fn overdue_len(
        known: &mut Option<Self>,
        dialect: Dialect,
        offset: u64,
        text: &[u8],
    ) -> Option<usize> {
        let length = dialect.unclosed_record_len(text)?;
        known.take_if(|quote| quote.offset != offset);
        let quote = known.get_or_insert_with(|| Self { offset, since: Instant::now() });
        (quote.since.elapsed() >= PATIENCE).then_some(length)
    }
}
