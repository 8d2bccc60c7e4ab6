//! Values as text, the way CAST(... AS STRING) writes them.

mod shared;

use floodmark_time::calendar::DAY_MS;
pub(crate) use shared::write_json_characters;
pub use shared::{DecimalForm, TextBuffer, write_big_decimal, write_date, write_json_string, write_time};

pub use crate::json::write::write_json;
use crate::{DataType, TimeZone, TypeKind, Value};

/// Appends formatted text to a `String`, which cannot fail.
macro_rules! append {
    ($out:expr, $($format:tt)+) => {{
        let _ = std::fmt::Write::write_fmt($out, format_args!($($format)+));
    }};
}
pub(crate) use append;

/// Writes a DOUBLE as Java does: `1.0`, `1.5E10`, `NaN`, `-Infinity`.
pub fn write_double(out: &mut String, value: f64) {
    write_floating(out, value, ryu::Buffer::new().format(value.abs()));
}

/// Writes a FLOAT as Java does.
pub fn write_float(out: &mut String, value: f32) {
    write_floating(out, value.into(), ryu::Buffer::new().format(value.abs()));
}

fn write_floating(out: &mut String, value: f64, shortest: &str) {
    if value.is_nan() {
        return out.push_str("NaN");
    }
    if value.is_sign_negative() {
        out.push('-');
    }
    if value.is_infinite() {
        return out.push_str("Infinity");
    }
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return out.push_str(shortest);
    }
    let (mut digits, mut scale) = digits_and_scale(shortest);
    while digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    let mut buffer = itoa::Buffer::new();
    let (first, rest) = buffer.format(digits).split_at(1);
    append!(out, "{first}.{}E{}", if rest.is_empty() { "0" } else { rest }, rest.len() as i32 - scale);
}

/// Splits what `ryu` writes for a number that is not negative: `1.25e-3` is 125 with a scale of 5.
pub(crate) fn digits_and_scale(shortest: &str) -> (u64, i32) {
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let fraction_digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let digits =
        mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    (digits, fraction_digits - exponent.parse().unwrap_or(0))
}

/// Writes a DECIMAL with all the digits of its scale.
pub fn write_decimal(out: &mut String, unscaled: i128, scale: u8) {
    let (mut buffer, scale) = (itoa::Buffer::new(), usize::from(scale));
    let digits = buffer.format(unscaled.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    append!(out, "{}{whole:0>1}", if unscaled < 0 { "-" } else { "" });
    if scale > 0 {
        append!(out, ".{fraction:0>scale$}");
    }
}

/// Writes a value of any type. A TIMESTAMP_LTZ is shown in `zone`.
pub fn write_value(out: &mut String, value: &Value, data_type: &DataType, zone: TimeZone) {
    match (value, &data_type.kind) {
        (Value::Null, _) => out.push_str("NULL"),
        (Value::Boolean(value), _) => out.push_str(if *value { "TRUE" } else { "FALSE" }),
        (Value::Int(value), _) => write_integer(out, *value, data_type, zone),
        (Value::Float(value), TypeKind::Float) => write_float(out, *value as f32),
        (Value::Float(value), _) => write_double(out, *value),
        (Value::Decimal(value), _) => {
            write_decimal(out, *value, data_type.precision_and_scale().unwrap_or_default().1)
        }
        (Value::String(text), _) => out.push_str(text),
        (Value::Bytes(bytes), _) => out.push_str(&String::from_utf8_lossy(bytes)),
        (Value::List(values), TypeKind::Row(fields)) => {
            write_all(out, ('(', ')'), values.iter().zip(fields.iter()), |out, (value, field)| {
                write_value(out, value, &field.data_type, zone);
            });
        }
        (Value::List(values), kind) => {
            let element = if let TypeKind::Array(element) = kind { element } else { data_type };
            write_all(out, ('[', ']'), values.iter(), |out, value| write_value(out, value, element, zone));
        }
        (Value::Map(entries), _) => {
            let (key_type, value_type) = data_type.key_and_value().unwrap_or((data_type, data_type));
            write_all(out, ('{', '}'), entries.iter(), |out, (key, value)| {
                write_value(out, key, key_type, zone);
                out.push('=');
                write_value(out, value, value_type, zone);
            });
        }
    }
}

fn write_all<T>(
    out: &mut String,
    (open, close): (char, char),
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut String, T),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        write(out, item);
    }
    out.push(close);
}

fn write_integer(out: &mut String, value: i64, data_type: &DataType, zone: TimeZone) {
    let sign = if value < 0 { '-' } else { '+' };
    match data_type.kind {
        TypeKind::Date => write_date(out, value),
        TypeKind::Time(precision) => {
            // The fraction has no zeros at its end, but at least one digit.
            let digits = if value % 100 == 0 { 1 } else { 2 + u8::from(value % 10 != 0) };
            write_time(out, value.rem_euclid(DAY_MS) * 1_000_000, Some(precision.min(digits)));
        }
        TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => {
            let per_milli = data_type.units_per_milli();
            let millis = value.div_euclid(per_milli);
            let millis =
                if matches!(data_type.kind, TypeKind::Timestamp(_)) { millis } else { zone.to_local(millis) };
            let nanos = value.rem_euclid(per_milli) * (1_000_000 / per_milli);
            write_date(out, millis.div_euclid(DAY_MS));
            out.push(' ');
            write_time(out, millis.rem_euclid(DAY_MS) * 1_000_000 + nanos, Some(precision));
        }
        TypeKind::IntervalMonths => append!(out, "{sign}{}-{:02}", (value / 12).abs(), (value % 12).abs()),
        TypeKind::IntervalMillis => {
            append!(out, "{sign}{} ", (value / DAY_MS).abs());
            write_time(out, (value % DAY_MS).abs() * 1_000_000, Some(3));
        }
        _ => out.push_str(itoa::Buffer::new().format(value)),
    }
}

/// A value for a message or a plan: quoted if it is text, and cut short if it is long.
pub fn show_value(value: &Value, data_type: &DataType) -> String {
    const MAX_CHARS: usize = 100;
    let mut text = String::new();
    write_value(&mut text, value, data_type, TimeZone::UTC);
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(end.., "...");
    }
    let quoted = data_type.is_string() || data_type.is_temporal() || data_type.is_binary();
    if quoted && !value.is_null() { format!("'{}'", text.escape_debug()) } else { text }
}
