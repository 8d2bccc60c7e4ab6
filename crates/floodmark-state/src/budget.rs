//! The memory that all state of a process may take, and who has to give some up.
//!
//! Each operator on each worker has an [`Account`]. Once all together are over the budget, those that hold more than
//! the average spill. Part of an account may be of no use to spill: the indexes of its files, and the keys that every
//! batch of rows would bring straight back. If those keys alone are over the budget, the job fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use floodmark_base::options::show_size;
use floodmark_base::{Error, Result, error, usable_memory_bytes};

/// The setting of the budget.
pub const MAX_STATE_MEMORY: &str = "floodmark.state.max-memory";

/// By how much the keys that must be in memory may exceed the budget, so that a small one still serves any batch.
const ALLOWANCE_BYTES: usize = 64 << 20;
/// So much is for filters, even under a small budget.
const LEAST_FILTER_BYTES: usize = 48 << 20;

/// The budget if none is set. The rest is for tables that double, and for rows on their way.
pub fn default_budget_bytes() -> usize {
    usable_memory_bytes() / 3
}

/// Shared by all operators and workers of a process.
pub struct Budget {
    limit_bytes: usize,
    workers: usize,
    spillable_bytes: AtomicUsize,
    needed_bytes: AtomicUsize,
    index_bytes: AtomicUsize,
    /// How many accounts have any state, in memory or not, and how many could spill some.
    holders: AtomicUsize,
    spillers: AtomicUsize,
    has_been_spent: AtomicBool,
}

impl Budget {
    pub fn new(limit_bytes: usize, workers: usize) -> Self {
        let (spillable_bytes, needed_bytes, index_bytes, holders, spillers, has_been_spent) =
            Default::default();
        Self {
            limit_bytes,
            workers,
            spillable_bytes,
            needed_bytes,
            index_bytes,
            holders,
            spillers,
            has_been_spent,
        }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// The most that the keys which must be in memory together may take.
    pub fn most_needed_bytes(&self) -> usize {
        self.limit_bytes.saturating_add(ALLOWANCE_BYTES)
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.spillable_bytes.load(Relaxed) + self.needed_bytes.load(Relaxed) + self.index_bytes.load(Relaxed)
    }

    pub fn free_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.used_bytes())
    }

    /// Once state spills, a quarter of the budget goes to buffers, and to what the allocator keeps of dropped tables.
    fn usable_bytes(&self) -> usize {
        if self.has_been_spent.load(Relaxed) { self.limit_bytes / 4 * 3 } else { self.limit_bytes }
    }

    pub(crate) fn note_spill(&self) {
        self.has_been_spent.fetch_or(self.used_bytes() > self.limit_bytes, Relaxed);
    }

    fn sharers(&self) -> usize {
        self.holders.load(Relaxed).max(self.workers)
    }

    /// About what one account can count on.
    pub(crate) fn share_bytes(&self) -> usize {
        self.limit_bytes / self.sharers()
    }

    /// How much of filters one account may keep.
    pub(crate) fn filter_bytes(&self) -> usize {
        (self.limit_bytes / 4).max(LEAST_FILTER_BYTES) / self.sharers()
    }

    /// On its way to disk and back, a key is in memory several times over.
    pub(crate) fn check_spilling_key(&self, bytes: usize) -> Result<()> {
        if bytes > self.limit_bytes / 3 + ALLOWANCE_BYTES / 2 { Err(self.exceeded()) } else { Ok(()) }
    }

    pub(crate) fn exceeded(&self) -> Error {
        error!(
            Limit,
            "its state spills a key at a time, and the keys that it needs at once are too large for the limit of {} for \
             state in memory; raise '{MAX_STATE_MEMORY}', or bound what one key holds",
            show_size(self.limit_bytes)
        )
    }
}

/// What one operator has in memory on one worker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub spillable_bytes: usize,
    /// State that cannot spill, or would be loaded again at once.
    pub needed_bytes: usize,
    /// The indexes of its files, or a lookup table.
    pub index_bytes: usize,
}

impl Usage {
    pub fn total_bytes(self) -> usize {
        self.spillable_bytes + self.needed_bytes + self.index_bytes
    }
}

/// One holder's part of a [`Budget`]. Dropping it gives that back.
pub struct Account {
    pub(crate) budget: Arc<Budget>,
    pub(crate) usage: Usage,
}

impl Account {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: Arc::clone(budget), usage: Usage::default() }
    }

    /// It fails if what is needed has grown past the budget.
    pub fn set(&mut self, usage: Usage) -> Result<()> {
        let (budget, old) = (&self.budget, std::mem::replace(&mut self.usage, usage));
        let change = |total: &AtomicUsize, part: fn(Usage) -> usize| {
            if part(old) != part(usage) {
                total.fetch_add(part(usage).wrapping_sub(part(old)), Relaxed);
            }
        };
        change(&budget.spillable_bytes, |usage| usage.spillable_bytes);
        change(&budget.needed_bytes, |usage| usage.needed_bytes);
        change(&budget.index_bytes, |usage| usage.index_bytes);
        change(&budget.holders, |usage| usize::from(usage.total_bytes() > 0));
        change(&budget.spillers, |usage| usize::from(usage.spillable_bytes > 0));
        if usage.needed_bytes > old.needed_bytes
            && budget.needed_bytes.load(Relaxed) > budget.most_needed_bytes()
        {
            return Err(budget.exceeded());
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn should_spill(&self) -> bool {
        let (budget, Usage { spillable_bytes, needed_bytes, .. }) = (&self.budget, self.usage);
        if spillable_bytes == 0 {
            return false;
        }
        let all_spillable = budget.spillable_bytes.load(Relaxed);
        let fixed_bytes = budget.needed_bytes.load(Relaxed) + budget.index_bytes.load(Relaxed);
        all_spillable > budget.usable_bytes().saturating_sub(fixed_bytes).max(budget.limit_bytes / 8)
            && spillable_bytes.saturating_mul(budget.spillers.load(Relaxed)) >= all_spillable
            // Loading the same keys again must not cost far more than the rows in between.
            && spillable_bytes >= needed_bytes.min(ALLOWANCE_BYTES / 2 / budget.workers)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // Nothing grows.
        let _ = self.set(Usage::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    #[test]
    fn over_the_budget_the_larger_holders_spill_and_needing_too_much_fails() {
        let budget = Arc::new(Budget::new(100 * MB, 1));
        let (mut large, mut small) = (Account::new(&budget), Account::new(&budget));
        let spillable = |megabytes| Usage { spillable_bytes: megabytes * MB, ..Usage::default() };
        large.set(spillable(80)).unwrap();
        small.set(spillable(20)).unwrap();
        assert!(!large.should_spill());
        small.set(spillable(21)).unwrap();
        assert!(large.should_spill() && !small.should_spill());

        large.set(Usage { needed_bytes: 160 * MB, ..Usage::default() }).unwrap();
        assert!(!large.should_spill() && small.should_spill());
        let error = large.set(Usage { needed_bytes: 170 * MB, ..Usage::default() }).unwrap_err();
        assert!(error.to_string().contains("limit of 100 mb"), "{error}");
        drop(large);
        assert_eq!(budget.used_bytes(), 21 * MB);
    }
}
