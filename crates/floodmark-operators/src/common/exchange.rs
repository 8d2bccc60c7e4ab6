//! How rows get to the worker that owns their key.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType as ArrowType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use floodmark_base::{Result, bail, error};
use floodmark_expr::{RowKind, Rows, arrow_error};
use floodmark_planner::plan::Column;
use floodmark_runtime::Exchange;
use floodmark_runtime::exchange::Pick;
use floodmark_state::{KeyGroup, codec, key_group};

use crate::common::encoding::encode_key;

/// Runs of rows at least this long are copied whole rather than row by row.
const LONG_RUN_ROWS: usize = 64;

const HAS_RECORDS: u8 = 1;
const HAS_POSITIONS: u8 = 2;

enum Key {
    Columns(Vec<usize>),
    /// The first column holds keys that are already encoded.
    Encoded,
}

/// Moves [`Rows`] by key.
pub struct RowsExchange {
    key: Key,
    types: Vec<ArrowType>,
}

impl RowsExchange {
    pub fn new(columns: &[Column], key: &[usize]) -> Self {
        let types = columns.iter().map(|column| column.data_type.to_arrow()).collect();
        Self { key: Key::Columns(key.to_vec()), types }
    }

    /// For rows whose first column is an encoded key.
    pub(crate) fn by_encoded_key(types: Vec<ArrowType>) -> Self {
        Self { key: Key::Encoded, types }
    }
}

impl Exchange for RowsExchange {
    type Batch = Rows;

    fn key_groups(&self, rows: &Rows, groups: &mut Vec<KeyGroup>) -> Result<()> {
        match &self.key {
            Key::Columns(key) => groups.extend(encode_key(rows, key).iter().map(key_group)),
            Key::Encoded => groups.extend(rows.column(0).as_binary::<i32>().iter().flatten().map(key_group)),
        }
        Ok(())
    }

    fn split(&self, rows: Rows, parts: &[Vec<u32>]) -> Result<Vec<Rows>> {
        parts.iter().map(|part| rows.take(part)).collect()
    }

    fn merge(&self, batches: &mut [&mut Rows], picks: &[Pick]) -> Result<Rows> {
        let parts: Vec<&Rows> = batches.iter().map(|batch| &**batch).collect();
        let mut taken = vec![0; parts.len()];
        let total: usize = picks.iter().map(|pick| pick.rows).sum();
        let runs = picks.iter().map(|pick| {
            taken[pick.batch] += pick.rows;
            (pick.batch, taken[pick.batch] - pick.rows..taken[pick.batch])
        });
        let merged = if picks.len() == 1 || total >= picks.len() * LONG_RUN_ROWS {
            let slices: Vec<_> = runs.map(|(part, rows)| parts[part].slice(rows.start, rows.len())).collect();
            Rows::concat(&slices.iter().collect::<Vec<_>>())?
        } else {
            let mut indexes = Vec::with_capacity(total);
            runs.for_each(|(part, rows)| indexes.extend(rows.map(|row| (part, row))));
            Rows::interleave(&parts, &indexes)?
        };
        for (batch, taken) in batches.iter_mut().zip(taken).filter(|(_, taken)| *taken > 0) {
            **batch = batch.slice(taken, batch.len() - taken);
        }
        Ok(merged)
    }

    /// The kinds, flags for records and positions, and then an Arrow stream with any of those as its last columns.
    fn encode(&self, rows: &Rows, bytes: &mut Vec<u8>) -> Result<()> {
        let flags = rows.records().map_or(0, |_| HAS_RECORDS) | rows.positions().map_or(0, |_| HAS_POSITIONS);
        codec::write(&(rows.kinds(), flags), bytes)?;
        let columns = rows.columns().iter().chain(rows.records()).chain(rows.positions());
        let all = Rows::new(columns.cloned().collect(), rows.len())?;
        let mut writer = StreamWriter::try_new(bytes, all.batch().schema_ref()).map_err(arrow_error)?;
        writer.write(all.batch()).and_then(|()| writer.finish()).map_err(arrow_error)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Rows> {
        self.decode_with(bytes, |columns, _| Ok(columns))
    }

    /// A column that is new is one that the operator does not read. One that it reads may have a wider type.
    fn decode_moved(&self, bytes: &[u8], places: &[Option<usize>]) -> Result<Rows> {
        self.decode_with(bytes, |stored, len| {
            let column = |(place, data_type): (&Option<usize>, _)| {
                let stored = place.and_then(|place| stored.get(place));
                stored.map_or_else(
                    || Ok(new_null_array(data_type, len)),
                    |old| cast(old, data_type).map_err(arrow_error),
                )
            };
            places.iter().zip(&self.types).map(column).collect()
        })
    }
}

impl RowsExchange {
    /// `arrange` gets the stored columns and their length.
    fn decode_with(
        &self,
        mut bytes: &[u8],
        arrange: impl FnOnce(Vec<ArrayRef>, usize) -> Result<Vec<ArrayRef>>,
    ) -> Result<Rows> {
        let (kinds, flags): (Option<Vec<RowKind>>, u8) = codec::read(&mut bytes)?;
        let batch = StreamReader::try_new(bytes, None).and_then(|mut reader| reader.next().transpose());
        let batch = batch.map_err(|cause| error!(Checkpoint, "stored rows are damaged: {cause}"))?;
        let Some(batch) =
            batch.filter(|batch| kinds.as_ref().is_none_or(|all| all.len() == batch.num_rows()))
        else {
            bail!(Checkpoint, "stored rows are cut short")
        };
        let mut columns = batch.columns().to_vec();
        let positions = columns.pop_if(|_| flags & HAS_POSITIONS != 0);
        let records = columns.pop_if(|_| flags & HAS_RECORDS != 0);
        let columns = arrange(columns, batch.num_rows())?;
        if !columns.iter().map(|column| column.data_type()).eq(&self.types) {
            bail!(IncompatibleState, "the rows that waited for it have other columns than it now reads");
        }
        let rows = Rows::new(columns, batch.num_rows())?.with_records(records).with_positions(positions);
        Ok(match kinds {
            Some(kinds) => rows.with_kinds(kinds),
            None => rows,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::BinaryArray;

    use super::*;

    #[test]
    fn stored_rows_keep_their_kinds_and_records_even_with_no_columns() {
        let records = Arc::new(BinaryArray::from_iter_values([b"a", b"b"]));
        let kinds = vec![RowKind::Insert, RowKind::Delete];
        for records in [None, Some(records as _)] {
            let rows = Rows::new(Vec::new(), 2).unwrap().with_kinds(kinds.clone()).with_records(records);
            let (exchange, mut bytes) = (RowsExchange::new(&[], &[]), Vec::new());
            exchange.encode(&rows, &mut bytes).unwrap();
            let read = exchange.decode(&bytes).unwrap();
            assert_eq!((read.len(), read.kinds(), read.records()), (2, rows.kinds(), rows.records()));
            assert!(RowsExchange::by_encoded_key(vec![ArrowType::Binary]).decode(&bytes).is_err());
        }
    }
}
