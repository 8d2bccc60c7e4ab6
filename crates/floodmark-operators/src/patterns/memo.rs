//! Shares work between the attempts of one key.
//!
//! In a run of n rows that all fit `A+`, and that ends with no match, each of n attempts would go over the rest of the run. But
//! two attempts that are in the same [states](BranchState) at the same row do the same from there on. So every few rows an attempt
//! leaves its states behind. One that finds its own there takes over what the earlier one had become before its last step.

use std::collections::BTreeMap;

use super::pattern::{Branch, BranchState, Pattern};
use super::search::Attempt;

/// An attempt with more branches leaves nothing behind, so that the memo grows only as the rows do.
const MAX_BRANCHES: usize = 16;

/// Rows are numbered from the start of the attempt that was running when the memo was made. An attempt is known by its first row.
#[derive(Default)]
pub(super) struct Memo {
    /// That of the running attempt.
    start: usize,
    /// By the next row to take: the last attempt that was there, and its states.
    visits: BTreeMap<usize, (usize, Vec<BranchState>)>,
    /// The attempts that have left visits, as they were before the step that ended them.
    ended: BTreeMap<usize, Attempt>,
}

impl Memo {
    /// The rows from one visit to the next. Shorter attempts are not worth one.
    pub(super) const SPACING: usize = 8;

    /// The running attempt has taken a row. It may be moved further on.
    #[inline]
    pub(super) fn visit(&mut self, attempt: &mut Attempt, pattern: &Pattern) {
        let row = self.start + attempt.taken;
        if !row.is_multiple_of(Self::SPACING) || attempt.branches.len() > MAX_BRANCHES {
            return;
        }
        let states: Vec<_> = attempt.branches.iter().map(|branch| pattern.state_of(branch)).collect();
        if let Some((earlier_start, _)) = self.visits.get(&row).filter(|(_, earlier)| *earlier == states)
            && let Some(earlier) = self.ended.get(earlier_start)
        {
            let graft = |branch: &Branch| {
                let then = first_rows(branch, row - earlier_start);
                let state = pattern.state_of(&then);
                let mut own = attempt.branches[states.iter().position(|own| *own == state)?].clone();
                own[then.len() - 1] += branch[then.len() - 1] - then[then.len() - 1];
                own.extend_from_slice(&branch[then.len()..]);
                Some(own)
            };
            if let Some(branches) = earlier.branches.iter().map(graft).collect() {
                *attempt = Attempt { taken: earlier_start + earlier.taken - self.start, branches };
            }
        }
        self.visits.insert(row, (self.start, states));
    }

    /// The running attempt is over, and the next begins `skipped` rows after it.
    pub(super) fn end(&mut self, attempt: &Attempt, skipped: usize) {
        if attempt.taken >= Self::SPACING && attempt.branches.len() <= MAX_BRANCHES {
            self.ended.insert(self.start, attempt.clone());
        }
        self.start += skipped;
        while let Some(first) = self.visits.first_entry().filter(|first| *first.key() <= self.start) {
            first.remove();
        }
        while let Some(first) =
            self.ended.first_entry().filter(|first| first.key() + first.get().taken <= self.start)
        {
            first.remove();
        }
    }
}

/// What a branch was when it had taken this many rows.
fn first_rows(branch: &[u32], rows: usize) -> Branch {
    let mut left = rows as u32;
    let take = |count: &u32| {
        let taken = (left > 0).then(|| left.min(*count))?;
        left -= taken;
        Some(taken)
    };
    branch.iter().map_while(take).collect()
}
