//! Brings back the keys that a batch of rows needs.

use floodmark_base::Result;

use super::StateBackend;
use crate::disk::Merge;
use crate::entry::{Due, Kind};
use crate::{HotState, Origin, StateKey};

/// The operator gets values this many bytes at a time.
pub(super) const PIECE_BYTES: usize = 256 << 10;

/// Which of the keys that are found get loaded.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    All,
    UpTo {
        bytes: u64,
    },
    /// They are marked as fetched if they are to `stay`.
    DueAt {
        now: Due,
        stay: bool,
    },
}

impl StateBackend {
    /// Makes sure that the operator has all state of these keys, which may repeat.
    #[inline]
    pub fn fetch<'k>(
        &mut self,
        keys: impl Iterator<Item = StateKey<'k>>,
        hot: &mut dyn HotState,
    ) -> Result<()> {
        if self.has_spilled_keys() { self.fetch_spilled(keys, Wanted::All, hot) } else { Ok(()) }
    }

    /// The same, but it leaves a key on disk that would take much of the budget. Such a key [`is_large`](Self::is_large),
    /// and can only be [read](Self::read_large) and appended to.
    pub fn fetch_unless_large<'k>(
        &mut self,
        keys: impl Iterator<Item = StateKey<'k>>,
        hot: &mut dyn HotState,
    ) -> Result<()> {
        if !self.has_spilled_keys() {
            return Ok(());
        }
        self.fetch_spilled(keys, Wanted::UpTo { bytes: self.share_bytes() as u64 / 64 }, hot)
    }

    fn fetch_spilled<'k>(
        &mut self,
        keys: impl Iterator<Item = StateKey<'k>>,
        wanted: Wanted,
        hot: &mut dyn HotState,
    ) -> Result<()> {
        let warm_until = self.warm_until();
        let mut missing: Vec<_> = keys.filter(|key| key.hash >= warm_until).collect();
        self.fetched.insert_and_keep_new(&mut missing);
        missing.sort_unstable_by_key(|key| key.hash);
        self.load_keys(&missing, wanted, hot)
    }

    /// `keys` are distinct, and sorted by their hashes.
    pub(super) fn load_keys(
        &mut self,
        keys: &[StateKey<'_>],
        wanted: Wanted,
        hot: &mut dyn HotState,
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let budget = &self.account.budget;
        let (most_bytes, size_before) = (budget.most_needed_bytes(), hot.size_bytes());
        let most_key_bytes = if let Wanted::UpTo { bytes } = wanted { bytes } else { u64::MAX };
        let found = self.keys.view.find(keys, most_key_bytes, most_bytes, self.keys.expired_through)?;
        let found = found.ok_or_else(|| budget.exceeded())?;

        let mut pieces = [Origin::Saved, Origin::Outdated].map(|origin| self.values(origin));
        for (index, due, values) in found.iter() {
            match wanted {
                Wanted::DueAt { now, .. } if !due.is_reached(now) => continue,
                Wanted::DueAt { stay: true, .. } => self.fetched.insert(keys[index]),
                _ => {}
            }
            // The search for due keys passes over those in memory, and does not come back to them.
            let piece = &mut pieces[usize::from(due != Due::NEVER)];
            for value in values {
                piece.push(keys[index].group(), value);
                if piece.bytes().len() >= PIECE_BYTES {
                    piece.drain_into(hot)?;
                    if hot.size_bytes().saturating_sub(size_before) > most_bytes {
                        return Err(budget.exceeded());
                    }
                }
            }
        }
        for index in (0..keys.len()).filter(|&index| found.is_too_large(index)) {
            self.large.insert(keys[index]);
            self.warming.iter_mut().for_each(|warming| warming.is_given_up = true);
        }
        pieces.iter_mut().try_for_each(|piece| piece.drain_into(hot))
    }

    /// Whether a key has been left on disk.
    #[inline]
    pub fn is_large<'k>(&self, key: impl FnOnce() -> StateKey<'k>) -> bool {
        !self.large.is_empty() && self.large.contains(key())
    }

    /// Reads what a large key has on disk. Whatever memory has of it is newer.
    pub fn read_large<'k>(&mut self, key: StateKey<'k>) -> Result<LargeValue<'k>> {
        Ok(LargeValue { entries: self.keys.view.scan(key.hash, self.keys.expired_through)?, key })
    }
}

/// The values of one key, from the oldest on.
pub struct LargeValue<'k> {
    entries: Merge,
    key: StateKey<'k>,
}

impl LargeValue<'_> {
    /// Replaces `piece` with the next few values, back to back, and tells whether there were any.
    pub fn next_piece(&mut self, piece: &mut Vec<u8>) -> Result<bool> {
        piece.clear();
        while piece.len() < PIECE_BYTES
            && let Some(entry) = self.entries.next_entry()?
        {
            if entry.order != self.key.hash {
                self.entries.put_back();
                break;
            }
            if entry.key == self.key.bytes && entry.kind != Kind::Delete {
                piece.extend_from_slice(entry.value);
            }
        }
        Ok(!piece.is_empty())
    }
}
