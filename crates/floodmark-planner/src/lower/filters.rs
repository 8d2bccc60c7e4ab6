//! Which filters may be applied earlier than they are written.

use floodmark_expr::Expr;

use crate::exprs::{mirror, reads_only};

/// Takes out the filters that pass `test` and give the same result wherever they run.
pub(super) fn pushable(filters: &mut Vec<Expr>, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut any_stays = false;
    let moves = |filter: &mut Expr| {
        // One that stays may be the guard of a later one, as in `n <> 0 AND total / n > 1`.
        let moves = filter.is_deterministic() && test(filter) && !(any_stays && may_fail(filter));
        any_stays |= !moves;
        moves
    };
    filters.extract_if(.., moves).collect()
}

fn may_fail(filter: &Expr) -> bool {
    filter.any(&mut |part| match part.as_call() {
        Some(("/" | "%", [_, divisor])) => divisor.as_literal().is_none(),
        Some(("CAST", [value])) => value.data_type.is_string() && !part.data_type.is_string(),
        _ => false,
    })
}

/// Whether a filter can go below a projection without computing anything twice.
pub(super) fn through_projection(filter: &Expr, projection: &[Expr]) -> bool {
    reads_only(filter, |column| projection[column].as_call().is_none())
}

/// Whether a filter above a projection limits the row number `column` below it. The ranking must see such a
/// filter, even if that computes something twice.
pub(super) fn limits_row_number(filter: &Expr, projection: &[Expr], column: usize) -> bool {
    filter.columns().iter().any(|&read| projection[read].as_column() == Some(column))
        && reads_only(filter, |read| projection[read].is_deterministic())
}

/// Whether the filter cannot be true while all the columns that pass `is_null` are NULL.
pub(super) fn rejects_nulls(filter: &Expr, is_null: &impl Fn(usize) -> bool) -> bool {
    match filter.as_call() {
        Some(("AND", parts)) => parts.iter().any(|part| rejects_nulls(part, is_null)),
        Some(("OR", parts)) => parts.iter().all(|part| rejects_nulls(part, is_null)),
        Some(("IS NOT NULL" | "IS TRUE" | "IS FALSE", [value])) => becomes_null(value, is_null),
        _ => becomes_null(filter, is_null),
    }
}

fn becomes_null(expr: &Expr, is_null: &impl Fn(usize) -> bool) -> bool {
    match expr.as_call() {
        Some(("IN", [value, ..])) => becomes_null(value, is_null),
        Some((
            "=" | "<>" | "<" | "<=" | ">" | ">=" | "+" | "-" | "*" | "/" | "NOT" | "CAST" | "LIKE",
            arguments,
        )) => arguments.iter().any(|argument| becomes_null(argument, is_null)),
        _ => expr.as_column().is_some_and(is_null),
    }
}

/// Takes out the filters that bound a row number, and gives the first and last number that they keep.
pub(super) fn take_range(filters: &mut Vec<Expr>, column: usize) -> (u64, u64) {
    let (mut first, mut last) = (1, u64::MAX);
    filters.retain(|filter| {
        let Some((operator, bound)) = bound_on(filter, column) else { return true };
        let clamp = |bound: i64| u64::try_from(bound).unwrap_or(0);
        let (low, high) = match operator {
            "<" => (1, clamp(bound.saturating_sub(1))),
            "<=" => (1, clamp(bound)),
            ">" => (clamp(bound.saturating_add(1)), u64::MAX),
            ">=" => (clamp(bound), u64::MAX),
            "=" | "IS NOT DISTINCT FROM" => (clamp(bound), clamp(bound)),
            _ => return true,
        };
        (first, last) = (first.max(low), last.min(high));
        false
    });
    (first, last)
}

/// The operator and the number of `column operator number`.
fn bound_on(filter: &Expr, column: usize) -> Option<(&str, i64)> {
    let (operator, [a, b]) = filter.as_call()? else { return None };
    let mirrored = mirror(operator)?;
    let (operator, bound) = match (a.as_column(), b.as_column()) {
        (Some(named), None) if named == column => (operator, b),
        (None, Some(named)) if named == column => (mirrored, a),
        _ => return None,
    };
    Some((operator, bound.as_literal()?.as_int()?))
}
