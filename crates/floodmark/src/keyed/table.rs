//! The keys of one worker: their state, and a queue of those that have timers.

use floodmark_state::keyed::{StateTable, Timers as Queue, compare};
use floodmark_state::{Due, Origin, StateWriter, Unsaved};
use floodmark_time::window::TimeDomain;
use floodmark_time::{EpochMillis, MAX_WATERMARK};
use serde::{Deserialize, Serialize};

use super::size::SizeEstimate;
use super::timers::DOMAINS;
use super::{KeyState, KeyedLogic, Timer, Timers};
use crate::Result;

/// The place of a key. It holds until [`KeyTable::tidy`].
pub(super) type Slot = u32;

/// The state of this many records is [prefetched](KeyTable::prefetch) together.
pub(super) const BLOCK_ROWS: usize = 32;
/// How many of the next timers are searched for the one that waits.
const SEARCHED_TIMERS: usize = 1024;
/// A queue is rebuilt when most of its items are stale, and at least so many.
const FEWEST_STALE_TIMERS: usize = 1024;

/// All that is stored of a key.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Keyed<L: KeyedLogic> {
    pub(super) key: L::Key,
    pub(super) state: L::State,
    pub(super) timers: Timers<L::Tag>,
}

pub(super) struct Entry<L: KeyedLogic> {
    /// `None` until the key's first record has its turn.
    keyed: Option<Keyed<L>>,
    /// Its place in each queue, which is at or before its earliest timer. So a timer that keeps being put
    /// off, as a session's is, touches the queue only when its old time comes.
    queued_at: [Option<EpochMillis>; 2],
}

impl<L: KeyedLogic> Default for Entry<L> {
    fn default() -> Self {
        Self { keyed: None, queued_at: [None; 2] }
    }
}

impl<L: KeyedLogic> Keyed<L> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.state.is_empty() && self.timers.is_empty()
    }

    fn held_bytes(&self) -> usize {
        // The table has the key's bytes, and the key itself is here once more.
        crate::encoding::heap_bytes(&self.key) + self.state.held_bytes() + self.timers.size_bytes()
    }

    fn due(&self) -> Due {
        let [event, processing] = DOMAINS.map(|domain| self.timers.earliest(domain).map(|timer| timer.time));
        let drained_at = processing.filter(|_| L::DRAINS_PROCESSING_TIMERS).map(|_| MAX_WATERMARK);
        Due::at(event.or(drained_at), processing)
    }
}

pub(super) struct KeyTable<L: KeyedLogic> {
    entries: StateTable<Entry<L>>,
    queues: [Queue<Slot>; 2],
    /// How many keys each queue has. Its other items are stale.
    queued: [usize; 2],
    /// Keys that may have nothing left.
    vacated: Vec<Slot>,
    size: SizeEstimate,
}

impl<L: KeyedLogic> Default for KeyTable<L> {
    fn default() -> Self {
        let (entries, queues, queued, vacated, size) = Default::default();
        Self { entries, queues, queued, vacated, size }
    }
}

impl<L: KeyedLogic> KeyTable<L> {
    /// Each of these keys must then be [opened](Self::open).
    pub(super) fn slots<'k>(&mut self, keys: impl ExactSizeIterator<Item = &'k [u8]> + Clone) -> Vec<Slot> {
        self.entries.slots(keys, |_| {})
    }

    pub(super) fn bytes(&self, slot: Slot) -> &[u8] {
        self.entries.key(slot)
    }

    /// Brings the states of the first block of slots into the processor's cache, and asks for the entries of the second.
    ///
    /// With thousands of keys, a record would wait for memory twice: for its entry, and for what that points to. In a
    /// loop that does nothing else, those waits overlap.
    #[inline(never)]
    pub(super) fn prefetch(&self, slots: &[Slot]) {
        slots.iter().skip(BLOCK_ROWS).take(BLOCK_ROWS).for_each(|&slot| self.entries.prefetch(slot));
        for &slot in slots.iter().take(BLOCK_ROWS) {
            if let Some(Keyed { state, timers, .. }) = &self.entries[slot].keyed {
                state.touch();
                timers.touch();
            }
        }
    }

    /// A key's state, which starts empty if it is new. [`settle`](Self::settle) must follow.
    #[inline(always)]
    pub(super) fn open(&mut self, slot: Slot, key: impl FnOnce() -> L::Key) -> &mut Keyed<L> {
        let new = || Keyed { key: key(), state: Default::default(), timers: Timers::default() };
        self.entries[slot].keyed.get_or_insert_with(new)
    }

    /// The same for a key that has had its turn.
    pub(super) fn get_mut(&mut self, slot: Slot) -> Option<&mut Keyed<L>> {
        self.entries[slot].keyed.as_mut()
    }

    /// Takes note of what a call has done to a key: queues its timers, or forgets it if it has nothing left.
    #[inline(always)]
    pub(super) fn settle(&mut self, slot: Slot) {
        let Some(keyed) = &mut self.entries.get_unmarked(slot).keyed else { return };
        if !keyed.timers.take_has_changed() && !keyed.state.is_empty() {
            return;
        }
        if keyed.is_empty() { self.vacated.push(slot) } else { self.enqueue(slot) }
    }

    #[inline(never)]
    fn enqueue(&mut self, slot: Slot) {
        let Entry { keyed: Some(keyed), queued_at } = self.entries.get_unmarked(slot) else { return };
        for domain in DOMAINS {
            let Some(Timer { time, .. }) = keyed.timers.earliest(domain) else { continue };
            let queued_at = &mut queued_at[domain as usize];
            if queued_at.is_none_or(|queued_at| time < queued_at) {
                self.queued[domain as usize] += usize::from(queued_at.replace(time).is_none());
                self.queues[domain as usize].set(time, slot);
            }
        }
    }

    /// No timer is earlier than this.
    #[inline]
    pub(super) fn next_due(&self, domain: TimeDomain) -> Option<EpochMillis> {
        self.queues[domain as usize].next()
    }

    /// The keys that are queued at `time`, which is the front, in order. Each must then be settled.
    pub(super) fn dequeue(&mut self, domain: TimeDomain, time: EpochMillis) -> Vec<Slot> {
        let mut slots =
            self.queues[domain as usize].pop(time).map_or_else(Vec::new, |(_, slots)| slots.into_vec());
        slots.retain(|&slot| {
            let Entry { keyed, queued_at } = self.entries.get_unmarked(slot);
            let is_queued = queued_at[domain as usize].take_if(|queued_at| *queued_at == time).is_some();
            keyed.iter_mut().filter(|_| is_queued).for_each(|keyed| keyed.timers.mark_changed());
            is_queued
        });
        self.queued[domain as usize] -= slots.len();
        slots.sort_unstable_by(|&a, &b| compare(self.entries.key(a), self.entries.key(b)));
        slots
    }

    /// An early event-time timer, and the number of keys that have any.
    pub(super) fn waiting(&self) -> Option<(Timer<L::Tag>, usize)> {
        let domain = TimeDomain::EventTime;
        let front = self.queues[domain as usize].iter().take(SEARCHED_TIMERS);
        let timers =
            front.filter_map(|(_, &slot)| self.entries[slot].keyed.as_ref()?.timers.earliest(domain));
        Some((timers.min_by_key(|timer| timer.time)?, self.queued[domain as usize]))
    }

    /// Forgets the keys that have nothing left, and weighs a few others. `used` has the slots of the call's records.
    pub(super) fn tidy(&mut self, used: &[Slot]) {
        for slot in std::mem::take(&mut self.vacated) {
            if self.entries[slot].keyed.as_ref().is_some_and(Keyed::is_empty) {
                let Entry { queued_at, .. } = self.entries.remove(slot);
                (0..2).for_each(|domain| self.queued[domain] -= usize::from(queued_at[domain].is_some()));
                self.size.forget(slot);
            }
        }
        for domain in 0..2 {
            let (queue, queued) = (&mut self.queues[domain], self.queued[domain]);
            if queue.len() > if queued == 0 { 0 } else { 2 * queued + FEWEST_STALE_TIMERS } {
                for (time, &slot) in std::mem::take(queue).iter() {
                    if self.entries[slot].queued_at[domain] == Some(time) {
                        queue.set(time, slot);
                    }
                }
            }
        }
        self.weigh(used);
    }

    /// Brings its size up to date, after these slots have been used.
    pub(super) fn weigh(&mut self, used: &[Slot]) {
        let weigh = |slot: Slot| self.entries[slot].keyed.as_ref().map(Keyed::held_bytes);
        self.size.update(self.entries.slot_count(), used, weigh);
    }

    /// Adds a key from disk, and returns its slot unless it is there already.
    pub(super) fn load(&mut self, bytes: &[u8], keyed: Keyed<L>, origin: Origin) -> Option<Slot> {
        let slot = self.entries.slot(bytes);
        if self.entries[slot].keyed.replace(keyed).is_some() {
            return None;
        }
        self.enqueue(slot);
        self.entries.mark_loaded(slot, origin);
        Some(slot)
    }

    pub(super) fn save(
        &mut self,
        writer: &mut StateWriter,
        mut write: impl FnMut(&Keyed<L>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let pager = writer.pager();
        self.entries.save(writer, |_, key, entry, out| {
            let Some(keyed) = &mut entry.keyed else { return Ok(Due::NEVER) };
            for part in keyed.state.paged_parts() {
                part.page_out(pager.as_ref().map(|pager| pager.for_key(key)).as_ref())?;
            }
            write(keyed, out).map(|()| keyed.due())
        })
    }

    pub(super) fn unsaved(&self) -> Unsaved {
        self.entries.unsaved()
    }

    pub(super) fn clear(&mut self) {
        *self = Self { size: self.size.fresh(), ..Self::default() };
    }

    pub(super) fn size_bytes(&self) -> usize {
        let queues: usize = self.queues.iter().map(Queue::size_bytes).sum();
        self.entries.size_bytes() + queues + self.size.total_bytes(self.entries.len())
    }
}
