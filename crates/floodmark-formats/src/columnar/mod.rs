//! Decodes records straight into Arrow columns, in one pass that the schema leads.

mod column;
mod convert;
mod csv;
mod debezium;
mod json;
mod json_block;
mod keys;
mod raw;
mod spec;

use std::ops::Range;

use arrow::array::ArrayRef;
use column::Column;
use convert::Conversion;
pub use debezium::Change;
use debezium::Debezium;
use floodmark_expr::{DataType, Field, TimeZone};
use floodmark_runtime::{Result, bail};
use json_block::JsonBlock;
use spec::{Kind, Spec};

use crate::csv::{CsvBlock, CsvRecord};
use crate::fault::{Fault, Parsed};
use crate::format::Syntax;
use crate::json::{JsonOptions, Scanner};
use crate::records::{RowBuilder, read_all};
use crate::simd::Lanes;
use crate::{ColumnHint, Decoded, Decoder, Input, ReadFormat};

/// Decoded rows: one array for each projected column.
#[derive(Debug, Clone)]
pub struct Columns {
    pub arrays: Vec<ArrayRef>,
    pub len: usize,
    /// What each row does, in a format that has changes.
    pub kinds: Option<Vec<Change>>,
}

/// Decodes into Arrow. Columns that are not projected are checked for syntax, but not converted.
pub struct ArrowDecoder {
    format: ReadFormat,
    hints: Vec<ColumnHint>,
    projection: Vec<usize>,
    /// A ROW of the projected columns, or of the change event around them.
    record: Spec,
    debezium: Option<Debezium>,
    zone: TimeZone,
}

impl ArrowDecoder {
    /// A decoder of the columns `projection`, which names each of `fields` at most once.
    pub fn new(format: ReadFormat, fields: &[Field], projection: &[usize]) -> Result<Self> {
        Self::with_metadata(format, fields, projection, &[])
    }

    /// As [`Self::new`], with more columns at the end for these keys of [`Self::metadata_type`].
    pub fn with_metadata(
        mut format: ReadFormat,
        fields: &[Field],
        projection: &[usize],
        keys: &[&str],
    ) -> Result<Self> {
        check_types(&format, fields)?;
        format.is_binary = matches!(format.syntax, Syntax::Raw { .. }) && !fields[0].data_type.is_string();
        let row = DataType::row(projection.iter().map(|&index| fields[index].clone()));
        let debezium = match &format.syntax {
            Syntax::Json(JsonOptions { envelope: Some(envelope), .. }) => {
                Some(Debezium::new(*envelope, keys)?)
            }
            _ if keys.is_empty() => None,
            _ => bail!(Unsupported, "the format has no metadata '{}'", keys[0]),
        };
        let record =
            Spec::new("", "", &debezium.as_ref().map_or(row.clone(), |debezium| debezium.event_type(&row)));
        let hint = |Field { name, data_type }: &Field| ColumnHint {
            has_digits: data_type.is_numeric() || data_type.is_temporal(),
            ..ColumnHint::named(name.clone())
        };
        let hints = fields.iter().map(hint).collect();
        Ok(Self { format, hints, projection: projection.to_vec(), record, debezium, zone: TimeZone::UTC })
    }

    /// The type of one of the format's metadata keys, such as Debezium's `source.timestamp`.
    pub fn metadata_type(format: &ReadFormat, key: &str) -> Option<DataType> {
        debezium::metadata_type(key).filter(|_| format.has_changes())
    }

    /// Sets the zone of a TIMESTAMP_LTZ that has no offset, and of a TIMESTAMP that has one.
    #[must_use]
    pub fn in_zone(mut self, zone: TimeZone) -> Self {
        self.zone = zone;
        self
    }

    /// Makes a value that cannot be read NULL in these columns, and its record none the worse for it.
    #[must_use]
    pub fn tolerating(mut self, names: &[&str]) -> Self {
        let rows = match &self.debezium {
            Some(debezium) => debezium.rows_of(&mut self.record),
            None => std::slice::from_mut(&mut self.record),
        };
        let columns = rows.iter_mut().flat_map(|row| &mut row.children);
        columns.filter(|column| names.contains(&column.name.as_str())).for_each(Spec::tolerate);
        self
    }
}

/// Refuses the types that a format cannot hold.
pub(crate) fn check_types(format: &ReadFormat, fields: &[Field]) -> Result<()> {
    match format.syntax {
        Syntax::Json(_) => Ok(()),
        Syntax::Csv(_) => fields.iter().try_for_each(csv::check_type),
        Syntax::Raw { .. } => raw::check_fields(fields),
    }
}

impl Decoder for ArrowDecoder {
    type Batch = Columns;

    fn format(&self) -> &ReadFormat {
        &self.format
    }

    fn columns(&self) -> &[ColumnHint] {
        &self.hints
    }

    fn decode(&self, input: Input<'_>) -> Decoded<Columns> {
        let conversion = Conversion::new(&self.format, self.zone);
        let record = Column::new(&self.record, input.expected_rows(), &conversion);
        let has_rules = self.debezium.is_some() || self.record.has_not_null_field();
        let builder =
            ArrowBuilder { decoder: self, record, conversion, has_rules, block: JsonBlock::default() };
        let mut decoded = read_all(&self.format, &self.hints, input, builder);
        decoded.batch.record.report_guesses(&self.format.keys, &mut decoded.notices);
        let decoded = decoded.map(|builder| builder.record);
        match &self.debezium {
            Some(debezium) => debezium.to_changes(decoded),
            None => decoded.map(|record| Columns {
                len: record.len(),
                arrays: record.finish_children(),
                kinds: None,
            }),
        }
    }
}

struct ArrowBuilder<'a> {
    decoder: &'a ArrowDecoder,
    record: Column<'a>,
    conversion: Conversion<'a>,
    /// Whether a record of well-formed values can still be wrong.
    has_rules: bool,
    block: JsonBlock,
}

impl ArrowBuilder<'_> {
    #[inline(always)]
    fn end_record(&mut self, start: usize) -> Parsed<()> {
        self.record.push(0);
        if self.has_rules { self.check_rules(start) } else { Ok(()) }
    }

    fn check_rules(&self, start: usize) -> Parsed<()> {
        match &self.decoder.debezium {
            Some(debezium) => debezium.check(&self.record, &self.decoder.format.keys, start),
            None => self.record.check_not_null(start),
        }
    }
}

/// Adds rows a column at a time. `read` gives how many of the records it could add to one column, and
/// the result is the records that all columns have.
#[inline(always)]
fn read_columns<'a>(
    row: &mut Column<'a>,
    mut records: Range<usize>,
    mut read: impl FnMut(usize, &mut Column<'a>, Range<usize>) -> usize,
) -> Range<usize> {
    for (index, column) in row.children.iter_mut().enumerate() {
        records.end = records.start + read(index, column, records.clone());
    }
    row.end_rows(records.len());
    row.truncate(row.len());
    records
}

impl RowBuilder for ArrowBuilder<'_> {
    /// A block would scan a nested JSON value twice.
    fn reads_blocks(&self) -> bool {
        self.record.children.iter().all(|column| column.children.is_empty())
    }

    #[inline(always)]
    fn json_block<L: Lanes>(&mut self, scanner: &Scanner<'_, L>, at: usize) -> &[u32] {
        self.block.read(scanner, at, &mut self.record, &mut self.conversion)
    }

    #[inline(always)]
    fn csv_block(&mut self, block: &CsvBlock<'_>, first: usize) -> usize {
        let records = read_columns(
            &mut self.record,
            first..block.len,
            #[inline(always)]
            |index, column, records| {
                let cell = block.layout.cell_of_column[self.decoder.projection[index]];
                csv::read_cells(block, records, cell, column, &mut self.conversion)
            },
        );
        records.end
    }

    #[inline(always)]
    fn json<L: Lanes>(&mut self, scanner: &Scanner<'_, L>, at: usize) -> Parsed<usize> {
        let end = json::read_members(scanner, at, &mut self.record, &mut self.conversion, 1)?;
        self.end_record(at)?;
        Ok(end)
    }

    #[inline(always)]
    fn csv(&mut self, record: &CsvRecord<'_>) -> Parsed<()> {
        for (column, declared) in self.record.children.iter_mut().zip(&self.decoder.projection) {
            csv::read_cell(record, record.layout.cell_of_column[*declared], column, &mut self.conversion)?;
        }
        self.end_record(record.start)
    }

    fn raw(&mut self, value: &[u8]) -> Parsed<()> {
        if let [column] = &mut self.record.children[..] {
            raw::read_value(value, column, &self.decoder.format)?;
        }
        self.end_record(0)
    }

    #[inline(always)]
    fn take_tolerated(&mut self) -> Option<Box<Fault>> {
        self.conversion.tolerated.take()
    }

    fn truncate(&mut self, rows: usize) {
        self.record.truncate(rows);
    }
}
