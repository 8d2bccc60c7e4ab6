//! An operator together with the part of its state that is on disk.
//!
//! The operator fetches the keys of its rows itself. Everything else happens around its calls, here: keys that are due
//! are woken before a call, and the operator spills after one if the budget is spent.

use floodmark_base::{AnyBatch, Result};
use floodmark_state::{Due, StateBackend, StateSnapshot, Waking, migration};
use floodmark_time::window::TimeDomain;
use floodmark_time::{EpochMillis, MAX_WATERMARK};

use crate::monitor::Pending;
use crate::operator::last_watermark;
use crate::{Context, Event, Input, Operator, Output, PassOn};

/// An [`Input`] that has yet to be given its state.
pub struct Work<'a> {
    pub batches: Vec<Option<AnyBatch>>,
    pub events: &'a [Event],
    pub watermark: EpochMillis,
    pub now: EpochMillis,
}

impl Work<'_> {
    /// Nothing happens, at the time when this is over.
    fn afterwards(&self) -> Work<'static> {
        let watermark = last_watermark(self.events).unwrap_or(self.watermark);
        Work { batches: Vec::new(), events: &[], watermark, now: self.now }
    }
}

pub struct StatefulOperator {
    pub operator: Box<dyn Operator>,
    pub(crate) state: StateBackend,
}

impl StatefulOperator {
    /// The instance of the context's worker. If the operator is not keyed, that has all its state.
    pub fn new(operator: Box<dyn Operator>, is_keyed: bool, context: &Context) -> Self {
        let (worker, workers) = if is_keyed { (context.worker, context.workers) } else { (0, 1) };
        let groups = floodmark_state::groups_of_worker(worker, workers);
        Self { operator, state: StateBackend::new(&context.state, groups) }
    }

    pub fn process(&mut self, work: Work<'_>, output: &mut Output, pass_on: PassOn<'_>) -> Result<()> {
        self.state.set_time(work.now);
        let afterwards = work.afterwards();
        if self.state.has_spilled_keys() {
            let mut waking = self.state.start_waking(Due::at(last_watermark(work.events), Some(work.now)))?;
            let mut common = Vec::new();
            self.operator.save_common(&mut common)?;
            self.state.wake(&mut waking, self.operator.as_mut())?;
            if !waking.is_done() {
                return self.process_in_lots(work, waking, &common, output, pass_on);
            }
        }
        self.call(work, output, pass_on)?;
        self.state.count_memory(self.operator.as_ref())?;
        if self.state.should_spill() {
            self.finish_put_off_work(afterwards, output, pass_on)?;
            self.state.spill(self.operator.as_mut())?;
        }
        Ok(())
    }

    /// The first lot of due keys has been woken. `common` is what the operator had of no key before the call.
    #[cold]
    fn process_in_lots(
        &mut self,
        work: Work<'_>,
        mut waking: Waking,
        common: &[u8],
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        // Each lot begins with the earliest timers again.
        let pass_on = &mut |output: &mut Output| {
            output.is_in_order = false;
            pass_on(output)
        };
        let steps: Vec<_> =
            work.events.iter().filter(|event| matches!(event, Event::Watermark(_))).cloned().collect();
        let Work { watermark, now, .. } = work;
        let again = || Work { batches: Vec::new(), events: &steps, watermark, now };
        self.call(work, output, pass_on)?;
        loop {
            self.finish_put_off_work(again().afterwards(), output, pass_on)?;
            pass_on(output)?;
            if waking.is_done() {
                return self.state.spill(self.operator.as_mut());
            }
            self.state.set_aside(self.operator.as_mut(), common)?;
            self.state.wake(&mut waking, self.operator.as_mut())?;
            self.call(again(), output, pass_on)?;
        }
    }

    #[inline]
    fn call(&mut self, work: Work<'_>, output: &mut Output, pass_on: PassOn<'_>) -> Result<()> {
        let Work { batches, events, watermark, now } = work;
        let has_rows = batches.iter().any(Option::is_some);
        let input = Input { batches, events, watermark, now, state: &mut self.state };
        self.operator.process_in_parts(input, output, pass_on)?;
        if has_rows {
            self.state.note_working_set(self.operator.as_ref());
        }
        Ok(())
    }

    fn finish_put_off_work(
        &mut self,
        idle: Work<'_>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        if self.operator.before_spill() { self.call(idle, output, pass_on) } else { Ok(()) }
    }

    /// When it should be called even if there are no events.
    pub(crate) fn next_call(&self) -> Option<EpochMillis> {
        if self.state.should_spill() {
            return Some(EpochMillis::MIN);
        }
        // A processing-time timer fires once its millisecond is over.
        let timer = self
            .state
            .next_timer()
            .filter(|_| self.operator.time_domain() == Some(TimeDomain::ProcessingTime));
        let on_disk = [self.state.next_due().processing_time(), timer.map(|time| time.saturating_add(1))];
        on_disk.into_iter().flatten().chain(self.operator.next_processing_timer()).min()
    }

    pub(crate) fn pending(&self) -> Option<Pending> {
        let in_memory = self.operator.pending();
        let on_disk = self.state.next_due().event_time().into_iter().chain(self.state.next_timer()).min();
        let waits = |time: &EpochMillis| {
            *time < MAX_WATERMARK - 1 && self.operator.time_domain() == Some(TimeDomain::EventTime)
        };
        let Some(needs_watermark) = on_disk.filter(waits) else { return in_memory };
        let results = self.state.waiting_entries() + in_memory.as_ref().map_or(0, |pending| pending.results);
        let first = in_memory.filter(|pending| pending.needs_watermark <= needs_watermark);
        Some(Pending { results, ..first.unwrap_or(Pending { needs_watermark, window: None, results }) })
    }

    /// The memory that its state takes.
    pub fn state_bytes(&self) -> usize {
        self.state.memory_bytes()
    }

    pub fn snapshot(&mut self) -> Result<StateSnapshot> {
        self.state.snapshot(self.operator.as_mut())
    }

    /// Takes its keys from the [snapshots](Self::snapshot) of all workers.
    pub fn restore(&mut self, sections: &[&[u8]], now: EpochMillis) -> Result<()> {
        self.state.restore(sections, now, self.operator.as_mut())
    }

    /// Takes its keys from the sections of a checkpoint of format 1.
    pub(crate) fn migrate(&mut self, sections: &[&[u8]], now: EpochMillis) -> Result<()> {
        self.state.set_time(now);
        migration::restore(sections, &mut self.state, self.operator.as_mut())
    }
}
