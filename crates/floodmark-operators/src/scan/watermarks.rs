//! A table's watermarks.

use arrow::array::{Array, Int64Array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use floodmark_base::{AnyBatch, Result};
use floodmark_expr::{DataType, Evaluator, Rows, arrow_error};
use floodmark_runtime::{BatchWatermarks, WatermarkGenerator};

use crate::common::window_clock::{millis, timestamps};

/// The earliest time that a timestamp of every precision can hold.
const EARLIEST_TIME: i64 = i64::MIN / 1_000_000;

/// The running maximum of the `WATERMARK FOR` expression.
#[derive(Clone)]
pub struct Generator {
    pub time_column: usize,
    pub time_type: DataType,
    pub expression: Evaluator,
    /// The columns that anyone reads after it.
    pub kept: Vec<usize>,
    /// Whether rows at time 0 are those of a snapshot, which must all be there before the watermark passes them.
    pub has_snapshot: bool,
}

impl WatermarkGenerator for Generator {
    fn on_batch(&mut self, batch: AnyBatch, marks: &mut BatchWatermarks) -> Result<AnyBatch> {
        let rows: &Rows = batch.downcast_ref()?;
        let watermarks = self.expression.evaluate(rows.batch())?;
        let (times, values) = (millis(rows.column(self.time_column))?, millis(&watermarks)?);
        let values = match watermarks.nulls() {
            Some(nulls) => values
                .iter()
                .zip(nulls)
                .map(|(&value, is_valid)| if is_valid { value } else { i64::MIN })
                .collect(),
            None => values,
        };
        let values = if self.has_snapshot && times.contains(&0) {
            times
                .iter()
                .zip(values.iter())
                .map(|(&time, &value)| if time == 0 { i64::MIN } else { value })
                .collect()
        } else {
            values
        };
        let mut columns = rows.select(&self.kept);
        let Some(has_time) = rows.column(self.time_column).nulls().filter(|valid| valid.null_count() > 0)
        else {
            marks.admit_all(&times, &values);
            return Ok(AnyBatch::new(rows.with_columns(columns)?));
        };
        // A deletion that has no time happens at the watermark: it is not late, and no row on time is before it.
        let admit = |(row, has_time): (usize, bool)| {
            if !has_time {
                marks.pass_over();
            } else if marks.admit(row, times[row]) {
                marks.emit(row, values[row]);
            }
            marks.watermark().max(EARLIEST_TIME)
        };
        let reached: Int64Array = has_time.iter().enumerate().map(admit).collect();
        if let Some(column) = columns.get_mut(self.time_column) {
            let reached = timestamps(reached, &self.time_type)?;
            *column = is_not_null(column)
                .and_then(|has_time| zip(&has_time, column, &reached))
                .map_err(arrow_error)?;
        }
        Ok(AnyBatch::new(rows.with_columns(columns)?))
    }
}
