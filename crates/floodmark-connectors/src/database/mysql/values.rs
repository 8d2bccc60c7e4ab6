//! MySQL's values as text, which is the same from a query and from the log.

use std::io::Write;

use mysql_async::Value;
use mysql_async::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};

use crate::database::schema::Kind;

fn write_digits<const N: usize>(out: &mut Vec<u8>, number: u32, after: &[u8]) {
    out.extend((0..N as u32).rev().map(|place| b'0' + (number / 10u32.pow(place) % 10) as u8));
    out.extend_from_slice(after);
}

/// What follows the hours.
fn write_minutes(out: &mut Vec<u8>, minutes: u8, seconds: u8, micros: u32, kind: &Kind) {
    write_digits::<2>(out, minutes.into(), b":");
    write_digits::<2>(out, seconds.into(), b"");
    if let Kind::Time(digits @ 1..=6) | Kind::Timestamp(digits @ 1..=6) | Kind::Instant(digits @ 1..=6) =
        *kind
    {
        out.push(b'.');
        write_digits::<6>(out, micros, b"");
        out.truncate(out.len() - usize::from(6 - digits));
    }
}

/// NULL gives nothing.
#[inline]
pub(super) fn write_value(out: &mut Vec<u8>, value: &Value, kind: &Kind) {
    match *value {
        Value::NULL => {}
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::UInt(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Float(number) => _ = write!(out, "{number:?}"),
        Value::Double(number) => _ = write!(out, "{number:?}"),
        Value::Bytes(ref bytes) => match kind {
            Kind::Bits(_) => {
                _ = write!(out, "{}", bytes.iter().fold(0u64, |bits, byte| bits << 8 | u64::from(*byte)))
            }
            // Without the zeros of ZEROFILL.
            Kind::Decimal(_) => {
                let zeros =
                    bytes.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count();
                out.extend_from_slice(&bytes[zeros..]);
            }
            _ => out.extend_from_slice(bytes),
        },
        Value::Date(year, month, day, hours, minutes, seconds, micros) => {
            write_digits::<4>(out, year.into(), b"-");
            write_digits::<2>(out, month.into(), b"-");
            write_digits::<2>(out, day.into(), b"");
            if *kind != Kind::Date {
                out.push(b' ');
                write_digits::<2>(out, hours.into(), b":");
                write_minutes(out, minutes, seconds, micros, kind);
            }
        }
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let _ = write!(out, "{}{:02}:", if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            write_minutes(out, minutes, seconds, micros, kind);
        }
    }
}

/// Without spaces and with sorted keys, since the log has no text that could be kept.
pub(super) fn write_json(out: &mut Vec<u8>, mut json: serde_json::Value) {
    json.sort_all_objects();
    let _ = write!(out, "{json}");
}

pub(super) fn write_json_text(out: &mut Vec<u8>, text: &[u8]) {
    match serde_json::from_slice(text) {
        Ok(json) => write_json(out, json),
        Err(_) => out.extend_from_slice(text),
    }
}

/// The library's own conversion makes a string of a decimal, where a query gives a number.
pub(super) fn to_json(logged: JsonDom) -> serde_json::Value {
    match logged {
        JsonDom::Container(JsonContainer::Array(items)) => items.into_iter().map(to_json).collect(),
        JsonDom::Container(JsonContainer::Object(entries)) => {
            entries.into_iter().map(|(key, value)| (key, to_json(value))).collect()
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => {
            serde_json::from_str(&number.to_string()).unwrap_or_default()
        }
        JsonDom::Scalar(scalar) => scalar.into(),
    }
}
