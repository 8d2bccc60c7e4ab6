//! The join of each left row with the version of the right row that was valid at its event time.
//!
//! A left row waits until the watermark reaches its time. One that is behind the watermark is not
//! dropped: it is joined at the next step, but versions that had been replaced by then may be gone.

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_planner::plan::Join;
use floodmark_state::keyed::{KeyValue, KeyedState, SmallSet};
use floodmark_state::order_by_key;
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use super::matcher::Matcher;
use super::{LEFT, RIGHT};
use crate::Environment;
use crate::common::pieces::PIECE_BYTES;
use crate::inspect::{HoldsRows, Kind, OnRow, list_keyed};
use crate::row_operator::{Arrival, CallContext, Late, RowBytes, RowOperator, keeps_state};

#[derive(Serialize, Deserialize)]
struct Version {
    since: EpochMillis,
    /// `None` if the row was deleted.
    bytes: Option<RowBytes>,
}
order_by_key!(Version, |version| version.since);

#[derive(Serialize, Deserialize)]
struct Probe {
    time: EpochMillis,
    sequence: u64,
    kind: RowKind,
    bytes: RowBytes,
}
order_by_key!(Probe, |probe| (probe.time, probe.sequence));

#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    versions: SmallSet<Version>,
    probes: SmallSet<Probe>,
    next_sequence: u64,
    /// As in Flink, a key has one timer, and old versions go only when it fires.
    timer: Option<EpochMillis>,
}

impl KeyValue for History {
    fn rows(&self) -> usize {
        self.versions.len() + self.probes.len()
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        self.versions.allocated_bytes() + self.probes.allocated_bytes()
    }

    fn expire(&mut self) {
        self.versions = SmallSet::default();
    }
}

impl History {
    fn valid_at(&self, time: EpochMillis) -> Option<&Version> {
        self.versions.floor(&Version { since: time, bytes: None })
    }

    /// Drops the versions that no row ahead of the watermark can need.
    fn prune(&mut self, watermark: EpochMillis) {
        let Some(current) = self.valid_at(watermark) else { return };
        let (since, is_deleted) = (current.since, current.bytes.is_none());
        while self.versions.first().is_some_and(|first| first.since < since) {
            self.versions.pop_first();
        }
        if is_deleted {
            self.versions.pop_first();
        }
    }
}

pub(super) struct TemporalJoin {
    matcher: Matcher,
    state: KeyedState<History>,
}

impl TemporalJoin {
    pub(super) fn new(join: &Join, environment: &Environment) -> Result<Self> {
        Ok(Self { matcher: Matcher::new(join, environment)?, state: KeyedState::new(environment.ttl_ms) })
    }
}

impl RowOperator for TemporalJoin {
    keeps_state!(state: KeyedState<History>);

    const STORED_AS: Kind = Kind::TemporalJoin;

    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let (mut time, kind) = (row.time(), row.kind());
        // A version lasts until the next one, so taking it back would erase history.
        if row.input() == RIGHT && (kind == RowKind::UpdateBefore || !row.is_joinable()) {
            return Ok(());
        }
        let slot = self.state.slot(row.key());
        // A deletion may have only the watermark for a time, which can be before the row that it deletes.
        if row.input() == RIGHT && kind == RowKind::Delete {
            time = self.state.get(slot).versions.last().map_or(time, |latest| latest.since.max(time));
        }
        if time < context.watermark {
            context.late = Some(Late::Partly);
        }
        self.state.touch(slot, context.now);
        let is_earliest = self.state.get(slot).timer.is_none_or(|timer| time < timer);
        if is_earliest {
            self.state.set_timer(slot, time, ());
        }
        self.state.update(slot, |history| {
            if is_earliest {
                history.timer = Some(time);
            }
            if row.input() == LEFT {
                let bytes = RowBytes::from_slice(&context.with_record(row));
                history.next_sequence += 1;
                history.probes.insert(Probe { time, sequence: history.next_sequence, kind, bytes });
            } else {
                let bytes = kind.is_addition().then(|| RowBytes::from_slice(row.bytes()));
                history.versions.insert(Version { since: time, bytes });
            }
        });
        Ok(())
    }

    fn on_timers(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        let (matcher, watermark) = (&mut self.matcher, context.watermark);
        let mut due: Vec<Probe> = Vec::new();
        self.state.fire(context.fire_until, |state, slot, time, _| {
            if state.get(slot).timer != Some(time) {
                return Ok(());
            }
            let cause = context.timer(time, state.key(slot));
            let next = state.update(slot, |history| -> Result<_> {
                while history.probes.first().is_some_and(|probe| probe.time <= watermark) {
                    due.extend(history.probes.pop_first());
                }
                due.sort_unstable_by_key(|probe| probe.sequence);
                for probe in due.drain(..) {
                    let bytes = history.valid_at(probe.time).and_then(|version| version.bytes.as_ref());
                    let version = bytes.map(|bytes| matcher.lend(RIGHT, bytes).1);
                    let row = matcher.lend(LEFT, &probe.bytes);
                    matcher.meet(row, version.as_slice(), probe.kind, cause);
                    matcher.settle(row, probe.kind, cause);
                    // Each probe has been lent a copy of its version.
                    if matcher.size_bytes() >= PIECE_BYTES {
                        matcher.flush_and_clear(context)?;
                    }
                }
                history.prune(watermark);
                // Nothing else would come back to free a key whose deletion is still ahead.
                let deletion = history.versions.last().filter(|last| last.bytes.is_none());
                let next_probe = history.probes.first().map(|probe| probe.time);
                history.timer = next_probe.or(deletion.map(|version| version.since));
                Ok(history.timer)
            })?;
            if let Some(next) = next {
                state.set_timer(slot, next, ());
            }
            matcher.flush_if_full(context)
        })
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.matcher.flush_and_clear(context)
    }
}

impl HoldsRows for History {
    fn list_rows(&self, on_row: OnRow<'_>) {
        self.probes.iter().for_each(|probe| on_row(LEFT, "waiting", &probe.bytes));
        for version in self.versions.iter() {
            on_row(
                RIGHT,
                if version.bytes.is_some() { "version" } else { "deleted" },
                version.bytes.as_deref().unwrap_or_default(),
            );
        }
    }
}

pub(crate) fn list_versions(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    list_keyed::<History, ()>(bytes, on_row)
}
