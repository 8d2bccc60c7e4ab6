//! The `csv` format: its options, its syntax, and how a file's dialect and header are recognised.

mod block;
mod detect;
mod dialect;
#[cfg(feature = "parquet")]
mod guess;
mod header;
mod message;

pub(crate) use block::CsvBlock;
pub(crate) use detect::detect;
pub(crate) use dialect::{Cell, Dialect};
use floodmark_runtime::options::Options;
use floodmark_runtime::{Result, bail};
#[cfg(feature = "parquet")]
pub(crate) use guess::guess_names;
pub(crate) use message::MessageLayouts;

use crate::ReadFormat;
use crate::fault::{Fault, Parsed};
use crate::format::OptionKeys;
use crate::records::{RowBuilder, Walk, note};
use crate::simd::Lanes;
use crate::values::DecimalMark;

/// The options that were set. What is `None` is recognised in each file.
#[derive(Debug, Clone)]
pub(crate) struct CsvOptions {
    pub(crate) delimiter: Option<u8>,
    pub(crate) quote: Option<u8>,
    pub(crate) escape: Option<u8>,
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only SQL uses it"))]
    pub(crate) array_delimiter: String,
    pub(crate) null_literal: Option<String>,
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only SQL uses it"))]
    pub(crate) writes_plain_decimals: bool,
    allow_comments: bool,
    header: Option<Header>,
    skip_lines: usize,
    trim_spaces: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Header {
    Absent,
    /// Columns are matched to it by name.
    Present,
    /// It is skipped, and columns are matched by position.
    Ignored,
}

impl CsvOptions {
    pub(crate) fn read(keys: &OptionKeys, options: &Options) -> Result<Self> {
        let flag = |option| options.flag(&keys.of(option));
        let character = |option| read_character(&keys.of(option), options);
        let quote = match (flag("disable-quote-character")?, character("quote-character")?) {
            (Some(true), Some(_)) => bail!(
                Invalid,
                "the option '{}' cannot be set together with '{}'",
                keys.of("quote-character"),
                keys.of("disable-quote-character")
            ),
            (Some(true), None) => None,
            (_, quote) => quote.or(Some(b'"')),
        };
        let (delimiter, escape) = (character("field-delimiter")?, character("escape-character")?);
        if delimiter.is_some() && (delimiter == quote || delimiter == escape) {
            bail!(
                Invalid,
                "'{}' must differ from the quote and escape characters",
                keys.of("field-delimiter")
            );
        }
        let array_delimiter = options.get(&keys.of("array-element-delimiter")).unwrap_or(";");
        if array_delimiter.is_empty() {
            bail!(Invalid, "the option '{}' is empty", keys.of("array-element-delimiter"));
        }
        let headers = [
            ("auto", None),
            ("true", Some(Header::Present)),
            ("false", Some(Header::Absent)),
            ("ignore", Some(Header::Ignored)),
        ];
        Ok(Self {
            delimiter,
            quote,
            // A quote that escapes itself is what CSV does anyway.
            escape: escape.filter(|_| escape != quote),
            array_delimiter: array_delimiter.to_owned(),
            null_literal: options.get(&keys.of("null-literal")).map(str::to_owned),
            writes_plain_decimals: flag("write-bigdecimal-in-scientific-notation")? == Some(false),
            allow_comments: flag("allow-comments")?.unwrap_or(false),
            header: options.choice(&keys.of("header"), &headers)?.flatten(),
            skip_lines: options.number(&keys.of("skip-lines"))?.unwrap_or(0),
            trim_spaces: flag("trim-spaces")?,
        })
    }

    /// Whether a file that is written starts with the columns' names.
    #[cfg(feature = "arrow")]
    pub(crate) fn writes_header(&self) -> bool {
        matches!(self.header, Some(Header::Present | Header::Ignored))
    }

    fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect {
            delimiter,
            quote: self.quote,
            escape: self.escape,
            allow_comments: self.allow_comments,
            trim_spaces: self.trim_spaces.unwrap_or(false),
        }
    }
}

/// One ASCII character, which may be spelt `\t` or `\u0001`.
fn read_character(key: &str, options: &Options) -> Result<Option<u8>> {
    let Some(text) = options.get(key) else { return Ok(None) };
    let character = match text.as_bytes() {
        [character] => Some(*character),
        b"\\t" => Some(b'\t'),
        b"\\\\" => Some(b'\\'),
        _ => match text.strip_prefix("\\u") {
            Some(digits) => u8::from_str_radix(digits, 16).ok(),
            None => text.strip_prefix('\\').and_then(|digits| u8::from_str_radix(digits, 8).ok()),
        },
    };
    match character {
        Some(character) if character.is_ascii() && !matches!(character, b'\n' | b'\r') => Ok(Some(character)),
        _ => bail!(Invalid, "the option '{key}' is '{text}', but it must be one ASCII character, or '\\t'"),
    }
}

/// How one file is read.
#[derive(Debug)]
pub(crate) struct CsvLayout {
    pub(crate) dialect: Dialect,
    /// For each declared column, the cell that holds it.
    pub(crate) cell_of_column: Vec<usize>,
    pub(crate) decimal_mark: DecimalMark,
    /// The cells of the header, if there is one.
    pub(crate) names: Vec<String>,
    cell_count: usize,
    /// The header's line, which files that were joined end to end repeat. It may be empty.
    header: Vec<u8>,
    /// Whether a row of empty cells is a spreadsheet's blank line rather than a record.
    skips_empty_rows: bool,
}

impl CsvLayout {
    /// Whether a line could be a repeated header, or a row of empty cells that is skipped.
    #[inline(always)]
    fn may_be_filler(&self, line: &[u8]) -> bool {
        let starts_empty =
            line.first().is_none_or(|first| *first <= b' ' || *first == self.dialect.delimiter);
        let ends_empty = || line.last().is_none_or(|last| !last.is_ascii_alphanumeric());
        (self.skips_empty_rows && starts_empty && ends_empty()) || self.is_header(line)
    }

    #[inline(always)]
    fn is_header(&self, line: &[u8]) -> bool {
        line.first() == self.header.first() && line == self.header
    }
}

/// One record, split into cells.
pub(crate) struct CsvRecord<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) layout: &'a CsvLayout,
    /// There are too few only if the format ignores parse errors.
    pub(crate) cells: &'a [Cell],
    pub(crate) start: usize,
}

#[inline(always)]
pub(crate) fn read_records<B: RowBuilder>(
    walk: &mut Walk<'_, B>,
    lanes: impl Lanes,
    text: &[u8],
    layout: &CsvLayout,
) {
    let mut block = walk.may_read_blocks().then(|| CsvBlock::new(text, layout));
    let (mut cells, mut at) = (Vec::new(), 0);
    while at < text.len() {
        if let Some(block) = &mut block {
            at = block.split(lanes, at);
            let mut next = 0;
            while next < block.len {
                let end = walk.result.batch.csv_block(block, next);
                walk.result.origins.extend((next..end).map(|record| block.record_start(record) as u32));
                if end < block.len
                    && read_next(walk, lanes, text, layout, block.record_start(end), &mut cells).is_none()
                {
                    return;
                }
                next = end + 1;
            }
            if block.is_full() {
                continue;
            }
        }
        let Some(end) = read_next(walk, lanes, text, layout, at, &mut cells) else { return };
        at = end + 1;
    }
}

/// Reads any one record, and gives where it ends, unless decoding is over.
#[inline(never)]
fn read_next(
    walk: &mut Walk<'_, impl RowBuilder>,
    lanes: impl Lanes,
    text: &[u8],
    layout: &CsvLayout,
    at: usize,
    cells: &mut Vec<Cell>,
) -> Option<usize> {
    let start = Some(layout.dialect.skip_blank_lines(text, at)).filter(|start| *start < text.len())?;
    lanes.enter(
        #[inline(always)]
        || {
            let (end, fault) = layout.dialect.split(lanes, text, start, cells, layout.cell_count + 2);
            let record = CsvRecord { text, layout, cells, start };
            let read = match fault {
                Some(fault) => Err(fault),
                None if is_filler(&record, &text[start..end], &mut walk.result.notices) => Ok(()),
                None => read_record(walk, &record, end),
            };
            read.map_or_else(|fault| walk.reject(text, start..end, walk.rows(), *fault), |()| true)
                .then_some(end)
        },
    )
}

fn is_filler(record: &CsvRecord<'_>, line: &[u8], notices: &mut Vec<String>) -> bool {
    let CsvRecord { text, layout, cells, .. } = record;
    // Quotes show that an empty cell is meant: they are how a sink writes the NULL of a single column.
    let is_blank = |cell: &Cell| !cell.is_quoted && cell.raw(text).trim_ascii().is_empty();
    let is_empty = layout.skips_empty_rows && cells.iter().all(is_blank);
    if is_empty && cells.len() > 1 {
        note(
            notices,
            "rows in which every field is empty are skipped; to keep one as NULLs, write a field as \"\""
                .to_owned(),
        );
    }
    is_empty || layout.is_header(line)
}

#[inline(always)]
fn read_record(walk: &mut Walk<'_, impl RowBuilder>, record: &CsvRecord<'_>, end: usize) -> Parsed<()> {
    let start = record.start;
    let is_whole = record.cells.len() == record.layout.cell_count;
    let shortage = if is_whole { None } else { check_cell_count(walk.format, record, end)? };
    walk.check_utf8(record.text, start..end)?;
    walk.result.batch.csv(record)?;
    walk.add_origin(start);
    if let Some(fault) = shortage.or(walk.result.batch.take_tolerated()) {
        walk.report(record.text, start..end, *fault, true);
    }
    Ok(())
}

/// Gives the fault of a record that is too short, if the format tolerates it.
#[cold]
fn check_cell_count(format: &ReadFormat, record: &CsvRecord<'_>, end: usize) -> Parsed<Option<Box<Fault>>> {
    let (found, expected) = (record.cells.len(), record.layout.cell_count);
    let delimiter = char::from(record.layout.dialect.delimiter).escape_debug();
    let shortage =
        || Fault::new(end, format_args!("the record has only {found} of the {expected} fields expected"));
    match record.cells.get(expected) {
        Some(trailing) if found == expected + 1 && trailing.start == trailing.end => Ok(None),
        Some(extra) => Err(Fault::new(
            extra.start,
            format_args!(
                "the record has more than the {expected} fields expected; quote a field that holds '{delimiter}'"
            ),
        )),
        _ if format.ignore_parse_errors => Ok(Some(shortage())),
        _ if found == 1 => Err(Fault::new(
            end,
            format_args!(
                "the record has 1 field, but {expected} are expected; if they are not separated by '{delimiter}', set '{}'",
                format.keys.of("field-delimiter")
            ),
        )),
        _ => Err(shortage()),
    }
}
