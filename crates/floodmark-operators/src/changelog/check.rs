//! Ends a job whose changelog takes back rows that it never added, because they lack values.
//!
//! Such a row has NULL where the added one had a value. So this counts the rows that are in the table for each set
//! of columns that are NULL, beside the query and without keeping any row. No count may stay below zero.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType as ArrowType, Int64Type};
use floodmark_base::{AnyBatch, Result, bail};
use floodmark_expr::Rows;
use floodmark_planner::plan::{ColumnSource, Table};
use floodmark_runtime::{
    Event, Input, Lineage, Operator, OperatorSpec, Output, Stream, Transform, TransformOutput, TransformSpec,
};
use floodmark_state::{HotState, codec};
use floodmark_time::{EpochMillis, MAX_WATERMARK};

use crate::common::exchange::RowsExchange;
use crate::common::transform::cloned;

/// A row may be added in a partition that is read later than the one that takes it back. Where the input has no
/// end, it has this long to come.
const PATIENCE_MS: i64 = 10_000;

fn column_names(table: &Table) -> Vec<String> {
    let physical = table.columns.iter().filter(|column| column.source == ColumnSource::Physical);
    physical.map(|column| format!("`{}`", column.column.name)).collect()
}

/// The first step, over rows that have the table's physical columns at `columns`.
pub fn count_nulls(table: &Table, columns: Vec<usize>) -> TransformSpec {
    cloned(CountNulls { columns: columns.into_iter().zip(column_names(table)).collect() })
}

/// The second step, over the `counts` of the first. `name` is that of the scan.
pub fn balance(name: &str, table: &Table, counts: Stream, has_end: bool) -> OperatorSpec {
    let state_name = format!("rows with NULLs of {name} among {} (v1)", column_names(table).join(", "));
    let spec = OperatorSpec::new(state_name, move |context| {
        // Without its own state, it cannot know what earlier runs have added.
        let knows_all = !context.is_restored;
        Ok(Box::new(Balance { knows_all, has_end, counts: BTreeMap::new(), due: None }))
    });
    let exchange = RowsExchange::by_encoded_key(vec![ArrowType::Utf8, ArrowType::Int64, ArrowType::Utf8]);
    spec.input(counts, exchange).without_keys().in_arrival_order().auxiliary()
}

/// Gives, for each set of NULL columns in a batch: their names, the change in the number of such rows, and where the
/// last of them was taken back.
#[derive(Clone)]
struct CountNulls {
    columns: Vec<(usize, String)>,
}

impl Transform for CountNulls {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        let rows: &Rows = batch.downcast_ref()?;
        let nulls = self
            .columns
            .iter()
            .filter_map(|(column, name)| Some((rows.column(*column).nulls()?, name.as_str())));
        let nulls: Vec<_> = nulls.filter(|(valid, _)| valid.null_count() > 0).collect();
        let (mut counts, mut names) = (BTreeMap::<Vec<&str>, (i64, usize)>::new(), Vec::new());
        for row in (0..rows.len()).take_while(|_| !nulls.is_empty()) {
            names.clear();
            names.extend(nulls.iter().filter(|(valid, _)| valid.is_null(row)).map(|(_, name)| *name));
            if names.is_empty() {
                continue;
            }
            let (change, last) = match counts.get_mut(&names) {
                Some(count) => count,
                None => counts.entry(names.clone()).or_default(),
            };
            (*change, *last) =
                if rows.kind(row).is_addition() { (*change + 1, *last) } else { (*change - 1, row) };
        }
        counts.retain(|_, (change, _)| *change != 0);
        let place = |(_, row): &(i64, usize)| {
            output
                .reporter
                .record((0, *row))
                .map(|record| format!("{}, offset {}: ", record.partition, record.offset))
        };
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(counts.keys().map(|names| names.join(", ")))),
            Arc::new(Int64Array::from_iter_values(counts.values().map(|(change, _)| *change))),
            Arc::new(StringArray::from_iter_values(
                counts.values().map(|count| place(count).unwrap_or_default()),
            )),
        ];
        output.emit(0, Rows::new(columns, counts.len())?, Lineage::Rows(vec![0; counts.len()]));
        Ok(())
    }
}

struct Balance {
    knows_all: bool,
    has_end: bool,
    /// By the names of the NULL columns: the number of such rows, and the place of the last that was taken back.
    counts: BTreeMap<String, (i64, String)>,
    /// When the job ends if a count is still below zero.
    due: Option<EpochMillis>,
}

impl Operator for Balance {
    fn process(&mut self, mut input: Input<'_>, _: &mut Output) -> Result<()> {
        if let Some(rows) = input.take::<Rows>(0)?.filter(|_| self.knows_all) {
            let (names, places) = (rows.column(0).as_string::<i32>(), rows.column(2).as_string::<i32>());
            for (row, &change) in rows.column(1).as_primitive::<Int64Type>().values().iter().enumerate() {
                let (count, place) = self.counts.entry(names.value(row).to_owned()).or_default();
                *count += change;
                if change < 0 {
                    places.value(row).clone_into(place);
                }
            }
            self.counts.retain(|_, (count, _)| *count != 0);
        }
        let Some((names, (_, place))) = self.counts.iter().find(|(_, (count, _))| *count < 0) else {
            self.due = None;
            return Ok(());
        };
        let is_due =
            !self.has_end && *self.due.get_or_insert(input.now.saturating_add(PATIENCE_MS)) <= input.now;
        if is_due || input.events.contains(&Event::Watermark(MAX_WATERMARK)) {
            bail!(
                Data,
                "{place}a change takes back a row that was never added: its `before` has no value for {names}, as \
                 when the database sends only the key. Declare the table's PRIMARY KEY, or in PostgreSQL, give the \
                 table REPLICA IDENTITY FULL. If `before` is whole, add 'scan.before-image' = 'full'"
            );
        }
        Ok(())
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.due
    }
}

/// It has no keys.
impl HotState for Balance {
    fn save_common(&self, out: &mut Vec<u8>) -> Result<()> {
        codec::write(&(self.knows_all, &self.counts), out)
    }

    fn load_common(&mut self, mut bytes: &[u8]) -> Result<()> {
        (self.knows_all, self.counts) = codec::read(&mut bytes)?;
        Ok(())
    }
}
