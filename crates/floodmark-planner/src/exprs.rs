//! Small helpers over typed expressions.

use floodmark_expr::{DataType, Expr, SessionContext, Value};

use crate::Span;
use crate::problems::{At, Result, both};

/// Calls an operator or a built-in function.
pub(crate) fn call(name: &str, arguments: impl Into<Vec<Expr>>, span: Span) -> Result<Expr> {
    Expr::call(name, arguments.into(), &SessionContext::default()).at(span)
}

pub(crate) fn null(data_type: &DataType) -> Expr {
    Expr::literal(Value::Null, data_type.clone())
}

pub(crate) fn bigint(value: i64) -> Expr {
    Expr::literal(Value::Int(value), DataType::BIGINT)
}

pub(crate) fn is_call(expr: &Expr, name: &str) -> bool {
    expr.as_call().is_some_and(|(called, _)| called == name)
}

/// The parts of a condition that are joined by AND, leaving out TRUE.
pub(crate) fn conjuncts(condition: &Expr) -> Vec<Expr> {
    match condition.as_call() {
        Some(("AND", parts)) => parts.iter().flat_map(conjuncts).collect(),
        _ if condition.as_literal() == Some(&Value::Boolean(true)) => Vec::new(),
        _ => vec![condition.clone()],
    }
}

/// The AND of the parts in their order, as a balanced tree.
pub(crate) fn conjunction(parts: &[Expr], span: Span) -> Result<Option<Expr>> {
    if parts.len() < 2 {
        return Ok(parts.first().cloned());
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let halves = [conjunction(first, span)?, conjunction(second, span)?];
    call("AND", halves.into_iter().flatten().collect::<Vec<_>>(), span).map(Some)
}

/// `expr` with each column replaced by the expression that computes it.
pub(crate) fn substitute(expr: &Expr, columns: &[Expr]) -> Expr {
    expr.replace(&mut |part| Some(columns[part.as_column()?].clone()))
}

pub(crate) fn has_more_terms(expr: &Expr, limit: usize) -> bool {
    let mut terms = 0;
    expr.any(&mut |_| {
        terms += 1;
        terms > limit
    })
}

/// Whether every column that `expr` reads passes the test.
pub(crate) fn reads_only(expr: &Expr, test: impl Fn(usize) -> bool) -> bool {
    !expr.any(&mut |part| part.as_column().is_some_and(|column| !test(column)))
}

/// For a comparison of an expression over the columns before `boundary` with one over the others:
/// those two, in that order, and the operator as it reads in that order.
pub(crate) fn comparison_across(condition: &Expr, boundary: usize) -> Option<(&Expr, &str, &Expr)> {
    let (operator, [a, b]) = condition.as_call()? else { return None };
    let mirrored = mirror(operator)?;
    let before = |expr: &Expr| reads_only(expr, |column| column < boundary);
    let after = |expr: &Expr| reads_only(expr, |column| column >= boundary);
    match (before(a), after(a), before(b), after(b)) {
        (true, false, false, true) => Some((a, operator, b)),
        (false, true, true, false) => Some((b, mirrored, a)),
        _ => None,
    }
}

/// The comparison that means the same with its sides swapped.
pub(crate) fn mirror(operator: &str) -> Option<&'static str> {
    Some(match operator {
        "=" => "=",
        "<>" => "<>",
        "IS NOT DISTINCT FROM" => "IS NOT DISTINCT FROM",
        "<" => ">",
        "<=" => ">=",
        ">" => "<",
        ">=" => "<=",
        _ => return None,
    })
}

/// The index of `item` in `items`, where it is added if it is new.
pub(crate) fn index_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// [`Expr::replace`] with a replacement that can fail. It keeps every problem.
pub(crate) fn try_replace(
    expr: &Expr,
    mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>,
) -> Result<Expr> {
    let mut outcome = Ok(());
    let replaced = expr.replace(&mut |part| {
        replacement(part).unwrap_or_else(|problems| {
            outcome = both(std::mem::replace(&mut outcome, Ok(())), Err::<(), _>(problems)).map(drop);
            Some(part.clone())
        })
    });
    outcome.map(|()| replaced)
}

/// A name for a computed column: its SQL text. Checkpoints name state by it.
pub(crate) fn name_of<'a>(expr: &Expr, column_name: impl Fn(usize) -> Option<&'a str>) -> String {
    const MAX_CHARS: usize = 300;
    match expr.as_column().and_then(&column_name) {
        Some(name) => name.to_owned(),
        None => expr
            .show(&|column| column_name(column).unwrap_or("?").to_owned())
            .chars()
            .take(MAX_CHARS)
            .collect(),
    }
}
