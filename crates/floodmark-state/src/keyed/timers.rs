//! Things to do at given times, most of them far from due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use floodmark_base::Result;
use floodmark_time::EpochMillis;
use hashbrown::HashMap;
use smallvec::SmallVec;

/// Timers within 256 ms of each other share a bucket.
const BUCKET_BITS: u32 = 8;

/// The items of one time, in the order they were set.
pub type Fired<T> = SmallVec<[T; 2]>;

/// Timers cannot be cancelled: their owner ignores the stale ones.
///
/// They wait in buckets, in no order, until one of a bucket is due. So what is kept in order stays in the
/// cache however many there are, and it is only the distinct times, since a window's timers share theirs.
pub struct Timers<T> {
    /// Each time's timers, and how many of the first ones have been saved.
    near: HashMap<EpochMillis, (Fired<T>, usize)>,
    near_times: BinaryHeap<Reverse<EpochMillis>>,
    /// The last bucket whose timers are near.
    horizon: i64,
    far: BTreeMap<i64, Bucket<T>>,
    /// It is asked for at every step of the watermark.
    next: Option<EpochMillis>,
    len: usize,
    saved: usize,
}

struct Bucket<T> {
    earliest: EpochMillis,
    timers: Vec<(EpochMillis, T)>,
    /// How many of the first ones have been saved.
    saved: usize,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        let (near, near_times, far) = Default::default();
        Self { near, near_times, horizon: i64::MIN, far, next: None, len: 0, saved: 0 }
    }
}

impl<T> Timers<T> {
    #[inline]
    pub fn set(&mut self, time: EpochMillis, item: T) {
        self.len += 1;
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
        if time >> BUCKET_BITS <= self.horizon {
            return self.set_near(time, item, false);
        }
        let bucket = self.far.entry(time >> BUCKET_BITS).or_insert(Bucket {
            earliest: time,
            timers: Vec::new(),
            saved: 0,
        });
        bucket.earliest = bucket.earliest.min(time);
        bucket.timers.push((time, item));
    }

    #[inline]
    fn set_near(&mut self, time: EpochMillis, item: T, is_saved: bool) {
        let (items, saved) = self.near.entry(time).or_default();
        *saved += usize::from(is_saved);
        if items.is_empty() {
            self.near_times.push(Reverse(time));
        }
        items.push(item);
    }

    #[inline]
    pub fn next(&self) -> Option<EpochMillis> {
        self.next
    }

    /// Removes the earliest timers, if their time is at most `now`.
    #[inline]
    pub fn pop(&mut self, now: EpochMillis) -> Option<(EpochMillis, Fired<T>)> {
        self.pop_ahead(now, |_| {})
    }

    /// As [`pop`](Self::pop). `on_near` sees the timers that will soon be due, to fetch what they need.
    pub fn pop_ahead(
        &mut self,
        now: EpochMillis,
        on_near: impl FnOnce(&[(EpochMillis, T)]),
    ) -> Option<(EpochMillis, Fired<T>)> {
        let time = self.next.filter(|&time| time <= now)?;
        if self.near.is_empty() {
            let (number, bucket) = self.far.pop_first()?;
            on_near(&bucket.timers);
            self.horizon = number;
            for (index, (time, item)) in bucket.timers.into_iter().enumerate() {
                self.set_near(time, item, index < bucket.saved);
            }
        }
        self.near_times.pop();
        let near = self.near_times.peek().map(|time| time.0);
        self.next = near.or_else(|| Some(self.far.values().next()?.earliest));
        let (items, saved) = self.near.remove(&time)?;
        self.len -= items.len();
        self.saved -= saved;
        Some((time, items))
    }

    /// All timers, roughly the earliest first. Those of one time come in the order they were set.
    pub fn iter(&self) -> impl Iterator<Item = (EpochMillis, &T)> {
        let near =
            self.near.iter().flat_map(|(&time, (items, _))| items.iter().map(move |item| (time, item)));
        near.chain(self.far.values().flat_map(|bucket| &bucket.timers).map(|(time, item)| (*time, item)))
    }

    /// Shows each timer once, to `save`, until that turns one down. Those of one time come in the order they were set.
    pub fn save_new(&mut self, mut save: impl FnMut(EpochMillis, &T) -> Result<bool>) -> Result<()> {
        for bucket in self.far.values_mut().rev() {
            if self.saved == self.len {
                return Ok(());
            }
            while let Some((time, item)) = bucket.timers.get(bucket.saved) {
                if !save(*time, item)? {
                    return Ok(());
                }
                bucket.saved += 1;
                self.saved += 1;
            }
        }
        for (time, (items, saved)) in &mut self.near {
            while let Some(item) = items.get(*saved) {
                if !save(*time, item)? {
                    return Ok(());
                }
                *saved += 1;
                self.saved += 1;
            }
        }
        Ok(())
    }

    /// How many [`save_new`](Self::save_new) has not taken.
    pub fn unsaved(&self) -> usize {
        self.len - self.saved
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn size_bytes(&self) -> usize {
        const BUCKET_BYTES: usize = 128;
        // A bucket's vector is three quarters full on average, and has room for four at least.
        let timer_bytes = size_of::<(EpochMillis, T)>();
        self.len * timer_bytes * 4 / 3 + self.far.len() * (BUCKET_BYTES + 2 * timer_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_come_out_by_time_and_then_in_the_order_they_were_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut model) = (Timers::default(), BTreeMap::<i64, Fired<i64>>::new());
        for now in -2000..3000 {
            let time = now + random.i64(-600..3000);
            timers.set(time, now);
            model.entry(time).or_default().push(now);
            assert_eq!(timers.next(), model.keys().next().copied());
            while random.bool() {
                let due = model.first_entry().filter(|first| *first.key() <= now);
                assert_eq!(timers.pop(now), due.map(|first| first.remove_entry()));
            }
        }
        assert_eq!(timers.iter().count(), timers.len());
    }
}
