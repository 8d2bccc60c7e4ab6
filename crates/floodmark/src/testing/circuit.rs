//! Runs the nodes of a plan depth first, as one Flink task would.

use std::sync::Arc;

use floodmark_base::{AnyBatch, bail};
use floodmark_runtime::source::Mark;
use floodmark_runtime::{
    BatchWatermarks, Clock, Context, Event, Output, StatefulOperator, TransformOutput, WatermarkGenerator,
    Work,
};
use floodmark_state::checkpoint::{CheckpointStore, MemoryStore};
use floodmark_state::{StateResources, Storage};
use floodmark_time::duration::millis;
use floodmark_time::{EpochMillis, MAX_WATERMARK, MIN_WATERMARK};

use crate::collector::SideOutput;
use crate::data::Stamped;
use crate::plan::{Kind, Node, Outlet, Plan, Step};
use crate::{Data, Result};

/// The first nodes of the plan stand for the inputs.
pub(super) const INPUTS: usize = 2;

enum Instance {
    Input,
    Step(Box<dyn Step>),
    Operator(Box<StatefulOperator>),
    /// With the time of its next periodic call, if it has any.
    Generator(Box<dyn WatermarkGenerator>, Option<(EpochMillis, i64)>),
}

struct Part {
    node: Node,
    instance: Instance,
    /// That of its output, which for all but generators is that of its input.
    watermark: EpochMillis,
}

pub(super) struct Circuit {
    parts: Vec<Part>,
    context: Context,
    output: Vec<Outlet>,
    /// What has come out of the output and the side outputs, in order.
    emitted: Vec<(Outlet, AnyBatch)>,
    late_records: u64,
}

impl Circuit {
    pub(super) fn plan() -> Plan {
        let plan = Plan::default();
        for _ in 0..INPUTS {
            plan.add(Node::new("input", crate::stream::placeholder()));
        }
        plan
    }

    pub(super) fn new(nodes: Vec<Node>, output: &[Outlet], clock: Arc<dyn Clock>) -> Result<Self> {
        let mut context = Context::detached(clock);
        let store: Arc<dyn CheckpointStore> = Arc::new(MemoryStore::default());
        context.state =
            StateResources { storage: Arc::new(Storage::new(None, Some(store), 0)), ..context.state };
        let mut parts = Vec::new();
        for (index, node) in nodes.into_iter().enumerate() {
            let instance = if index < INPUTS { Instance::Input } else { instantiate(&node, &context)? };
            parts.push(Part { node, instance, watermark: MIN_WATERMARK });
        }
        Ok(Self { parts, context, output: output.to_vec(), emitted: Vec::new(), late_records: 0 })
    }

    pub(super) fn send_rows(&mut self, input: usize, batch: AnyBatch) -> Result<()> {
        self.emit(Outlet { node: input, port: 0 }, batch)
    }

    pub(super) fn send_watermark(&mut self, input: usize, watermark: EpochMillis) -> Result<()> {
        self.raise(input, watermark)
    }

    /// Lets every node act on the time that the clock now shows.
    pub(super) fn tick(&mut self) -> Result<()> {
        let now = self.context.clock.now();
        for index in 0..self.parts.len() {
            match &mut self.parts[index].instance {
                Instance::Operator(_) => self.operate(index, None, &[])?,
                Instance::Generator(generator, Some((next, interval_ms))) if *next <= now => {
                    *next = now.saturating_add(*interval_ms);
                    let watermark = generator.on_periodic(now)?;
                    self.raise(index, watermark.unwrap_or(MIN_WATERMARK))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn take<T: Data>(&mut self, outlets: &[Outlet]) -> Vec<Stamped<T>> {
        let batches = self.emitted.extract_if(.., |(outlet, _)| outlets.contains(outlet));
        batches.flat_map(|(_, batch)| batch.downcast::<Vec<Stamped<T>>>().unwrap_or_default()).collect()
    }

    pub(super) fn side_outlets(&self, side: SideOutput) -> Vec<Outlet> {
        let ports =
            self.parts.iter().map(|part| part.node.side_outputs.iter().position(|other| *other == side));
        ports.enumerate().filter_map(|(node, index)| Some(Outlet { node, port: index? + 1 })).collect()
    }

    pub(super) fn watermark(&self, outlets: &[Outlet]) -> EpochMillis {
        outlets.iter().map(|outlet| self.parts[outlet.node].watermark).min().unwrap_or(MIN_WATERMARK)
    }

    pub(super) fn late_records(&self) -> u64 {
        self.late_records
    }

    pub(super) fn state_bytes(&self) -> usize {
        let bytes = |part: &Part| {
            if let Instance::Operator(operator) = &part.instance { operator.state_bytes() } else { 0 }
        };
        self.parts.iter().map(bytes).sum()
    }

    /// Replaces each node with a new one that has its state.
    pub(super) fn snapshot_and_restore(&mut self) -> Result<()> {
        for Part { node, instance, .. } in &mut self.parts[INPUTS..] {
            let section = instance.snapshot().map_err(|error| error.at(&node.name))?;
            *instance = instantiate(node, &self.context)?;
            instance.restore(&section, self.context.clock.now()).map_err(|error| error.at(&node.name))?;
        }
        Ok(())
    }

    fn emit(&mut self, from: Outlet, batch: AnyBatch) -> Result<()> {
        let kept = self.output.iter().filter(|outlet| **outlet == from).count().max(from.port.min(1));
        self.emitted.extend((0..kept).map(|_| (from, batch.clone())));
        for reader in from.node + 1..self.parts.len() {
            for _ in 0..self.parts[reader].node.inputs.iter().filter(|input| **input == from).count() {
                self.accept(reader, batch.clone())?;
            }
        }
        Ok(())
    }

    fn accept(&mut self, index: usize, batch: AnyBatch) -> Result<()> {
        let Part { node, instance, watermark } = &mut self.parts[index];
        let rows = 0..batch.num_rows();
        match instance {
            Instance::Input => Ok(()),
            Instance::Operator(_) => self.operate(index, Some(batch), &[Event::Rows { input: 0, rows }]),
            Instance::Step(step) => {
                let mut output = TransformOutput::default();
                step.apply(batch, &[(rows, *watermark)], &mut output)
                    .map_err(|error| error.at(&node.name))?;
                output
                    .take_emitted()
                    .into_iter()
                    .try_for_each(|(port, batch)| self.emit(Outlet { node: index, port }, batch))
            }
            Instance::Generator(generator, _) => {
                let mut marks = BatchWatermarks::after(*watermark);
                let mut batch =
                    generator.on_batch(batch, &mut marks).map_err(|error| error.at(&node.name))?;
                let (&Kind::Watermarks { take_front, .. }, mut sent) = (&node.kind, 0) else { return Ok(()) };
                for &Mark { after_rows, watermark } in marks.marks() {
                    self.emit(Outlet { node: index, port: 0 }, take_front(&mut batch, after_rows - sent)?)?;
                    self.raise(index, watermark)?;
                    sent = after_rows;
                }
                if sent < rows.end { self.emit(Outlet { node: index, port: 0 }, batch) } else { Ok(()) }
            }
        }
    }

    /// Raises a node's watermark: first its own timers fire, and then its readers hear of it.
    fn raise(&mut self, index: usize, watermark: EpochMillis) -> Result<()> {
        if watermark <= self.parts[index].watermark {
            return Ok(());
        }
        self.operate(index, None, &[Event::Watermark(watermark)])?;
        self.parts[index].watermark = watermark;
        for reader in index + 1..self.parts.len() {
            let Part { node, instance, .. } = &self.parts[reader];
            if node.inputs.iter().any(|input| input.node == index) {
                let lowest = self.watermark(&node.inputs);
                // A generator replaces all watermarks but the last.
                if lowest == MAX_WATERMARK || !matches!(instance, Instance::Generator(..)) {
                    self.raise(reader, lowest)?;
                }
            }
        }
        Ok(())
    }

    fn operate(&mut self, index: usize, batch: Option<AnyBatch>, events: &[Event]) -> Result<()> {
        let Part { node, instance: Instance::Operator(operator), watermark } = &mut self.parts[index] else {
            return Ok(());
        };
        let ports = 1 + node.side_outputs.len();
        let mut output = Output::detached(ports);
        let work =
            Work { batches: vec![batch], events, watermark: *watermark, now: self.context.clock.now() };
        operator.process(work, &mut output, &mut |_| Ok(())).map_err(|error| error.at(&node.name))?;
        self.late_records += output.reporter.counts().late;
        for port in 0..ports {
            for batch in output.take_emitted(port) {
                self.emit(Outlet { node: index, port }, batch)?;
            }
        }
        Ok(())
    }
}

fn instantiate(node: &Node, context: &Context) -> Result<Instance> {
    Ok(match &node.kind {
        Kind::Step { factory, .. } => Instance::Step(factory(context, &node.side_outputs)),
        Kind::Operator { factory, .. } => Instance::Operator(Box::new(StatefulOperator::new(
            factory(context, &node.side_outputs),
            true,
            context,
        ))),
        Kind::Watermarks { factory, settings, .. } => {
            let schedule = |interval_ms: i64| (context.clock.now().saturating_add(interval_ms), interval_ms);
            Instance::Generator(factory(context, &[]), settings.periodic.map(millis).map(schedule))
        }
        _ => bail!(Invalid, "a test harness cannot run {}; return the stream from before it", node.name),
    })
}

impl Instance {
    fn snapshot(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Operator(operator) => {
                let snapshot = operator.snapshot()?;
                snapshot.files.iter().try_for_each(|file| file.upload().map(drop))?;
                let mut bytes = Vec::new();
                floodmark_state::codec::write(
                    &(snapshot.section, operator.operator.snapshot_operator_state()?),
                    &mut bytes,
                )?;
                Ok(bytes)
            }
            Self::Generator(generator, _) => generator.snapshot(),
            Self::Input | Self::Step(_) => Ok(Vec::new()),
        }
    }

    fn restore(&mut self, section: &[u8], now: EpochMillis) -> Result<()> {
        match self {
            Self::Operator(operator) => {
                let (keyed, own): (&[u8], Option<&[u8]>) = floodmark_state::codec::read(&mut &*section)?;
                own.map(|own| operator.operator.restore_operator_state(&[own])).transpose()?;
                operator.restore(&[keyed], now)
            }
            Self::Generator(generator, _) => generator.restore(section),
            Self::Input | Self::Step(_) => Ok(()),
        }
    }
}
