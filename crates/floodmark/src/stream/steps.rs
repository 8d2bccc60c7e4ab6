//! The nodes that hold no state.

use std::marker::PhantomData;
use std::sync::Arc;

use floodmark_base::AnyBatch;
use floodmark_runtime::{Clock, Event, Input, Lineage, Operator, Output, TransformOutput};
use floodmark_state::HotState;
use floodmark_time::EpochMillis;

use crate::data::{Stamped, function_error, required_timestamp};
use crate::plan::{Kind, Step, WatermarkRuns};
use crate::watermark::TimestampAssigner;
use crate::{BoxError, Collector, Data, Result, Timestamp};

/// What a function in [`DataStream::process`](crate::DataStream::process) knows of time.
#[derive(Debug)]
pub struct ProcessContext {
    pub(crate) timestamp: EpochMillis,
    pub(crate) watermark: EpochMillis,
    pub(crate) processing_time: EpochMillis,
}

impl ProcessContext {
    /// The record's timestamp, or an error if the stream has no timestamps.
    pub fn timestamp(&self) -> Result<Timestamp> {
        required_timestamp(self.timestamp)
    }

    /// The watermark just before the record.
    pub fn current_watermark(&self) -> Timestamp {
        Timestamp::from_millis(self.watermark)
    }

    /// The time on the job's clock.
    pub fn current_processing_time(&self) -> Timestamp {
        Timestamp::from_millis(self.processing_time)
    }
}

/// A step that is a function of whole batches, so that the user's closure is inlined in its loop.
struct BatchStep<T, U>(Arc<BatchFunction<T, U>>);

type BatchFunction<T, U> = dyn Fn(Vec<Stamped<T>>) -> Result<(Vec<Stamped<U>>, Lineage)> + Send + Sync;

impl<T: Data, U: Data> Step for BatchStep<T, U> {
    fn apply(&mut self, batch: AnyBatch, _: WatermarkRuns<'_>, output: &mut TransformOutput) -> Result<()> {
        let (rows, lineage) = (self.0)(batch.downcast()?)?;
        output.emit(0, rows, lineage);
        Ok(())
    }
}

fn batch_step<T: Data, U: Data>(function: Arc<BatchFunction<T, U>>) -> Kind {
    Kind::Step {
        factory: Box::new(move |_, _| Box::new(BatchStep(Arc::clone(&function)))),
        reads_watermarks: false,
    }
}

pub(super) fn map<T: Data, U: Data>(function: impl Fn(T) -> U + Send + Sync + 'static) -> Kind {
    batch_step(Arc::new(move |rows: Vec<Stamped<T>>| {
        let rows = rows.into_iter().map(|Stamped(record, timestamp)| Stamped(function(record), timestamp));
        Ok((rows.collect(), Lineage::Same))
    }))
}

pub(super) fn stamp<T: Data>(assign: Option<TimestampAssigner<T>>) -> Kind {
    batch_step(Arc::new(move |mut rows: Vec<Stamped<T>>| {
        if let Some(assign) = &assign {
            rows.iter_mut().for_each(|row| row.1 = assign(&row.0).as_millis());
        }
        Ok((rows, Lineage::Same))
    }))
}

pub(super) fn flat_map<T: Data, U: Data, I: IntoIterator<Item = U>>(
    function: impl Fn(T) -> Result<I, BoxError> + Send + Sync + 'static,
) -> Kind {
    batch_step(Arc::new(move |rows: Vec<Stamped<T>>| {
        let (mut results, mut origins) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        for (row, Stamped(record, timestamp)) in (0..).zip(rows) {
            for result in function(record).map_err(function_error)? {
                results.push(Stamped(result, timestamp));
                origins.push(row);
            }
        }
        Ok((results, Lineage::Rows(origins)))
    }))
}

type ProcessFunction<T, U> =
    dyn Fn(T, &ProcessContext, &mut Collector<U>) -> Result<(), BoxError> + Send + Sync;

struct ProcessStep<T, U> {
    function: Arc<ProcessFunction<T, U>>,
    out: Collector<U>,
    clock: Arc<dyn Clock>,
}

impl<T: Data, U: Data> Step for ProcessStep<T, U> {
    fn apply(
        &mut self,
        batch: AnyBatch,
        watermarks: WatermarkRuns<'_>,
        output: &mut TransformOutput,
    ) -> Result<()> {
        let mut rows = batch.downcast::<Vec<Stamped<T>>>()?.into_iter();
        let mut origins = vec![Vec::new(); self.out.port_count()];
        let processing_time = self.clock.now();
        for &(ref run, watermark) in watermarks {
            for (row, Stamped(record, timestamp)) in run.clone().zip(&mut rows) {
                self.out.set_timestamp(timestamp);
                let context = ProcessContext { timestamp, watermark, processing_time };
                (self.function)(record, &context, &mut self.out).map_err(function_error)?;
                self.out.claim_new_rows(|port| origins[port].push(row as u32));
            }
        }
        self.out.pass_on_transformed(origins, output);
        Ok(())
    }
}

pub(super) fn process<T: Data, U: Data>(function: Arc<ProcessFunction<T, U>>) -> Kind {
    Kind::Step {
        factory: Box::new(move |context, sides| {
            let (function, clock) = (Arc::clone(&function), Arc::clone(&context.clock));
            Box::new(ProcessStep { function, out: Collector::new(sides), clock })
        }),
        reads_watermarks: true,
    }
}

/// Passes rows on as they come. Being an operator without keys, it gets them on one worker and in order.
pub(super) struct Gather<T>(pub(super) PhantomData<T>);

impl<T: Data> Operator for Gather<T> {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        for event in input.events {
            if let Event::Rows { rows, .. } = event {
                rows.clone().for_each(|row| output.caused_by_row(0, 0, row));
            }
        }
        output.emit(0, input.take::<Vec<Stamped<T>>>(0)?.unwrap_or_default());
        Ok(())
    }
}

impl<T> HotState for Gather<T> {}
