//! CSV cells into columns.

use std::ops::Range;

use floodmark_expr::{Field, TypeKind};
use floodmark_runtime::{Result, bail};

use super::convert::Conversion;
use super::{Column, Kind};
use crate::csv::{CsvBlock, CsvRecord};
use crate::fault::Parsed;
use crate::format::Syntax;
use crate::values::{DecimalMark, Problem};

/// As in Flink, a cell may hold an ARRAY or ROW of simple values, and nothing deeper.
pub(super) fn check_type(Field { name, data_type }: &Field) -> Result<()> {
    let fits = match &data_type.kind {
        TypeKind::Array(element) => !element.is_nested(),
        TypeKind::Row(fields) => !fields.iter().any(|field| field.data_type.is_nested()),
        _ => !data_type.is_nested(),
    };
    if !fits {
        bail!(Unsupported, "the format 'csv' cannot hold the column `{name}` {}; use 'json'", data_type.kind);
    }
    Ok(())
}

#[inline(always)]
pub(super) fn read_cell(
    record: &CsvRecord<'_>,
    index: usize,
    column: &mut Column<'_>,
    conversion: &mut Conversion<'_>,
) -> Parsed<()> {
    let Some(&cell) = record.cells.get(index) else {
        column.push_null();
        return Ok(());
    };
    let is_null = conversion.null_literal().is_some_and(|null| null.as_bytes() == cell.raw(record.text));
    if !is_null && !cell.has_escapes && column.push_quickly(record.text, cell.start, cell.end) {
        return Ok(());
    }
    let mut scratch = std::mem::take(&mut conversion.scratch);
    let text = record.layout.dialect.value(record.text, cell, &mut scratch);
    let result = push(text, cell.start, record.layout.decimal_mark, column, conversion);
    conversion.scratch = scratch;
    result
}

/// Adds one cell of each of these records to a column, and gives how many it could.
#[inline(always)]
pub(super) fn read_cells(
    block: &CsvBlock<'_>,
    records: Range<usize>,
    index: usize,
    column: &mut Column<'_>,
    conversion: &mut Conversion<'_>,
) -> usize {
    let (text, null) = (block.text, conversion.null_literal().map(str::as_bytes));
    let mut next = records.start;
    loop {
        let cells = block.cells(next..records.end, index);
        next += match null {
            None => column.extend_quickly(text, cells),
            Some(null) => {
                column.extend_quickly(text, cells.take_while(|(start, end)| *null != text[*start..*end]))
            }
        };
        let Some((start, end)) = block.cells(next..records.end, index).next() else { break };
        if push(&text[start..end], start, block.layout.decimal_mark, column, conversion).is_err()
            || !conversion.is_clean(column)
        {
            break;
        }
        next += 1;
    }
    next - records.start
}

fn push(
    text: &[u8],
    at: usize,
    mark: DecimalMark,
    column: &mut Column<'_>,
    conversion: &mut Conversion<'_>,
) -> Parsed<()> {
    // As in Flink, in an ARRAY the null literal stands for an element.
    let is_null =
        column.kind != Kind::Array && conversion.null_literal().is_some_and(|null| null.as_bytes() == text);
    if is_null || (column.kind == Kind::Row && text.is_empty()) {
        column.push_null();
        return Ok(());
    }
    let (Kind::Array | Kind::Row, Syntax::Csv(options)) = (column.kind, &conversion.format.syntax) else {
        return conversion.push(column, text, mark, at);
    };
    let whole = String::from_utf8_lossy(text);
    let mut parts =
        whole.split(options.array_delimiter.as_str()).map(str::as_bytes).filter(|_| !text.is_empty());
    if column.kind == Kind::Array {
        parts.try_for_each(|part| push(part, at, mark, &mut column.children[0], conversion))?;
        column.end_row();
    } else if parts.clone().count() == column.children.len() {
        parts
            .zip(&mut column.children)
            .try_for_each(|(part, field)| push(part, at, mark, field, conversion))?;
        column.push(0);
    } else {
        return conversion.refuse(column, text, Problem::IsNot("one value for each field"), at);
    }
    Ok(())
}
