//! ORDER BY a time attribute.

use std::sync::Arc;

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_planner::plan::{Plan, SortKey};
use floodmark_state::keyed::{KeyValue, KeyedState, SmallBytes};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use crate::inspect::{HoldsRows, Kind, OnRow, list_keyed};
use crate::row_operator::{
    Arrival, Blueprint, CallContext, Late, Reading, Results, RowBytes, RowOperator, keeps_state,
};

pub fn blueprint(input: &Arc<Plan>, time_column: usize, then_by: &[SortKey]) -> Result<Blueprint> {
    let reading = Reading::default().timed_by(input, time_column).ordered_by(then_by);
    let columns = input.columns.clone();
    Blueprint::new("Sort by time", "", vec![(input.clone(), reading)], move || {
        Ok(TimeSort { state: KeyedState::new(None), results: Results::new(&columns) })
    })
}

/// The time of the last row that was emitted.
#[derive(Default, Serialize, Deserialize)]
struct Progress(Option<EpochMillis>);

impl KeyValue for Progress {
    fn rows(&self) -> usize {
        0
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        0
    }

    fn is_vacant(&self) -> bool {
        self.0.is_none()
    }
}

struct TimeSort {
    /// Each row waits in a timer, behind what orders it among those of its time.
    state: KeyedState<Progress, (SmallBytes, RowBytes)>,
    results: Results,
}

impl RowOperator for TimeSort {
    keeps_state!(state: KeyedState<Progress, (SmallBytes, RowBytes)>);

    const STORED_AS: Kind = Kind::TimeSort;

    #[inline]
    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let slot = self.state.slot(row.key());
        if self.state.get(slot).0 >= Some(row.time()) {
            context.late = Some(Late::Dropped);
            return Ok(());
        }
        if row.time() <= context.watermark {
            context.late = Some(Late::Accepted);
        }
        self.state.set_timer(
            slot,
            row.time(),
            (SmallBytes::from_slice(row.order()), RowBytes::from_slice(&context.with_record(row))),
        );
        Ok(())
    }

    fn on_timers(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        let results = &mut self.results;
        self.state.fire(context.fire_until, |state, slot, time, rows| {
            rows.sort_by(|(_, (a, _)), (_, (b, _))| a.cmp(b));
            let cause = context.timer(time, state.key(slot));
            for (_, (_, bytes)) in rows {
                results.push(RowKind::Insert, [bytes], cause);
                results.flush_if_full(context)?;
            }
            state.update(slot, |progress| progress.0 = Some(time));
            Ok(())
        })
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.results.flush(context)
    }
}

impl HoldsRows for Progress {
    fn list_rows(&self, _: OnRow<'_>) {}
}

pub(crate) fn list_rows(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    list_keyed::<Progress, (SmallBytes, RowBytes)>(bytes, on_row)
}
