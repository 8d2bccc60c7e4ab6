//! From columns to text that the server reads as its columns' types.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use floodmark_expr::text::{write_date, write_time, write_value};
use floodmark_expr::{DataType, TimeZone, TypeKind, Value};
use floodmark_time::calendar::DAY_MS;

use super::address::Dialect;
use super::cells::Cells;
use super::schema::Kind;

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub(super) dialect: Dialect,
    /// Where a time with a zone meets one without.
    pub(super) zone: TimeZone,
}

impl Encoding {
    /// Adds one row. Each column has its declared type and the kind of the server's column.
    pub(super) fn push_row(
        self,
        cells: &mut Cells,
        arrays: &[ArrayRef],
        row: usize,
        columns: &[(DataType, Kind)],
    ) {
        for (array, (data_type, kind)) in arrays.iter().zip(columns) {
            if array.is_null(row) || data_type.is_null() {
                cells.push(None);
            } else if let Some(strings) = array.as_string_opt::<i32>() {
                cells.push(Some(strings.value(row).as_bytes()));
            } else {
                cells.push_with(|out| self.write(out, &Value::from_array(array, row), data_type, kind));
            }
        }
        cells.end_row();
    }

    pub(super) fn text(self, value: &Value, data_type: &DataType, kind: &Kind) -> Vec<u8> {
        let mut text = Vec::new();
        self.write(&mut text, value, data_type, kind);
        text
    }

    fn write(self, out: &mut Vec<u8>, value: &Value, data_type: &DataType, kind: &Kind) {
        match (value, &data_type.kind) {
            (Value::Boolean(value), _) if matches!(kind, Kind::Text | Kind::Json | Kind::Enum) => {
                _ = write!(out, "{value}")
            }
            (Value::Boolean(value), _) => out.push(b'0' + u8::from(*value)),
            (Value::Int(days), TypeKind::Date) => write_date(out, *days),
            (Value::Int(millis), TypeKind::Time(_)) => write_time(out, millis * 1_000_000, None),
            (Value::Int(time), TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)) => {
                self.write_timestamp(out, *time, data_type, kind)
            }
            (Value::Int(number), _) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            (Value::Bytes(bytes), _) => match kind {
                Kind::Hex => {
                    out.extend_from_slice(b"\\x");
                    bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
                }
                Kind::Bits(_) => {
                    _ = write!(
                        out,
                        "{}",
                        bytes.iter().fold(0u128, |bits, byte| bits.saturating_mul(256) | u128::from(*byte))
                    )
                }
                _ => out.extend_from_slice(bytes),
            },
            (Value::List(values), TypeKind::Array(element)) => self.write_array(out, values, element, kind),
            _ => {
                let mut text = String::new();
                write_value(&mut text, value, data_type, self.zone);
                out.extend_from_slice(text.as_bytes());
            }
        }
    }

    fn write_timestamp(self, out: &mut Vec<u8>, time: i64, data_type: &DataType, kind: &Kind) {
        let units = data_type.units_per_milli();
        let (millis, nanos) = (time.div_euclid(units), time.rem_euclid(units) * (1_000_000 / units));
        let millis =
            match (matches!(data_type.kind, TypeKind::TimestampLtz(_)), matches!(kind, Kind::Instant(_))) {
                (true, false) => self.zone.to_local(millis),
                (false, true) => self.zone.to_utc(millis),
                _ => millis,
            };
        write_date(out, millis.div_euclid(DAY_MS));
        out.push(b' ');
        write_time(out, millis.rem_euclid(DAY_MS) * 1_000_000 + nanos, None);
    }

    /// For MySQL, it is a SET.
    fn write_array(self, out: &mut Vec<u8>, values: &[Value], element: &DataType, kind: &Kind) {
        let has_braces = self.dialect == Dialect::Postgres;
        let element_kind = if let Kind::Array(element) = kind { element } else { kind };
        out.extend(has_braces.then_some(b'{'));
        for (index, value) in values.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            if has_braces && !matches!(value, Value::Null | Value::List(_)) {
                write_array_element(out, &self.text(value, element, element_kind));
            } else {
                self.write(out, value, element, element_kind);
            }
        }
        out.extend(has_braces.then_some(b'}'));
    }
}

/// In quotes, as PostgreSQL's arrays have them.
pub(super) fn write_array_element(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    for &byte in text {
        out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        out.push(byte);
    }
    out.push(b'"');
}
