//! The join of the rows of one window, when it fires.

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_planner::plan::Join;
use floodmark_state::keyed::{KeyValue, KeyedState};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::log::RowId;
use super::matcher::Matcher;
use super::{LEFT, RIGHT};
use crate::Environment;
use crate::inspect::{HoldsRows, Kind, OnRow, list_keyed};
use crate::row_operator::{Arrival, CallContext, Late, RowBytes, RowOperator, keeps_state};

/// Each side's rows of one key in one window.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sides([SmallVec<[RowBytes; 1]>; 2]);

impl KeyValue for Sides {
    fn rows(&self) -> usize {
        self.0[LEFT].len() + self.0[RIGHT].len()
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        self.0.iter().filter(|rows| rows.spilled()).map(|rows| rows.capacity() * size_of::<RowBytes>()).sum()
    }
}

pub(super) struct WindowJoin {
    matcher: Matcher,
    state: KeyedState<Sides>,
}

impl WindowJoin {
    pub(super) fn new(join: &Join, environment: &Environment) -> Result<Self> {
        Ok(Self { matcher: Matcher::new(join, environment)?, state: KeyedState::new(None) })
    }
}

impl RowOperator for WindowJoin {
    keeps_state!(state: KeyedState<Sides>);

    const STORED_AS: Kind = Kind::WindowJoin;

    #[inline]
    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        if row.time() <= context.watermark {
            context.late = Some(Late::Dropped);
        } else if row.is_joinable() {
            let slot = self.state.slot(row.key());
            if self.state.get(slot).is_vacant() {
                self.state.set_timer(slot, row.time(), ());
            }
            self.state.update(slot, |sides| sides.0[row.input()].push(RowBytes::from_slice(row.bytes())));
        } else {
            self.matcher.pass(row, &[]);
        }
        self.matcher.flush_if_full(context)
    }

    #[inline]
    fn prefetch(&self, row: Arrival<'_>) {
        self.state.prefetch(row.key());
    }

    fn on_timers(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        let matcher = &mut self.matcher;
        let limit = if matcher.needs_one_partner() { 1 } else { usize::MAX };
        let mut partners: Vec<RowId> = Vec::new();
        self.state.fire(context.fire_until, |state, slot, time, _| {
            let Sides([left, right]) = state.update(slot, std::mem::take);
            let cause = context.timer(time, state.key(slot));
            partners.extend(right.iter().take(limit).map(|bytes| matcher.lend(RIGHT, bytes).1));
            for bytes in left {
                let row = matcher.lend(LEFT, &bytes);
                matcher.meet(row, &partners, RowKind::Insert, cause);
                matcher.settle(row, RowKind::Insert, cause);
                matcher.flush_if_full(context)?;
            }
            partners.drain(..).for_each(|id| matcher.settle((RIGHT, id), RowKind::Insert, cause));
            matcher.flush_if_full(context)
        })
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.matcher.flush_and_clear(context)
    }
}

impl HoldsRows for Sides {
    fn list_rows(&self, on_row: OnRow<'_>) {
        for side in [LEFT, RIGHT] {
            self.0[side].iter().for_each(|row| on_row(side, "kept", row));
        }
    }
}

pub(crate) fn list_window_rows(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    list_keyed::<Sides, ()>(bytes, on_row)
}
