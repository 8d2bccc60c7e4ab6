//! Which row a key has, when its changes come from several partitions in any order.
//!
//! Within a partition the order is known, so each partition has a last row of the key. One of those is the key's.
//! A partition's last row is outdated if a change in another partition has taken it back, which shows in that change's
//! `before`. Among the rest, the one at the latest position wins. Neither rule depends on the order of arrival.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::common::positions::{Position, precedes};
use crate::row_operator::RowBytes;

/// A hash of a row's values, by which a `before` is matched with the row that it means.
pub(super) type Digest = u64;

/// The digest of a key that has no row.
pub(super) const ABSENT: Digest = 0;

/// A folder may have a key in any number of files. Only the latest ones can still have its row.
const MAX_PARTITIONS: usize = 8;

/// A `before` that is not the whole row never matches one, so the oldest are forgotten.
const MAX_UNMATCHED: usize = 32;

/// What a partition's last change has left of a key.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) partition: u64,
    pub(super) position: Position,
    pub(super) digest: Digest,
    /// `None` after a retraction.
    pub(super) row: Option<RowBytes>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct KeyHistory {
    versions: SmallVec<[Version; 1]>,
    /// For rows that one partition has added and another must have taken back, or the other way round: additions less
    /// retractions, not counting `versions`.
    unmatched: Vec<(Digest, i32)>,
}

impl KeyHistory {
    /// Takes a change that says which row the key had `before`, if it knows.
    pub(super) fn apply(&mut self, version: Version, before: Option<Digest>) {
        let own = self.versions.iter().position(|other| other.partition == version.partition);
        // Every key starts absent.
        let previous = own.map(|index| self.versions.remove(index).digest);
        let previous = previous.or(self.versions.is_empty().then_some(ABSENT));
        match (previous, before) {
            (Some(previous), Some(before)) if previous == before => {}
            (_, None) if own.is_some() => {}
            _ => {
                previous.into_iter().for_each(|digest| self.count(digest, 1));
                before.into_iter().for_each(|digest| self.count(digest, -1));
            }
        }
        let later = self.versions.iter().rev().take_while(|kept| precedes(&version.position, &kept.position));
        self.versions.insert(self.versions.len() - later.count(), version);
        if self.versions.len() > MAX_PARTITIONS {
            let earliest = self.versions.remove(0);
            self.count(earliest.digest, 1);
        }
    }

    fn count(&mut self, digest: Digest, step: i32) {
        let known = self.unmatched.iter().position(|(other, _)| *other == digest);
        let balance = known.map_or(0, |index| self.unmatched.remove(index).1).saturating_add(step);
        if balance != 0 {
            self.unmatched.push((digest, balance));
        }
        if self.unmatched.len() > MAX_UNMATCHED {
            self.unmatched.remove(0);
        }
    }

    /// The version that is the key's, unless it has had no change.
    pub(super) fn current(&self) -> Option<&Version> {
        let stands = |version: &&Version| {
            let unmatched = self.unmatched.iter().find(|(digest, _)| *digest == version.digest);
            let copies = self.versions.iter().filter(|other| other.digest == version.digest).count();
            unmatched.map_or(0, |(_, balance)| i64::from(*balance)) + copies as i64 > 0
        };
        match self.versions.as_slice() {
            [only] => Some(only),
            versions => versions.iter().rfind(stands).or(versions.last()),
        }
    }

    pub(super) fn has_partition(&self, partition: u64) -> bool {
        self.versions.iter().any(|version| version.partition == partition)
    }

    /// Where the key was deleted, if it was, and all its changes have come from one partition.
    pub(super) fn plain_deletion(&self) -> Option<&[u8]> {
        match self.versions.as_slice() {
            [Version { row: None, position, .. }] => Some(position),
            _ => None,
        }
    }

    /// What it takes besides its own size.
    pub(super) fn size_bytes(&self) -> usize {
        let rows = self.versions.iter().filter_map(|version| version.row.as_ref());
        rows.filter(|row| row.spilled()).map(RowBytes::len).sum::<usize>()
            + if self.versions.spilled() { size_of_val(&*self.versions) } else { 0 }
            + size_of_val(&*self.unmatched)
    }
}
