//! The `csv` format: its options, its syntax, and how a file's dialect and header are recognised.

mod block;
#[cfg(feature = "arrow")]
pub(crate) mod columns;
mod detect;
mod dialect;
#[cfg(feature = "arrow")]
pub(crate) mod encode;
#[cfg(feature = "arrow")]
pub(crate) mod factory;
mod first_numbers;
#[cfg(feature = "arrow")]
mod guess;
mod header;
mod message;
pub(crate) mod typed;

pub(crate) use block::CsvBlock;
pub(crate) use detect::{SAMPLE_ROWS, detect};
pub(crate) use dialect::{Cell, Dialect};
pub(crate) use first_numbers::{FirstNumbers, first_numbers};
use floodmark_base::options::Options;
use floodmark_base::{Result, bail};
#[cfg(feature = "arrow")]
pub(crate) use guess::guess_names;
pub(crate) use message::Messages;

use crate::fault::{Fault, Parsed};
use crate::read_format::{OptionKeys, Syntax};
use crate::records::{RowBuilder, Walk, note};
use crate::simd::Lanes;
use crate::values::DecimalMark;
use crate::{ColumnHint, ReadFormat};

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
    pub(crate) reads_empty_as_null: bool,
    allow_comments: bool,
    allows_trailing_delimiter: bool,
    ignores_extra_cells: bool,
    /// Unless it is set, a short record is bad, but is kept if parse errors are ignored.
    fails_on_missing_cells: Option<bool>,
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
            reads_empty_as_null: flag("empty-string-as-null")?.unwrap_or(false),
            allow_comments: flag("allow-comments")?.unwrap_or(false),
            allows_trailing_delimiter: flag("allow-trailing-comma")?.unwrap_or(true),
            ignores_extra_cells: flag("ignore-trailing-unmappable")?.unwrap_or(false),
            fails_on_missing_cells: flag("fail-on-missing-columns")?,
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

    fn allows_missing_cells(&self) -> bool {
        self.fails_on_missing_cells == Some(false)
    }

    pub(crate) fn dialect(&self, delimiter: u8) -> Dialect {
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
#[derive(Debug, Clone)]
pub(crate) struct CsvLayout {
    pub(crate) dialect: Dialect,
    is_delimiter_guessed: bool,
    /// For each declared column, the cell that holds it.
    pub(crate) cell_of_column: Vec<usize>,
    /// What the first numbers show, once they have been looked at.
    pub(crate) decimal_mark: Option<DecimalMark>,
    /// The cells of the header, if there is one.
    pub(crate) names: Vec<String>,
    cell_count: usize,
    /// The header's line, which files that were joined end to end repeat. It may be empty.
    header: Vec<u8>,
    /// Whether a row of empty cells is a spreadsheet's blank line rather than a record.
    skips_empty_rows: bool,
}

impl CsvLayout {
    pub(crate) fn guessed_delimiter(&self) -> Option<u8> {
        self.is_delimiter_guessed.then_some(self.dialect.delimiter)
    }

    /// The cells of a row that hold numbers or times.
    fn numbers<'a>(
        &'a self,
        columns: &'a [ColumnHint],
        cells: &'a [String],
    ) -> impl Iterator<Item = &'a str> {
        let typed = columns.iter().zip(&self.cell_of_column).filter(|(column, _)| column.has_digits);
        typed.filter_map(|(_, cell)| Some(cells.get(*cell)?.as_str()))
    }

    /// Whether a line could be a [row of NULLs](CsvRecord::is_null_row).
    #[inline(always)]
    fn may_be_null_row(&self, line: &[u8]) -> bool {
        line.len() == self.cell_count + 1 && self.dialect.quote.is_some_and(|quote| line.contains(&quote))
    }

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
    /// There are too few only if the format allows it.
    pub(crate) cells: &'a [Cell],
    pub(crate) start: usize,
}

impl CsvRecord<'_> {
    /// Whether it is a row of NULLs as a sink writes it: all cells empty, and only a number's or time's in quotes.
    #[cfg(feature = "arrow")]
    #[inline(always)]
    pub(crate) fn is_null_row(&self, columns: &[ColumnHint]) -> bool {
        let is_quoted = |cell: &usize| self.cells.get(*cell).is_some_and(|cell| cell.is_quoted);
        let quoted = || columns.iter().zip(&self.layout.cell_of_column).filter(|(_, cell)| is_quoted(cell));
        self.cells.iter().all(|cell| cell.start == cell.end)
            && quoted().map(|(column, _)| column.has_digits).eq([true])
    }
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
    let is_header = layout.is_header(line);
    if is_header {
        note(notices, "a record that is the same as the header is skipped".to_owned());
    }
    is_empty || is_header
}

#[inline(always)]
fn read_record(walk: &mut Walk<'_, impl RowBuilder>, record: &CsvRecord<'_>, end: usize) -> Parsed<()> {
    let start = record.start;
    let is_whole = record.cells.len() == record.layout.cell_count;
    let shortage = if is_whole { None } else { check_cell_count(walk.format, record, end)? };
    walk.check_utf8(record.text, start..end)?;
    walk.result.batch.csv(record)?;
    walk.add_origin(start);
    if let Some(fault) = shortage.or(walk.result.batch.accept()) {
        walk.report(record.text, start..end, *fault, true);
    }
    Ok(())
}

/// Gives the fault of a record that is too short, if the format tolerates it.
#[cold]
fn check_cell_count(format: &ReadFormat, record: &CsvRecord<'_>, end: usize) -> Parsed<Option<Box<Fault>>> {
    let Syntax::Csv(options) = &format.syntax else { return Ok(None) };
    let (found, expected) = (record.cells.len(), record.layout.cell_count);
    let (delimiter, key) = (char::from(record.layout.dialect.delimiter).escape_debug(), "field-delimiter");
    let remedy = || format!("if they are not separated by '{delimiter}', set '{}'", format.keys.of(key));
    let shortage = || match found {
        1 => {
            Fault::new(end, format_args!("the record has 1 field, but {expected} are expected; {}", remedy()))
        }
        _ => Fault::new(
            end,
            format_args!("the record has only {found} of the {expected} fields expected; {}", remedy()),
        ),
    };
    let is_trailing_delimiter = |cell: &Cell| found == expected + 1 && cell.start == cell.end;
    match (record.cells.get(expected), options.fails_on_missing_cells) {
        (Some(_), _) if options.ignores_extra_cells => Ok(None),
        (Some(extra), _) if options.allows_trailing_delimiter && is_trailing_delimiter(extra) => Ok(None),
        (Some(extra), _) => Err(Fault::new(
            extra.start,
            format_args!(
                "the record has more than the {expected} fields expected; quote a field that holds '{delimiter}', or {}",
                remedy()
            ),
        )),
        (None, Some(false)) => Ok(None),
        (None, None) if format.ignore_parse_errors => Ok(Some(shortage())),
        (None, _) => Err(shortage()),
    }
}
