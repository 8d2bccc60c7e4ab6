//! A stage behind an exchange, on one worker: its sequencer, its operator or generator, and its chain.
//!
//! Messages go into the sequencer, and what that releases becomes one call of the operator: batches, and the events that say
//! in which order rows and watermarks happened. The results get their positions from their causes, and go down the chain.
//! The stage then passes its own frontier on, so that progress flows through the graph as rows do.

mod stored;

use floodmark_base::Result;
use floodmark_time::{EpochMillis, MIN_WATERMARK};

use super::backpressure::LaterStages;
use super::chain::{Chain, Feed};
use super::input_channels::InputChannels;
use super::mesh::{Epoch, Receiver, Sender};
use super::message::{Barrier, Frontier, Message, Payload, WorkerSnapshot};
use super::partition_watermarks::{PartitionContext, PartitionWatermarks};
use super::results::Results;
use super::sequencer::{Release, Sequencer};
use super::shared::Environment;
use super::topology::Stage;
use crate::causes::{Call, Causes, held_back};
use crate::graph::{NodeKind, Waiting};
use crate::monitor::Activity;
use crate::operator::Port;
use crate::position::{Origin, Point, Positions};
use crate::row_position::InputOrder;
use crate::{Event, Output, StatefulOperator, Work};

enum Body {
    Operator {
        operator: Box<StatefulOperator>,
        output: Output,
        delay_ms: i64,
    },
    /// One generator over the merged order, which numbers the rows anew.
    Generator {
        generator: PartitionWatermarks,
        rows_seen: u64,
    },
    /// The one instance is on worker 0. Here the stage only follows the frontier.
    Elsewhere,
}

pub(super) struct OperatorStage<'a> {
    env: Environment<'a>,
    index: usize,
    stage: &'a Stage,
    receiver: Receiver<Message>,
    pub(super) epoch: Epoch,
    pub(super) sequencer: Sequencer<'a>,
    body: Body,
    pub(super) chain: Chain<'a>,
    /// Whether it must keep all that it has, while a rebuild corrects the sinks.
    is_paused: bool,
    watermark: EpochMillis,
    /// The last point that the releases had come to.
    released: Point,
    /// By edge and then by sender: its frontier while it is sending pieces, and else the end.
    senders_in_pieces: Vec<Point>,
    activity: Activity,
}

impl<'a> OperatorStage<'a> {
    pub(super) fn new(
        env: Environment<'a>,
        index: usize,
        receiver: Receiver<Message>,
        senders: &[Sender<Message>],
    ) -> Result<Self> {
        let stage = &env.topology().stages[index];
        let (exchanges, is_keyed) = env.topology().exchanges(index);
        let channels = InputChannels::new(stage.edge_inputs.len(), env.context.workers);
        let mut sequencer = Sequencer::new(exchanges, channels, stage.is_ordered);
        if let NodeKind::Operator(spec) = &env.topology().nodes[stage.node].kind
            && let Waiting::ForLateRows(event_times) = &spec.waiting
            && stage.passes_on_time_rows
        {
            sequencer = sequencer.passing_on_time_rows(event_times.as_ref(), stage.lag_ms);
        }
        let settings = env.shared.settings;
        if let Some(watermark) =
            settings.replay().and_then(|replay| replay.last_watermark(env.topology(), stage.node))
        {
            sequencer = sequencer.stopping_at(watermark);
        }
        let body = match &env.topology().nodes[stage.node].kind {
            _ if !is_keyed && env.context.worker > 0 => Body::Elsewhere,
            NodeKind::Operator(spec) => {
                let port = |branches: &Vec<_>| Port {
                    batches: Vec::new(),
                    causes: stage.needs_positions(branches).then(Causes::default),
                };
                let operator = env.guarded(stage.node, || (spec.factory)(env.context))?;
                Body::Operator {
                    operator: Box::new(StatefulOperator::new(operator, is_keyed, env.context)),
                    output: Output {
                        ports: stage.ports.iter().map(port).collect(),
                        is_in_order: false,
                        reporter: env.reporter(stage.node),
                        order: InputOrder {
                            has_positions: stage.has_positions,
                            passes_on_time_rows: stage.passes_on_time_rows,
                            lag_ms: stage.lag_ms,
                        },
                    },
                    delay_ms: spec.watermark_delay_ms,
                }
            }
            _ => {
                Body::Generator { generator: PartitionWatermarks::new(env, stage.node, None)?, rows_seen: 0 }
            }
        };
        Ok(Self {
            env,
            index,
            stage,
            receiver,
            epoch: 0,
            sequencer,
            body,
            chain: Chain::new(env, index, senders)?,
            is_paused: settings.is_correcting() && !env.topology().nodes[stage.node].is_correcting(),
            watermark: MIN_WATERMARK,
            released: Point::START,
            senders_in_pieces: vec![Point::END; stage.edge_inputs.len() * env.context.workers],
            activity: Activity::default(),
        })
    }

    /// Takes the messages that have come, and processes all that need not wait. It returns whether there was
    /// any work.
    pub(super) fn turn(&mut self, later: &mut LaterStages<'_, 'a>) -> Result<bool> {
        let messages = self.receiver.take(self.epoch);
        let (has_messages, mut pieces) = (!messages.is_empty(), Vec::new());
        self.chain.piece_bytes = 0;
        // Rows that waited here in an earlier run, whose input was not live, must not be overtaken by their retractions.
        let has_restored_rows = !self.stage.is_ordered && !self.is_paused && self.sequencer.held_rows > 0;
        if has_restored_rows {
            self.drain(later)?;
        }
        for message in messages {
            later.scheduler.credits[message.sender] += message.credit_bytes;
            pieces.extend(message.piece_of.map(|stage| (message.sender, stage)));
            self.receive(message)?;
            if !self.stage.is_ordered {
                self.drain(later)?;
            }
        }
        if has_messages {
            self.drain(later)?;
            let limit_bytes = self.env.shared.settings.read_ahead_bytes.saturating_mul(2);
            self.env.guarded(self.stage.node, || self.sequencer.spill_pieces(limit_bytes))?;
        }
        pieces.into_iter().for_each(|(sender, stage)| later.acknowledge(sender, stage));
        let has_ticked = self.tick(later)?;
        if has_messages || has_ticked {
            self.send()?;
        }
        let needs_tending =
            matches!(&self.body, Body::Operator { operator, .. } if operator.state.needs_tending());
        let has_tended = needs_tending
            && self.with_state(|StatefulOperator { operator, state }| state.tend(operator.as_mut()))?
                == Some(true);
        Ok(has_messages || has_ticked || has_tended)
    }

    /// Calls into its operator, if it has one.
    fn with_state<T>(&mut self, call: impl FnOnce(&mut StatefulOperator) -> Result<T>) -> Result<Option<T>> {
        let Body::Operator { operator, .. } = &mut self.body else { return Ok(None) };
        self.env.call(self.stage.node, &mut self.activity.busy, || call(operator)).map(Some)
    }

    /// Saves a slice of the changes to its state, and returns whether it is ready for a barrier.
    pub(super) fn save_ahead(&mut self) -> Result<bool> {
        let is_ready =
            self.with_state(|StatefulOperator { operator, state }| state.save_ahead(operator.as_mut()))?;
        Ok(is_ready.unwrap_or(true))
    }

    /// The least frontier of the workers that are sending pieces over an edge, if the sequencer waits for them.
    pub(super) fn slowest_in_pieces(&self, edge: usize) -> Point {
        let senders = &self.senders_in_pieces[edge * self.env.context.workers..][..self.env.context.workers];
        senders.iter().copied().min().filter(|_| self.stage.is_ordered).unwrap_or(Point::END)
    }

    fn receive(&mut self, message: Message) -> Result<()> {
        let input = self.stage.edge_inputs[message.edge];
        for run in message.runs {
            let batch = match run.rows {
                Payload::Local(batch) => batch,
                Payload::Encoded(bytes) => {
                    self.env.topology().exchanges(self.index).0[input].decode(&bytes.0)?
                }
            };
            if message.piece_of.is_some() {
                self.sequencer.add_piece(input, batch, run.positions)?;
            } else {
                self.sequencer.add_rows(input, batch, run.positions)?;
            }
        }
        self.senders_in_pieces[message.edge * self.env.context.workers + message.sender] =
            match message.progress.frontier {
                Frontier::At(point) if message.piece_of.is_some() => point,
                _ => Point::END,
            };
        self.sequencer.channels.advance(
            message.edge,
            message.sender,
            message.progress,
            !message.steps.is_empty(),
        );
        self.sequencer.add_steps(message.steps);
        self.chain.activations = self.sequencer.channels.activations();
        self.chain.is_quiet = self.sequencer.is_quiet();
        Ok(())
    }

    fn drain(&mut self, later: &mut LaterStages<'_, 'a>) -> Result<()> {
        while !self.env.shared.signals.is_aborted() && !self.is_paused {
            let release =
                self.env.call(self.stage.node, &mut self.activity.busy, || self.sequencer.release())?;
            if let Frontier::At(point) = self.sequencer.released() {
                self.released = point;
            }
            let Some(release) = release else { break };
            self.activity.rows_in += release.positions.iter().map(Positions::len).sum::<usize>() as u64;
            match self.body {
                Body::Operator { .. } => self.process(release, later)?,
                Body::Generator { .. } => self.generate(release, later)?,
                Body::Elsewhere => {}
            }
            // In arrival order, positions hold only within one message.
            if !self.stage.is_ordered {
                self.send()?;
            }
            let reached = match self.frontier() {
                Frontier::At(point) if self.stage.is_ordered => Some((0, point)),
                _ => None,
            };
            self.chain
                .send_piece_if_full(reached, &mut Feed { downstream: Some(later), ..Feed::default() })?;
        }
        Ok(())
    }

    /// When the stage has something to do by the clock.
    pub(super) fn next_tick(&self) -> Option<EpochMillis> {
        match &self.body {
            _ if self.is_paused => None,
            Body::Operator { operator, .. } => operator.next_call(),
            Body::Generator { generator, .. } => generator.next_tick(),
            Body::Elsewhere => None,
        }
    }

    fn tick(&mut self, later: &mut LaterStages<'_, 'a>) -> Result<bool> {
        let Some(due) = self.next_tick() else { return Ok(false) };
        let now = self.env.context.clock.now();
        match &mut self.body {
            _ if now < due => Ok(false),
            Body::Generator { generator, .. } => generator.tick(self.env, now, &mut self.chain.steps[0]),
            _ => {
                let inputs = self.env.topology().exchanges(self.index).0;
                self.process(Release::empty(inputs.len()), later).map(|()| true)
            }
        }
    }

    fn process(
        &mut self,
        Release { batches, positions, mut events }: Release,
        later: &mut LaterStages<'_, 'a>,
    ) -> Result<()> {
        let Body::Operator { operator, output, delay_ms } = &mut self.body else { return Ok(()) };
        let (env, node, before) = (self.env, self.stage.node, self.watermark);
        // Every worker has the same steps, so one passes them on.
        let mut steps = (env.context.worker == 0).then_some(&mut self.chain.steps[0]);
        events.retain_mut(|event| {
            let Event::Watermark(watermark) = event else { return true };
            if let Some(steps) = &mut steps {
                steps.push(*watermark);
            }
            *watermark = held_back(*watermark, self.stage.lag_ms);
            let rises = *watermark > self.watermark;
            self.watermark = self.watermark.max(*watermark);
            rises
        });
        output.reporter.inputs = positions;
        let work = Work { batches, events: &events, watermark: before, now: env.context.clock.now() };
        let mut results = Results {
            env,
            node,
            chain: &mut self.chain,
            feed: Feed { downstream: Some(later), ..Feed::default() },
            call: Call {
                stage: self.index,
                events: &events,
                watermark: before,
                inputs: None,
                lag_ms: self.stage.lag_ms,
                delay_ms: *delay_ms,
                frontier: self.released,
            },
            has_positions: self.stage.is_ordered,
            is_ordered: self.stage.is_ordered && !self.stage.passes_on_time_rows,
            rows: 0,
        };
        let pass_on = |output: &mut Output| results.pass_on_some(output);
        env.call_passing_on(node, &mut self.activity.busy, pass_on, |pass_on| {
            operator.process(work, output, pass_on)
        })?;
        results.pass_on_all(output)?;
        output.reporter.inputs.clear();
        self.activity.rows_out += results.rows;
        Ok(())
    }

    fn generate(&mut self, mut release: Release, later: &mut LaterStages<'_, 'a>) -> Result<()> {
        let Body::Generator { generator, rows_seen } = &mut self.body else { return Ok(()) };
        let Some(batch) = release.batches.pop().flatten() else { return Ok(()) };
        let (env, node, origin) = (self.env, self.stage.node, Origin::stage(self.index));
        let rows = batch.num_rows() as u64;
        let mut positions = Positions::of_records(origin, (*rows_seen..*rows_seen + rows).collect());
        *rows_seen += rows;
        self.activity.rows_out += rows;
        let is_bounded = env.topology().is_bounded(node);
        let read_from = PartitionContext {
            source: &env.topology().nodes[node].name,
            partition: "",
            origin,
            is_bounded,
            is_snapshot: false,
        };
        let generate =
            || generator.generate(env, &read_from, batch, &mut positions, &mut self.chain.steps[0]);
        let batch = env.call(node, &mut self.activity.busy, generate)?;
        self.watermark = generator.watermark;
        self.chain.push(
            0,
            batch,
            positions,
            &mut Feed { is_sorted: true, downstream: Some(later), ..Feed::default() },
        )
    }

    fn is_generator(&self) -> bool {
        matches!(self.env.topology().nodes[self.stage.node].kind, NodeKind::Watermarks(_))
    }

    fn frontier(&self) -> Frontier {
        match (&self.body, self.sequencer.released()) {
            (Body::Elsewhere, _) if self.is_generator() => Frontier::End,
            (Body::Generator { generator, rows_seen }, Frontier::At(_)) => Frontier::At(Point {
                watermark: generator.watermark,
                origin: Origin::stage(self.index),
                offset: *rows_seen,
            }),
            (_, frontier) => frontier,
        }
    }

    fn send(&mut self) -> Result<()> {
        self.chain.send(&[self.frontier()], 0)
    }

    /// Whether every message of the epoch has come. A turn after that has processed them.
    pub(super) fn is_aligned(&self) -> bool {
        self.receiver.has_passed(self.epoch)
    }

    /// Emits the results that must not wait until after the barrier.
    pub(super) fn before_barrier(&mut self, later: &mut LaterStages<'_, 'a>) -> Result<()> {
        if let Body::Operator { operator, .. } = &mut self.body
            && operator.operator.before_barrier()
        {
            self.tick(later)?;
        }
        Ok(())
    }

    pub(super) fn end_epoch(&mut self, barrier: Barrier, snapshot: &mut WorkerSnapshot) -> Result<()> {
        if self.env.context.is_checkpointing {
            let (env, node, mut busy) = (self.env, self.stage.node, self.activity.busy);
            env.call(node, &mut busy, || self.snapshot(&mut snapshot.state))?;
            self.activity.busy = busy;
        }
        self.epoch += 1;
        self.chain.end_epoch(&[self.frontier()], barrier, snapshot)
    }

    pub(super) fn node(&self) -> usize {
        self.stage.node
    }

    /// Whether its operator [needs no more rows](crate::Operator::is_complete).
    pub(super) fn is_complete(&self) -> bool {
        matches!(&self.body, Body::Operator { operator, .. } if operator.operator.is_complete())
    }

    /// Adds to the activity of each node.
    pub(super) fn report(&self, nodes: &mut [Activity]) {
        let mut activity = self.activity.clone();
        activity.held_rows = self.sequencer.held_rows as u64;
        activity.watermark = (!matches!(self.body, Body::Elsewhere)).then_some(self.watermark);
        match &self.body {
            Body::Operator { operator, output, .. } => {
                // After a panic in the operator, its state may not bear looking at.
                let pending = self.env.guarded(self.stage.node, || Ok(operator.pending()));
                activity.pending = pending.ok().flatten();
                activity.failing = operator.operator.failing_rows();
                activity.state_bytes = operator.state_bytes() as u64;
                activity.state_disk_bytes = operator.state.disk_bytes();
                output.reporter.add_counts(self.stage.node, nodes);
            }
            Body::Generator { generator, .. } => activity.counts.suspect = generator.suspects,
            Body::Elsewhere => {}
        }
        nodes[self.stage.node].add(&activity);
        self.chain.report(nodes);
    }
}
