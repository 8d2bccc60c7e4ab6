//! A join's results, as the ids of their rows until a batch of them is made.

use floodmark_base::Result;
use floodmark_expr::RowKind;

use super::log::{RowId, RowLog};
use super::packing::Packing;
use super::{LEFT, RIGHT};
use crate::common::positions::detach;
use crate::row_operator::{CallContext, Cause, ResultFacts};

/// Stands for a side that is padded with NULLs.
pub(super) const PADDING: RowId = RowId::MAX;

pub(super) struct Pairs {
    /// Whether the results have the right side's columns.
    has_right: bool,
    rows: Vec<[RowId; 2]>,
    facts: ResultFacts,
    /// How much their values take as they are kept, and how much more those of one may take in columns.
    kept_bytes: usize,
    pub(super) growth_bytes: usize,
}

impl Pairs {
    pub(super) fn new(has_right: bool) -> Self {
        Self { has_right, rows: Vec::new(), facts: ResultFacts::default(), kept_bytes: 0, growth_bytes: 0 }
    }

    #[inline]
    pub(super) fn push(&mut self, kind: RowKind, ids: [RowId; 2], logs: &[RowLog; 2], cause: Cause) {
        let kept = |side: usize| {
            if ids[side] == PADDING { (&[][..], &[][..]) } else { detach(logs[side].row(ids[side])) }
        };
        let ((left_position, left), (right_position, right)) = (kept(LEFT), kept(RIGHT));
        let is_right_later = !right_position.is_empty() && left_position < right_position;
        let later_first =
            if is_right_later { [right_position, left_position] } else { [left_position, right_position] };
        self.kept_bytes += left.len() + right.len();
        self.rows.push(ids);
        self.facts.push(kind, later_first, cause);
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.facts.is_full(self.kept_bytes + self.rows.len() * self.growth_bytes)
    }

    pub(super) fn flush(
        &mut self,
        logs: &[RowLog; 2],
        packings: &[Packing; 2],
        context: &mut CallContext<'_>,
    ) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let (sides, padding) = (1 + usize::from(self.has_right), packings.each_ref().map(Packing::null_row));
        let mut rests = [LEFT, RIGHT].map(|_| Vec::with_capacity(self.rows.len()));
        for (result, ids) in self.rows.drain(..).enumerate() {
            for side in 0..sides {
                rests[side].push(match ids[side] {
                    PADDING => &padding[side][..],
                    id => self.facts.records.take_from(result, detach(logs[side].row_onward(id)).1),
                });
            }
        }
        let mut columns = Vec::new();
        for (packing, rests) in packings.iter().zip(&mut rests).take(sides) {
            columns.extend(packing.unpack(rests, |_| true)?);
        }
        self.kept_bytes = 0;
        self.facts.emit(columns, context)
    }
}
