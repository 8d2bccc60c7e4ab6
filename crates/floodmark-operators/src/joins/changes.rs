//! What has changed in a [`RowLog`](super::log::RowLog) since it was saved.
//!
//! A new row is appended to its key's entry, so a key that only grows is never written twice, and need not be in memory
//! to grow. If a saved row goes or changes, all its key's saved rows are written again.

use floodmark_state::Unsaved;
use floodmark_state::keyed::{KeyTable, SlotSet};

use super::log::RowId;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) is_append_only: bool,
    /// The rows before this one have been saved, and so have those that were loaded.
    pub(super) saved_until: RowId,
    loaded: SlotSet,
    /// How many loaded rows are not before `saved_until`.
    loaded_ahead: usize,
    /// The keys to write again, and their slots.
    keys: KeyTable,
    queue: Vec<u32>,
    /// How many saved rows have gone since there were no such keys.
    pub(super) removals: usize,
}

impl Changes {
    pub(super) fn new(is_append_only: bool) -> Self {
        Self { is_append_only, ..Self::default() }
    }

    #[inline]
    pub(super) fn is_loaded(&self, id: RowId) -> bool {
        self.loaded.contains(id)
    }

    #[inline]
    pub(super) fn is_saved(&self, id: RowId) -> bool {
        id < self.saved_until || self.is_loaded(id)
    }

    /// Whether a change to this row is a change to its key.
    #[inline]
    pub(super) fn must_rewrite(&self, id: RowId) -> bool {
        !self.is_append_only && self.is_saved(id)
    }

    #[inline]
    pub(super) fn mark_loaded(&mut self, id: RowId) {
        self.loaded.insert(id);
        self.loaded_ahead += 1;
    }

    /// A key's rows from disk came before any that it has got since.
    #[inline]
    pub(super) fn put_loaded_first(&self, rows: &mut [RowId]) {
        if self.loaded.is_used() && rows.len() > 1 {
            rows.sort_by_key(|&id| !self.is_loaded(id));
        }
    }

    pub(super) fn add_key(&mut self, key: &[u8]) {
        let (len, slot) = (self.keys.len(), self.keys.slot(key));
        self.queue.extend((self.keys.len() > len).then_some(slot));
    }

    pub(super) fn take_key(&mut self) -> Option<Vec<u8>> {
        let Some(slot) = self.queue.pop() else {
            (self.keys, self.queue, self.removals) = Default::default();
            return None;
        };
        let key = self.keys.key(slot).to_vec();
        self.keys.remove(slot);
        Some(key)
    }

    /// The next of `len` rows that has not been saved.
    #[inline]
    pub(super) fn take_row(&mut self, len: usize) -> Option<RowId> {
        while (self.saved_until as usize) < len {
            self.saved_until += 1;
            if !self.is_loaded(self.saved_until - 1) {
                return Some(self.saved_until - 1);
            }
            self.loaded_ahead = self.loaded_ahead.saturating_sub(1);
        }
        None
    }

    /// The log has been compacted.
    pub(super) fn renumber(&mut self, saved_until: RowId, loaded: SlotSet) {
        self.loaded_ahead = self.loaded_ahead.min(loaded.count());
        (self.saved_until, self.loaded) = (saved_until, loaded);
    }

    pub(super) fn unsaved(&self, len: usize) -> Unsaved {
        let new_rows = (len - self.saved_until as usize).saturating_sub(self.loaded_ahead);
        Unsaved { entries: new_rows + self.queue.len(), deletions: self.removals.min(self.queue.len()) }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.keys.size_bytes()
    }
}
