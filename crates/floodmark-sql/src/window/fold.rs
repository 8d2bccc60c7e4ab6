//! Local folding: rows whose windows are all open are aggregated by the worker that decoded them, and
//! only one partial aggregate per key and slice is exchanged.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType as ArrowType, Int64Type};
use floodmark_runtime::{
    AnyBatch, Batch, FoldTrial, Lineage, Result, Transform, TransformOutput, TransformSpec,
};
use floodmark_time::lifecycle::fire_time;
use floodmark_time::{EpochMillis, MAX_WATERMARK};

use super::Spec;
use super::cells::Cells;
use super::slicing::Slicing;
use crate::Rows;
use crate::accumulators::{Accumulators, Step};
use crate::encoding::{EncodedRows, encode_key};
use crate::keys::Slots;

/// The port, and the operator's input, of the partial aggregates. Other rows go to 0.
pub(super) const PARTIALS: usize = 1;
/// The encoded key, the end of the slice and the state of the accumulators.
pub(super) const PARTIAL_TYPES: [ArrowType; 3] = [ArrowType::Binary, ArrowType::Int64, ArrowType::Binary];

const MAX_WAITING_ROWS: usize = 1 << 15;
const MAX_WAITING_BYTES: usize = 4 << 20;
/// Beyond this, all that is held goes to the operator, whose memory is accounted for.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Whether folding pays is judged after each this many partial aggregates.
const TRIAL_PARTIALS: usize = 1 << 15;
/// After a trial that did not pay, this many rows pass before the next.
const REST_ROWS: usize = 1 << 22;

pub(super) fn spec(spec: &Arc<Spec>, slicing: Slicing) -> TransformSpec {
    let spec = Arc::clone(spec);
    TransformSpec::new(move |_| {
        Ok(Box::new(Fold {
            spec: Arc::clone(&spec),
            slicing,
            cells: Cells::new(slicing.slice_ms),
            accumulators: spec.accumulators.fresh(),
            slots: Slots::default(),
            steps: Vec::new(),
            trial: FoldTrial::new(TRIAL_PARTIALS, REST_ROWS),
            waiting: Waiting::default(),
        }))
    })
    .folding()
}

pub(super) fn partial_keys(partials: &Rows, range: Range<usize>) -> EncodedRows {
    let (column, mut keys) = (partials.column(0).as_binary::<i32>(), EncodedRows::default());
    range.for_each(|row| keys.push(column.value(row)));
    keys
}

/// The slice and the state of each of these partial aggregates.
pub(super) fn partial_states(partials: &Rows, range: Range<usize>) -> impl Iterator<Item = (i64, &[u8])> {
    let (slices, states) =
        (partials.column(1).as_primitive::<Int64Type>(), partials.column(2).as_binary::<i32>());
    range.map(move |row| (slices.value(row), states.value(row)))
}

struct Fold {
    spec: Arc<Spec>,
    slicing: Slicing,
    cells: Cells,
    accumulators: Accumulators,
    slots: Slots,
    steps: Vec<Step>,
    trial: FoldTrial,
    waiting: Waiting,
}

/// Rows that wait to be folded together. Decoding a batch empties the cache, so keys and accumulators are
/// brought back into it once for many batches.
#[derive(Default)]
struct Waiting {
    batches: Vec<Rows>,
    /// The slice of each row.
    slices: Vec<i64>,
    first_slice: Option<i64>,
    size_bytes: usize,
}

impl Fold {
    fn fold_waiting(&mut self) -> Result<()> {
        let Waiting { batches, slices, .. } = std::mem::take(&mut self.waiting);
        let rows = Rows::concat(&batches.iter().collect::<Vec<_>>())?;
        drop(batches);
        let keys = self.cells.key_slots(&encode_key(&rows, &self.spec.keys));
        let cells_before = self.cells.len();
        self.steps.clear();
        for (row, (slice, key)) in (0..).zip(slices.into_iter().zip(keys)) {
            self.steps.push(Step::Add { row, slot: self.cells.slot(slice, key, &mut self.slots) });
        }
        self.accumulators.run(Some(&rows), &self.steps)?;
        self.trial.note(rows.len(), self.cells.len() - cells_before);
        self.cells.sweep();
        Ok(())
    }
}

impl Transform for Fold {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        let mut rows: Rows = batch.downcast()?;
        if !output.can_fold() || self.trial.rests_for(rows.len()) {
            output.emit(0, rows, Lineage::Same);
            return Ok(());
        }
        let (times, waiting) = (self.spec.row_time.read(&rows, self.spec.clock, 0)?, &mut self.waiting);
        let (known, mut others) = (waiting.slices.len(), Vec::new());
        for (run, watermark) in output.watermarks() {
            let watermark = self.spec.clock.local_watermark(watermark);
            for row in run {
                let slice = self.slicing.slice(times[row]);
                if fire_time(slice) > watermark {
                    waiting.slices.push(slice)
                } else {
                    others.push(row as u32)
                }
            }
        }
        if !others.is_empty() {
            let mut is_folded = vec![true; rows.len()];
            others.iter().for_each(|&row| is_folded[row as usize] = false);
            output.emit(0, rows.take(&others)?, Lineage::Rows(others));
            rows = rows.filter(&is_folded.into())?;
        }
        if rows.is_empty() {
            return Ok(());
        }
        waiting.first_slice = waiting.slices[known..].iter().copied().chain(waiting.first_slice).min();
        waiting.size_bytes += rows.size_bytes();
        waiting.batches.push(rows.with_records(None));
        if waiting.slices.len() >= MAX_WAITING_ROWS || waiting.size_bytes >= MAX_WAITING_BYTES {
            self.fold_waiting()?;
        }
        let held_bytes = self.cells.size_bytes() + self.accumulators.size_bytes(self.cells.len());
        if held_bytes > MAX_HELD_BYTES { self.flush(MAX_WATERMARK, output) } else { Ok(()) }
    }

    fn flush(&mut self, watermark: EpochMillis, output: &mut TransformOutput) -> Result<()> {
        let watermark = self.spec.clock.local_watermark(watermark);
        let is_due = |&slice: &i64| fire_time(slice) <= watermark;
        if self.waiting.first_slice.filter(is_due).is_some() {
            self.fold_waiting()?;
        }
        if self.cells.first_slice().filter(is_due).is_none() {
            return Ok(());
        }
        let (mut keys, mut slices, mut states) = (EncodedRows::default(), Vec::new(), EncodedRows::default());
        self.steps.clear();
        while let Some(slice) = self.cells.first_slice().filter(is_due) {
            for (key, slot) in self.cells.remove_slice(slice) {
                keys.push(self.cells.keys().key(key));
                slices.push(slice);
                states.push_with(|out| self.accumulators.write_state(slot, out))?;
                self.steps.push(Step::Clear { slot });
                self.slots.release(slot);
            }
        }
        self.accumulators.run(None, &self.steps)?;
        self.cells.sweep();
        let columns = vec![keys.into_array()?, Arc::new(Int64Array::from(slices)), states.into_array()?];
        output.emit(PARTIALS, Rows::new(columns, self.steps.len())?, Lineage::Folded);
        Ok(())
    }
}
