//! GROUP BY without a window, and DISTINCT. Each key's changes within a batch become one.
//!
//! In batch mode there are no changes: each group is emitted when the input ends.

mod gathered;
mod positions;
mod stored;

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType as ArrowType;
use floodmark_base::Result;
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::{Aggregate, Changelog, Plan};
use floodmark_runtime::{Event, Input, Operator, OperatorSpec, Output, PassOn};
use floodmark_state::keyed::{Lifetimes, StateTable};
use floodmark_state::{StateBackend, StateKey};
use floodmark_time::{EpochMillis, MAX_WATERMARK};
use gathered::Gathered;
use positions::GroupPositions;
pub(crate) use stored::list_state;

use crate::Environment;
use crate::accumulators::{self, Accumulators, Failure, Step, Usage};
use crate::common::encoding::{EncodedRows, RowDecoder, encode, encode_key, key_columns};
use crate::common::failing::{Notes, Site};
use crate::common::pieces::BATCH_ROWS;
use crate::common::positions::{Demand, Position, Stated, of_input};
use crate::common::state_names::state_name;
use crate::common::{failing, ties};
use crate::inspect::{Aggregates, Format, Kind, fields};

/// A `GROUP BY`, as the plan has it.
pub struct Query<'a> {
    pub input: &'a Arc<Plan>,
    pub keys: &'a [usize],
    pub aggregates: &'a [Aggregate],
    pub ttl_hint_ms: Option<i64>,
    /// Whether each group is emitted once, when the input ends.
    pub at_end: bool,
}

/// The operator, still without its input.
pub struct Described {
    pub name: &'static str,
    pub spec: OperatorSpec,
    /// Whether it needs its input's positions to know the order of the rows.
    pub needs_positions: bool,
    /// Whether it [holds back](failing) results that fail.
    pub holds_back_rows: bool,
}

/// Rows of an input that `is_live` come out of turn. If the results `meet_many_rows` in a join, each change of a group joins
/// them all again.
pub fn describe(
    query: &Query<'_>,
    is_live: bool,
    meet_many_rows: bool,
    demand: Demand,
    environment: &Environment,
) -> Result<Described> {
    let &Query { input, keys, aggregates, ttl_hint_ms, at_end } = query;
    let usage = Usage::new(input.changelog != Changelog::Append, at_end);
    let mut accumulators = Accumulators::new(aggregates, &input.columns, usage, &environment.session)?;
    let takes_positions = !at_end && !accumulators.ignore_order();
    if takes_positions {
        accumulators = Accumulators::by_position(aggregates, &input.columns, usage, &environment.session)?;
    }
    // Only its position tells which of several equal values a retraction means.
    let by_position = takes_positions && (is_live || usage.retracts || ties::leaves_position_order(input));
    // A user's function may go by order, and cannot take a row out of turn.
    let needs_sequence = at_end || !accumulators.ignore_order();
    let name = if aggregates.is_empty() { "DISTINCT" } else { "GROUP BY" };
    let details = accumulators::describe(aggregates, &input.columns)
        + usage.describe()
        + if at_end { " at the end" } else { "" };
    let own_keys = keys.to_vec();
    let key_decoder = RowDecoder::of(keys.iter().map(|&key| &input.columns[key]));
    let ttl_ms = environment.hinted_ttl_ms(ttl_hint_ms);
    let state_name = state_name(name, &input.columns, keys, &details);
    let format = Format {
        kind: Kind::Groups(Aggregates { calls: aggregates.to_vec(), usage, by_position: takes_positions }),
        keys: fields(keys.iter().map(|&key| &input.columns[key])),
        inputs: vec![fields(&input.columns)],
    };
    let site = Site::new(&state_name, Vec::new());
    let repeats_unchanged = environment.repeats_unchanged_results;
    let is_distinct = aggregates.is_empty();
    let is_costly = !at_end && !is_distinct && (meet_many_rows || aggregates.iter().any(lists_values));
    let spec = OperatorSpec::new(state_name, move |context| {
        Ok(Box::new(GroupAggregate {
            keys: own_keys.clone(),
            accumulators: accumulators.fresh(),
            takes_positions,
            by_position,
            groups: StateTable::default(),
            gathered: is_costly.then(|| Gathered::new(is_live)),
            positions: demand.exists().then(|| GroupPositions::new(is_distinct, usage.retracts)),
            site: site.clone(),
            at_end,
            repeats_unchanged: repeats_unchanged && context.is_restored,
            key_decoder: key_decoder.clone(),
            answers_for_no_rows: own_keys.is_empty() && context.worker == 0,
            lifetimes: Lifetimes::new(ttl_ms),
        }))
    });
    let spec = spec.stored_as(format.to_bytes());
    let spec = if needs_sequence { spec } else { spec.without_waiting() };
    Ok(Described {
        name,
        spec,
        needs_positions: by_position,
        holds_back_rows: !at_end && aggregates.iter().any(can_fail),
    })
}

/// Whether its result is as large as its group.
fn lists_values(aggregate: &Aggregate) -> bool {
    matches!(
        aggregate.function.as_str(),
        "LISTAGG" | "ARRAY_AGG" | "COLLECT" | "JSON_ARRAYAGG" | "JSON_OBJECTAGG"
    )
}

/// Whether some rows give it no result, as when their sum overflows.
fn can_fail(aggregate: &Aggregate) -> bool {
    const NEVER_FAIL: [&str; 8] =
        ["COUNT", "APPROX_COUNT_DISTINCT", "MIN", "MAX", "FIRST_VALUE", "LAST_VALUE", "LISTAGG", "ARRAY_AGG"];
    !NEVER_FAIL.contains(&aggregate.function.as_str())
}

#[derive(Default)]
struct Group {
    /// Additions less retractions.
    rows: i64,
    /// Its place among the changes of the current batch.
    change: Option<u32>,
}

/// What some rows of a batch do to one group.
struct Change {
    slot: u32,
    /// The indexes of its results before and after them, where it has any.
    before: Option<u32>,
    after: Option<u32>,
    position_before: Position,
    position_after: Position,
    last_row: usize,
}

/// What the changes of a batch are put down to.
#[derive(Clone, Copy)]
enum Cause {
    /// Each group's last row.
    OwnRows,
    /// The row that has ended a wait.
    Row(usize),
    EndOfInput,
    Clock,
}

/// The work for one batch.
#[derive(Default)]
struct BatchPlan {
    steps: Vec<Step>,
    changes: Vec<Change>,
    /// How many of the steps give a result.
    results: u32,
}

struct GroupAggregate {
    keys: Vec<usize>,
    /// A group's slot is its key's.
    accumulators: Accumulators,
    /// Whether the accumulators take a column of positions, and whether those are needed to know the order.
    takes_positions: bool,
    by_position: bool,
    groups: StateTable<Group>,
    /// Set if a change costs as much as its group has rows.
    gathered: Option<Gathered>,
    /// Kept only if a later operator needs them.
    positions: Option<GroupPositions>,
    site: Site,
    at_end: bool,
    /// See [`Environment::repeats_unchanged_results`].
    repeats_unchanged: bool,
    key_decoder: RowDecoder,
    /// At the end, an aggregate of the whole input has a row even if the input has none.
    answers_for_no_rows: bool,
    lifetimes: Lifetimes,
}

impl GroupAggregate {
    /// Writes the steps for a batch, with an `Emit` before and after each change.
    fn plan_batch(&mut self, rows: &Rows, keys: &EncodedRows, positions: Option<&EncodedRows>) -> BatchPlan {
        let mut plan = BatchPlan { steps: Vec::with_capacity(2 * rows.len()), ..BatchPlan::default() };
        let slots = self.groups.slots(keys.iter(), |_| {});
        for (row, slot) in slots.into_iter().enumerate() {
            let change = match self.groups[slot].change {
                Some(change) => change as usize,
                None => self.begin_change(slot, &mut plan),
            };
            plan.changes[change].last_row = row;
            let (kind, group) = (rows.kind(row), &mut self.groups[slot]);
            // A retraction finds no rows once their state has expired.
            group.rows = (group.rows + if kind.is_addition() { 1 } else { -1 }).max(0);
            plan.steps.push(if group.rows > 0 { Step::apply(kind, row, slot) } else { Step::Clear { slot } });
            match (&mut self.positions, positions) {
                (Some(kept), _) if group.rows == 0 => kept.clear(slot),
                (Some(kept), Some(positions)) => kept.apply(slot, kind, positions.get(row)),
                _ => {}
            }
        }
        (0..plan.changes.len()).for_each(|change| self.end_change(change, &mut plan));
        plan
    }

    fn begin_change(&mut self, slot: u32, plan: &mut BatchPlan) -> usize {
        let (before, position_before) = self.plan_result(slot, plan);
        self.groups[slot].change = Some(plan.changes.len() as u32);
        plan.changes.push(Change {
            slot,
            before,
            after: None,
            position_before,
            position_after: Position::new(),
            last_row: 0,
        });
        plan.changes.len() - 1
    }

    fn end_change(&self, index: usize, plan: &mut BatchPlan) {
        let (after, position_after) = self.plan_result(plan.changes[index].slot, plan);
        let change = &mut plan.changes[index];
        (change.after, change.position_after) = (after, position_after);
    }

    /// Asks for a group's result as it stands, if it has one. Returns its index and its position.
    #[inline]
    fn plan_result(&self, slot: u32, plan: &mut BatchPlan) -> (Option<u32>, Position) {
        let position =
            self.positions.as_ref().map(|kept| Position::from_slice(kept.get(slot))).unwrap_or_default();
        if self.groups[slot].rows == 0 || self.at_end {
            return (None, position);
        }
        plan.steps.push(Step::Emit { slot });
        plan.results += 1;
        (Some(plan.results - 1), position)
    }

    /// Aggregates the rows that have come, unless they had better wait for more.
    fn admit(&mut self, input: &mut Input<'_>, is_end: bool, output: &mut Output) -> Result<()> {
        let arrived = input.take::<Rows>(0)?.filter(|rows| !rows.is_empty()).map(|rows| {
            let reads_positions = self.by_position || self.positions.is_some();
            let positions = reads_positions.then(|| of_input(&rows, 0, input.watermark, output)).flatten();
            (rows, positions)
        });
        let (len, mut cause, mut due) =
            (arrived.as_ref().map_or(0, |(rows, _)| rows.len()), Cause::OwnRows, arrived);
        if let Some(gathered) = &mut self.gathered {
            let is_due = gathered.pacing.admit(len, input.now) || is_end || gathered.is_full();
            if !is_due || !gathered.is_empty() {
                due.into_iter().for_each(|(rows, positions)| gathered.add(rows, positions));
                due = if is_due { gathered.take()? } else { None };
                cause = len
                    .checked_sub(1)
                    .map_or(if is_end { Cause::EndOfInput } else { Cause::Clock }, Cause::Row);
            }
        }
        due.map_or(Ok(()), |(rows, positions)| {
            self.aggregate(&rows, positions, cause, (input.state, input.now), output)
        })
    }

    fn aggregate(
        &mut self,
        rows: &Rows,
        positions: Option<EncodedRows>,
        cause: Cause,
        (state, now): (&mut StateBackend, EpochMillis),
        output: &mut Output,
    ) -> Result<()> {
        let keys = encode_key(rows, &self.keys);
        state.fetch(keys.iter().map(StateKey::new), self)?;
        self.expire(now)?;
        let BatchPlan { steps, changes, results: result_count } =
            self.plan_batch(rows, &keys, positions.as_ref());
        let mut arguments = rows.columns().to_vec();
        if self.takes_positions {
            arguments.push(match positions.filter(|_| self.by_position) {
                Some(positions) => positions.into_array()?,
                None => new_null_array(&ArrowType::Binary, rows.len()),
            });
        }
        let arguments = rows.with_columns(arguments)?;
        if self.at_end {
            self.accumulators.run(Some(&arguments), &steps)?;
        } else {
            let (results, failures) = self.accumulators.run_holding(Some(&arguments), &steps)?;
            let results = Rows::new(results, result_count as usize)?;
            self.emit_changes(rows, &changes, &results, &failures, cause, output)?;
        }
        if let Some(gathered) = &mut self.gathered {
            gathered.pacing.finish(changes.iter().map(|change| self.groups[change.slot].rows as usize).sum());
        }
        changes.iter().for_each(|change| self.settle(change.slot, now));
        Ok(())
    }

    /// The results that have failed are [held back](failing).
    fn emit_changes(
        &self,
        rows: &Rows,
        changes: &[Change],
        results: &Rows,
        failures: &[Failure],
        cause: Cause,
        output: &mut Output,
    ) -> Result<()> {
        let encoded = encode(results.columns(), results.len());
        let (mut picks, mut kinds, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        let (mut stated, mut notes) = (Stated::default(), Notes::default());
        for change in changes {
            let mut unless_failed = |result: u32, kind| {
                let Ok(index) = failures.binary_search_by_key(&(result as usize), |(failed, _)| *failed)
                else {
                    return Some(result);
                };
                notes.push(&self.site, self.groups.key(change.slot), kind, &failures[index].1);
                None
            };
            let before = change.before.and_then(|before| unless_failed(before, RowKind::Delete));
            let after = change.after.and_then(|after| unless_failed(after, RowKind::Insert));
            let position_after = change.position_after.as_slice();
            let mut emit = |kind: RowKind, result| {
                let position = if kind.is_addition() { position_after } else { &change.position_before };
                stated.set(picks.len(), [position, &[]]);
                picks.push(result);
                kinds.push(kind);
                sources.push(change.last_row as u32);
                match cause {
                    Cause::OwnRows => output.caused_by_row(0, 0, change.last_row),
                    Cause::Row(row) => output.caused_by_row(0, 0, row),
                    Cause::EndOfInput => {
                        output.caused_by_timer(0, MAX_WATERMARK, i64::MIN, self.groups.key(change.slot))
                    }
                    Cause::Clock => output.caused_by_clock(0),
                }
            };
            match (before, after) {
                (None, None) => {}
                (None, Some(after)) => emit(RowKind::Insert, after),
                (Some(before), None) => emit(RowKind::Delete, before),
                // With a time to live, an unchanged result keeps the state after it alive.
                (Some(before), Some(after))
                    if encoded.get(before as usize) == encoded.get(after as usize)
                        && change.position_before.as_slice() == position_after
                        && (!(self.lifetimes.is_enabled() || self.repeats_unchanged)
                            || results.columns().is_empty()) => {}
                (Some(before), Some(after)) => {
                    emit(RowKind::UpdateBefore, before);
                    emit(RowKind::UpdateAfter, after);
                }
            }
        }
        let keys = Rows::new(key_columns(rows, &self.keys), rows.len())?.take(&sources)?;
        let columns: Vec<ArrayRef> = [keys.columns(), results.take(&picks)?.columns()].concat();
        let changed = Rows::new(columns, picks.len())?.with_kinds(kinds);
        output.emit(0, changed.with_positions(stated.finish(picks.len())?));
        if !failures.is_empty() {
            failing::emit(notes.finish()?, output);
        }
        Ok(())
    }

    /// Emits every group, and frees them all.
    fn finish(&mut self, output: &mut Output, pass_on: PassOn<'_>) -> Result<()> {
        let mut groups = self.groups.take_all();
        if std::mem::take(&mut self.answers_for_no_rows) {
            groups.slot(&[]);
        }
        let mut groups = groups.iter().peekable();
        while groups.peek().is_some() {
            let (steps, keys): (Vec<_>, Vec<_>) =
                groups.by_ref().take(BATCH_ROWS).map(|(slot, key, _)| (Step::Emit { slot }, key)).unzip();
            let columns =
                [self.key_decoder.decode(keys.iter().copied())?, self.accumulators.run(None, &steps)?];
            keys.iter().for_each(|key| output.caused_by_timer(0, MAX_WATERMARK, i64::MIN, key));
            output.emit(0, Rows::new(columns.concat(), keys.len())?);
            pass_on(output)?;
        }
        self.accumulators = self.accumulators.fresh();
        Ok(())
    }

    /// Frees a group that has no rows left, and starts the time to live of any other again.
    fn settle(&mut self, slot: u32, now: EpochMillis) {
        self.groups[slot].change = None;
        if self.groups[slot].rows == 0 {
            self.groups.remove(slot);
            self.lifetimes.forget(slot);
        } else {
            self.lifetimes.touch(slot, now);
        }
    }

    fn expire(&mut self, now: EpochMillis) -> Result<()> {
        let mut steps = Vec::new();
        for slot in self.lifetimes.expired(now) {
            self.groups.remove(slot);
            self.positions.iter_mut().for_each(|positions| positions.clear(slot));
            steps.push(Step::Clear { slot });
        }
        if steps.is_empty() { Ok(()) } else { self.accumulators.run(None, &steps).map(drop) }
    }
}

impl Operator for GroupAggregate {
    fn process(&mut self, input: Input<'_>, output: &mut Output) -> Result<()> {
        self.process_in_parts(input, output, &mut |_| Ok(()))
    }

    fn process_in_parts(
        &mut self,
        mut input: Input<'_>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        self.expire(input.now)?;
        let is_end =
            input.watermark == MAX_WATERMARK || input.events.contains(&Event::Watermark(MAX_WATERMARK));
        self.admit(&mut input, is_end, output)?;
        if self.at_end && is_end && input.watermark < MAX_WATERMARK {
            input.state.fetch(self.answers_for_no_rows.then(|| StateKey::new(&[])).into_iter(), self)?;
            self.finish(output, pass_on)?;
        }
        Ok(())
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        let due_at = self.gathered.as_ref().and_then(|gathered| gathered.pacing.due_at());
        self.lifetimes.next().into_iter().chain(due_at).min()
    }

    fn before_barrier(&mut self) -> bool {
        self.gathered.as_mut().and_then(|gathered| gathered.pacing.hasten()).is_some()
    }
}
