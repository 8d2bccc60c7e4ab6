//! Turns changes into one latest row per primary key, for sinks that overwrite by key.

use floodmark_planner::plan::{Changelog, Plan};
use floodmark_runtime::{Input, KeyGroup, Operator, OperatorSpec, Output, Result, StateWriter, Stream};
use floodmark_time::EpochMillis;
use smallvec::SmallVec;

use crate::builder::Builder;
use crate::encoding::{EncodedRows, RowDecoder, encode, encode_key};
use crate::exchange::RowsExchange;
use crate::keys::{KeyTable, SmallBytes};
use crate::row_operator::{Lifetimes, write_record};
use crate::state::{self, state_name};
use crate::{RowKind, Rows};

/// The changes of `plan` as `+U` and `-D`, with each key's on one worker and in order.
pub(crate) fn build(
    builder: &mut Builder<'_>,
    stream: Stream,
    plan: &Plan,
    table: &str,
    key: &[usize],
) -> Stream {
    let remembers = match &plan.changelog {
        Changelog::Retract { unique_key: Some(unique) } => !unique.iter().all(|column| key.contains(column)),
        Changelog::Retract { unique_key: None } => true,
        Changelog::Append | Changelog::Upsert { .. } => false,
    };
    let columns: Vec<_> = plan.columns.iter().map(|column| column.data_type.kind.to_string()).collect();
    let name = format!("UPSERT {table}");
    let (own_key, decoder) = (key.to_vec(), RowDecoder::of(&plan.columns));
    let ttl_ms = builder.environment().ttl_ms;
    let spec =
        OperatorSpec::new(state_name("UPSERT", &plan.columns, key, &columns.join(", ")), move |context| {
            Ok(Box::new(Upsert {
                key: own_key.clone(),
                decoder: decoder.clone(),
                remembers,
                rows: KeyTable::default(),
                row_bytes: 0,
                lifetimes: Lifetimes::new(ttl_ms),
                started_at: context.clock.now(),
            }))
        });
    builder.graph.operator(&name, spec.input(stream, RowsExchange::new(&plan.columns, key)))
}

struct Upsert {
    key: Vec<usize>,
    decoder: RowDecoder,
    /// Whether a key can have several rows at once, so that taking one back may uncover another.
    remembers: bool,
    /// Each key's rows, the latest last.
    rows: KeyTable<SmallVec<[SmallBytes; 1]>>,
    row_bytes: usize,
    lifetimes: Lifetimes,
    /// Restored keys that had no time to live get one from here on.
    started_at: EpochMillis,
}

impl Upsert {
    /// Applies a change, and returns the key's row after it.
    fn apply(&mut self, key: &[u8], row: &[u8], kind: RowKind, now: EpochMillis) -> Option<&[u8]> {
        let slot = self.rows.slot(key);
        let rows = &mut self.rows[slot];
        if kind.is_addition() {
            self.row_bytes += row.len();
            rows.push(SmallBytes::from_slice(row));
        } else if let Some(index) = rows.iter().position(|kept| kept.as_slice() == row) {
            self.row_bytes -= rows.remove(index).len();
        }
        if rows.is_empty() {
            self.rows.remove(slot);
            self.lifetimes.forget(slot);
            return None;
        }
        self.lifetimes.touch(slot, now);
        self.rows[slot].last().map(SmallBytes::as_slice)
    }

    fn expire(&mut self, now: EpochMillis) {
        for slot in self.lifetimes.expired(now) {
            self.row_bytes -= self.rows[slot].iter().map(SmallBytes::len).sum::<usize>();
            self.rows.remove(slot);
        }
    }
}

impl Operator for Upsert {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        self.expire(input.now);
        let Some(rows) = input.take::<Rows>(0)? else { return Ok(()) };
        let (keys, encoded) = (encode_key(&rows, &self.key), encode(rows.columns(), rows.len()));
        // A retraction that a later change of the batch overwrites would only make the key flicker.
        let mut last_rows = KeyTable::<usize>::default();
        let slots: Vec<_> = keys.iter().map(|key| last_rows.slot(key)).collect();
        slots.iter().enumerate().for_each(|(row, &slot)| last_rows[slot] = row);
        let (mut results, mut kinds) = (EncodedRows::default(), Vec::new());
        for (row, bytes) in encoded.iter().enumerate() {
            let kind = rows.kind(row);
            let latest = match self.remembers {
                true => self.apply(keys.get(row), bytes, kind, input.now),
                false => kind.is_addition().then_some(bytes),
            };
            if kind.is_addition() || last_rows[slots[row]] == row {
                results.push(latest.unwrap_or(bytes));
                kinds.push(if latest.is_some() { RowKind::UpdateAfter } else { RowKind::Delete });
                output.caused_by_row(0, 0, row);
            }
        }
        output.emit(0, Rows::new(self.decoder.decode(results.iter())?, results.len())?.with_kinds(kinds));
        Ok(())
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.lifetimes.next()
    }

    fn snapshot(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.rows.iter().try_for_each(|(slot, key, rows)| {
            write_record(writer, key, &(key, self.lifetimes.touched_at(slot), rows))
        })
    }

    fn restore(&mut self, _: KeyGroup, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (key, touched_at, rows): (_, Option<EpochMillis>, Vec<_>) = state::read(&mut bytes)?;
            for row in rows {
                self.apply(key, row, RowKind::Insert, touched_at.unwrap_or(self.started_at));
            }
        }
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.rows.size_bytes() + self.row_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a Kafka sink brings this operator into a script, so `tests/checkpoints` lacks it.
    #[test]
    fn a_stored_state_of_version_1_is_read() {
        let mut upsert = Upsert {
            key: Vec::new(),
            decoder: RowDecoder::new([]),
            remembers: true,
            rows: KeyTable::default(),
            row_bytes: 0,
            lifetimes: Lifetimes::new(Some(10)),
            started_at: 0,
        };
        upsert.restore(0, b"\x01k\x01\x0a\x02\x03old\x03new").unwrap();
        assert!(upsert.next_processing_timer().is_some_and(|due| due >= 15));
        assert_eq!(upsert.apply(b"k", b"new", RowKind::Delete, 6), Some(&b"old"[..]));
    }
}
