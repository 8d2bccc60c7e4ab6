//! `table.exec.state.ttl`: which slots of state have gone unwritten for too long.

use floodmark_time::EpochMillis;

use super::Timers;
use crate::Due;

#[derive(Clone, Copy)]
struct Lifetime {
    deadline: Option<EpochMillis>,
    /// The time of the slot's timer, which is set again if it finds that the deadline has moved on. Others are stale.
    timer: EpochMillis,
}

impl Lifetime {
    const UNUSED: Self = Self { deadline: None, timer: EpochMillis::MAX };
}

/// The processing times at which slots expire. Without a time to live it holds nothing.
pub struct Lifetimes {
    ttl_ms: Option<i64>,
    slots: Vec<Lifetime>,
    timers: Timers<u32>,
}

impl Lifetimes {
    pub fn new(ttl_ms: Option<i64>) -> Self {
        Self { ttl_ms, slots: Vec::new(), timers: Timers::default() }
    }

    /// The same time to live, with no slots.
    pub fn fresh(&self) -> Self {
        Self::new(self.ttl_ms)
    }

    pub fn is_enabled(&self) -> bool {
        self.ttl_ms.is_some()
    }

    /// The slot was written.
    #[inline]
    pub fn touch(&mut self, slot: u32, now: EpochMillis) {
        let Some(ttl_ms) = self.ttl_ms else { return };
        if self.slots.len() <= slot as usize {
            self.slots.resize(slot as usize + 1, Lifetime::UNUSED);
        }
        let (lifetime, deadline) = (&mut self.slots[slot as usize], now.saturating_add(ttl_ms));
        lifetime.deadline = Some(deadline);
        // A key from disk may be older than the one that had its slot.
        if deadline < lifetime.timer {
            lifetime.timer = deadline;
            self.timers.set(deadline, slot);
        }
    }

    /// The slot is no longer in use.
    #[inline]
    pub fn forget(&mut self, slot: u32) {
        if let Some(lifetime) = self.slots.get_mut(slot as usize) {
            lifetime.deadline = None;
        }
    }

    /// When the slot was last written. Snapshots hold this, so that a restored job may have another TTL.
    pub fn touched_at(&self, slot: u32) -> Option<EpochMillis> {
        Some(self.slots.get(slot as usize)?.deadline?.saturating_sub(self.ttl_ms?))
    }

    #[inline]
    pub fn deadline(&self, slot: u32) -> Option<EpochMillis> {
        self.slots.get(slot as usize)?.deadline
    }

    /// When the key in a slot must be in memory, to expire.
    #[inline]
    pub fn due(&self, slot: u32) -> Due {
        Due::at(None, self.deadline(slot))
    }

    pub fn ttl_ms(&self) -> Option<i64> {
        self.ttl_ms
    }

    /// The memory that it takes for so many slots in use.
    pub fn size_bytes(&self, slots: usize) -> usize {
        self.ttl_ms.map_or(0, |_| slots * (size_of::<Lifetime>() + 3 * size_of::<EpochMillis>()))
    }

    /// Nothing expires before this.
    pub fn next(&self) -> Option<EpochMillis> {
        self.timers.next()
    }

    /// Forgets the slots whose time is up, and returns them.
    pub fn expired(&mut self, now: EpochMillis) -> Vec<u32> {
        let mut expired = Vec::new();
        while let Some((time, slots)) = self.timers.pop(now) {
            for slot in slots {
                let lifetime = &mut self.slots[slot as usize];
                match lifetime.deadline {
                    _ if lifetime.timer != time => {}
                    Some(deadline) if deadline > now => {
                        lifetime.timer = deadline;
                        self.timers.set(deadline, slot);
                    }
                    _ => expired.extend(std::mem::replace(lifetime, Lifetime::UNUSED).deadline.map(|_| slot)),
                }
            }
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_expires_a_ttl_after_its_last_write() {
        let mut lifetimes = Lifetimes::new(Some(10));
        (0..3).for_each(|slot| lifetimes.touch(slot, 100));
        lifetimes.touch(1, 105);
        lifetimes.forget(2);
        assert!(lifetimes.expired(109).is_empty());
        assert_eq!(lifetimes.expired(110), [0]);
        assert_eq!(lifetimes.touched_at(1), Some(105));
        assert_eq!(lifetimes.expired(115), [1]);
        assert_eq!(lifetimes.next(), None);

        lifetimes.touch(0, 200);
        lifetimes.forget(0);
        lifetimes.touch(0, 150);
        assert_eq!(lifetimes.expired(160), [0]);
        assert!(lifetimes.expired(300).is_empty());
    }
}
