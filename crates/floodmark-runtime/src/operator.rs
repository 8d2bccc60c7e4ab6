//! Operators: state machines over keyed rows and watermarks, in the order of the time contract.
//!
//! An [`Operator`] has no threads, clocks or channels of its own. It is called with an [`Input`], which lists what has happened,
//! and writes to an [`Output`]. Each worker has one instance, which gets all the rows of its key groups.
//!
//! Its results must depend only on the order of the events, and not on how they are cut into calls. What it does for one key
//! must not depend on any other, since any of them may be on disk or on another worker. Before it touches a key, it
//! [fetches](StateBackend::fetch) it.

use std::ops::Range;

use floodmark_base::{AnyBatch, Batch, Result};
use floodmark_state::{HotState, StateBackend};
use floodmark_time::EpochMillis;
use floodmark_time::window::TimeDomain;

use crate::causes::Causes;
use crate::monitor::{FailingRows, Pending, Reporter};
use crate::row_position::InputOrder;

/// A stateful step. Each worker has one instance, for the key groups that it owns.
pub trait Operator: HotState {
    /// Handles the events in order, and then the processing-time timers that are due at `input.now`.
    fn process(&mut self, input: Input<'_>, output: &mut Output) -> Result<()>;

    /// What the runtime calls in place of [`process`](Self::process). An operator that can emit far more than
    /// it holds calls `pass_on` now and then, which sends on the batches so far and may wait until there is room
    /// for more.
    fn process_in_parts(
        &mut self,
        input: Input<'_>,
        output: &mut Output,
        _pass_on: PassOn<'_>,
    ) -> Result<()> {
        self.process(input, output)
    }

    /// When `process` should be called even if there are no events.
    fn next_processing_timer(&self) -> Option<EpochMillis> {
        None
    }

    /// The time that its timers and due keys wait for, if results wait for them.
    fn time_domain(&self) -> Option<TimeDomain> {
        None
    }

    /// The result that the watermark will release next. It is called a few times a second.
    fn pending(&self) -> Option<Pending> {
        None
    }

    /// The rows that it holds back because they fail. It is called a few times a second.
    fn failing_rows(&self) -> Option<FailingRows> {
        None
    }

    /// All rows before a barrier have come. An operator that delays results by the clock makes them due, and
    /// returns whether there are any.
    fn before_barrier(&mut self) -> bool {
        false
    }

    /// The same before it spills, for work that it has put off and that needs its keys.
    fn before_spill(&mut self) -> bool {
        self.before_barrier()
    }

    /// Its state that belongs to no key and stays in memory, if it has any.
    fn snapshot_operator_state(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Takes its share of that, from all the workers that wrote a checkpoint, in their order.
    fn restore_operator_state(&mut self, _states: &[&[u8]]) -> Result<()> {
        Ok(())
    }

    /// Whether an operator without keys will ignore all further rows, so that sources need not read on for it.
    fn is_complete(&self) -> bool {
        false
    }
}

/// See [`Operator::process_in_parts`] and [`Transform::apply_in_parts`](crate::Transform::apply_in_parts).
pub type PassOn<'a, O = Output> = &'a mut dyn FnMut(&mut O) -> Result<()>;

/// Something that happens to an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// These rows of that input's batch arrive. An input's ranges follow each other and cover its batch.
    Rows { input: usize, rows: Range<usize> },
    /// The watermark rises. It is the maximum once, at the end of the input.
    ///
    /// There may be one after every row, so one that crosses no timer should cost next to nothing.
    Watermark(EpochMillis),
}

/// The work for one call of [`Operator::process`].
pub struct Input<'a> {
    /// For each input, its rows in this call, if it has any.
    pub batches: Vec<Option<AnyBatch>>,
    pub events: &'a [Event],
    /// The watermark before the first event.
    pub watermark: EpochMillis,
    /// The processing time.
    pub now: EpochMillis,
    /// The part of its state that is not in memory.
    pub state: &'a mut StateBackend,
}

/// The last of these events' watermarks.
pub(crate) fn last_watermark(events: &[Event]) -> Option<EpochMillis> {
    events.iter().rev().find_map(|event| match event {
        Event::Watermark(watermark) => Some(*watermark),
        Event::Rows { .. } => None,
    })
}

impl Input<'_> {
    /// The watermark after the last event.
    pub fn last_watermark(&self) -> EpochMillis {
        last_watermark(self.events).unwrap_or(self.watermark)
    }

    /// Takes the batch of one input.
    pub fn take<B: Batch>(&mut self, input: usize) -> Result<Option<B>> {
        self.batches.get_mut(input).and_then(Option::take).map(AnyBatch::downcast).transpose()
    }
}

/// Takes the results of an operator.
///
/// Each row that is emitted needs a cause, which gives it its position. Within a call of `process`,
/// a port's n-th cause belongs to its n-th row. Emit each key's rows in the order of their causes.
pub struct Output {
    pub(crate) ports: Vec<Port>,
    pub(crate) is_in_order: bool,
    pub reporter: Reporter,
    pub(crate) order: InputOrder,
}

#[derive(Default)]
pub(crate) struct Port {
    pub(crate) batches: Vec<AnyBatch>,
    /// `None` if nothing downstream looks at positions.
    pub(crate) causes: Option<Causes>,
}

impl Output {
    /// An output outside any job, which ignores causes: for driving an operator by hand.
    pub fn detached(ports: usize) -> Self {
        let ports = (0..ports).map(|_| Port::default()).collect();
        Self { ports, is_in_order: false, reporter: Reporter::default(), order: InputOrder::default() }
    }

    /// Promises that port 0 always gets the rows of all keys together in the order of their causes: that of
    /// the events, and then of the timers' timestamps. So the next operator can take them before the call ends.
    #[inline]
    pub fn promise_order(&mut self) {
        self.is_in_order = true;
    }

    /// Takes the batches emitted on a port so far.
    pub fn take_emitted(&mut self, port: usize) -> Vec<AnyBatch> {
        self.ports.get_mut(port).map(|port| std::mem::take(&mut port.batches)).unwrap_or_default()
    }

    /// Passes a batch on, if the port has a reader. Large results are best emitted as several batches.
    pub fn emit(&mut self, port: usize, batch: impl Batch) {
        if let Some(port) = self.ports.get_mut(port).filter(|_| batch.num_rows() > 0) {
            port.batches.push(AnyBatch::new(batch));
        }
    }

    #[inline]
    fn causes(&mut self, port: usize) -> Option<&mut Causes> {
        self.ports.get_mut(port)?.causes.as_mut()
    }

    /// Whether causes matter on this port. If not, the `caused_by` calls do nothing and may be left out.
    #[inline]
    pub fn needs_causes(&self, port: usize) -> bool {
        self.ports.get(port).is_some_and(|port| port.causes.is_some())
    }

    /// The port's next row is the result of an input row.
    #[inline]
    pub fn caused_by_row(&mut self, port: usize, input: usize, row: usize) {
        if let Some(causes) = self.causes(port) {
            causes.push_row(input, row);
        }
    }

    /// The port's next row has this position: the bytes of a row's that is not before any in this call, and
    /// whatever tells it from that row's other results.
    pub fn caused_at(&mut self, port: usize, position: &[u8]) {
        if let Some(causes) = self.causes(port) {
            causes.push_position(position);
        }
    }

    /// The port's next row is the result of an event-time timer, fired by `Event::Watermark(watermark)`.
    ///
    /// `timestamp` is the highest of the timers that this event has fired for the key so far. `key` is
    /// the encoded key; no key may be the beginning of another.
    #[inline]
    pub fn caused_by_timer(
        &mut self,
        port: usize,
        watermark: EpochMillis,
        timestamp: EpochMillis,
        key: &[u8],
    ) {
        if let Some(causes) = self.causes(port) {
            causes.push_timer(watermark, timestamp, key);
        }
    }

    /// The port's next row is the result of a processing-time timer, and follows all events of this call.
    #[inline]
    pub fn caused_by_clock(&mut self, port: usize) {
        if let Some(causes) = self.causes(port) {
            causes.push_clock();
        }
    }
}
