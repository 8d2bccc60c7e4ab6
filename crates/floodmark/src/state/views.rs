//! The three shapes of keyed state. Each is stored under a field name of its own, so none passes for another.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeBounds;

use floodmark_state::keyed::tree_bytes;
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use super::Contents;
use super::cells::{Expiring, Lease};
use crate::Data;
use crate::encoding::collection_bytes;

#[derive(Serialize, Deserialize)]
pub(super) struct Value<T> {
    value: Option<Expiring<T>>,
}

impl<T> Default for Value<T> {
    fn default() -> Self {
        Self { value: None }
    }
}

impl<T: Data> Contents for Value<T> {
    fn is_empty(&self) -> bool {
        self.value.is_none()
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        self.value.take_if(|value| !value.is_live_at(now));
    }
}

/// One value of the current key, which may be absent.
pub struct ValueState<'a, T> {
    pub(super) contents: &'a mut Value<T>,
    pub(super) lease: Lease,
}

opaque_debug!(ValueState<'a, T>);

impl<T: Data> ValueState<'_, T> {
    /// The value, if there is one.
    #[doc(alias = "get")]
    pub fn value(&self) -> Option<&T> {
        self.contents.value.as_ref().filter(|value| value.is_live_at(self.lease.now)).map(|value| &value.0)
    }

    /// Sets the value, and returns the old one.
    #[doc(alias = "set")]
    pub fn update(&mut self, value: T) -> Option<T> {
        let old = self.take();
        self.contents.value = Some(self.lease.grant(value));
        old
    }

    /// The value to change in place, made by `make` if there is none. It counts as written.
    pub fn get_or_insert_with(&mut self, make: impl FnOnce() -> T) -> &mut T {
        self.contents.remove_expired(self.lease.now);
        self.lease.renew(self.contents.value.get_or_insert_with(|| self.lease.grant(make())))
    }

    /// The value to change in place, the default if there is none. It counts as written.
    pub fn get_or_default(&mut self) -> &mut T
    where
        T: Default,
    {
        self.get_or_insert_with(T::default)
    }

    /// Removes the value and returns it.
    pub fn take(&mut self) -> Option<T> {
        self.contents.value.take().filter(|value| value.is_live_at(self.lease.now)).map(|value| value.0)
    }

    /// Removes the value.
    pub fn clear(&mut self) {
        self.contents.value = None;
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct List<T> {
    list: Vec<Expiring<T>>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { list: Vec::new() }
    }
}

impl<T: Data> Contents for List<T> {
    fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.list.capacity() * size_of::<Expiring<T>>() + collection_bytes(self.list.len(), self.list.iter())
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        self.list.retain(|entry| entry.is_live_at(now));
    }
}

/// A list of values of the current key, in the order in which they were added.
pub struct ListState<'a, T> {
    pub(super) contents: &'a mut List<T>,
    pub(super) lease: Lease,
}

opaque_debug!(ListState<'a, T>);

impl<T: Data> ListState<'_, T> {
    /// Appends a value.
    #[doc(alias = "push")]
    pub fn add(&mut self, value: T) {
        self.contents.list.push(self.lease.grant(value));
    }

    /// The values.
    #[doc(alias = "get")]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.contents.list.iter().filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| &entry.0)
    }

    /// The number of values. With a time to live, it looks at each.
    pub fn len(&self) -> usize {
        if self.lease.now == EpochMillis::MIN { self.contents.list.len() } else { self.iter().count() }
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.iter().next_back().is_none()
    }

    /// Replaces all values.
    pub fn update(&mut self, values: impl IntoIterator<Item = T>) {
        self.clear();
        self.extend(values);
    }

    /// Removes the values for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.contents.list.retain(|entry| entry.is_live_at(self.lease.now) && keep(&entry.0));
    }

    /// Removes all values and returns them.
    pub fn take(&mut self) -> Vec<T> {
        self.contents.remove_expired(self.lease.now);
        self.contents.list.drain(..).map(|entry| entry.0).collect()
    }

    /// Removes all values.
    pub fn clear(&mut self) {
        self.contents.list.clear();
    }
}

impl<T: Data> Extend<T> for ListState<'_, T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.add(value));
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Map<K: Ord, V> {
    map: BTreeMap<K, Expiring<V>>,
}

impl<K: Ord, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { map: BTreeMap::new() }
    }
}

impl<K: Data + Ord, V: Data> Contents for Map<K, V> {
    fn is_empty(&self) -> bool {
        self.map.is_empty()
    }

    fn touch(&self) {
        std::hint::black_box(self.map.last_key_value().map(|(_, entry)| entry.is_live_at(0)));
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + tree_bytes::<(K, Expiring<V>)>(self.map.len())
            + collection_bytes(self.map.len(), self.map.keys())
            + collection_bytes(self.map.len(), self.map.values())
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        self.map.retain(|_, entry| entry.is_live_at(now));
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
        self.contents.map.get(key).filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| &entry.0)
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
        let old = self.contents.map.insert(key, self.lease.grant(value));
        old.filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| entry.0)
    }

    /// The value for `key` to change in place, made by `make` if there is none. It counts as written.
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        self.lease.renew(match self.contents.map.entry(key) {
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
        self.contents.map.remove(key).filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| entry.0)
    }

    /// The entries, in order of their keys.
    #[doc(alias = "entries")]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.range(..)
    }

    /// The entries whose keys are in a range, as [`BTreeMap::range`] gives them.
    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let live = self.contents.map.range(keys).filter(|(_, entry)| entry.is_live_at(self.lease.now));
        live.map(|(key, entry)| (key, &entry.0))
    }

    /// The number of entries. With a time to live, it looks at each.
    pub fn len(&self) -> usize {
        if self.lease.now == EpochMillis::MIN { self.contents.map.len() } else { self.iter().count() }
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Removes the entries for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.contents.map.retain(|key, entry| entry.is_live_at(self.lease.now) && keep(key, &entry.0));
    }

    /// Removes all entries.
    pub fn clear(&mut self) {
        self.contents.map.clear();
    }
}
