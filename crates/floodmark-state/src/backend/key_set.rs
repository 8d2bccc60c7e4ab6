//! A set of keys in sixteen bytes each: the hash that orders files, and a second one that no input can aim at.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use crate::StateKey;
use crate::keyed::LOOKAHEAD;

type Hashes = [u64; 2];

/// No key has these, since the first is always odd.
const EMPTY: Hashes = [0; 2];

#[derive(Default)]
pub(super) struct KeySet {
    /// Probed linearly, so that the place of a key can be prefetched. At most three quarters are in use.
    buckets: Vec<Hashes>,
    len: usize,
    hasher: RandomState,
}

impl KeySet {
    #[inline]
    fn hashes_of(&self, key: StateKey<'_>) -> Hashes {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.bytes);
        hasher.write_u64(key.hash);
        [hasher.finish() | 1, key.hash]
    }

    #[inline]
    fn first_place(&self, hashes: Hashes) -> usize {
        ((u128::from(hashes[0]) * self.buckets.len() as u128) >> 64) as usize
    }

    /// Where they are, or else would go.
    #[inline]
    fn place(&self, hashes: Hashes) -> usize {
        let mut place = self.first_place(hashes);
        while self.buckets[place] != hashes && self.buckets[place] != EMPTY {
            place = if place + 1 == self.buckets.len() { 0 } else { place + 1 };
        }
        place
    }

    /// Tells whether they are new. There must be room.
    #[inline]
    fn put(&mut self, hashes: Hashes) -> bool {
        let place = self.place(hashes);
        let is_new = std::mem::replace(&mut self.buckets[place], hashes) == EMPTY;
        self.len += usize::from(is_new);
        is_new
    }

    fn reserve(&mut self, keys: usize) {
        if 4 * (self.len + keys) >= 3 * self.buckets.len() {
            let old = std::mem::replace(&mut self.buckets, vec![EMPTY; 8 * (self.len + keys) / 3 + 1]);
            self.len = 0;
            old.into_iter().filter(|hashes| *hashes != EMPTY).for_each(|hashes| _ = self.put(hashes));
        }
    }

    pub(super) fn insert(&mut self, key: StateKey<'_>) {
        self.reserve(1);
        self.put(self.hashes_of(key));
    }

    /// Adds the keys, and leaves one of each that it did not have.
    pub(super) fn insert_and_keep_new(&mut self, keys: &mut Vec<StateKey<'_>>) {
        if keys.is_empty() {
            return;
        }
        let (hashes, mut index): (Vec<_>, _) = (keys.iter().map(|key| self.hashes_of(*key)).collect(), 0);
        keys.retain(|_| {
            self.reserve(1);
            if let Some(soon) = hashes.get(index + LOOKAHEAD) {
                prefetch_index(&self.buckets, self.first_place(*soon));
            }
            index += 1;
            self.put(hashes[index - 1])
        });
    }

    #[inline]
    pub(super) fn contains(&self, key: StateKey<'_>) -> bool {
        !self.is_empty() && self.buckets[self.place(self.hashes_of(key))] != EMPTY
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&*self.buckets)
    }
}
