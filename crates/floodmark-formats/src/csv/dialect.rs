//! CSV's syntax: where cells and records end.

use crate::fault::Fault;
use crate::simd::{Lanes, with_lanes};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) delimiter: u8,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    pub(super) allow_comments: bool,
    pub(super) trim_spaces: bool,
}

/// Where a field's text is, without its quotes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) start: usize,
    pub(crate) end: usize,
    /// Whether it holds a doubled quote or an escape.
    pub(crate) has_escapes: bool,
    pub(super) is_quoted: bool,
}

impl Cell {
    #[inline(always)]
    pub(crate) fn raw(self, text: &[u8]) -> &[u8] {
        &text[self.start..self.end]
    }
}

/// A quoted field that does not end as it should.
struct BadQuote {
    /// Whether more text could still close it.
    is_open: bool,
    opening: usize,
}

pub(super) fn find_line_break(text: &[u8], at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |length| at + length)
}

impl Dialect {
    /// The start of the next record, past line breaks and comments.
    #[inline(always)]
    pub(super) fn skip_blank_lines(self, text: &[u8], mut at: usize) -> usize {
        loop {
            match text.get(at) {
                Some(b'\n' | b'\r') => at += 1,
                Some(b'#') if self.allow_comments => at = find_line_break(text, at),
                Some(0xef) if text[at..].starts_with(crate::text::UTF8_BOM) => at += 3,
                // DOS ended files with this.
                Some(0x1a) if matches!(text.get(at + 1), None | Some(b'\n' | b'\r')) => at += 1,
                _ => return at,
            }
        }
    }

    /// Whether [`Self::skip_blank_lines`] may pass over a line that starts with this byte.
    #[inline(always)]
    pub(super) fn may_be_blank(self, first: u8) -> bool {
        matches!(first, b'\n' | b'\r' | 0xef | 0x1a) | (first == b'#' && self.allow_comments)
    }

    /// Splits the record at `start`, keeping at most `max_cells`, and gives the position of the line
    /// break that ends it. A record with a bad quote ends with the quote's line, so that it cannot
    /// swallow the records after it.
    #[inline(always)]
    pub(super) fn split(
        self,
        lanes: impl Lanes,
        text: &[u8],
        start: usize,
        cells: &mut Vec<Cell>,
        max_cells: usize,
    ) -> (usize, Option<Box<Fault>>) {
        cells.clear();
        let end = self.each_cell(lanes, text, start, |cell| {
            if cells.len() < max_cells {
                cells.push(cell);
            }
        });
        match end {
            Ok(end) => (end, None),
            Err(BadQuote { opening, .. }) => {
                let problem = "the quote that opens this field has no closing quote just before a delimiter or \
                               the line's end; a quote inside a quoted field must be doubled";
                (find_line_break(text, opening), Some(Fault::new(opening, problem)))
            }
        }
    }

    #[inline(always)]
    fn each_cell(
        self,
        lanes: impl Lanes,
        text: &[u8],
        mut at: usize,
        mut take: impl FnMut(Cell),
    ) -> Result<usize, BadQuote> {
        // One search finds the end of a plain cell, or else shows that the cell is not plain.
        let is_simple = self.escape.is_none() && !self.trim_spaces;
        let quote = self.quote.unwrap_or(self.delimiter);
        loop {
            let stop = lanes.find_stop(text, at, self.delimiter, quote);
            let plain = Cell { start: at, end: stop, has_escapes: false, is_quoted: false };
            let (cell, end) = match text.get(stop) {
                Some(byte) if is_simple && *byte == self.delimiter => {
                    take(plain);
                    at = stop + 1;
                    continue;
                }
                Some(b'\n' | b'\r') if is_simple => (plain, stop),
                _ => self.any_cell(lanes, text, at)?,
            };
            take(cell);
            if text.get(end) != Some(&self.delimiter) {
                return Ok(end);
            }
            at = end + 1;
        }
    }

    /// A cell, and the position of the delimiter or line break after it.
    #[inline(always)]
    fn any_cell(self, lanes: impl Lanes, text: &[u8], start: usize) -> Result<(Cell, usize), BadQuote> {
        let start = if self.trim_spaces { self.skip_spaces(text, start) } else { start };
        if let Some(quote) = self.quote.filter(|quote| text.get(start) == Some(quote)) {
            return self.quoted_cell(lanes, text, start, quote);
        }
        let (mut at, mut has_escapes) = (start, false);
        loop {
            at = lanes.find_stop(text, at, self.delimiter, self.escape.unwrap_or(self.delimiter));
            match text.get(at).copied() {
                None | Some(b'\n' | b'\r') => break,
                Some(byte) if byte == self.delimiter => break,
                byte if byte == self.escape => (at, has_escapes) = (at + 2, true),
                _ => at += 1,
            }
        }
        let end = if self.trim_spaces { start + text[start..at].trim_ascii_end().len() } else { at };
        Ok((Cell { start, end, has_escapes, is_quoted: false }, at))
    }

    #[inline(always)]
    fn quoted_cell(
        self,
        lanes: impl Lanes,
        text: &[u8],
        opening: usize,
        quote: u8,
    ) -> Result<(Cell, usize), BadQuote> {
        let (mut at, mut has_escapes) = (opening + 1, false);
        loop {
            at = lanes.find_stop(text, at, quote, self.escape.unwrap_or(quote));
            match text.get(at).copied() {
                None => return Err(BadQuote { is_open: true, opening }),
                Some(byte) if byte == quote && text.get(at + 1) != Some(&quote) => break,
                Some(byte) if byte == quote || Some(byte) == self.escape => {
                    (at, has_escapes) = (at + 2, true)
                }
                _ => at += 1,
            }
        }
        let end = self.skip_spaces(text, at + 1);
        match text.get(end) {
            Some(byte) if *byte != self.delimiter && !matches!(byte, b'\n' | b'\r') => {
                Err(BadQuote { is_open: false, opening })
            }
            _ => Ok((Cell { start: opening + 1, end: at, has_escapes, is_quoted: true }, end)),
        }
    }

    #[inline(always)]
    fn skip_spaces(self, text: &[u8], mut at: usize) -> usize {
        while text.get(at).is_some_and(|byte| matches!(byte, b' ' | b'\t') && *byte != self.delimiter) {
            at += 1;
        }
        at
    }

    /// A cell's value, which is built in `scratch` if it has escapes.
    pub(crate) fn value<'a>(self, text: &'a [u8], cell: Cell, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if !cell.has_escapes {
            return cell.raw(text);
        }
        scratch.clear();
        let mut bytes = cell.raw(text).iter().copied();
        while let Some(byte) = bytes.next() {
            let is_escape = Some(byte) == self.escape || (cell.is_quoted && Some(byte) == self.quote);
            scratch.push(match if is_escape { bytes.next() } else { None } {
                None => byte,
                Some(b'0') => 0,
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b't') => b'\t',
                Some(itself) => itself,
            });
        }
        scratch
    }

    /// The length of the first record if its last quote is taken for unclosed. `None` unless that quote is open, and its
    /// line has ended.
    pub(crate) fn unclosed_record_len(self, text: &[u8]) -> Option<usize> {
        let start = self.skip_blank_lines(text, 0);
        let bad = with_lanes!(|lanes| self.each_cell(lanes, text, start, |_| {})).err()?;
        Some(find_line_break(text, bad.opening) + 1).filter(|length| bad.is_open && *length <= text.len())
    }

    /// The length of the whole records at the start of `text`, which more text may follow.
    pub(crate) fn whole_records_len(self, text: &[u8]) -> usize {
        let after_line_break = |text| memchr::memrchr2(b'\n', b'\r', text).map_or(0, |at| at + 1);
        let special = match (self.quote, self.escape) {
            (Some(quote), Some(escape)) => memchr::memchr2(quote, escape, text),
            (Some(one), None) | (None, Some(one)) => memchr::memchr(one, text),
            (None, None) => None,
        };
        // Up to the first quote or escape, every line break ends a record.
        let Some(special) = special else { return after_line_break(text) };
        let mut whole = after_line_break(&text[..special]);
        with_lanes!(|lanes| loop {
            let start = self.skip_blank_lines(text, whole);
            let end = match self.scan_ordinary(lanes, text, start, |_, _| Some(())) {
                Some(end) => Ok(end),
                None => self.each_cell(lanes, text, start, |_| {}),
            };
            let end = match end {
                Ok(end) => end,
                Err(BadQuote { is_open: true, .. }) => text.len(),
                Err(BadQuote { opening, .. }) => find_line_break(text, opening),
            };
            if end >= text.len() {
                break whole;
            }
            whole = end + 1;
        })
    }
}
