//! Small numbers for keys, so that state can live in plain vectors.

mod index;
mod slots;

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use index::Index;
use prefetch_index::prefetch_index;
pub use slots::Slots;
use smallvec::SmallVec;

/// Keys are looked up this many at a time, stage by stage, so that their cache misses overlap.
const BLOCK_KEYS: usize = 64;
/// How many items ahead a loop asks for the memory that it will need.
pub const LOOKAHEAD: usize = 24;
const SHORT_KEY_BYTES: usize = 22;

/// Encoded bytes that need no allocation while they are short.
pub type SmallBytes = SmallVec<[u8; 24]>;

/// `==`, which spares the commonest keys a call to `memcmp`. For an empty slice, which points nowhere, that call can take longer
/// than a miss of the cache.
#[inline]
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        0 => true,
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        17..=32 => a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk(),
        _ => a == b,
    }
}

/// `cmp`, with no call to `memcmp` where the first word decides or either is empty.
#[inline]
pub fn compare(a: &[u8], b: &[u8]) -> Ordering {
    match (a.first_chunk().copied().map(u64::from_be_bytes), b.first_chunk().copied().map(u64::from_be_bytes))
    {
        (Some(first), Some(second)) if first != second => first.cmp(&second),
        (Some(_), Some(_)) if a.len() == b.len() && a.len() <= 16 => a
            .last_chunk()
            .copied()
            .map(u64::from_be_bytes)
            .cmp(&b.last_chunk().copied().map(u64::from_be_bytes)),
        _ if a.is_empty() || b.is_empty() => a.len().cmp(&b.len()),
        _ => a.cmp(b),
    }
}

/// A key in three words, which leaves most of a cache line for its value.
#[derive(Default)]
enum Key {
    #[default]
    Vacant,
    Short(u8, [u8; SHORT_KEY_BYTES]),
    Long(Box<[u8]>),
}

impl Key {
    #[inline]
    fn new(bytes: &[u8]) -> Self {
        let mut short = [0; SHORT_KEY_BYTES];
        let Some(used) = short.get_mut(..bytes.len()) else { return Self::Long(bytes.into()) };
        used.copy_from_slice(bytes);
        Self::Short(bytes.len() as u8, short)
    }

    #[inline]
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Short(len, bytes) => bytes.get(..usize::from(*len)),
            Self::Long(bytes) => Some(bytes),
            Self::Vacant => None,
        }
    }

    #[inline]
    fn is(&self, other: &[u8]) -> bool {
        self.bytes().is_some_and(|own| is_same(own, other))
    }

    fn heap_bytes(&self) -> usize {
        if let Self::Long(bytes) = self { bytes.len() } else { 0 }
    }
}

/// A map from encoded keys to values in which each key has a slot until it is removed.
pub struct KeyTable<V = ()> {
    index: Index,
    entries: Vec<(Key, V)>,
    slots: Slots,
    hasher: RandomState,
    long_key_bytes: usize,
}

impl<V> Default for KeyTable<V> {
    fn default() -> Self {
        let (index, entries, slots, hasher) = Default::default();
        Self { index, entries, slots, hasher, long_key_bytes: 0 }
    }
}

impl<V: Default> KeyTable<V> {
    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish() as u32
    }

    #[inline]
    fn find_hashed(&self, key: &[u8], hash: u32) -> Option<u32> {
        self.index.find(hash, |slot| self.entries[slot as usize].0.is(key))
    }

    /// The slot of `key`, if it has one.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.find_hashed(key, self.hash(key))
    }

    /// The slot of `key`. A new key gets the default value.
    #[inline]
    pub fn slot(&mut self, key: &[u8]) -> u32 {
        let hash = self.hash(key);
        self.find_hashed(key, hash).unwrap_or_else(|| self.insert(key, hash))
    }

    /// The slots of many keys, faster than one by one. `on_new` is told those of the new keys.
    pub fn slots<'k>(
        &mut self,
        keys: impl ExactSizeIterator<Item = &'k [u8]> + Clone,
        mut on_new: impl FnMut(u32),
    ) -> Vec<u32> {
        let (mut slots, mut hashes, mut rest) = (vec![0; keys.len()], [0; BLOCK_KEYS], keys);
        for block in slots.chunks_mut(BLOCK_KEYS) {
            for (hash, key) in hashes.iter_mut().zip(rest.clone()) {
                *hash = self.hash(key);
                self.index.prefetch(*hash);
            }
            for (guess, &hash) in block.iter_mut().zip(&hashes) {
                *guess = self.index.find(hash, |_| true).unwrap_or(self.slots.peek());
                self.prefetch(*guess);
            }
            for ((slot, &hash), key) in block.iter_mut().zip(&hashes).zip(&mut rest) {
                if !self.entries.get(*slot as usize).is_some_and(|entry| entry.0.is(key)) {
                    *slot = self.find_hashed(key, hash).unwrap_or_else(|| {
                        let slot = self.insert(key, hash);
                        on_new(slot);
                        slot
                    });
                }
            }
        }
        slots
    }

    /// Starts to bring a key's place in the index into the cache.
    #[inline]
    pub fn prefetch_key(&self, key: &[u8]) {
        self.index.prefetch(self.hash(key));
    }

    /// Starts to bring a slot's key and value into the cache.
    #[inline]
    pub fn prefetch(&self, slot: u32) {
        prefetch_index(&self.entries, slot as usize);
        let size = size_of::<(Key, V)>();
        // Such an entry may end in the next cache line.
        if !size.is_power_of_two() || !self.entries.as_ptr().addr().is_multiple_of(size) {
            prefetch_index(&self.entries, slot as usize + 1);
        }
    }

    /// Forgets the keys in these slots, which may repeat.
    pub fn remove_all(&mut self, slots: impl AsRef<[u32]>) {
        for block in slots.as_ref().chunks(BLOCK_KEYS) {
            block.iter().for_each(|&slot| self.prefetch(slot));
            block.iter().for_each(|&slot| self.index.prefetch(self.hash(self.key(slot))));
            block.iter().for_each(|&slot| drop(self.remove(slot)));
        }
    }

    fn insert(&mut self, key: &[u8], hash: u32) -> u32 {
        let (slot, key) = (self.slots.acquire(), Key::new(key));
        self.long_key_bytes += key.heap_bytes();
        match self.entries.get_mut(slot as usize) {
            Some(entry) => entry.0 = key,
            None => self.entries.push((key, V::default())),
        }
        self.index.insert(hash, slot);
        self.prefetch(self.slots.peek());
        slot
    }

    /// Forgets the key in `slot`, which a later key will get, and returns its value.
    pub fn remove(&mut self, slot: u32) -> V {
        let (key, value) = std::mem::take(&mut self.entries[slot as usize]);
        if let Some(bytes) = key.bytes() {
            self.index.remove(self.hash(bytes), slot);
            self.slots.release(slot);
            self.long_key_bytes -= key.heap_bytes();
        }
        value
    }

    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.entries[slot as usize].0.bytes().unwrap_or_default()
    }

    #[inline]
    pub fn key_and_value_mut(&mut self, slot: u32) -> (&[u8], &mut V) {
        let (key, value) = &mut self.entries[slot as usize];
        (key.bytes().unwrap_or_default(), value)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// All slots are below this.
    pub fn slot_count(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each key with its slot and value.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8], &V)> {
        (0..).zip(&self.entries).filter_map(|(slot, (key, value))| Some((slot, key.bytes()?, value)))
    }

    /// The memory that the live keys take, without what their values point to.
    pub fn size_bytes(&self) -> usize {
        self.len() * (size_of::<(Key, V)>() + index::MEAN_BYTES_PER_SLOT) + self.long_key_bytes
    }
}

impl<V> std::ops::Index<u32> for KeyTable<V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: u32) -> &V {
        &self.entries[slot as usize].1
    }
}

impl<V> std::ops::IndexMut<u32> for KeyTable<V> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut V {
        &mut self.entries[slot as usize].1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn bytes_compare_as_slices_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [a, b] = [random.usize(..40); 2].map(|len| {
                let len = if random.bool() { len } else { random.usize(..40) };
                (0..len).map(|_| u8::from(random.u8(..20) == 0)).collect::<Vec<_>>()
            });
            assert_eq!((is_same(&a, &b), compare(&a, &b)), (a == b, a.cmp(&b)));
        }
    }

    #[test]
    fn it_acts_as_a_map_and_uses_its_slots_again() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (KeyTable::<u32>::default(), BTreeMap::<Vec<u8>, u32>::new());
        for _ in 0..5000 {
            let mut key = vec![7; random.usize(..30)];
            key.insert(key.len() / 2, random.u8(..3));
            let slots = table.slots([&key[..]; 2].into_iter(), |_| assert!(!model.contains_key(&key)));
            let slot = table.slot(&key);
            assert_eq!(slots, [slot; 2]);
            assert!(slot < 90);
            if random.bool() {
                table[slot] += 1;
                *model.entry(key).or_default() += 1;
            } else {
                assert_eq!(table.remove(slot), model.remove(&key).unwrap_or(0));
                assert_eq!(table.find(&key), None);
            }
        }
        assert_eq!(table.iter().map(|(_, key, &n)| (key.to_vec(), n)).collect::<BTreeMap<_, _>>(), model);
    }
}
