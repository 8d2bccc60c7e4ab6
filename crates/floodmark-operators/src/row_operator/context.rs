//! One call of an operator: the time, and where results and late rows go.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use floodmark_base::Result;
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::Column;
use floodmark_runtime::{Input, Output, PassOn};
use floodmark_state::StateBackend;
use floodmark_time::EpochMillis;

use super::arrivals::{Arrival, Arrivals};
use super::records::{Records, join_record};
use crate::common::encoding::{EncodedRows, RowDecoder, append};
use crate::common::failing;
use crate::common::pieces::BATCH_ROWS;
use crate::common::positions::Stated;

/// Or of this many bytes, so that wide rows are still in the cache when each column is read from them.
const BATCH_BYTES: usize = 512 << 10;

/// What led to a result. It is good until the end of its call.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cause {
    Row { input: u8, row: u32 },
    Timer { index: u32 },
    Clock,
}

/// What became of a row that was not on time.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Late {
    Accepted,
    /// It is used, but may have missed rows that are gone.
    Partly,
    Dropped,
}

/// What an operator is given with each row and timer: the time, and the way to its results.
pub(crate) struct CallContext<'a> {
    /// On processing time it is the last millisecond that is over.
    pub(crate) watermark: EpochMillis,
    /// Timers up to this time are to fire. It is the watermark, unless later ones have yet to come from disk.
    pub(crate) fire_until: EpochMillis,
    pub(crate) state: &'a mut StateBackend,
    /// The processing time.
    pub(crate) now: EpochMillis,
    pub(super) output: &'a mut Output,
    pass_on: PassOn<'a>,
    /// For the operator to set, if the row that it is handling is late.
    pub(crate) late: Option<Late>,
    pub(super) is_tracing: bool,
    pub(super) states_positions: bool,
    /// Whether anything reads the `-U` of an update. A sink that overwrites by the result's key does not.
    pub(crate) emits_old_rows: bool,
    inputs: &'a [Option<Arrivals>],
    is_processing_time: bool,
    /// The watermark and timestamp of each timer that is a cause, and its key.
    timers: Vec<(EpochMillis, EpochMillis)>,
    timer_keys: EncodedRows,
}

impl<'a> CallContext<'a> {
    pub(super) fn new(
        output: &'a mut Output,
        pass_on: PassOn<'a>,
        input: Input<'a>,
        inputs: &'a [Option<Arrivals>],
        is_processing_time: bool,
    ) -> Self {
        let now = input.now;
        let watermark = if is_processing_time { now.saturating_sub(1) } else { input.watermark };
        let (timers, timer_keys) = Default::default();
        let is_tracing = output.reporter.is_tracing();
        Self {
            watermark,
            fire_until: watermark,
            state: input.state,
            now,
            output,
            pass_on,
            late: None,
            is_tracing,
            states_positions: false,
            emits_old_rows: true,
            inputs,
            is_processing_time,
            timers,
            timer_keys,
        }
    }

    /// The cause of what a key's timer emits.
    #[inline]
    pub(crate) fn timer(&mut self, time: EpochMillis, key: &[u8]) -> Cause {
        let is_placed = !self.is_processing_time && self.output.needs_causes(0);
        if is_placed || self.is_tracing {
            self.timers.push((self.watermark, time));
            self.timer_keys.push(key);
        }
        if is_placed { Cause::Timer { index: self.timers.len() as u32 - 1 } } else { Cause::Clock }
    }

    /// The time and key of each timer so far, if it is needed as a cause or for the trace.
    pub(super) fn fired(&self) -> impl ExactSizeIterator<Item = (EpochMillis, &[u8])> {
        self.timers.iter().map(|&(_, time)| time).zip(self.timer_keys.iter())
    }

    /// Whether a later operator needs the positions of the results.
    #[inline]
    pub(crate) fn states_positions(&self) -> bool {
        self.states_positions
    }

    /// See [`Output::watermark_at`].
    #[inline]
    pub(crate) fn watermark_at(&self, position: &[u8]) -> EpochMillis {
        self.output.watermark_at(position)
    }

    /// Sends on the [notes](failing::Notes) of results that have failed.
    pub(crate) fn hold_back(&mut self, notes: Rows) {
        failing::emit(notes, self.output);
    }

    /// See [`Output::promise_order`].
    #[inline]
    pub(crate) fn promise_order(&mut self) {
        self.output.promise_order();
    }

    /// The bytes to keep of a row whose results come later: behind its source record, if it has one.
    #[inline]
    pub(crate) fn with_record<'r>(&self, row: Arrival<'r>) -> Cow<'r, [u8]> {
        match self.record_of(row.cause()) {
            Some(record) => Cow::Owned(join_record(record, row.bytes())),
            None => Cow::Borrowed(row.bytes()),
        }
    }

    #[inline]
    fn record_of(&self, cause: Cause) -> Option<&'a [u8]> {
        let Cause::Row { input, row } = cause else { return None };
        record_at(&self.inputs[usize::from(input)].as_ref()?.rows, row as usize)
    }

    /// Passes rows on, each with its cause.
    pub(crate) fn emit(&mut self, rows: Rows, causes: &[Cause]) -> Result<()> {
        if self.output.needs_causes(0) {
            let positions = rows.positions().filter(|_| self.output.passes_on_time_rows());
            let position =
                |result| positions.map_or(&[][..], |positions| positions.as_binary::<i32>().value(result));
            causes.iter().enumerate().for_each(|(result, cause)| match *cause {
                // The row that has come last need not be the last by position.
                Cause::Row { .. } if !position(result).is_empty() => {
                    self.output.caused_at(0, position(result))
                }
                Cause::Row { input, row } => self.output.caused_by_row(0, input.into(), row as usize),
                Cause::Timer { index } => {
                    let (watermark, time) = self.timers[index as usize];
                    self.output.caused_by_timer(0, watermark, time, self.timer_keys.get(index as usize));
                }
                Cause::Clock => self.output.caused_by_clock(0),
            });
        }
        let records = self.source_records(&rows, causes);
        let positions = rows.positions().filter(|_| self.states_positions).cloned();
        self.output.emit(0, rows.with_records(records).with_positions(positions));
        (self.pass_on)(self.output)
    }

    /// A result that an arriving row adds keeps that row's source record, as it keeps its position. Any other
    /// has the record of the kept row that it is made of.
    fn source_records(&self, results: &Rows, causes: &[Cause]) -> Option<ArrayRef> {
        if self.inputs.iter().flatten().all(|input| input.rows.records().is_none()) {
            return results.records().cloned();
        }
        let record = |(result, cause): (usize, &Cause)| {
            let arriving = self.record_of(*cause).filter(|_| results.kind(result).is_addition());
            arriving.or_else(|| record_at(results, result))
        };
        Some(Arc::new(causes.iter().enumerate().map(record).collect::<BinaryArray>()))
    }
}

#[inline]
fn record_at(rows: &Rows, row: usize) -> Option<&[u8]> {
    Some(rows.records().filter(|records| records.is_valid(row))?.as_binary::<i32>().value(row))
}

/// All about a batch of results but their values.
#[derive(Default)]
pub(crate) struct ResultFacts {
    kinds: Vec<RowKind>,
    causes: Vec<Cause>,
    pub(crate) records: Records,
    positions: Stated,
}

impl ResultFacts {
    /// Adds a result whose position is made of two parts.
    #[inline]
    pub(crate) fn push(&mut self, kind: RowKind, position: [&[u8]; 2], cause: Cause) {
        self.positions.set(self.kinds.len(), position);
        self.kinds.push(kind);
        self.causes.push(cause);
    }

    /// Whether the batch is full, if its values take so much.
    #[inline]
    pub(crate) fn is_full(&self, value_bytes: usize) -> bool {
        self.kinds.len() >= BATCH_ROWS || value_bytes + self.records.size_bytes() >= BATCH_BYTES
    }

    pub(crate) fn emit(&mut self, columns: Vec<ArrayRef>, context: &mut CallContext<'_>) -> Result<()> {
        let len = self.kinds.len();
        let rows = Rows::new(columns, len)?
            .with_kinds(std::mem::replace(&mut self.kinds, Vec::with_capacity(len)))
            .with_records(self.records.finish(len))
            .with_positions(self.positions.finish(len)?);
        context.emit(rows, &self.causes)?;
        self.causes.clear();
        Ok(())
    }
}

/// Encoded results, which become columns a batch at a time.
pub(crate) struct Results {
    decoder: RowDecoder,
    rows: EncodedRows,
    facts: ResultFacts,
}

impl Results {
    pub(crate) fn new(columns: &[Column]) -> Self {
        Self { decoder: RowDecoder::of(columns), rows: EncodedRows::default(), facts: ResultFacts::default() }
    }

    /// Adds the row that is made of these parts. Each may come from [`CallContext::with_record`].
    #[inline]
    pub(crate) fn push<const N: usize>(&mut self, kind: RowKind, parts: [&[u8]; N], cause: Cause) {
        self.push_at(kind, parts, [&[], &[]], cause);
    }

    /// The same for a result whose position is made of two parts.
    #[inline]
    pub(crate) fn push_at<const N: usize>(
        &mut self,
        kind: RowKind,
        parts: [&[u8]; N],
        position: [&[u8]; 2],
        cause: Cause,
    ) {
        let parts = parts.map(|part| self.facts.records.take_from(self.rows.len(), part));
        self.rows.push_with(|bytes| {
            parts.iter().filter(|part| !part.is_empty()).for_each(|part| append(bytes, part))
        });
        self.facts.push(kind, position, cause);
    }

    #[inline]
    pub(crate) fn flush_if_full(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        if self.facts.is_full(self.rows.size_bytes()) { self.flush(context) } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        if !self.rows.is_empty() {
            self.facts.emit(self.decoder.decode(self.rows.iter())?, context)?;
            self.rows.clear();
        }
        Ok(())
    }
}
