//! A [`KeyTable`] that knows which of its keys have changed since they were saved.

use floodmark_base::Result;

use super::{KeyTable, SlotSet, SmallBytes};
use crate::{Due, Origin, StateKey, StateWriter, Unsaved};

/// A key counts as changed when it is new, and whenever its value is borrowed mutably. An operator that keeps more of a
/// key elsewhere, by its slot, calls [`mark_changed`](Self::mark_changed).
pub struct StateTable<V = ()> {
    table: KeyTable<V>,
    changed: SlotSet,
    /// The keys that have an entry, and so need one that deletes them.
    saved: SlotSet,
    deleted: Vec<SmallBytes>,
    /// Saving goes round the table, so that a key which keeps changing does not keep the others waiting.
    next_to_save: u32,
}

impl<V> Default for StateTable<V> {
    fn default() -> Self {
        let (table, changed, saved, deleted) = Default::default();
        Self { table, changed, saved, deleted, next_to_save: 0 }
    }
}

impl<V> std::ops::Deref for StateTable<V> {
    type Target = KeyTable<V>;

    #[inline]
    fn deref(&self) -> &KeyTable<V> {
        &self.table
    }
}

impl<V: Default> StateTable<V> {
    /// See [`KeyTable::slot`].
    #[inline]
    pub fn slot(&mut self, key: &[u8]) -> u32 {
        let len = self.table.len();
        let slot = self.table.slot(key);
        if self.table.len() > len {
            self.changed.insert(slot);
        }
        slot
    }

    /// See [`KeyTable::slots`].
    pub fn slots<'k>(
        &mut self,
        keys: impl ExactSizeIterator<Item = &'k [u8]> + Clone,
        mut on_new: impl FnMut(u32),
    ) -> Vec<u32> {
        self.table.slots(keys, |slot| {
            self.changed.insert(slot);
            on_new(slot);
        })
    }

    #[inline]
    pub fn mark_changed(&mut self, slot: u32) {
        self.changed.insert(slot);
    }

    /// For a change to what is not saved.
    #[inline]
    pub fn get_unmarked(&mut self, slot: u32) -> &mut V {
        &mut self.table[slot]
    }

    /// Says where a key's state has come from, once all of it is in place.
    #[inline]
    pub fn mark_loaded(&mut self, slot: u32, origin: Origin) {
        if origin != Origin::Unsaved {
            self.saved.insert(slot);
        }
        if origin == Origin::Saved { _ = self.changed.remove(slot) } else { self.changed.insert(slot) }
    }

    /// See [`KeyTable::remove`].
    #[inline]
    pub fn remove(&mut self, slot: u32) -> V {
        self.note_removal(slot);
        self.table.remove(slot)
    }

    /// See [`KeyTable::remove_all`].
    pub fn remove_all(&mut self, slots: impl AsRef<[u32]>) {
        slots.as_ref().iter().for_each(|&slot| self.note_removal(slot));
        self.table.remove_all(slots);
    }

    /// Deletes every key, and returns what there was.
    pub fn take_all(&mut self) -> KeyTable<V> {
        (0..self.table.slot_count() as u32).for_each(|slot| self.note_removal(slot));
        std::mem::take(&mut self.table)
    }

    #[inline]
    fn note_removal(&mut self, slot: u32) {
        self.changed.remove(slot);
        if self.saved.remove(slot) {
            self.deleted.push(SmallBytes::from_slice(self.table.key(slot)));
        }
    }

    pub fn unsaved(&self) -> Unsaved {
        Unsaved { entries: self.changed.count() + self.deleted.len(), deletions: self.deleted.len() }
    }

    /// Writes the deletions, which must come before any key is saved again, and tells whether that was all of them.
    pub fn save_deletions(&mut self, writer: &mut StateWriter, state_key: fn(&[u8]) -> StateKey<'_>) -> bool {
        while !writer.is_full() {
            let Some(key) = self.deleted.pop() else {
                self.deleted = Vec::new();
                return true;
            };
            writer.delete(state_key(&key));
        }
        false
    }

    /// The slot of a key that has changed and must now be saved, and whether it has been before.
    #[inline]
    pub fn take_changed(&mut self) -> Option<(u32, bool)> {
        let slot = self.changed.next_around(self.next_to_save)?;
        let was_saved = self.saved.contains(slot);
        self.changed.remove(slot);
        self.saved.insert(slot);
        self.next_to_save = slot;
        Some((slot, was_saved))
    }

    /// [`HotState::save`](crate::HotState::save). `write` appends all that a slot's key has, and says when it is due.
    pub fn save(
        &mut self,
        writer: &mut StateWriter,
        write: impl FnMut(u32, &[u8], &mut V, &mut Vec<u8>) -> Result<Due>,
    ) -> Result<()> {
        self.save_as(writer, |key| StateKey::new(key), write)
    }

    /// The same where a key of the table is not the one by which rows came to this worker.
    pub fn save_as(
        &mut self,
        writer: &mut StateWriter,
        state_key: fn(&[u8]) -> StateKey<'_>,
        mut write: impl FnMut(u32, &[u8], &mut V, &mut Vec<u8>) -> Result<Due>,
    ) -> Result<()> {
        self.save_deletions(writer, state_key);
        while !writer.is_full()
            && let Some((slot, was_saved)) = self.take_changed()
        {
            let (key, value) = self.table.key_and_value_mut(slot);
            writer.put(state_key(key), was_saved, |out| write(slot, key, value, out))?;
        }
        Ok(())
    }

    /// A few deletions that wait for the next checkpoint do not count as state.
    pub fn size_bytes(&self) -> usize {
        const FEW_DELETIONS: usize = 4096;
        self.table.size_bytes() + self.deleted.len().saturating_sub(FEW_DELETIONS) * size_of::<SmallBytes>()
    }
}

impl<V> std::ops::Index<u32> for StateTable<V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: u32) -> &V {
        &self.table[slot]
    }
}

impl<V> std::ops::IndexMut<u32> for StateTable<V> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut V {
        self.changed.insert(slot);
        &mut self.table[slot]
    }
}
