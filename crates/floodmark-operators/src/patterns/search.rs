//! The search for a pattern in one key's rows.
//!
//! In Flink every row begins an attempt, and a match is emitted once no attempt that began before it is still going. So only
//! the earliest attempt can emit anything, and here only that one runs. The rows since its start are kept. When it has matched or
//! failed, the next attempt goes over them again, and those that the match skips never run at all. Where a later attempt comes
//! to follow the same path as an earlier one, the [`Memo`] takes it to the end of that path at once.

use std::collections::VecDeque;

use floodmark_base::options::show_size;
use floodmark_base::{Result, bail};
use floodmark_expr::Value;
use floodmark_state::keyed::KeyValue;
use floodmark_time::EpochMillis;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::{SmallVec, smallvec};

use super::memo::Memo;
use super::pattern::{Branch, Pattern};
use super::values::{Matched, RunningAggregates, SeenRow, Values};
use crate::inspect::{HoldsRows, OnRow};
use crate::row_operator::RowBytes;

/// The ways in which the first so many rows fit the beginning of the pattern.
#[derive(Clone, Default)]
pub(super) struct Attempt {
    pub(super) taken: usize,
    pub(super) branches: SmallVec<[Branch; 1]>,
}

/// Only its rows are stored. The attempt runs over them again after a restore.
#[derive(Default)]
pub(super) struct Search {
    /// The rows since the attempt began.
    rows: VecDeque<SeenRow>,
    attempt: Attempt,
    memo: Option<Box<Memo>>,
    running: RunningAggregates,
}

/// The stored form has room for the values of each row, and for attempts and matches, each a start and a branch. They follow from
/// the rows, and are written empty.
type Stored<Bytes> = (Vec<(EpochMillis, Bytes, Vec<Value>)>, Vec<(usize, Branch)>, Vec<(usize, Branch)>);

impl Serialize for Search {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows = self.rows.iter().map(|row| (row.time, &row.bytes, Vec::new()));
        let stored: Stored<&RowBytes> = (rows.collect(), Vec::new(), Vec::new());
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Search {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, ..) = Stored::<RowBytes>::deserialize(deserializer)?;
        Ok(Self {
            rows: rows.into_iter().map(|(time, bytes, _)| SeenRow::new(time, bytes)).collect(),
            ..Self::default()
        })
    }
}

impl KeyValue for Search {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<SeenRow>()
            + self.attempt.branches.len().saturating_sub(1) * size_of::<Branch>() * 2
    }
}

/// What a branch takes, with its copy and its state during a step.
const BRANCH_BYTES: usize = 6 * size_of::<Branch>();

/// They may take this much under any budget.
const LEAST_LIMIT_BYTES: usize = 1 << 20;

pub(super) type OnMatch<'a> = dyn FnMut(&mut Values, &mut Matched<'_>) -> Result<()> + 'a;

impl Search {
    /// When the attempt began.
    pub(super) fn start_time(&self) -> Option<EpochMillis> {
        self.rows.front().map(|row| row.time)
    }

    /// Moves on to `time` and its rows. Branches cannot spill, and can multiply with each row, so they are checked against
    /// `limit_bytes` here.
    pub(super) fn advance(
        &mut self,
        pattern: &mut Pattern,
        time: EpochMillis,
        rows: impl Iterator<Item = RowBytes>,
        limit_bytes: usize,
        on_match: &mut OnMatch<'_>,
    ) -> Result<()> {
        // Most keys never have more than one row at a time.
        if self.rows.capacity() == 0 {
            self.rows.reserve_exact(1);
        }
        self.rows.extend(rows.map(|bytes| SeenRow::new(time, bytes)));
        while let Some(start_time) = self.start_time() {
            let next_time = self.rows.get(self.attempt.taken).map(|row| row.time);
            if pattern
                .within_ms
                .is_some_and(|within_ms| next_time.unwrap_or(time).saturating_sub(start_time) >= within_ms)
            {
                self.start_at(1);
                continue;
            }
            if next_time.is_none() {
                break;
            }
            if self.attempt.taken == 0 {
                self.attempt.branches = smallvec![smallvec![0]];
            }
            match pattern.step(
                &self.attempt.branches,
                (&mut self.rows, self.attempt.taken),
                &mut self.running,
            )? {
                Some(counts) => {
                    let mut matched =
                        Matched { rows: &self.rows, counts: &counts, time, running: &mut self.running };
                    on_match(&mut pattern.values, &mut matched)?;
                    let resume = pattern.resume_at(&matched)?;
                    self.start_at(resume);
                }
                None if pattern.extended.is_empty() => self.start_at(1),
                None => self.go_on(pattern, limit_bytes)?,
            }
        }
        Ok(())
    }

    /// Takes over the branches that the last step has made.
    #[inline]
    fn go_on(&mut self, pattern: &mut Pattern, limit_bytes: usize) -> Result<()> {
        if pattern.extended.len() * BRANCH_BYTES > limit_bytes.max(LEAST_LIMIT_BYTES) {
            bail!(
                Limit,
                "its unfinished matches have taken the job past the limit of {} for state; raise \
                 'floodmark.state.max-memory', or bound them with WITHIN or stricter conditions",
                show_size(limit_bytes)
            );
        }
        self.attempt.taken += 1;
        self.attempt.branches.clear();
        self.attempt.branches.extend(pattern.extended.drain(..));
        if self.attempt.taken >= Memo::SPACING {
            self.memo.get_or_insert_default().visit(&mut self.attempt, pattern);
        }
        Ok(())
    }

    /// Ends the attempt, and begins one so many rows further on.
    #[inline]
    fn start_at(&mut self, row: usize) {
        self.rows.drain(..row);
        self.memo.take_if(|_| self.rows.is_empty());
        if let Some(memo) = &mut self.memo {
            memo.end(&self.attempt, row);
        }
        (self.attempt, self.running) = Default::default();
    }
}

impl HoldsRows for Search {
    fn list_rows(&self, on_row: OnRow<'_>) {
        self.rows.iter().for_each(|row| on_row(0, "in a match", &row.bytes));
    }
}
