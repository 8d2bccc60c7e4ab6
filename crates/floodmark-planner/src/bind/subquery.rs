//! Subqueries in expressions, as joins.

use std::sync::Arc;

use floodmark_expr::{DataType, Expr};

use super::correlation::{join_conditions, lift, needs_group_by, too_correlated};
use super::expression::ExprBinder;
use super::pending::{AggregateCall, INNER, Pending, Subquery, Test};
use super::select::Stage;
use crate::Span;
use crate::exprs::{call, comparison_across, conjunction, null, reads_only};
use crate::plan::JoinKind;
use crate::problems::{Result, all, both, invalid, unsupported};
use crate::rel::{Aggregation, Extension, Op, Rel};
use crate::syntax::ast::{self, ExprKind};

impl ExprBinder<'_> {
    fn defer_subquery(
        &mut self,
        rel: &Arc<Rel>,
        test: Test,
        data_type: DataType,
        span: Span,
    ) -> Result<Expr> {
        let lifted = lift(rel)?;
        if lifted.lost_empty_row && !matches!(test, Test::Value { if_empty: Some(_) }) {
            return Err(needs_group_by(span));
        }
        let subquery = Subquery { conditions: lifted.outer_conditions(), rel: lifted.rel, test };
        Ok(self.defer(Pending::Subquery(subquery), data_type, span))
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, span: Span) -> Result<Expr> {
        let rel = self.binder.subquery(query, self.scope)?;
        let [field] = rel.fields.as_slice() else {
            return Err(invalid(
                span,
                format!("a subquery used as a value needs one column, not {}", rel.width()),
            ));
        };
        let if_empty = self.binder.empty_row(&rel)?.and_then(|row| row.into_iter().next());
        self.defer_subquery(&rel, Test::Value { if_empty }, field.data_type.with_nullable(true), span)
    }

    pub(super) fn exists(&mut self, query: &ast::Query, span: Span) -> Result<Expr> {
        let mut rel = self.binder.subquery(query, self.scope)?;
        // Neither what it selects nor how many rows beyond the first can matter.
        while matches!(rel.op, Op::Project(_) | Op::Sort { offset: 0, limit: Some(1..), .. }) {
            rel = rel.inputs[0].clone();
        }
        self.defer_subquery(&rel, Test::Exists, DataType::BOOLEAN.not_null(), span)
    }

    /// Whether a comparison holds for any row of a query or, if it `is_negated`, fails for any.
    pub(super) fn in_subquery(
        &mut self,
        value: &ast::Expr,
        written: &str,
        is_negated: bool,
        query: &ast::Query,
        span: Span,
    ) -> Result<Expr> {
        let comparison = if is_negated { opposite(written) } else { written };
        let values = match &value.kind {
            ExprKind::Operator("ROW", fields) if comparison == "=" => self.bind_all(fields),
            _ => self.bind(value).map(|value| vec![value]),
        };
        let (values, rel) = both(values, self.binder.subquery(query, self.scope))?;
        if values.len() != rel.width() {
            let message = format!(
                "this compares {} value(s) with a subquery of {} column(s)",
                values.len(),
                rel.width()
            );
            return Err(invalid(span, message));
        }
        let pairs = values.into_iter().zip(rel.columns());
        let equal = |(value, column): (Expr, Expr)| {
            let operands = [value, column.remap_columns(|at| INNER + at)];
            // NaN is neither above nor at most anything.
            let has_nan = operands.iter().any(|operand| operand.data_type.is_floating());
            if is_negated && has_nan && !matches!(written, "=" | "<>") {
                return call("NOT", [call(written, operands, span)?], span);
            }
            call(comparison, operands, span)
        };
        let equalities = all(pairs.map(equal))?;
        let nullable = equalities.iter().any(|equality| equality.data_type.nullable);
        self.defer_subquery(&rel, Test::In(equalities), DataType::BOOLEAN.with_nullable(nullable), span)
    }
}

fn opposite(comparison: &str) -> &'static str {
    match comparison {
        "=" => "<>",
        "<>" => "=",
        "<=" => ">",
        ">=" => "<",
        "<" => ">=",
        _ => "<=",
    }
}

impl Stage<'_> {
    /// Applies a condition that is just `[NOT] IN` or `[NOT] EXISTS`. False if it is another.
    pub(super) fn semi_join(&mut self, condition: &Expr) -> Result<bool> {
        let (kind, test) = match condition.as_call() {
            Some(("NOT", [test])) => (JoinKind::Anti, test),
            _ => (JoinKind::Semi, condition),
        };
        let Some((Pending::Subquery(subquery), span)) = self.terms.deferred(test) else { return Ok(false) };
        let mut conditions = subquery.conditions.clone();
        match &subquery.test {
            Test::Value { .. } => return Ok(false),
            Test::Exists => {}
            // NOT IN is not true where the comparison is unknown.
            Test::In(equalities) => {
                for equality in equalities.iter().cloned() {
                    let unknown_counts = kind == JoinKind::Anti && equality.data_type.nullable;
                    conditions.push(if unknown_counts {
                        call("IS NOT FALSE", [equality], *span)?
                    } else {
                        equality
                    });
                }
            }
        }
        self.resolve_each(&mut conditions, *span)?;
        self.join(&subquery.rel, kind, &conditions, *span)?;
        Ok(true)
    }

    /// Resolves a filter's condition. Where only AND and OR lead to a value, unknown is as good as FALSE.
    pub(super) fn resolve_condition(&mut self, condition: &Expr, span: Span) -> Result<Expr> {
        let terms = self.terms;
        match (condition.as_call(), terms.deferred(condition)) {
            (Some((operator @ ("AND" | "OR"), operands)), _)
                if self.keys.iter().flatten().all(|(key, _)| key != condition) =>
            {
                call(
                    operator,
                    all(operands.iter().map(|operand| self.resolve_condition(operand, span)))?,
                    span,
                )
            }
            (
                _,
                Some((Pending::Subquery(Subquery { rel, conditions, test: Test::In(equalities) }), span)),
            ) if equalities.len() > 1 => {
                let mut conditions = [&conditions[..], equalities].concat();
                self.resolve_each(&mut conditions, *span)?;
                self.has_match(rel, &conditions, None, *span)
            }
            _ => {
                let mut resolved = condition.clone();
                self.resolve_each([&mut resolved], span).map(|()| resolved)
            }
        }
    }

    /// Gives the index of the first new column.
    fn join(&mut self, right: &Arc<Rel>, kind: JoinKind, conditions: &[Expr], span: Span) -> Result<usize> {
        let width = self.rel.width();
        self.advance(self.rel.join(right, kind, join_conditions(conditions, width), None, span))?;
        Ok(width)
    }

    pub(super) fn subquery_value(&mut self, subquery: Subquery, span: Span) -> Result<Expr> {
        let Subquery { rel, mut conditions, test } = subquery;
        self.resolve_each(&mut conditions, span)?;
        match test {
            Test::Value { if_empty: None } => {
                let value = rel.column(0);
                let data_type = value.data_type.with_nullable(true);
                self.aggregate_matches(
                    &rel,
                    &conditions,
                    AggregateCall::plain("SINGLE_VALUE", vec![value], data_type),
                    span,
                )
            }
            Test::Value { if_empty: Some(if_empty) } => {
                let mut marked = Extension::new(&rel);
                let mark = marked.column(Expr::boolean(true));
                let first = self.join(&marked.finish(span), JoinKind::Left, &conditions, span)?;
                let (value, found) = (self.rel.column(first), self.rel.column(first + mark));
                let is_null = if_empty
                    .fold(self.terms.binder.session)
                    .as_literal()
                    .is_some_and(|value| value.is_null());
                if is_null { Ok(value) } else { call("CASE", [found, value, if_empty], span) }
            }
            Test::Exists => self.has_match(&rel, &conditions, None, span),
            Test::In(mut equalities) => {
                self.resolve_each(&mut equalities, span)?;
                self.membership(&rel, &conditions, &equalities, span)
            }
        }
    }

    /// IN as a value: unknown if nothing is equal, but a NULL on either side could have been.
    fn membership(
        &mut self,
        rel: &Arc<Rel>,
        conditions: &[Expr],
        equalities: &[Expr],
        span: Span,
    ) -> Result<Expr> {
        let comparison = match equalities[0].as_call() {
            Some(("NOT", [comparison])) => comparison,
            _ => &equalities[0],
        };
        let found = match comparison_across(comparison, INNER) {
            Some((_, "<" | "<=" | ">" | ">=" | "<>", member))
                if member.data_type.is_floating() || member.data_type.is_nested() =>
            {
                return Err(unsupported(
                    span,
                    format!(
                        "ANY or ALL over {}, other than as a condition of its own in WHERE",
                        member.data_type.kind
                    ),
                )
                .help("compare with the subquery's MIN or MAX"));
            }
            // If any member passes the comparison, the least or the greatest does.
            Some((value, operator @ ("<" | "<=" | ">" | ">=" | "<>"), member)) => {
                let mut passes = |function| {
                    let (member, data_type) =
                        (member.remap_columns(|at| at - INNER), member.data_type.with_nullable(true));
                    let extreme = AggregateCall::plain(function, vec![member], data_type);
                    let extreme = self.aggregate_matches(rel, conditions, extreme, span)?;
                    call("IS TRUE", [call(operator, [value.clone(), extreme], span)?], span)
                };
                match operator {
                    "<>" => call("OR", [passes("MIN")?, passes("MAX")?], span)?,
                    "<" | "<=" => passes("MAX")?,
                    _ => passes("MIN")?,
                }
            }
            _ => self.has_match(rel, &[conditions, equalities].concat(), None, span)?,
        };
        if equalities.iter().all(|equality| !equality.data_type.nullable) {
            return Ok(found);
        }
        let Some((value, _, member)) =
            comparison_across(comparison, INNER).or_else(|| constant_side(comparison))
        else {
            return Err(too_correlated(span));
        };
        if equalities.len() > 1 {
            return Err(unsupported(
                span,
                "IN on several nullable columns, where FALSE must be told from unknown",
            )
            .help("use EXISTS"));
        }
        let any_row = self.has_match(rel, conditions, None, span)?;
        let null_member =
            self.has_match(rel, conditions, Some(call("IS NULL", [member.clone()], span)?), span)?;
        let null_value = call("AND", [call("IS NULL", [value.clone()], span)?, any_row], span)?;
        let unknown = call("OR", [null_value, null_member], span)?;
        call(
            "CASE",
            [found, Expr::boolean(true), unknown, null(&DataType::BOOLEAN), Expr::boolean(false)],
            span,
        )
    }

    fn has_match(
        &mut self,
        rel: &Arc<Rel>,
        conditions: &[Expr],
        also: Option<Expr>,
        span: Span,
    ) -> Result<Expr> {
        let conditions: Vec<_> = conditions.iter().cloned().chain(also).collect();
        let count = AggregateCall::count_of_rows();
        let count = self.aggregate_matches(rel, &conditions, count, span)?;
        call("IS TRUE", [call(">", [count, Expr::integer(0)], span)?], span)
    }

    /// An aggregate of the rows of `rel` that match each current row; NULL where there are none.
    fn aggregate_matches(
        &mut self,
        rel: &Arc<Rel>,
        conditions: &[Expr],
        aggregate: AggregateCall,
        span: Span,
    ) -> Result<Expr> {
        let unmark = |expr: &Expr| expr.remap_columns(|column| column - INNER);
        let (own, shared): (Vec<_>, Vec<_>) =
            conditions.iter().partition(|condition| reads_only(condition, |column| column >= INNER));
        let own: Vec<_> = own.into_iter().map(unmark).collect();
        let mut input = Extension::new(&rel.filter(conjunction(&own, span)?.into_iter().collect(), span));
        let (mut keys, mut on) = (Vec::new(), Vec::new());
        for condition in shared {
            match comparison_across(condition, INNER) {
                Some((outer, operator @ ("=" | "IS NOT DISTINCT FROM"), inner)) => {
                    on.push(call(
                        operator,
                        [outer.clone(), Expr::column(INNER + keys.len(), inner.data_type.clone())],
                        span,
                    )?);
                    keys.push(input.column(unmark(inner)));
                }
                None if reads_only(condition, |column| column < INNER) => on.push(condition.clone()),
                _ => return Err(too_correlated(span)),
            }
        }
        let aggregates = vec![aggregate.place(&mut input)];
        let grouped = input.finish(span).aggregate(Aggregation { keys, aggregates, window: None }, span);
        self.join(&grouped, JoinKind::Left, &on, span)?;
        Ok(self.rel.column(self.rel.width() - 1))
    }
}

/// The sides of `constant = member`.
fn constant_side(equality: &Expr) -> Option<(&Expr, &str, &Expr)> {
    let (operator, [value, member]) = equality.as_call()? else { return None };
    value.columns().is_empty().then_some((value, operator, member))
}
