//! The accumulator slot of each key in each slice.

use std::collections::BTreeMap;

use floodmark_state::keyed::{Slots, StateTable};
use prefetch_index::prefetch_index;

use super::Window;
use super::slice::Slice;
use crate::common::encoding::EncodedRows;

/// How many neighbouring slices are found without a search.
const RECENT_SLICES: usize = 8;

/// A *cell* is one key's part of one slice.
pub(super) struct Cells {
    keys: StateTable,
    /// By the slot of a key.
    cell_counts: Vec<u32>,
    /// Keys that may have no cells.
    vacated: Vec<u32>,
    /// Each slice's place in `slices`, by its end.
    order: BTreeMap<i64, u32>,
    slices: Vec<Slice>,
    places: Slots,
    recent: [Option<(i64, u32)>; RECENT_SLICES],
    /// Shifted by this, the ends of neighbouring slices differ in their lowest bits.
    shift: u32,
    /// The next new slice is expected to get as many cells as the last one that was removed had.
    expected_cells: usize,
    len: usize,
}

impl Cells {
    pub(super) fn new(slice_ms: i64) -> Self {
        let (keys, cell_counts, vacated, order, slices, places, recent) = Default::default();
        let shift = slice_ms.trailing_zeros();
        Self { keys, cell_counts, vacated, order, slices, places, recent, shift, expected_cells: 0, len: 0 }
    }

    pub(super) fn keys(&self) -> &StateTable {
        &self.keys
    }

    pub(super) fn keys_mut(&mut self) -> &mut StateTable {
        &mut self.keys
    }

    /// The slot of each key, which lasts at least until the next [`sweep`](Self::sweep).
    pub(super) fn key_slots(&mut self, keys: &EncodedRows) -> Vec<u32> {
        let slots = self.keys.slots(keys.iter(), |new| self.vacated.push(new));
        self.cell_counts.resize(self.keys.slot_count(), 0);
        slots
    }

    /// The same for one key.
    pub(super) fn key_slot(&mut self, key: &[u8]) -> u32 {
        let slot = self.keys.slot(key);
        self.cell_counts.resize(self.keys.slot_count(), 0);
        slot
    }

    /// Forgets the keys that have no cells.
    pub(super) fn sweep(&mut self) {
        self.vacated.retain(|&slot| self.cell_counts[slot as usize] == 0);
        self.keys.remove_all(self.vacated.drain(..));
    }

    #[inline]
    fn recent_index(&self, end: i64) -> usize {
        (end >> self.shift) as usize % RECENT_SLICES
    }

    /// Starts to fetch what [`slot`](Self::slot) will need.
    #[inline]
    pub(super) fn prefetch(&self, end: i64, key: u32) {
        prefetch_index(&self.cell_counts, key as usize);
        if let Some(slice) =
            self.recent[self.recent_index(end)].and_then(|(_, place)| self.slices.get(place as usize))
        {
            slice.prefetch(key);
        }
    }

    /// The accumulator slot of a cell, which it takes from `slots` if it is new.
    #[inline(always)]
    pub(super) fn slot(&mut self, end: i64, key: u32, slots: &mut Slots) -> u32 {
        let place = match self.recent[self.recent_index(end)] {
            Some((recent_end, place)) if recent_end == end => place,
            _ => self.find_or_add_slice(end),
        };
        let slice = &mut self.slices[place as usize];
        slice.get(key).unwrap_or_else(|| {
            let slot = slots.acquire();
            slice.insert(key, slot, self.cell_counts.len());
            self.cell_counts[key as usize] += 1;
            self.len += 1;
            slot
        })
    }

    #[cold]
    fn find_or_add_slice(&mut self, end: i64) -> u32 {
        let place = *self.order.entry(end).or_insert_with(|| {
            let place = self.places.acquire();
            self.slices.resize_with(self.slices.len().max(place as usize + 1), Slice::default);
            self.slices[place as usize] = Slice::expecting(std::mem::take(&mut self.expected_cells));
            place
        });
        self.recent[self.recent_index(end)] = Some((end, place));
        place
    }

    /// The slices that end after `time`, in order.
    pub(super) fn slices_after(&self, time: i64) -> impl Iterator<Item = (i64, &Slice)> {
        self.order.range(time.saturating_add(1)..).map(|(&end, &place)| (end, &self.slices[place as usize]))
    }

    /// The slices of a window, in order.
    pub(super) fn slices_of(&self, window: Window) -> impl DoubleEndedIterator<Item = (i64, &Slice)> {
        let ends = window.start.saturating_add(1)..=window.end;
        self.order.range(ends).map(|(&end, &place)| (end, &self.slices[place as usize]))
    }

    pub(super) fn first_slice(&self) -> Option<i64> {
        self.order.keys().next().copied()
    }

    pub(super) fn slice_count(&self) -> usize {
        self.order.len()
    }

    /// Takes a slice out, and returns its cells. Their accumulator slots are the caller's to release.
    pub(super) fn remove_slice(&mut self, end: i64) -> Vec<(u32, u32)> {
        let Some(place) = self.order.remove(&end) else { return Vec::new() };
        let slice = std::mem::take(&mut self.slices[place as usize]).cells();
        self.places.release(place);
        self.recent[self.recent_index(end)] = None;
        self.expected_cells = slice.len();
        self.len -= slice.len();
        for &(key, _) in &slice {
            self.keys.mark_changed(key);
            self.cell_counts[key as usize] -= 1;
            if self.cell_counts[key as usize] == 0 {
                self.vacated.push(key);
            }
        }
        slice
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn size_bytes(&self) -> usize {
        const CELL_BYTES: usize = 16;
        const SLICE_BYTES: usize = 128;
        self.keys.size_bytes() + self.len * CELL_BYTES + self.order.len() * SLICE_BYTES
    }
}
