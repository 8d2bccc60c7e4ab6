//! A join's rows outside memory. Each side of a key has entries of its own, whose values are [`Record`]s.

use floodmark_base::Result;
use floodmark_state::{Due, StateKey, StateWriter, codec};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use super::RIGHT;
use super::log::{RowId, RowLog};
use super::packing::Packing;
use crate::common::encoding::encode;
use crate::common::positions::{attach, detach};
use crate::inspect::OnRow;

/// Rows are unpacked about this many bytes at a time.
const LOT_BYTES: usize = 256 << 10;

/// A kept row.
#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub(super) is_right: bool,
    #[serde(serialize_with = "codec::as_bytes")]
    pub(super) key: &'a [u8],
    #[serde(serialize_with = "codec::as_bytes")]
    pub(super) bytes: &'a [u8],
    pub(super) position: i64,
    pub(super) matches: u32,
    pub(super) touched_at: Option<EpochMillis>,
}

impl<'a> Record<'a> {
    /// All of them, by side.
    pub(super) fn read_all(mut bytes: &'a [u8]) -> Result<[Vec<Self>; 2]> {
        let mut records = [Vec::new(), Vec::new()];
        while !bytes.is_empty() {
            let record: Self = codec::read(&mut bytes)?;
            records[usize::from(record.is_right)].push(record);
        }
        Ok(records)
    }
}

/// The key of one side's rows.
#[inline]
pub(super) fn state_key(side: usize, key: &[u8]) -> StateKey<'_> {
    StateKey::new(key).in_namespace(side as u8)
}

/// What time does to a row.
pub(super) struct RowTimes {
    pub(super) touched_at: Option<EpochMillis>,
    pub(super) due: Due,
    /// Only in a log that is append-only.
    pub(super) expires_at: Option<EpochMillis>,
}

type PartOfKey = fn(&[u8]) -> &[u8];

/// How one side is saved.
pub(super) struct Side<'a> {
    pub(super) side: usize,
    /// If its rows are packed.
    pub(super) packing: Option<&'a Packing>,
    /// The join's key within one of the log's, if that has more.
    pub(super) join_key: Option<PartOfKey>,
    /// It gets a row's id and [position](RowLog::position).
    pub(super) times: &'a dyn Fn(RowId, i64) -> RowTimes,
}

impl Side<'_> {
    /// [`HotState::save`](floodmark_state::HotState::save) for one log.
    pub(super) fn save(&self, log: &mut RowLog, writer: &mut StateWriter) -> Result<()> {
        let growth_bytes = self.packing.map_or(0, Packing::growth_bytes);
        // The rows to write, and those of them that replace what their keys had.
        let (mut rows, mut firsts) = (Vec::new(), Vec::new());
        while !writer.is_full() {
            let mut bytes = 0;
            while bytes < LOT_BYTES {
                let start = rows.len();
                match log.take_changed_key(&mut rows) {
                    Some(key) if rows.len() == start => writer.delete(self.state_key(&key)),
                    Some(_) => firsts.push(start),
                    None => break,
                }
                bytes += 1
                    + growth_bytes
                    + rows[start..].iter().map(|&id| log.row(id).len() + growth_bytes).sum::<usize>();
            }
            while bytes < LOT_BYTES
                && let Some(id) = log.take_new_row()
            {
                bytes += 1 + log.row(id).len() + growth_bytes;
                rows.push(id);
            }
            if bytes == 0 {
                break;
            }
            self.write(log, &rows, &firsts, writer)?;
            rows.clear();
            firsts.clear();
        }
        Ok(())
    }

    #[inline]
    fn state_key<'k>(&self, key: &'k [u8]) -> StateKey<'k> {
        match self.join_key {
            Some(join_key) => state_key(self.side, key).in_group(floodmark_state::key_group(join_key(key))),
            None => state_key(self.side, key),
        }
    }

    fn write(&self, log: &RowLog, rows: &[RowId], firsts: &[usize], writer: &mut StateWriter) -> Result<()> {
        let unpack = |packing: &Packing| {
            let mut rests: Vec<_> = rows.iter().map(|id| detach(log.row_onward(*id)).1).collect();
            packing.unpack(&mut rests, |_| true).map(|columns| encode(&columns, rows.len()))
        };
        let (unpacked, mut firsts) = (self.packing.map(unpack).transpose()?, firsts.iter().peekable());
        for (index, &id) in rows.iter().enumerate() {
            let (key, kept, position) = (log.key(id), log.row(id), log.position(id));
            let bytes = unpacked.as_ref().map_or(kept.into(), |rows| attach(detach(kept).0, rows.get(index)));
            let RowTimes { touched_at, due, expires_at } = (self.times)(id, position);
            let record = Record {
                is_right: self.side == RIGHT,
                key: self.join_key.map_or(key, |join_key| join_key(key)),
                bytes: &bytes,
                position,
                matches: log.matches(id),
                touched_at,
            };
            let write = |out: &mut Vec<u8>| codec::write(&record, out).map(|()| due);
            match firsts.next_if_eq(&&index) {
                Some(_) => writer.put(self.state_key(key), true, write)?,
                None => writer.append(self.state_key(key), expires_at, write)?,
            }
        }
        Ok(())
    }
}

impl RowTimes {
    /// Those of a row that only a time to live removes.
    #[inline]
    pub(super) fn living(lifetimes: &floodmark_state::keyed::Lifetimes, id: RowId) -> Self {
        Self { touched_at: lifetimes.touched_at(id), due: lifetimes.due(id), expires_at: None }
    }
}

pub(crate) fn list_rows(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    for (side, records) in Record::read_all(bytes)?.into_iter().enumerate() {
        records.iter().for_each(|record| on_row(side, "kept", record.bytes));
    }
    Ok(())
}
