//! What a checkpoint holds, read without the job that wrote it.

use std::collections::BTreeSet;

use floodmark_base::Result;
use floodmark_state::checkpoint::Checkpoint;
use floodmark_state::{migration, stored_size};
use floodmark_time::{EpochMillis, MIN_WATERMARK};

use super::snapshot::{
    self, FORMAT, InputSnapshot, OPERATOR, OPERATOR_STATE, PartitionSnapshot, SOURCE, STATE, SourceSnapshot,
    TIME,
};
use crate::graph::CORRECTIONS;

pub struct CheckpointContents<'a> {
    /// `None` in format 1.
    pub taken_at: Option<EpochMillis>,
    /// Each with its partitions.
    pub sources: Vec<(String, Vec<StoredPosition>)>,
    pub states: Vec<StoredState<'a>>,
}

pub struct StoredPosition {
    pub partition: String,
    /// Of the last record that was read.
    pub offset: Option<u64>,
    pub watermark: Option<EpochMillis>,
    pub has_ended: bool,
}

pub struct StoredState<'a> {
    pub name: String,
    pub size_bytes: u64,
    /// From each worker, for [`scan_stored`](floodmark_state::scan_stored). There are none in format 1.
    pub sections: Vec<&'a [u8]>,
    /// What the front end [has said](crate::OperatorSpec::stored_as) of them.
    pub format: Option<&'a [u8]>,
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

impl<'a> CheckpointContents<'a> {
    pub fn of(checkpoint: &'a Checkpoint) -> Result<Self> {
        let sections = |kind, name: &str| snapshot::sections(Some(checkpoint), kind, name);
        let names: BTreeSet<_> =
            checkpoint.sections.iter().filter_map(|section| section.name.split_once('/')).collect();
        let taken_at = checkpoint.sections_named(TIME).next().map(snapshot::decode).transpose()?;
        let mut contents = Self { taken_at, sources: Vec::new(), states: Vec::new() };
        for (kind, name) in names {
            if kind == SOURCE {
                for section in sections(SOURCE, name) {
                    let mut partitions = snapshot::decode::<SourceSnapshot>(section)?.partitions;
                    partitions.retain(|partition| !partition.name.is_empty());
                    partitions.sort_by_key(|partition| partition.index);
                    contents.sources.push((name.to_owned(), partitions.into_iter().map(position).collect()));
                }
            } else if kind == OPERATOR && !name.starts_with(CORRECTIONS) {
                let inputs = sections(OPERATOR, name).into_iter().map(snapshot::decode::<InputSnapshot>);
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let held_rows =
                    inputs.iter().flat_map(|input| &input.runs).map(|(.., rows)| rows.len() as u64).sum();
                let inline =
                    [migration::KEYS, OPERATOR_STATE].into_iter().flat_map(|kind| sections(kind, name));
                let size_bytes =
                    stored_size(&sections(STATE, name))? + inline.map(|own| own.len() as u64).sum::<u64>();
                let (format, sections) = (sections(FORMAT, name).pop(), sections(STATE, name));
                contents.states.push(StoredState {
                    name: name.to_owned(),
                    size_bytes,
                    sections,
                    format,
                    held_rows,
                });
            }
        }
        Ok(contents)
    }
}
