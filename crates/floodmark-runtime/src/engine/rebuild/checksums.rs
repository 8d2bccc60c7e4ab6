//! A checksum of the table that each updating sink holds, by which a rebuild tells whether it has found that table again.

use std::collections::BTreeMap;

use floodmark_base::{AnyBatch, Result};
use floodmark_state::checkpoint::{Checkpoint, Section};

use crate::engine::snapshot;

pub(in crate::engine) const CHECKSUMS: &str = "checksums";

/// How a sink's table is summed up.
#[derive(Clone, Copy)]
pub struct Checksum {
    /// What checkpoints know the table by.
    pub table: u64,
    /// What a batch adds, wrapping around. A retraction must undo its row.
    pub of_batch: fn(&AnyBatch) -> Result<u64>,
}

/// Those of all tables that a job has ever written.
#[derive(Default)]
pub struct Checksums(BTreeMap<u64, u64>);

impl Checksums {
    /// `None` if the job began before they were kept.
    pub fn of(checkpoint: Option<&Checkpoint>) -> Result<Option<Self>> {
        let Some(checkpoint) = checkpoint else { return Ok(Some(Self::default())) };
        checkpoint.sections_named(CHECKSUMS).next().map(|bytes| snapshot::decode(bytes).map(Self)).transpose()
    }

    pub fn get(&self, table: u64) -> u64 {
        self.0.get(&table).copied().unwrap_or(0)
    }

    pub(in crate::engine) fn add(&mut self, table: u64, change: u64) {
        self.0.insert(table, self.get(table).wrapping_add(change));
    }

    pub(in crate::engine) fn section(&self) -> Result<Section> {
        Ok(Section { name: CHECKSUMS.to_owned(), bytes: snapshot::encode(&self.0)? })
    }
}
