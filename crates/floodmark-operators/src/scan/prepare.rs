//! A table's computed columns, and its rows that have no event time.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use floodmark_base::{AnyBatch, Result, bail};
use floodmark_expr::{Expr, RowKind, Rows};
use floodmark_planner::plan::{ColumnSource, Table};
use floodmark_runtime::monitor::DropReason;
use floodmark_runtime::{Lineage, Transform, TransformOutput};
use floodmark_time::MIN_WATERMARK;

use crate::calc::Projection;
use crate::common::dropped::{DropLog, source_records};
use crate::common::failing::{self, Site, Sorted};

/// The table option that decides between failing and dropping.
pub const NULL_TIMESTAMP: &str = "watermark.null-timestamp";

/// Computes a table's columns, and stops the rows that lack an event time.
#[derive(Clone)]
pub struct Prepare {
    pub table: Arc<Table>,
    pub projection: Projection,
    /// `None` if a row on which a computed column fails ends the job.
    pub holding: Option<Holding>,
    pub time_column: Option<usize>,
    pub drops_null_times: bool,
    /// Whether a row that takes another back is found by its key, and needs no time.
    pub passes_untimed_retractions: bool,
    /// Where each of the table's columns is, if rows are to carry their whole record.
    pub record: Option<Vec<usize>>,
    pub log: DropLog,
}

/// How a row on which a computed column fails is [held back](failing).
#[derive(Clone)]
pub enum Holding {
    /// Until it is retracted.
    ByValues(Site),
    /// Until its key, which is the site's columns, changes again. Meanwhile the key has no row.
    ByKey(Site),
}

impl Prepare {
    /// The rows with their computed columns, and the indexes of those that they come from unless that is all.
    fn compute(&self, read: &Rows, output: &mut TransformOutput) -> Result<(Rows, Option<Vec<u32>>)> {
        let test = |rows: &Rows| self.projection.apply(rows).map(drop);
        // A retraction that is found by its key may hold anything in its other columns, so what fails there is NULL.
        let test_additions = |rows: &Rows| {
            test(&rows.filter(&(0..rows.len()).map(|row| Some(rows.kind(row).is_addition())).collect())?)
        };
        let tolerate = || self.projection.clone().tolerating_from(0).apply(read);
        match (self.projection.apply(read), &self.holding) {
            (computed, Some(Holding::ByKey(site))) => {
                let failures =
                    if computed.is_ok() { Vec::new() } else { failing::find(read, &test_additions)? };
                output.emit(failing::PORT, site.notes_of_all(read, &failures)?, Lineage::Same);
                if computed.is_ok() {
                    return Ok((computed?, None));
                }
                let mut kinds: Vec<_> = (0..read.len()).map(|row| read.kind(row)).collect();
                failures.iter().for_each(|(row, _)| kinds[*row] = RowKind::Delete);
                Ok((tolerate()?.with_kinds(kinds), None))
            }
            (Err(_), Some(Holding::ByValues(site))) => {
                let Sorted { passing, failing } = site.sort_out(read, &test)?;
                output.emit(failing::PORT, failing.0, Lineage::Rows(failing.1));
                Ok((self.projection.apply(&passing.0)?, Some(passing.1)))
            }
            (Err(_), None) if self.passes_untimed_retractions => {
                test_additions(read)?;
                Ok((tolerate()?, None))
            }
            (computed, _) => Ok((computed?, None)),
        }
    }
}

impl Transform for Prepare {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        let (mut rows, sources) = self.compute(batch.downcast_ref()?, output)?;
        let source = |row: u32| sources.as_ref().map_or(row, |sources| sources[row as usize]);
        if let Some(columns) = &self.record {
            let records = source_records(&self.table, &rows.select(columns), rows.len(), &|row| {
                output.reporter.record((0, source(row as u32) as usize))
            })?;
            rows = rows.with_records(Some(records));
        }
        let mut has_time = self.time_column.and_then(|column| rows.column(column).nulls()).cloned();
        if self.passes_untimed_retractions {
            let or_retracts = |(row, has_time): (usize, bool)| has_time || !rows.kind(row).is_addition();
            has_time = has_time.map(|has_time| has_time.iter().enumerate().map(or_retracts).collect());
        }
        let Some(has_time) = has_time.filter(|has_time| has_time.null_count() > 0) else {
            output.emit(0, rows, sources.map_or(Lineage::Same, Lineage::Rows));
            return Ok(());
        };
        let missing: Vec<_> = (!has_time.inner()).set_indices_u32().collect();
        if !self.drops_null_times {
            let record = output.reporter.record((0, source(missing[0]) as usize));
            let place = record.map(|record| format!("{}, offset {}: ", record.partition, record.offset));
            let column = self.table.watermark.as_ref().map_or(0, |watermark| watermark.column);
            bail!(
                Data,
                "{}the event time `{}` is NULL or missing; to drop and count such rows, add \
                 '{NULL_TIMESTAMP}' = 'drop' to the table{}",
                place.unwrap_or_default(),
                self.table.columns[column].column.name,
                unit_hint(&self.table.columns[column].source)
            );
        }
        for (row, read) in missing.iter().map(|&row| (row as usize, source(row) as usize)) {
            output.reporter.no_timestamp((0, read), || self.log.json(&rows, row))?;
            self.log.push(DropReason::NoTimestamp, &rows, row, MIN_WATERMARK, || {
                output.reporter.record((0, read))
            })?;
        }
        if let Some(dropped) = self.log.take()? {
            output.emit(1, dropped, Lineage::Rows(missing.into_iter().map(source).collect()));
        }
        let kept = Lineage::Rows(has_time.inner().set_indices_u32().map(source).collect());
        output.emit(0, rows.filter(&BooleanArray::new(has_time.inner().clone(), None))?, kept);
        Ok(())
    }
}

/// Milliseconds that are taken for seconds give no wrong time, but none at all.
fn unit_hint(time: &ColumnSource) -> &'static str {
    let converts = &mut |part: &Expr| part.as_call().is_some_and(|(name, _)| name == "TO_TIMESTAMP_LTZ");
    match time {
        ColumnSource::Computed(expression) if expression.any(converts) => {
            "\nTO_TIMESTAMP_LTZ is also NULL past the year 9999, so check the unit: its precision is 0 for \
             seconds and 3 for milliseconds, and microseconds must be divided by 1000"
        }
        _ => "",
    }
}
