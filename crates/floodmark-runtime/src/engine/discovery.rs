//! Which partitions a source has: those of a checkpoint, and those that are found later.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use floodmark_base::Result;
use floodmark_state::checkpoint::Checkpoint;
use floodmark_time::EpochMillis;

use super::message::{Blob, PartitionChanges};
use super::rebuild::ReadSoFar;
use super::shared::Environment;
use super::snapshot::{self, PartitionSnapshot, SOURCE, SourceSnapshot};
use crate::Source;
use crate::source::Partition;
use crate::tracker::{Change, PartitionTracker, StoredPartition, TrackerStart};

/// What the coordinator knows of a source.
pub(super) struct KnownSource<'a> {
    pub(super) node: usize,
    pub(super) source: &'a dyn Source,
    /// Without one, partitions are known by these names.
    tracker: Option<Box<dyn PartitionTracker>>,
    names: HashSet<String>,
    next_index: u32,
    pub(super) next_discovery: Option<Instant>,
    /// For each worker that is caught up, its highest watermark.
    pub(super) caught_up: Vec<Option<EpochMillis>>,
    /// Its count of records is that at the start of this run.
    pub(super) read_so_far: ReadSoFar,
}

impl<'a> KnownSource<'a> {
    pub(super) fn new(node: usize, source: &'a dyn Source, workers: usize) -> Self {
        Self {
            node,
            source,
            tracker: None,
            names: HashSet::new(),
            next_index: 0,
            next_discovery: None,
            caught_up: vec![None; workers],
            read_so_far: ReadSoFar::default(),
        }
    }

    /// The partitions to start with, and whether the source may get more.
    pub(super) fn start(
        &mut self,
        env: Environment<'_>,
        restored: Option<&Checkpoint>,
    ) -> Result<(PartitionChanges, bool)> {
        let (name, replay) = (&env.topology().state_names[self.node], env.shared.settings.replay());
        let is_counted = replay.is_some() || snapshot::sections(restored, SOURCE, name).is_empty();
        let from_nothing = ReadSoFar { records: is_counted.then_some(0), ..ReadSoFar::default() };
        self.read_so_far = ReadSoFar::of(restored, name)?.unwrap_or(from_nothing);
        if let Some(replay) = replay.filter(|replay| !replay.reads_as_new(name)) {
            return replay.partitions(env, self, restored);
        }
        let changes = self.restore_and_look(env, restored)?;
        let may_grow = self.next_discovery.is_some();
        self.next_discovery.take_if(|_| replay.is_some());
        Ok((changes, may_grow))
    }

    /// By index: the partitions of a checkpoint that still exist, with their present names.
    pub(super) fn as_they_are(
        &self,
        env: Environment<'_>,
        checkpoint: &Checkpoint,
    ) -> Result<BTreeMap<u32, Partition>> {
        let mut source = Self::new(self.node, self.source, 0);
        let PartitionChanges { added, amended, gone } = source.restore_and_look(env, Some(checkpoint))?;
        let partition = |stored: PartitionSnapshot| {
            (stored.index, Partition { name: stored.name, cursor: stored.cursor.0 })
        };
        let mut partitions: BTreeMap<_, _> = added.into_iter().map(partition).collect();
        for amendment in amended {
            if let Some(partition) = partitions.get_mut(&amendment.index) {
                *partition = Partition {
                    cursor: self.source.amend(&partition.cursor, &amendment)?,
                    name: amendment.name,
                };
            }
        }
        gone.iter().for_each(|index| _ = partitions.remove(index));
        Ok(partitions)
    }

    fn restore_and_look(
        &mut self,
        env: Environment<'_>,
        restored: Option<&Checkpoint>,
    ) -> Result<PartitionChanges> {
        let topology = env.topology();
        let stored = snapshot::sections(restored, SOURCE, &topology.state_names[self.node]).pop();
        let stored: Option<SourceSnapshot> =
            env.guarded(self.node, || stored.map(snapshot::decode).transpose())?;
        let (is_first, is_new_job) = (stored.is_none(), restored.is_none());
        let SourceSnapshot { partitions, has_ended } = stored.unwrap_or_default();
        self.next_index = partitions.iter().map(|partition| partition.index + 1).max().unwrap_or(0);
        let gone =
            partitions.iter().filter(|partition| is_forgotten(partition)).map(|partition| partition.index);
        let mut changes = PartitionChanges { gone: gone.collect(), added: partitions, amended: Vec::new() };
        if has_ended && env.shared.settings.rebuild_step.is_some() {
            return Ok(changes);
        }
        if has_ended {
            env.context.monitor.notice(&format!(
                "{} had ended by the checkpoint; to read it again, use another checkpoint location",
                topology.nodes[self.node].name
            ));
            return Ok(changes);
        }
        let start = self.tracker_start(env, &changes.added);
        self.tracker = env.guarded(self.node, || self.source.track(env.context, start))?;
        if self.tracker.is_some() {
            self.ask_tracker(env, &mut changes, is_new_job)?;
        } else {
            let found = env.guarded(self.node, || self.source.discover(env.context, is_first))?;
            self.recognise(env, &mut changes.added, &found);
            changes.added.extend(self.take_new(found, is_new_job));
        }
        self.plan_next_look();
        Ok(changes)
    }

    /// What has changed since the last look.
    pub(super) fn look(&mut self, env: Environment<'_>) -> Result<PartitionChanges> {
        let mut changes = PartitionChanges::default();
        if self.tracker.is_some() {
            self.ask_tracker(env, &mut changes, false)?;
        } else {
            let found = env.guarded(self.node, || self.source.discover(env.context, false))?;
            changes.added = self.take_new(found, false);
        }
        self.plan_next_look();
        Ok(changes)
    }

    fn plan_next_look(&mut self) {
        self.next_discovery =
            self.source.discovery_interval().filter(|_| !self.source.is_bounded()).and_then(after);
    }

    fn tracker_start<'s>(&self, env: Environment<'s>, stored: &'s [PartitionSnapshot]) -> TrackerStart<'s> {
        let (topology, settings) = (env.topology(), env.shared.settings);
        let fed_sinks =
            topology.sinks().filter(|(sink, _)| topology.upstream_sources[*sink].contains(&self.node));
        let output_folders = fed_sinks.filter_map(|(_, sink)| sink.folder().map(PathBuf::from));
        let checkpoint_folder = settings.checkpoint_store.as_ref().and_then(|store| store.folder());
        let stored =
            stored.iter().filter(|partition| !is_forgotten(partition)).map(|partition| StoredPartition {
                index: partition.index,
                name: &partition.name,
                cursor: &partition.cursor.0,
                has_ended: partition.has_ended,
            });
        TrackerStart {
            stored: stored.collect(),
            next_index: self.next_index,
            may_give_up: settings.ignore_unclaimed_state,
            job_id: &env.shared.run.job_id,
            own_folders: output_folders.chain(checkpoint_folder).collect(),
        }
    }

    fn ask_tracker(
        &mut self,
        env: Environment<'_>,
        changes: &mut PartitionChanges,
        is_new_job: bool,
    ) -> Result<()> {
        let Some(tracker) = &mut self.tracker else { return Ok(()) };
        for change in env.guarded(self.node, || tracker.look())? {
            match change {
                Change::Found { index, partition } => {
                    changes.added.push(unread(index, partition, is_new_job))
                }
                Change::Amended(amendment) => changes.amended.push(amendment),
                Change::Gone { index } => changes.gone.push(index),
            }
        }
        Ok(())
    }

    /// Takes note of a checkpoint's partitions, under the names that they are found by now.
    fn recognise(&mut self, env: Environment<'_>, stored: &mut Vec<PartitionSnapshot>, found: &[Partition]) {
        let mut new: HashSet<_> = found.iter().map(|partition| &partition.name).collect();
        let mut missing: Vec<_> =
            stored.iter_mut().filter(|partition| !new.remove(&partition.name)).collect();
        if !missing.is_empty() {
            let mut by_identity: HashMap<_, _> =
                new.into_iter().map(|name| (self.source.identity(name), name)).collect();
            missing.retain_mut(|partition| {
                let new_name = by_identity.remove(&self.source.identity(&partition.name));
                new_name.inspect(|name| partition.name.clone_from(name)).is_none()
            });
            if let (Some(old), Some(new)) = (missing.first(), by_identity.values().min())
                && by_identity.len() == found.len()
            {
                env.context.monitor.notice(&format!(
                    "{} no longer has any partition of the checkpoint, such as {}; {new} and any others count as \
                     new, and are read from their start",
                    env.topology().nodes[self.node].name,
                    old.name
                ));
            }
        }
        let given_up: Vec<_> =
            stored.extract_if(.., |partition| !self.source.still_reads(&partition.name)).collect();
        if let Some(first) = given_up.iter().map(|partition| &partition.name).min() {
            env.context.monitor.notice(&format!(
                "{} no longer reads {} of the checkpoint's partitions, such as {first}, and forgets their offsets",
                env.topology().nodes[self.node].name,
                given_up.len()
            ));
        }
        self.names = stored.iter().map(|partition| partition.name.clone()).collect();
    }

    /// The partitions that are new.
    fn take_new(&mut self, found: Vec<Partition>, is_new_job: bool) -> Vec<PartitionSnapshot> {
        let mut new = Vec::new();
        for partition in found {
            if self.names.insert(partition.name.clone()) {
                self.read_so_far.first_cursors.insert(self.next_index, Blob(partition.cursor.clone()));
                new.push(unread(self.next_index, partition, is_new_job));
                self.next_index += 1;
            }
        }
        new
    }
}

/// Only the partitions of a new job are sure not to be behind its watermark.
fn unread(index: u32, Partition { name, cursor }: Partition, is_new_job: bool) -> PartitionSnapshot {
    PartitionSnapshot {
        name,
        index,
        cursor: Blob(cursor),
        next_offset: 0,
        has_ended: false,
        has_held_watermark: is_new_job,
        generators: Vec::new(),
    }
}

fn is_forgotten(partition: &PartitionSnapshot) -> bool {
    partition.has_ended && partition.name.is_empty() && partition.cursor.0.is_empty()
}

/// `None` for a time too far off to come.
pub(super) fn after(duration: Duration) -> Option<Instant> {
    Instant::now().checked_add(duration)
}
