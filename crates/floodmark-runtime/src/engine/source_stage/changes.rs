//! Partitions that are found, [amended or gone](crate::tracker), and what reports say of those that have ended.

use std::cmp::Reverse;

use floodmark_base::Result;

use super::SourceStage;
use crate::engine::message::PartitionChanges;
use crate::engine::partition::OwnedPartition;
use crate::monitor::{PartitionReport, UnlistedPartitions};
use crate::position::Origin;
use crate::tracker::Amendment;

/// How many ended partitions of an endless source a worker lists in a report. Listing all of a large folder
/// ten times a second would keep an idle job busy.
const LISTED_ENDED: usize = 64;

/// What reports say of the partitions that have ended, until those change.
#[derive(Default)]
pub(super) struct EndedReport {
    pub(super) listed: Vec<PartitionReport>,
    pub(super) unlisted: UnlistedPartitions,
}

impl SourceStage<'_> {
    /// Takes this worker's share of the changes.
    pub(in crate::engine) fn change_partitions(
        &mut self,
        changes: &PartitionChanges,
        may_grow: bool,
    ) -> Result<()> {
        let (context, stage) = (self.env.context, self.index);
        let origin = |index| Origin::partition(stage, index);
        let readers = if self.source.is_one_log() {
            1
        } else if self.source.stays_with_coordinator() {
            // The first machine has the coordinator, and as many workers as this one.
            self.env.shared.local_workers.len()
        } else {
            context.workers
        };
        self.ended_report = None;
        for stored in &changes.added {
            // Any worker may be the first to report one of its records.
            context.monitor.name_partition(origin(stored.index), &stored.name);
            // Shifted by the stage, so that the only partitions of two sources get different workers.
            if (stored.index as usize + stage) % readers == context.worker {
                self.add_partition(OwnedPartition::new(self.env, self.stage, origin(stored.index), stored)?);
            }
        }
        for amendment in &changes.amended {
            context.monitor.name_partition(origin(amendment.index), &amendment.name);
            self.amend(amendment)?;
        }
        for &index in &changes.gone {
            context.monitor.forget_partition(origin(index));
            if let Some(&slot) = self.slots.get(&index) {
                self.partitions[slot].is_gone = true;
                self.forget_if_done(slot);
            }
        }
        (self.has_started, self.may_grow) = (true, may_grow);
        self.chain.activations += 1;
        self.send(0)
    }

    fn add_partition(&mut self, partition: OwnedPartition) {
        let slot = self.free_slots.pop().unwrap_or(self.partitions.len());
        self.slots.insert(partition.index, slot);
        match self.partitions.get_mut(slot) {
            Some(free) => *free = partition,
            None => self.partitions.push(partition),
        }
        self.refile(slot, self.env.context.clock.now());
        if self.has_reached_cut(slot) {
            self.stop_at_cut(slot);
        }
    }

    fn amend(&mut self, amendment: &Amendment) -> Result<()> {
        let Some(&slot) = self.slots.get(&amendment.index) else { return Ok(()) };
        let (env, partition) = (self.env, &mut self.partitions[slot]);
        partition.name = amendment.name.as_str().into();
        partition.cursor =
            env.guarded(self.stage.node, || self.source.amend(&partition.cursor, amendment))?;
        if amendment.has_more || !partition.has_ended() {
            self.queued_chunks -= partition.queue.len();
            partition.reopen(env, self.stage)?;
            self.refile(slot, env.context.clock.now());
        }
        Ok(())
    }

    /// Forgets a partition that is gone, once it has ended. The one with the highest watermark stays, without
    /// a name, since a watermark that follows the clock starts from there.
    pub(super) fn forget_if_done(&mut self, slot: usize) {
        let partition = &mut self.partitions[slot];
        if !partition.is_gone || !partition.has_ended() {
            return;
        }
        if !partition.is_forgotten() {
            self.forgotten.count += 1;
            self.forgotten.out_of_order += partition.generators[self.main_generator].timestamps.out_of_order;
            partition.forget();
        }
        let Some(kept) = self.highest_forgotten.replace(slot) else { return };
        let watermark = |slot: usize| self.partitions[slot].generators[self.main_generator].watermark;
        let (higher, lower) = if watermark(kept) > watermark(slot) { (kept, slot) } else { (slot, kept) };
        self.highest_forgotten = Some(higher);
        self.slots.remove(&self.partitions[lower].index);
        self.free_slots.push(lower);
    }

    pub(super) fn report_ended(&self, is_last: bool) -> EndedReport {
        let mut ended: Vec<_> = self
            .known_partitions()
            .filter(|partition| partition.has_ended() && !partition.is_forgotten())
            .collect();
        let mut unlisted = self.forgotten;
        if !is_last && !self.source.is_bounded() && ended.len() > LISTED_ENDED {
            let watermark = |partition: &OwnedPartition| partition.generators[self.main_generator].watermark;
            // The latest records, and the highest watermark, are what a wait is explained by.
            let highest =
                ended.iter().max_by_key(|partition| watermark(partition)).map(|highest| highest.index);
            ended.select_nth_unstable_by_key(LISTED_ENDED, |partition| {
                Reverse((Some(partition.index) == highest, partition.last_record_at, partition.index))
            });
            for partition in ended.drain(LISTED_ENDED..) {
                unlisted.count += 1;
                unlisted.out_of_order += partition.generators[self.main_generator].timestamps.out_of_order;
            }
        }
        let listed = ended.iter().map(|partition| partition.report(self.main_generator, false)).collect();
        EndedReport { listed, unlisted }
    }
}
