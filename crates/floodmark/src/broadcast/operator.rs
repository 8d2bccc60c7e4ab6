//! Keeps a worker's copy of the broadcast state, around the operator that handles the other stream's records.

use std::marker::PhantomData;
use std::sync::Arc;

use floodmark_base::AnyBatch;
use floodmark_runtime::exchange::Distribution;
use floodmark_runtime::monitor::Pending;
use floodmark_runtime::{
    Event, Exchange, Input, Lineage, Operator, Output, PassOn, Transform, TransformOutput, TransformSpec,
};
use floodmark_state::{HotState, StateWriter, Unsaved, Values};
use floodmark_time::EpochMillis;
use floodmark_time::window::TimeDomain;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::collector::SideOutput;
use crate::data::{Stamped, function_error};
use crate::encoding::{decode, encode, heap_bytes};
use crate::exchange::Unkeyed;
use crate::plan::Kind;
use crate::{BoxError, Collector, Data, ProcessContext, Result};

/// A broadcast element. The two streams come as one, and its type tells their batches apart.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Broadcast<B>(pub(super) B);

type Elements<B> = Vec<Stamped<Broadcast<B>>>;

/// Only one thread ever locks it.
pub(super) type SharedState<S> = Arc<Mutex<S>>;

type OnElement<B, S, O> =
    dyn Fn(B, &mut S, &ProcessContext, &mut Collector<O>) -> Result<(), BoxError> + Send + Sync;

pub(super) fn kind<B: Data, S: Data + Default, O: Data>(
    state_name: String,
    exchange: impl Exchange,
    records: impl Fn(SharedState<S>, &[SideOutput]) -> Box<dyn Operator> + Send + Sync + 'static,
    on_element: impl Fn(B, &mut S, &ProcessContext, &mut Collector<O>) -> Result<(), BoxError>
    + Send
    + Sync
    + 'static,
) -> Kind {
    let on_element: Arc<OnElement<B, S, O>> = Arc::new(on_element);
    Kind::Operator {
        state_name,
        check: None,
        factory: Box::new(move |context, sides| {
            let state = SharedState::default();
            Box::new(BroadcastOperator {
                records: records(Arc::clone(&state), sides),
                state,
                state_bytes: 0,
                on_element: Arc::clone(&on_element),
                out: Collector::new(sides),
                is_first_worker: context.worker == 0,
            })
        }),
        connect: Box::new(move |(graph, name), (spec, both)| {
            let split = TransformSpec::new(|_| Ok(Box::new(Split::<B>(PhantomData))));
            let records = graph.transform(&format!("inputs of {name}"), both, split);
            let elements = graph.port(records, 1);
            spec.input(records, exchange)
                .input(elements, Unkeyed::<Broadcast<B>>::new(Distribution::Broadcast))
        }),
    }
}

/// Sends broadcast elements to port 1.
struct Split<B>(PhantomData<B>);

impl<B: Data> Transform for Split<B> {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        output.emit_any(batch.is::<Elements<B>>().into(), batch, Lineage::Same);
        Ok(())
    }
}

struct BroadcastOperator<B, S, O> {
    records: Box<dyn Operator>,
    state: SharedState<S>,
    state_bytes: usize,
    on_element: Arc<OnElement<B, S, O>>,
    out: Collector<O>,
    /// It alone emits for broadcast elements, and stores the state.
    is_first_worker: bool,
}

impl<B: Data, S: Data + Default, O: Data> Operator for BroadcastOperator<B, S, O> {
    fn process(&mut self, input: Input<'_>, output: &mut Output) -> Result<()> {
        self.process_in_parts(input, output, &mut |_| Ok(()))
    }

    fn process_in_parts(
        &mut self,
        mut input: Input<'_>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        // In a test harness they come as input 0.
        let is_broadcast = |batch: &Option<AnyBatch>| batch.as_ref().is_some_and(AnyBatch::is::<Elements<B>>);
        let Some(index) = input.batches.iter().position(is_broadcast) else {
            return self.records.process_in_parts(input, output, pass_on);
        };
        let mut state = self.state.lock();
        for (row, Stamped(Broadcast(element), timestamp)) in
            input.take::<Elements<B>>(index)?.into_iter().flatten().enumerate()
        {
            self.out.set_timestamp(timestamp);
            let context =
                ProcessContext { timestamp, watermark: input.watermark, processing_time: input.now };
            (self.on_element)(element, &mut state, &context, &mut self.out).map_err(function_error)?;
            if self.is_first_worker {
                self.out.claim_new_rows(|port| output.caused_by_row(port, index, row));
            }
        }
        self.state_bytes = heap_bytes(&*state);
        drop(state);
        if self.is_first_worker {
            self.out.pass_on(output)
        } else {
            self.out.pass_on(&mut Output::detached(0))
        }
        // Keys may have been woken for their processing-time timers.
        self.records.process_in_parts(Input { events: &[] as &[Event], ..input }, output, pass_on)
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.records.next_processing_timer()
    }

    fn time_domain(&self) -> Option<TimeDomain> {
        self.records.time_domain()
    }

    fn pending(&self) -> Option<Pending> {
        self.records.pending()
    }

    fn snapshot_operator_state(&self) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.is_first_worker.then(|| encode(&*self.state.lock(), &mut bytes)).transpose()?;
        Ok(Some(bytes))
    }

    fn restore_operator_state(&mut self, states: &[&[u8]]) -> Result<()> {
        if let Some(bytes) = states.first().filter(|bytes| !bytes.is_empty()) {
            let state = decode::<S>(bytes).map_err(|error| error.at("its broadcast state"))?;
            self.state_bytes = heap_bytes(&state);
            *self.state.lock() = state;
        }
        Ok(())
    }
}

impl<B, S, O> HotState for BroadcastOperator<B, S, O> {
    fn load(&mut self, values: &Values) -> Result<()> {
        self.records.load(values)
    }

    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.records.save(writer)
    }

    fn unsaved(&self) -> Unsaved {
        self.records.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        self.records.clear()
    }

    fn size_bytes(&self) -> usize {
        self.records.size_bytes() + self.state_bytes
    }
}
