//! What a checkpoint holds, read without the job that wrote it.

use std::collections::BTreeSet;

use floodmark_base::Result;
use floodmark_state::checkpoint::Checkpoint;
use floodmark_state::{migration, stored_size};
use floodmark_time::{EpochMillis, MIN_WATERMARK};

use super::snapshot::{self, InputSnapshot, OPERATOR, PartitionSnapshot, SOURCE, STATE, SourceSnapshot};

pub struct CheckpointContents {
    /// Each with its partitions.
    pub sources: Vec<(String, Vec<StoredPosition>)>,
    pub states: Vec<StoredState>,
}

pub struct StoredPosition {
    pub partition: String,
    /// Of the last record that was read.
    pub offset: Option<u64>,
    pub watermark: Option<EpochMillis>,
    pub has_ended: bool,
}

pub struct StoredState {
    pub name: String,
    pub size_bytes: u64,
    /// `None` in format 1.
    pub entries: Option<u64>,
    /// The rows that wait for their turn.
    pub held_rows: u64,
}

fn position(stored: PartitionSnapshot) -> StoredPosition {
    StoredPosition {
        offset: stored.next_offset.checked_sub(1),
        watermark: stored
            .generators
            .last()
            .map(|generator| generator.watermark)
            .filter(|time| *time > MIN_WATERMARK),
        has_ended: stored.has_ended,
        partition: stored.name,
    }
}

impl CheckpointContents {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let sections = |kind, name: &str| snapshot::sections(Some(checkpoint), kind, name);
        let names: BTreeSet<_> =
            checkpoint.sections.iter().filter_map(|section| section.name.split_once('/')).collect();
        let mut contents = Self { sources: Vec::new(), states: Vec::new() };
        for (kind, name) in names {
            if kind == SOURCE {
                for section in sections(SOURCE, name) {
                    let mut partitions = snapshot::decode::<SourceSnapshot>(section)?.partitions;
                    partitions.retain(|partition| !partition.name.is_empty());
                    partitions.sort_by_key(|partition| partition.index);
                    contents.sources.push((name.to_owned(), partitions.into_iter().map(position).collect()));
                }
            } else if kind == OPERATOR {
                let inputs = sections(OPERATOR, name).into_iter().map(snapshot::decode::<InputSnapshot>);
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let held_rows =
                    inputs.iter().flat_map(|input| &input.runs).map(|(.., rows)| rows.len() as u64).sum();
                let (file_bytes, entries) = stored_size(&sections(STATE, name))?;
                let old_bytes: u64 =
                    sections(migration::KEYS, name).iter().map(|section| section.len() as u64).sum();
                let entries = (old_bytes == 0).then_some(entries);
                let size_bytes = file_bytes + old_bytes;
                contents.states.push(StoredState { name: name.to_owned(), size_bytes, entries, held_rows });
            }
        }
        Ok(contents)
    }
}
