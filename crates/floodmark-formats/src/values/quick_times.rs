//! The fast path for timestamps in columns.

use floodmark_time::calendar::DAY_MS;

use super::times::year_first_days;
use crate::simd::repeated;

/// Reads the usual spelling of a timestamp a word at a time. Neighbouring records mostly share
/// their minute, and else their date, so it remembers the last.
#[derive(Debug)]
pub(crate) struct QuickTimestamps {
    minute: [u8; 16],
    minute_ms: i64,
    midnight_ms: i64,
}

impl QuickTimestamps {
    pub(crate) fn new() -> Self {
        Self { minute: *b"1970-01-01 00:00", minute_ms: 0, midnight_ms: 0 }
    }

    /// The milliseconds of `2024-03-01 10:00:00`, with `T` or a space and up to three decimals.
    #[inline(always)]
    pub(crate) fn millis(&mut self, text: &[u8]) -> Option<i64> {
        const ZERO: u64 = u64::from_le_bytes(*b"0:00.000");
        /// What must be added to each byte's distance from `ZERO` to reach 128 if it is too far.
        const ROOM: u64 = u64::from_le_bytes([118, 127, 122, 118, 127, 118, 118, 118]);

        let minute = text.first_chunk()?;
        let rest = &text[15..];
        let seconds = match rest.try_into() {
            Ok(rest) => u64::from_le_bytes(rest),
            Err(_) => with_three_decimals(rest)?,
        } ^ ZERO;
        if (seconds.wrapping_add(ROOM) | seconds) & repeated(0x80) != 0 {
            return None;
        }
        if *minute != self.minute {
            self.remember(minute)?;
        }
        let [_, _, second, _, _, hundredths, _, _] =
            (seconds * 10 + (seconds >> 8)).to_le_bytes().map(i64::from);
        Some(self.minute_ms + second * 1000 + hundredths * 10 + (seconds >> 56) as i64)
    }

    #[inline(never)]
    fn remember(&mut self, text: &[u8; 16]) -> Option<()> {
        let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', h1, h2, b':', m1, m2] = *text else {
            return None;
        };
        let [h1, h2, m1, m2] = [h1, h2, m1, m2].map(|digit| i64::from(digit.wrapping_sub(b'0')));
        if h1 * 10 + h2 > 23 || h2 > 9 || m1 > 5 || m2 > 9 {
            return None;
        }
        if text[..10] != self.minute[..10] {
            self.midnight_ms = year_first_days(&text[..10])? * DAY_MS;
        }
        (self.minute, self.minute_ms) =
            (*text, self.midnight_ms + ((h1 * 10 + h2) * 60 + m1 * 10 + m2) * 60_000);
        Some(())
    }
}

/// Pads the end of a timestamp, from the last digit of its minute.
#[inline(always)]
fn with_three_decimals(text: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(match *text {
        [a, b, c, d] => [a, b, c, d, b'.', b'0', b'0', b'0'],
        [a, b, c, d, e, f] => [a, b, c, d, e, f, b'0', b'0'],
        [a, b, c, d, e, f, g] => [a, b, c, d, e, f, g, b'0'],
        _ => return None,
    }))
}
