//! From text to a column's type, in any spelling that is read at all.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use floodmark_expr::TimeZone;
use floodmark_time::calendar::DAY_MS;

use super::{Column, Kind};
use crate::ReadFormat;
use crate::fault::{Excerpt, Fault, Parsed};
use crate::format::Syntax;
use crate::values::numbers::{parse_float, parse_integer, parse_scaled};
use crate::values::times::{DateTime, parse_date_time, parse_time_of_day};
use crate::values::{DecimalMark, Guess, Problem, TimeKind, is_missing, parse_boolean};

/// The rules and buffers for converting the values of one chunk.
pub(super) struct Conversion<'a> {
    pub(super) format: &'a ReadFormat,
    zone: TimeZone,
    pub(super) scratch: Vec<u8>,
    /// The first value of this record that became NULL because parse errors are ignored.
    pub(super) tolerated: Option<Box<Fault>>,
}

impl<'a> Conversion<'a> {
    pub(super) fn new(format: &'a ReadFormat, zone: TimeZone) -> Self {
        Self { format, zone, scratch: Vec::new(), tolerated: None }
    }

    /// Whether a timestamp with no offset, or else with `Z`, needs no shift to be stored.
    pub(super) fn is_verbatim(&self, kind: Kind, has_offset: bool) -> bool {
        let is_instant = matches!(kind, Kind::Timestamp { is_instant: true, .. });
        let has_pattern = self.format.values.pattern(TimeKind::Timestamp).is_some();
        !has_pattern && (is_instant == has_offset || self.zone.fixed_offset_ms() == Some(0))
    }

    pub(super) fn null_literal(&self) -> Option<&'a str> {
        if let Syntax::Csv(options) = &self.format.syntax { options.null_literal.as_deref() } else { None }
    }

    /// Whether the value just added is one that a block may hold. Any other needs its record reported.
    pub(super) fn is_clean(&mut self, column: &Column<'_>) -> bool {
        self.tolerated.take().is_none() && (column.spec.data_type.nullable || !column.last_is_null())
    }

    /// Adds the value that `text` spells, which is at position `at`.
    pub(super) fn push(
        &mut self,
        column: &mut Column<'_>,
        text: &[u8],
        mark: DecimalMark,
        at: usize,
    ) -> Parsed<()> {
        let result = self.try_push(column, text, mark);
        match result {
            Ok(()) => return Ok(()),
            Err(_) if text.trim_ascii().is_empty() => {}
            // A null literal that is set is the only one.
            Err(_) if is_missing(text) && self.null_literal().is_none() => {
                column.guesses.add(Guess::MissingValueWord)
            }
            Err(problem) => return self.refuse(column, text, problem, at),
        }
        column.push_null();
        Ok(())
    }

    /// Fails on a value, or makes it NULL if parse errors are ignored, as Flink does.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        column: &mut Column<'_>,
        text: &[u8],
        problem: Problem,
        at: usize,
    ) -> Parsed<()> {
        if column.spec.is_tolerated {
            column.push_null();
            return Ok(());
        }
        let fault = || {
            let time_kind = if column.kind == Kind::Date { TimeKind::Date } else { TimeKind::Timestamp };
            let (path, kind, why) = (
                &column.spec.path,
                &column.spec.data_type.kind,
                problem.explain(&self.format.keys, time_kind),
            );
            Fault::new(at, format_args!("cannot read '{}' as `{path}` {kind}: {why}", Excerpt(text)))
        };
        if !self.format.ignore_parse_errors {
            return Err(fault());
        }
        self.tolerated.get_or_insert_with(fault);
        column.push_null();
        Ok(())
    }

    fn try_push(&self, column: &mut Column<'_>, text: &[u8], mark: DecimalMark) -> Result<(), Problem> {
        let (guesses, rules) = (&mut column.guesses, &self.format.values);
        let slot = match column.kind {
            Kind::Integer { min, max } => in_range(parse_integer(text, mark, guesses)?, min, max)?,
            Kind::Boolean => parse_boolean(text)?.into(),
            Kind::Float => parse_float::<f32>(text, mark, guesses)?.to_bits().into(),
            Kind::Double => parse_float::<f64>(text, mark, guesses)?.to_bits() as i64,
            Kind::Date => {
                let time = parse_date_time(text, TimeKind::Date, rules, guesses)?;
                (time.nanos_of_day == 0)
                    .then_some(time.days)
                    .ok_or(Problem::IsNot("a date alone; declare a TIMESTAMP"))?
            }
            Kind::Time => parse_time_of_day(text)? / 1_000_000,
            Kind::Timestamp { units_per_milli, is_instant } => {
                let time = parse_date_time(text, TimeKind::Timestamp, rules, guesses)?;
                let millis = self.stored_millis(time, is_instant, column);
                let below_milli = time.nanos_of_day % 1_000_000 * units_per_milli / 1_000_000;
                millis
                    .checked_mul(units_per_milli)
                    .and_then(|units| units.checked_add(below_milli))
                    .ok_or(Problem::OutOfRange)?
            }
            Kind::Decimal { precision, scale } => {
                match parse_scaled(text, scale, mark, guesses).map(|rounded| rounded.half_up) {
                    Ok(unscaled) if unscaled.abs() < 10_i128.pow(precision.into()) => {
                        column.push_decimal(unscaled)
                    }
                    Ok(_) | Err(Problem::OutOfRange) => {
                        guesses.add(Guess::Other("numbers too large for its DECIMAL are NULL, as in Flink"));
                        column.push_null();
                    }
                    Err(problem) => return Err(problem),
                }
                return Ok(());
            }
            Kind::Text => {
                column.bytes.extend_from_slice(text);
                column.bytes.len() as i64
            }
            Kind::Bytes => {
                column
                    .bytes
                    .extend(STANDARD.decode(text.trim_ascii()).map_err(|_| Problem::IsNot("Base64"))?);
                column.bytes.len() as i64
            }
            Kind::Null => 0,
            Kind::Array => return Err(Problem::IsNot("an array")),
            Kind::Map | Kind::Row => return Err(Problem::IsNot("an object")),
        };
        column.push(slot);
        Ok(())
    }

    /// An instant in UTC, or a time on the session's clock.
    fn stored_millis(&self, time: DateTime, is_instant: bool, column: &mut Column<'_>) -> i64 {
        let written = time.days * DAY_MS + time.nanos_of_day / 1_000_000;
        let (millis, guess) = match (is_instant, time.offset_seconds) {
            (true, None) => {
                (self.zone.to_utc(written), "times without an offset are read in 'table.local-time-zone'")
            }
            (false, Some(_)) => (
                self.zone.to_local(time.millis()),
                "times with an offset are converted to 'table.local-time-zone'",
            ),
            _ => return time.millis(),
        };
        if millis != written {
            column.guesses.add(Guess::Other(guess));
        }
        millis
    }
}

pub(super) fn in_range(value: i128, min: i64, max: i64) -> Result<i64, Problem> {
    i64::try_from(value).ok().filter(|value| (min..=max).contains(value)).ok_or(Problem::OutOfRange)
}
