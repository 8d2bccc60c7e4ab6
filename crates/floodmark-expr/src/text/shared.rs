//! The spellings that functions share with the formats' encoders. None of them allocates.

use std::ops::Range;

use floodmark_time::calendar::date_from_days;

/// Where text is written: functions build strings, and encoders bytes.
pub trait TextBuffer {
    /// Appends whole characters.
    fn push_utf8(&mut self, text: &[u8]);
}

impl TextBuffer for Vec<u8> {
    #[inline]
    fn push_utf8(&mut self, text: &[u8]) {
        self.extend_from_slice(text);
    }
}

impl TextBuffer for String {
    #[inline]
    fn push_utf8(&mut self, text: &[u8]) {
        self.push_str(&String::from_utf8_lossy(text));
    }
}

#[inline]
fn digits<const N: usize>(mut value: u64) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    digits
}

#[inline]
fn without_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|digit| **digit == b'0').count()..]
}

#[inline]
fn without_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)]
}

/// Writes `2024-03-01`.
#[inline]
pub fn write_date(out: &mut impl TextBuffer, days: i64) {
    let (year, month, day) = date_from_days(days);
    if year < 0 {
        out.push_utf8(b"-");
    }
    let year = year.unsigned_abs();
    if year >= 10_000 {
        out.push_utf8(itoa::Buffer::new().format(year / 10_000).as_bytes());
    }
    let ([y1, y2, y3, y4], [m1, m2], [d1, d2]) = (digits(year), digits(month.into()), digits(day.into()));
    out.push_utf8(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
}

/// Writes `10:00:00.250`, with `precision` digits after the point, or else with as many as it needs.
#[inline]
pub fn write_time(out: &mut impl TextBuffer, nanos_of_day: i64, precision: Option<u8>) {
    let (seconds, nanos) = (nanos_of_day as u64 / 1_000_000_000, nanos_of_day as u64 % 1_000_000_000);
    let ([h1, h2], [m1, m2], [s1, s2]) =
        (digits(seconds / 3600), digits(seconds / 60 % 60), digits(seconds % 60));
    out.push_utf8(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    if precision.map_or(nanos > 0, |precision| precision > 0) {
        let fraction = digits::<9>(nanos);
        out.push_utf8(b".");
        out.push_utf8(match precision {
            Some(precision) => &fraction[..precision.min(9).into()],
            None => without_trailing_zeros(&fraction),
        });
    }
}

/// Writes UTF-8 text as a JSON string.
#[inline]
pub fn write_json_string(out: &mut impl TextBuffer, text: &[u8]) {
    out.push_utf8(b"\"");
    write_json_characters(out, text);
    out.push_utf8(b"\"");
}

/// As [`write_json_string`], without the quotes.
#[inline]
pub(crate) fn write_json_characters(out: &mut impl TextBuffer, mut text: &[u8]) {
    let hex = |half: u8| b"0123456789ABCDEF"[usize::from(half)];
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.push_utf8(&text[..at]);
        match text[at] {
            b'\n' => out.push_utf8(b"\\n"),
            b'\r' => out.push_utf8(b"\\r"),
            b'\t' => out.push_utf8(b"\\t"),
            0x08 => out.push_utf8(b"\\b"),
            0x0c => out.push_utf8(b"\\f"),
            byte @ (b'"' | b'\\') => out.push_utf8(&[b'\\', byte]),
            byte => out.push_utf8(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        }
        text = &text[at + 1..];
    }
    out.push_utf8(text);
}

/// One of the ways in which Java writes a `BigDecimal`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalForm {
    /// With the digits that it was given: `2.50` stays, and `1e3` is `1E+3`.
    AsGiven,
    /// Without trailing zeros: `2.50` is `2.5`, and `100` is `1E+2`.
    Short,
    /// As `Short`, but never with an exponent.
    ShortAndPlain,
}

/// Writes a number that is well-formed JSON as Java writes a `BigDecimal`.
pub fn write_big_decimal(out: &mut impl TextBuffer, number: &[u8], form: DecimalForm) {
    let (sign, unsigned) = number.split_at(number.starts_with(b"-").into());
    let mut parts = unsigned.split(|byte| matches!(byte, b'e' | b'E'));
    let mut mantissa = parts.next().unwrap_or_default().split(|byte| *byte == b'.');
    let Ok(exponent) = parts.next().map_or(Ok(0), |digits| String::from_utf8_lossy(digits).parse::<i32>())
    else {
        return out.push_utf8(number);
    };
    // The significant digits are in two parts, on either side of the given point.
    let mut head = without_leading_zeros(mantissa.next().unwrap_or_default());
    let fraction = mantissa.next().unwrap_or_default();
    let mut tail = if head.is_empty() { without_leading_zeros(fraction) } else { fraction };
    // How many of them come before the point that is meant.
    let mut point = (head.len() + tail.len()) as i64 - fraction.len() as i64 + i64::from(exponent);
    if head.is_empty() && tail.is_empty() {
        (head, point) = (b"0", if form == DecimalForm::AsGiven { point + 1 } else { 1 });
    } else {
        out.push_utf8(sign);
        if form != DecimalForm::AsGiven {
            tail = without_trailing_zeros(tail);
            head = if tail.is_empty() { without_trailing_zeros(head) } else { head };
        }
    }
    let length = (head.len() + tail.len()) as i64;
    if form == DecimalForm::ShortAndPlain || (-5..=length).contains(&point) {
        return write_with_point(out, [head, tail], point);
    }
    write_with_point(out, [head, tail], 1);
    out.push_utf8(if point > 0 { b"E+" } else { b"E" });
    out.push_utf8(itoa::Buffer::new().format(point - 1).as_bytes());
}

/// Writes digits with a point after so many of them, and with the zeros that this takes.
fn write_with_point(out: &mut impl TextBuffer, [head, tail]: [&[u8]; 2], point: i64) {
    let length = (head.len() + tail.len()) as i64;
    let mut push = |prefix: &[u8], places: Range<i64>| {
        out.push_utf8(prefix);
        for place in places {
            let digit =
                usize::try_from(place).ok().and_then(|at| head.get(at).or_else(|| tail.get(at - head.len())));
            out.push_utf8(&[*digit.unwrap_or(&b'0')]);
        }
    };
    push(b"", if point > 0 { 0..point } else { -1..0 });
    if point < length {
        push(b".", point..length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_javas() {
        for (number, expected) in [
            ("2.50", ["2.50", "2.5", "2.5"]),
            ("-100.00", ["-100.00", "-1E+2", "-100"]),
            ("120", ["120", "1.2E+2", "120"]),
            ("-0.00", ["0.00", "0", "0"]),
            ("0.000001", ["0.000001"; 3]),
            ("0.000000120", ["1.20E-7", "1.2E-7", "0.00000012"]),
            ("1.5e1", ["15"; 3]),
            ("1.0E10", ["1.0E+10", "1E+10", "10000000000"]),
        ] {
            let written =
                [DecimalForm::AsGiven, DecimalForm::Short, DecimalForm::ShortAndPlain].map(|form| {
                    let mut out = String::new();
                    write_big_decimal(&mut out, number.as_bytes(), form);
                    out
                });
            assert_eq!(written, expected);
        }
    }
}
