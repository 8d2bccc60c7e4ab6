//! Counts, durations and users' text, as people read them.

use std::fmt::{self, Write as _};

use floodmark_time::EpochMillis;
use floodmark_time::calendar::{DAY_MS, ShowTime};

use crate::source::Backlog;

pub(super) const SECOND_MS: i64 = 1000;
pub(super) const MINUTE_MS: i64 = 60 * SECOND_MS;
pub(super) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const YEAR_MS: i64 = 365 * DAY_MS;

/// Shows `6027` as `6,027`.
#[derive(Debug, Clone, Copy)]
pub struct ShowCount(pub u64);

impl fmt::Display for ShowCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.0.to_string();
        let mut grouped = String::new();
        for (index, digit) in digits.chars().enumerate() {
            if index > 0 && (digits.len() - index).is_multiple_of(3) {
                grouped.push(',');
            }
            grouped.push(digit);
        }
        f.pad(&grouped)
    }
}

/// `1 row`, `6,027 rows`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", ShowCount(count), if count == 1 { "" } else { "s" })
}

/// What is left to read, with its unit, unless that is nothing.
pub fn show_backlog(backlog: Backlog) -> Option<String> {
    (!backlog.is_empty()).then(|| match backlog {
        Backlog::Records(records) => plural(records, "record"),
        Backlog::Bytes(bytes) => plural(bytes, "byte"),
    })
}

/// `part` of `whole` in percent. It is never rounded to 0% or 100% unless it is just that.
pub fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole.max(1) as f64;
    match share {
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        ..0.01 => "<0.01%".into(),
        ..1.0 | 99.0..=99.99 => format!("{share:.2}%"),
        99.99..100.0 => ">99.99%".into(),
        _ => format!("{share:.1}%"),
    }
}

/// Shows milliseconds in their two largest units: `250 ms`, `1.5 s`, `3 h 1 min`.
#[derive(Debug, Clone, Copy)]
pub struct ShowDuration(pub i64);

impl fmt::Display for ShowDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(i64, &str); 5] =
            [(YEAR_MS, "y"), (DAY_MS, "d"), (HOUR_MS, "h"), (MINUTE_MS, "min"), (SECOND_MS, "s")];
        let ms = self.0.saturating_abs();
        let text = match UNITS.windows(2).find(|pair| ms >= pair[0].0) {
            Some(&[(large_ms, large), (small_ms, small)]) => match ms % large_ms / small_ms {
                0 => format!("{} {large}", ms / large_ms),
                rest => format!("{} {large} {rest} {small}", ms / large_ms),
            },
            _ if ms < SECOND_MS => format!("{ms} ms"),
            _ if ms < 10 * SECOND_MS => format!("{} s", (ms / 10) as f64 / 100.0),
            _ => format!("{} s", ms / SECOND_MS),
        };
        f.pad(&if self.0 < 0 { format!("-{text}") } else { text })
    }
}

/// Shows a window from its start and end: `[2024-03-01 10:00:00, 10:00:05)`.
#[derive(Debug, Clone, Copy)]
pub struct ShowWindow(pub EpochMillis, pub EpochMillis);

impl fmt::Display for ShowWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = ShowTime(self.1).to_string();
        let same_day = self.0.div_euclid(DAY_MS) == self.1.div_euclid(DAY_MS);
        let end = end.split_once(' ').filter(|_| same_day).map_or(end.as_str(), |(_, time)| time);
        write!(f, "[{}, {end})", ShowTime(self.0))
    }
}

/// Shows users' text on one line, with escapes for whatever a terminal would act on.
#[derive(Debug, Clone, Copy)]
pub struct ShowText<'a>(pub &'a str);

impl fmt::Display for ShowText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders_text {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_people_write_them() {
        assert_eq!(
            [0, 999, 1000, 1_234_567].map(|n| ShowCount(n).to_string()),
            ["0", "999", "1,000", "1,234,567"]
        );
        let durations = [0, 1500, 59_999, 10_860_000, -DAY_MS].map(|ms| ShowDuration(ms).to_string());
        assert_eq!(durations, ["0 ms", "1.5 s", "59 s", "3 h 1 min", "-1 d"]);
        let shares = [0, 1, 69_520, 999_999, 1_000_000].map(|part| percent(part, 1_000_000));
        assert_eq!(shares, ["0%", "<0.01%", "7.0%", ">99.99%", "100%"]);
    }

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(ShowText("é\n\x1b[2J\u{9b}\u{202e}").to_string(), r"é\n\u{1b}[2J\u{9b}\u{202e}");
    }
}
