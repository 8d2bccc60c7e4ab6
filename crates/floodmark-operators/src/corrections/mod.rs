//! Brings a sink from the table of a query as it was to that of the query as it is, in a [rebuild](floodmark_runtime::rebuild).
//!
//! One state passes through up to four runs. Replays count the rows of the old table, and then those of the new. The job's
//! own runs then send the deletions, and last the additions. Those two are apart because the old rows may have other columns,
//! and because no deletion may overtake the row that replaces it.
//!
//! A row is known by its *identity*: the primary key for a sink that overwrites by key, and otherwise all its columns.

use floodmark_base::{AnyBatch, Result};
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::Column;
use floodmark_runtime::{Input, Operator, OperatorSpec, Output, PassOn, Stream};
use floodmark_state::keyed::StateTable;
use floodmark_state::{Due, HotState, StateKey, StateWriter, Unsaved, Values, codec};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use crate::common::encoding::{EncodedRows, RowDecoder, encode, encode_key};
use crate::common::exchange::RowsExchange;
use crate::common::pieces::BATCH_ROWS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    CountOld,
    CountNew,
    /// If both tables have the same identity, a row that is in both is left alone.
    Delete {
        has_same_identity: bool,
    },
    Add,
}

/// The rows that a sink takes.
#[derive(Debug, Clone)]
pub struct Schema {
    pub columns: Vec<Column>,
    pub upsert_key: Option<Vec<usize>>,
}

impl Schema {
    fn identity(&self) -> Vec<usize> {
        self.upsert_key.clone().unwrap_or_else(|| (0..self.columns.len()).collect())
    }

    pub fn has_same_identity(&self, other: &Self) -> bool {
        let describe = |own: &Self| {
            let columns = own.identity().into_iter().map(|index| &own.columns[index]);
            let columns: Vec<_> =
                columns.map(|column| (column.name.clone(), column.data_type.to_arrow())).collect();
            (own.upsert_key.is_some(), columns)
        };
        describe(self) == describe(other)
    }
}

/// The operator for one table. `schema` is that of the rows which it counts or sends.
pub fn spec(table: &str, rows: Stream, schema: &Schema, task: Task) -> OperatorSpec {
    let (identity, decoder) = (schema.identity(), RowDecoder::of(&schema.columns));
    let (exchange, is_upsert) = (RowsExchange::new(&schema.columns, &identity), schema.upsert_key.is_some());
    let spec = OperatorSpec::new(format!("{table} (v1)"), move |_| {
        let (identity, decoder, entries) = (identity.clone(), decoder.clone(), StateTable::default());
        Ok(Box::new(Corrections {
            task,
            identity,
            is_upsert,
            decoder,
            entries,
            row_bytes: 0,
            has_unsent: false,
        }))
    });
    spec.input(rows, exchange).correcting()
}

/// What a batch of changes adds to the [checksum](floodmark_runtime::rebuild::Checksum) of a table.
pub fn checksum(batch: &AnyBatch) -> Result<u64> {
    let rows: &Rows = batch.downcast_ref()?;
    let encoded = encode(rows.columns(), rows.len());
    let hashes = encoded.iter().map(xxhash_rust::xxh3::xxh3_64).enumerate();
    Ok(hashes.fold(0, |sum, (row, hash)| {
        if rows.kind(row).is_addition() { sum.wrapping_add(hash) } else { sum.wrapping_sub(hash) }
    }))
}

/// How often a table has a row.
#[derive(Default, Serialize, Deserialize)]
struct Counted {
    times: i64,
    row: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    old: Counted,
    new: Counted,
}

impl Entry {
    fn row_bytes(&self) -> usize {
        self.old.row.len() + self.new.row.len()
    }

    fn is_unsent(&self, task: Task) -> bool {
        match task {
            Task::CountOld | Task::CountNew => false,
            Task::Delete { .. } => self.old.times != 0,
            Task::Add => true,
        }
    }

    /// Takes out what is to be sent.
    fn take(&mut self, task: Task, is_upsert: bool) -> Counted {
        let Task::Delete { has_same_identity } = task else { return std::mem::take(self).new };
        let mut old = std::mem::take(&mut self.old);
        let in_both = if has_same_identity { old.times.min(self.new.times).max(0) } else { 0 };
        old.times -= in_both;
        // The key's other columns may have changed.
        self.new.times -= if is_upsert { 0 } else { in_both };
        old
    }
}

struct Corrections {
    task: Task,
    identity: Vec<usize>,
    is_upsert: bool,
    decoder: RowDecoder,
    entries: StateTable<Entry>,
    row_bytes: usize,
    has_unsent: bool,
}

impl Corrections {
    fn change<T>(&mut self, slot: u32, change: impl FnOnce(&mut Entry) -> T) -> T {
        let entry = &mut self.entries[slot];
        self.row_bytes -= entry.row_bytes();
        let result = change(entry);
        if entry.old.times == 0 && entry.new.times == 0 {
            self.entries.remove(slot);
        } else {
            self.row_bytes += entry.row_bytes();
        }
        result
    }

    fn count(&mut self, rows: &Rows, input: &mut Input<'_>) -> Result<()> {
        let (keys, encoded) = (encode_key(rows, &self.identity), encode(rows.columns(), rows.len()));
        input.state.fetch(keys.iter().map(StateKey::new), self)?;
        let (is_old, is_upsert) = (self.task == Task::CountOld, self.is_upsert);
        for (index, (key, row)) in keys.iter().zip(encoded.iter()).enumerate() {
            let (slot, is_addition) = (self.entries.slot(key), rows.kind(index).is_addition());
            self.change(slot, |entry| {
                let counted = if is_old { &mut entry.old } else { &mut entry.new };
                counted.times = match (is_upsert, is_addition) {
                    (true, _) => is_addition.into(),
                    (false, true) => counted.times + 1,
                    (false, false) => counted.times - 1,
                };
                row.clone_into(&mut counted.row);
            });
        }
        Ok(())
    }

    fn send(&mut self, output: &mut Output, pass_on: PassOn<'_>) -> Result<()> {
        let (task, is_upsert, decoder) = (self.task, self.is_upsert, self.decoder.clone());
        let kind = match task {
            Task::Add if is_upsert => RowKind::UpdateAfter,
            Task::Add => RowKind::Insert,
            _ => RowKind::Delete,
        };
        let mut emit = |rows: &mut EncodedRows| {
            output.emit(
                0,
                Rows::new(decoder.decode(rows.iter())?, rows.len())?.with_kinds(vec![kind; rows.len()]),
            );
            rows.clear();
            pass_on(output)
        };
        let unsent = self.entries.iter().filter(|(_, _, entry)| entry.is_unsent(task));
        let mut rows = EncodedRows::default();
        for slot in unsent.map(|(slot, ..)| slot).collect::<Vec<_>>() {
            let Counted { times, row } = self.change(slot, |entry| entry.take(task, is_upsert));
            for _ in 0..times {
                rows.push(&row);
                if rows.len() == BATCH_ROWS {
                    emit(&mut rows)?;
                }
            }
        }
        emit(&mut rows)
    }
}

impl Operator for Corrections {
    fn process(&mut self, input: Input<'_>, output: &mut Output) -> Result<()> {
        self.process_in_parts(input, output, &mut |_| Ok(()))
    }

    fn process_in_parts(
        &mut self,
        mut input: Input<'_>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        if let Some(rows) = input.take::<Rows>(0)? {
            self.count(&rows, &mut input)?;
        }
        if std::mem::take(&mut self.has_unsent) { self.send(output, pass_on) } else { Ok(()) }
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.has_unsent.then_some(EpochMillis::MIN)
    }

    /// Every checkpoint of a run that sends has sent all, also what was on disk.
    fn before_barrier(&mut self) -> bool {
        true
    }
}

impl HotState for Corrections {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.entries.save(writer, |_, key, entry, out| {
            codec::write(&(key, &*entry), out)?;
            Ok(Due::at(None, entry.is_unsent(self.task).then_some(0)))
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        let mut bytes = values.bytes();
        while !bytes.is_empty() {
            let (key, entry): (_, Entry) = codec::read(&mut bytes)?;
            self.has_unsent |= entry.is_unsent(self.task);
            self.row_bytes += entry.row_bytes();
            let slot = self.entries.slot(key);
            self.entries[slot] = entry;
            self.entries.mark_loaded(slot, values.origin);
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.entries.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        (self.entries, self.row_bytes, self.has_unsent) = Default::default();
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.entries.size_bytes() + self.row_bytes
    }

    fn timing(&self) -> Vec<Option<i64>> {
        vec![match self.task {
            Task::CountOld | Task::CountNew => None,
            Task::Delete { .. } => Some(1),
            Task::Add => Some(2),
        }]
    }
}
