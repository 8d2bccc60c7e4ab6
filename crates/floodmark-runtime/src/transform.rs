//! Transforms: steps without state, which run on the worker where the rows are.

use std::ops::Range;

use floodmark_base::{AnyBatch, Batch, Result};
use floodmark_time::EpochMillis;

use crate::PassOn;
use crate::monitor::Reporter;

/// Turns batches into batches. Each worker has its own instance.
pub trait Transform {
    /// Handles one batch, which is never empty.
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()>;

    /// What the runtime calls in place of [`apply`](Self::apply). A transform that multiplies rows calls `pass_on`
    /// between two batches of results, which sends on those so far and may wait until there is room for more.
    /// No later result may come from an input row before the last one that a [`Lineage::Rows`] has listed.
    fn apply_in_parts(
        &mut self,
        batch: AnyBatch,
        output: &mut TransformOutput,
        _pass_on: PassOn<'_, TransformOutput>,
    ) -> Result<()> {
        self.apply(batch, output)
    }

    /// For a folding transform: emits, as [`Lineage::Folded`], all it holds for any window that fires
    /// at or before `watermark`. It gets the maximum before a checkpoint and at the end.
    fn flush(&mut self, _watermark: EpochMillis, _output: &mut TransformOutput) -> Result<()> {
        Ok(())
    }

    /// The bytes of any table that it holds: in memory, and on disk.
    fn table_bytes(&self) -> (u64, u64) {
        (0, 0)
    }
}

/// Which input rows the rows of an output batch came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lineage {
    /// Each from the input row with the same index.
    Same,
    /// Each from the listed input row. The list never goes down.
    Rows(Vec<u32>),
    /// From rows that were folded. They reach the next operator before any watermark that was not yet flushed.
    Folded,
}

/// Takes the results of a transform.
#[derive(Default)]
pub struct TransformOutput {
    pub(crate) emitted: Vec<(usize, AnyBatch, Lineage)>,
    pub(crate) can_fold: bool,
    /// The batch is its input 0.
    pub reporter: Reporter,
}

impl TransformOutput {
    /// Passes a batch on. Of several on one port, the earlier one's rows come first for each input row.
    pub fn emit(&mut self, port: usize, batch: impl Batch, lineage: Lineage) {
        self.emit_any(port, AnyBatch::new(batch), lineage);
    }

    /// Like [`emit`](Self::emit), for a transform that does not know the type of its batches.
    pub fn emit_any(&mut self, port: usize, batch: AnyBatch, lineage: Lineage) {
        if batch.num_rows() > 0 {
            self.emitted.push((port, batch, lineage));
        }
    }

    /// The batch's rows in runs, each with the watermark just before it.
    /// Only for a transform that is declared as folding or as reading watermarks.
    pub fn watermarks(&self) -> impl Iterator<Item = (Range<usize>, EpochMillis)> + '_ {
        self.reporter.inputs.iter().take(1).flat_map(|positions| positions.seen_watermarks())
    }

    /// Whether rows of this batch may be folded: those whose windows are all open at their watermark.
    /// It is false where the next operator's watermark could be ahead of that, as with idle partitions.
    pub fn can_fold(&self) -> bool {
        self.can_fold
    }

    /// The port and batch of each `emit` so far: for driving a transform by hand.
    pub fn take_emitted(&mut self) -> Vec<(usize, AnyBatch)> {
        self.emitted.drain(..).map(|(port, batch, _)| (port, batch)).collect()
    }
}

/// A partial result costs about as much to exchange and merge as this many rows that are not folded.
const ROWS_PER_PARTIAL: usize = 4;

/// Finds out whether a folding transform shrinks the data, and rests it for a while where it does not.
#[derive(Debug)]
pub struct FoldTrial {
    trial_rows_out: usize,
    rest_rows: usize,
    rows_in: usize,
    rows_out: usize,
    rows_to_rest: usize,
}

impl FoldTrial {
    /// Judges each time that `trial_rows_out` rows have come out. If folding did not pay, `rest_rows` rows
    /// pass unfolded before the next trial.
    pub fn new(trial_rows_out: usize, rest_rows: usize) -> Self {
        Self { trial_rows_out, rest_rows, rows_in: 0, rows_out: 0, rows_to_rest: 0 }
    }

    /// Counts rows that went into the fold, and the rows and partial results that it has to exchange for them.
    pub fn note(&mut self, rows_in: usize, rows_out: usize) {
        self.rows_in += rows_in;
        self.rows_out += rows_out;
        if self.rows_out >= self.trial_rows_out {
            let pays = self.rows_in >= ROWS_PER_PARTIAL * self.rows_out;
            (self.rows_in, self.rows_out) = (0, 0);
            self.rows_to_rest = if pays { 0 } else { self.rest_rows };
        }
    }

    /// Whether the next `rows` should pass unfolded.
    pub fn rests_for(&mut self, rows: usize) -> bool {
        let rests = self.rows_to_rest > 0;
        self.rows_to_rest = self.rows_to_rest.saturating_sub(rows);
        rests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fold_rests_only_after_a_whole_trial_that_did_not_pay() {
        let mut trial = FoldTrial::new(10, 100);
        trial.note(9, 9);
        assert!(!trial.rests_for(1));
        trial.note(31, 1);
        assert!(!trial.rests_for(1));
        trial.note(39, 10);
        assert_eq!([60, 60, 60].map(|rows| trial.rests_for(rows)), [true, true, false]);
    }
}
