//! The watermarks of one partition, from one generator.
//!
//! Each partition has its own instance of a generator, which sees the partition's records in their order and no others. So
//! the watermark that a record meets depends on the records before it in its partition, and not on how fast other
//! partitions are read. That watermark becomes the first part of the record's position.
//!
//! A watermark never falls, and it is stored with the partition's cursor, so a restored run goes on with the same series.

use floodmark_base::{AnyBatch, Result, bail};
use floodmark_time::duration::millis;
use floodmark_time::{EpochMillis, MIN_WATERMARK};

use super::message::Blob;
use super::shared::Environment;
use super::snapshot::WatermarksSnapshot;
use crate::graph::NodeKind;
use crate::monitor::TimedRecords;
use crate::position::{Origin, Positions};
use crate::source::Mark;
use crate::watermark::{Jump, Timestamps};
use crate::{BatchWatermarks, Order, RuntimeMode, WatermarkGenerator, WatermarkSettings};

/// The partition whose rows are passing through a chain.
pub(super) struct PartitionContext<'a> {
    pub(super) source: &'a str,
    pub(super) partition: &'a str,
    pub(super) origin: Origin,
    pub(super) is_bounded: bool,
    /// Whether the rows are from a [snapshot](crate::source::SnapshotPart).
    pub(super) is_snapshot: bool,
}

pub(super) struct PartitionWatermarks {
    node: usize,
    /// `None` for a source's own watermarks, and once the partition has ended.
    generator: Option<Box<dyn WatermarkGenerator>>,
    pub(super) settings: WatermarkSettings,
    pub(super) watermark: EpochMillis,
    /// The highest that was generated. It is ahead while it waits for a periodic tick, or for the end of a snapshot.
    generated: EpochMillis,
    pub(super) timestamps: Timestamps,
    /// Suspects in this run.
    pub(super) suspects: u64,
    next_tick: EpochMillis,
}

impl PartitionWatermarks {
    pub(super) fn new(
        env: Environment<'_>,
        node: usize,
        snapshot: Option<&WatermarksSnapshot>,
    ) -> Result<Self> {
        let mut watermarks = Self {
            node,
            generator: None,
            settings: env.topology().watermark_settings(node),
            watermark: snapshot.map_or(MIN_WATERMARK, |snapshot| snapshot.watermark),
            generated: snapshot.map_or(MIN_WATERMARK, |snapshot| snapshot.generated),
            timestamps: snapshot.map(|snapshot| snapshot.timestamps).unwrap_or_default(),
            suspects: 0,
            next_tick: MIN_WATERMARK,
        };
        if let NodeKind::Watermarks(spec) = &env.topology().nodes[node].kind {
            let mut generator = env.guarded(node, || (spec.factory)(env.context))?;
            if let Some(snapshot) = snapshot.filter(|snapshot| !snapshot.generator.0.is_empty()) {
                env.guarded(node, || generator.restore(&snapshot.generator.0))?;
            }
            watermarks.generator = Some(generator);
        }
        Ok(watermarks)
    }

    /// Runs the generator over a batch, gives the rows their arrival watermarks, and adds to `steps`.
    pub(super) fn generate(
        &mut self,
        env: Environment<'_>,
        read_from: &PartitionContext<'_>,
        batch: AnyBatch,
        positions: &mut Positions,
        steps: &mut Vec<EpochMillis>,
    ) -> Result<AnyBatch> {
        let Some(generator) = &mut self.generator else { return Ok(batch) };
        let monitor = &env.context.monitor;
        let now = (!read_from.is_bounded).then(|| env.context.clock.now());
        let mut marks = BatchWatermarks::new(self.generated, self.timestamps, self.settings.max_jump, now);
        marks.watched = monitor.interest.timestamps.then(|| Vec::with_capacity(positions.len()));
        let batch = generator.on_batch(batch, &mut marks)?;
        if batch.num_rows() != positions.len() {
            bail!(Internal, "a watermark generator changed the number of rows");
        }
        self.suspects += marks.suspect_rows.len() as u64;
        self.timestamps = marks.timestamps;
        let with_offset =
            |jump: Jump| Some(Jump { offset: *positions.offsets.get(jump.offset as usize)?, ..jump });
        self.timestamps.largest_jump = marks.jump.and_then(with_offset).or(self.timestamps.largest_jump);
        self.timestamps.first_suspect = self.timestamps.first_suspect.or(marks.suspect.and_then(with_offset));
        self.generated = marks.watermark;
        if read_from.is_snapshot || (env.context.order == Order::Arrival && self.settings.periodic.is_some())
        {
            marks.marks.clear();
        }
        if let Some(timestamps) = &marks.watched {
            let records = TimedRecords {
                source: read_from.source,
                partition: read_from.partition,
                offsets: &positions.offsets,
                timestamps,
                watermark: self.watermark,
                marks: &marks.marks,
                suspect_rows: &marks.suspect_rows,
            };
            monitor.tell(|interest| interest.timestamps, |observer| observer.on_timestamps(&records))?;
        }
        self.follow(env, read_from.origin, marks.marks, positions, steps);
        Ok(batch)
    }

    /// Gives rows their arrival watermarks by the marks between them, and adds those to `steps`.
    pub(super) fn follow(
        &mut self,
        env: Environment<'_>,
        origin: Origin,
        mut marks: Vec<Mark>,
        positions: &mut Positions,
        steps: &mut Vec<EpochMillis>,
    ) {
        let before = self.watermark;
        marks.retain(|mark| self.raise(env, mark.watermark, steps));
        positions.stamp(origin, before, &marks);
    }

    /// Moves the watermark, unless that would be back. Batch mode has none.
    #[inline]
    pub(super) fn raise(
        &mut self,
        env: Environment<'_>,
        watermark: EpochMillis,
        steps: &mut Vec<EpochMillis>,
    ) -> bool {
        let rises = watermark > self.watermark && env.context.mode == RuntimeMode::Streaming;
        if rises {
            self.watermark = watermark;
            self.generated = self.generated.max(watermark);
            steps.push(watermark);
        }
        rises
    }

    /// When a periodic generator is next asked.
    pub(super) fn next_tick(&self) -> Option<EpochMillis> {
        self.settings.periodic.map(|_| self.next_tick)
    }

    /// Asks a periodic generator for its watermark, if it is time. It returns whether the watermark rose.
    pub(super) fn tick(
        &mut self,
        env: Environment<'_>,
        now: EpochMillis,
        steps: &mut Vec<EpochMillis>,
    ) -> Result<bool> {
        let (Some(interval), Some(generator)) = (self.settings.periodic, &mut self.generator) else {
            return Ok(false);
        };
        if now < self.next_tick {
            return Ok(false);
        }
        self.next_tick = now.saturating_add(millis(interval).max(1));
        let asked = env.guarded(self.node, || generator.on_periodic(now))?;
        Ok(self.raise(env, self.generated.max(asked.unwrap_or(MIN_WATERMARK)), steps))
    }

    /// Passes on a watermark that has waited.
    pub(super) fn catch_up(&mut self, env: Environment<'_>, steps: &mut Vec<EpochMillis>) {
        self.raise(env, self.generated, steps);
    }

    /// Frees the generator.
    pub(super) fn end(&mut self, env: Environment<'_>, steps: &mut Vec<EpochMillis>) {
        self.catch_up(env, steps);
        self.generator = None;
    }

    pub(super) fn snapshot(&self, env: Environment<'_>) -> Result<WatermarksSnapshot> {
        let generator = match &self.generator {
            Some(generator) => env.guarded(self.node, || generator.snapshot())?,
            None => Vec::new(),
        };
        Ok(WatermarksSnapshot {
            watermark: self.watermark,
            generated: self.generated,
            timestamps: self.timestamps,
            generator: Blob(generator),
        })
    }
}
