//! Writes JSON.

use floodmark_expr::text::write_json_string;

use super::cells::{Cells, Values, entries};

pub(super) fn write_object(fields: &[Cells], row: usize, out: &mut Vec<u8>) {
    let written = fields.iter().filter(|field| !(field.style.omits_null_fields && field.is_null(row)));
    write_all(*b"{}", written, out, |field, out| {
        out.extend_from_slice(&field.key);
        write_value(field, row, out);
    });
}

pub(super) fn write_value(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    match &cells.values {
        _ if cells.is_null(row) => out.extend_from_slice(b"null"),
        Values::Text(values) => write_json_string(out, values.value(row).as_bytes()),
        Values::Row(fields) => write_object(fields, row, out),
        Values::Array { offsets, elements } => {
            write_all(*b"[]", entries(offsets, row), out, |entry, out| write_value(elements, entry, out));
        }
        Values::Map { offsets, keys, values } => {
            write_all(*b"{}", entries(offsets, row), out, |entry, out| {
                let start = out.len();
                write_value(keys, entry, out);
                if out[start] != b'"' {
                    let key = out.split_off(start);
                    write_json_string(out, &key);
                }
                out.push(b':');
                write_value(values, entry, out);
            })
        }
        _ if cells.is_bare(row) => cells.write_text(row, out),
        _ => {
            out.push(b'"');
            cells.write_text(row, out);
            out.push(b'"');
        }
    }
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}
