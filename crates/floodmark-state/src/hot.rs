//! What an operator must be able to do with the state that it has in memory.
//!
//! An operator lays its state out as suits it, so it alone can turn a key's state into bytes and back. Everything else
//! is the [backend](crate::StateBackend)'s: when that happens, where the bytes go, and who gets them after a restore.

use floodmark_base::Result;
use floodmark_time::EpochMillis;

use crate::KeyGroup;
use crate::disk::Buffer;
use crate::entry::{Due, Entry, Kind, StateKey, time_order};
use crate::paged::{Pager, Pages};

const LARGE_VALUE_BYTES: usize = 1 << 20;

/// An operator's state in memory. The defaults are those of an operator that has none.
pub trait HotState {
    /// Takes up values that [`save`](Self::save) has written, of keys that it does not have.
    fn load(&mut self, _values: &Values) -> Result<()> {
        Ok(())
    }

    /// Writes what has changed since it was saved or loaded, until that is all or the writer is full.
    fn save(&mut self, _writer: &mut StateWriter) -> Result<()> {
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        Unsaved::default()
    }

    /// Forgets all keys, which have been saved, and frees their memory.
    fn clear(&mut self) -> Result<()> {
        Ok(())
    }

    /// Roughly the memory that it takes. It is called often, so it must not look at each key.
    fn size_bytes(&self) -> usize {
        0
    }

    /// Writes what belongs to no key.
    fn save_common(&self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Takes that up again: after a [`clear`](Self::clear), and on a restore from each worker that the job had.
    fn load_common(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    /// The settings from which it works out when entries are due or expire. A job that is restored with others writes
    /// all its entries again.
    fn timing(&self) -> Vec<Option<i64>> {
        Vec::new()
    }

    /// Whether it fetches the keys that it needs. If not, all of them stay in memory.
    fn can_spill(&self) -> bool {
        true
    }
}

/// How much [`HotState::save`] has to write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unsaved {
    pub entries: usize,
    /// How many of those are deletions.
    pub deletions: usize,
}

impl std::iter::Sum for Unsaved {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            entries: sum.entries + part.entries,
            deletions: sum.deletions + part.deletions,
        })
    }
}

/// Where loaded values come from, which decides whether they must be saved again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// From entries that stay good until the key changes.
    Saved,
    /// From entries that will no longer be [due](Due) when they should. The key counts as changed.
    Outdated,
    /// From no entry at all, as in a migration.
    Unsaved,
}

/// The values of some entries. Those of one key are in the order in which they were written.
pub struct Values {
    bytes: Vec<u8>,
    ends: Vec<(usize, KeyGroup)>,
    pub origin: Origin,
    /// The processing time.
    pub now: EpochMillis,
    /// What any paged map among them must be [attached](crate::paged::PagedMap::attach) to.
    pub pages: Pages,
}

impl Values {
    pub(crate) fn new(origin: Origin, now: EpochMillis, pages: &Pages) -> Self {
        Self { bytes: Vec::new(), ends: Vec::new(), origin, now, pages: pages.clone() }
    }

    #[inline]
    pub fn push(&mut self, group: KeyGroup, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.ends.push((self.bytes.len(), group));
    }

    /// All of them, back to back.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Each with the group of its key.
    pub fn iter(&self) -> impl Iterator<Item = (KeyGroup, &[u8])> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&(end, group)| (group, &self.bytes[std::mem::replace(&mut start, end)..end]))
    }

    /// Hands them over, if there are any, and leaves it empty.
    pub(crate) fn drain_into(&mut self, hot: &mut dyn HotState) -> Result<()> {
        if !self.is_empty() {
            hot.load(self)?;
        }
        self.clear();
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// Takes an operator's changes as [entries](crate::entry). Each method calls `write` to append the value.
#[derive(Default)]
pub struct StateWriter {
    pub(crate) keys: Buffer,
    pub(crate) timers: Buffer,
    pub(crate) limit_bytes: usize,
    /// Timers up to this time have fired.
    pub(crate) fired_through: EpochMillis,
    pub(crate) pager: Option<Pager>,
    scratch: Vec<u8>,
}

impl StateWriter {
    /// Whether [`HotState::save`] should stop. It will be called again.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.size_bytes() >= self.limit_bytes
    }

    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + self.timers.size_bytes()
    }

    /// Set if the state is about to leave memory.
    pub fn pager(&self) -> Option<Pager> {
        self.pager.clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len() + self.timers.len()
    }

    /// Sets all of a key's state. It `replaces` something if the key was saved or loaded before.
    #[inline]
    pub fn put(
        &mut self,
        key: StateKey<'_>,
        replaces: bool,
        write: impl FnOnce(&mut Vec<u8>) -> Result<Due>,
    ) -> Result<()> {
        self.scratch.clear();
        let due = write(&mut self.scratch)?;
        if self.scratch.len() > LARGE_VALUE_BYTES {
            return self.put_large(key, replaces, due);
        }
        self.keys.add(&entry(key, Kind::Put, &self.scratch, due), replaces);
        Ok(())
    }

    #[cold]
    fn put_large(&mut self, key: StateKey<'_>, replaces: bool, due: Due) -> Result<()> {
        let value = std::mem::take(&mut self.scratch);
        self.pager.iter().try_for_each(|pager| pager.pages.lock().budget.check_spilling_key(value.len()))?;
        self.keys.add(&entry(key, Kind::Put, &value, due), replaces);
        Ok(())
    }

    /// Adds to a key's state, which need not be in memory. What it adds is gone once the operator has
    /// [come to](crate::StateBackend::note_fired) `expires_at`.
    #[inline]
    pub fn append(
        &mut self,
        key: StateKey<'_>,
        expires_at: Option<EpochMillis>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<Due>,
    ) -> Result<()> {
        self.scratch.clear();
        let due = write(&mut self.scratch)?;
        self.keys.add(&Entry { expires_at, ..entry(key, Kind::Append, &self.scratch, due) }, false);
        Ok(())
    }

    #[inline]
    pub fn delete(&mut self, key: StateKey<'_>) {
        self.keys.add(&entry(key, Kind::Delete, &[], Due::NEVER), true);
    }

    /// Adds a timer. It is not loaded with its key, but [when its time comes](crate::StateBackend::load_timers).
    #[inline]
    pub fn timer(
        &mut self,
        key: StateKey<'_>,
        time: EpochMillis,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        // One that was set for the past fires at the next step, and must not pass for one that has fired.
        let time = time.max(self.fired_through.saturating_add(1));
        self.scratch.clear();
        self.scratch.extend_from_slice(&key.hash.to_be_bytes());
        self.scratch.extend_from_slice(key.bytes);
        let key_len = self.scratch.len();
        write(&mut self.scratch)?;
        let (key, value) = self.scratch.split_at(key_len);
        let (order, expires_at) = (time_order(time), Some(time));
        self.timers.add(&Entry { order, key, kind: Kind::Append, value, due: Due::NEVER, expires_at }, false);
        Ok(())
    }
}

#[inline]
fn entry<'a>(key: StateKey<'a>, kind: Kind, value: &'a [u8], due: Due) -> Entry<'a> {
    Entry { order: key.hash, key: key.bytes, kind, value, due, expires_at: None }
}
