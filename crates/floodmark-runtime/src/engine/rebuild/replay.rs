//! A run that reads its sources from their start to a [`Cut`].
//!
//! Offsets fix which rows come, but not how far the watermark has gone: the job may have passed an idle partition, or have had
//! another delay. A window that fired then must fire in the replay, or it would be written twice. One that did not must
//! stay open, or it would never be written. So at its cut a partition takes the watermark that it had, and stops holding
//! it back unless it did. And no operator goes past the watermark that those with the same sources had.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use floodmark_base::show::ShowCount;
use floodmark_base::{Error, Result, bail, error};
use floodmark_state::checkpoint::{Checkpoint, Section};
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use serde::{Deserialize, Serialize};

use super::{Cut, PartitionCut, READ_SO_FAR, ReadSoFar, Scope};
use crate::engine::Topology;
use crate::engine::discovery::KnownSource;
use crate::engine::message::{Blob, PartitionChanges};
use crate::engine::shared::Environment;
use crate::engine::snapshot::{self, PartitionSnapshot, SOURCE, SourceSnapshot};
use crate::graph::CORRECTIONS;
use crate::settings::ALLOW_UNCLAIMED_STATE;
use crate::source::{Partition, Past, Rewound};

/// The name of the section with a [`ReplayProgress`].
const REPLAY: &str = "replay";

pub struct Replay {
    /// The job's own checkpoint, which knows the partitions.
    pub base: Arc<Checkpoint>,
    /// Records before this are passed over.
    pub from: Option<Cut>,
    pub until: Cut,
    /// `None` for the whole graph.
    pub scope: Option<Scope>,
    /// Whether to do with what the sources still have.
    pub accepts_gaps: bool,
    /// Tells the staging checkpoints of this rebuild from those of any other.
    pub rebuild: u64,
    /// Its place among that rebuild's replays.
    pub number: usize,
    /// Whether it takes over all the state of the replay before it, and not only the corrections.
    pub continues: bool,
}

/// What a checkpoint in the staging location is. It is a stored format.
#[derive(Serialize, Deserialize)]
pub struct ReplayProgress {
    pub rebuild: u64,
    pub number: usize,
    pub is_complete: bool,
    /// How many records it has read.
    pub records: u64,
}

impl ReplayProgress {
    pub fn of(staged: &Checkpoint) -> Result<Option<Self>> {
        staged.sections_named(REPLAY).next().map(snapshot::decode).transpose()
    }
}

impl Replay {
    fn reads_again(&self, source: &str) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.sources.contains(source))
    }

    pub(in crate::engine) fn reads_as_new(&self, source: &str) -> bool {
        self.scope.as_ref().is_some_and(|scope| scope.new_sources.contains(source))
    }

    pub(in crate::engine) fn cut_of(&self, source: &str, partition: u32) -> Option<PartitionCut> {
        self.until.sources.get(source)?.partitions.get(&partition).copied()
    }

    /// The watermark that a node must not pass.
    pub(in crate::engine) fn last_watermark(&self, topology: &Topology, node: usize) -> Option<EpochMillis> {
        let names =
            topology.upstream_sources[node].iter().map(|&source| topology.state_names[source].clone());
        let sources: BTreeSet<_> = names.filter(|name| self.until.sources.contains_key(name)).collect();
        self.until.watermarks.get(&sources).copied().filter(|watermark| *watermark > MIN_WATERMARK)
    }

    fn records_of(&self, source: &str) -> Option<u64> {
        let before =
            self.from.as_ref().and_then(|from| from.sources.get(source)).map_or(Some(0), |from| from.records);
        Some(self.until.sources.get(source)?.records?.saturating_sub(before?))
    }

    /// How many records it will read again, if that is known.
    pub fn records(&self, job: &crate::Job) -> Option<u64> {
        let names = job.topology.sources().map(|(node, _)| &job.topology.state_names[node]);
        names.filter(|name| self.reads_again(name)).map(|name| self.records_of(name)).sum()
    }

    /// Leaves in a checkpoint of an earlier replay what this one goes on with.
    pub(in crate::engine) fn take_over(&self, staged: &mut Checkpoint) -> Result<()> {
        if ReplayProgress::of(staged)?.is_none_or(|progress| progress.number != self.number) {
            staged.sections.retain(|section| match section.name.split_once('/') {
                Some((READ_SO_FAR, _)) => false,
                Some((_, name)) if name.starts_with(CORRECTIONS) => true,
                _ => self.continues || section.name == super::checksums::CHECKSUMS,
            });
        }
        Ok(())
    }

    fn note_gap(&self, env: Environment<'_>, source: &str, gap: &str) -> Result<()> {
        if self.accepts_gaps {
            env.context.monitor.notice(&format!("{source} cannot give all of its past: {gap}"));
            return Ok(());
        }
        Err(gap_error(source, gap))
    }

    /// The partitions of a source that is not new, each at its start or where `staged` has it, and whether it goes on after them.
    pub(in crate::engine) fn partitions(
        &self,
        env: Environment<'_>,
        known: &mut KnownSource<'_>,
        staged: Option<&Checkpoint>,
    ) -> Result<(PartitionChanges, bool)> {
        let (name, source) = (&env.topology().state_names[known.node], known.source);
        let Some(cut) = self.until.sources.get(name).filter(|_| self.reads_again(name)) else {
            return Ok((PartitionChanges::default(), true));
        };
        let staged = snapshot::sections(staged, SOURCE, name).pop().map(snapshot::decode::<SourceSnapshot>);
        let staged = staged.transpose()?.unwrap_or_default().partitions;
        let mut staged: BTreeMap<_, _> = staged.into_iter().map(|stored| (stored.index, stored)).collect();
        let is_fresh = staged.is_empty();
        let present =
            if source.past() == Past::Gone { BTreeMap::new() } else { known.as_they_are(env, &self.base)? };
        let first_cursors = ReadSoFar::of(Some(&self.base), name)?.unwrap_or_default().first_cursors;
        let from = self.from.as_ref().and_then(|from| from.sources.get(name));
        let mut changes = PartitionChanges::default();
        for (&index, until) in &cut.partitions {
            let first_offset =
                from.and_then(|from| from.partitions.get(&index)).map_or(0, |from| from.next_offset);
            let mut partition = staged.remove(&index).unwrap_or_else(|| PartitionSnapshot {
                name: String::new(),
                index,
                cursor: Blob::default(),
                next_offset: 0,
                has_ended: false,
                has_held_watermark: is_fresh,
                generators: Vec::new(),
            });
            // An empty name says that it has no cursor yet.
            let is_rewound = !partition.name.is_empty();
            (partition.next_offset, partition.has_ended) = (partition.next_offset.max(first_offset), false);
            if partition.next_offset < until.next_offset {
                let lost = |gap: &str| Rewound { cursor: None, gap: Some(gap.to_owned()) };
                let rewound = match present.get(&index) {
                    Some(_) if is_rewound => Rewound { cursor: Some(partition.cursor.0), gap: None },
                    Some(present) => {
                        let first = first_cursors.get(&index).map(|cursor| &cursor.0[..]);
                        env.guarded(known.node, || source.rewind(env.context, present, first))?
                    }
                    None if source.starts_with_snapshot() => bail!(
                        IncompatibleState,
                        "{name} cannot give its past, which the rebuild needs. The job's state and output are as they \
                         were.\nStart the job afresh, with another checkpoint location: it then takes a new snapshot."
                    ),
                    None if source.past() == Past::Gone => lost("what it has given cannot be read again"),
                    None => lost("a file or partition that the job has read is gone"),
                };
                rewound.gap.map(|gap| self.note_gap(env, name, &gap)).transpose()?;
                match rewound.cursor.zip(present.get(&index)) {
                    Some((cursor, Partition { name, .. })) => {
                        (partition.name, partition.cursor) = (name.clone(), Blob(cursor))
                    }
                    None => (partition.next_offset, partition.cursor) = (until.next_offset, Blob::default()),
                }
            }
            changes.added.push(partition);
        }
        Ok((changes, !cut.has_ended))
    }

    /// The section for a checkpoint at which each source has given so many records. It fails if a complete replay has had too few.
    pub(in crate::engine) fn progress(
        &self,
        env: Environment<'_>,
        records: &[(&str, u64)],
        is_complete: bool,
    ) -> Result<Section> {
        let read_again = || records.iter().filter(|(name, _)| self.reads_again(name));
        for &(name, records) in read_again().filter(|_| is_complete) {
            if let Some(expected) = self.records_of(name).filter(|expected| records < *expected) {
                let (records, expected) = (ShowCount(records), ShowCount(expected));
                self.note_gap(
                    env,
                    name,
                    &format!("it has {records} of the {expected} records that the job has read"),
                )?;
            }
        }
        let records = read_again().map(|(_, records)| records).sum();
        let progress = ReplayProgress { rebuild: self.rebuild, number: self.number, is_complete, records };
        Ok(Section { name: REPLAY.to_owned(), bytes: snapshot::encode(&progress)? })
    }
}

fn gap_error(source: &str, gap: &str) -> Error {
    error!(
        IncompatibleState,
        "{source} cannot give its past: {gap}. The job's state and output are as they were.\nRebuild from what is left \
         with --rebuild=partial, or start the state empty: set '{ALLOW_UNCLAIMED_STATE}' to 'true' for one run without \
         --rebuild."
    )
}
