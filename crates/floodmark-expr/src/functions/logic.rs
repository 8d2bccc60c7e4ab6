//! Three-valued logic and conditionals. No branch runs on a row that does not take it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::kernels::merge::merge;
use arrow::compute::{and_kleene, filter, is_null, not, or_kleene};
use arrow::datatypes::ArrowNativeType;
use floodmark_base::{Result, bail};

use super::builtin::Parameter::{Any, Bool};
use super::builtin::{Body, Builtin, Returns, declare, function, rewrite};
use super::{any_nullable, call, coerce, unify};
use crate::arguments::Arguments;
use crate::evaluator::{Input, Node, Values};
use crate::{DataType, Expr, Value, arrow_error};

const LOGICAL: Returns = Returns::By(|a| Ok(DataType::BOOLEAN.with_nullable(any_nullable(a))));
const TEST: Returns = Returns::By(|_| Ok(DataType::BOOLEAN.not_null()));

pub(super) static FUNCTIONS: &[Builtin] = &[
    (declare("AND", &[Bool, Bool], LOGICAL).variadic())
        .body(Body::Lazy(|operands, input, _| short_circuit(operands, input, false))),
    (declare("OR", &[Bool, Bool], LOGICAL).variadic())
        .body(Body::Lazy(|operands, input, _| short_circuit(operands, input, true))),
    function("NOT", &[Bool], LOGICAL, |a| {
        Ok(Arc::new(not(a.all[0].array.as_boolean()).map_err(arrow_error)?))
    }),
    function("IS NULL", &[Any], TEST, |a| booleans(!&present(a))),
    function("IS NOT NULL", &[Any], TEST, |a| booleans(present(a))),
    function("IS TRUE", &[Bool], TEST, |a| booleans(rows_with(a.all[0].array.as_boolean(), true))),
    function("IS FALSE", &[Bool], TEST, |a| booleans(rows_with(a.all[0].array.as_boolean(), false))),
    function("IS NOT TRUE", &[Bool], TEST, |a| booleans(!&rows_with(a.all[0].array.as_boolean(), true))),
    function("IS NOT FALSE", &[Bool], TEST, |a| booleans(!&rows_with(a.all[0].array.as_boolean(), false))),
    declare("CASE", &[Any, Any], Returns::By(case_type)).variadic().body(Body::Lazy(case)),
    rewrite("IF", &[Bool, Any, Any], |a| {
        let nullable = any_nullable(&a);
        call("CASE", a).map(|case| Expr { data_type: case.data_type.with_nullable(nullable), ..case })
    }),
    declare("COALESCE", &[Any], Returns::By(coalesce_type)).variadic().body(Body::Lazy(coalesce)),
    rewrite("IFNULL", &[Any, Any], |a| call("COALESCE", a)),
    rewrite("NULLIF", &[Any, Any], |a| {
        let value = a[0].clone();
        call("CASE", vec![call("=", a)?, Expr::literal(Value::Null, value.data_type.clone()), value])
    }),
];

fn booleans(values: BooleanBuffer) -> Result<ArrayRef> {
    Ok(Arc::new(BooleanArray::from(values)))
}

fn present(a: Arguments<'_>) -> BooleanBuffer {
    a.nulls(0).map_or_else(|| BooleanBuffer::new_set(a.rows), |nulls| nulls.into_inner())
}

fn rows_with(array: &BooleanArray, value: bool) -> BooleanBuffer {
    let rows = if value { array.values().clone() } else { !array.values() };
    array.nulls().map_or_else(|| rows.clone(), |nulls| &rows & nulls.inner())
}

/// AND or OR. Once an operand is `decisive`, later ones that could fail do not see the row.
fn short_circuit(operands: &[Node], input: &Input, decisive: bool) -> Result<Values> {
    let mut result = operands[0].evaluate(input)?.into_array(input.rows)?;
    for operand in &operands[1..] {
        let undecided = BooleanArray::from(!&rows_with(result.as_boolean(), decisive));
        let next = match undecided.true_count() {
            0 => break,
            count if operand.is_cheap || count == input.rows => {
                operand.evaluate(input)?.into_array(input.rows)?
            }
            count => {
                let values = operand.evaluate_where(input, &undecided)?.into_array(count)?;
                Arc::new(scatter(values.as_boolean(), undecided.values()))
            }
        };
        let combine = if decisive { or_kleene } else { and_kleene };
        result = Arc::new(combine(result.as_boolean(), next.as_boolean()).map_err(arrow_error)?);
    }
    Ok(Values::per_row(result))
}

/// Puts the values at the rows that are set in `places`. What the other rows get does not matter.
fn scatter(values: &BooleanArray, places: &BooleanBuffer) -> BooleanArray {
    let spread = |bits: &BooleanBuffer, elsewhere: bool| {
        let mut spread = BooleanBufferBuilder::new(places.len());
        spread.append_n(places.len(), elsewhere);
        places.set_indices().zip(bits).for_each(|(row, bit)| spread.set_bit(row, bit));
        spread.finish()
    };
    BooleanArray::new(
        spread(values.values(), false),
        values.nulls().map(|valid| spread(valid.inner(), true).into()),
    )
}

fn case_type(arguments: &mut [Expr]) -> Result<DataType> {
    let (count, mut results) = (arguments.len(), Vec::new());
    for (index, argument) in arguments.iter_mut().enumerate() {
        if index % 2 == 1 || index + 1 == count {
            results.push(argument);
        } else if argument.data_type.is_boolean() || argument.data_type.is_null() {
            coerce(argument, &DataType::BOOLEAN)?;
        } else {
            bail!(Invalid, "a WHEN condition must be BOOLEAN, not {}", argument.data_type.kind);
        }
    }
    let common = unify(results)?;
    Ok(common.with_nullable(common.nullable || count % 2 == 0))
}

/// Each branch takes its rows out of those that are left. The results are then merged from the last branch back.
fn case(mut arguments: &[Node], input: &Input, result: &DataType) -> Result<Values> {
    if result.to_arrow().is_primitive() && arguments[1..].iter().all(|argument| argument.is_cheap) {
        return cheap_case(arguments, input, result);
    }
    let (mut remaining, mut branches) = (input.clone(), Vec::new());
    let last = loop {
        let (condition, value, rest) = match arguments {
            [condition, value, rest @ ..] => (condition, value, rest),
            [otherwise] => break otherwise.evaluate(&remaining)?,
            [] => break Values { array: new_null_array(&result.to_arrow(), 1), is_constant: true },
        };
        let condition = condition.evaluate(&remaining)?.into_array(remaining.rows)?;
        let taken = BooleanArray::from(rows_with(condition.as_boolean(), true));
        match taken.true_count() {
            0 => {}
            count if count == remaining.rows => break value.evaluate(&remaining)?,
            _ => {
                let values = value.evaluate_where(&remaining, &taken)?;
                remaining = remaining.select(&BooleanArray::from(!taken.values()), rest)?;
                branches.push((taken, values));
            }
        }
        arguments = rest;
    };
    branches.into_iter().rev().try_fold(last, |later, (taken, values)| {
        merge(&taken, &values, &later).map(Values::per_row).map_err(arrow_error)
    })
}

/// Where no branch can fail, all are evaluated on every row, and no row has to be moved to its branch and back.
fn cheap_case(arguments: &[Node], input: &Input, result: &DataType) -> Result<Values> {
    let (branches, otherwise) = arguments.as_chunks();
    let mut chosen = match otherwise {
        [otherwise] => otherwise.evaluate(input)?.into_array(input.rows)?,
        _ => new_null_array(&result.to_arrow(), input.rows),
    };
    for [condition, value] in branches.iter().rev() {
        let taken = rows_with(condition.evaluate(input)?.into_array(input.rows)?.as_boolean(), true);
        chosen = choose(&taken, &value.evaluate(input)?.into_array(input.rows)?, &chosen)?;
    }
    Ok(Values::per_row(chosen))
}

/// Arrow's `zip` for primitives, without its cost for each run of rows.
fn choose(taken: &BooleanBuffer, then: &ArrayRef, otherwise: &ArrayRef) -> Result<ArrayRef> {
    fn values<T: ArrowNativeType>(taken: &BooleanBuffer, then: &ArrayData, otherwise: &ArrayData) -> Buffer {
        let (then, mut values) = (then.buffer::<T>(0), otherwise.buffer::<T>(0)[..taken.len()].to_vec());
        taken.set_indices().for_each(|row| values[row] = then[row]);
        Buffer::from_vec(values)
    }
    let choose_values = match then.data_type().primitive_width() {
        Some(1) => values::<i8>,
        Some(2) => values::<i16>,
        Some(4) => values::<i32>,
        Some(8) => values::<i64>,
        _ => values::<i128>,
    };
    let valid_among = |rows: BooleanBuffer, array: &ArrayRef| {
        array.nulls().map_or(rows.clone(), |nulls| &rows & nulls.inner())
    };
    let valid = &valid_among(taken.clone(), then) | &valid_among(!taken, otherwise);
    let data = ArrayData::builder(then.data_type().clone()).len(taken.len()).nulls(Some(valid.into()));
    let data = data.add_buffer(choose_values(taken, &then.to_data(), &otherwise.to_data()));
    data.build().map(make_array).map_err(arrow_error)
}

fn coalesce_type(arguments: &mut [Expr]) -> Result<DataType> {
    let nullable = arguments.iter().all(|argument| argument.data_type.nullable);
    Ok(unify(arguments)?.with_nullable(nullable))
}

fn coalesce(arguments: &[Node], input: &Input, _: &DataType) -> Result<Values> {
    let mut result = arguments[0].evaluate(input)?.into_array(input.rows)?;
    for argument in &arguments[1..] {
        if result.null_count() == 0 {
            break;
        }
        let missing = is_null(&result).map_err(arrow_error)?;
        let replacements = argument.evaluate_where(input, &missing)?;
        let present = filter(&result, &BooleanArray::from(!missing.values())).map_err(arrow_error)?;
        result = merge(&missing, &replacements, &present).map_err(arrow_error)?;
    }
    Ok(Values::per_row(result))
}
