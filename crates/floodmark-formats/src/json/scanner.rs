//! JSON's syntax. Every value is checked, whether or not a column wants it.

use floodmark_base::ErrorKind;

use super::{Framing, JsonOptions};
use crate::fault::{Excerpt, Fault, Parsed};
use crate::layout::line_end;
use crate::simd::{Lanes, append};

/// What each byte stands for after a backslash, or else zero.
const UNESCAPED: [u8; 256] = {
    let (escapes, mut table, mut index) = (b"\"\"\\\\//b\x08f\x0cn\nr\rt\t", [0; 256], 0);
    while index < escapes.len() {
        table[escapes[index] as usize] = escapes[index + 1];
        index += 2;
    }
    table
};

/// A view of JSON text. Its methods take the position of a token and give the position after it.
pub(crate) struct Scanner<'a, L> {
    pub(crate) lanes: L,
    pub(crate) text: &'a [u8],
    options: &'a JsonOptions,
    /// A bit for each byte that is space. A line feed is not, where it ends the record.
    spaces: u64,
}

impl<'a, L: Lanes> Scanner<'a, L> {
    pub(crate) fn new(lanes: L, text: &'a [u8], options: &'a JsonOptions, framing: Framing) -> Self {
        let spaces = 1 << b' ' | 1 << b'\t' | 1 << b'\r' | u64::from(framing != Framing::Lines) << b'\n';
        Self { lanes, text, options, spaces }
    }

    /// The byte at a position. Past the end it is NUL, which is valid nowhere.
    #[inline(always)]
    pub(crate) fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) fn skip_space(&self, mut at: usize) -> usize {
        loop {
            let byte = self.byte(at);
            if byte > b' ' || self.spaces >> byte & 1 == 0 {
                return at;
            }
            at += 1;
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn expected(&self, at: usize, what: &str) -> Box<Fault> {
        let rest = self.text.get(at..).unwrap_or_default();
        let rest = &rest[..rest.len().min(20)];
        match rest[..line_end(rest, 0)].trim_ascii_end() {
            [] => Fault::new(at, format_args!("invalid JSON: expected {what}, but the line ends")),
            found => {
                Fault::new(at, format_args!("invalid JSON: expected {what}, but found {}", Excerpt(found)))
            }
        }
    }

    /// From the opening quote of a string: the position of its closing quote, and whether it has escapes.
    #[inline(always)]
    pub(crate) fn closing_quote(&self, opening: usize) -> Parsed<(usize, bool)> {
        let (mut at, mut has_escapes) = (opening + 1, false);
        loop {
            at = self.lanes.find_stop(self.text, at, b'"', b'\\');
            if self.byte(at) == b'"' {
                return Ok((at, has_escapes));
            }
            has_escapes = true;
            at = match (self.byte(at), self.byte(at + 1)) {
                (b'\\', next) if UNESCAPED[usize::from(next)] != 0 => at + 2,
                _ => self.skip_rare_stop(at)?,
            };
        }
    }

    #[inline(never)]
    fn skip_rare_stop(&self, at: usize) -> Parsed<usize> {
        match self.byte(at) {
            b'\\' if code_unit(self.text, at).is_some() => Ok(at + 6),
            b'\\' => Err(self.expected(at, "an escape such as \\n or \\u00e9")),
            // JSON forbids a bare tab, but programs write them and Flink reads them.
            b'\t' => Ok(at + 1),
            _ => Err(self.expected(at, "the string's closing quote")),
        }
    }

    /// Appends the string at `opening`, and gives the position after it. It gives `None` for half of a
    /// surrogate pair, which UTF-8 cannot express.
    #[inline(always)]
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only SQL uses it"))]
    pub(crate) fn unescape(&self, opening: usize, out: &mut Vec<u8>) -> Parsed<Option<usize>> {
        let (text, mut at) = (self.text, opening + 1);
        loop {
            let stop = self.lanes.find_stop(text, at, b'"', b'\\');
            append(out, text, at, stop);
            at = match (self.byte(stop), UNESCAPED[usize::from(self.byte(stop + 1))]) {
                (b'"', _) => return Ok(Some(stop + 1)),
                (b'\\', byte @ 1..) => {
                    out.push(byte);
                    stop + 2
                }
                _ if let Some(unit) = code_unit(text, stop) => {
                    let pair = || char::decode_utf16([unit, code_unit(text, stop + 6)?]).next()?.ok();
                    let Some(character) = char::from_u32(unit.into()).or_else(pair) else { return Ok(None) };
                    let (mut utf8, old_len) = ([0; 4], out.len());
                    let len = character.encode_utf8(&mut utf8).len();
                    out.extend_from_slice(&utf8);
                    out.truncate(old_len + len);
                    stop + 6 * character.len_utf16()
                }
                (byte, _) => {
                    out.push(byte);
                    self.skip_rare_stop(stop)?
                }
            };
        }
    }

    /// Appends the sound text from `at` to `end`, whose escapes are all of one letter.
    #[inline(always)]
    #[cfg(feature = "arrow")]
    pub(crate) fn unescape_letters(&self, mut at: usize, end: usize, out: &mut Vec<u8>) {
        use crate::simd::{BLOCK_BYTES, block_marks};
        while at < end {
            let Some(block) = self.text[at..].first_chunk::<BLOCK_BYTES>() else {
                let is_escape = self.text[at] == b'\\';
                out.push(if is_escape { UNESCAPED[usize::from(self.text[at + 1])] } else { self.text[at] });
                at += 1 + usize::from(is_escape);
                continue;
            };
            // A block is copied whole, and cut after its first escape. Only the loop's end is a branch.
            let backslashes = block_marks!(block, |window| self.lanes.mark_equal(window, b'\\'));
            let last = (backslashes.trailing_zeros() as usize).min(end - at - 1).min(BLOCK_BYTES - 2);
            let (is_escape, len) = (block[last] == b'\\', out.len());
            out.extend_from_slice(block);
            out[len + last] = std::hint::select_unpredictable(
                is_escape,
                UNESCAPED[usize::from(block[last + 1])],
                block[last],
            );
            out.truncate(len + last + 1);
            at += last + 1 + usize::from(is_escape);
        }
    }

    #[inline(always)]
    pub(crate) fn skip_number(&self, start: usize) -> Parsed<usize> {
        let first_digit = start + usize::from(self.byte(start) == b'-');
        let mut at = match self.byte(first_digit) {
            b'0' => first_digit + 1,
            _ => self.skip_required_digits(first_digit)?,
        };
        if self.byte(at) == b'.' {
            at = self.skip_required_digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.skip_required_digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    #[inline(always)]
    fn skip_required_digits(&self, at: usize) -> Parsed<usize> {
        let end = self.lanes.skip_digits(self.text, at);
        if end > at { Ok(end) } else { Err(self.expected(at, "a digit")) }
    }

    #[inline(always)]
    fn skip_scalar(&self, at: usize) -> Parsed<usize> {
        let rest = self.text.get(at..).unwrap_or_default();
        match rest {
            [b'"', ..] => Ok(self.closing_quote(at)?.0 + 1),
            [b'0'..=b'9' | b'-', ..] => self.skip_number(at),
            _ if rest.starts_with(b"null") || rest.starts_with(b"true") => Ok(at + 4),
            _ if rest.starts_with(b"false") => Ok(at + 5),
            _ => Err(self.expected(at, "a value")),
        }
    }

    /// The end of the string at `opening`, if it has no escapes.
    #[inline(always)]
    #[cfg(feature = "arrow")]
    pub(crate) fn plain_string_end(&self, opening: usize) -> Option<usize> {
        let closing = self.lanes.find_stop(self.text, opening + 1, b'"', b'\\');
        (self.byte(closing) == b'"').then_some(closing + 1)
    }

    /// The end of the digits at `start`, if they are all of the number.
    #[inline(always)]
    pub(crate) fn plain_integer_end(&self, start: usize) -> Option<usize> {
        let end = self.lanes.skip_digits(self.text, start);
        (self.byte(end) != b'.' && self.byte(end) | 0x20 != b'e').then_some(end)
    }

    /// Skips a value, and any space before it, inside `depth` objects and arrays.
    #[inline(always)]
    pub(crate) fn skip_value(&self, at: usize, depth: usize) -> Parsed<usize> {
        match self.byte(at) {
            b'"' => Ok(self.closing_quote(at)?.0 + 1),
            b'1'..=b'9' if let Some(end) = self.plain_integer_end(at) => Ok(end),
            _ => self.skip_any(at, depth),
        }
    }

    #[inline(never)]
    pub(crate) fn skip_any(&self, at: usize, depth: usize) -> Parsed<usize> {
        self.lanes.enter(
            #[inline(always)]
            || self.skip_nested(at, depth),
        )
    }

    /// It does not recurse, so no depth can overflow the stack.
    #[inline(always)]
    fn skip_nested(&self, mut at: usize, depth: usize) -> Parsed<usize> {
        let mut open = Nesting::default();
        loop {
            at = self.skip_space(at);
            let first = self.byte(at);
            if matches!(first, b'{' | b'[') {
                self.check_depth(at, depth + open.depth + 1)?;
                at = self.skip_space(at + 1);
                if self.byte(at) != closer(first == b'{') {
                    open.push(first == b'{');
                    at = if first == b'{' { self.key(at)?.value } else { at };
                    continue;
                }
                at += 1;
            } else {
                at = self.skip_scalar(at)?;
            }
            loop {
                let Some(is_object) = open.innermost() else { return Ok(at) };
                let (next, has_more) = self.after_item(at, closer(is_object))?;
                at = next;
                if has_more {
                    at = if is_object { self.key(at)?.value } else { at };
                    break;
                }
                open.pop();
            }
        }
    }

    #[inline(always)]
    pub(crate) fn allows_depth(&self, depth: usize) -> bool {
        depth <= self.options.max_depth
    }

    #[inline(always)]
    pub(crate) fn check_depth(&self, at: usize, depth: usize) -> Parsed<()> {
        if self.allows_depth(depth) { Ok(()) } else { Err(too_deep(at, self.options)) }
    }

    /// After an element or member: the position of the next one and true, or after `closer` and false.
    #[inline(always)]
    pub(crate) fn after_item(&self, at: usize, closer: u8) -> Parsed<(usize, bool)> {
        let at = self.skip_space(at);
        match self.byte(at) {
            b',' => Ok((self.skip_space(at + 1), true)),
            byte if byte == closer => Ok((at + 1, false)),
            _ => Err(self.expected(at, if closer == b'}' { "',' or '}'" } else { "',' or ']'" })),
        }
    }

    /// As [`Self::after_item`], but from the opening bracket.
    #[inline(always)]
    pub(crate) fn first_item(&self, opening: usize, closer: u8) -> (usize, bool) {
        let at = self.skip_space(opening + 1);
        if self.byte(at) == closer { (at + 1, false) } else { (at, true) }
    }

    /// Where the value of the first member called `name` starts, in the object at `opening`.
    #[cfg(feature = "arrow")]
    pub(crate) fn find_member(&self, opening: usize, name: &str) -> Option<usize> {
        let (mut at, mut has_member) = self.first_item(opening, b'}');
        while has_member {
            let key = self.key(at).ok()?;
            if &self.text[at + 1..key.closing] == name.as_bytes() {
                return Some(key.value);
            }
            (at, has_member) = self.after_item(self.skip_any(key.value, 1).ok()?, b'}').ok()?;
        }
        None
    }

    /// Reads a key and its colon.
    #[inline(always)]
    pub(crate) fn key(&self, opening: usize) -> Parsed<Key> {
        if self.byte(opening) != b'"' {
            return Err(self.expected(opening, "a key in double quotes"));
        }
        let (closing, has_escapes) = self.closing_quote(opening)?;
        let colon = self.skip_space(closing + 1);
        if self.byte(colon) != b':' {
            return Err(self.expected(colon, "':'"));
        }
        Ok(Key { closing, has_escapes, value: self.skip_space(colon + 1) })
    }
}

/// A member's key, and the position of its value.
#[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only SQL uses it"))]
pub(crate) struct Key {
    pub(crate) closing: usize,
    pub(crate) has_escapes: bool,
    pub(crate) value: usize,
}

fn closer(is_object: bool) -> u8 {
    if is_object { b'}' } else { b']' }
}

/// The value of the `\uXXXX` at a position.
#[inline(always)]
fn code_unit(text: &[u8], at: usize) -> Option<u16> {
    let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

#[cold]
fn too_deep(at: usize, options: &JsonOptions) -> Box<Fault> {
    let JsonOptions { max_depth, max_depth_key, .. } = options;
    let message = format!("the JSON is nested deeper than the limit of {max_depth}; raise '{max_depth_key}'");
    Box::new(Fault { at, message, kind: ErrorKind::Limit })
}

/// The open objects and arrays, a bit for each. It allocates only past 64 levels.
#[derive(Default)]
pub(super) struct Nesting {
    depth: usize,
    inner: u64,
    outer: Vec<u64>,
}

impl Nesting {
    #[inline(always)]
    pub(super) fn push(&mut self, is_object: bool) {
        if self.depth > 0 && self.depth.is_multiple_of(64) {
            self.outer.push(self.inner);
        }
        self.inner = self.inner << 1 | u64::from(is_object);
        self.depth += 1;
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) {
        self.inner >>= 1;
        self.depth -= 1;
        if self.depth.is_multiple_of(64) {
            self.inner = self.outer.pop().unwrap_or(0);
        }
    }

    /// Whether the innermost is an object, if any is open.
    #[inline(always)]
    pub(super) fn innermost(&self) -> Option<bool> {
        (self.depth > 0).then_some(self.inner & 1 == 1)
    }
}
