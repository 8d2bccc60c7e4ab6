//! A sorted map for each key.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::{Bound, RangeBounds};

use floodmark_state::keyed::tree_bytes;
use floodmark_state::paged::{PagedMap, Paging};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use super::Contents;
use super::cells::{Expiring, Lease};
use super::chunks::{Chunks, Collection, chunked_contents};
use crate::encoding::collection_bytes;
use crate::{Data, Result};

type Entries<K, V> = BTreeMap<K, Expiring<V>>;

#[derive(Serialize, Deserialize)]
#[serde(bound = "K: Data + Ord, V: Data")]
pub(super) struct Map<K, V> {
    /// What comes after the chunks.
    map: Entries<K, V>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chunks: Option<Box<Chunks<K, Entries<K, V>>>>,
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { map: BTreeMap::new(), chunks: None }
    }
}

impl<K: Data + Ord, V: Data> Map<K, V> {
    /// The index of the chunk in which a key belongs, if it does in any.
    #[inline]
    fn chunk_of<Q: Ord + ?Sized>(&self, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        let chunks = self.chunks.as_ref()?;
        Some(chunks.find(|last| last.borrow() < key)).filter(|index| *index < chunks.count())
    }

    #[inline]
    fn entries(&self, chunk: Option<usize>) -> &Entries<K, V> {
        self.chunks.as_ref().zip(chunk).map_or(&self.map, |(chunks, index)| chunks.get(index))
    }

    #[inline]
    fn entries_mut(&mut self, chunk: Option<usize>) -> &mut Entries<K, V> {
        self.chunks.as_mut().zip(chunk).map_or(&mut self.map, |(chunks, index)| chunks.get_mut(index))
    }
}

impl<K: Data + Ord, V: Data> Contents for Map<K, V> {
    chunked_contents!(map);

    fn touch(&self) {
        std::hint::black_box(self.map.last_key_value().map(|(_, entry)| entry.is_live_at(0)));
    }
}

impl<K: Data + Ord, V: Data> Collection<K> for Entries<K, V> {
    fn len(&self) -> usize {
        self.len()
    }

    fn size_bytes(&self) -> usize {
        tree_bytes::<(K, Expiring<V>)>(self.len())
            + collection_bytes(self.len(), self.keys())
            + collection_bytes(self.len(), self.values())
    }

    fn summary(&self) -> Option<(K, EpochMillis)> {
        Some((self.keys().next_back()?.clone(), self.values().map(Expiring::expiry).max()?))
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        self.retain(|_, entry| entry.is_live_at(now));
    }
}

/// A map of the current key. It is sorted, so that going through it gives the same results on every run.
pub struct MapState<'a, K: Ord, V> {
    pub(super) contents: &'a mut Map<K, V>,
    pub(super) lease: Lease,
}

impl<K: Ord, V> std::fmt::Debug for MapState<'_, K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MapState").finish_non_exhaustive()
    }
}

impl<K: Data + Ord, V: Data> MapState<'_, K, V> {
    /// The value for `key`, if there is one.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let entries = self.contents.entries(self.contents.chunk_of(key));
        self.lease.read(entries.get(key)?)
    }

    /// Whether there is a value for `key`.
    pub fn contains<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    /// Sets the value for `key`, and returns the old one.
    #[doc(alias = "insert")]
    pub fn put(&mut self, key: K, value: V) -> Option<V> {
        let old =
            self.contents.entries_mut(self.contents.chunk_of(&key)).insert(key, self.lease.grant(value));
        old.filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| entry.0)
    }

    /// The value for `key` to change in place, made by `make` if there is none. It counts as written.
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        self.lease.renew(match self.contents.entries_mut(self.contents.chunk_of(&key)).entry(key) {
            Entry::Occupied(entry) if entry.get().is_live_at(self.lease.now) => entry.into_mut(),
            entry => entry.insert_entry(self.lease.grant(make())).into_mut(),
        })
    }

    /// The value for `key` to change in place, the default if there is none. It counts as written.
    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.get_or_insert_with(key, V::default)
    }

    /// Removes the value for `key` and returns it.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let entries = self.contents.entries_mut(self.contents.chunk_of(key));
        entries.remove(key).filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| entry.0)
    }

    /// The entries, in order of their keys.
    #[doc(alias = "entries")]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.range(..)
    }

    /// The entries whose keys are in a range, as [`BTreeMap::range`] gives them.
    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.stored(keys).filter_map(|(key, entry)| Some((key, self.lease.read(entry)?)))
    }

    /// With those that have expired.
    fn stored(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &Expiring<V>)> {
        let map = &*self.contents;
        let newest = map.map.range((keys.start_bound(), keys.end_bound()));
        let chunk_count = map.chunks.as_ref().map_or(0, |chunks| chunks.count());
        let chunk_at = |bound: Bound<&K>| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Some(map.chunk_of(key).unwrap_or(chunk_count)),
            Bound::Unbounded => None,
        };
        let first = chunk_at(keys.start_bound()).unwrap_or(0);
        let end = chunk_at(keys.end_bound()).map_or(chunk_count, |last| chunk_count.min(last + 1));
        let spilled = (first..end)
            .flat_map(move |index| map.entries(Some(index)).range((keys.start_bound(), keys.end_bound())));
        spilled.chain(newest)
    }

    /// The number of entries. With a time to live, it looks at each.
    pub fn len(&self) -> usize {
        if self.lease.now != EpochMillis::MIN {
            return self.stored(..).filter(|(_, entry)| entry.is_live_at(self.lease.now)).count();
        }
        self.contents.map.len() + self.contents.chunks.as_ref().map_or(0, |chunks| chunks.len())
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        !self.stored(..).any(|(_, entry)| entry.is_live_at(self.lease.now))
    }

    /// Removes the entries for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        let mut keep =
            |key: &K, entry: &mut Expiring<V>| entry.is_live_at(self.lease.now) && keep(key, &entry.0);
        self.contents.chunks.iter_mut().for_each(|chunks| chunks.change_each(|map| map.retain(&mut keep)));
        self.contents.map.retain(keep);
    }

    /// Removes all entries.
    pub fn clear(&mut self) {
        self.contents.map.clear();
        self.contents.chunks = None;
    }
}
