//! The operator of every window aggregate: it follows time, judges rows and decides when windows speak.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use floodmark_base::Result;
use floodmark_expr::{RowKind, Rows, Value};
use floodmark_runtime::monitor::{FailingRows, Pending};
use floodmark_runtime::{Event, Input, Operator, Output, PassOn};
use floodmark_state::keyed::{LOOKAHEAD, Slots, StateTable};
use floodmark_state::{StateBackend, StateKey};
use floodmark_time::calendar::ShowWindow;
use floodmark_time::lifecycle::{Phase, fire_time, phase};
use floodmark_time::window::TimeDomain;
use floodmark_time::{EpochMillis, MAX_WATERMARK, MIN_WATERMARK};

use super::results::{Cause, Results};
use super::revisions::Delayed;
use super::{Spec, Window, fold};
use crate::accumulators::Step;
use crate::common::dropped::LateRows;
use crate::common::encoding::{EncodedRows, encode_key};
use crate::common::window_clock::millis;

/// What becomes of a row, with the accumulator slot that takes it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Placement {
    OnTime(u32),
    /// Some of its windows have fired, but none is closed.
    LateAccepted(u32),
    /// Some of its windows are closed.
    PartlyLate(u32),
    Late,
    /// It falls between windows that are shorter than their slide.
    NoWindow,
}

/// What has accumulators of its own: one key's share of a slice, or a session.
pub(super) struct Part {
    pub(super) key: u32,
    pub(super) bounds: Window,
    pub(super) slot: u32,
}

/// The windows of one worker's keys.
pub(super) trait WindowState {
    /// Whether a watermark fires the windows of all keys together in the order of their ends.
    const FIRES_IN_ORDER: bool;

    type OfKey: Default;

    /// The same with no keys.
    fn fresh(&self) -> Self;

    fn keys(&self) -> &StateTable<Self::OfKey>;

    fn keys_mut(&mut self) -> &mut StateTable<Self::OfKey>;

    /// A slot for each key that is about to get a row. It lasts until the next [`sweep`](Self::sweep).
    fn key_slots(&mut self, keys: &EncodedRows) -> Vec<u32>;

    /// The slot of a key that is about to get a part.
    fn key_slot(&mut self, key: &[u8]) -> u32;

    /// Starts to fetch what [`place`](Self::place) will need.
    fn prefetch(&self, key: u32, time: i64);

    fn place(
        &mut self,
        key: u32,
        time: i64,
        watermark: i64,
        cause: Cause,
        results: &mut Results,
    ) -> Placement;

    /// Appends the windows of a row that has been placed.
    fn windows(&self, key: u32, time: i64, windows: &mut Vec<Window>);

    /// Emits what a key's window holds now.
    fn evaluate(&self, key: &[u8], window: Window, cause: Cause, results: &mut Results);

    /// The same just after a row has joined or left the window. The calls for one window skip no row between them.
    fn revise(&mut self, key: &[u8], window: Window, (_, row): (RowKind, usize), results: &mut Results) {
        self.evaluate(key, window, Cause::Row(row), results);
    }

    /// No watermark below this fires or removes anything.
    fn due(&self) -> i64;

    /// Does some of what the watermark's rise calls for, and tells whether there may be more.
    fn fire_next(&mut self, from: i64, to: i64, cause: Cause, results: &mut Results) -> bool;

    /// Forgets the keys that have no windows.
    fn sweep(&mut self);

    /// The window that fires next, and about how many wait.
    fn next_window(&self, watermark: i64) -> Option<(Window, usize)>;

    /// The parts of these ascending keys: by key, and then by time.
    fn parts_of(&self, keys: &[u32]) -> Vec<Part>;

    /// As [`due`](Self::due), for the key that has these parts.
    fn due_of(&self, parts: &[Part], watermark: i64) -> i64;

    /// The slot of a part that is loaded, or comes from folding.
    fn slot_of(&mut self, key: u32, part: Window, slots: &mut Slots) -> u32;

    fn size_bytes(&self) -> usize;
}

/// A batch of rows, with what each needs to be placed.
struct Arrived {
    rows: Rows,
    keys: EncodedRows,
    key_slots: Vec<u32>,
    times: ScalarBuffer<i64>,
    now: EpochMillis,
}

pub(super) struct WindowOperator<S> {
    pub(super) spec: Arc<Spec>,
    pub(super) state: S,
    pub(super) results: Results,
    pub(super) late: LateRows,
    input_watermark: EpochMillis,
    /// The same in the windows' time.
    pub(super) watermark: i64,
    pub(super) early_results: Delayed,
    pub(super) late_results: Delayed,
    /// The windows of the row at hand.
    windows: Vec<Window>,
}

impl<S: WindowState> WindowOperator<S> {
    pub(super) fn new(spec: Arc<Spec>, state: S, late: LateRows) -> Self {
        let (results, (early_results, late_results, windows)) =
            (Results::new(Arc::clone(&spec)), Default::default());
        Self {
            spec,
            state,
            results,
            late,
            input_watermark: MIN_WATERMARK,
            watermark: MIN_WATERMARK,
            early_results,
            late_results,
            windows,
        }
    }

    /// Brings back the keys of a call's rows and partial aggregates.
    fn fetch(
        &mut self,
        keys: Option<&EncodedRows>,
        partials: Option<&Rows>,
        state: &mut StateBackend,
    ) -> Result<()> {
        let partials = partials.filter(|_| state.has_spilled_keys());
        let partial_keys = partials.map(|partials| fold::partial_keys(partials, 0..partials.len()));
        state
            .fetch(keys.into_iter().chain(&partial_keys).flat_map(EncodedRows::iter).map(StateKey::new), self)
    }

    fn arrive(&mut self, rows: Rows, keys: EncodedRows, now: EpochMillis) -> Result<Arrived> {
        self.results.expect_values_of(&rows);
        // A clock that was set back between two runs must not make rows late.
        let clock_time = now.max(self.spec.clock.instant(self.watermark).saturating_add(1));
        let times = self.spec.row_time.read(&rows, self.spec.clock, clock_time)?;
        Ok(Arrived { key_slots: self.state.key_slots(&keys), keys, times, rows, now })
    }

    fn add_rows(
        &mut self,
        arrived: &Arrived,
        range: Range<usize>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        let is_plain = self.spec.emit.early_delay_ms.is_none() && !output.reporter.is_tracing();
        for row in range {
            if let Some(&key) = arrived.key_slots.get(row + LOOKAHEAD) {
                self.state.prefetch(key, arrived.times[row + LOOKAHEAD]);
            }
            let (key, time) = (arrived.key_slots[row], arrived.times[row]);
            match self.state.place(key, time, self.watermark, Cause::Row(row), &mut self.results) {
                Placement::OnTime(slot) if is_plain => {
                    self.results.steps.push(Step::apply(arrived.rows.kind(row), row, slot))
                }
                placement => self.add_unusual_row(arrived, row, placement, output, pass_on)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn add_unusual_row(
        &mut self,
        arrived: &Arrived,
        row: usize,
        placement: Placement,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        self.windows.clear();
        if self.spec.revises() || output.reporter.is_tracing() {
            self.state.windows(arrived.key_slots[row], arrived.times[row], &mut self.windows);
        }
        let copy = self.spec.accounted_copy.as_ref();
        if copy.is_none_or(|(column, value)| Value::from_array(arrived.rows.column(*column), row) == *value) {
            self.account(arrived, row, placement, output)?;
        }
        let (Placement::OnTime(slot) | Placement::LateAccepted(slot) | Placement::PartlyLate(slot)) =
            placement
        else {
            return Ok(());
        };
        self.results.steps.push(Step::apply(arrived.rows.kind(row), row, slot));
        let (key, emit) = (arrived.keys.get(row), self.spec.emit);
        for &window in &self.windows {
            let (delay_ms, delayed) = match phase(window.end, emit.allowed_lateness_ms, self.watermark) {
                Phase::Open => (emit.early_delay_ms, &mut self.early_results),
                Phase::Lingering => (emit.late_delay_ms.or(Some(0)), &mut self.late_results),
                Phase::Closed => continue,
            };
            match delay_ms {
                Some(0) => self.state.revise(key, window, (arrived.rows.kind(row), row), &mut self.results),
                Some(delay_ms) => delayed.add(key, window, arrived.now.saturating_add(delay_ms)),
                None => {}
            }
            if self.results.is_full() {
                self.results.flush(Some(&arrived.rows), output)?;
                pass_on(output)?;
            }
        }
        Ok(())
    }

    /// Counts and traces a row, and drops it if it is late.
    fn account(
        &mut self,
        arrived: &Arrived,
        row: usize,
        placement: Placement,
        output: &mut Output,
    ) -> Result<()> {
        let (clock, watermark) = (self.spec.clock, self.input_watermark);
        let verdict = match placement {
            Placement::OnTime(_) => "on time",
            Placement::NoWindow => "in no window",
            Placement::LateAccepted(_) => {
                output.reporter.late_accepted((0, row));
                "late, accepted"
            }
            Placement::PartlyLate(_) => {
                output.reporter.partly_late((0, row));
                "partly late"
            }
            Placement::Late => {
                self.late.drop_row(
                    output,
                    &arrived.rows,
                    row,
                    clock.zone().to_utc(arrived.times[row]),
                    watermark,
                )?;
                "late, dropped"
            }
        };
        if !output.reporter.is_tracing() {
            return Ok(());
        }
        let attached_start = match self.spec.keys.last().filter(|_| self.spec.is_attached()) {
            Some(&column) => Some(millis(&arrived.rows.column(column).slice(row, 1))?[0]),
            None => None,
        };
        let show = |window: &Window| ShowWindow(attached_start.unwrap_or(window.start), window.end);
        let text = match self.windows.as_slice() {
            [] => verdict.to_owned(),
            [only] => format!("window {}: {verdict}", show(only)),
            [first, .., last] => {
                format!("{} windows, {} to {}: {verdict}", self.windows.len(), show(first), show(last))
            }
        };
        output.reporter.trace(Some((0, row)), watermark, &text)
    }

    fn add_partials(&mut self, partials: &Rows, range: Range<usize>) -> Result<()> {
        let keys = self.state.key_slots(&fold::partial_keys(partials, range.clone()));
        let states = || fold::partial_states(partials, range.clone());
        let slot_of = |(key, (slice, _))| {
            self.state.slot_of(key, Window { start: slice, end: slice }, &mut self.results.slots)
        };
        let slots: Vec<_> = keys.into_iter().zip(states()).map(slot_of).collect();
        self.results.accumulators.merge_states(&slots, states().map(|(_, state)| state))
    }

    /// Raises the watermark, and fires and removes what that calls for. `flush` takes each batch of results.
    #[inline]
    fn advance(
        &mut self,
        watermark: EpochMillis,
        cause: Cause,
        mut flush: impl FnMut(&mut Results) -> Result<()>,
    ) -> Result<()> {
        let to = self.spec.clock.local_watermark(watermark).max(self.watermark);
        while let Some((window, key)) = self.late_results.pop_closed(self.spec.emit.allowed_lateness_ms, to) {
            self.state.evaluate(&key, window, cause, &mut self.results);
        }
        // A closed window gives its last result below, so an early one is no longer due.
        while self.early_results.pop_closed(self.spec.emit.allowed_lateness_ms, to).is_some() {}
        if to >= self.state.due() {
            while self.state.fire_next(self.watermark, to, cause, &mut self.results) {
                if self.results.is_full() {
                    flush(&mut self.results)?;
                }
            }
        }
        (self.watermark, self.input_watermark) = (to, watermark);
        Ok(())
    }

    fn emit_delayed(&mut self, now: EpochMillis) {
        for (window, key) in
            self.early_results.take_due(now).into_iter().chain(self.late_results.take_due(now))
        {
            if phase(window.end, self.spec.emit.allowed_lateness_ms, self.watermark) != Phase::Closed {
                self.state.evaluate(&key, window, Cause::Clock, &mut self.results);
            }
        }
    }
}

impl<S: WindowState> Operator for WindowOperator<S> {
    fn process(&mut self, input: Input<'_>, output: &mut Output) -> Result<()> {
        self.process_in_parts(input, output, &mut |_| Ok(()))
    }

    fn process_in_parts(
        &mut self,
        mut input: Input<'_>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        if S::FIRES_IN_ORDER {
            output.promise_order();
        }
        let (rows, partials) = (input.take::<Rows>(0)?, input.take::<Rows>(fold::PARTIALS)?);
        let keys = rows.as_ref().map(|rows| encode_key(rows, &self.spec.keys));
        self.fetch(keys.as_ref(), partials.as_ref(), input.state)?;
        if let Some(delay_ms) = self.spec.clock_delay_ms {
            self.advance(input.now.saturating_sub(delay_ms), Cause::Clock, |results| {
                results.flush(None, output).and_then(|()| pass_on(output))
            })?;
        } else {
            (self.watermark, self.input_watermark) =
                (self.spec.clock.local_watermark(input.watermark), input.watermark);
        }
        let arrived = rows.zip(keys).map(|(rows, keys)| self.arrive(rows, keys, input.now)).transpose()?;
        let rows = arrived.as_ref().map(|arrived| &arrived.rows);
        partials.iter().for_each(|partials| self.results.expect_values_of(partials));
        for event in input.events {
            match (event, &arrived, &partials) {
                (Event::Rows { input: 0, rows }, Some(arrived), _) => {
                    self.add_rows(arrived, rows.clone(), output, pass_on)?
                }
                (Event::Rows { rows: range, .. }, _, Some(partials)) => {
                    // A slot that is handed out again must be cleared first.
                    self.results.flush(rows, output)?;
                    self.add_partials(partials, range.clone())?;
                }
                (&Event::Watermark(watermark), ..)
                    if self.spec.clock_delay_ms.is_none() || watermark == MAX_WATERMARK =>
                {
                    // The next operator can take no result that comes after a dropped row that is still here.
                    if self.late.has_rows() && self.spec.clock.local_watermark(watermark) >= self.state.due()
                    {
                        self.late.finish(output)?;
                    }
                    self.advance(watermark, Cause::Watermark(watermark), |results| {
                        results.flush(rows, output).and_then(|()| pass_on(output))
                    })?;
                    // A firing is traced as it is flushed, and must come before the next row's line.
                    if output.reporter.is_tracing() {
                        self.results.flush(rows, output)?;
                        pass_on(output)?;
                    }
                }
                _ => {}
            }
        }
        self.emit_delayed(input.now);
        self.results.flush(rows, output)?;
        if let Some(revisions) = &mut self.results.revisions {
            revisions.forget_closed(self.spec.emit.allowed_lateness_ms, self.watermark)?;
            for key in std::mem::take(&mut revisions.revised_keys).iter() {
                self.state
                    .keys()
                    .find(key)
                    .into_iter()
                    .for_each(|slot| self.state.keys_mut().mark_changed(slot));
            }
        }
        self.state.sweep();
        self.late.finish(output)
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        let due = Some(self.state.due()).filter(|&due| due != MAX_WATERMARK);
        let window = self.spec.clock_delay_ms.zip(due).map(|(delay_ms, due)| {
            self.spec.clock.instant(due.max(self.watermark.saturating_add(1))).saturating_add(delay_ms)
        });
        [window, self.early_results.due_at, self.late_results.due_at].into_iter().flatten().min()
    }

    fn time_domain(&self) -> Option<TimeDomain> {
        Some(if self.spec.clock_delay_ms.is_some() {
            TimeDomain::ProcessingTime
        } else {
            TimeDomain::EventTime
        })
    }

    fn failing_rows(&self) -> Option<FailingRows> {
        let failures = &self.results.revisions.as_ref()?.failures;
        Some(FailingRows { rows: failures.len() as u64, error: failures.values().next()?.clone() })
    }

    fn pending(&self) -> Option<Pending> {
        let (window, count) =
            self.state.next_window(self.watermark).filter(|_| self.spec.clock_delay_ms.is_none())?;
        Some(Pending {
            needs_watermark: self.spec.clock.instant(fire_time(window.end)),
            window: (!self.spec.is_attached()).then_some((window.start, window.end)),
            results: count as u64,
        })
    }
}
