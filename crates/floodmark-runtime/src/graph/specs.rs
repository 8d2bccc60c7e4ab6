//! What is added to a graph: for each kind of node, a factory of instances and what the engine must know of them.

use std::sync::Arc;

use floodmark_base::{AnyBatch, Result};
use floodmark_time::EpochMillis;

use super::{AUXILIARY, CORRECTIONS, Stream};
use crate::exchange::AnyExchange;
use crate::{Context, Exchange, Operator, Source, Transform, WatermarkGenerator, WatermarkSettings};

pub(crate) type Factory<T> = Box<dyn Fn(&Context) -> Result<Box<T>> + Send + Sync>;

/// Gives the event time of each row in a batch of an input.
pub(crate) type EventTimes = dyn Fn(usize, &AnyBatch) -> Result<Vec<EpochMillis>> + Send + Sync;

/// When an operator's rows must wait for slower partitions.
pub(crate) enum Waiting {
    Always,
    ForLateRows(Box<EventTimes>),
    Never,
    /// Never, and its rows and results have no positions.
    ArrivalOrder,
}

/// A source and its place in the job.
pub struct SourceSpec {
    pub source: Arc<dyn Source>,
    /// Sources are ordered by this in the time contract, and then by when they were added.
    pub declaration_index: usize,
}

/// A watermark generator to add to a graph.
pub struct WatermarkSpec {
    pub(crate) factory: Factory<dyn WatermarkGenerator>,
    pub(crate) settings: WatermarkSettings,
    pub(crate) exchange: Option<Arc<dyn AnyExchange>>,
}

impl WatermarkSpec {
    /// `factory` makes the generator of each partition.
    pub fn new(
        settings: WatermarkSettings,
        factory: impl Fn(&Context) -> Result<Box<dyn WatermarkGenerator>> + Send + Sync + 'static,
    ) -> Self {
        Self { factory: Box::new(factory), settings, exchange: None }
    }

    /// How to bring all rows to one generator, which is needed after an operator.
    #[must_use]
    pub fn gathering(self, exchange: impl Exchange) -> Self {
        Self { exchange: Some(Arc::new(exchange)), ..self }
    }
}

/// A transform to add to a graph.
pub struct TransformSpec {
    pub(crate) factory: Factory<dyn Transform>,
    pub(crate) reads_watermarks: bool,
    pub(crate) is_folding: bool,
}

impl TransformSpec {
    /// `factory` makes each worker's instance.
    pub fn new(factory: impl Fn(&Context) -> Result<Box<dyn Transform>> + Send + Sync + 'static) -> Self {
        Self { factory: Box::new(factory), reads_watermarks: false, is_folding: false }
    }

    /// It calls `TransformOutput::watermarks`.
    #[must_use]
    pub fn reading_watermarks(self) -> Self {
        Self { reads_watermarks: true, ..self }
    }

    /// It may hold rows until `flush`. No row goes to more than one port, and all ports lead to one operator.
    #[must_use]
    pub fn folding(self) -> Self {
        Self { reads_watermarks: true, is_folding: true, ..self }
    }
}

/// An operator to add to a graph.
pub struct OperatorSpec {
    pub(crate) factory: Factory<dyn Operator>,
    pub(crate) state_name: String,
    pub(super) streams: Vec<Stream>,
    pub(crate) exchanges: Vec<Arc<dyn AnyExchange>>,
    pub(crate) is_keyed: bool,
    pub(crate) waiting: Waiting,
    /// The node whose stored state it starts from, if a checkpoint has none of its own.
    pub(crate) original: Option<usize>,
    pub(crate) watermark_delay_ms: i64,
    pub(crate) format: Vec<u8>,
}

impl OperatorSpec {
    /// `state_name` says what the state is, so that it finds its operator again in a changed job. Users
    /// read it when it does not.
    pub fn new(
        state_name: impl Into<String>,
        factory: impl Fn(&Context) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            factory: Box::new(factory),
            state_name: state_name.into(),
            streams: Vec::new(),
            exchanges: Vec::new(),
            is_keyed: true,
            waiting: Waiting::Always,
            original: None,
            watermark_delay_ms: 0,
            format: Vec::new(),
        }
    }

    /// Adds the next input.
    #[must_use]
    pub fn input(mut self, stream: Stream, exchange: impl Exchange) -> Self {
        self.streams.push(stream);
        self.exchanges.push(Arc::new(exchange));
        self
    }

    /// All rows go to one instance, whose state is key group 0.
    #[must_use]
    pub fn without_keys(self) -> Self {
        Self { is_keyed: false, ..self }
    }

    /// It runs on processing time, so neither it nor any operator after it waits for other partitions.
    #[must_use]
    pub fn in_arrival_order(self) -> Self {
        Self { waiting: Waiting::ArrivalOrder, ..self }
    }

    /// Its results end up the same for any order of its rows, perhaps by [their positions](crate::Output::positions),
    /// so it need not wait for other partitions. The rows from one partition, or of one key of the operator before it,
    /// still come in order.
    #[must_use]
    pub fn without_waiting(self) -> Self {
        Self { waiting: Waiting::Never, ..self }
    }

    /// Only rows that are behind the watermark at their position need wait for other partitions. `event_times` gives
    /// the time of each row in a batch of an input.
    #[must_use]
    pub fn waiting_for_late_rows(
        self,
        event_times: impl Fn(usize, &AnyBatch) -> Result<Vec<EpochMillis>> + Send + Sync + 'static,
    ) -> Self {
        Self { waiting: Waiting::ForLateRows(Box::new(event_times)), ..self }
    }

    /// It is no part of the user's query, and comes and goes with the plan. A restore neither misses its state nor
    /// minds state that it has left behind.
    #[must_use]
    pub fn auxiliary(self) -> Self {
        Self { state_name: format!("{AUXILIARY}{}", self.state_name), ..self }
    }

    /// Checkpoints will hold this, by which a tool can show its entries without the job.
    #[must_use]
    pub fn stored_as(self, format: Vec<u8>) -> Self {
        Self { format, ..self }
    }

    /// It holds what a [rebuild](crate::rebuild) must send to a sink. Its state is known by its name alone.
    #[must_use]
    pub fn correcting(self) -> Self {
        Self { state_name: format!("{CORRECTIONS}{}", self.state_name), ..self.in_arrival_order() }
    }

    /// The watermark after it is this much behind its own, as after an interval join.
    #[must_use]
    pub fn delaying_watermark(self, delay_ms: i64) -> Self {
        Self { watermark_delay_ms: delay_ms, ..self }
    }
}
