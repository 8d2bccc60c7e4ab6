//! How far a job had come at a checkpoint, and from where.
//!
//! These structs are a stored format.

use std::collections::{BTreeMap, BTreeSet};

use floodmark_base::Result;
use floodmark_state::checkpoint::Checkpoint;
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use serde::{Deserialize, Serialize};

use crate::engine::message::Blob;
use crate::engine::snapshot::{self, InputSnapshot, OPERATOR, SOURCE, SourceSnapshot};
use crate::engine::state_assignment::sources_of_operators;

/// The kind of section that holds a source's [`ReadSoFar`].
pub(in crate::engine) const READ_SO_FAR: &str = "read";

/// What a replay needs to know of a source's past.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct ReadSoFar {
    /// By index: where each partition was first read from.
    pub(in crate::engine) first_cursors: BTreeMap<u32, Blob>,
    /// The rows and skipped records of all runs. `None` if the first of them did not count.
    pub(in crate::engine) records: Option<u64>,
}

impl ReadSoFar {
    pub(in crate::engine) fn of(checkpoint: Option<&Checkpoint>, source: &str) -> Result<Option<Self>> {
        snapshot::sections(checkpoint, READ_SO_FAR, source).pop().map(snapshot::decode).transpose()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::engine) struct PartitionCut {
    pub(in crate::engine) next_offset: u64,
    pub(in crate::engine) watermark: EpochMillis,
    /// Whether it held the watermark back. One that had ended or was idle did not.
    pub(in crate::engine) holds: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SourceCut {
    pub(super) partitions: BTreeMap<u32, PartitionCut>,
    pub(super) has_ended: bool,
    pub(super) records: Option<u64>,
}

/// The offsets and watermarks of a checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub(super) sources: BTreeMap<String, SourceCut>,
    /// The watermark at the operators that read just these sources. Past an idle partition, the offsets do not tell it.
    pub(super) watermarks: BTreeMap<BTreeSet<String>, EpochMillis>,
}

impl Cut {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let mut cut = Self::default();
        for (state, sources) in sources_of_operators(checkpoint)? {
            for section in snapshot::sections(Some(checkpoint), OPERATOR, &state) {
                let highest = cut.watermarks.entry(sources.clone()).or_insert(MIN_WATERMARK);
                *highest = snapshot::decode::<InputSnapshot>(section)?.step.max(*highest);
            }
        }
        for section in &checkpoint.sections {
            let Some((SOURCE, name)) = section.name.split_once('/') else { continue };
            let SourceSnapshot { partitions, has_ended } = snapshot::decode(&section.bytes)?;
            let downstream = cut.watermarks.iter().filter(|(sources, _)| sources.contains(name));
            let reached = downstream.map(|(_, watermark)| *watermark).max().unwrap_or(MIN_WATERMARK);
            let partitions = partitions.into_iter().map(|stored| {
                let watermark =
                    stored.generators.last().map_or(MIN_WATERMARK, |generator| generator.watermark);
                let holds = !stored.has_ended && watermark >= reached;
                (stored.index, PartitionCut { next_offset: stored.next_offset, watermark, holds })
            });
            let records = ReadSoFar::of(Some(checkpoint), name)?.and_then(|read| read.records);
            cut.sources
                .insert(name.to_owned(), SourceCut { partitions: partitions.collect(), has_ended, records });
        }
        Ok(cut)
    }

    pub(super) fn has_read(&self, source: &str) -> bool {
        self.sources
            .get(source)
            .is_some_and(|source| source.partitions.values().any(|own| own.next_offset > 0))
    }
}
