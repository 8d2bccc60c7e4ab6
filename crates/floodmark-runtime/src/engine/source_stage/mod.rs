//! A source on one worker: its partitions, and the frontier that they make together.

mod changes;
mod quiet;
mod replay;
mod scheduling;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use floodmark_base::{AnyBatch, Result, bail};
use floodmark_time::duration::millis;
use floodmark_time::{EpochMillis, MIN_WATERMARK};
pub(super) use scheduling::ReadOutcome;

use super::backpressure::Downstream;
use super::chain::{Chain, Feed};
use super::mesh::Sender;
use super::message::{Barrier, Frontier, Message, SourceShare, WorkerSnapshot};
use super::partition::{OwnedPartition, QueuedChunk};
use super::partition_watermarks::PartitionContext;
use super::shared::Environment;
use super::topology::Stage;
use crate::Source;
use crate::monitor::{Activity, DropReason, Dropped, PartitionState, RecordId, UnlistedPartitions};
use crate::position::{Point, Positions};
use crate::source::{Decoded, Malformed, SnapshotPart};

/// A chunk costs what it sends, plus this share of its own size for what folding may have kept of it.
const UNSENT_SHARE: usize = 8;

pub(super) struct SourceStage<'a> {
    env: Environment<'a>,
    index: usize,
    stage: &'a Stage,
    source: &'a dyn Source,
    pub(super) chain: Chain<'a>,
    /// A partition keeps its slot here until it is forgotten.
    partitions: Vec<OwnedPartition>,
    /// The slot of each partition, by its index in the source.
    slots: BTreeMap<u32, usize>,
    free_slots: Vec<usize>,
    highest_forgotten: Option<usize>,
    forgotten: UnlistedPartitions,
    ended_report: Option<changes::EndedReport>,
    /// The last record of any partition that has ended.
    last_ended_record_at: Option<EpochMillis>,
    /// By generator, the highest watermark of the partitions that have ended. It is empty unless the source holds that.
    highest_ended: Vec<EpochMillis>,
    started_at: EpochMillis,
    /// Whether the first partitions have come.
    has_started: bool,
    may_grow: bool,
    /// For each generator, the next point of each partition that holds it back.
    holders: Vec<BTreeSet<Point>>,
    /// The generator that orders turns and that reports show.
    main_generator: usize,
    /// The partitions that have not ended, next first.
    turns: BTreeSet<(Point, usize)>,
    /// Counts turns, where partitions take them in a circle rather than lowest first.
    round_robin: Option<u64>,
    /// The partitions whose readers may hold a file open, oldest first.
    awake: VecDeque<usize>,
    queued_chunks: usize,
    quiet: quiet::Quiet,
    /// In a replay, the least point that a partition holds for good.
    lowest_at_cut: Option<Point>,
    /// The records of this run that have a position: those that gave rows, and those that were skipped.
    positioned_records: u64,
    /// When the folding transforms last gave up all they held.
    emptied_at: Instant,
    activity: Activity,
}

/// Whether this worker reports the counts that all of its machine's have made together.
fn keeps_ledger(env: Environment<'_>) -> bool {
    env.context.worker == env.shared.local_workers.start
}

impl<'a> SourceStage<'a> {
    pub(super) fn new(
        env: Environment<'a>,
        index: usize,
        source: &'a dyn Source,
        senders: &[Sender<Message>],
    ) -> Result<Self> {
        let stage = &env.topology().stages[index];
        let awaited_generator = stage.waiting_stages.iter().rposition(|waiting| !waiting.is_empty());
        if keeps_ledger(env) {
            // A cluster that has lost a node starts its counts anew.
            *env.context.monitor.ledger(index) = Default::default();
        }
        // Alone, a source can make no watermark move while it waits, so there is nothing to hold.
        let meets_others = env.topology().stages.iter().any(|other| {
            let sources = &env.topology().upstream_sources[other.node];
            sources.len() > 1 && sources.contains(&stage.node)
        });
        let holds_watermark = source.waits_for_partitions() && meets_others && !env.context.is_replaying;
        Ok(Self {
            env,
            index,
            stage,
            source,
            chain: Chain::new(env, index, senders)?,
            partitions: Vec::new(),
            slots: BTreeMap::new(),
            free_slots: Vec::new(),
            highest_forgotten: None,
            forgotten: UnlistedPartitions::default(),
            ended_report: None,
            last_ended_record_at: None,
            highest_ended: vec![MIN_WATERMARK; if holds_watermark { stage.generators.len() } else { 0 }],
            started_at: env.context.clock.now(),
            has_started: false,
            may_grow: true,
            holders: vec![BTreeSet::new(); stage.generators.len()],
            main_generator: awaited_generator.unwrap_or(stage.generators.len() - 1),
            turns: BTreeSet::new(),
            round_robin: (awaited_generator.is_none() && !source.is_bounded() && !source.is_one_log())
                .then_some(0),
            awake: VecDeque::new(),
            queued_chunks: 0,
            quiet: quiet::Quiet::new(env, stage),
            lowest_at_cut: None,
            positioned_records: 0,
            emptied_at: Instant::now(),
            activity: Activity::default(),
        })
    }

    /// Ends every partition where it is.
    pub(super) fn drain(&mut self) -> Result<()> {
        self.may_grow = false;
        for (_, index) in self.turns.clone() {
            let partition = &self.partitions[index];
            if partition.has_unfinished_record() {
                let name = &partition.name;
                self.env.context.monitor.warn(&format!(
                    "the drain leaves the end of '{name}' unread, from a line or a quote that is unfinished"
                ));
            }
            self.end_partition(index);
        }
        self.send(0)
    }

    fn has_ended(&self) -> bool {
        self.has_started && !self.may_grow && self.turns.is_empty() && self.lowest_at_cut.is_none()
    }

    pub(super) fn records(&self) -> u64 {
        self.activity.rows_in
    }

    fn known_partitions(&self) -> impl Iterator<Item = &OwnedPartition> {
        self.slots.values().map(|&slot| &self.partitions[slot])
    }

    /// Those that have not ended.
    fn open_partitions(&self) -> impl Iterator<Item = &OwnedPartition> {
        self.turns.iter().map(|&(_, slot)| &self.partitions[slot])
    }

    fn end_partition(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        self.queued_chunks -= partition.queue.len();
        partition.end(self.env, &mut self.chain.steps);
        for generator in &mut partition.generators {
            self.activity.counts.suspect += std::mem::take(&mut generator.suspects);
        }
        self.last_ended_record_at = self.last_ended_record_at.max(partition.last_record_at);
        self.ended_report = None;
        self.refile(index, self.env.context.clock.now());
        self.forget_if_done(index);
    }

    /// Puts a partition that has changed in its place among the holders and turns. It returns whether any
    /// generator is held differently.
    fn refile(&mut self, index: usize, now: EpochMillis) -> bool {
        let partition = &mut self.partitions[index];
        let mut has_changed = false;
        for (generator, holders) in self.holders.iter_mut().enumerate() {
            let timeout = partition.generators[generator].settings.idle_timeout;
            let quiet = partition.caught_up_since.zip(timeout);
            // Records may have come since it was last asked.
            let is_idle = partition.state == PartitionState::Idle
                || quiet.is_some_and(|(since, timeout)| partition.caught_up_at - since >= millis(timeout));
            partition.has_held_watermark &= !is_idle;
            let new = (!is_idle && !partition.has_ended()).then(|| partition.next_point(generator));
            let old = std::mem::replace(&mut partition.holds[generator], new);
            if old != new {
                has_changed = true;
                old.inspect(|old| _ = holders.remove(old));
                holders.extend(new);
            }
            if generator == self.main_generator
                && old.zip(new).is_some_and(|(old, new)| old.watermark < new.watermark)
            {
                partition.watermark_since = now;
            }
        }
        if partition.has_ended() {
            for (highest, generator) in self.highest_ended.iter_mut().zip(&partition.generators) {
                *highest = generator.watermark.max(*highest);
            }
        }
        self.turns.remove(&(partition.turn, index));
        if !partition.has_ended() && !partition.is_at_cut {
            partition.turn = match self.round_robin {
                Some(_) => partition.turn,
                None => partition.next_point(self.main_generator),
            };
            self.turns.insert((partition.turn, index));
        }
        has_changed
    }

    fn frontiers(&self) -> Vec<Frontier> {
        let frontier = |holders: &BTreeSet<Point>| match holders.first() {
            _ if !self.has_started => Frontier::At(Point::START),
            Some(point) => Frontier::At(*point),
            None if self.has_ended() => Frontier::End,
            None => Frontier::Idle,
        };
        self.holders.iter().map(frontier).collect()
    }

    /// Until its idle timeout has passed, a source that waits for partitions holds the watermark where the last have left it.
    fn held_watermarks(&self) -> &[EpochMillis] {
        let timeout =
            self.env.topology().watermark_settings(self.stage.generators[self.main_generator]).idle_timeout;
        let quiet_ms = || self.env.context.clock.now() - self.last_ended_record_at.unwrap_or(self.started_at);
        if self.highest_ended.is_empty() || timeout.is_some_and(|timeout| quiet_ms() >= millis(timeout)) {
            &[]
        } else {
            &self.highest_ended
        }
    }

    fn send(&mut self, extra_bytes: usize) -> Result<()> {
        self.chain.held_watermarks = self.held_watermarks().to_vec();
        self.chain.send(&self.frontiers(), extra_bytes)
    }

    /// Hands folded rows on, so that their operator can tell what they wait for: at once if any partition
    /// waits for records, and otherwise a few times before a wait is due to be explained.
    pub(super) fn send_all_if_starved(&mut self) -> Result<()> {
        self.announce_quiet()?;
        let is_starved = |(_, index): &(Point, usize)| {
            matches!(self.partitions[*index].state, PartitionState::CaughtUp | PartitionState::Fetching)
        };
        let is_due = self.emptied_at.elapsed() >= self.env.shared.settings.explain_after / 4;
        if self.turns.is_empty() || !(is_due || self.turns.iter().any(is_starved)) {
            return Ok(());
        }
        self.emptied_at = Instant::now();
        self.chain.send_all(&self.frontiers())
    }

    /// Runs a partition's next chunk through the chain, and sends what comes of it.
    fn process(
        &mut self,
        index: usize,
        chunk: QueuedChunk,
        decoded: Decoded,
        downstream: &mut dyn Downstream,
    ) -> Result<()> {
        let Decoded { batch, offsets, marks, malformed, empty_records, progress, snapshot, .. } = decoded;
        let (env, now) = (self.env, self.env.context.clock.now());
        if offsets.len() != batch.num_rows() {
            bail!(Internal, "a source gave {} rows with {} offsets", batch.num_rows(), offsets.len());
        }
        self.report_malformed(index, &malformed)?;
        let partition = &mut self.partitions[index];
        let last_offset = offsets.last().copied().max(malformed.last().map(|record| record.offset));
        let skipped_records = malformed.iter().filter(|record| !record.is_kept).count() as u64;
        let records = offsets.len() as u64 + skipped_records + empty_records;
        self.activity.counts.empty += empty_records;
        self.positioned_records += records - empty_records;
        partition.next_offset = last_offset.map_or(partition.next_offset, |last| last.saturating_add(1));
        partition.cursor = chunk.cursor;
        // To report progress does not end a quiet time.
        if records > 0 || progress.is_none() {
            (partition.state, partition.caught_up_since) = (PartitionState::Reading, None);
        }
        partition.bytes += chunk.size_bytes as u64;
        partition.records += records;
        partition.last_record_at = if records > 0 { Some(now) } else { partition.last_record_at };
        self.activity.rows_in += records;
        self.activity.rows_out += offsets.len() as u64;

        let origin = partition.origin;
        let mut positions = Positions::of_records(origin, offsets);
        let mut skipped =
            Positions::of_records(origin, malformed.iter().map(|record| record.offset).collect());
        skipped.stamp(origin, partition.generators[0].watermark, &[]);
        partition.generators[0].follow(env, origin, marks, &mut positions, &mut self.chain.steps[0]);
        let source = &env.topology().nodes[self.stage.node].name;
        let read_from = PartitionContext {
            source,
            partition: &partition.name,
            origin,
            is_bounded: self.source.is_bounded(),
            is_snapshot: snapshot.is_some(),
        };
        let next_of_others = |holders: &BTreeSet<Point>| {
            holders.iter().copied().find(|point| point.origin != origin).unwrap_or(Point::END)
        };
        let rest: Vec<_> = self.holders.iter().map(next_of_others).collect();
        let before = self.chain.sent.credit_bytes;
        self.chain.piece_bytes = 0;
        let mut feed = Feed {
            partition: Some((read_from, &mut partition.generators)),
            can_fold: partition.has_held_watermark && !env.context.monitor.interest.trace,
            is_sorted: true,
            downstream: Some(downstream),
            rest: if malformed.is_empty() { &rest } else { &[] },
        };
        self.chain.push(0, batch, positions, &mut feed)?;
        if !malformed.is_empty() {
            self.chain.push(1, AnyBatch::new(malformed), skipped, &mut feed)?;
        }
        for (generator, steps) in partition.generators.iter_mut().zip(&mut self.chain.steps) {
            if snapshot == Some(SnapshotPart::Last) {
                generator.catch_up(env, steps);
            }
            if let Some((time, delay)) = progress.zip(generator.settings.progress_delay) {
                generator.raise(env, time - millis(delay), steps);
            }
        }
        if let Some(turns) = &mut self.round_robin {
            *turns += 1;
            self.turns.remove(&(partition.turn, index));
            partition.turn.offset = *turns;
        }
        self.refile(index, now);

        self.send(chunk.size_bytes / UNSENT_SHARE)?;
        let cost = (self.chain.sent.credit_bytes - before).max(chunk.size_bytes / UNSENT_SHARE);
        let partition = &mut self.partitions[index];
        for (generator, _) in
            self.stage.waiting_stages.iter().enumerate().filter(|(_, waiting)| !waiting.is_empty())
        {
            let frontier = partition.next_point(generator);
            partition.read_ahead[generator].add(frontier, cost);
        }
        Ok(())
    }

    fn report_malformed(&mut self, index: usize, malformed: &[Malformed]) -> Result<()> {
        self.activity.counts.malformed += malformed.len() as u64;
        let (partition, source) = (&self.partitions[index], &self.env.topology().nodes[self.stage.node].name);
        malformed.iter().try_for_each(|record| {
            self.env.context.monitor.tell_dropped(&Dropped {
                reason: DropReason::Malformed,
                operator: source,
                watermark: partition.generators[self.main_generator].watermark,
                timestamp: None,
                record: Some(RecordId {
                    source: source.clone(),
                    partition: partition.name.clone(),
                    offset: record.offset,
                }),
                row: None,
                malformed: Some(record),
            })
        })
    }

    /// Chunks that are still queued belong to the next epoch.
    pub(super) fn end_epoch(&mut self, barrier: Barrier, snapshot: &mut WorkerSnapshot) -> Result<()> {
        let partitions = self.known_partitions().map(|partition| partition.snapshot(self.env));
        let (partitions, records) = (partitions.collect::<Result<_>>()?, self.positioned_records);
        snapshot.sources.push(SourceShare { partitions, has_ended: self.has_ended(), records });
        self.chain.end_epoch(&self.frontiers(), barrier, snapshot)
    }

    /// Adds to the activity of each node.
    pub(super) fn report(&mut self, nodes: &mut [Activity], is_backpressured: bool, is_last: bool) {
        let ended =
            self.ended_report.take().filter(|_| !is_last).unwrap_or_else(|| self.report_ended(is_last));
        let mut activity = self.activity.clone();
        let generators = self.open_partitions().flat_map(|partition| &partition.generators);
        if keeps_ledger(self.env) {
            activity.counts.add(&self.env.context.monitor.ledger(self.index).counts);
        }
        activity.may_grow = self.may_grow;
        activity.counts.suspect =
            self.activity.counts.suspect + generators.map(|generator| generator.suspects).sum::<u64>();
        activity.watermark = self.holders[self.main_generator].first().map(|point| point.watermark);
        let open =
            self.open_partitions().map(|partition| partition.report(self.main_generator, is_backpressured));
        activity.partitions = open.chain(ended.listed.iter().cloned()).collect();
        activity.unlisted_partitions = ended.unlisted;
        self.ended_report = Some(ended);
        nodes[self.stage.node].add(&activity);
        self.chain.report(nodes);
    }
}
