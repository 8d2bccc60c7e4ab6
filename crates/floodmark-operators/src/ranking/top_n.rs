//! Top-N: kept up to date row by row, or emitted once when a window or the input ends.

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_expr::RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
use floodmark_planner::plan::{Column, Node, Plan, Rank, SortKey};
use floodmark_state::keyed::{KeyValue, KeyedState, SmallSet, State, compare};
use floodmark_state::{StateWriter, Unsaved, Values};
use floodmark_time::EpochMillis;

use super::leaders::{Leaders, Place, Ranked, Rules};
use crate::Environment;
use crate::common::encoding::encode_bigint;
use crate::common::ties;
use crate::inspect::{HoldsRows, Kind, OnRow, list_keyed};
use crate::row_operator::{
    Arrival, Blueprint, CallContext, Cause, Late, Need, Reading, Results, RowOperator, keeps_state,
};

/// A `LIMIT` over input that `is_endless` ends once it has its rows.
pub fn blueprint(
    rank: &Rank,
    columns: &[Column],
    is_endless: bool,
    environment: &Environment,
) -> Result<Blueprint> {
    let Rank { input, partition_by, order_by, range: (first, last), with_row_number, window, at_end } = rank;
    let mut reading = Reading::by_keys(partition_by).ordered_by(order_by);
    let ties_by_value = ties::depend_on_batches(input);
    if ties_by_value {
        let can_differ = |column: &usize| {
            !partition_by.contains(column) && order_by.iter().all(|key| key.column != *column)
        };
        let ascending = |column| SortKey { column, descending: false, nulls_first: true };
        reading.order_by.extend((0..input.columns.len()).filter(can_differ).map(ascending));
    }
    if let Some(window) = window {
        reading = reading.windowed(window, environment)?;
    }
    let emits_once = window.is_some() || *at_end;
    let by_latest_time =
        matches!(order_by[..], [key] if key.descending && input.columns[key.column].time_attribute.is_some());
    let rules = Rules {
        limit: usize::try_from(*last).unwrap_or(usize::MAX),
        retracts: input.is_updating(),
        // That is window deduplication which keeps the last row.
        latest_wins_ties: window.is_some() && *last == 1 && by_latest_time,
    };
    let (skipped, is_numbered) =
        (usize::try_from(first.saturating_sub(1)).unwrap_or(usize::MAX), *with_row_number);
    let (columns, ttl_ms) = (columns.to_vec(), environment.ttl_ms.filter(|_| !emits_once));
    let name = match (window, at_end) {
        (Some(_), _) => "Window Top-N",
        (None, true) => "Sort",
        (None, false) => "Top-N",
    };
    let details = format!(", ranks {first} to {last}");
    // Which rows these are depends on their order, and they cannot be taken back.
    let takes_first_rows = !emits_once && order_by.is_empty() && !input.is_updating();
    let need = if emits_once {
        Need::Sequence
    } else if takes_first_rows {
        Need::SequenceIfBounded
    } else if ties_by_value {
        Need::Nothing
    } else {
        Need::Ties
    };
    let can_complete = partition_by.is_empty()
        && (takes_first_rows || (is_endless && !emits_once && order_by.is_empty() && only_grows(input)));
    let blueprint = Blueprint::new(name, &details, vec![(input.clone(), reading)], move || {
        let changes = Changes {
            results: Results::new(&columns),
            skipped,
            limit: rules.limit,
            is_numbered,
            emits_old_rows: true,
        };
        Ok(TopN {
            state: KeyedState::new(ttl_ms),
            rules,
            emits_once,
            can_complete,
            changes,
            scratch: Vec::new(),
        })
    })?;
    Ok(blueprint.needing(need))
}

/// Whether no row ever leaves its table, though it counts as updating.
fn only_grows(plan: &Plan) -> bool {
    match &plan.node {
        Node::Calc { input, .. } => only_grows(input),
        Node::GroupAggregate { input, aggregates, .. } => aggregates.is_empty() && only_grows(input),
        _ => !plan.is_updating(),
    }
}

/// Turns changes among the leaders into changes of the result.
struct Changes {
    results: Results,
    /// How many ranks come before the first that is emitted.
    skipped: usize,
    limit: usize,
    is_numbered: bool,
    emits_old_rows: bool,
}

/// A ranked row, and its position among the results.
type Standing<'a> = (&'a Ranked, &'a [u8]);

#[inline]
fn later<'a>(a: &'a [u8], b: &'a [u8]) -> &'a [u8] {
    if compare(a, b).is_gt() { a } else { b }
}

impl Changes {
    /// `index` is the rank less one. A numbered row changes whenever one enters at or above its rank, so it stands at the
    /// `latest` position among those.
    #[inline]
    fn push(&mut self, kind: RowKind, (row, latest): Standing<'_>, index: usize, cause: Cause) {
        let number = encode_bigint(index as i64 + 1);
        let number = if self.is_numbered { &number[..] } else { &[] };
        self.results.push_at(kind, [&row.bytes[..], number], [latest, number], cause);
    }

    /// The ranking goes from `without` to the same with `row` if it `enters`, and the other way if not.
    fn report(&mut self, without: &SmallSet<Ranked>, row: &Ranked, enters: bool, cause: Cause) {
        let change =
            |changes: &mut Self, absent: Option<Standing<'_>>, present: Option<Standing<'_>>, index| {
                let (old, new) = if enters { (absent, present) } else { (present, absent) };
                // A rank is a key if it is a column, or the only one.
                let is_keyed = changes.is_numbered || changes.limit - changes.skipped == 1;
                let is_update = is_keyed && old.is_some() && new.is_some();
                let kinds = if is_update { [UpdateBefore, UpdateAfter] } else { [Delete, Insert] };
                let old = old.filter(|_| changes.emits_old_rows || !is_update);
                for (kind, row) in kinds.into_iter().zip([old, new]) {
                    row.into_iter().for_each(|row| changes.push(kind, row, index, cause));
                }
            };
        if without.len() < self.skipped || self.skipped >= self.limit {
            return;
        }
        // A row among the skipped ones pushes the last of them into the result.
        let last_skipped = self.skipped.checked_sub(1).and_then(|index| without.get(index));
        let first = last_skipped.map_or(row, |last| last.max(row));
        if self.is_numbered {
            // Each rank from there onwards has another row.
            let (mut present, mut rest) = (Some(first), without.above(first));
            let start = without.len() - without.above(first).count();
            let above = without.iter().take(if row.position().is_empty() { 0 } else { start });
            let mut latest = above.map(Ranked::position).max().unwrap_or_default();
            for index in start..self.limit.min(without.len() + 1) {
                let (absent, latest_with_row) = (rest.next(), later(latest, row.position()));
                latest = absent.map_or(latest, |absent| later(latest, absent.position()));
                change(
                    self,
                    absent.map(|row| (row, latest)),
                    present.map(|row| (row, latest_with_row)),
                    index,
                );
                present = absent;
            }
        } else {
            let last = without.last().filter(|_| without.len() >= self.limit);
            change(self, last.map(|last| (last, last.position())), Some((first, first.position())), 0);
        }
    }
}

struct TopN {
    state: KeyedState<Leaders>,
    rules: Rules,
    emits_once: bool,
    /// Whether it is a LIMIT whose rows are final.
    can_complete: bool,
    changes: Changes,
    scratch: Vec<u8>,
}

impl RowOperator for TopN {
    keeps_state!(Self);

    const STORED_AS: Kind = Kind::TopN;

    #[inline]
    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let Self { state, rules, emits_once, changes, scratch, .. } = self;
        if *emits_once && row.time() <= context.watermark {
            context.late = Some(Late::Dropped);
            return Ok(());
        }
        let (slot, enters) = (state.slot(row.key()), row.kind().is_addition());
        let place = Place { sort_key: row.order(), position: row.position() };
        if state.get(slot).is_vacant() {
            if *emits_once {
                state.set_timer(slot, row.time(), ());
            }
        } else if !rules.retracts && state.get(slot).outrank(place, *rules) {
            return Ok(());
        }
        state.touch(slot, context.now);
        changes.emits_old_rows = context.emits_old_rows;
        let bytes = if rules.retracts { row.bytes() } else { row.bytes_alone(scratch) };
        let report = |without: &SmallSet<Ranked>, ranked: &Ranked| {
            if !*emits_once {
                changes.report(without, ranked, enters, row.cause());
            }
        };
        state.update(slot, |leaders| {
            if enters {
                leaders.add(place, bytes, *rules, report)
            } else {
                leaders.retract(place, bytes, report)
            }
        })?;
        changes.results.flush_if_full(context)
    }

    #[inline]
    fn prefetch(&self, row: Arrival<'_>) {
        self.state.prefetch(row.key());
    }

    fn on_timers(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        let (changes, rules) = (&mut self.changes, self.rules);
        self.state.fire(context.fire_until, |state, slot, time, _| {
            let (leaders, cause) = (state.update(slot, std::mem::take), context.timer(time, state.key(slot)));
            leaders.visit_top(rules, |index, row| {
                if index >= changes.skipped {
                    changes.push(Insert, (row, row.position()), index, cause);
                }
                changes.results.flush_if_full(context)
            })
        })
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.changes.results.flush(context)
    }

    fn is_complete(&self) -> bool {
        self.can_complete && self.state.rows() >= self.rules.limit
    }
}

impl State for TopN {
    #[inline]
    fn next_timer(&self) -> Option<EpochMillis> {
        self.state.next_timer()
    }

    fn waiting(&self) -> usize {
        self.state.waiting()
    }

    fn next_expiry(&self) -> Option<EpochMillis> {
        self.state.next_expiry()
    }

    fn expire(&mut self, now: EpochMillis) {
        self.state.expire(now);
    }

    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.state.save_with(writer, |_, leaders, paging, _| {
            paging.map_or(Ok(()), |paging| leaders.page_out(&paging, self.rules, self.emits_once))
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        self.state.load_with(values, |_, leaders, _| {
            leaders.attach(&values.pages);
            Ok(())
        })
    }

    fn unsaved(&self) -> Unsaved {
        self.state.unsaved()
    }

    fn timing(&self) -> Vec<Option<i64>> {
        self.state.timing()
    }

    fn size_bytes(&self, row_bytes: usize) -> usize {
        self.state.size_bytes(row_bytes)
    }
}

impl HoldsRows for Leaders {
    fn list_rows(&self, on_row: OnRow<'_>) {
        self.top.iter().for_each(|ranked| on_row(0, "ranked", &ranked.bytes));
    }
}

pub(crate) fn list_rows(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    list_keyed::<Leaders, ()>(bytes, on_row)
}
