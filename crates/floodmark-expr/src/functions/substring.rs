//! Functions that measure, search, cut and split strings. Positions count characters from 1.

use arrow::array::ArrayRef;
use floodmark_base::{Result, bail};
use memchr::memmem::Finder;

use super::builtin::Parameter::{Int, Str, Text};
use super::builtin::{Builtin, Returns, function, rewrite};
use super::call;
use super::construction::string_lists;
use crate::arguments::{Arguments, Row};
use crate::{DataType, Expr, TypeKind};

const STRING_ARRAY: Returns = Returns::By(|_| Ok(DataType::array(DataType::STRING)));

pub(super) static FUNCTIONS: &[Builtin] = &[
    function("CHAR_LENGTH", &[Str], Returns::INT, |a| a.ints(|r| r.str(0).chars().count() as i64)),
    function("ASCII", &[Str], Returns::INT, |a| {
        a.ints(|r| r.str(0).chars().next().map_or(0, |first| i64::from(u32::from(first))))
    }),
    function("SUBSTRING", &[Str, Int, Int], Returns::By(part_type), |a| a.slices(substring)).optional(1),
    function("LEFT", &[Str, Int], Returns::STRING, |a| a.slices(|r| split_after(r.str(0), r.int(1)).0)),
    function("RIGHT", &[Str, Int], Returns::STRING, |a| {
        a.slices(|r| last(r.str(0), r.int(1)).unwrap_or(r.str(0)))
    }),
    function("POSITION", &[Str, Str, Int], Returns::INT, |a| {
        a.ints(|r| position(r.str(1), r.str(0), r.int_or(2, 1)))
    })
    .optional(1),
    rewrite("LOCATE", &[Str, Str, Int], |a: Vec<Expr>| call("POSITION", a)).optional(1),
    function("INSTR", &[Str, Str, Int, Int], Returns::INT, |a| a.ints(occurrence)).optional(2),
    function("STARTSWITH", &[Text, Text], Returns::BOOLEAN, starts_with),
    function("ENDSWITH", &[Text, Text], Returns::BOOLEAN, ends_with),
    function("SPLIT_INDEX", &[Str, Str, Int], Returns::STRING, split_index),
    function("SPLIT_INDEX", &[Str, Int, Int], Returns::STRING, |a| {
        a.slices(|r| {
            let separator = char::from(u8::try_from(r.int(1)).ok().filter(|code| *code > 0)?);
            r.str(0).split(separator).nth(part_index(r)?)
        })
    }),
    function("SPLIT", &[Str, Str], STRING_ARRAY, |a| {
        string_lists(a, |r, parts| match (r.str(0), r.str(1)) {
            ("", _) => {}
            (text, "") => parts.extend(text.split_inclusive(|_| true).map(Some)),
            (text, separator) => parts.extend(text.split(separator).map(Some)),
        })
    }),
];

fn part_type(arguments: &mut [Expr]) -> Result<DataType> {
    Ok(match arguments[0].data_type.kind {
        TypeKind::Char(length) | TypeKind::VarChar(length) => TypeKind::VarChar(length).into(),
        _ => DataType::STRING,
    })
}

fn starts_with(a: Arguments<'_>) -> Result<ArrayRef> {
    a.booleans(|r| r.bytes(0).starts_with(r.bytes(1)))
}

fn ends_with(a: Arguments<'_>) -> Result<ArrayRef> {
    a.booleans(|r| r.bytes(0).ends_with(r.bytes(1)))
}

/// Splits after so many characters, or at whichever end is nearer to that.
fn split_after(text: &str, characters: i64) -> (&str, &str) {
    let count = (characters.max(0) as usize).min(text.len());
    if text.as_bytes()[..count].is_ascii() {
        return text.split_at(count);
    }
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

/// The last so many characters, if there are that many.
fn last(text: &str, characters: i64) -> Option<&str> {
    if characters <= 0 {
        return Some("");
    }
    text.char_indices().nth_back(characters as usize - 1).map(|(at, _)| &text[at..])
}

fn substring(row: Row<'_>) -> Option<&str> {
    let (text, start, length) = (row.str(0), row.int(1), row.int_or(2, i64::MAX));
    let rest = if start < 0 {
        last(text, start.saturating_neg()).unwrap_or("")
    } else {
        split_after(text, start - 1).1
    };
    (length >= 0).then(|| if row.count() > 2 { split_after(rest, length).0 } else { rest })
}

/// Where `wanted` first starts, at or after `from`. Zero if it does not.
fn position(text: &str, wanted: &str, from: i64) -> i64 {
    if wanted.is_empty() {
        return 1;
    }
    let (skipped, rest) = split_after(text, from.saturating_sub(1));
    rest.find(wanted).map_or(0, |at| text[..skipped.len() + at].chars().count() as i64 + 1)
}

/// A negative start counts from the end, and searches backwards.
fn occurrence(row: Row<'_>) -> Result<i64> {
    let (text, wanted, start, nth) = (row.str(0), row.str(1), row.int_or(2, 1), row.int_or(3, 1));
    if nth <= 0 {
        bail!(Data, "occurrences are numbered from 1");
    }
    if start == 0 || wanted.is_empty() || (start, nth) == (1, 1) {
        return Ok(if start == 0 { 0 } else { position(text, wanted, 1) });
    }
    let starts = (1..).zip(text.char_indices()).filter(|(_, (at, _))| text[*at..].starts_with(wanted));
    let mut positions: Vec<i64> = starts.map(|(position, _)| position).collect();
    if start > 0 {
        positions.retain(|&position| position >= start);
    } else {
        let latest = start.saturating_add(text.chars().count() as i64 + 2 - wanted.chars().count() as i64);
        positions.retain(|&position| position <= latest);
        positions.reverse();
    }
    Ok(positions.get(nth as usize - 1).copied().unwrap_or(0))
}

/// The empty string has no parts.
fn part_index(row: Row<'_>) -> Option<usize> {
    usize::try_from(row.int(2)).ok().filter(|_| !row.str(0).is_empty())
}

/// A part of a text whose separator is one byte. Parts are too short to repay a search for each, so it marks 16 bytes at a time.
fn part_between(text: &str, separator: u8, index: usize) -> Option<&str> {
    const LOW_BITS: u128 = u128::from_ne_bytes([0x7f; 16]);
    let (mut start, mut to_pass) = (0, index);
    for (at, chunk) in (0..).step_by(16).zip(text.as_bytes().chunks(16)) {
        let word = chunk.try_into().unwrap_or_else(|_| {
            let mut padded = [!separator; 16];
            padded[..chunk.len()].copy_from_slice(chunk);
            padded
        });
        let differences = u128::from_le_bytes(word) ^ u128::from_ne_bytes([separator; 16]);
        let mut marks = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while marks != 0 {
            let place = at + marks.trailing_zeros() as usize / 8;
            if to_pass == 0 {
                return Some(&text[start..place]);
            }
            (start, to_pass, marks) = (place + 1, to_pass - 1, marks & (marks - 1));
        }
    }
    (to_pass == 0).then(|| &text[start..])
}

fn split_index(a: Arguments<'_>) -> Result<ArrayRef> {
    let mut finder = a.compiled(1..2, |r| Finder::new(r.str(1)).into_owned());
    a.slices(|r| {
        let (mut rest, index) = (r.str(0), part_index(r)?);
        if let [separator] = *r.str(1).as_bytes() {
            return part_between(rest, separator, index);
        }
        let (finder, width) = (finder.get(r), r.str(1).len());
        if width == 0 {
            return rest.split(char::is_whitespace).nth(index);
        }
        for _ in 0..index {
            rest = &rest[finder.find(rest.as_bytes())? + width..];
        }
        Some(finder.find(rest.as_bytes()).map_or(rest, |end| &rest[..end]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_between_bytes_is_the_one_that_splitting_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String = (0..random.usize(..50))
                .filter_map(|_| random.choice(['/', '.', '0', '\0', '¯', 'a']))
                .collect();
            let (separator, index) = (random.choice(*b"/\0").unwrap(), random.usize(..10));
            assert_eq!(part_between(&text, separator, index), text.split(char::from(separator)).nth(index));
        }
    }
}
