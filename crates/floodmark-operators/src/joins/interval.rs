//! The join of rows whose times are within given bounds of each other.
//!
//! A row is kept if the watermark is before the latest time that a partner could have, and can be met
//! until the watermark is past that time. Then it settles. A row that is behind the watermark still
//! meets the rows that are left.
//!
//! On live input, rows that are on time come out of turn, with their positions. A pair is then judged as in the
//! sequence: by which of its rows is first there, and by the watermark at each.

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_planner::plan::Join;
use floodmark_state::keyed::{State, Timers};
use floodmark_state::{Due, StateWriter, Unsaved, Values};
use floodmark_time::EpochMillis;

use super::log::{RowId, RowLog};
use super::matcher::Matcher;
use super::stored::{Record, RowTimes, Side};
use super::{LEFT, RIGHT, other};
use crate::Environment;
use crate::common::positions::{attach, detach};
use crate::inspect::Kind;
use crate::row_operator::{Access, Arrival, CallContext, Late, RowOperator, keeps_state};

/// When the rows of one side go.
struct Retention {
    /// How much later than a row its partner can be.
    reach_ms: i64,
    /// How long after its time a row is needed. Out of turn, that includes waiting for the partners before it.
    stay_ms: i64,
    /// Only rows that may emit something when they settle have timers. Searches just pass the others by.
    timers: Option<Timers<RowId>>,
    /// How many rows the last compaction left, and when the last of those expires.
    survivors: usize,
    last_expiry: EpochMillis,
}

impl Retention {
    #[inline]
    fn expiry(&self, time: EpochMillis) -> EpochMillis {
        time.saturating_add(self.stay_ms).saturating_add(1)
    }

    #[inline]
    fn set_timer(&mut self, id: RowId, time: EpochMillis) {
        let expiry = self.expiry(time);
        if let Some(timers) = &mut self.timers {
            timers.set(expiry, id);
        }
    }

    /// Frees the expired rows, if so many have come or gone since the last time that it pays.
    fn reclaim(&mut self, log: &mut RowLog, watermark: EpochMillis) {
        if log.len() == 0 || (log.len() < 3 * self.survivors && watermark < self.last_expiry) {
            return;
        }
        self.timers.iter_mut().for_each(|timers| *timers = Timers::default());
        self.last_expiry = EpochMillis::MIN;
        log.compact(|time, _, id| {
            let expiry = self.expiry(time);
            // A row with a timer has been removed if it is due.
            let stays = expiry > watermark || self.timers.is_some();
            if stays {
                self.last_expiry = self.last_expiry.max(expiry);
                self.set_timer(id, time);
            }
            stays
        });
        self.survivors = log.len();
    }
}

pub(super) struct IntervalJoin {
    matcher: Matcher,
    retention: [Retention; 2],
    partners: Vec<RowId>,
}

impl IntervalJoin {
    pub(super) fn new(
        join: &Join,
        reach_ms: [i64; 2],
        is_live: bool,
        environment: &Environment,
    ) -> Result<Self> {
        let matcher = Matcher::new(join, environment)?;
        let retention = [LEFT, RIGHT].map(|side| Retention {
            reach_ms: reach_ms[side],
            stay_ms: if is_live { reach_ms[side].max(0) } else { reach_ms[side] },
            timers: matcher.has_lone_results(side).then(Timers::default),
            survivors: 0,
            last_expiry: EpochMillis::MIN,
        });
        Ok(Self { matcher, retention, partners: Vec::new() })
    }

    /// Finds the partners of a row that has come out of turn, and has this watermark at its position.
    fn find_by_position(&mut self, row: Arrival<'_>, watermark: EpochMillis, context: &CallContext<'_>) {
        let (side, time) = (row.input(), row.time());
        let [reach_ms, other_reach_ms] = [side, other(side)].map(|side| self.retention[side].reach_ms);
        let (log, latest) = (&mut self.matcher.logs[other(side)], time.saturating_add(reach_ms));
        log.find(row.key(), time.saturating_sub(other_reach_ms)..=latest, usize::MAX, &mut self.partners);
        self.partners.retain(|&id| {
            let position = detach(log.row(id)).0;
            let partner = (context.watermark_at(position), log.position(id).saturating_add(other_reach_ms));
            let is_partner_first = (position, other(side)) < (row.position(), side);
            let [(first_watermark, first_latest), (second_watermark, _)] = if is_partner_first {
                [partner, (watermark, latest)]
            } else {
                [(watermark, latest), partner]
            };
            first_watermark < first_latest && second_watermark <= first_latest
        });
    }

    fn timers(&self) -> impl Iterator<Item = &Timers<RowId>> {
        self.retention.iter().filter_map(|side| side.timers.as_ref())
    }
}

impl RowOperator for IntervalJoin {
    keeps_state!(Self);

    const STORED_AS: Kind = Kind::Join;

    fn reads(&self, input: usize) -> [Access; 2] {
        let only_appends = |side: usize| side == input && self.matcher.logs[side].is_append_only();
        [LEFT, RIGHT].map(|side| if only_appends(side) { Access::Nothing } else { Access::Whole })
    }

    #[inline]
    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        if !row.is_joinable() {
            self.matcher.pass(row, &[]);
            return self.matcher.flush_if_full(context);
        }
        let (side, time, has_position) = (row.input(), row.time(), !row.position().is_empty());
        let latest = time.saturating_add(self.retention[side].reach_ms);
        let mut watermark = context.watermark;
        self.partners.clear();
        if has_position {
            watermark = watermark.max(context.watermark_at(row.position()));
            self.find_by_position(row, watermark, context);
        } else {
            // The partners of a row that is on time are all still there.
            let earliest = time.max(watermark).saturating_sub(self.retention[other(side)].reach_ms);
            self.matcher.logs[other(side)].find(row.key(), earliest..=latest, usize::MAX, &mut self.partners);
        }

        let Self { matcher, retention, partners } = self;
        let is_kept = watermark < latest || (has_position && watermark <= time);
        if is_kept {
            let id = matcher.logs[side].keep(
                row.key(),
                &attach(row.position(), &context.with_record(row)),
                time,
            )?;
            retention[side].set_timer(id, time);
            matcher.meet((side, id), partners, RowKind::Insert, row.cause());
        } else {
            matcher.pass(row, partners);
        }
        if time < watermark {
            let is_used = is_kept || !partners.is_empty() || matcher.has_lone_results(side);
            context.late = Some(if is_used { Late::Partly } else { Late::Dropped });
        } else if latest == watermark {
            // As in Flink it is not kept, though a partner at the watermark would still be on time.
            context.late = Some(Late::Partly);
        }
        matcher.flush_if_full(context)
    }

    #[inline]
    fn prefetch(&self, row: Arrival<'_>) {
        self.matcher.logs.iter().for_each(|log| log.prefetch(row.key()));
    }

    fn on_timers(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        while let Some(time) = self.next_timer().filter(|&time| time <= context.fire_until) {
            for side in [LEFT, RIGHT] {
                let Some((_, due)) = self.retention[side].timers.as_mut().and_then(|timers| timers.pop(time))
                else {
                    continue;
                };
                for id in due {
                    let cause = context.timer(time, self.matcher.logs[side].key(id));
                    self.matcher.settle((side, id), RowKind::Insert, cause);
                    self.matcher.logs[side].remove(id);
                }
            }
            self.matcher.flush_if_full(context)?;
        }
        Ok(())
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.matcher.flush(context)?;
        for (retention, log) in self.retention.iter_mut().zip(&mut self.matcher.logs) {
            retention.reclaim(log, context.watermark);
        }
        Ok(())
    }
}

impl State for IntervalJoin {
    #[inline]
    fn next_timer(&self) -> Option<EpochMillis> {
        self.timers().filter_map(Timers::next).min()
    }

    fn waiting(&self) -> usize {
        self.timers().map(Timers::len).sum()
    }

    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.retention.iter().zip(&mut self.matcher.logs).enumerate().try_for_each(
            |(side, (retention, log))| {
                let times = &|_, time| match (retention.expiry(time), &retention.timers) {
                    (expiry, Some(_)) => {
                        RowTimes { touched_at: None, due: Due::at(Some(expiry), None), expires_at: None }
                    }
                    (expiry, None) => {
                        RowTimes { touched_at: None, due: Due::NEVER, expires_at: Some(expiry) }
                    }
                };
                Side { side, packing: None, join_key: None, times }.save(log, writer)
            },
        )
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        for (side, records) in Record::read_all(values.bytes())?.into_iter().enumerate() {
            let log = &mut self.matcher.logs[side];
            for record in records {
                let id = log.keep(record.key, record.bytes, record.position)?;
                log.set_matches(id, record.matches);
                log.mark_loaded(id, values.origin);
                self.retention[side].set_timer(id, record.position);
            }
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.matcher.logs.iter().map(RowLog::unsaved).sum()
    }

    fn timing(&self) -> Vec<Option<i64>> {
        self.retention.iter().map(|side| Some(side.stay_ms)).collect()
    }

    fn size_bytes(&self, _row_bytes: usize) -> usize {
        self.matcher.size_bytes() + self.timers().map(Timers::size_bytes).sum::<usize>()
    }
}
