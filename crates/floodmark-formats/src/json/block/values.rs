//! Finds where one value ends, with as few branches as its kind allows.

use crate::json::Scanner;
use crate::simd::{BLOCK_BYTES, Lanes, WINDOW_BYTES, Window, block_marks};

/// Room for a lead, an opening quote and a block of text.
pub(super) type View = [u8; WINDOW_BYTES + 1 + BLOCK_BYTES];

/// Where a value is, and how much is known of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    /// Where a plain value ends, or else one of the marks below. No plain value ends that early, since it follows a key,
    /// or as late as [`HAS_ESCAPES`].
    end: u32,
}

const ABSENT: u32 = 0;
const NULL: u32 = 1;
const ENTERED: u32 = 2;
const OTHER: u32 = 3;
/// Added to the end of a string whose escapes are all of one letter.
const HAS_ESCAPES: u32 = 1 << 31;

impl Span {
    /// An object whose members have spans of their own.
    pub(super) const ENTERED: Self = Self { start: 0, end: ENTERED };

    /// The text of a number, or of a string with no escapes, without its quotes.
    #[inline(always)]
    pub(super) fn plain(self) -> Option<(usize, usize)> {
        (self.end.cast_signed() > OTHER.cast_signed()).then_some((self.start as usize, self.end as usize))
    }

    /// The text of a number, or of a string whose escapes are all of one letter.
    #[inline(always)]
    pub(super) fn simple(self) -> Option<(usize, usize)> {
        (self.end > OTHER).then_some((self.start as usize, (self.end & !HAS_ESCAPES) as usize))
    }

    #[inline(always)]
    pub(super) fn is_absent(self) -> bool {
        self.end == ABSENT
    }

    #[inline(always)]
    pub(super) fn is_absent_or_null(self) -> bool {
        self.end <= NULL
    }

    #[inline(always)]
    pub(super) fn is_entered(self) -> bool {
        self.end == ENTERED
    }

    /// Where the value starts, with any quote.
    #[inline(always)]
    pub(super) fn opening(self, text: &[u8]) -> usize {
        self.start as usize - usize::from(text[self.start as usize - 1] == b'"')
    }
}

/// A value that has been passed over.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) span: Span,
    /// Where the record goes on.
    pub(super) next: u32,
}

impl Found {
    #[inline(always)]
    pub(super) fn plain(start: u32, len: usize, is_quoted: bool) -> Self {
        let (next, quote_len) = (start + len as u32, u32::from(is_quoted));
        Self { span: Span { start: start + quote_len, end: next - quote_len }, next }
    }

    #[inline(always)]
    pub(super) fn null(start: u32) -> Self {
        Self { span: Span { start, end: NULL }, next: start + 4 }
    }

    #[inline(always)]
    fn string(start: u32, next: u32, is_plain: bool) -> Self {
        Self { span: Span { start: start + 1, end: if is_plain { next - 1 } else { OTHER } }, next }
    }
}

#[inline(always)]
pub(super) fn view(text: &[u8], at: usize) -> Option<&View> {
    text.get(at..at + size_of::<View>())?.first_chunk()
}

#[inline(always)]
pub(super) fn window(view: &View, at: usize) -> &Window {
    view[at..].first_chunk().expect("a view has room for a lead and a value")
}

/// The length of the string at `at`, and whether there is a plain one. It does not branch.
#[inline(always)]
pub(super) fn string_len(lanes: impl Lanes, view: &View, at: usize) -> (usize, bool) {
    let block = view[at + 1..].first_chunk().expect("a view has room for a lead and a value");
    let stops = block_marks!(block, |window| lanes.mark_stops(window, b'"', b'\\'));
    let closing = (stops | 1 << (BLOCK_BYTES - 1)).trailing_zeros() as usize;
    (closing + 2, (view[at] == b'"') & (block[closing] == b'"'))
}

/// The length of the string whose quote is at `at`, if it is plain.
#[inline(always)]
pub(super) fn short_string_len(lanes: impl Lanes, view: &View, at: usize) -> Option<usize> {
    let mut closing = lanes.first_stop(window(view, at + 1), b'"', b'\\');
    if closing == WINDOW_BYTES {
        closing += lanes.first_stop(window(view, at + 1 + WINDOW_BYTES), b'"', b'\\');
    }
    (view[at + 1 + closing] == b'"').then_some(closing + 2)
}

/// The length of the number at `at`, and whether there is one that is only digits.
#[inline(always)]
pub(super) fn integer_len(lanes: impl Lanes, view: &View, at: usize) -> (usize, bool) {
    let len = lanes.first_non_digit(window(view, at));
    let next = view[at + len];
    (len, (len > 0) & ((view[at] != b'0') | (len == 1)) & ((next == b',') | (next == b'}')))
}

/// Passes over the string whose quote is at `start`, if it ends within two blocks and its escapes are of one letter.
/// How long it is and where its escapes are cost no branch, since neither can be predicted.
#[inline(always)]
pub(super) fn skip_long_string<L: Lanes>(scanner: &Scanner<'_, L>, start: u32) -> Option<Found> {
    let lanes = scanner.lanes;
    let text: &[u8; 2 * BLOCK_BYTES] = scanner.text.get(start as usize + 1..)?.first_chunk()?;
    let (mut backslashes, mut stops) = (0, 0);
    for (index, block) in text.as_chunks().0.iter().enumerate() {
        backslashes |= u128::from(block_marks!(block, |window| lanes.mark_equal(window, b'\\')))
            << (index * BLOCK_BYTES);
        stops |= u128::from(block_marks!(block, |window| lanes.mark_stops(window, b'"', b'"')))
            << (index * BLOCK_BYTES);
    }
    let escaped = after_odd_runs(backslashes);
    let closing = (stops & !escaped).trailing_zeros();
    if *text.get(closing as usize)? != b'"' {
        return None;
    }
    let within = (1 << closing) - 1;
    let mut unchecked = escaped & within;
    while unchecked != 0 {
        if !matches!(
            text[unchecked.trailing_zeros() as usize],
            b'"' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'
        ) {
            return None;
        }
        unchecked &= unchecked - 1;
    }
    let end = start + 1 + closing;
    let span =
        Span { start: start + 1, end: if backslashes & within == 0 { end } else { end | HAS_ESCAPES } };
    Some(Found { span, next: end + 1 })
}

/// The bit after each run of an odd number of bits.
///
/// Adding a run's lowest bit to it carries to the bit after the run. The run is odd if just one of the two is at an even place.
#[inline(always)]
fn after_odd_runs(bits: u128) -> u128 {
    const EVEN: u128 = u128::MAX / 3;
    let firsts = bits & !(bits << 1);
    let after_runs_from = |places: u128| bits.wrapping_add(firsts & places) & !bits;
    (after_runs_from(EVEN) & !EVEN) | (after_runs_from(!EVEN) & EVEN)
}

/// Passes over any value, which may be plain all the same, inside `depth` objects.
#[inline(always)]
pub(super) fn skip_other<L: Lanes>(scanner: &Scanner<'_, L>, start: u32, depth: usize) -> Option<Found> {
    let (next, is_plain) = end_of_value(scanner, start as usize, depth)?;
    Some(match scanner.byte(start as usize) {
        b'"' => Found::string(start, next, is_plain),
        b'n' => Found::null(start),
        _ => Found { span: Span { start, end: if is_plain { next } else { OTHER } }, next },
    })
}

/// The end of any value, and whether it is plain. That much is returned in registers.
#[inline(never)]
fn end_of_value<L: Lanes>(scanner: &Scanner<'_, L>, start: usize, depth: usize) -> Option<(u32, bool)> {
    let found = scanner.lanes.enter(
        #[inline(always)]
        || match scanner.byte(start) {
            b'"' => scanner.closing_quote(start).map(|(closing, has_escapes)| (closing + 1, !has_escapes)),
            b'-' | b'0'..=b'9' => scanner.skip_number(start).map(|end| (end, true)),
            _ => scanner.skip_any(start, depth).map(|end| (end, false)),
        },
    );
    found.ok().map(|(end, is_plain)| (end as u32, is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_runs_are_those_that_counting_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bits = random.u128(..) | random.u128(..) << random.u32(..128);
            let (mut expected, mut run) = (0, 0);
            for place in 0..128 {
                let is_set = bits >> place & 1 == 1;
                expected |= u128::from(!is_set && run % 2 == 1) << place;
                run = if is_set { run + 1 } else { 0 };
            }
            assert_eq!(after_odd_runs(bits), expected);
        }
    }
}
