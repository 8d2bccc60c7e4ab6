//! The keys of one worker: their state, and a queue of those that have timers.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};

use floodmark_state::keyed::is_same;
use floodmark_time::EpochMillis;
use floodmark_time::window::TimeDomain;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::timers::DOMAINS;
use super::{KeyState, KeyedLogic, Timer, Timers};

/// The place of a key. It holds until [`KeyTable::tidy`].
pub(super) type Slot = u32;

/// How many keys [`KeyTable::tidy`] weighs.
const WEIGHED_PER_CALL: usize = 64;
/// A table smaller than this is not worth shrinking.
const MIN_SHRINKABLE_SLOTS: usize = 1024;

/// An encoded key with its hash, which holds until [`KeyTable::tidy`].
#[derive(Clone, Copy)]
pub(super) struct KeyBytes<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) hash: u64,
    /// Where the key was a little while ago, or another with much the same hash.
    pub(super) likely_slot: Option<Slot>,
}

/// All that a checkpoint keeps of a key.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Keyed<L: KeyedLogic> {
    pub(super) key: L::Key,
    pub(super) state: L::State,
    pub(super) timers: Timers<L::Tag>,
}

pub(super) struct Entry<L: KeyedLogic> {
    pub(super) bytes: SmallVec<[u8; 16]>,
    pub(super) keyed: Keyed<L>,
    /// Its place in each queue, which is at or before its earliest timer. So a timer that keeps being put
    /// off, as a session's is, touches the queue only when its old time comes.
    queued_at: [Option<EpochMillis>; 2],
    /// As last weighed.
    held_bytes: usize,
}

pub(super) struct KeyTable<L: KeyedLogic> {
    hasher: RandomState,
    index: HashTable<Slot>,
    entries: Vec<Option<Entry<L>>>,
    free_slots: Vec<Slot>,
    queues: [BTreeSet<(EpochMillis, Slot)>; 2],
    /// The front of each queue, which every step of the watermark asks for.
    next_due: [Option<EpochMillis>; 2],
    held_bytes: usize,
    next_to_weigh: usize,
}

impl<L: KeyedLogic> Default for KeyTable<L> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            index: HashTable::new(),
            entries: Vec::new(),
            free_slots: Vec::new(),
            queues: Default::default(),
            next_due: [None; 2],
            held_bytes: 0,
            next_to_weigh: 0,
        }
    }
}

#[inline]
fn hash(hasher: &RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

#[inline]
fn bytes_at<L: KeyedLogic>(entries: &[Option<Entry<L>>], slot: Slot) -> &[u8] {
    entries[slot as usize].as_ref().map_or(&[], |entry| &entry.bytes)
}

impl<L: KeyedLogic> KeyTable<L> {
    #[inline]
    pub(super) fn hashed<'a>(&self, bytes: &'a [u8]) -> KeyBytes<'a> {
        KeyBytes { bytes, hash: hash(&self.hasher, bytes), likely_slot: None }
    }

    #[inline]
    pub(super) fn find(&self, key: KeyBytes<'_>) -> Option<Slot> {
        let holds_key = |&slot: &Slot| {
            self.entries[slot as usize].as_ref().is_some_and(|entry| is_same(&entry.bytes, key.bytes))
        };
        key.likely_slot.filter(holds_key).or_else(|| self.index.find(key.hash, holds_key).copied())
    }

    /// The slot of a key, which starts empty if it is new. [`settle`](Self::settle) must follow.
    #[inline(always)]
    pub(super) fn find_or_insert(&mut self, bytes: KeyBytes<'_>, key: L::Key) -> Slot {
        self.find(bytes).unwrap_or_else(|| {
            self.insert(bytes, Keyed { key, state: Default::default(), timers: Timers::default() })
        })
    }

    /// Where a key with this hash most likely is, without a look at the entry.
    #[inline]
    pub(super) fn likely_slot(&self, hash: u64) -> Option<Slot> {
        self.index.find(hash, |_| true).copied()
    }

    /// Brings an entry into the processor's cache.
    #[inline]
    pub(super) fn touch(&self, slot: Slot) {
        if let Some(Entry { bytes, keyed, .. }) = &self.entries[slot as usize] {
            std::hint::black_box((bytes.first().copied(), keyed.timers.has_changed()));
            keyed.state.touch();
        }
    }

    /// Adds a key that is not there. [`settle`](Self::settle) must follow.
    #[inline(never)]
    pub(super) fn insert(&mut self, key: KeyBytes<'_>, keyed: Keyed<L>) -> Slot {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.entries.push(None);
            (self.entries.len() - 1) as Slot
        });
        let entry =
            Entry { bytes: SmallVec::from_slice(key.bytes), keyed, queued_at: [None; 2], held_bytes: 0 };
        self.entries[slot as usize] = Some(entry);
        let rehash = |&slot: &Slot| hash(&self.hasher, bytes_at(&self.entries, slot));
        self.index.insert_unique(key.hash, slot, rehash);
        slot
    }

    #[inline]
    pub(super) fn get_mut(&mut self, slot: Slot) -> Option<&mut Entry<L>> {
        self.entries[slot as usize].as_mut()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry<L>> {
        self.entries.iter().flatten()
    }

    /// Takes note of what a call has done to a key: queues its timers, or forgets it if it has nothing left.
    #[inline(always)]
    pub(super) fn settle(&mut self, slot: Slot) {
        let Some(Entry { keyed, .. }) = self.get_mut(slot) else { return };
        if !keyed.timers.take_has_changed() && !keyed.state.is_empty() {
            return;
        }
        if keyed.state.is_empty() && keyed.timers.is_empty() { self.remove(slot) } else { self.enqueue(slot) }
    }

    #[inline(never)]
    fn enqueue(&mut self, slot: Slot) {
        let Some(entry) = &mut self.entries[slot as usize] else { return };
        for domain in DOMAINS {
            let Some(Timer { time, .. }) = entry.keyed.timers.earliest(domain) else { continue };
            let (queue, queued_at) =
                (&mut self.queues[domain as usize], &mut entry.queued_at[domain as usize]);
            if queued_at.is_none_or(|queued_at| time < queued_at) {
                if let Some(old) = queued_at.replace(time) {
                    queue.remove(&(old, slot));
                }
                queue.insert((time, slot));
                let next_due = &mut self.next_due[domain as usize];
                *next_due = Some(next_due.map_or(time, |due| due.min(time)));
            }
        }
    }

    #[inline(never)]
    fn remove(&mut self, slot: Slot) {
        let Some(entry) = self.entries[slot as usize].take() else { return };
        if let Ok(found) = self.index.find_entry(hash(&self.hasher, &entry.bytes), |&other| other == slot) {
            found.remove();
        }
        for ((queue, next_due), queued_at) in
            self.queues.iter_mut().zip(&mut self.next_due).zip(entry.queued_at)
        {
            if let Some(time) = queued_at {
                queue.remove(&(time, slot));
                *next_due = queue.first().map(|first| first.0);
            }
        }
        self.held_bytes -= entry.held_bytes;
        self.free_slots.push(slot);
    }

    /// No timer is earlier than this.
    #[inline]
    pub(super) fn next_due(&self, domain: TimeDomain) -> Option<EpochMillis> {
        self.next_due[domain as usize]
    }

    /// Takes the keys that are queued at `time`, which is the front, in order. Each must then be settled.
    pub(super) fn dequeue(&mut self, domain: TimeDomain, time: EpochMillis, slots: &mut Vec<Slot>) {
        let queue = &mut self.queues[domain as usize];
        while queue.first().is_some_and(|first| first.0 == time) {
            slots.extend(queue.pop_first().map(|first| first.1));
        }
        self.next_due[domain as usize] = queue.first().map(|first| first.0);
        for &slot in slots.iter() {
            if let Some(entry) = self.get_mut(slot) {
                entry.queued_at[domain as usize] = None;
                entry.keyed.timers.mark_changed();
            }
        }
        slots.sort_unstable_by_key(|&slot| bytes_at(&self.entries, slot));
    }

    /// An early event-time timer, and the number of keys that have any.
    pub(super) fn waiting(&self) -> Option<(Timer<L::Tag>, usize)> {
        let queue = &self.queues[TimeDomain::EventTime as usize];
        let front = queue.iter().take(WEIGHED_PER_CALL).flat_map(|&(_, slot)| &self.entries[slot as usize]);
        let timers = front.filter_map(|entry| entry.keyed.timers.earliest(TimeDomain::EventTime));
        Some((timers.min_by_key(|timer| timer.time)?, queue.len()))
    }

    pub(super) fn size_bytes(&self) -> usize {
        let queued: usize = self.queues.iter().map(BTreeSet::len).sum();
        self.index.len() * size_of::<(Entry<L>, Slot)>()
            + queued * size_of::<(EpochMillis, Slot)>()
            + self.held_bytes
    }

    /// Gives back the room of keys that are gone, and weighs the next few that are not.
    pub(super) fn tidy(&mut self) {
        if self.entries.len() >= MIN_SHRINKABLE_SLOTS.max(4 * self.index.len()) {
            for entry in std::mem::take(self).entries.into_iter().flatten() {
                let slot = self.insert(self.hashed(&entry.bytes), entry.keyed);
                self.enqueue(slot);
            }
        }
        for _ in 0..WEIGHED_PER_CALL.min(self.entries.len()) {
            self.next_to_weigh = (self.next_to_weigh + 1) % self.entries.len();
            if let Some(Entry { keyed, held_bytes, .. }) = &mut self.entries[self.next_to_weigh] {
                self.held_bytes -= *held_bytes;
                *held_bytes = keyed.state.held_bytes() + keyed.timers.size_bytes();
                self.held_bytes += *held_bytes;
            }
        }
    }
}
