//! One row for each key: deduplication, and making a retract stream of upserts.

use std::sync::Arc;

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_planner::plan::Plan;
use floodmark_state::keyed::{KeyValue, KeyedState};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use crate::Environment;
use crate::common::positions::{Position, attach, detach, precedes};
use crate::inspect::{HoldsRows, Kind, OnRow, list_keyed};
use crate::row_operator::{
    Arrival, Blueprint, CallContext, Late, Need, Reading, Results, RowBytes, RowOperator, keeps_state,
};

/// Which of a key's rows is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    FirstToArrive,
    /// It is emitted when the watermark says that no earlier one will come.
    Earliest,
    /// A `-D` deletes the key.
    LastToArrive,
    Latest,
}

pub fn blueprint(
    input: &Arc<Plan>,
    keys: &[usize],
    time_column: usize,
    keep_last: bool,
    environment: &Environment,
) -> Result<Blueprint> {
    let reading = Reading::by_keys(keys).timed_by(input, time_column);
    let (keep, details) = match (keep_last, reading.is_processing_time()) {
        (false, true) => (Keep::FirstToArrive, " (first to arrive)"),
        (false, false) => (Keep::Earliest, " (earliest)"),
        (true, true) => (Keep::LastToArrive, " (last to arrive)"),
        (true, false) => (Keep::Latest, " (latest)"),
    };
    // Processing time says only that the order of the rows decides.
    let reading = if reading.is_processing_time() { Reading::by_keys(keys) } else { reading };
    assemble("Deduplicate", details, input, reading, keep, environment)
}

pub fn normalize(input: &Arc<Plan>, key: &[usize], environment: &Environment) -> Result<Blueprint> {
    assemble("ChangelogNormalize", "", input, Reading::by_keys(key), Keep::LastToArrive, environment)
}

fn assemble(
    name: &'static str,
    details: &str,
    input: &Arc<Plan>,
    reading: Reading,
    keep: Keep,
    environment: &Environment,
) -> Result<Blueprint> {
    let (columns, ttl_ms) = (input.columns.clone(), environment.ttl_ms);
    // With a time to live, repeating a row keeps it alive in the operators that follow.
    let repeats_unchanged =
        ttl_ms.is_some() || (environment.repeats_unchanged_results && !input.is_updating());
    let blueprint = Blueprint::new(name, details, vec![(input.clone(), reading)], move || {
        Ok(Deduplicate {
            keep,
            repeats_unchanged,
            state: KeyedState::new(ttl_ms),
            results: Results::new(&columns),
        })
    })?;
    Ok(blueprint.needing(match keep {
        Keep::FirstToArrive => Need::SequenceIfBounded,
        Keep::Earliest => Need::Sequence,
        Keep::LastToArrive | Keep::Latest => Need::Ties,
    }))
}

#[derive(Default, Serialize, Deserialize)]
enum Kept {
    #[default]
    Nothing,
    /// A row that waits for the watermark.
    Waiting(EpochMillis, RowBytes),
    /// A row that was emitted and may be replaced, with any position [attached](attach).
    Current(EpochMillis, RowBytes),
    /// A row was emitted for good.
    Done,
    /// The position of a deletion, which is needed while an earlier row may yet come.
    Deleted(Position),
}

impl KeyValue for Kept {
    fn rows(&self) -> usize {
        usize::from(matches!(self, Self::Waiting(..) | Self::Current(..)))
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        0
    }

    fn is_vacant(&self) -> bool {
        matches!(self, Self::Nothing)
    }

    fn expire(&mut self) {
        if !matches!(self, Self::Waiting(..)) {
            *self = Self::Nothing;
        }
    }
}

struct Deduplicate {
    keep: Keep,
    repeats_unchanged: bool,
    state: KeyedState<Kept>,
    results: Results,
}

impl RowOperator for Deduplicate {
    keeps_state!(state: KeyedState<Kept>);

    const STORED_AS: Kind = Kind::Deduplicate;

    #[inline]
    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let Self { keep, repeats_unchanged, state, results } = self;
        let (time, bytes, cause) = (row.time(), row.bytes(), row.cause());
        if *keep == Keep::Earliest && time < context.watermark {
            context.late = Some(Late::Dropped);
            return Ok(());
        }
        // The row that follows replaces whatever the key has by then.
        if row.kind() == RowKind::UpdateBefore {
            return Ok(());
        }
        let slot = state.slot(row.key());
        let position = row.position();
        let (old_position, old) = match state.get(slot) {
            Kept::Current(_, old) => detach(old),
            Kept::Deleted(position) => (position.as_slice(), &[][..]),
            _ => Default::default(),
        };
        let kept = match (*keep, state.get(slot)) {
            (_, Kept::Done) => return Ok(()),
            (_, Kept::Waiting(earliest, _)) if *earliest <= time => return Ok(()),
            (Keep::Latest, Kept::Current(latest, _)) if *latest > time => return Ok(()),
            (Keep::Latest, Kept::Current(latest, _))
                if *latest == time && precedes(position, old_position) =>
            {
                return Ok(());
            }
            (Keep::LastToArrive, _) if precedes(position, old_position) => return Ok(()),
            (Keep::Earliest, _) => {
                state.set_timer(slot, time, ());
                Kept::Waiting(time, RowBytes::from_slice(&context.with_record(row)))
            }
            (Keep::FirstToArrive, _) => {
                results.push(RowKind::Insert, [bytes], cause);
                Kept::Done
            }
            (_, current) if !row.kind().is_addition() => {
                if let Kept::Current(..) = current {
                    results.push_at(RowKind::Delete, [old], [old_position, &[]], cause);
                }
                if position.is_empty() {
                    Kept::Nothing
                } else {
                    state.set_timer(slot, context.watermark_at(position).saturating_add(1), ());
                    Kept::Deleted(Position::from_slice(position))
                }
            }
            (_, Kept::Current(..)) => {
                if old != bytes || *repeats_unchanged || context.states_positions() {
                    if context.emits_old_rows {
                        results.push_at(RowKind::UpdateBefore, [old], [old_position, &[]], cause);
                    }
                    results.push_at(RowKind::UpdateAfter, [bytes], [position, &[]], cause);
                }
                Kept::Current(time, RowBytes::from_slice(&attach(position, bytes)))
            }
            _ => {
                results.push_at(RowKind::Insert, [bytes], [position, &[]], cause);
                Kept::Current(time, RowBytes::from_slice(&attach(position, bytes)))
            }
        };
        state.touch(slot, context.now);
        state.update(slot, |value| *value = kept);
        results.flush_if_full(context)
    }

    #[inline]
    fn prefetch(&self, row: Arrival<'_>) {
        self.state.prefetch(row.key());
    }

    fn on_timers(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        let results = &mut self.results;
        self.state.fire(context.fire_until, |state, slot, time, _| {
            match state.get(slot) {
                Kept::Waiting(earliest, bytes) if *earliest == time => {
                    results.push(RowKind::Insert, [bytes], context.timer(time, state.key(slot)));
                    state.touch(slot, context.now);
                    state.update(slot, |kept| *kept = Kept::Done);
                }
                Kept::Deleted(position) if context.watermark_at(position) < time => {
                    state.update(slot, |kept| *kept = Kept::Nothing);
                }
                _ => {}
            }
            results.flush_if_full(context)
        })
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.results.flush(context)
    }
}

impl HoldsRows for Kept {
    fn list_rows(&self, on_row: OnRow<'_>) {
        match self {
            Self::Waiting(_, row) => on_row(0, "waiting", row),
            Self::Current(_, row) => on_row(0, "current", row),
            Self::Done => on_row(0, "seen", &[]),
            Self::Deleted(_) => on_row(0, "deleted", &[]),
            Self::Nothing => {}
        }
    }
}

pub(crate) fn list_rows(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    list_keyed::<Kept, ()>(bytes, on_row)
}
