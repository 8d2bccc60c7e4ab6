//! Binds calls of aggregate functions.

use std::sync::Arc;

use floodmark_expr::{Expr, UserBody, UserFunction, Value, aggregate_type, is_aggregate};

use super::expression::ExprBinder;
use super::pending::{AggregateCall, Pending};
use crate::Span;
use crate::exprs::call;
use crate::problems::{At, Result, all, both, invalid, unsupported};
use crate::syntax::ast;

/// The aggregates that give NULL only when they see no value.
const KEEP_NOT_NULL: [&str; 8] =
    ["SUM", "AVG", "MIN", "MAX", "FIRST_VALUE", "LAST_VALUE", "LISTAGG", "ARRAY_AGG"];

impl AggregateCall {
    /// Narrows the type for groups that always have a row.
    pub(super) fn for_non_empty_groups(mut self) -> Self {
        let always_has_value =
            self.filter.is_none() && self.arguments.iter().all(|value| !value.data_type.nullable);
        if always_has_value && KEEP_NOT_NULL.contains(&self.function.as_str()) {
            self.data_type.nullable = false;
        }
        self
    }

    /// Whether it gathers values that are JSON already.
    pub(super) fn embeds_json(&self) -> bool {
        matches!(self.function.as_str(), "JSON_ARRAYAGG" | "JSON_OBJECTAGG")
            && self.arguments.last().is_some_and(Expr::builds_json)
    }
}

/// An aggregate gets its values as a column of text, and so has quoted them.
pub(super) fn with_embedded_json(result: Expr, span: Span) -> Result<Expr> {
    Ok(Expr { data_type: result.data_type.clone(), ..call("$UNQUOTE_MEMBERS", [result], span)? })
}

impl ExprBinder<'_> {
    fn user_aggregate(&self, name: &str) -> Option<&Arc<UserFunction>> {
        self.binder.session.function(name).filter(|function| matches!(function.body, UserBody::Aggregate(_)))
    }

    pub(super) fn is_aggregate(&self, name: &str) -> bool {
        is_aggregate(name) || self.user_aggregate(name).is_some()
    }

    /// An aggregate without OVER.
    pub(super) fn aggregate(&mut self, name: &str, function: &ast::Call, span: Span) -> Result<Expr> {
        if matches!(name, "LAG" | "LEAD") {
            return Err(invalid(span, format!("{name} needs an OVER clause")));
        }
        // Its arguments are read before there are any results, even in ORDER BY.
        let aliases_first = std::mem::take(&mut self.aliases_first);
        let call = self.aggregate_call(name, function, span);
        self.aliases_first = aliases_first;
        let mut call = call?;
        let inner = |pending: &Pending| matches!(pending, Pending::Subquery(_) | Pending::Variable { .. });
        all(call.operands().map(|operand| self.allow(operand, "an aggregate function", inner)))?;
        if self.grouped {
            call = call.for_non_empty_groups();
        }
        let (data_type, embeds_json) = (call.data_type.clone(), call.embeds_json());
        let result = self.defer(Pending::Aggregate(call), data_type, span);
        if embeds_json { with_embedded_json(result, span) } else { Ok(result) }
    }

    pub(super) fn aggregate_call(
        &mut self,
        name: &str,
        function: &ast::Call,
        span: Span,
    ) -> Result<AggregateCall> {
        let filter = function.filter.as_ref().map(|filter| self.condition(filter, "FILTER")).transpose();
        let (arguments, filter) = both(self.arguments(name, function), filter)?;
        let mut call = match self.user_aggregate(name) {
            Some(user) => AggregateCall::plain(
                &user.name.to_uppercase(),
                user.coerce(arguments).at(span)?,
                user.result.clone(),
            ),
            None => self.builtin_call(name, arguments, span)?,
        };
        (call.distinct, call.filter) = (function.distinct, filter);
        match (name, function.ignore_nulls) {
            ("ARRAY_AGG", Some(true)) => call.constants.push("IGNORE NULLS".into()),
            (_, None)
            | ("FIRST_VALUE" | "LAST_VALUE", Some(true))
            | ("ARRAY_AGG" | "LAG" | "LEAD", Some(false)) => {}
            (_, Some(ignore)) => {
                return Err(unsupported(
                    span,
                    format!("{name} with {} NULLS", if ignore { "IGNORE" } else { "RESPECT" }),
                ));
            }
        }
        let is_value = |argument: &Expr| argument.as_literal().is_some_and(|value| !value.is_null());
        if name == "COUNT" && !call.distinct && call.arguments.iter().all(is_value) {
            call.arguments.clear();
        }
        Ok(call)
    }

    fn builtin_call(&self, name: &str, mut arguments: Vec<Expr>, span: Span) -> Result<AggregateCall> {
        let types: Vec<_> = arguments.iter().map(|argument| argument.data_type.clone()).collect();
        let data_type = aggregate_type(name, &types).at(span)?;
        let first_constant = match name {
            "LISTAGG" | "LAG" | "LEAD" => 1,
            "JSON_ARRAYAGG" | "JSON_OBJECTAGG" => arguments.len() - 1,
            _ => arguments.len(),
        };
        let mut trailing = arguments.split_off(first_constant);
        let has_offset = matches!(name, "LAG" | "LEAD");
        if has_offset && trailing.len() == 2 && !trailing[1].columns().is_empty() {
            arguments.push(trailing.remove(1).cast(&data_type).at(span)?);
        }
        let constant = |(index, expr): (usize, Expr)| match (has_offset, index) {
            (true, 0) => self
                .count(&expr, &format!("the offset of {name}"), span)
                .map(|offset| Value::Int(offset as i64)),
            (true, _) => {
                self.constant(&expr.cast(&data_type).at(span)?, &format!("the default of {name}"), span)
            }
            _ => self.constant(&expr, &format!("argument {} of {name}", index + 2), span),
        };
        let constants = all(trailing.into_iter().enumerate().map(constant))?;
        Ok(AggregateCall { constants, ..AggregateCall::plain(name, arguments, data_type) })
    }
}
