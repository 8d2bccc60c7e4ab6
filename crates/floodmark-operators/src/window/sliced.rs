//! The state of TUMBLE, HOP and CUMULATE aggregates.

use floodmark_expr::RowKind;
use floodmark_state::keyed::{Slots, StateTable};
use floodmark_time::lifecycle::{Phase, cleanup_time, fire_time, phase};
use floodmark_time::{MAX_WATERMARK, MIN_WATERMARK};

use smallvec::SmallVec;

use super::Window;
use super::cells::Cells;
use super::merged::MergedWindows;
use super::operator::{Part, Placement, WindowState};
use super::results::{Cause, Results, SCRATCH_SLOTS};
use super::slice::{NO_CELL, Slice, extend_with_cells};
use super::slicing::Slicing;
use crate::accumulators::Step;
use crate::common::encoding::EncodedRows;

/// A window with no more keys than this gives them in order, for people to read.
const MAX_SORTED_KEYS: usize = 256;

pub(super) struct Sliced {
    slicing: Slicing,
    lateness_ms: i64,
    /// The order in which the slices of a window are merged.
    latest_first: bool,
    cells: Cells,
    /// Only where windows share slices, and the order of rows does not matter.
    merged: Option<MergedWindows>,
    /// Windows up to this watermark have fired.
    fired_through: i64,
    /// No watermark below this fires or removes anything, as long as there are `known_slices` slices.
    due: i64,
    known_slices: usize,
    /// By the slot of a key: where its slices are being merged. It is all `NO_CELL` between windows.
    merged_slots: Vec<u32>,
    /// Where to go on with a window that has fired in part.
    next_key: usize,
}

impl Sliced {
    pub(super) fn new(slicing: Slicing, lateness_ms: i64, latest_first: bool, ignores_order: bool) -> Self {
        Self {
            slicing,
            lateness_ms,
            latest_first,
            cells: Cells::new(slicing.slice_ms),
            merged: (ignores_order && !slicing.is_tumbling()).then(MergedWindows::default),
            fired_through: MIN_WATERMARK,
            due: MAX_WATERMARK,
            known_slices: 0,
            merged_slots: Vec::new(),
            next_key: 0,
        }
    }

    /// The slices of a cumulative window that has fired are only ever needed together again.
    fn compacts(&self) -> bool {
        self.slicing.is_cumulative && self.lateness_ms == 0
    }

    #[cold]
    fn place_carefully(&mut self, key: u32, time: i64, watermark: i64, slots: &mut Slots) -> Placement {
        let (first, last_end) = (self.slicing.window_after(time), self.slicing.last_end(time));
        if last_end <= time {
            return Placement::NoWindow;
        }
        if phase(last_end, self.lateness_ms, watermark) == Phase::Closed {
            return Placement::Late;
        }
        let first_phase = phase(first.end, self.lateness_ms, watermark);
        let in_compacted = self.compacts() && first_phase == Phase::Closed;
        let slot =
            self.cells.slot(self.slicing.slice(if in_compacted { first.start } else { time }), key, slots);
        match first_phase {
            Phase::Open => Placement::OnTime(slot),
            Phase::Lingering => Placement::LateAccepted(slot),
            Phase::Closed => Placement::PartlyLate(slot),
        }
    }

    /// The first window with any rows that has not fired at this watermark.
    fn first_unfired(&self, watermark: i64) -> Option<Window> {
        self.first_unfired_with(watermark, |start| Some(self.cells.slices_after(start).next()?.0))
    }

    /// The same among some slices. `first_end_after` gives the end of the first of them that ends after a time.
    fn first_unfired_with(
        &self,
        watermark: i64,
        first_end_after: impl FnOnce(i64) -> Option<i64>,
    ) -> Option<Window> {
        let next = self.slicing.window_after(watermark.checked_add(1).filter(|&time| time < MAX_WATERMARK)?);
        let slice = first_end_after(next.start)?;
        Some(if slice <= next.end { next } else { self.slicing.window_after(slice - 1) })
    }

    fn cleanup_time(&self, slice: i64) -> i64 {
        cleanup_time(self.slicing.last_end(slice - 1), self.lateness_ms)
    }

    /// The slots of a key's slices in a window, in the order in which they are merged.
    fn cells_of(&self, key: u32, window: Window) -> SmallVec<[u32; 8]> {
        in_merge_order(&self.cells, window, self.latest_first).filter_map(|slice| slice.get(key)).collect()
    }

    fn remove_closed(&mut self, watermark: i64, results: &mut Results) {
        if let Some(merged) = &mut self.merged {
            merged.remove_closed(self.lateness_ms, watermark, results);
        }
        while let Some(end) = self.cells.first_slice().filter(|&end| self.cleanup_time(end) <= watermark) {
            self.cells.remove_slice(end).into_iter().for_each(|(_, slot)| results.release(slot));
        }
    }

    /// Merges the slices of a window into its first.
    fn compact(&mut self, window: Window, results: &mut Results) {
        let first = self.slicing.slice(window.start);
        let later: Vec<_> =
            self.cells.slices_of(window).map(|(end, _)| end).filter(|&end| end > first).collect();
        for end in later {
            for (key, from) in self.cells.remove_slice(end) {
                let into = self.cells.slot(first, key, &mut results.slots);
                results.steps.push(Step::Merge { from, into });
                results.release(from);
            }
        }
    }

    /// Each key of a window with a new slot that holds all its slices.
    fn merge_slices(&mut self, window: Window, results: &mut Results) -> Vec<(u32, u32)> {
        let mut merged = Vec::new();
        self.merged_slots.resize(self.cells.keys().slot_count(), NO_CELL);
        for slice in in_merge_order(&self.cells, window, self.latest_first) {
            for (key, from) in slice.cells() {
                let into = &mut self.merged_slots[key as usize];
                if *into == NO_CELL {
                    *into = results.slots.acquire();
                    merged.push((key, *into));
                }
                results.steps.push(Step::Merge { from, into: *into });
            }
        }
        merged.iter().for_each(|&(key, _)| self.merged_slots[key as usize] = NO_CELL);
        merged
    }

    /// Emits a whole window.
    fn fire(&mut self, window: Window, cause: Cause, results: &mut Results) {
        let is_merged = self.cells.slices_of(window).nth(1).is_some();
        let mut cells = match is_merged {
            true => self.merge_slices(window, results),
            false => self.cells.slices_of(window).flat_map(|(_, slice)| slice.cells()).collect(),
        };
        let keys = self.cells.keys();
        if cells.len() <= MAX_SORTED_KEYS {
            cells.sort_unstable_by_key(|&(key, _)| keys.key(key));
        }
        cells.iter().for_each(|&(key, slot)| results.emit(keys.key(key), window, slot, cause));
        if is_merged {
            cells.into_iter().for_each(|(_, slot)| results.release(slot));
        }
    }

    /// Emits the next keys of a window of dense slices, few enough for their steps to stay in the cache.
    /// It tells whether there are more.
    fn fire_some(&mut self, window: Window, cause: Cause, results: &mut Results) -> bool {
        let (keys, first) = (self.cells.keys(), self.next_key);
        let end = keys.slot_count().min(first + SCRATCH_SLOTS);
        // Each key's slices are merged in a scratch slot. `least` stays NO_CELL for a key that has none.
        let mut least = [NO_CELL; SCRATCH_SLOTS];
        for dense in in_merge_order(&self.cells, window, self.latest_first).filter_map(Slice::dense) {
            let run = &dense[first.min(dense.len())..end.min(dense.len())];
            least.iter_mut().zip(run).for_each(|(least, &slot)| *least = slot.min(*least));
            if !self.is_one_slice() {
                extend_with_cells(run, &mut results.steps, |into, from| Step::Merge { from, into });
            }
        }
        let mut cells = Vec::new();
        extend_with_cells(&least, &mut cells, |scratch, only| (scratch, only));
        for &(scratch, only) in &cells {
            let slot = if self.is_one_slice() { only } else { scratch };
            results.emit(keys.key(first as u32 + scratch), window, slot, cause);
        }
        if !self.is_one_slice() {
            results.steps.extend(cells.iter().map(|&(slot, _)| Step::Clear { slot }));
        }
        self.next_key = if end < keys.slot_count() { end } else { 0 };
        self.next_key > 0
    }

    /// Whether a window is one slice when it fires.
    fn is_one_slice(&self) -> bool {
        self.slicing.is_tumbling() || self.compacts()
    }

    /// Goes on with a window, and tells whether that was all of it.
    fn fire_or_go_on(&mut self, window: Window, cause: Cause, results: &mut Results) -> bool {
        if self.next_key == 0 {
            if self.compacts() {
                self.compact(window, results);
            }
            let slices = || self.cells.slices_of(window).map(|(_, slice)| slice);
            if slices().any(|slice| slice.dense().is_none())
                || slices().all(|slice| slice.len() <= MAX_SORTED_KEYS)
            {
                self.fire(window, cause, results);
                return true;
            }
        }
        !self.fire_some(window, cause, results)
    }
}

fn in_merge_order(cells: &Cells, window: Window, latest_first: bool) -> impl Iterator<Item = &Slice> {
    let mut slices = cells.slices_of(window).map(|(_, slice)| slice);
    std::iter::from_fn(move || if latest_first { slices.next_back() } else { slices.next() })
}

impl WindowState for Sliced {
    const FIRES_IN_ORDER: bool = true;

    type OfKey = ();

    fn fresh(&self) -> Self {
        Self::new(self.slicing, self.lateness_ms, self.latest_first, self.merged.is_some())
    }

    fn keys(&self) -> &StateTable {
        self.cells.keys()
    }

    fn keys_mut(&mut self) -> &mut StateTable {
        self.cells.keys_mut()
    }

    fn key_slots(&mut self, keys: &EncodedRows) -> Vec<u32> {
        let slots = self.cells.key_slots(keys);
        slots.iter().for_each(|&slot| self.cells.keys_mut().mark_changed(slot));
        slots
    }

    fn key_slot(&mut self, key: &[u8]) -> u32 {
        self.cells.key_slot(key)
    }

    #[inline]
    fn prefetch(&self, key: u32, time: i64) {
        self.cells.prefetch(self.slicing.slice(time), key);
    }

    #[inline(always)]
    fn place(&mut self, key: u32, time: i64, watermark: i64, _: Cause, results: &mut Results) -> Placement {
        let slice = self.slicing.slice(time);
        if fire_time(slice) > watermark && !self.slicing.has_gaps() {
            Placement::OnTime(self.cells.slot(slice, key, &mut results.slots))
        } else {
            self.place_carefully(key, time, watermark, &mut results.slots)
        }
    }

    fn windows(&self, _: u32, time: i64, windows: &mut Vec<Window>) {
        windows.extend(self.slicing.windows(time));
    }

    fn evaluate(&self, key: &[u8], window: Window, cause: Cause, results: &mut Results) {
        let Some(key_slot) = self.cells.keys().find(key) else { return };
        let (cells, into) = (self.cells_of(key_slot, window), 0);
        // A copy would cost as much as the cell has distinct values.
        if let [only] = cells[..] {
            return results.emit(key, window, only, cause);
        }
        results.steps.extend(cells.into_iter().map(|from| Step::Merge { from, into }));
        results.emit(key, window, into, cause);
        results.steps.push(Step::Clear { slot: into });
    }

    fn revise(&mut self, key: &[u8], window: Window, (kind, row): (RowKind, usize), results: &mut Results) {
        let Some((mut windows, key_slot)) =
            self.cells.keys().find(key).and_then(|slot| Some((self.merged.take()?, slot)))
        else {
            return self.evaluate(key, window, Cause::Row(row), results);
        };
        let merged = windows.get(key, window);
        if let Some(slot) = merged.slot {
            results.steps.push(Step::apply(kind, row, slot));
        } else if merged.count_merge() {
            let into = *merged.slot.insert(results.slots.acquire());
            results
                .steps
                .extend(self.cells_of(key_slot, window).into_iter().map(|from| Step::Merge { from, into }));
        }
        match merged.slot {
            Some(slot) => results.emit(key, window, slot, Cause::Row(row)),
            None => self.evaluate(key, window, Cause::Row(row), results),
        }
        self.merged = Some(windows);
    }

    #[inline]
    fn due(&self) -> i64 {
        if self.cells.slice_count() == self.known_slices { self.due } else { MIN_WATERMARK }
    }

    fn fire_next(&mut self, from: i64, to: i64, cause: Cause, results: &mut Results) -> bool {
        let next = self.first_unfired(from.max(self.fired_through));
        if let Some(window) = next.filter(|window| fire_time(window.end) <= to) {
            if self.fire_or_go_on(window, cause, results) {
                self.fired_through = fire_time(window.end);
                self.remove_closed(self.fired_through, results);
            }
            return true;
        }
        self.remove_closed(to, results);
        let cleanup = self.cells.first_slice().map(|end| self.cleanup_time(end));
        self.due = next
            .map(|window| fire_time(window.end))
            .into_iter()
            .chain(cleanup)
            .min()
            .unwrap_or(MAX_WATERMARK);
        self.known_slices = self.cells.slice_count();
        false
    }

    fn sweep(&mut self) {
        self.cells.sweep();
    }

    fn next_window(&self, watermark: i64) -> Option<(Window, usize)> {
        Some((self.first_unfired(watermark)?, self.cells.len()))
    }

    fn parts_of(&self, keys: &[u32]) -> Vec<Part> {
        let mut parts = Vec::new();
        for (end, slice) in self.cells.slices_after(i64::MIN) {
            let bounds = Window { start: end.saturating_sub(self.slicing.slice_ms), end };
            let part = |(key, slot)| Part { key, bounds, slot };
            if slice.dense().is_none() && slice.len() < keys.len() {
                parts.extend(
                    slice.cells().into_iter().filter(|(key, _)| keys.binary_search(key).is_ok()).map(part),
                );
            } else {
                parts.extend(keys.iter().filter_map(|&key| Some((key, slice.get(key)?))).map(part));
            }
        }
        parts.sort_by_key(|part| part.key);
        parts
    }

    fn due_of(&self, parts: &[Part], watermark: i64) -> i64 {
        let ends = || parts.iter().map(|part| part.bounds.end);
        let unfired = self.first_unfired_with(watermark, |start| ends().find(|end| *end > start));
        let cleanup = ends().next().map(|end| self.cleanup_time(end));
        unfired.map(|window| fire_time(window.end)).into_iter().chain(cleanup).min().unwrap_or(MAX_WATERMARK)
    }

    fn slot_of(&mut self, key: u32, part: Window, slots: &mut Slots) -> u32 {
        self.cells.slot(part.end, key, slots)
    }

    fn size_bytes(&self) -> usize {
        self.cells.size_bytes() + self.merged.as_ref().map_or(0, MergedWindows::size_bytes)
    }
}
