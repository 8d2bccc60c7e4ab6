//! Which rows of a join can meet: any two, those near in time, those of one window, or a row and a version.

use floodmark_expr::{Expr, TypeKind};

use super::join::Sides;
use super::windows::window_column;
use super::{Lowering, not_a_time_attribute};
use crate::Span;
use crate::exprs::comparison_across;
use crate::plan::{JoinKind, JoinStrategy, Node, Plan, TimeAttribute, WindowProperty, project_key};
use crate::problems::{Result, invalid, unsupported};

impl Lowering<'_> {
    /// Takes the conditions that the strategy stands for out of `sides`.
    pub(super) fn join_strategy(&mut self, sides: &mut Sides, as_of: Option<&Expr>) -> Result<JoinStrategy> {
        if let Some(time) = as_of {
            return self.versioned(sides, time);
        }
        let appends = !sides.left.is_updating() && !sides.right.is_updating();
        if appends && let Some(strategy) = same_window(sides) {
            return Ok(strategy);
        }
        if appends
            && sides.kind.has_right_columns()
            && let Some(strategy) = interval(sides)
        {
            if let JoinStrategy::Interval { left_time, .. } = strategy {
                self.note_time(&sides.left, left_time, sides.span);
            }
            return Ok(strategy);
        }
        let kept = match sides.ttl_hints_ms {
            [left, right] if left == right => vec![("every row of both sides", left)],
            [left, right] => vec![("every left row", left), ("every right row", right)],
        };
        for (rows, hint_ms) in kept {
            self.note_hinted_growth("a regular join", rows, hint_ms, sides.span);
        }
        Ok(JoinStrategy::Regular)
    }

    /// FOR SYSTEM_TIME AS OF.
    fn versioned(&mut self, sides: &Sides, time: &Expr) -> Result<JoinStrategy> {
        let Sides { left, right, kind, span, .. } = sides;
        if !matches!(kind, JoinKind::Inner | JoinKind::Left) {
            return Err(unsupported(*span, "a RIGHT or FULL join with FOR SYSTEM_TIME AS OF")
                .help("use JOIN or LEFT JOIN"));
        }
        match (left.column_for(time).time_attribute, time.as_column()) {
            (Some(TimeAttribute::Processing), _) => lookup(right, *span),
            (Some(TimeAttribute::Event), Some(left_time)) => temporal(sides, left_time),
            (_, Some(column)) => Err(not_a_time_attribute(left, column, "FOR SYSTEM_TIME AS OF", *span)),
            _ => Err(invalid(*span, "FOR SYSTEM_TIME AS OF takes a time attribute of the left table")),
        }
    }
}

fn lookup(right: &Plan, span: Span) -> Result<JoinStrategy> {
    match &right.node {
        Node::Calc { input, .. } => lookup(input, span),
        Node::Values { .. } => Ok(JoinStrategy::Lookup),
        Node::Scan { table, .. } if !table.is_endless() && !right.is_updating() => Ok(JoinStrategy::Lookup),
        _ => Err(unsupported(span, "a processing-time join with anything but a bounded, append-only table")
            .help("look up rows in a file, or join AS OF an event time attribute")),
    }
}

fn temporal(sides: &Sides, left_time: usize) -> Result<JoinStrategy> {
    let Sides { left, right, conditions, span, .. } = sides;
    let right_time =
        right.columns.iter().position(|column| column.time_attribute == Some(TimeAttribute::Event));
    let (Some(right_time), Some(right_primary_key)) = (right_time, version_key(right)) else {
        let lacking = if right_time.is_none() { "an event time attribute" } else { "a primary key" };
        return Err(invalid(*span, format!("the right side of a temporal join needs {lacking}")).help(
            "give its table a PRIMARY KEY and a WATERMARK, or use a view that keeps each key's last row; \
             to look up rows in a file, join AS OF a PROCTIME() column",
        ));
    };
    let (left_type, right_type) =
        (&left.columns[left_time].data_type.kind, &right.columns[right_time].data_type.kind);
    if std::mem::discriminant(left_type) != std::mem::discriminant(right_type) {
        return Err(invalid(*span, format!("a temporal join cannot compare {left_type} with {right_type}"))
            .help("give both time attributes the same type"));
    }
    let width = left.columns.len();
    let equated = |key: &usize| {
        let mut equalities = conditions.iter().filter_map(|condition| comparison_across(condition, width));
        equalities
            .any(|(_, operator, right)| operator == "=" && uncast(right).as_column() == Some(width + key))
    };
    if let Some(missing) = right_primary_key.iter().find(|key| !equated(key)) {
        let name = &right.columns[*missing].name;
        return Err(invalid(*span, "a temporal join must match the whole primary key of its right side")
            .help(format!("add an equality with `{name}` to ON")));
    }
    Ok(JoinStrategy::Temporal { left_time, right_time, right_primary_key })
}

/// The key whose versions the rows are. Only here is the declared key of an append-only table trusted.
fn version_key(plan: &Plan) -> Option<Vec<usize>> {
    match &plan.node {
        Node::Scan { table, .. } => table.primary_key.clone(),
        Node::Calc { input, projection, .. } => project_key(&version_key(input)?, projection),
        Node::Deduplicate { keys, .. } => Some(keys.clone()),
        _ => plan.unique_key().map(<[_]>::to_vec),
    }
}

fn uncast(expr: &Expr) -> &Expr {
    if let Some(("CAST", [value])) = expr.as_call() { value } else { expr }
}

fn same_window(sides: &mut Sides) -> Option<JoinStrategy> {
    let width = sides.left.columns.len();
    let bounds = |condition: &Expr| {
        let (left, "=", right) = comparison_across(condition, width)? else { return None };
        let (left, right) = (left.as_column()?, right.as_column()? - width);
        let found = window_column(&sides.left, left)?;
        (window_column(&sides.right, right)? == found).then_some((found, left, right))
    };
    let found: Vec<_> = sides.conditions.iter().map(bounds).collect();
    let find = |wanted| found.iter().flatten().find(|((property, _), ..)| *property == wanted);
    let (&((_, origin), left_start, right_start), &(_, left_end, right_end)) =
        (find(WindowProperty::Start)?, find(WindowProperty::End)?);
    let mut found = found.iter();
    sides
        .conditions
        .retain(|_| !found.next().is_some_and(|found| found.is_some_and(|((_, of), ..)| of == origin)));
    Some(JoinStrategy::Window {
        left: origin.attached(left_start, left_end),
        right: origin.attached(right_start, right_end),
    })
}

/// What a condition says about `left time - right time`.
#[derive(Clone, Copy)]
struct Bound {
    times: (usize, usize),
    lower_ms: Option<i64>,
    upper_ms: Option<i64>,
}

fn interval(sides: &mut Sides) -> Option<JoinStrategy> {
    let bounds: Vec<_> = sides.conditions.iter().map(|condition| time_bound(condition, sides)).collect();
    let closed = |times: (usize, usize)| {
        let own = || bounds.iter().flatten().filter(|bound| bound.times == times);
        Some((
            times,
            own().filter_map(|bound| bound.lower_ms).max()?,
            own().filter_map(|bound| bound.upper_ms).min()?,
        ))
    };
    let (times, lower_ms, upper_ms) = bounds.iter().flatten().find_map(|bound| closed(bound.times))?;
    let mut bounds = bounds.iter();
    sides
        .conditions
        .retain(|_| !bounds.next().is_some_and(|bound| bound.is_some_and(|bound| bound.times == times)));
    Some(JoinStrategy::Interval { left_time: times.0, right_time: times.1, lower_ms, upper_ms })
}

fn time_bound(condition: &Expr, sides: &Sides) -> Option<Bound> {
    let width = sides.left.columns.len();
    let (left, operator, right) = comparison_across(condition, width)?;
    let ((left_time, left_shift_ms), (right_time, right_shift_ms)) =
        (shifted_column(left)?, shifted_column(right)?);
    let times = (left_time, right_time - width);
    if sides.left.columns[times.0].time_attribute? != sides.right.columns[times.1].time_attribute? {
        return None;
    }
    let gap_ms = right_shift_ms.checked_sub(left_shift_ms)?;
    let (lower_ms, upper_ms) = match operator {
        "=" => (Some(gap_ms), Some(gap_ms)),
        ">=" => (Some(gap_ms), None),
        ">" => (gap_ms.checked_add(1), None),
        "<=" => (None, Some(gap_ms)),
        "<" => (None, gap_ms.checked_sub(1)),
        _ => return None,
    };
    Some(Bound { times, lower_ms, upper_ms })
}

/// The column and the milliseconds of `column + interval`.
fn shifted_column(expr: &Expr) -> Option<(usize, i64)> {
    match expr.as_call() {
        None => Some((expr.as_column()?, 0)),
        Some((sign @ ("+" | "-"), [time, interval]))
            if interval.data_type.kind == TypeKind::IntervalMillis =>
        {
            let ((column, shift_ms), length_ms) = (shifted_column(time)?, interval.as_literal()?.as_int()?);
            Some((
                column,
                if sign == "+" {
                    shift_ms.checked_add(length_ms)?
                } else {
                    shift_ms.checked_sub(length_ms)?
                },
            ))
        }
        Some(("CAST" | "TRY_CAST", [time])) => match (&time.data_type.kind, &expr.data_type.kind) {
            (TypeKind::Timestamp(from), TypeKind::Timestamp(to))
            | (TypeKind::TimestampLtz(from), TypeKind::TimestampLtz(to))
                if from <= to =>
            {
                shifted_column(time)
            }
            _ => None,
        },
        _ => None,
    }
}
