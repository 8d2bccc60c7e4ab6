//! Which partitions a source has: those of a checkpoint, and those that are found later.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use floodmark_time::EpochMillis;

use super::message::Blob;
use super::shared::Environment;
use super::snapshot::PartitionSnapshot;
use crate::source::Partition;
use crate::{Result, Source};

/// What the coordinator knows of a source.
pub(super) struct KnownSource<'a> {
    pub(super) node: usize,
    pub(super) source: &'a dyn Source,
    names: HashSet<String>,
    next_index: u32,
    pub(super) next_discovery: Option<Instant>,
    /// For each worker that is caught up, its highest watermark.
    pub(super) caught_up: Vec<Option<EpochMillis>>,
}

impl<'a> KnownSource<'a> {
    pub(super) fn new(node: usize, source: &'a dyn Source, workers: usize) -> Self {
        Self {
            node,
            source,
            names: HashSet::new(),
            next_index: 0,
            next_discovery: None,
            caught_up: vec![None; workers],
        }
    }

    pub(super) fn discover(&mut self, env: Environment<'_>, is_first: bool) -> Result<Vec<Partition>> {
        let found = env.guarded(self.node, || self.source.discover(env.context, is_first))?;
        self.next_discovery =
            self.source.discovery_interval().filter(|_| !self.source.is_bounded()).and_then(after);
        Ok(found)
    }

    /// Takes note of a checkpoint's partitions, under the names that they are found by now.
    pub(super) fn recognise(
        &mut self,
        env: Environment<'_>,
        stored: &mut Vec<PartitionSnapshot>,
        found: &[Partition],
    ) {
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
        self.next_index = stored.iter().map(|partition| partition.index + 1).max().unwrap_or(0);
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

    /// The partitions that are new. Only those of a new job are sure not to be behind its watermark.
    pub(super) fn take_new(&mut self, found: Vec<Partition>, is_new_job: bool) -> Vec<PartitionSnapshot> {
        let mut new = Vec::new();
        for Partition { name, cursor } in found {
            if self.names.insert(name.clone()) {
                self.next_index += 1;
                new.push(PartitionSnapshot {
                    name,
                    index: self.next_index - 1,
                    cursor: Blob(cursor),
                    next_offset: 0,
                    has_ended: false,
                    has_held_watermark: is_new_job,
                    clocks: Vec::new(),
                });
            }
        }
        new
    }
}

/// `None` for a time too far off to come.
pub(super) fn after(duration: Duration) -> Option<Instant> {
    Instant::now().checked_add(duration)
}
