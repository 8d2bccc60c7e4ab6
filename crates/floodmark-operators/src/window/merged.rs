//! The whole aggregates of HOP windows that give a result for row after row.
//!
//! Merging a window's slices costs as much as they have distinct values, which for every row would be quadratic. So a window that
//! keeps being revised gets a slot of its own, which takes its rows as the slices do. A checkpoint has only the slices.

use std::collections::BTreeMap;

use floodmark_state::keyed::KeyTable;
use floodmark_time::lifecycle::cleanup_time;

use super::Window;
use super::results::Results;

/// So few merges cost less than the memory of a copy.
const MERGES_BEFORE_KEEPING: u32 = 16;

#[derive(Default)]
pub(super) struct MergedWindow {
    merges: u32,
    pub(super) slot: Option<u32>,
}

impl MergedWindow {
    /// Counts a merge of the window's slices, and tells whether its result is worth keeping.
    pub(super) fn count_merge(&mut self) -> bool {
        self.merges += 1;
        self.merges > MERGES_BEFORE_KEEPING
    }
}

#[derive(Default)]
pub(super) struct MergedWindows(BTreeMap<Window, KeyTable<MergedWindow>>);

impl MergedWindows {
    pub(super) fn get(&mut self, key: &[u8], window: Window) -> &mut MergedWindow {
        let keys = self.0.entry(window).or_default();
        let slot = keys.slot(key);
        &mut keys[slot]
    }

    pub(super) fn remove_closed(&mut self, lateness_ms: i64, watermark: i64, results: &mut Results) {
        while let Some(first) = self.0.first_entry()
            && cleanup_time(first.key().end, lateness_ms) <= watermark
        {
            first
                .remove()
                .iter()
                .filter_map(|(_, _, merged)| merged.slot)
                .for_each(|slot| results.release(slot));
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.0.values().map(KeyTable::size_bytes).sum()
    }
}
