//! The values of one text column that a join has kept, each once.
//!
//! A join keeps every row, and real columns repeat themselves: pages, names, and all that an earlier join has copied in. Where a
//! trial finds too few repeats, the dictionary rests for ever longer, so a column of unique values costs little.

use std::hash::BuildHasher;

use arrow::array::BinaryArray;
use floodmark_state::keyed::is_same;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use prefetch_index::prefetch_index;

pub(super) const NO_ID: u32 = u32::MAX;
/// An id takes three bytes.
const MAX_VALUES: usize = 1 << 24;
const MAX_BYTES: usize = 1 << 30;
/// A shorter value takes little more than its id, and a longer one would make a row's size hard to foresee.
const VALUE_BYTES: std::ops::RangeInclusive<usize> = 10..=1024;
const TRIAL_VALUES: usize = 4096;
/// A trial has paid if one value in so many was known.
const VALUES_PER_REPEAT: usize = 8;
const LONGEST_REST: usize = 256 * TRIAL_VALUES;

#[derive(Default)]
pub(super) struct Dictionary {
    bytes: Vec<u8>,
    /// Where each value starts and ends.
    bounds: Vec<[u32; 2]>,
    /// Each value's hash and id. Of two values with one hash, only the first is kept.
    ids: HashTable<(u32, u32)>,
    hasher: RandomState,
    pub(super) longest: usize,
    /// The values of the present trial, and how many of them were known.
    tried: usize,
    repeats: usize,
    /// How many values are still to be passed over, and how many were the last time.
    resting: usize,
    last_rest: usize,
}

impl Dictionary {
    /// The id of each value, or [`NO_ID`] where it is better kept as it is.
    pub(super) fn ids(&mut self, values: &BinaryArray) -> Vec<u32> {
        // Values are found by their hashes, and compared in a second pass, so that the reads from memory overlap.
        let mut ids: Vec<_> = values
            .iter()
            .map(|value| value.and_then(|value| self.likely_id(value)).unwrap_or(NO_ID))
            .collect();
        let known: Vec<_> = ids.iter().map(|&id| (id != NO_ID).then(|| self.value(id))).collect();
        for (row, (id, known)) in ids.iter_mut().zip(known).enumerate() {
            if known.is_some_and(|known| !is_same(known, values.value(row))) {
                *id = NO_ID;
            }
        }
        ids
    }

    #[inline]
    fn likely_id(&mut self, value: &[u8]) -> Option<u32> {
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        if !VALUE_BYTES.contains(&value.len()) {
            return None;
        }
        let hash = self.hasher.hash_one(value) as u32;
        let known = self.ids.find(widen(hash), |entry| entry.0 == hash).map(|entry| entry.1);
        self.tried += 1;
        self.repeats += usize::from(known.is_some());
        if self.tried == TRIAL_VALUES {
            let has_paid = self.repeats * VALUES_PER_REPEAT >= self.tried;
            self.last_rest =
                if has_paid { 0 } else { (4 * self.last_rest).clamp(TRIAL_VALUES, LONGEST_REST) };
            (self.resting, self.tried, self.repeats) = (self.last_rest, 0, 0);
        }
        known.or_else(|| self.add(value, hash))
    }

    fn add(&mut self, value: &[u8], hash: u32) -> Option<u32> {
        let Self { bytes, bounds, ids, .. } = self;
        if bounds.len() >= MAX_VALUES || bytes.len() >= MAX_BYTES {
            return None;
        }
        let id = bounds.len() as u32;
        bounds.push([bytes.len(), bytes.len() + value.len()].map(|bound| bound as u32));
        bytes.extend_from_slice(value);
        ids.insert_unique(widen(hash), (hash, id), |entry| widen(entry.0));
        self.longest = self.longest.max(value.len());
        Some(id)
    }

    /// It starts to fetch the bytes.
    #[inline]
    pub(super) fn value(&self, id: u32) -> &[u8] {
        let [start, end] = self.bounds[id as usize].map(|bound| bound as usize);
        prefetch_index(&self.bytes, start);
        prefetch_index(&self.bytes, end - 1);
        &self.bytes[start..end]
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.bounds) + self.ids.allocation_size()
    }
}

/// The table reads both ends of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
