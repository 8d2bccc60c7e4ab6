//! An ordered map that is small when it holds little.
//!
//! Most keys have one or two windows and timers, for which a B-tree's smallest node is ten times too large.
//! A few have millions, for which a sorted vector is too slow.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use floodmark_state::keyed::tree_bytes;
use prefetch_index::prefetch_index;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_FEW: usize = 32;

pub(crate) enum SortedMap<K, V> {
    Few(Vec<(K, V)>),
    Many(BTreeMap<K, V>),
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl<K: Ord + Copy, V> SortedMap<K, V> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first_key().is_none()
    }

    /// Roughly the memory that it takes, judged by its length and by its first and last values.
    pub(crate) fn size_bytes(&self, held_bytes: impl Fn(&V) -> usize) -> usize {
        const SAMPLED: usize = 4;
        let (len, own_bytes, sample): (_, _, smallvec::SmallVec<[_; 2 * SAMPLED]>) = match self {
            Self::Few(entries) => {
                let values = entries.iter().step_by(entries.len().div_ceil(2 * SAMPLED).max(1));
                (
                    entries.len(),
                    entries.capacity() * size_of::<(K, V)>(),
                    values.map(|entry| &entry.1).collect(),
                )
            }
            Self::Many(entries) => {
                let values = entries.values().take(SAMPLED).chain(entries.values().rev().take(SAMPLED));
                (entries.len(), tree_bytes::<(K, V)>(entries.len()), values.collect())
            }
        };
        let mut sizes: smallvec::SmallVec<[_; 2 * SAMPLED]> = sample.into_iter().map(held_bytes).collect();
        sizes.sort_unstable();
        // One large value among many must not count for all of them.
        let median = sizes.get(sizes.len() / 2).copied().unwrap_or(0);
        own_bytes + sizes.iter().sum::<usize>() + len.saturating_sub(sizes.len()) * median
    }

    #[inline]
    pub(crate) fn first_key(&self) -> Option<K> {
        match self {
            Self::Few(entries) => entries.first().map(|entry| entry.0),
            Self::Many(entries) => entries.first_key_value().map(|entry| *entry.0),
        }
    }

    /// Starts to bring a small map into the processor's cache.
    #[inline]
    pub(crate) fn touch(&self) {
        if let Self::Few(entries) = self {
            // An entry may end in the next cache line.
            let last = entries.len().saturating_sub(1);
            [0, last, last + 1].into_iter().for_each(|index| prefetch_index(entries, index));
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match self {
            Self::Few(entries) => {
                entries.iter_mut().rev().find(|entry| entry.0 == key).map(|entry| &mut entry.1)
            }
            Self::Many(entries) => entries.get_mut(&key),
        }
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        if let Self::Few(entries) = self
            && entries.len() >= MAX_FEW
        {
            *self = Self::Many(entries.drain(..).collect());
        }
        match self {
            Self::Few(entries) => {
                let index = entries.binary_search_by(|entry| entry.0.cmp(&key)).unwrap_or_else(|index| {
                    if entries.capacity() == 0 {
                        entries.reserve_exact(1);
                    }
                    entries.insert(index, (key, make()));
                    index
                });
                &mut entries[index].1
            }
            Self::Many(entries) => entries.entry(key).or_insert_with(make),
        }
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        match self {
            Self::Few(entries) => {
                let index = entries.binary_search_by(|entry| entry.0.cmp(&key)).ok()?;
                Some(entries.remove(index).1)
            }
            Self::Many(entries) => entries.remove(&key),
        }
    }

    /// The entries in `keys`, which must not be reversed, in order.
    pub(crate) fn range(&self, keys: RangeInclusive<K>) -> impl DoubleEndedIterator<Item = (K, &V)> {
        let (few, many) = match self {
            Self::Few(entries) => {
                let start = entries.partition_point(|entry| entry.0 < *keys.start());
                (&entries[start..entries.partition_point(|entry| entry.0 <= *keys.end())], None)
            }
            Self::Many(entries) => (&[][..], Some(entries.range(keys))),
        };
        let many = many.into_iter().flatten().map(|(key, value)| (*key, value));
        few.iter().map(|(key, value)| (*key, value)).chain(many)
    }
}

/// A list of pairs, whichever form it has in memory.
impl<K: Serialize, V: Serialize> Serialize for SortedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Few(entries) => serializer.collect_seq(entries),
            Self::Many(entries) => serializer.collect_seq(entries),
        }
    }
}

impl<'de, K: Ord + Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for SortedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = Vec::<(K, V)>::deserialize(deserializer)?;
        Ok(if entries.len() <= MAX_FEW {
            Self::Few(entries)
        } else {
            Self::Many(entries.into_iter().collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_b_tree_in_both_forms() {
        let mut random = fastrand::Rng::with_seed(4);
        for keys in [8, 200] {
            let (mut map, mut model) = (SortedMap::default(), BTreeMap::new());
            for step in 0..2000 {
                let key = random.u32(..keys);
                if random.u8(..3) == 0 {
                    assert_eq!(map.remove(key), model.remove(&key));
                } else {
                    assert_eq!(map.get_or_insert_with(key, || step), model.entry(key).or_insert(step));
                }
                assert_eq!(map.get_mut(key / 2), model.get_mut(&(key / 2)));
                assert_eq!(map.first_key(), model.keys().next().copied());
                assert!(
                    map.range(key / 2..=key).eq(model.range(key / 2..=key).map(|(key, value)| (*key, value)))
                );
            }
            assert_eq!(matches!(map, SortedMap::Many(_)), keys == 200);
        }
    }
}
