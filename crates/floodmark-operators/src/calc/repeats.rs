//! Finds the calls that a step would evaluate more than once, so that each becomes a column of its own.
//!
//! That must not make a call fail on a row that it would never have seen, as in a branch of `CASE`. So one of its uses has to
//! be evaluated for every row, unless it is of a function that cannot fail.

use floodmark_expr::Expr;
use foldhash::{HashMap, HashMapExt};

/// These see their arguments after the first only for some rows.
const LAZY: [&str; 4] = ["AND", "OR", "CASE", "COALESCE"];
/// These cannot fail, and cost little enough to be evaluated for rows that may not need them.
const HARMLESS: [&str; 3] = ["LOWER", "UPPER", "TRIM"];

/// Replaces the repeated calls of the first `evaluated` expressions, in all of them, by columns from `width` on. Gives those calls.
pub(super) fn take_out(expressions: &mut [&mut Expr], evaluated: usize, width: usize) -> Vec<Expr> {
    // For each call: how often it comes, and whether it may be taken out.
    let mut uses = HashMap::new();
    for (index, expr) in expressions.iter().enumerate() {
        count(expr, index < evaluated, index < evaluated, &mut uses);
    }
    let is_repeated = |expr: &Expr| {
        uses.get(expr).is_some_and(|&(count, is_safe)| count > 1 && is_safe)
            && expr.is_deterministic()
            && !expr.calls_user_function()
            && !expr.columns().is_empty()
    };
    let mut calls = Vec::new();
    let replace = |expr: &&mut Expr| {
        expr.replace(&mut |part| is_repeated(part).then(|| place(&mut calls, width, part)))
    };
    let replaced: Vec<_> = expressions.iter().map(replace).collect();
    expressions.iter_mut().zip(replaced).for_each(|(expr, replaced)| **expr = replaced);
    calls
}

fn count<'a>(
    expr: &'a Expr,
    is_eligible: bool,
    sees_all_rows: bool,
    uses: &mut HashMap<&'a Expr, (usize, bool)>,
) {
    let Some((name, arguments)) = expr.as_call().filter(|_| !super::is_stored(expr)) else { return };
    let is_harmless = HARMLESS.contains(&name)
        && arguments.iter().all(|part| super::is_stored(part) || part.as_literal().is_some());
    let (times, is_safe) = uses.entry(expr).or_default();
    *times += 1;
    *is_safe |= sees_all_rows || (is_eligible && is_harmless);
    for (index, argument) in arguments.iter().enumerate() {
        count(argument, is_eligible, sees_all_rows && (index == 0 || !LAZY.contains(&name)), uses);
    }
}

/// The column that will hold `expr`, which is added to `columns` unless it is there. Those begin at `first`.
pub(super) fn place(columns: &mut Vec<Expr>, first: usize, expr: &Expr) -> Expr {
    let index = columns.iter().position(|other| other == expr).unwrap_or_else(|| {
        columns.push(expr.clone());
        columns.len() - 1
    });
    Expr::column(first + index, expr.data_type.clone())
}
