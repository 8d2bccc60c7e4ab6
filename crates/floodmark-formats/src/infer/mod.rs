//! Works out a table's format and columns from a sample of its files, for `floodmark init`.

mod shape;

use std::fs::File;
use std::io::Read;

use floodmark_expr::{DataType, Field, TypeKind};
use floodmark_runtime::options::Options;
use floodmark_runtime::{Result, bail, io_error};
use shape::Shape;

use crate::csv::{CsvRecord, guess_names};
use crate::fault::Parsed;
use crate::format::Syntax;
use crate::json::Scanner;
use crate::records::{RowBuilder, read_all};
use crate::simd::Lanes;
use crate::values::ValueRules;
use crate::{ColumnHint, Input, ReadFormat, TextPosition, TextReader};

const HEAD_BYTES: usize = 64 << 10;

/// What a table over some files should declare.
#[derive(Debug)]
pub struct Inferred {
    pub format: &'static str,
    pub fields: Vec<Field>,
    /// What the user should look at, such as a column of dates that need a pattern.
    pub remarks: Vec<String>,
}

/// Looks at about `sample_bytes` of each of `files`. `options` settle what cannot be recognised.
pub fn infer(files: &[String], options: &Options, sample_bytes: usize) -> Result<Inferred> {
    let Some(first) = files.first() else { bail!(Io, "there is no file to look at") };
    let mut magic = Vec::new();
    open(first)
        .and_then(|file| file.take(4).read_to_end(&mut magic).map_err(|cause| io_error("cannot read", cause)))
        .map_err(|error| error.at(first))?;
    if magic == b"PAR1" {
        let (fields, remarks) =
            open(first).and_then(crate::parquet::declared_fields).map_err(|error| error.at(first))?;
        return Ok(Inferred { format: "parquet", fields, remarks });
    }
    let (name, mut surveyor) = Surveyor::for_file(first, options).map_err(|error| error.at(first))?;
    let mut record = Shape::default();
    for file in files {
        surveyor.sample(file, sample_bytes, &mut record).map_err(|error| error.at(file))?;
    }
    let (format, record) = match record.member("op").and(record.member("before")).and(record.member("after"))
    {
        Some(row) if name == "json" => ("debezium-json", row),
        _ => (name, &record),
    };
    let mut remarks = std::mem::take(&mut surveyor.remarks);
    let DataType { kind: TypeKind::Row(fields), .. } = record.data_type("", &surveyor.format, &mut remarks)
    else {
        bail!(Data, "{first}: it has no records to take the columns from")
    };
    Ok(Inferred { format, fields: fields.to_vec(), remarks })
}

fn open(path: &str) -> Result<File> {
    File::open(path).map_err(|cause| io_error("cannot open", cause))
}

/// Reads records as a table of text would, to see what they hold.
struct Surveyor {
    format: ReadFormat,
    columns: Vec<ColumnHint>,
    remarks: Vec<String>,
}

impl Surveyor {
    fn for_file(path: &str, options: &Options) -> Result<(&'static str, Self)> {
        let mut lines = ReadFormat::from_options("raw", "", &Options::default())?;
        let encoding = |name| crate::format::read_encoding(&format!("{name}.encoding"), options);
        lines.encoding = encoding("csv")?.or(encoding("json")?);
        let mut surveyor = Self { format: lines, columns: Vec::new(), remarks: Vec::new() };
        let head = surveyor.reader(path)?.into_head(HEAD_BYTES)?;
        let is_json = match head.trim_ascii_start() {
            [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'{' | b']', ..]),
            text => text.starts_with(b"{"),
        };
        let name = if is_json { "json" } else { "csv" };
        surveyor.format = ReadFormat::from_options(name, "", options)?;
        if let Syntax::Csv(csv) = &mut surveyor.format.syntax {
            if std::str::from_utf8(&head).is_err_and(|error| error.error_len().is_some()) {
                bail!(Data, "{}", surveyor.format.encoding_problem());
            }
            let (names, remark) = guess_names(csv, &head, head.len() < HEAD_BYTES);
            surveyor.remarks.extend(remark);
            surveyor.columns = names.into_iter().map(ColumnHint::named).collect();
        }
        Ok((name, surveyor))
    }

    fn reader(&self, path: &str) -> Result<TextReader> {
        TextReader::open(open(path)?, &self.format, &self.columns, TextPosition::default())
    }

    fn sample(&self, path: &str, bytes: usize, record: &mut Shape) -> Result<()> {
        let Some(chunk) = self.reader(path)?.next_chunk(bytes)? else {
            return Ok(());
        };
        let builder = Builder { columns: &self.columns, rules: &self.format.values, record };
        read_all(&self.format, &self.columns, Input::Chunk(&chunk), builder)
            .check(&self.format, |bad| chunk.locate(bad))
    }
}

struct Builder<'a> {
    columns: &'a [ColumnHint],
    rules: &'a ValueRules,
    record: &'a mut Shape,
}

impl RowBuilder for Builder<'_> {
    fn json<L: Lanes>(&mut self, scanner: &Scanner<'_, L>, at: usize) -> Parsed<usize> {
        self.record.add_json(scanner, at, 0, self.rules)
    }

    fn csv(&mut self, record: &CsvRecord<'_>) -> Parsed<()> {
        let mut scratch = Vec::new();
        for (index, (column, cell)) in self.columns.iter().zip(&record.layout.cell_of_column).enumerate() {
            let text = record
                .cells
                .get(*cell)
                .map(|cell| record.layout.dialect.value(record.text, *cell, &mut scratch));
            self.record.member_mut(index, &column.name).add_text(text.unwrap_or_default(), self.rules);
        }
        Ok(())
    }

    fn raw(&mut self, value: &[u8]) -> Parsed<()> {
        self.record.add_text(value, self.rules);
        Ok(())
    }

    /// What a bad record showed of its types does no harm.
    fn truncate(&mut self, _rows: usize) {}
}
