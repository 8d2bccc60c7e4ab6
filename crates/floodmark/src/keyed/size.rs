//! About how much memory the values of all keys point to.
//!
//! A program changes its values in place, so their size is known only by weighing them, which costs as much as they are
//! large. A few keys are weighed after each call. Light ones are picked evenly and stand for all. A heavy one would
//! seldom be picked, but it has grown by many records, so the keys of some records are weighed too, and each heavy key
//! counts for itself.

use std::time::Instant;

use hashbrown::HashMap;

use super::table::Slot;

const HEAVY_BYTES: usize = 64 << 10;
/// A table of so few slots is weighed whole.
const FEW_SLOTS: usize = 32;
const RECORDS_PER_SAMPLE: usize = 128;
/// The mean is over about this many of the latest samples.
const REMEMBERED_SAMPLES: usize = 512;
/// A heavy key is weighed again after so many times as long as that took.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub(super) struct SizeEstimate {
    samples: usize,
    sampled_bytes: usize,
    /// Each one's bytes, and when it may be weighed again.
    heavy: HashMap<Slot, (usize, Instant)>,
    heavy_bytes: usize,
    /// Where in the table the last sample was, as a fraction of 2⁶⁴.
    place: u64,
}

impl SizeEstimate {
    /// For a new table of the same kind of keys.
    pub(super) fn fresh(&self) -> Self {
        Self { samples: self.samples, sampled_bytes: self.sampled_bytes, ..Self::default() }
    }

    /// `used` has the slot of each record since the last time. `weigh` gives nothing for a slot that is free.
    pub(super) fn update(&mut self, slots: usize, used: &[Slot], weigh: impl Fn(Slot) -> Option<usize>) {
        if slots <= FEW_SLOTS {
            (self.samples, self.sampled_bytes) = (0, 0);
            return (0..slots as Slot).for_each(|slot| self.sample(slot, &weigh));
        }
        for &slot in used.iter().step_by(RECORDS_PER_SAMPLE) {
            self.weigh_if_heavy(slot, &weigh);
        }
        for _ in 0..(2 + used.len() / RECORDS_PER_SAMPLE) {
            // Steps of the golden ratio spread evenly over a table of any size.
            self.place = self.place.wrapping_add(0x9E37_79B9_7F4A_7C15);
            self.sample(((u128::from(self.place) * slots as u128) >> 64) as Slot, &weigh);
        }
        if self.samples > REMEMBERED_SAMPLES {
            (self.samples, self.sampled_bytes) =
                (self.samples / 2, self.sampled_bytes / self.samples * (self.samples / 2));
        }
    }

    fn sample(&mut self, slot: Slot, weigh: impl Fn(Slot) -> Option<usize>) {
        if let Some(bytes) = self.weigh_if_heavy(slot, weigh) {
            self.samples += 1;
            self.sampled_bytes += bytes;
        }
    }

    /// Keeps count of a heavy key, and returns the bytes of a light one.
    fn weigh_if_heavy(&mut self, slot: Slot, weigh: impl Fn(Slot) -> Option<usize>) -> Option<usize> {
        let start = Instant::now();
        if self.heavy.get(&slot).is_some_and(|(_, next)| start < *next) {
            return None;
        }
        self.forget(slot);
        let bytes = weigh(slot)?;
        if bytes < HEAVY_BYTES {
            return Some(bytes);
        }
        self.heavy.insert(slot, (bytes, start + REST_FACTOR * start.elapsed()));
        self.heavy_bytes += bytes;
        None
    }

    #[inline]
    pub(super) fn forget(&mut self, slot: Slot) {
        if !self.heavy.is_empty() {
            self.heavy_bytes -= self.heavy.remove(&slot).map_or(0, |(bytes, _)| bytes);
        }
    }

    pub(super) fn total_bytes(&self, keys: usize) -> usize {
        keys.saturating_sub(self.heavy.len()) * self.sampled_bytes.checked_div(self.samples).unwrap_or(0)
            + self.heavy_bytes
    }
}
