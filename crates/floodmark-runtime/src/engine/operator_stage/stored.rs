//! A stage's part of a checkpoint: the state of its operator or generator, and the rows that wait for their turn.

use floodmark_base::{ErrorKind, Result, bail};
use floodmark_state::checkpoint::{Checkpoint, Section};
use floodmark_state::migration;

use super::{Body, OperatorStage};
use crate::engine::edge::split_by_owner;
use crate::engine::message::Blob;
use crate::engine::partition_watermarks::PartitionWatermarks;
use crate::engine::snapshot::{self, GENERATOR, InputSnapshot, OPERATOR, OPERATOR_STATE, STATE};
use crate::engine::upload::WorkerState;
use crate::exchange::Distribution;

impl OperatorStage<'_> {
    fn section_kind(&self) -> &'static str {
        if self.is_generator() { GENERATOR } else { OPERATOR }
    }

    pub(super) fn snapshot(&mut self, state: &mut WorkerState) -> Result<()> {
        let state_name = &self.env.topology().state_names[self.stage.node];
        let section = |kind, bytes| Section { name: snapshot::section_name(kind, state_name), bytes };
        let generator = match &mut self.body {
            Body::Elsewhere => return Ok(()),
            Body::Generator { generator, rows_seen } => Some((generator.snapshot(self.env)?, *rows_seen)),
            Body::Operator { operator, .. } => {
                let snapshot = operator.snapshot()?;
                state.sections.push(section(STATE, snapshot.section));
                state.files.extend(snapshot.files);
                if let Some(own) = operator.operator.snapshot_operator_state()? {
                    let own = snapshot::encode(&(self.env.context.worker, Blob(own)))?;
                    state.sections.push(section(OPERATOR_STATE, own));
                }
                None
            }
        };
        let (exchanges, mut runs) =
            (self.env.topology().exchanges(self.index).0, self.sequencer.held_runs()?);
        // Worker 0 has the broadcast state that they will change, too.
        let is_copy = |input: usize| {
            self.env.context.worker > 0 && exchanges[input].distribution() == Distribution::Broadcast
        };
        runs.retain(|(input, ..)| !is_copy(*input));
        let input = InputSnapshot {
            step: self.sequencer.step,
            watermark: self.watermark,
            steps: self.sequencer.held_steps(),
            runs,
            generator,
        };
        state.sections.push(section(self.section_kind(), snapshot::encode(&input)?));
        Ok(())
    }

    /// Takes this worker's key groups from the sections of all the workers that wrote a checkpoint.
    pub(in crate::engine) fn restore(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let (env, worker) = (self.env, self.env.context.worker);
        let state_name = snapshot::stored_name(env.topology(), self.stage.node, checkpoint);
        let (exchanges, is_keyed) = env.topology().exchanges(self.index);
        let workers = if is_keyed { env.context.workers } else { 1 };
        let sections = |kind| snapshot::sections(Some(checkpoint), kind, state_name);
        let operator_states = sections(OPERATOR_STATE).into_iter().map(snapshot::decode::<(usize, Blob)>);
        let mut operator_states = operator_states.collect::<Result<Vec<_>>>()?;
        for (index, section) in sections(self.section_kind()).into_iter().enumerate() {
            // Each worker's sections are together, so all kinds are in one order.
            let heir = operator_states.get(index).map_or(index, |(writer, _)| *writer) % workers;
            let input: InputSnapshot = snapshot::decode(section)?;
            self.sequencer.step = self.sequencer.step.max(input.step);
            self.watermark = self.watermark.max(input.watermark);
            self.sequencer.add_steps(input.steps.into());
            for (input, rows, positions) in input.runs {
                let Some(exchange) = exchanges.get(input).filter(|_| positions.is_whole()) else {
                    bail!(Checkpoint, "the rows that it held cannot be read");
                };
                let batch = exchange.decode(&rows.0).map_err(|cause| {
                    let message = format!("the rows that it held in the checkpoint no longer fit: {cause}");
                    floodmark_base::Error::new(ErrorKind::IncompatibleState, message)
                })?;
                let parts = match exchange.distribution() {
                    Distribution::ByKey => {
                        split_by_owner(exchange.as_ref(), batch, positions, None, workers)?
                    }
                    Distribution::Forward => vec![(heir, batch, positions)],
                    Distribution::Broadcast => vec![(worker, batch, positions)],
                };
                for (owner, batch, positions) in parts {
                    if owner == worker {
                        self.sequencer.add_rows(input, batch, positions)?;
                    }
                }
            }
            if let (Body::Generator { generator, rows_seen }, Some((stored, rows))) =
                (&mut self.body, input.generator)
            {
                (*generator, *rows_seen) =
                    (PartitionWatermarks::new(env, self.stage.node, Some(&stored))?, rows);
            }
        }
        if let Body::Operator { operator, .. } = &mut self.body {
            operator_states.sort_by_key(|(writer, _)| *writer);
            if !operator_states.is_empty() {
                operator.operator.restore_operator_state(&Vec::from_iter(
                    operator_states.iter().map(|(_, own)| &own.0[..]),
                ))?;
            }
            operator.restore(&sections(STATE), env.context.clock.now())?;
            operator.migrate(&sections(migration::KEYS), env.context.clock.now())?;
        }
        Ok(())
    }
}
