//! State by key, with timers, a time to live, and snapshots.

use floodmark_base::Result;
use floodmark_time::EpochMillis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{KeyTable, Lifetimes, Timers};
use crate::StateWriter;
use crate::codec::{read, write_record};

/// What an operator's driver needs of its state.
pub trait State {
    /// The earliest timer, in the time that the operator runs on.
    fn next_timer(&self) -> Option<EpochMillis> {
        None
    }

    /// Roughly how many results wait for a timer.
    fn waiting(&self) -> usize {
        0
    }

    /// The processing time before which `expire` has nothing to do.
    fn next_expiry(&self) -> Option<EpochMillis> {
        None
    }

    /// Drops what has outlived `table.exec.state.ttl`.
    fn expire(&mut self, _now: EpochMillis) {}

    fn snapshot(&self, writer: &mut StateWriter) -> Result<()>;

    fn restore(&mut self, bytes: &[u8], now: EpochMillis) -> Result<()>;

    /// Roughly the memory taken, if an encoded row takes `row_bytes`.
    fn size_bytes(&self, row_bytes: usize) -> usize;
}

/// What one key holds. Checkpoints hold it too, so a change needs a new version in the state's name.
pub trait KeyValue: Default + Serialize + DeserializeOwned {
    /// The number of rows in it.
    fn rows(&self) -> usize;

    /// Whether it is as good as the default, so that the key can be forgotten.
    fn is_vacant(&self) -> bool {
        self.rows() == 0
    }

    /// Its time to live is over.
    fn expire(&mut self) {
        *self = Self::default();
    }
}

#[derive(Default)]
struct Entry<V> {
    value: V,
    timers: usize,
}

#[derive(Serialize, Deserialize)]
enum Record<'a, V, T> {
    Key { key: &'a [u8], touched_at: Option<EpochMillis>, value: V, attachment: &'a [u8] },
    Timer { key: &'a [u8], time: EpochMillis, item: T },
}

/// What a row takes in a collection, beyond its bytes.
const ROW_OVERHEAD_BYTES: usize = 48;

/// A `V` for each key, and timers that carry a `T`. A key goes once it is vacant and has no timer.
pub struct KeyedState<V, T = ()> {
    keys: KeyTable<Entry<V>>,
    timers: Timers<(u32, T)>,
    lifetimes: Lifetimes,
    rows: usize,
}

impl<V: KeyValue, T: Serialize + DeserializeOwned> KeyedState<V, T> {
    pub fn new(ttl_ms: Option<i64>) -> Self {
        Self {
            keys: KeyTable::default(),
            timers: Timers::default(),
            lifetimes: Lifetimes::new(ttl_ms),
            rows: 0,
        }
    }

    pub fn has_ttl(&self) -> bool {
        self.lifetimes.is_enabled()
    }

    /// The slot of a key. A new key must then get a timer or an `update`.
    #[inline]
    pub fn slot(&mut self, key: &[u8]) -> u32 {
        self.keys.slot(key)
    }

    /// Starts to fetch what [`slot`](Self::slot) will need first.
    #[inline]
    pub fn prefetch(&self, key: &[u8]) {
        self.keys.prefetch_key(key);
    }

    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.keys.key(slot)
    }

    #[inline]
    pub fn get(&self, slot: u32) -> &V {
        &self.keys[slot].value
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows of all keys.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Starts the key's time to live again.
    #[inline]
    pub fn touch(&mut self, slot: u32, now: EpochMillis) {
        self.lifetimes.touch(slot, now);
    }

    #[inline]
    pub fn set_timer(&mut self, slot: u32, time: EpochMillis, item: T) {
        self.keys[slot].timers += 1;
        self.timers.set(time, (slot, item));
    }

    /// Changes a key's value. This may free the slot, so it comes last.
    #[inline]
    pub fn update<R>(&mut self, slot: u32, change: impl FnOnce(&mut V) -> R) -> R {
        let entry = &mut self.keys[slot];
        self.rows -= entry.value.rows();
        let result = change(&mut entry.value);
        self.rows += entry.value.rows();
        if entry.timers == 0 && entry.value.is_vacant() {
            self.keys.remove(slot);
            self.lifetimes.forget(slot);
        }
        result
    }

    /// Fires the timers up to `now` in order of time. A key's timers of one time come together, in the
    /// order they were set, and its slot lasts through the call.
    pub fn fire(
        &mut self,
        now: EpochMillis,
        mut on_timers: impl FnMut(&mut Self, u32, EpochMillis, &mut [(u32, T)]) -> Result<()>,
    ) -> Result<()> {
        while let Some((time, mut due)) = self.timers.pop(now) {
            due.sort_by_key(|timer| timer.0);
            for timers in due.chunk_by_mut(|a, b| a.0 == b.0) {
                let slot = timers[0].0;
                on_timers(self, slot, time, timers)?;
                self.keys[slot].timers -= timers.len();
                self.update(slot, |_| ());
            }
        }
        Ok(())
    }

    /// [`State::expire`], returning the slots that expired.
    pub fn expire_slots(&mut self, now: EpochMillis) -> Vec<u32> {
        let slots = self.lifetimes.expired(now);
        slots.iter().for_each(|&slot| self.update(slot, V::expire));
        slots
    }

    /// [`State::snapshot`], with the bytes that `attach` writes for each slot.
    pub fn snapshot_with(
        &self,
        writer: &mut StateWriter,
        attach: impl Fn(u32, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut attachment = Vec::new();
        for (slot, key, Entry { value, .. }) in self.keys.iter() {
            attachment.clear();
            attach(slot, &mut attachment)?;
            let touched_at = self.lifetimes.touched_at(slot);
            let record: Record<'_, &V, &T> = Record::Key { key, touched_at, value, attachment: &attachment };
            write_record(writer, key, &record)?;
        }
        self.timers.iter().try_for_each(|(time, (slot, item))| {
            let key = self.key(*slot);
            let record: Record<'_, &V, &T> = Record::Timer { key, time, item };
            write_record(writer, key, &record)
        })
    }

    /// [`State::restore`], handing each slot's attached bytes to `take_up`.
    pub fn restore_with(
        &mut self,
        mut bytes: &[u8],
        now: EpochMillis,
        mut take_up: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            match read::<Record<'_, V, T>>(&mut bytes)? {
                Record::Key { key, touched_at, value, attachment } => {
                    let slot = self.slot(key);
                    self.touch(slot, touched_at.unwrap_or(now));
                    self.rows += value.rows();
                    self.keys[slot].value = value;
                    take_up(slot, attachment)?;
                }
                Record::Timer { key, time, item } => {
                    let slot = self.slot(key);
                    self.set_timer(slot, time, item);
                }
            }
        }
        Ok(())
    }
}

impl<V: KeyValue, T: Serialize + DeserializeOwned> State for KeyedState<V, T> {
    #[inline]
    fn next_timer(&self) -> Option<EpochMillis> {
        self.timers.next()
    }

    fn waiting(&self) -> usize {
        self.timers.len()
    }

    fn next_expiry(&self) -> Option<EpochMillis> {
        self.lifetimes.next()
    }

    fn expire(&mut self, now: EpochMillis) {
        self.expire_slots(now);
    }

    fn snapshot(&self, writer: &mut StateWriter) -> Result<()> {
        self.snapshot_with(writer, |_, _| Ok(()))
    }

    fn restore(&mut self, bytes: &[u8], now: EpochMillis) -> Result<()> {
        self.restore_with(bytes, now, |_, _| Ok(()))
    }

    fn size_bytes(&self, row_bytes: usize) -> usize {
        // A timer that carries anything carries a row.
        let in_timers = if size_of::<T>() > 0 { self.timers.len() * row_bytes } else { 0 };
        self.keys.size_bytes()
            + self.timers.size_bytes()
            + self.rows * (row_bytes + ROW_OVERHEAD_BYTES)
            + in_timers
    }
}
