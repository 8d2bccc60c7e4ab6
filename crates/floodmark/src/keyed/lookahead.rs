//! Finds the keys of several rows before it is their turn.
//!
//! With thousands of keys, a row waits for memory three times: for its slot, its entry and its state. In a
//! tight loop over many rows the processor overlaps those waits, and the rows then find everything in its
//! cache.

use std::ops::Range;

use super::KeyedLogic;
use super::table::{KeyBytes, KeyTable, Slot};
use crate::Result;
use crate::data::Stamped;
use crate::encoding::encode_key;
use crate::exchange::KeySelector;

/// Enough to keep the memory busy, and few enough for what they touch to stay in the first cache.
const ROWS: usize = 64;

pub(super) struct Lookahead<L: KeyedLogic> {
    key_selector: KeySelector<L::Key, L::Input>,
    /// The coming rows' keys, the next one last.
    keys: Vec<L::Key>,
    /// The same encoded, in order, and where each starts and ends.
    bytes: Vec<u8>,
    bounds: [usize; ROWS + 1],
    hashes: [u64; ROWS],
    likely_slots: [Option<Slot>; ROWS],
    /// Those of them that have not had their turn.
    coming: Range<usize>,
}

impl<L: KeyedLogic> Lookahead<L> {
    pub(super) fn new(key_selector: KeySelector<L::Key, L::Input>) -> Self {
        let (bounds, hashes, likely_slots) = ([0; _], [0; _], [None; _]);
        Self { key_selector, keys: Vec::new(), bytes: Vec::new(), bounds, hashes, likely_slots, coming: 0..0 }
    }

    /// The key of the first of `rows`, which must be those that follow the last call's first.
    #[inline(always)]
    pub(super) fn next_key(
        &mut self,
        rows: &[Stamped<L::Input>],
        table: &KeyTable<L>,
    ) -> Result<Option<(L::Key, KeyBytes<'_>)>> {
        if self.coming.is_empty() {
            self.fill(rows, table)?;
        }
        let Some((row, key)) = self.coming.next().zip(self.keys.pop()) else { return Ok(None) };
        let bytes = &self.bytes[self.bounds[row]..self.bounds[row + 1]];
        Ok(Some((key, KeyBytes { bytes, hash: self.hashes[row], likely_slot: self.likely_slots[row] })))
    }

    #[inline(never)]
    fn fill(&mut self, rows: &[Stamped<L::Input>], table: &KeyTable<L>) -> Result<()> {
        let rows = &rows[..rows.len().min(ROWS)];
        self.bytes.clear();
        self.keys.clear();
        self.keys.extend(rows.iter().rev().map(|Stamped(record, _)| (self.key_selector)(record)));
        for (key, end) in self.keys.iter().rev().zip(&mut self.bounds[1..]) {
            encode_key(key, &mut self.bytes)?;
            *end = self.bytes.len();
        }
        // Hashing bytes that were stored an instant ago would stall, so it has a loop of its own.
        for row in 0..rows.len() {
            self.hashes[row] = table.hashed(&self.bytes[self.bounds[row]..self.bounds[row + 1]]).hash;
            self.likely_slots[row] = table.likely_slot(self.hashes[row]);
        }
        self.likely_slots[..rows.len()].iter().flatten().for_each(|&slot| table.touch(slot));
        self.coming = 0..rows.len();
        Ok(())
    }
}
