//! What a window operator has decided to do to its accumulators, and the rows that come of it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use floodmark_base::Result;
use floodmark_expr::text::show_value;
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::WindowProperty;
use floodmark_runtime::Output;
use floodmark_state::keyed::Slots;
use floodmark_time::EpochMillis;
use floodmark_time::calendar::ShowWindow;
use floodmark_time::lifecycle::fire_time;

use super::revisions::Revisions;
use super::{Spec, Window};
use crate::accumulators::{Accumulators, Failure, Step};
use crate::common::encoding::{EncodedRows, encode};
use crate::common::pieces::{PIECE_BYTES, RowSizes};
use crate::common::window_clock::{millis, timestamps};

/// The most rows in one batch of results.
const BATCH_ROWS: usize = 4096;

/// About what a short value adds to a list, for each step that has yet to run.
const LISTED_VALUE_BYTES: usize = 32;

/// The slots below this are never handed out. Whoever uses one clears it straight away.
pub(super) const SCRATCH_SLOTS: usize = 1024;

/// What brought a result about.
#[derive(Debug, Clone, Copy)]
pub(super) enum Cause {
    Row(usize),
    Watermark(EpochMillis),
    Clock,
}

/// Results whose `Emit` steps have not run yet.
#[derive(Default)]
struct Promised {
    keys: EncodedRows,
    windows: Vec<(Window, Cause)>,
}

impl Promised {
    fn take(&self, indexes: &[u32]) -> Self {
        let mut taken = Self::default();
        for &index in indexes {
            taken.keys.push(self.keys.get(index as usize));
            taken.windows.push(self.windows[index as usize]);
        }
        taken
    }
}

pub(super) struct Results {
    spec: Arc<Spec>,
    pub(super) accumulators: Accumulators,
    pub(super) slots: Slots,
    pub(super) steps: Vec<Step>,
    promised: Promised,
    /// The largest row or state that has come in, if results can repeat it.
    pub(super) widest_bytes: usize,
    /// What the lists among the promised results can take at most.
    list_bytes: usize,
    pub(super) revisions: Option<Revisions>,
}

impl Results {
    pub(super) fn new(spec: Arc<Spec>) -> Self {
        Self {
            accumulators: spec.accumulators.fresh(),
            slots: Slots::starting_at(SCRATCH_SLOTS as u32),
            steps: Vec::new(),
            promised: Promised::default(),
            widest_bytes: 0,
            list_bytes: 0,
            revisions: spec.revises().then(Revisions::default),
            spec,
        }
    }

    #[inline]
    pub(super) fn revises(&self) -> bool {
        self.revisions.is_some()
    }

    /// Makes what a slot holds now the result of a key's window.
    #[inline]
    pub(super) fn emit(&mut self, key: &[u8], window: Window, slot: u32, cause: Cause) {
        self.steps.push(Step::Emit { slot });
        self.promised.keys.push(key);
        self.promised.windows.push((window, cause));
    }

    /// Takes back any result of a window that has ceased to exist.
    pub(super) fn withdraw(&mut self, key: &[u8], window: Window, cause: Cause) {
        if self.revises() {
            self.emit(key, window, 0, cause);
        }
    }

    #[inline]
    pub(super) fn release(&mut self, slot: u32) {
        self.steps.push(Step::Clear { slot });
        self.slots.release(slot);
    }

    /// Takes note of rows or partial aggregates that are about to be added.
    pub(super) fn expect_values_of(&mut self, rows: &Rows) {
        if self.spec.repeats_wide_values {
            self.widest_bytes = self.widest_bytes.max(RowSizes::of(rows.columns()).widest(rows.len()));
        }
    }

    /// Whether it is time to flush. It is asked at least once after each window.
    #[inline]
    pub(super) fn is_full(&mut self) -> bool {
        let results = self.promised.windows.len();
        let mut bytes = self.promised.keys.size_bytes();
        if self.spec.repeats_wide_values && results > 0 {
            // The results of one window hold no more than the accumulators do.
            self.list_bytes += self.accumulators.size_bytes(0) + self.steps.len() * LISTED_VALUE_BYTES;
            bytes += self.list_bytes.max(results * self.widest_bytes);
        }
        results + SCRATCH_SLOTS > BATCH_ROWS || bytes >= PIECE_BYTES
    }

    /// Runs the steps so far, and emits their results.
    pub(super) fn flush(&mut self, input: Option<&Rows>, output: &mut Output) -> Result<()> {
        if self.steps.is_empty() {
            return Ok(());
        }
        let (values, failures) = if self.revises() {
            self.accumulators.run_holding(input, &self.steps)?
        } else {
            (self.accumulators.run(input, &self.steps)?, Vec::new())
        };
        self.steps.clear();
        self.list_bytes = 0;
        if self.promised.windows.is_empty() {
            return Ok(());
        }
        let values = Rows::new(values, self.promised.windows.len())?;
        if self.spec.counts_rows {
            let (picks, changes) = self.changes(&values, &failures)?;
            self.send(&self.promised.take(&picks), &changes, output)?;
        } else {
            self.send(&self.promised, &values, output)?;
        }
        self.promised.keys.clear();
        self.promised.windows.clear();
        Ok(())
    }

    /// The changes that values with a count of their rows make, and which result each comes from.
    fn changes(&mut self, counted: &Rows, failures: &[Failure]) -> Result<(Vec<u32>, Rows)> {
        let (values, counts) = counted.columns().split_at(counted.columns().len() - 1);
        let has_rows = counts[0].as_primitive::<Int64Type>().values().iter().map(|&count| count > 0);
        let Some(revisions) = &mut self.revisions else {
            let picks: Vec<_> = (0..).zip(has_rows).filter_map(|(index, has)| has.then_some(index)).collect();
            let kept = counted.with_columns(values.to_vec())?.take(&picks)?;
            return Ok((picks, kept));
        };
        let encoded = encode(values, counted.len());
        let (mut picks, mut kinds, mut changed) = (Vec::new(), Vec::new(), EncodedRows::default());
        let mut failures = failures.iter().peekable();
        for (index, has_rows) in has_rows.enumerate() {
            let (key, (window, cause)) = (self.promised.keys.get(index), self.promised.windows[index]);
            if !matches!(cause, Cause::Row(_)) {
                revisions.revised_keys.push(key);
            }
            let error = failures.next_if(|(failed, _)| *failed == index).map(|(_, error)| error.to_string());
            let has_result = has_rows && error.is_none();
            revisions.set_failure(key, window, error);
            revisions.revise(key, window, has_result.then(|| encoded.get(index)), |kind, values| {
                picks.push(index as u32);
                kinds.push(kind);
                changed.push(values);
            });
        }
        Ok((
            picks,
            Rows::new(self.spec.value_decoder.decode(changed.iter())?, changed.len())?.with_kinds(kinds),
        ))
    }

    fn send(&self, results: &Promised, values: &Rows, output: &mut Output) -> Result<()> {
        if output.needs_causes(0) {
            self.tell_causes(results, output);
        }
        for first in (0..values.len()).step_by(BATCH_ROWS) {
            let values = values.slice(first, BATCH_ROWS.min(values.len() - first));
            let (indexes, spec) = (first..first + values.len(), &self.spec);
            let mut columns =
                spec.key_decoder.decode(indexes.clone().map(|index| results.keys.get(index)))?;
            let windows = results.windows[indexes].iter().map(|(window, _)| window);
            let starts = match columns.pop_if(|_| spec.is_attached()) {
                Some(starts) => millis(&starts)?.to_vec(),
                None => windows.clone().map(|window| window.start).collect(),
            };
            if output.reporter.is_tracing() {
                (first..).zip(&starts).try_for_each(|(index, &start)| {
                    self.trace(results, index, start, values.kind(index - first), output)
                })?;
            }
            columns.extend_from_slice(values.columns());
            for (property, data_type) in &spec.properties {
                let ends = windows.clone().map(|window| window.end);
                let column: ArrayRef = match property {
                    WindowProperty::Start => timestamps(starts.clone(), data_type)?,
                    WindowProperty::End => timestamps(ends.collect::<Vec<_>>(), data_type)?,
                    WindowProperty::Time => timestamps(spec.clock.window_times(ends), data_type)?,
                };
                columns.push(column);
            }
            output.emit(0, values.with_columns(columns)?);
        }
        Ok(())
    }

    fn tell_causes(&self, results: &Promised, output: &mut Output) {
        for (key, &(window, cause)) in results.keys.iter().zip(&results.windows) {
            match cause {
                Cause::Row(row) => output.caused_by_row(0, 0, row),
                Cause::Watermark(watermark) => {
                    output.caused_by_timer(0, watermark, self.spec.clock.instant(fire_time(window.end)), key);
                }
                Cause::Clock => output.caused_by_clock(0),
            }
        }
    }

    fn trace(
        &self,
        results: &Promised,
        index: usize,
        start: i64,
        kind: RowKind,
        output: &Output,
    ) -> Result<()> {
        let (window, Cause::Watermark(watermark)) = results.windows[index] else { return Ok(()) };
        let values = self.spec.key_decoder.values(results.keys.get(index))?;
        let shown =
            values.iter().zip(&self.spec.key_types).map(|(value, data_type)| show_value(value, data_type));
        let shown: Vec<_> = shown.take(values.len() - usize::from(self.spec.is_attached())).collect();
        let key = if shown.is_empty() { String::new() } else { format!(" for key {}", shown.join(", ")) };
        let text = format!("window {} fires{key}", ShowWindow(start, window.end));
        if kind.is_addition() { output.reporter.trace(None, watermark, &text) } else { Ok(()) }
    }
}
