//! Which partition reads next, and how much: the lowest first, and none far ahead of the slowest operator.

use std::ops::Bound;

use floodmark_base::{Result, bail};
use floodmark_state::budget::MAX_STATE_MEMORY;

use super::SourceStage;
use crate::engine::backpressure::Downstream;
use crate::monitor::PartitionState;
use crate::position::Point;

const SMALLEST_CHUNK_BYTES: usize = 4 << 10;
/// A smaller chunk is decoded sooner than another worker could be woken for it.
const SHARED_CHUNK_BYTES: usize = 32 << 10;
/// The most readers on one machine that keep a file open.
const AWAKE_READERS: usize = 256;
/// Behind this many parked partitions of a bounded source, the rest are further ahead still.
const PARKED_TO_TRY: usize = 16;
/// The share of the limit for state that rows may take while they wait for a quiet partition.
const QUIET_SHARE: usize = 4;

const LEAST_REPLAY_BYTES: usize = 1 << 30;

/// What came of a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum ReadOutcome {
    /// A message or another worker will unpark this one when there is more to do.
    Waiting,
    /// A partition should be asked again soon.
    Polling,
    Worked,
}

impl SourceStage<'_> {
    /// Processes one chunk, if any partition has one and may go on.
    pub(in crate::engine) fn turn(&mut self, downstream: &mut dyn Downstream) -> Result<ReadOutcome> {
        let (mut bounds, mut is_held_by_quiet) = (Vec::new(), false);
        for (generator, stages) in self.stage.waiting_stages.iter().enumerate() {
            if let Some((bound, is_quiet)) = stages.iter().map(|stage| downstream.bound(*stage)).min() {
                bounds.push((generator, bound));
                is_held_by_quiet |= is_quiet;
            }
        }
        let read_ahead_bytes = self.read_ahead_bytes(is_held_by_quiet);
        let (mut outcome, mut parked, mut after) = (ReadOutcome::Waiting, 0, Bound::Unbounded);
        while let Some(&(point, index)) = self.turns.range((after, Bound::Unbounded)).next() {
            after = Bound::Excluded((point, index));
            if self.is_too_far_ahead(index, &bounds, read_ahead_bytes) {
                if is_held_by_quiet && self.env.context.is_replaying {
                    bail!(
                        Limit,
                        "too many rows of {} wait for a partition that had fallen quiet by the checkpoint; raise \
                         '{MAX_STATE_MEMORY}' to rebuild",
                        self.partitions[index].name
                    );
                }
                self.partitions[index].state = PartitionState::Parked;
                parked += 1;
                if parked == PARKED_TO_TRY && bounds.len() == 1 && self.source.is_bounded() {
                    break;
                }
                continue;
            }
            match self.take_turn(index, downstream)? {
                ReadOutcome::Polling => outcome = ReadOutcome::Polling,
                turn => return Ok(turn.max(outcome)),
            }
        }
        Ok(outcome)
    }

    /// Results that need not wait must not be held up by those that do. So a source that has both kinds of reader
    /// reads on past a quiet partition, for as long as there is room for the rows that wait.
    fn read_ahead_bytes(&self, is_held_by_quiet: bool) -> usize {
        let shared = self.env.shared;
        if is_held_by_quiet && self.env.context.is_replaying {
            // Nothing else would ever release them. It is about as many as the checkpoint holds.
            return shared.settings.state_budget_bytes().max(LEAST_REPLAY_BYTES);
        }
        if !(is_held_by_quiet && self.stage.reaches_sink_at_once) {
            return shared.settings.read_ahead_bytes;
        }
        let state_bytes = shared.settings.state_budget_bytes();
        let readers = shared.local_workers.len() * shared.topology.sources().count();
        shared.settings.read_ahead_bytes.max(state_bytes / QUIET_SHARE / readers)
    }

    /// A partition that any operator waits for is never too far ahead: by that generator, all it sent is released.
    fn is_too_far_ahead(&mut self, index: usize, bounds: &[(usize, Point)], read_ahead_bytes: usize) -> bool {
        let partition = &mut self.partitions[index];
        let share_bytes = (read_ahead_bytes / self.turns.len()).max(partition.chunk_bytes);
        let ahead =
            bounds.iter().map(|(generator, bound)| partition.read_ahead[*generator].bytes_after(*bound));
        ahead.min().is_some_and(|bytes| bytes > share_bytes)
    }

    fn take_turn(&mut self, index: usize, downstream: &mut dyn Downstream) -> Result<ReadOutcome> {
        if self.partitions[index].queue.is_empty()
            && let Some(state) = self.read(index)?
        {
            return self.found_nothing(index, state);
        }
        self.offer_next_chunks(index)?;
        let queue = &mut self.partitions[index].queue;
        let finish = || queue.front().and_then(|chunk| chunk.task.finish());
        let decoded = self.env.timed(self.stage.node, &mut self.activity.busy, finish);
        let Some((decoded, mut chunk)) = decoded.and_then(|decoded| Some((decoded, queue.pop_front()?)))
        else {
            return Ok(ReadOutcome::Waiting);
        };
        self.queued_chunks -= 1;
        let (mut decoded, cursor) = (decoded?, std::mem::take(&mut chunk.cursor));
        (decoded, chunk.cursor) =
            self.env.call(self.stage.node, &mut self.activity.busy, || decoded.finish(cursor))?;
        let passes_cut = self.trim_to_cut(index, &mut decoded);
        if passes_cut {
            // A later replay reads this chunk again, for its other records.
            chunk.cursor.clone_from(&self.partitions[index].cursor);
        }
        self.process(index, chunk, decoded, downstream)?;
        if passes_cut || self.has_reached_cut(index) {
            self.stop_at_cut(index);
            self.send(0)?;
        }
        // A partition that stays the lowest, like one file of many that follow each other, gets larger chunks.
        let is_next_again = self.turns.first().is_some_and(|(_, next)| *next == index);
        let chunk_bytes = &mut self.partitions[index].chunk_bytes;
        *chunk_bytes = if is_next_again { *chunk_bytes * 2 } else { *chunk_bytes / 2 };
        Ok(ReadOutcome::Worked)
    }

    fn found_nothing(&mut self, index: usize, state: PartitionState) -> Result<ReadOutcome> {
        if self.ends_replay(index, state)? {
            return Ok(ReadOutcome::Worked);
        }
        if state == PartitionState::Ended {
            self.end_partition(index);
            return self.send(0).map(|()| ReadOutcome::Worked);
        }
        let partition = &mut self.partitions[index];
        partition.state = state;
        if state == PartitionState::Fetching {
            partition.caught_up_since = None;
            return Ok(ReadOutcome::Polling);
        }
        let now = self.env.context.clock.now();
        partition.caught_up_since.get_or_insert(now);
        if std::mem::replace(&mut partition.caught_up_at, now) != now
            && (state == PartitionState::Idle || self.reads_clock())
            && self.refile(index, now)
        {
            self.send(0)?;
        }
        Ok(ReadOutcome::Polling)
    }

    fn read(&mut self, index: usize) -> Result<Option<PartitionState>> {
        let (env, node, settings) = (self.env, self.stage.node, self.env.shared.settings);
        let partition = &mut self.partitions[index];
        // Rows shrink when they are decoded, so a chunk may be larger than the partition's share.
        let fair_bytes = (settings.read_ahead_bytes / self.turns.len()).saturating_mul(4);
        let is_first_of_many = partition.bytes == 0 && self.turns.len() > AWAKE_READERS;
        let least_bytes = if is_first_of_many { 0 } else { fair_bytes }.max(SMALLEST_CHUNK_BYTES);
        partition.chunk_bytes = partition.chunk_bytes.max(least_bytes).min(settings.batch_bytes);
        let state = env.call(node, &mut self.activity.busy, || partition.read(env, node, self.source))?;
        self.queued_chunks += usize::from(state.is_none());
        if state.is_none() && !std::mem::replace(&mut partition.is_awake, true) {
            self.awake.push_back(index);
        }
        if self.awake.len() > (AWAKE_READERS / env.shared.local_workers.len()).max(2)
            && let Some(oldest) = self.awake.pop_front()
        {
            let oldest = &mut self.partitions[oldest];
            oldest.is_awake = false;
            env.guarded(node, || Ok(oldest.reader.as_mut().map(|reader| reader.suspend())))?;
        }
        Ok(state)
    }

    /// Reads ahead for workers that have nothing to do.
    fn offer_next_chunks(&mut self, index: usize) -> Result<()> {
        let shared = self.env.shared;
        let depth = 3 * (shared.local_workers.len() - 1);
        while shared.decode_pool.is_wanted()
            && self.partitions[index].queue.len() <= depth
            && self.queued_chunks <= 2 * depth
            && self.partitions[index].queue.back().is_some_and(|chunk| chunk.size_bytes >= SHARED_CHUNK_BYTES)
            && self.read(index)?.is_none()
        {
            self.partitions[index].queue.back().inspect(|chunk| shared.decode_pool.offer(&chunk.task));
        }
        Ok(())
    }
}
