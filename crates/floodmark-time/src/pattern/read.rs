//! Reading a time by a pattern.

use super::{Dialect, Item, MONTHS, Pattern, WEEKDAYS};
use crate::calendar::days_in_month;
use crate::wall_time::{HOUR_MS, MINUTE_MS, NANOS_PER_MILLI, WallTime};

/// What has been read so far, and the text that is left.
#[derive(Clone, Copy, Default)]
struct Fields<'a> {
    rest: &'a str,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    weekday: Option<i64>,
    hour: Option<i64>,
    hour_of_half_day: Option<i64>,
    afternoon: Option<i64>,
    minute: i64,
    second: i64,
    nanos: i64,
    zone: Option<&'a str>,
}

impl Pattern {
    /// The wall time in the text, and its zone if it names one. Missing fields are those of 1970-01-01.
    pub fn read<Z>(
        &self,
        text: &str,
        zone_named: impl Fn(&str) -> Option<Z>,
    ) -> Option<(WallTime, Option<Z>)> {
        let mut fields = Fields { rest: text, ..Fields::default() };
        self.read_items(&self.items, &mut fields, &|name| zone_named(name).is_some())?;
        let Fields { minute, second, nanos, .. } = fields;
        let (year, month) = (fields.year.unwrap_or(1970), fields.month.unwrap_or(1));
        let mut day = fields.day.or(fields.day_of_year).unwrap_or(1);
        let afternoon = fields.afternoon.or((self.dialect == Dialect::Legacy).then_some(0));
        let hour =
            fields.hour.or(fields.hour_of_half_day.zip(afternoon).map(|(hour, half)| hour + 12 * half));
        let hour = hour.unwrap_or(0);
        if self.dialect != Dialect::Legacy {
            let clock_fits =
                (hour < 24 && minute < 60 && second < 60) || (hour == 24 && minute + second == 0);
            let last_day = if fields.day.is_some() { 31 } else { 337 + days_in_month(year, 2) };
            let date_fits = (1..=12).contains(&month) && (1..=last_day.into()).contains(&day);
            if !(fields.rest.is_empty() && clock_fits && date_fits) {
                return None;
            }
            let days_of_month = days_in_month(year, month as u32).into();
            let is_past_month = fields.day.is_some() && day > days_of_month;
            let is_in_other_half =
                fields.hour.zip(fields.afternoon).is_some_and(|(hour, half)| hour / 12 != half);
            if self.dialect == Dialect::Records && (is_past_month || is_in_other_half) {
                return None;
            }
            if is_past_month {
                day = days_of_month;
            }
        }
        let time =
            WallTime::new(year, month, day, hour * HOUR_MS + minute * MINUTE_MS + second * 1000, nanos);
        let checked = self.dialect != Dialect::Legacy && fields.day.is_some() && fields.year.is_some();
        (!checked || fields.weekday.is_none_or(|weekday| weekday == time.weekday()))
            .then(|| (time, fields.zone.and_then(zone_named)))
    }

    fn read_items(
        &self,
        items: &[Item],
        fields: &mut Fields<'_>,
        is_zone: &dyn Fn(&str) -> bool,
    ) -> Option<()> {
        for (index, item) in items.iter().enumerate() {
            match item {
                Item::Text(text) if self.dialect == Dialect::Records => {
                    for wanted in text.chars() {
                        fields.rest = if wanted == ' ' {
                            fields.rest.trim_start()
                        } else {
                            fields.rest.strip_prefix(wanted)?
                        };
                    }
                }
                Item::Text(text) => fields.rest = fields.rest.strip_prefix(text.as_str())?,
                Item::Field(letter, count) if is_number(*letter, *count) => {
                    // Numbers that follow with no separator keep their digits.
                    let width = |item: &Item| match item {
                        Item::Field(letter, count) if is_number(*letter, *count) => Some(*count),
                        _ => None,
                    };
                    let reserved = items[index + 1..].iter().map_while(width).sum();
                    self.read_number(*letter, *count, reserved, fields)?;
                }
                Item::Field(letter, _) if b"VzOXxZ".contains(letter) => {
                    if self.dialect == Dialect::Records {
                        fields.rest = fields.rest.trim_start();
                    }
                    let end = fields.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-:/_".contains(c));
                    let (name, rest) = fields.rest.split_at(end.unwrap_or(fields.rest.len()));
                    if matches!(letter, b'X' | b'x') && name != "Z" && self.dialect != Dialect::Records {
                        parse_offset_ms(name)?;
                    }
                    (fields.zone, fields.rest) = (Some(is_zone(name).then_some(name)?), rest);
                }
                Item::Field(letter, count) => self.read_name(*letter, *count, fields)?,
                Item::Optional(items) => {
                    let before = *fields;
                    if self.read_items(items, fields, is_zone).is_none() {
                        *fields = before;
                    }
                }
            }
        }
        Some(())
    }

    fn read_number(&self, letter: u8, count: usize, reserved: usize, fields: &mut Fields<'_>) -> Option<()> {
        let modern = self.dialect != Dialect::Legacy;
        let is_padded = self.dialect != Dialect::Modern;
        let text = if is_padded { fields.rest.trim_start_matches([' ', '\t']) } else { fields.rest };
        let available = text.bytes().take_while(u8::is_ascii_digit).count();
        let width = match (self.dialect, letter) {
            (Dialect::Legacy, _) if reserved > 0 => available.min(count),
            (Dialect::Records, b'y' | b'u') if count != 2 => 4,
            (Dialect::Records, b'y' | b'u') => 2,
            (Dialect::Legacy | Dialect::Records, _) if reserved == 0 => available,
            (_, b'S') => count,
            (_, b'D' | b'n') => available.saturating_sub(reserved).max(count),
            _ if count == 1 => available.saturating_sub(reserved),
            _ => count,
        };
        // What is finer than a nanosecond is cut off.
        let kept = if self.dialect == Dialect::Records && letter == b'S' { width.min(9) } else { width };
        if width > available || kept > 9 {
            return None;
        }
        let (digits, rest) = (&text[..kept], &text[width..]);
        let value: i64 = digits.parse().ok()?;
        fields.rest = rest;
        match letter {
            b'u' if !modern => {}
            b'y' | b'u' if modern && count == 2 => fields.year = Some(2000 + value),
            b'y' | b'Y' if !modern && count <= 2 && width == 2 => {
                fields.year = Some(value + if value < 50 { 2000 } else { 1900 });
            }
            b'y' | b'u' | b'Y' => fields.year = Some(value),
            b'M' | b'L' => fields.month = Some(value),
            b'd' => fields.day = Some(value),
            b'D' => fields.day_of_year = Some(value),
            b'H' => fields.hour = Some(value),
            b'k' => fields.hour = Some(if value == 24 { 0 } else { value }),
            b'h' | b'K' if modern && value > 12 => return None,
            b'h' | b'K' => fields.hour_of_half_day = Some(if value == 12 { 0 } else { value }),
            b'm' => fields.minute = value,
            b's' => fields.second = value,
            b'S' if modern => fields.nanos = fraction_nanos(digits)?,
            b'S' => fields.nanos = value * NANOS_PER_MILLI,
            b'n' => fields.nanos = value,
            _ => {}
        }
        Some(())
    }

    fn read_name(&self, letter: u8, count: usize, fields: &mut Fields<'_>) -> Option<()> {
        let text = fields.rest;
        let mut among = |names: &[&str]| {
            names.iter().zip(0..).find_map(|(&name, index)| {
                let short = name.get(..3).unwrap_or(name);
                let found = match self.dialect {
                    Dialect::Modern => {
                        Some(if count < 4 { short } else { name }).filter(|n| text.starts_with(n))
                    }
                    Dialect::Records => {
                        let len = name
                            .bytes()
                            .zip(text.bytes())
                            .take_while(|(a, b)| a.eq_ignore_ascii_case(b))
                            .count();
                        (len >= short.len()).then(|| &name[..len])
                    }
                    Dialect::Legacy => [name, short].into_iter().find(|name| {
                        text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
                    }),
                };
                fields.rest = &text[found?.len()..];
                Some(index)
            })
        };
        match letter {
            b'M' | b'L' => fields.month = Some(among(&MONTHS)? + 1),
            b'E' | b'e' | b'c' => fields.weekday = Some(among(&WEEKDAYS)?),
            b'a' => fields.afternoon = Some(among(&["AM", "PM"])?),
            b'G' => _ = among(&["AD"])?,
            _ => _ = among(&["Q1", "Q2", "Q3", "Q4"])?,
        }
        Some(())
    }
}

fn is_number(letter: u8, count: usize) -> bool {
    match letter {
        b'M' | b'L' | b'Q' | b'q' | b'e' | b'c' => count <= 2,
        _ => !b"GEaVzOXxZ".contains(&letter),
    }
}

/// The nanoseconds that one to nine digits after a point stand for.
#[inline]
pub fn fraction_nanos(digits: &str) -> Option<i64> {
    let is_valid = digits.len() <= 9 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some(digits.parse::<i64>().ok().filter(|_| is_valid)? * 10_i64.pow(9 - digits.len() as u32))
}

/// Reads `+8`, `+08`, `+0830` or `-08:30`.
pub fn parse_offset_ms(text: &str) -> Option<i64> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or(text.strip_prefix('-').map(|rest| (-1, rest)))?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at(digits.len() - 2),
        None => (digits, "0"),
    };
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    (hours < 24 && minutes < 60).then(|| sign * (i64::from(hours) * 60 + i64::from(minutes)) * 60_000)
}
