//! The sending end of an exchange: rows are split by key, and every worker hears of the frontier.

use std::sync::Arc;

use floodmark_base::{AnyBatch, Result, bail};
use floodmark_state::owner;
use floodmark_time::EpochMillis;

use super::input_channels::Progress;
use super::mesh::Sender;
use super::message::{Blob, Message, Payload, Run};
use super::shared::Environment;
use crate::exchange::{AnyExchange, Distribution};
use crate::position::Positions;

/// What a message costs even if it has no rows.
const MESSAGE_BYTES: usize = 256;

/// What a turn has sent.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sent {
    /// It comes back once the receivers have processed the messages.
    pub(super) credit_bytes: usize,
    pub(super) network_bytes: usize,
}

pub(super) struct Edge<'a> {
    env: Environment<'a>,
    /// Its number among the edges into the stage.
    edge: usize,
    exchange: &'a dyn AnyExchange,
    is_keyed: bool,
    pub(super) sender: Sender<Message>,
    /// For each worker, the rows that have not been sent.
    outboxes: Vec<Vec<(AnyBatch, Positions)>>,
    pub(super) announced: Progress,
    /// Whether the last that was sent was a piece.
    is_in_pieces: bool,
}

impl<'a> Edge<'a> {
    pub(super) fn new(env: Environment<'a>, stage: usize, edge: usize, sender: Sender<Message>) -> Self {
        let (exchanges, is_keyed) = env.topology().exchanges(stage);
        let exchange = exchanges[env.topology().stages[stage].edge_inputs[edge]].as_ref();
        let outboxes = (0..env.context.workers).map(|_| Vec::new()).collect();
        Self {
            env,
            edge,
            exchange,
            is_keyed,
            sender,
            outboxes,
            announced: Progress::START,
            is_in_pieces: false,
        }
    }

    pub(super) fn push(&mut self, batch: AnyBatch, positions: Positions, is_sorted: bool) -> Result<()> {
        let distribution = self.exchange.distribution();
        let workers =
            if self.is_keyed && distribution == Distribution::ByKey { self.outboxes.len() } else { 1 };
        let order = if is_sorted { None } else { positions.sorting() };
        for (worker, batch, positions) in split_by_owner(self.exchange, batch, positions, order, workers)? {
            match distribution {
                Distribution::ByKey => self.outboxes[worker].push((batch, positions)),
                Distribution::Forward => self.outboxes[self.env.context.worker].push((batch, positions)),
                Distribution::Broadcast => {
                    self.outboxes
                        .iter_mut()
                        .for_each(|outbox| outbox.push((batch.clone(), positions.clone())));
                }
            }
        }
        Ok(())
    }

    /// Sends what has been pushed. `extra_bytes` is charged on top of its size. If it is a piece of what the
    /// stage `piece_of` is making, every worker hears of it, and of what follows.
    pub(super) fn send(
        &mut self,
        steps: &Arc<[EpochMillis]>,
        progress: Progress,
        extra_bytes: usize,
        piece_of: Option<usize>,
        sent: &mut Sent,
    ) -> Result<()> {
        let is_news =
            self.announced != progress || !steps.is_empty() || self.is_in_pieces || piece_of.is_some();
        (self.announced, self.is_in_pieces) = (progress, piece_of.is_some());
        let workers = self.outboxes.len();
        let mut messages = Vec::with_capacity(workers);
        for (worker, outbox) in self.outboxes.iter_mut().enumerate() {
            if outbox.is_empty() && !is_news {
                continue;
            }
            let is_local = self.env.shared.local_workers.contains(&worker);
            let mut size_bytes = MESSAGE_BYTES + size_of_val(&**steps);
            let mut runs = Vec::with_capacity(outbox.len());
            for (batch, positions) in outbox.drain(..) {
                let (rows_bytes, rows) = if is_local {
                    (batch.size_bytes(), Payload::Local(batch))
                } else {
                    let bytes = self.exchange.encode(&batch)?;
                    (bytes.len(), Payload::Encoded(Blob(bytes)))
                };
                size_bytes += rows_bytes + positions.size_bytes();
                runs.push(Run { rows, positions });
            }
            let credit_bytes = size_bytes + extra_bytes / workers;
            sent.credit_bytes += credit_bytes;
            sent.network_bytes += if is_local { 0 } else { size_bytes };
            let (sender, edge, steps) = (self.env.context.worker, self.edge, Arc::clone(steps));
            messages.push((worker, Message { sender, edge, runs, steps, progress, credit_bytes, piece_of }));
        }
        if !messages.is_empty() {
            self.sender.send(messages);
        }
        Ok(())
    }
}

/// Each worker's rows, taken in `order` if there is one.
pub(super) fn split_by_owner(
    exchange: &dyn AnyExchange,
    batch: AnyBatch,
    positions: Positions,
    order: Option<Vec<u32>>,
    workers: usize,
) -> Result<Vec<(usize, AnyBatch, Positions)>> {
    let rows = batch.num_rows();
    let mut groups = Vec::new();
    if workers > 1 {
        groups.reserve(rows);
        exchange.key_groups(&batch, &mut groups)?;
    }
    if positions.len() != rows || (workers > 1 && groups.len() != rows) {
        bail!(Internal, "{rows} rows have {} positions and {} keys", positions.len(), groups.len());
    }
    let owner_of = |row: u32| groups.get(row as usize).map_or(0, |group| owner(*group, workers));
    let first = owner_of(0);
    if order.is_none() && groups.iter().all(|group| owner(*group, workers) == first) {
        return Ok(vec![(first, batch, positions)]);
    }
    let mut parts: Vec<_> = (0..workers).map(|_| Vec::with_capacity(rows / workers + rows / 8)).collect();
    match order {
        Some(order) => order.into_iter().for_each(|row| parts[owner_of(row)].push(row)),
        None => (0..rows as u32).for_each(|row| parts[owner_of(row)].push(row)),
    }
    let (owners, parts): (Vec<_>, Vec<_>) =
        parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty()).unzip();
    let batches = exchange.split(batch, &parts)?;
    Ok((owners.into_iter().zip(batches).zip(&parts))
        .map(|((worker, batch), part)| (worker, batch, positions.select(part)))
        .collect())
}
