//! A list for each key.

use floodmark_state::paged::{PagedMap, Paging};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use super::Contents;
use super::cells::{Expiring, Lease};
use super::chunks::{Chunks, Collection, chunked_contents};
use crate::encoding::collection_bytes;
use crate::{Data, Result};

#[derive(Serialize, Deserialize)]
#[serde(bound = "T: Data")]
pub(super) struct List<T> {
    /// What comes after the chunks.
    list: Vec<Expiring<T>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chunks: Option<Box<Chunks<(), Vec<Expiring<T>>>>>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { list: Vec::new(), chunks: None }
    }
}

impl<T: Data> Contents for List<T> {
    chunked_contents!(list);
}

impl<T: Data> Collection<()> for Vec<Expiring<T>> {
    fn len(&self) -> usize {
        self.len()
    }

    fn size_bytes(&self) -> usize {
        self.capacity() * size_of::<Expiring<T>>() + collection_bytes(self.len(), self.iter())
    }

    fn summary(&self) -> Option<((), EpochMillis)> {
        Some(((), self.iter().map(Expiring::expiry).max()?))
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        self.retain(|entry| entry.is_live_at(now));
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
        self.stored().filter_map(|entry| self.lease.read(entry))
    }

    /// With those that have expired.
    fn stored(&self) -> impl DoubleEndedIterator<Item = &Expiring<T>> {
        let List { list, chunks } = &*self.contents;
        chunks.iter().flat_map(|chunks| (0..chunks.count()).flat_map(|index| chunks.get(index))).chain(list)
    }

    /// The number of values. With a time to live, it looks at each.
    pub fn len(&self) -> usize {
        if self.lease.now != EpochMillis::MIN {
            return self.stored().filter(|entry| entry.is_live_at(self.lease.now)).count();
        }
        self.contents.list.len() + self.contents.chunks.as_ref().map_or(0, |chunks| chunks.len())
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        !self.stored().rev().any(|entry| entry.is_live_at(self.lease.now))
    }

    /// Replaces all values.
    pub fn update(&mut self, values: impl IntoIterator<Item = T>) {
        self.clear();
        self.extend(values);
    }

    /// Removes the values for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut keep = |entry: &Expiring<T>| entry.is_live_at(self.lease.now) && keep(&entry.0);
        self.contents.chunks.iter_mut().for_each(|chunks| chunks.change_each(|list| list.retain(&mut keep)));
        self.contents.list.retain(keep);
    }

    /// Removes all values and returns them.
    pub fn take(&mut self) -> Vec<T> {
        let mut values = Vec::with_capacity(self.contents.list.len());
        let mut take = |list: &mut Vec<Expiring<T>>| {
            values
                .extend(list.drain(..).filter(|entry| entry.is_live_at(self.lease.now)).map(|entry| entry.0));
        };
        self.contents.chunks.take().iter_mut().for_each(|chunks| chunks.change_each(&mut take));
        take(&mut self.contents.list);
        values
    }

    /// Removes all values.
    pub fn clear(&mut self) {
        self.contents.list.clear();
        self.contents.chunks = None;
    }
}

impl<T: Data> Extend<T> for ListState<'_, T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.add(value));
    }
}
