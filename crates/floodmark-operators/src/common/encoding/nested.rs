//! One value at a time, of any type. Nested types have no faster way.

use arrow::datatypes::{DataType as ArrowType, FieldRef};
use floodmark_expr::Value;

use super::fixed::{self, Ordered};
use super::{NULL, PRESENT, text};

const MORE: u8 = 1;
const NO_MORE: u8 = 0;

fn entry_types(entries: &FieldRef) -> Option<(&ArrowType, &ArrowType)> {
    let ArrowType::Struct(parts) = entries.data_type() else { return None };
    Some((parts.first()?.data_type(), parts.last()?.data_type()))
}

fn write_number<const N: usize>(number: impl Ordered<N>, out: &mut Vec<u8>) {
    out.push(PRESENT);
    out.extend(number.to_ordered());
}

fn write_each<T>(items: &[T], out: &mut Vec<u8>, write_item: impl Fn(&T, &mut Vec<u8>)) {
    out.push(PRESENT);
    for item in items {
        out.push(MORE);
        write_item(item, out);
    }
    out.push(NO_MORE);
}

/// Appends a value. One that is not of the type becomes NULL.
pub(super) fn write(value: &Value, data_type: &ArrowType, out: &mut Vec<u8>) {
    let width = if *data_type == ArrowType::Boolean { Some(1) } else { data_type.primitive_width() };
    match (value, data_type) {
        (&Value::Boolean(flag), ArrowType::Boolean) => write_number(i8::from(flag), out),
        (&Value::Float(number), ArrowType::Float32) => write_number(number as f32, out),
        (&Value::Float(number), ArrowType::Float64) => write_number(number, out),
        (&Value::Decimal(number), ArrowType::Decimal128(..)) => write_number(number, out),
        (&Value::Int(number), _) if width == Some(1) => write_number(number as i8, out),
        (&Value::Int(number), _) if width == Some(2) => write_number(number as i16, out),
        (&Value::Int(number), _) if width == Some(4) => write_number(number as i32, out),
        (&Value::Int(number), _) if width == Some(8) => write_number(number, out),
        (Value::String(string), ArrowType::Utf8) => text::write(string.as_bytes(), out),
        (Value::Bytes(bytes), ArrowType::Binary) => text::write(bytes, out),
        (Value::List(elements), ArrowType::List(field)) => {
            write_each(elements, out, |element, out| write(element, field.data_type(), out));
        }
        (Value::Map(entries), ArrowType::Map(field, _)) if let Some(types) = entry_types(field) => {
            write_each(entries, out, |(key, value), out| {
                write(key, types.0, out);
                write(value, types.1, out);
            });
        }
        (Value::List(values), ArrowType::Struct(fields)) if values.len() == fields.len() => {
            out.push(PRESENT);
            values.iter().zip(fields).for_each(|(value, field)| write(value, field.data_type(), out));
        }
        _ => out.resize(out.len() + 1 + width.unwrap_or(0), NULL),
    }
}

fn read_each<T>(rest: &mut &[u8], read_item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while *rest.split_off_first()? == MORE {
        items.push(read_item(rest)?);
    }
    Some(items)
}

/// Reads a value off the front of `rest`, or gives `None` if the bytes are not one.
pub(super) fn read(data_type: &ArrowType, rest: &mut &[u8]) -> Option<Value> {
    let value = match (data_type, data_type.primitive_width()) {
        (ArrowType::Boolean, _) => fixed::read(rest)?.map(|flag: i8| Value::Boolean(flag != 0)),
        (ArrowType::Float32, _) => fixed::read(rest)?.map(|number: f32| Value::Float(number.into())),
        (ArrowType::Float64, _) => fixed::read(rest)?.map(Value::Float),
        (_, Some(1)) => fixed::read(rest)?.map(|number: i8| Value::Int(number.into())),
        (_, Some(2)) => fixed::read(rest)?.map(|number: i16| Value::Int(number.into())),
        (_, Some(4)) => fixed::read(rest)?.map(|number: i32| Value::Int(number.into())),
        (_, Some(8)) => fixed::read(rest)?.map(Value::Int),
        (_, Some(_)) => fixed::read(rest)?.map(Value::Decimal),
        (ArrowType::Utf8 | ArrowType::Binary, _) => {
            let mut bytes = Vec::new();
            match text::read(rest, &mut bytes)? {
                false => None,
                true if *data_type == ArrowType::Utf8 => Some(str::from_utf8(&bytes).ok()?.into()),
                true => Some(Value::Bytes(bytes.into())),
            }
        }
        _ if *rest.split_off_first()? == NULL => None,
        (ArrowType::List(field), _) => {
            Some(Value::List(read_each(rest, |rest| read(field.data_type(), rest))?.into()))
        }
        (ArrowType::Map(field, _), _) => {
            let (key, value) = entry_types(field)?;
            Some(Value::Map(read_each(rest, |rest| Some((read(key, rest)?, read(value, rest)?)))?.into()))
        }
        (ArrowType::Struct(fields), _) => Some(Value::List(
            fields.iter().map(|field| read(field.data_type(), rest)).collect::<Option<_>>()?,
        )),
        _ => return None,
    };
    Some(value.unwrap_or(Value::Null))
}

/// As [`read`], for a value that is not wanted.
pub(super) fn skip(data_type: &ArrowType, rest: &mut &[u8]) -> Option<()> {
    match data_type {
        ArrowType::Utf8 | ArrowType::Binary => rest.split_off(..=text::end_of(rest)?).map(drop),
        _ => read(data_type, rest).map(drop),
    }
}
