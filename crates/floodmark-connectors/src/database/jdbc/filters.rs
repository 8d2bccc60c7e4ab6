//! The parts of a `WHERE` that the database can apply first.
//!
//! The job applies the whole filter again, so a condition may let more rows pass, but never fewer.

use floodmark_expr::{DataType, Expr, TypeKind, Value};

use crate::database::encode::Encoding;
use crate::database::schema::{Kind, ServerTable};
use crate::database::select::Condition;

/// Each with the one that it becomes when its operands change places.
const COMPARISONS: [(&str, &str); 6] =
    [("=", "="), ("<>", "<>"), ("<", ">"), ("<=", ">="), (">", "<"), (">=", "<=")];

pub(super) struct Pushdown<'a> {
    pub(super) table: &'a ServerTable,
    /// The server's column for each of those that the filter reads.
    pub(super) columns: &'a [usize],
    pub(super) encoding: Encoding,
}

/// Whether a column's values are read as they are, and a literal of this type compares with them as it does on the server.
fn compares_alike(kind: &Kind, declared: &DataType, literal: &DataType) -> bool {
    match (kind, &declared.kind, &literal.kind) {
        (Kind::Integer, ..) => declared.is_integer() && literal.is_integer(),
        (Kind::Decimal(Some(own)), TypeKind::Decimal { scale, .. }, _) => {
            own <= scale
                && literal.precision_and_scale().is_some_and(|(_, digits)| digits <= *own)
                && !literal.is_floating()
        }
        (Kind::Date, TypeKind::Date, TypeKind::Date) => true,
        (Kind::Timestamp(own), TypeKind::Timestamp(read), TypeKind::Timestamp(digits))
        | (Kind::Instant(own), TypeKind::TimestampLtz(read), TypeKind::TimestampLtz(digits)) => {
            own <= read && *digits <= 6
        }
        _ => false,
    }
}

impl Pushdown<'_> {
    pub(super) fn condition(&self, filter: &Expr) -> Option<Condition> {
        let all = |word, parts: Vec<Condition>| (!parts.is_empty()).then_some(Condition::Join(word, parts));
        match filter.as_call()? {
            ("AND", parts) => all("AND", parts.iter().filter_map(|part| self.condition(part)).collect()),
            ("OR", parts) => all("OR", parts.iter().map(|part| self.condition(part)).collect::<Option<_>>()?),
            ("IN", [column, values @ ..]) => {
                all("OR", values.iter().map(|value| self.compare(column, "=", value)).collect::<Option<_>>()?)
            }
            ("BETWEEN", [column, low, high]) => all(
                "AND",
                [(">=", low), ("<=", high)]
                    .iter()
                    .filter_map(|(sign, bound)| self.compare(column, sign, bound))
                    .collect(),
            ),
            ("IS NOT NULL", [column]) => Some(Condition::Test(self.plain_column(column)?, "IS NOT NULL")),
            ("IS NULL", [column]) => Some(Condition::Test(self.plain_column(column)?, "IS NULL")),
            (name, [left, right]) => {
                let (sign, mirrored) = COMPARISONS.into_iter().find(|(sign, _)| *sign == name)?;
                self.compare(left, sign, right).or_else(|| self.compare(right, mirrored, left))
            }
            _ => None,
        }
    }

    /// One whose NULLs are the server's, which those of zero dates and of composite values are not.
    fn plain_column(&self, expr: &Expr) -> Option<usize> {
        let column = self.columns[expr.as_column()?];
        matches!(
            self.table.columns[column].kind,
            Kind::Integer | Kind::Decimal(_) | Kind::Text | Kind::Boolean
        )
        .then_some(column)
    }

    fn compare(&self, expr: &Expr, sign: &'static str, literal: &Expr) -> Option<Condition> {
        let (expr, value) = (expr.without_widening(), literal.as_literal().filter(|value| !value.is_null())?);
        let column = self.columns[expr.as_column()?];
        let kind = &self.table.columns[column].kind;
        let text = self.encoding.text(value, &literal.data_type, kind);
        let is_safe = match value {
            // Collations make more texts equal, but order them in their own ways. Every character set has these characters.
            Value::String(_) => {
                *kind == Kind::Text
                    && sign == "="
                    && expr.data_type.is_string()
                    && text.iter().all(|byte| (b' '..=b'~').contains(byte))
            }
            _ => compares_alike(kind, &expr.data_type, &literal.data_type),
        };
        is_safe.then(|| Condition::Compare(vec![column], sign, vec![text]))
    }
}
