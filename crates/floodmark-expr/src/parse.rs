//! Text as values, the way CAST reads it.

use floodmark_time::calendar::days_in_month;
use floodmark_time::pattern::fraction_nanos;
use floodmark_time::wall_time::{HOUR_MS, MINUTE_MS, WallTime};

use crate::DataType;
use crate::decimal::Decimal;

/// Java's `trim`, which also removes control characters.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

pub(crate) fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn split_sign(text: &str) -> (bool, &str) {
    text.strip_prefix('-').map_or((false, text.strip_prefix('+').unwrap_or(text)), |rest| (true, rest))
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    among(["true", "t", "yes", "y", "1"])
        .then_some(true)
        .or(among(["false", "f", "no", "n", "0"]).then_some(false))
}

/// A number that fits the integer type. Digits after a point are dropped.
pub(crate) fn integer(text: &str, data_type: &DataType) -> Option<i64> {
    let largest = i64::MAX >> (64 - data_type.integer_bits());
    let number = text.parse().ok().or_else(|| {
        let text = text.trim_matches(' ');
        match text.split_once('.') {
            None => text.parse().ok(),
            Some((_, fraction)) if !all_digits(fraction) => None,
            Some(("" | "-" | "+", _)) => Some(0),
            Some((whole, _)) => whole.parse().ok(),
        }
    });
    number.filter(|number| (!largest..=largest).contains(number))
}

/// Java's spellings: `NaN`, `Infinity`, and a suffix such as in `1.5d`.
pub(crate) fn floating<T: std::str::FromStr>(text: &str) -> Option<T> {
    let text = trim(text);
    match split_sign(text).1 {
        "NaN" | "Infinity" => text.parse().ok(),
        unsigned if unsigned.starts_with(char::is_alphabetic) => None,
        _ => text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok(),
    }
}

/// Reads `-1.50` or `15e-1`, keeping as many leading digits as fit. It is to be rounded to `places`.
pub(crate) fn decimal(text: &str, places: i32) -> Option<Decimal> {
    let (negative, text) = split_sign(trim(text));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.len() + fraction.len() == 0 || !all_digits(whole) || !all_digits(fraction) {
        return None;
    }
    let mut scale = -i32::try_from(whole.len()).ok()?.checked_add(exponent.parse::<i16>().ok()?.into())?;
    let mut digits = 0_i128;
    for digit in whole.bytes().chain(fraction.bytes()) {
        let Some(longer) = digits.checked_mul(10).and_then(|d| d.checked_add((digit - b'0').into())) else {
            // Rounding an earlier digit too would carry 0.4999... up to 1.
            digits += i128::from(scale <= places && digit >= b'5' && digits < 10_i128.pow(38));
            break;
        };
        (digits, scale) = (longer, scale + 1);
    }
    Some(Decimal::new(if negative { -digits } else { digits }, scale))
}

/// A number of so many digits.
fn number(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<i64> {
    (digits.contains(&text.len()) && all_digits(text)).then(|| text.parse().ok())?
}

/// Reads `2024-03-01`, `2024-3` or `2024`, and ignores what follows a space.
pub(crate) fn date(text: &str) -> Option<WallTime> {
    let text = text.split_once(' ').filter(|(date, _)| !date.is_empty()).map_or(text, |(date, _)| date);
    let mut parts = text.splitn(3, '-').map(|part| number(trim(part), 1..=9));
    let (year, month, day) =
        (parts.next()??, parts.next().unwrap_or(Some(1))?, parts.next().unwrap_or(Some(1))?);
    let valid = year <= 9999
        && (1..=12).contains(&month)
        && (1..=days_in_month(year, month as u32).into()).contains(&day);
    valid.then(|| WallTime::new(year, month, day, 0, 0))
}

/// Reads `10:15:30.25`, `10:15` or `10`.
pub(crate) fn time(text: &str) -> Option<WallTime> {
    let (clock, fraction) = trim(text).split_once('.').unwrap_or((trim(text), "0"));
    let mut parts = clock.splitn(3, ':').map(|part| number(part, 1..=2));
    let (hour, minute, second) =
        (parts.next()??, parts.next().unwrap_or(Some(0))?, parts.next().unwrap_or(Some(0))?);
    let (millis, nanos) = (hour * HOUR_MS + minute * MINUTE_MS + second * 1000, fraction_nanos(fraction)?);
    (hour < 24 && minute < 60 && second < 60).then(|| WallTime::new(1970, 1, 1, millis, nanos))
}

/// Reads `2024-03-01[ 10:15:30[.25]]`. The 30th of February is the last day of February.
pub(crate) fn timestamp(text: &str) -> Option<WallTime> {
    let ([year, month, day], [hour, minute, second], nanos) = timestamp_fields(text)?;
    let millis = hour * HOUR_MS + minute * MINUTE_MS + second * 1000;
    let valid = (hour < 24 && minute < 60 && second < 60) || (hour == 24 && minute + second + nanos == 0);
    valid
        .then(|| WallTime::new(year, month, day.min(days_in_month(year, month as u32).into()), millis, nanos))
}

/// As [`timestamp`], but the 30th of February is in March, as for `java.sql.Timestamp`.
pub(crate) fn lenient_timestamp(text: &str) -> Option<WallTime> {
    let ([year, month, day], [hour, minute, second], nanos) = timestamp_fields(trim(text))?;
    Some(WallTime::new(year, month, day, hour * HOUR_MS + minute * MINUTE_MS + second * 1000, nanos))
}

fn timestamp_fields(text: &str) -> Option<([i64; 3], [i64; 3], i64)> {
    let three = |text: &str, separator: char, first_digits| {
        let mut parts = text.splitn(3, separator);
        Some([
            number(parts.next()?, first_digits)?,
            number(parts.next()?, 1..=2)?,
            number(parts.next()?, 1..=2)?,
        ])
    };
    let (date, time) = text.split_once(' ').unwrap_or((text, "0:0:0"));
    let (time, fraction) = time.split_once('.').unwrap_or((time, "0"));
    let date = three(date, '-', 4..=4)?;
    let valid = (1..=12).contains(&date[1]) && (1..=31).contains(&date[2]);
    valid.then_some((date, three(time, ':', 1..=2)?, fraction_nanos(fraction)?))
}
