//! Converts the values that a block has found, a column at a time.

use std::ops::Range;

use super::objects::Objects;
use super::values::Span;
use crate::columnar::convert::Conversion;
use crate::columnar::{Column, Kind};
use crate::json::Scanner;
use crate::json::columns::read_any_value;
use crate::simd::Lanes;

/// Adds what these lines have for a field to its column, and gives for how many it could.
#[inline(never)]
pub(super) fn convert<L: Lanes>(
    scanner: &Scanner<'_, L>,
    objects: &Objects,
    field: usize,
    lines: Range<usize>,
    column: &mut Column<'_>,
    conversion: &mut Conversion<'_>,
) -> usize {
    let spans = &objects.spans[field][lines.clone()];
    let Some(nested) = &objects.nested[field] else {
        return scanner.lanes.enter(
            #[inline(always)]
            || convert_values(scanner, spans, column, conversion),
        );
    };
    let mut len = spans.iter().take_while(|span| span.is_entered() || span.is_absent_or_null()).count();
    for (field, column) in column.children.iter_mut().enumerate() {
        len = convert(scanner, nested, field, lines.start..lines.start + len, column, conversion);
    }
    for run in spans[..len].chunk_by(|a, b| a.is_entered() == b.is_entered()) {
        if run[0].is_entered() { column.end_rows(run.len()) } else { add_nulls(run, column) }
    }
    len
}

#[inline(always)]
fn add_nulls(run: &[Span], column: &mut Column<'_>) {
    column.end_nulls(run.len(), run.iter().any(|span| !span.is_absent()));
}

#[inline(always)]
fn convert_values<L: Lanes>(
    scanner: &Scanner<'_, L>,
    spans: &[Span],
    column: &mut Column<'_>,
    conversion: &mut Conversion<'_>,
) -> usize {
    let takes_nulls = column.spec.data_type.nullable && !conversion.format.fails_on_missing_field();
    let mut done = 0;
    loop {
        done += column.extend_quickly(scanner.text, spans[done..].iter().map_while(|span| span.plain()));
        let Some(span) = spans.get(done) else { return done };
        if span.is_absent_or_null() && takes_nulls {
            let len = spans[done..].iter().take_while(|span| span.is_absent_or_null()).count();
            add_nulls(&spans[done..done + len], column);
            done += len;
        } else if column.kind == Kind::Text && span.simple().is_some() {
            // Where one string has escapes, so have many, and which ones cannot be predicted.
            for (start, end) in spans[done..].iter().map_while(|span| span.simple()) {
                scanner.unescape_letters(start, end, &mut column.bytes);
                column.end_row();
                done += 1;
            }
        } else if !span.is_absent()
            && read_any_value(scanner, span.opening(scanner.text), column, conversion, 1).is_ok()
            && conversion.is_clean(column)
        {
            done += 1;
        } else {
            return done;
        }
    }
}
