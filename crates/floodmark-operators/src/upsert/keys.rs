//! What an upsert keeps of each key to know its row.

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_runtime::{Output, watermark_of_position};
use floodmark_state::keyed::{Lifetimes, SmallBytes, StateTable};
use floodmark_state::{Due, Origin, StateWriter, Unsaved, Values, codec};
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use smallvec::SmallVec;

use super::Memory;
use crate::common::positions::precedes;
use crate::inspect::OnRow;

struct Kept {
    position: Box<[u8]>,
    /// Empty where only the position is kept.
    row: SmallBytes,
}

impl Kept {
    fn size_bytes(&self) -> usize {
        self.position.len() + self.row.len()
    }
}

/// The [`Memory`] of all keys.
pub(super) struct Keys {
    pub(super) memory: Memory,
    /// Each key's, the latest last.
    kept: StateTable<SmallVec<[Kept; 1]>>,
    kept_bytes: usize,
    pub(super) lifetimes: Lifetimes,
    /// The keys that have come from disk in this call with only a position.
    woken: Vec<u32>,
    /// How many keys the last sweep left, and the watermark then.
    last_sweep: (usize, EpochMillis),
}

impl Keys {
    pub(super) fn new(memory: Memory, ttl_ms: Option<i64>) -> Self {
        let (kept, lifetimes) = (StateTable::default(), Lifetimes::new(ttl_ms));
        Self { memory, kept, kept_bytes: 0, lifetimes, woken: Vec::new(), last_sweep: (0, MIN_WATERMARK) }
    }

    /// Notes a change's position, and returns whether it is the key's last so far.
    pub(super) fn is_last(&mut self, key: &[u8], position: &[u8], now: EpochMillis) -> bool {
        if position.is_empty() {
            return true;
        }
        let slot = self.kept.slot(key);
        if self.kept[slot].last().is_some_and(|last| precedes(position, &last.position)) {
            return false;
        }
        self.kept_bytes -= self.kept[slot].pop().map_or(0, |last| last.size_bytes());
        self.kept_bytes += position.len();
        self.kept[slot].push(Kept { position: position.into(), row: SmallBytes::new() });
        self.lifetimes.touch(slot, now);
        true
    }

    /// Adds or takes back a row, and returns the key's latest row after that.
    pub(super) fn apply(
        &mut self,
        key: &[u8],
        kind: RowKind,
        row: &[u8],
        position: &[u8],
        now: EpochMillis,
    ) -> Option<&[u8]> {
        let slot = self.kept.slot(key);
        let rows = &mut self.kept[slot];
        if kind.is_addition() {
            let later = rows.iter().rev().take_while(|kept| precedes(position, &kept.position)).count();
            self.kept_bytes += position.len() + row.len();
            rows.insert(
                rows.len() - later,
                Kept { position: position.into(), row: SmallBytes::from_slice(row) },
            );
        } else if let Some(index) = find_retracted(rows, row, position, self.memory) {
            self.kept_bytes -= rows.remove(index).size_bytes();
        }
        if rows.is_empty() {
            self.remove(slot);
            return None;
        }
        self.lifetimes.touch(slot, now);
        self.kept[slot].last().map(|latest| latest.row.as_slice())
    }

    fn remove(&mut self, slot: u32) {
        self.kept_bytes -= self.kept.remove(slot).iter().map(Kept::size_bytes).sum::<usize>();
        self.lifetimes.forget(slot);
    }

    /// Forgets the last positions that no change can precede any more, each time that their number has doubled.
    pub(super) fn sweep(&mut self, watermark: EpochMillis, output: &Output) {
        let (survivors, last_watermark) = self.last_sweep;
        if self.memory == Memory::LastPosition
            && self.kept.len() > 2 * survivors
            && watermark > last_watermark
        {
            let is_past = |kept: &Kept| output.watermark_at(&kept.position) < watermark;
            let past = self.kept.iter().filter(|(_, _, kept)| kept.iter().all(is_past));
            past.map(|(slot, ..)| slot).collect::<Vec<_>>().into_iter().for_each(|slot| self.remove(slot));
            self.last_sweep = (self.kept.len(), watermark);
        }
    }

    /// The same for those that have been woken for it.
    pub(super) fn sweep_woken(&mut self, watermark: EpochMillis, output: &Output) {
        for slot in std::mem::take(&mut self.woken) {
            if self.kept[slot].last().is_some_and(|kept| output.watermark_at(&kept.position) < watermark) {
                self.remove(slot);
            }
        }
    }

    pub(super) fn expire(&mut self, now: EpochMillis) {
        self.lifetimes.expired(now).into_iter().for_each(|slot| self.remove(slot));
    }

    pub(super) fn save(&mut self, writer: &mut StateWriter, with_positions: bool) -> Result<()> {
        self.kept.save(writer, |slot, key, kept, out| {
            let (rows, positions): (Vec<_>, Vec<_>) =
                kept.iter().map(|kept| (&kept.row, &kept.position)).unzip();
            codec::write(&(key, self.lifetimes.touched_at(slot), rows), out)?;
            if with_positions {
                codec::write_extension(&positions, out)?;
            }
            let last = positions.last().filter(|_| self.memory == Memory::LastPosition);
            let is_past_at = last.map(|position| watermark_of_position(position).saturating_add(1));
            Ok(Due::at(is_past_at, self.lifetimes.deadline(slot)))
        })
    }

    pub(super) fn load(&mut self, values: &Values) -> Result<()> {
        let mut bytes = values.bytes();
        while !bytes.is_empty() {
            let (key, touched_at, rows): (_, Option<EpochMillis>, Vec<&[u8]>) = codec::read(&mut bytes)?;
            let positions: Vec<&[u8]> = codec::read_extension(&mut bytes)?.unwrap_or_default();
            let touched_at = touched_at.unwrap_or(values.now);
            for (index, row) in rows.into_iter().enumerate() {
                let position = positions.get(index).copied().unwrap_or_default();
                match self.memory {
                    Memory::Rows { .. } if !row.is_empty() => {
                        _ = self.apply(key, RowKind::Insert, row, position, touched_at)
                    }
                    Memory::LastPosition => _ = self.is_last(key, position, touched_at),
                    _ => {}
                }
            }
            if let Some(slot) = self.kept.find(key) {
                self.kept.mark_loaded(slot, values.origin);
                self.woken.extend(
                    (self.memory == Memory::LastPosition && values.origin == Origin::Outdated)
                        .then_some(slot),
                );
            }
        }
        Ok(())
    }

    pub(super) fn unsaved(&self) -> Unsaved {
        self.kept.unsaved()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.kept.size_bytes() + self.kept_bytes + self.lifetimes.size_bytes(self.kept.len())
    }
}

/// The row that a retraction means. Where it has a column such as `NOW()`, no row is equal to it.
fn find_retracted(rows: &[Kept], row: &[u8], position: &[u8], memory: Memory) -> Option<usize> {
    let is_equal = |kept: &Kept| kept.row.as_slice() == row;
    let is_at = |kept: &Kept| !position.is_empty() && *kept.position == *position;
    let is_only = memory == Memory::Rows { is_unique: true } && !rows.is_empty();
    (rows.iter().position(|kept| is_at(kept) && is_equal(kept)))
        .or_else(|| rows.iter().position(is_equal))
        .or_else(|| rows.iter().position(is_at))
        .or((is_only && position.is_empty()).then_some(0))
}

pub(crate) fn list_rows(mut bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    let (_, _, rows): (&[u8], Option<EpochMillis>, Vec<&[u8]>) = codec::read(&mut bytes)?;
    rows.into_iter().for_each(|row| on_row(0, if row.is_empty() { "seen" } else { "kept" }, row));
    Ok(())
}

#[cfg(test)]
mod tests {
    use floodmark_state::{StateBackend, StateResources};

    use super::*;

    #[test]
    fn a_stored_state_of_version_1_is_read() {
        let mut values = StateBackend::new(&StateResources::unlimited(), (0, 0)).values(Origin::Unsaved);
        let mut keys = Keys::new(Memory::Rows { is_unique: false }, Some(10));
        values.push(0, b"\x01k\x01\x0a\x02\x03old\x03new");
        keys.load(&values).unwrap();
        assert!(keys.lifetimes.next().is_some_and(|due| due >= 15));
        assert_eq!(keys.apply(b"k", RowKind::Delete, b"new", &[], 6), Some(&b"old"[..]));
    }
}
