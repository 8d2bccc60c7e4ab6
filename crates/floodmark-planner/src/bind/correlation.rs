//! Frees a subquery from the enclosing query's columns, by lifting the conditions that read them
//! to its top, where they become the condition of a join.

use std::rc::Rc;

use floodmark_expr::Expr;

use super::pending::{INNER, OUTER};
use crate::Span;
use crate::exprs::{bigint, call, comparison_across, index_or_push, null, reads_only, substitute};
use crate::plan::{Aggregate, JoinKind};
use crate::problems::{Problems, Result, unsupported};
use crate::rel::{Aggregation, Extension, Op, Rel};

pub(super) struct Lifted {
    /// The subquery's columns, then those that only the conditions need.
    pub(super) rel: Rc<Rel>,
    /// Over its columns and those marked [`OUTER`].
    conditions: Vec<Expr>,
    /// An aggregate of all rows got keys, so it no longer has a row for an empty input.
    pub(super) lost_empty_row: bool,
}

impl Lifted {
    /// The conditions as the enclosing query sees them: its own columns plain, the others marked [`INNER`].
    pub(super) fn outer_conditions(&self) -> Vec<Expr> {
        let swap = |column: usize| column.checked_sub(OUTER).unwrap_or(INNER + column);
        self.conditions.iter().map(|condition| condition.remap_columns(swap)).collect()
    }
}

/// Conditions with columns marked [`INNER`], for a join whose left side has `left_width` columns.
pub(super) fn join_conditions(conditions: &[Expr], left_width: usize) -> Vec<Expr> {
    let place = |column: usize| column.checked_sub(INNER).map_or(column, |inner| left_width + inner);
    conditions.iter().map(|condition| condition.remap_columns(place)).collect()
}

pub(super) fn too_correlated(span: Span) -> Problems {
    unsupported(span, "this use of the outer query's columns in a subquery")
        .help("compare them for equality in the subquery's WHERE, or write a join")
}

fn reads_outer(expr: &Expr) -> bool {
    !reads_only(expr, |column| column < OUTER)
}

fn op_reads_outer(op: &Op) -> bool {
    match op {
        Op::Filter(exprs) | Op::Project(exprs) => exprs.iter().any(reads_outer),
        Op::Values(rows) => rows.iter().flatten().any(reads_outer),
        Op::Unnest { collection, .. } => reads_outer(collection),
        Op::Join { conditions, as_of, .. } => conditions.iter().chain(as_of).any(reads_outer),
        _ => false,
    }
}

fn is_correlated(rel: &Rel) -> bool {
    op_reads_outer(&rel.op) || rel.inputs.iter().any(|input| is_correlated(input))
}

pub(super) fn lift(rel: &Rc<Rel>) -> Result<Lifted> {
    let span = rel.span;
    if !is_correlated(rel) {
        return Ok(Lifted { rel: rel.clone(), conditions: Vec::new(), lost_empty_row: false });
    }
    match &rel.op {
        Op::Filter(conditions) => {
            let mut lifted = lift(&rel.inputs[0])?;
            let (correlated, own): (Vec<_>, Vec<_>) = conditions.iter().cloned().partition(reads_outer);
            lifted.conditions.extend(correlated);
            Ok(Lifted { rel: lifted.rel.filter(own, span), ..lifted })
        }
        op if op_reads_outer(op) => Err(too_correlated(span)),
        Op::Project(exprs) => {
            let Lifted { rel: input, conditions, lost_empty_row } = lift(&rel.inputs[0])?;
            let mut exprs = exprs.clone();
            let mut pass_on = |column| {
                if column < OUTER { index_or_push(&mut exprs, input.column(column)) } else { column }
            };
            let conditions =
                conditions.iter().map(|condition| condition.remap_columns(&mut pass_on)).collect();
            let names: Vec<_> =
                rel.names().chain(exprs[rel.width()..].iter().map(|expr| input.name_of(expr))).collect();
            Ok(Lifted { rel: input.project(exprs, names, span), conditions, lost_empty_row })
        }
        Op::Aggregate(aggregation) => lift_through_aggregate(rel, aggregation),
        Op::Join { kind: kind @ (JoinKind::Semi | JoinKind::Anti), conditions, .. }
            if !is_correlated(&rel.inputs[1]) =>
        {
            let lifted = lift(&rel.inputs[0])?;
            let (old, new) = (rel.inputs[0].width(), lifted.rel.width());
            let shift =
                |condition: &Expr| condition.remap_columns(|at| if at < old { at } else { at - old + new });
            let joined =
                lifted.rel.join(&rel.inputs[1], *kind, conditions.iter().map(shift).collect(), None, span);
            Ok(Lifted { rel: joined, ..lifted })
        }
        _ => Err(too_correlated(span)),
    }
}

/// `inner = outer` below an aggregate is the same as grouping by `inner` and comparing above it.
fn lift_through_aggregate(rel: &Rel, aggregation: &Aggregation) -> Result<Lifted> {
    let lifted = lift(&rel.inputs[0])?;
    let mut input = Extension::new(&lifted.rel);
    let mut keys = aggregation.keys.clone();
    let mut conditions = Vec::new();
    for condition in &lifted.conditions {
        let Some((inner, operator @ ("=" | "IS NOT DISTINCT FROM"), outer)) =
            comparison_across(condition, OUTER)
        else {
            return Err(too_correlated(rel.span));
        };
        let key = Expr::column(rel.width() + conditions.len(), inner.data_type.clone());
        conditions.push(call(operator, [key, outer.clone()], rel.span)?);
        keys.push(input.column(inner.clone()));
    }
    let added = aggregation.keys.len()..keys.len();
    let grouped = input.finish(rel.span).aggregate(Aggregation { keys, ..aggregation.clone() }, rel.span);
    let order = (0..added.start).chain(added.end..grouped.width()).chain(added);
    let lost_empty_row =
        lifted.lost_empty_row || (aggregation.keys.is_empty() && aggregation.window.is_none());
    Ok(Lifted { rel: grouped.select(order), conditions, lost_empty_row })
}

/// For a query that aggregates all its rows into one: that row when there are none.
pub(super) fn empty_row(rel: &Rel) -> Option<Vec<Expr>> {
    match &rel.op {
        Op::Aggregate(Aggregation { keys, aggregates, window: None }) if keys.is_empty() => {
            let value = |aggregate: &Aggregate| {
                if aggregate.function == "COUNT" { bigint(0) } else { null(&aggregate.data_type) }
            };
            Some(aggregates.iter().map(value).collect())
        }
        Op::Project(exprs) if !exprs.iter().any(reads_outer) => {
            let row = empty_row(&rel.inputs[0])?;
            Some(exprs.iter().map(|expr| substitute(expr, &row)).collect())
        }
        _ => None,
    }
}
