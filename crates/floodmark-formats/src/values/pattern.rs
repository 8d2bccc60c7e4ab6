//! The Java date patterns that users give for times that cannot be recognised.

use floodmark_runtime::{Result, bail, error};
use floodmark_time::pattern::{self, Dialect, Item, parse_offset_ms};
use floodmark_time::wall_time::NANOS_PER_MILLI;

use super::times::DateTime;

/// A pattern such as `dd/MM/yyyy HH:mm`.
#[derive(Debug, Clone)]
pub(crate) struct Pattern(pattern::Pattern);

impl Pattern {
    /// Refuses the slips that would be read without an error, such as `yyyy-mm-dd` and `HH:MM`.
    pub(super) fn compile(text: &str) -> Result<Self> {
        let pattern = pattern::Pattern::new(text, Dialect::Records)
            .map_err(|why| error!(Invalid, "{why}; the letters are y, M, d, D, E, H, h, a, m, s, S and X"))?;
        let letter =
            |item: &Item| if let Item::Field(letter, _) = item { Some(char::from(*letter)) } else { None };
        let letters: String = pattern.items().iter().filter_map(letter).collect();
        let has = |letter| letters.contains(letter);
        let has_day = if has('D') { !has('M') } else { has('M') && has('d') };
        if !(has_day && (has('y') || has('u'))) {
            bail!(
                Invalid,
                "the pattern '{text}' needs a year 'yyyy', a month 'MM' and a day 'dd', in these cases"
            );
        }
        if let Some(letter) = letters.chars().find(|letter| letters.matches(*letter).count() > 1) {
            bail!(
                Invalid,
                "the pattern '{text}' has '{letter}' twice; the month is 'MM' and the minute 'mm'"
            );
        }
        if has('h') && !has('a') {
            bail!(Invalid, "'h' needs 'a' for AM or PM; the hour from 0 to 23 is 'HH'");
        }
        Ok(Self(pattern))
    }

    pub(super) fn starts_with_year(&self) -> bool {
        matches!(self.0.items().first(), Some(Item::Field(b'y' | b'u', _)))
    }

    pub(crate) fn parse(&self, text: &[u8]) -> Option<DateTime> {
        let offset_ms =
            |name: &str| if matches!(name, "Z" | "UTC" | "GMT") { Some(0) } else { parse_offset_ms(name) };
        let (time, offset_ms) = self.0.read(std::str::from_utf8(text).ok()?, offset_ms)?;
        Some(DateTime {
            days: time.days(),
            nanos_of_day: time.millis_of_day() * NANOS_PER_MILLI + time.nanos_of_milli,
            offset_seconds: offset_ms.map(|ms| ms / 1000),
        })
    }
}
