//! The conditions of DEFINE, which are tested one row at a time.
//!
//! Logic, comparisons and simple arithmetic are most of what they hold, and are worked out here on plain values. Any other
//! part goes to the evaluator as a batch of one row, which costs far more.

use std::cmp::Ordering;
use std::ops::{Add, Mul, RangeInclusive, Sub};

use floodmark_base::Result;
use floodmark_expr::{Evaluator, Expr, ExprKind, Rows, SessionContext, TypeKind, Value};

use super::values::{Matched, Values};

pub(super) enum Condition {
    Constant(Value),
    /// One of the pattern's values.
    Value(usize),
    Not(Box<Self>),
    IsNull(Box<Self>),
    /// OR if `decisive` is true, and AND if it is false.
    Connective {
        decisive: bool,
        parts: Vec<Self>,
    },
    Comparison {
        holds: fn(Ordering) -> bool,
        sides: Box<[Self; 2]>,
    },
    /// On integers or DOUBLEs. Where that gives no result, as on overflow, `whole` decides.
    Arithmetic {
        on_integers: fn(i128, i128) -> i128,
        on_doubles: fn(f64, f64) -> f64,
        range: RangeInclusive<i128>,
        sides: Box<[Self; 2]>,
        whole: Box<Self>,
    },
    /// The evaluator's columns are these of the pattern's values.
    Other {
        evaluator: Evaluator,
        values: Vec<usize>,
    },
}

impl Condition {
    pub(super) fn new(expr: &Expr, session: &SessionContext) -> Result<Self> {
        let expr = &expr.fold(session);
        let (name, arguments) = match &expr.kind {
            ExprKind::Column(index) => return Ok(Self::Value(*index)),
            ExprKind::Literal(value) => return Ok(Self::Constant(value.clone())),
            ExprKind::Call(function, arguments) => (function.name(), &arguments[..]),
        };
        let part = |argument| Self::new(argument, session);
        Ok(match (name, arguments) {
            ("NOT", [argument]) => Self::Not(part(argument)?.into()),
            ("IS NULL", [argument]) => Self::IsNull(part(argument)?.into()),
            ("IS NOT NULL", [argument]) => Self::Not(Self::IsNull(part(argument)?.into()).into()),
            ("AND" | "OR", _) => Self::Connective {
                decisive: name == "OR",
                parts: arguments.iter().map(part).collect::<Result<_>>()?,
            },
            (_, [left, right])
                if let Some(holds) = comparison(name)
                    && !left.data_type.is_nested()
                    && left.data_type.to_arrow() == right.data_type.to_arrow() =>
            {
                Self::Comparison { holds, sides: Box::new([part(left)?, part(right)?]) }
            }
            ("CAST", [from]) if from.data_type.is_integer() && expr.data_type.kind == TypeKind::BigInt => {
                part(from)?
            }
            (_, [left, right])
                if let Some((on_integers, on_doubles)) = arithmetic(name)
                    && [expr, left, right].iter().all(|part| match expr.data_type.kind {
                        TypeKind::Double => part.data_type.kind == TypeKind::Double,
                        _ => part.data_type.is_integer(),
                    }) =>
            {
                let (sides, whole) =
                    (Box::new([part(left)?, part(right)?]), Self::other(expr, session)?.into());
                Self::Arithmetic {
                    on_integers,
                    on_doubles,
                    range: expr.data_type.exact_range(),
                    sides,
                    whole,
                }
            }
            _ => Self::other(expr, session)?,
        })
    }

    fn other(expr: &Expr, session: &SessionContext) -> Result<Self> {
        let values = expr.columns();
        let compact = expr.remap_columns(|index| values.partition_point(|&other| other < index));
        Ok(Self::Other { evaluator: Evaluator::new(&compact, session)?, values })
    }

    /// `None` is UNKNOWN.
    pub(super) fn test(&self, values: &mut Values, matched: &mut Matched<'_>) -> Result<Option<bool>> {
        Ok(self.evaluate(values, matched)?.as_bool())
    }

    fn evaluate(&self, values: &mut Values, matched: &mut Matched<'_>) -> Result<Value> {
        let truth = match self {
            Self::Constant(value) => return Ok(value.clone()),
            Self::Value(index) => return values.get(*index, matched),
            Self::Arithmetic { on_integers, on_doubles, range, sides, whole } => {
                return match (sides[0].evaluate(values, matched)?, sides[1].evaluate(values, matched)?) {
                    (Value::Null, _) | (_, Value::Null) => Ok(Value::Null),
                    (Value::Float(left), Value::Float(right)) => Ok(Value::Float(on_doubles(left, right))),
                    (Value::Int(left), Value::Int(right))
                        if let result = on_integers(left.into(), right.into())
                            && range.contains(&result) =>
                    {
                        Ok(Value::Int(result as i64))
                    }
                    _ => whole.evaluate(values, matched),
                };
            }
            Self::Other { evaluator, values: indexes } => {
                let column =
                    |&index: &usize| values.get(index, matched)?.to_array(values.data_type(index), 1);
                let row = Rows::new(indexes.iter().map(column).collect::<Result<_>>()?, 1)?;
                return Ok(Value::from_array(&evaluator.evaluate(row.batch())?, 0));
            }
            Self::Not(part) => part.test(values, matched)?.map(|truth| !truth),
            Self::IsNull(part) => Some(part.evaluate(values, matched)?.is_null()),
            Self::Connective { decisive, parts } => {
                let mut truth = Some(!*decisive);
                for part in parts {
                    match part.test(values, matched)? {
                        Some(value) if value == *decisive => return Ok(Value::Boolean(value)),
                        Some(_) => {}
                        None => truth = None,
                    }
                }
                truth
            }
            Self::Comparison { holds, sides } => {
                match (sides[0].evaluate(values, matched)?, sides[1].evaluate(values, matched)?) {
                    (Value::Null, _) | (_, Value::Null) => None,
                    // With NaN, only `<>` holds.
                    (Value::Float(left), Value::Float(right)) => Some(
                        left.partial_cmp(&right)
                            .map_or_else(|| holds(Ordering::Less) && holds(Ordering::Greater), *holds),
                    ),
                    (left, right) => Some(holds(left.cmp(&right))),
                }
            }
        };
        Ok(truth.map_or(Value::Null, Value::Boolean))
    }
}

fn comparison(name: &str) -> Option<fn(Ordering) -> bool> {
    Some(match name {
        "=" => Ordering::is_eq,
        "<>" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    })
}

type Operation = (fn(i128, i128) -> i128, fn(f64, f64) -> f64);

fn arithmetic(name: &str) -> Option<Operation> {
    Some(match name {
        "+" => (Add::add, Add::add),
        "-" => (Sub::sub, Sub::sub),
        "*" => (Mul::mul, Mul::mul),
        _ => return None,
    })
}
