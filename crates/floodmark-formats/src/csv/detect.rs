//! Recognises a CSV file's delimiter, title, header and decimal mark from its first records.

use floodmark_runtime::{Result, bail};

use super::dialect::find_line_break;
use super::header::{Matches, holds_delimiter, is_numeric, is_readable, looks_like_data, looks_like_names};
use super::{CsvLayout, CsvOptions, Dialect, Header};
use crate::fault::Excerpt;
use crate::layout::{Detected, Layout};
use crate::simd::Portable;
use crate::values::DecimalMark;
use crate::{ColumnHint, ReadFormat};

/// In order of preference, with the names that a notice gives them.
const DELIMITERS: [(u8, &str); 4] = [(b',', "commas"), (b';', "semicolons"), (b'\t', "tabs"), (b'|', "'|'")];
const SAMPLE_ROWS: usize = 50;
const SAMPLE_CELLS: usize = 100_000;

/// One of the first records.
pub(super) struct Row {
    start: usize,
    end: usize,
    pub(super) cells: Vec<String>,
}

/// The first records as one delimiter splits them.
pub(super) struct Sample {
    pub(super) dialect: Dialect,
    pub(super) rows: Vec<Row>,
}

impl Sample {
    pub(super) fn new(dialect: Dialect, head: &[u8], mut at: usize, max_rows: usize) -> Self {
        let (mut rows, mut cells, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        while rows.len() < max_rows {
            let start = dialect.skip_blank_lines(head, at);
            if start >= head.len() {
                break;
            }
            let (end, fault) = dialect.split(Portable, head, start, &mut cells, SAMPLE_CELLS);
            let values = cells
                .iter()
                .map(|cell| String::from_utf8_lossy(dialect.value(head, *cell, &mut scratch)).into());
            // Quotes around fields look wrong to every delimiter but the right one.
            let cells: Vec<String> = if fault.is_some() {
                vec![String::from_utf8_lossy(&head[start..end]).into()]
            } else {
                values.collect()
            };
            if cells.iter().any(|cell| !cell.trim().is_empty()) {
                rows.push(Row { start, end, cells });
            }
            at = end + 1;
        }
        Self { dialect, rows }
    }

    /// Samples with spaces trimmed if a first row of names has them around every delimiter.
    pub(super) fn of_file(options: &CsvOptions, delimiter: u8, head: &[u8], start: usize) -> Self {
        let mut dialect = options.dialect(delimiter);
        if let Some(row) = Self::new(dialect, head, start, 1).rows.first()
            && options.trim_spaces.is_none()
            && options.header != Some(Header::Absent)
        {
            let is_padded = |pair: &[String]| pair[0].ends_with(' ') || pair[1].starts_with(' ');
            dialect.trim_spaces = row.cells.len() > 1 && row.cells.windows(2).all(is_padded);
        }
        Self::new(dialect, head, start, SAMPLE_ROWS)
    }

    /// The row that has most of the columns' names, if no data comes before it.
    fn find_header(&self, columns: &[ColumnHint]) -> Option<(usize, Matches)> {
        let mut best: Option<(usize, Matches)> = None;
        for (index, row) in self.rows.iter().enumerate() {
            let matches = Matches::new(columns, &row.cells);
            let (found, is_data) = (matches.count(), looks_like_data(columns, &row.cells));
            if found == columns.len() {
                return Some((index, matches));
            }
            // In a table of text, one word that happens to be a column's name proves nothing.
            let has_digits = columns.iter().any(|column| column.has_digits);
            let is_plausible = match has_digits {
                true => {
                    !is_data
                        && !is_readable(columns, &row.cells)
                        && !row.cells.iter().any(|cell| is_numeric(cell))
                }
                false => found * 2 > columns.len() && found > 1,
            };
            // To any delimiter but the comma, `type,,` is one cell that is much like the name `type`.
            let is_unsplit = matches!(&row.cells[..], [cell] if cell.contains(',') || holds_delimiter(cell));
            if is_plausible && !is_unsplit && found > best.as_ref().map_or(0, |(_, best)| best.count()) {
                best = Some((index, matches));
            }
            if is_data {
                break;
            }
        }
        best
    }

    pub(super) fn data_rows(&self, columns: &[ColumnHint]) -> usize {
        let is_split_wrongly = |row: &Row| {
            columns.iter().zip(&row.cells).any(|(column, cell)| column.has_digits && holds_delimiter(cell))
        };
        self.rows.iter().filter(|row| looks_like_data(columns, &row.cells) && !is_split_wrongly(row)).count()
    }

    fn line(&self, head: &[u8], row: usize) -> usize {
        memchr::memchr_iter(b'\n', &head[..self.rows[row].start]).count() + 1
    }
}

pub(crate) fn detect(
    format: &ReadFormat,
    options: &CsvOptions,
    columns: &[ColumnHint],
    head: &[u8],
    at_end: bool,
) -> Result<Option<Detected>> {
    let (mut start, delimiter) = skip_preface(options, head);
    let whole = if at_end {
        head.len()
    } else {
        options.dialect(delimiter.unwrap_or(b',')).whole_records_len(&head[start..]) + start
    };
    let head = &head[..whole];
    let samples =
        delimiters(delimiter).into_iter().map(|delimiter| Sample::of_file(options, delimiter, head, start));
    let Some((sample, header)) = best_sample(samples, options, columns) else { return Ok(None) };
    if sample.rows.is_empty() && !at_end {
        return Ok(None);
    }

    let mut detector = Detector { format, options, columns, head, sample, notices: Vec::new() };
    let mut layout = positional_layout(format, options, columns, detector.sample.dialect);
    let header_row = detector.read_header(header, &mut layout)?;
    let Detector { sample, mut notices, .. } = detector;
    if delimiter.is_none() {
        notices.extend(delimiter_notice(format, layout.dialect.delimiter));
    }
    if layout.dialect.trim_spaces && options.trim_spaces.is_none() {
        let key = format.keys.of("trim-spaces");
        notices
            .push(format!("spaces around fields are dropped, as around the header's; '{key}' settles this"));
    }
    if let Some(row) = header_row.map(|row| &sample.rows[row]) {
        start = (row.end + 1).min(head.len());
        layout.names.clone_from(&row.cells);
        layout.skips_empty_rows |= row.cells.len() > 1;
        if row.cells.len() > 1 {
            layout.header = head[row.start..row.end].to_vec();
        }
    }
    if layout.decimal_mark == DecimalMark::Unknown {
        let typed = || columns.iter().zip(&layout.cell_of_column).filter(|(column, _)| column.has_digits);
        let data = &sample.rows[header_row.map_or(0, |row| row + 1)..];
        let numbers = data.iter().flat_map(|row| typed().filter_map(|(_, cell)| row.cells.get(*cell)));
        layout.decimal_mark = DecimalMark::guess(numbers.map(String::as_str));
        if matches!(layout.decimal_mark, DecimalMark::Point | DecimalMark::Comma) {
            let example = if layout.decimal_mark == DecimalMark::Point { "1,234.5" } else { "1.234,5" };
            notices.push(format!(
                "numbers are taken to be written as {example}; '{}' settles this",
                format.keys.of("decimal-separator")
            ));
        }
    }
    Ok(Some(Detected { layout: Layout::Csv(layout), preamble_bytes: start, notices }))
}

/// Passes over the lines that are never records. Gives where they end, and the delimiter if it is settled.
pub(super) fn skip_preface(options: &CsvOptions, head: &[u8]) -> (usize, Option<u8>) {
    let mut start = (0..options.skip_lines.min(head.len())).fold(0, |at, _| next_line(head, at));
    let mut delimiter = options.delimiter;
    // Excel names the delimiter on a line of its own.
    if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = head[start..] {
        (delimiter, start) = (delimiter.or(Some(named)), start + 6);
    }
    (start, delimiter)
}

/// Where the next line starts. A line ends with LF, CRLF or CR alone.
fn next_line(text: &[u8], at: usize) -> usize {
    let end = find_line_break(text, at);
    (end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 }).min(text.len())
}

pub(super) fn delimiters(settled: Option<u8>) -> Vec<u8> {
    settled.map_or_else(|| DELIMITERS.map(|(delimiter, _)| delimiter).to_vec(), |delimiter| vec![delimiter])
}

type FoundHeader = Option<(usize, Matches)>;

/// The first delimiter that finds the most column names, or else the most rows that fit the table.
fn best_sample(
    samples: impl Iterator<Item = Sample>,
    options: &CsvOptions,
    columns: &[ColumnHint],
) -> Option<(Sample, FoundHeader)> {
    let mut best: Option<(_, Sample, FoundHeader)> = None;
    // What the preferred delimiter reads as data is never taken for a title.
    let mut first_data = None;
    for mut sample in samples {
        let first_data = *first_data.get_or_insert_with(|| {
            sample
                .rows
                .iter()
                .find(|row| looks_like_data(columns, &row.cells))
                .map_or(usize::MAX, |row| row.start)
        });
        let by_name = matches!(options.header, None | Some(Header::Present));
        let header = if by_name { sample.find_header(columns) } else { None };
        let header = header.filter(|(row, _)| sample.rows[*row].start <= first_data);
        if header.is_none() {
            // Without a header to go by, spaces are data, as they are to Flink.
            sample.dialect = options.dialect(sample.dialect.delimiter);
        }
        let score = (header.as_ref().map_or(0, |(_, matches)| matches.count()), sample.data_rows(columns));
        let is_certain = score.0 == columns.len() || (columns.len() > 1 && score.1 == sample.rows.len());
        if best.as_ref().is_none_or(|(best, ..)| score > *best) {
            best = Some((score, sample, header));
        }
        if is_certain {
            break;
        }
    }
    best.map(|(_, sample, header)| (sample, header))
}

struct Detector<'a> {
    format: &'a ReadFormat,
    options: &'a CsvOptions,
    columns: &'a [ColumnHint],
    head: &'a [u8],
    sample: Sample,
    notices: Vec<String>,
}

impl Detector<'_> {
    /// Finds the header's row, if there is one, and maps the columns to its cells.
    fn read_header(&mut self, found: FoundHeader, layout: &mut CsvLayout) -> Result<Option<usize>> {
        let (columns, key) = (self.columns, self.format.keys.of("header"));
        let Some(first) = self.sample.rows.first() else { return Ok(None) };
        let (index, matches) = match (self.options.header, found) {
            (Some(Header::Absent), _) => return Ok(None),
            (Some(Header::Ignored), _) => return Ok(Some(0)),
            (_, Some(found)) => found,
            (None, None) if !looks_like_names(columns, &first.cells) => return Ok(None),
            (_, None) => (0, Matches::new(columns, &first.cells)),
        };
        let (row, line) = (&self.sample.rows[index], self.sample.line(self.head, index));
        let text = &self.head[row.start..row.end];
        // Flink's users skip a header by ignoring parse errors, and match columns by position.
        let may_be_renamed =
            self.options.header.is_none() && (matches.count() > 0 || self.format.ignore_parse_errors);
        match matches.resolve(columns, &row.cells) {
            Ok(cells) => (layout.cell_of_column, layout.cell_count) = (cells, row.cells.len()),
            Err(_) if std::str::from_utf8(text).is_err() => {
                bail!(Data, "line {line}: {}", self.format.encoding_problem())
            }
            Err(problem) if may_be_renamed && matches.agrees_with_positions(row.cells.len()) => {
                self.notices
                    .push(format!("{problem}, so columns are matched by position; '{key}' settles this"));
            }
            // One word that is a column's name is likelier a bad record, which the user expects.
            Err(problem)
                if may_be_renamed
                    && self.format.ignore_parse_errors
                    && matches.count() == 1
                    && row.cells.len() == columns.len() =>
            {
                self.notices
                    .push(format!("line {line} is read as a record, since {problem}; '{key}' settles this"));
                return Ok(None);
            }
            Err(problem) => bail!(
                Data,
                "line {line}, column 1: {problem}\n  the line: {}\n  name the columns as the header does, or set '{key}' to \
                 'ignore' to match them by position, or to 'false' if the line is data",
                Excerpt(text)
            ),
        }
        // A delimiter at the end of the header need not be at the end of each record.
        if row.cells.last().is_some_and(String::is_empty)
            && !layout.cell_of_column.contains(&(row.cells.len() - 1))
        {
            layout.cell_count = row.cells.len() - 1;
        }
        if index > 0 {
            self.notices
                .push(format!("the header is on line {line}, and what is above it is skipped as a title"));
        }
        Ok(Some(index))
    }
}

pub(super) fn positional_layout(
    format: &ReadFormat,
    options: &CsvOptions,
    columns: &[ColumnHint],
    dialect: Dialect,
) -> CsvLayout {
    // Where Flink reads a row of empty fields as a record, it stays one.
    let flink_reads_empty_rows = format.ignore_parse_errors
        || options.null_literal.as_deref() == Some("")
        || !columns.iter().any(|column| column.has_digits);
    CsvLayout {
        dialect,
        cell_of_column: (0..columns.len()).collect(),
        decimal_mark: format.values.decimal_mark,
        cell_count: columns.len(),
        names: Vec::new(),
        header: Vec::new(),
        skips_empty_rows: !flink_reads_empty_rows,
    }
}

pub(super) fn delimiter_notice(format: &ReadFormat, delimiter: u8) -> Option<String> {
    let (_, name) = DELIMITERS[1..].iter().find(|(candidate, _)| *candidate == delimiter)?;
    Some(format!(
        "fields are taken to be separated by {name}; '{}' settles this",
        format.keys.of("field-delimiter")
    ))
}
