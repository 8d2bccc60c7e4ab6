//! From the server's text to columns of the declared types.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use floodmark_base::{Result, bail, error};
use floodmark_expr::{DataType, Field, TimeZone, TypeKind, Value, build_array};
use floodmark_time::calendar::{DAY_MS, days_from_date, days_in_month};

use super::cells::Cells;
use super::schema::{Kind, TableName};

const NANOS_PER_MILLI: i64 = 1_000_000;

pub(super) fn check_type(field: &Field) -> Result<()> {
    let mut data_type = &field.data_type;
    while let TypeKind::Array(element) = &data_type.kind {
        data_type = element;
    }
    if data_type.is_nested() || data_type.is_interval() {
        bail!(
            Unsupported,
            "the column `{}` is a {}, which a database's table cannot have; declare it STRING",
            field.name,
            data_type.kind
        );
    }
    Ok(())
}

/// Reads the first columns of one table's cells.
pub(super) struct Decoder {
    pub(super) table: TableName,
    pub(super) fields: Vec<Field>,
    pub(super) kinds: Vec<Kind>,
    /// Where a time with a zone meets one without.
    pub(super) zone: TimeZone,
}

impl Decoder {
    pub(super) fn decode(&self, cells: &Cells) -> Result<Vec<ArrayRef>> {
        (0..self.fields.len()).map(|column| self.column(cells, column)).collect()
    }

    fn column(&self, cells: &Cells, column: usize) -> Result<ArrayRef> {
        let (Field { name, data_type }, kind) = (&self.fields[column], &self.kinds[column]);
        let unfit = |text: &[u8]| {
            let shown: String = String::from_utf8_lossy(text).chars().take(80).collect();
            let remedy = if data_type.is_string() { "BYTES" } else { "with a wider type, or as STRING" };
            error!(
                Data,
                "the column `{name}` of {} has {shown:?}, which is no {}; declare it {remedy}",
                self.table,
                data_type.kind
            )
        };
        let texts = (0..cells.len()).map(|row| cells.get(row, column));
        if data_type.is_string() && *kind != Kind::Boolean {
            let mut strings =
                StringBuilder::with_capacity(cells.len(), texts.clone().flatten().map(<[u8]>::len).sum());
            for text in texts {
                strings.append_option(
                    text.map(|text| str::from_utf8(text).map_err(|_| unfit(text))).transpose()?,
                );
            }
            return Ok(Arc::new(strings.finish()));
        }
        let mut values = Vec::with_capacity(cells.len());
        for text in texts {
            values.push(match text {
                Some(text) => parse(text, kind, data_type, self.zone).ok_or_else(|| unfit(text))?,
                None => Value::Null,
            });
        }
        build_array(data_type, &values)
    }
}

/// `None` unless the type has the value.
#[inline]
fn parse(bytes: &[u8], kind: &Kind, data_type: &DataType, zone: TimeZone) -> Option<Value> {
    if data_type.is_binary() {
        return parse_bytes(bytes, kind).map(|bytes| Value::Bytes(bytes.into()));
    }
    let text = str::from_utf8(bytes).ok()?;
    let within = |bits: u32| {
        let whole = || parse_decimal(text, 0, false).and_then(|digits| i64::try_from(digits).ok());
        let number = text.parse().ok().or_else(whole)?;
        matches!(number >> (bits - 1), 0 | -1).then_some(Value::Int(number))
    };
    match &data_type.kind {
        TypeKind::Boolean => match text {
            "t" | "true" => Some(Value::Boolean(true)),
            "f" | "false" => Some(Value::Boolean(false)),
            _ => text.parse::<i128>().ok().map(|number| Value::Boolean(number != 0)),
        },
        TypeKind::TinyInt => within(8),
        TypeKind::SmallInt => within(16),
        TypeKind::Int => within(32),
        TypeKind::BigInt => within(64),
        TypeKind::Float => text.parse::<f32>().ok().map(|number| Value::Float(number.into())),
        TypeKind::Double => text.parse().ok().map(Value::Float),
        TypeKind::Decimal { precision, scale } => {
            let digits = parse_decimal(text, *scale, true)?;
            (digits.unsigned_abs() < 10u128.pow((*precision).into())).then_some(Value::Decimal(digits))
        }
        TypeKind::Time(_) => parse_time(text).map(|nanos| Value::Int(nanos / NANOS_PER_MILLI)),
        TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
            parse_moment(text, kind, data_type, zone)
        }
        TypeKind::Array(element) => match kind {
            Kind::Array(kind) => {
                // Bounds come first where they do not start at 1.
                let mut rest = text.find('{').map(|start| &text[start..])?;
                parse_array(&mut rest, kind, element, zone)
            }
            Kind::Set => text
                .split_terminator(',')
                .map(|member| parse(member.as_bytes(), &Kind::Text, element, zone))
                .collect::<Option<_>>()
                .map(Value::List),
            _ => None,
        },
        _ if *kind == Kind::Boolean => Some(Value::String((text == "t").to_string().into())),
        _ => Some(Value::String(text.into())),
    }
}

fn parse_bytes(text: &[u8], kind: &Kind) -> Option<Vec<u8>> {
    match kind {
        Kind::Hex => {
            let digit = |digit: u8| char::from(digit).to_digit(16);
            text.strip_prefix(b"\\x")?
                .chunks_exact(2)
                .map(|pair| Some((digit(pair[0])? * 16 + digit(pair[1])?) as u8))
                .collect()
        }
        Kind::Bits(bytes) => {
            let number: u64 = str::from_utf8(text).ok()?.parse().ok()?;
            Some(number.to_be_bytes()[8usize.saturating_sub((*bytes).into())..].to_vec())
        }
        _ => Some(text.to_vec()),
    }
}

/// The digits at a scale. Further ones are rounded half up if it `may_round`, and must otherwise be zeros.
fn parse_decimal(text: &str, scale: u8, may_round: bool) -> Option<i128> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = number.strip_prefix('-').unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let kept = whole.len() as i64 + i64::from(scale) + i64::from(exponent.parse::<i16>().ok()?);
    let (mut value, mut count) = (0i128, 0);
    for digit in whole.bytes().chain(fraction.bytes()) {
        let digit = i128::from(char::from(digit).to_digit(10)?);
        if count < kept {
            value = value.checked_mul(10)?.checked_add(digit)?;
        } else if digit > 0 && !may_round {
            return None;
        } else if count == kept && digit >= 5 {
            value = value.checked_add(1)?;
        }
        count += 1;
    }
    let value = (count..kept).try_fold(value, |value, _| value.checked_mul(10)).filter(|_| count > 0)?;
    Some(if number.starts_with('-') { -value } else { value })
}

/// The nanoseconds of `10:00:00.25`.
fn parse_time(text: &str) -> Option<i64> {
    let (&[h1, h2, b':', m1, m2, b':', s1, s2], rest) = text.as_bytes().split_first_chunk()? else {
        return None;
    };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |number, digit| {
            digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'))
        })
    };
    let fraction =
        if rest.is_empty() { rest } else { rest.strip_prefix(b".").filter(|digits| digits.len() <= 9)? };
    let (hours, minutes, seconds) = (number(&[h1, h2])?, number(&[m1, m2])?, number(&[s1, s2])?);
    let nanos = number(fraction)? * 10i64.pow(9 - fraction.len() as u32);
    (hours < 24 && minutes < 60 && seconds < 60)
        .then_some(((hours * 60 + minutes) * 60 + seconds) * 1_000_000_000 + nanos)
}

/// A date or a timestamp.
fn parse_moment(text: &str, kind: &Kind, data_type: &DataType, zone: TimeZone) -> Option<Value> {
    let (date, time) = text.split_once(' ').unwrap_or((text, "00:00:00"));
    let (year, rest) = date.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    let (year, month, day): (i32, u32, u32) = (year.parse().ok()?, month.parse().ok()?, day.parse().ok()?);
    // MySQL's zero dates.
    if month == 0 || day == 0 {
        return Some(if data_type.nullable { Value::Null } else { Value::Int(0) });
    }
    if month > 12 || day > days_in_month(year.into(), month) {
        return None;
    }
    let nanos = parse_time(time.strip_suffix("+00").unwrap_or(time))?;
    let millis = days_from_date(year.into(), month, day).checked_mul(DAY_MS)? + nanos / NANOS_PER_MILLI;
    let millis = match (matches!(kind, Kind::Instant(_)), matches!(data_type.kind, TypeKind::TimestampLtz(_)))
    {
        (true, false) => zone.to_local(millis),
        (false, true) => zone.to_utc(millis),
        _ => millis,
    };
    if data_type.kind == TypeKind::Date {
        return Some(Value::Int(i32::try_from(millis.div_euclid(DAY_MS)).ok()?.into()));
    }
    let units = data_type.units_per_milli();
    millis.checked_mul(units)?.checked_add(nanos % NANOS_PER_MILLI * units / NANOS_PER_MILLI).map(Value::Int)
}

/// Takes PostgreSQL's `{1,NULL,"a b"}` off the front of the text.
fn parse_array(rest: &mut &str, kind: &Kind, element: &DataType, zone: TimeZone) -> Option<Value> {
    *rest = rest.strip_prefix('{')?;
    let mut values = Vec::new();
    while !rest.starts_with('}') {
        values.push(if let TypeKind::Array(inner) = &element.kind {
            parse_array(rest, kind, inner, zone)?
        } else if let Some(quoted) = rest.strip_prefix('"') {
            let (mut text, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => text.push(characters.next()?),
                    character => text.push(character),
                }
            }
            *rest = characters.as_str();
            parse(text.as_bytes(), kind, element, zone)?
        } else {
            let text;
            (text, *rest) = rest.split_at(rest.find([',', '}']).filter(|_| !rest.starts_with('{'))?);
            if text == "NULL" { Value::Null } else { parse(text.as_bytes(), kind, element, zone)? }
        });
        *rest = rest.strip_prefix(',').unwrap_or(rest);
    }
    *rest = &rest[1..];
    Some(Value::List(values.into()))
}

#[cfg(test)]
mod tests {
    use super::super::address::Dialect;
    use super::super::encode::Encoding;
    use super::*;

    #[test]
    fn what_a_type_cannot_hold_is_no_value() {
        let numbers = Kind::Array(Box::new(Kind::Integer));
        for (text, kind, data_type) in [
            ("2147483648", Kind::Integer, DataType::INT),
            ("1.5", Kind::Decimal(None), DataType::BIGINT),
            ("99.995", Kind::Decimal(None), DataType::decimal(4, 2)),
            ("NaN", Kind::Decimal(None), DataType::decimal(4, 2)),
            ("", Kind::Text, DataType::decimal(4, 2)),
            ("infinity", Kind::Date, DataType::DATE),
            ("0044-03-15 BC", Kind::Date, DataType::DATE),
            ("9999-01-01 00:00:00", Kind::Timestamp(6), DataType::timestamp(9)),
            ("838:59:59", Kind::Time(0), DataType::new(TypeKind::Time(0))),
            ("{{1},{2}}", numbers, DataType::array(DataType::INT)),
        ] {
            assert_eq!(parse(text.as_bytes(), &kind, &data_type, TimeZone::UTC), None, "{text}");
        }
        assert_eq!(
            ["-1.005", "1e-05", "1.5e+2"].map(|text| parse_decimal(text, 2, true)),
            [-101, 0, 15000].map(Some)
        );
    }

    #[test]
    fn what_is_written_is_read_back() {
        let (mut random, zone) = (fastrand::Rng::with_seed(1), TimeZone::parse("+05:30").unwrap());
        for _ in 0..2000 {
            let text: String = (0..random.usize(..5))
                .filter_map(|_| random.choice(["\"", "\\", ",", "{", "}", " ", "NULL", "é"]))
                .collect();
            let micros = Value::Int(random.i64(-50_000_000_000_000_000..50_000_000_000_000_000));
            for (value, kind, data_type) in [
                (
                    Value::List([Value::String(text.as_str().into()), Value::Null].into()),
                    Kind::Array(Box::new(Kind::Text)),
                    DataType::array(DataType::STRING),
                ),
                (Value::Bytes(text.as_bytes().into()), Kind::Hex, DataType::BYTES),
                (
                    Value::Decimal(random.i128(1 - 10i128.pow(38)..10i128.pow(38))),
                    Kind::Decimal(None),
                    DataType::decimal(38, random.u8(..=38)),
                ),
                (Value::Float(f64::from_bits(random.u64(..))), Kind::Double, DataType::DOUBLE),
                (micros.clone(), Kind::Instant(6), DataType::timestamp(6)),
                (micros, Kind::Timestamp(6), DataType::timestamp_ltz(6)),
            ] {
                let written = Encoding { dialect: Dialect::Postgres, zone }.text(&value, &data_type, &kind);
                assert_eq!(
                    parse(&written, &kind, &data_type, zone),
                    Some(value),
                    "{}",
                    written.escape_ascii()
                );
            }
        }
    }
}
