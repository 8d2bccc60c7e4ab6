//! A run: files whose entries are in one order, from the first file to the last.
//!
//! After a change in the number of workers, a file may hold the keys of several. Each of them then refers to the whole
//! file, and passes over the others' entries until a merge leaves them out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use floodmark_time::EpochMillis;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Storage;
use super::file::{Content, FileInfo, StateFile};
use crate::KeyGroup;
use crate::checkpoint::StoredFile;
use crate::entry::{Entry, Space};

/// Hashes of keys, from the first to the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HashRange(pub(crate) u64, pub(crate) u64);

impl HashRange {
    pub(crate) const ALL: Self = Self(0, u64::MAX);

    pub(crate) fn of_groups(first: KeyGroup, last: KeyGroup) -> Self {
        Self(u64::from(first) << 56, u64::from(last) << 56 | u64::MAX >> 8)
    }

    #[inline]
    pub(crate) fn contains(self, hash: u64) -> bool {
        self.0 <= hash && hash <= self.1
    }

    pub(super) fn intersect(self, other: Self) -> Option<Self> {
        Some(Self(self.0.max(other.0), self.1.min(other.1))).filter(|both| both.0 <= both.1)
    }
}

/// A file, and which of its entries count.
#[derive(Clone)]
pub(super) struct Slice {
    pub(super) file: Arc<StateFile>,
    pub(super) hashes: HashRange,
    pub(super) expired_through: EpochMillis,
}

impl Slice {
    pub(super) fn whole(file: StateFile) -> Self {
        Self { file: Arc::new(file), hashes: HashRange::ALL, expired_through: EpochMillis::MIN }
    }

    #[inline]
    pub(super) fn holds(&self, space: Space, entry: &Entry<'_>) -> bool {
        self.hashes.contains(space.key_of(entry).hash) && !entry.has_expired(self.expired_through)
    }

    /// In a file of keys, the hashes that it can have.
    pub(super) fn key_hashes(&self) -> Option<HashRange> {
        self.hashes.intersect(HashRange(self.file.info.first, self.file.info.last))
    }

    /// In a file of keys, whether some are another worker's.
    pub(super) fn is_shared(&self) -> bool {
        !self.hashes.contains(self.file.info.first) || !self.hashes.contains(self.file.info.last)
    }

    pub(super) fn has_expired(&self, expired_through: EpochMillis) -> bool {
        self.file.info.expires_at.is_some_and(|time| time <= expired_through.max(self.expired_through))
    }
}

#[derive(Clone)]
pub(crate) struct Run {
    /// Its copies have the same.
    pub(super) id: u64,
    pub(super) slices: Vec<Slice>,
    /// About how many entries a merge with all older runs would leave out on its account.
    pub(super) garbage: u64,
}

/// A run in a checkpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRun {
    slices: Vec<StoredSlice>,
    garbage: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredSlice {
    info: FileInfo,
    embedded: Option<Vec<u8>>,
    hashes: HashRange,
    expired_through: EpochMillis,
}

impl Run {
    pub(super) fn new(slices: Vec<Slice>, garbage: u64) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self { id: IDS.fetch_add(1, Ordering::Relaxed), slices, garbage }
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.file.info.size_bytes).sum()
    }

    pub(super) fn entries(&self) -> u64 {
        self.slices.iter().map(|slice| slice.file.info.entries).sum()
    }

    /// Those of its files that are not embedded.
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<StateFile>> {
        self.slices.iter().map(|slice| &slice.file).filter(|file| !file.is_embedded())
    }

    pub(super) fn store(&self, expired_through: EpochMillis) -> StoredRun {
        let store = |slice: &Slice| StoredSlice {
            info: slice.file.info.clone(),
            embedded: if let Content::Embedded(bytes) = &slice.file.content {
                Some(bytes.clone())
            } else {
                None
            },
            hashes: slice.hashes,
            expired_through: slice.expired_through.max(expired_through),
        };
        StoredRun { slices: self.slices.iter().map(store).collect(), garbage: self.garbage }
    }
}

impl StoredRun {
    /// Each file's name, with its bytes.
    pub(crate) fn file_sizes(&self) -> impl Iterator<Item = (&str, u64)> {
        self.slices.iter().map(|StoredSlice { info, .. }| (info.name.as_str(), info.size_bytes))
    }

    /// Those of its files that are at the checkpoint location.
    pub(crate) fn files(&self) -> impl Iterator<Item = StoredFile> {
        let stored = self.slices.iter().filter(|slice| slice.embedded.is_none());
        stored.map(|StoredSlice { info, .. }| StoredFile {
            name: info.name.clone(),
            size_bytes: info.size_bytes,
        })
    }

    /// The part of it that has keys in `owned`, if any has.
    pub(super) fn restore(self, space: Space, owned: HashRange, storage: &Arc<Storage>) -> Option<Run> {
        let restore = |StoredSlice { info, embedded, hashes, expired_through }| {
            let content = embedded.map_or(Content::Restored(Mutex::new(None)), Content::Embedded);
            let file = Arc::new(StateFile::new(info, content, storage));
            let slice = Slice { file, hashes: owned.intersect(hashes)?, expired_through };
            (space == Space::Timers || slice.key_hashes().is_some()).then_some(slice)
        };
        let all_files = self.slices.len() as u64;
        let slices: Vec<_> = self.slices.into_iter().filter_map(restore).collect();
        let garbage = (self.garbage * slices.len() as u64).checked_div(all_files)?;
        (!slices.is_empty()).then(|| Run::new(slices, garbage))
    }
}
