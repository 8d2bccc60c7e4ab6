//! A sorted set for what one key holds. Most keys hold one item, and a hot key holds millions.

use std::collections::{BTreeSet, btree_set};
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Beyond this many items, moving them along costs more than a tree does.
const MAX_FEW: usize = 32;

/// About the memory of a B-tree of so many `T`s. A node has room for eleven, and is little over half full.
#[inline]
pub fn tree_bytes<T>(len: usize) -> usize {
    if len == 0 { 0 } else { (2 * len).max(12) * size_of::<T>() }
}

#[derive(Serialize, Deserialize)]
pub enum SmallSet<T: Ord> {
    Few(SmallVec<[T; 1]>),
    Many(BTreeSet<T>),
}

impl<T: Ord> Default for SmallSet<T> {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl<T: Ord> SmallSet<T> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Few(items) => items.len(),
            Self::Many(items) => items.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it has allocated for its items.
    #[inline]
    pub fn allocated_bytes(&self) -> usize {
        match self {
            Self::Few(items) => {
                if items.spilled() {
                    items.capacity() * size_of::<T>()
                } else {
                    0
                }
            }
            Self::Many(items) => tree_bytes::<T>(items.len()),
        }
    }

    /// Adds an item, in place of any that is equal.
    #[inline]
    pub fn insert(&mut self, item: T) {
        match self {
            Self::Few(items) if items.last().is_none_or(|last| *last < item) && items.len() < MAX_FEW => {
                items.push(item);
            }
            Self::Few(items) => match items.binary_search(&item) {
                Ok(index) => items[index] = item,
                Err(index) if items.len() < MAX_FEW => items.insert(index, item),
                Err(_) => *self = Self::Many(items.drain(..).chain([item]).collect()),
            },
            Self::Many(items) => drop(items.replace(item)),
        }
    }

    #[inline]
    pub fn take(&mut self, item: &T) -> Option<T> {
        match self {
            Self::Few(items) => items.binary_search(item).ok().map(|index| items.remove(index)),
            Self::Many(items) => items.take(item),
        }
    }

    pub fn pop_first(&mut self) -> Option<T> {
        match self {
            Self::Few(items) => (!items.is_empty()).then(|| items.remove(0)),
            Self::Many(items) => items.pop_first(),
        }
    }

    pub fn pop_last(&mut self) -> Option<T> {
        match self {
            Self::Few(items) => items.pop(),
            Self::Many(items) => items.pop_last(),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&T> {
        self.iter().next()
    }

    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.iter().next_back()
    }

    #[inline]
    pub fn iter(&self) -> Iter<'_, T> {
        match self {
            Self::Few(items) => Iter::Few(items.iter()),
            Self::Many(items) => Iter::Many(items.range(..)),
        }
    }

    /// The item at this place, reached from the nearer end.
    pub fn get(&self, index: usize) -> Option<&T> {
        let from_end = self.len().checked_sub(index)?.checked_sub(1)?;
        if index <= from_end { self.iter().nth(index) } else { self.iter().nth_back(from_end) }
    }

    /// The items that are greater than `bound`.
    #[inline]
    pub fn above(&self, bound: &T) -> Iter<'_, T> {
        match self {
            Self::Few(items) => Iter::Few(items[items.partition_point(|item| item <= bound)..].iter()),
            Self::Many(items) => Iter::Many(items.range((Bound::Excluded(bound), Bound::Unbounded))),
        }
    }

    /// The greatest item that is at most `bound`.
    pub fn floor(&self, bound: &T) -> Option<&T> {
        match self {
            Self::Few(items) => items[..items.partition_point(|item| item <= bound)].last(),
            Self::Many(items) => items.range(..=bound).next_back(),
        }
    }
}

pub enum Iter<'a, T> {
    Few(std::slice::Iter<'a, T>),
    Many(btree_set::Range<'a, T>),
}

impl<'a, T> Iterator for Iter<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        match self {
            Self::Few(items) => items.next(),
            Self::Many(items) => items.next(),
        }
    }
}

impl<T> DoubleEndedIterator for Iter<'_, T> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        match self {
            Self::Few(items) => items.next_back(),
            Self::Many(items) => items.next_back(),
        }
    }
}

/// Orders a type by a key, and ignores the rest of it.
#[macro_export]
macro_rules! order_by_key {
    ($type:ty, |$item:ident| $key:expr) => {
        impl Ord for $type {
            #[inline]
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                let [this, that] = [self, other].map(|$item| $key);
                this.cmp(&that)
            }
        }

        impl PartialOrd for $type {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $type {}
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_a_sorted_set_at_any_size() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (SmallSet::default(), BTreeSet::new());
            for _ in 0..200 {
                let item = random.u8(..100);
                match random.u8(..10) {
                    0 => assert_eq!(set.pop_first(), model.pop_first()),
                    1 => assert_eq!(set.pop_last(), model.pop_last()),
                    2 | 3 => assert_eq!(set.take(&item), model.take(&item)),
                    _ => {
                        set.insert(item);
                        model.insert(item);
                    }
                }
                assert!(set.above(&item).eq(model.range(item + 1..)));
                assert_eq!(set.get(item.into()), model.iter().nth(item.into()));
                assert_eq!(set.floor(&item), model.range(..=item).next_back());
            }
            assert!(set.iter().eq(&model));
        }
    }
}
