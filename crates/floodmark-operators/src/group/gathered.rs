//! The rows that a GROUP BY has [put off](crate::common::pacing).

use floodmark_base::{Batch, Result};
use floodmark_expr::Rows;

use crate::common::encoding::EncodedRows;
use crate::common::pacing::Pacing;

/// So much is dealt with whatever it costs.
const MAX_BYTES: usize = 256 << 20;

pub(super) struct Gathered {
    pub(super) pacing: Pacing,
    batches: Vec<Rows>,
    positions: Option<EncodedRows>,
    pub(super) size_bytes: usize,
}

impl Gathered {
    pub(super) fn new(is_live: bool) -> Self {
        Self { pacing: Pacing::new(is_live), batches: Vec::new(), positions: None, size_bytes: 0 }
    }

    pub(super) fn add(&mut self, rows: Rows, positions: Option<EncodedRows>) {
        self.size_bytes += rows.size_bytes() + positions.as_ref().map_or(0, EncodedRows::size_bytes);
        self.batches.push(rows);
        if let Some(positions) = positions {
            let all = self.positions.get_or_insert_default();
            positions.iter().for_each(|position| all.push(position));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.size_bytes >= MAX_BYTES
    }

    /// All the rows as one batch, with their positions.
    pub(super) fn take(&mut self) -> Result<Option<(Rows, Option<EncodedRows>)>> {
        if self.batches.is_empty() {
            return Ok(None);
        }
        self.size_bytes = 0;
        let rows = Rows::concat(&std::mem::take(&mut self.batches).iter().collect::<Vec<_>>())?;
        Ok(Some((rows, self.positions.take())))
    }
}
