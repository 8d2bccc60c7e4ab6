//! Writing with the connector `filesystem`.

use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use floodmark_base::options::Options;
use floodmark_base::{Result, bail};
use floodmark_expr::{Field, Rows, Value, arrow_error};
use floodmark_formats::{EncodeRequest, Encoder, Encoding, FormatOptions, format_named};
use floodmark_planner::plan::ColumnSource;
use floodmark_runtime::Sink;
use foldhash::{HashMap, HashMapExt};

use super::bulk_output::BulkOutput;
use super::local_path;
use super::partition_path::{self, DEFAULT_NULL_NAME};
use crate::filesystem::sink::{FileEncoder, FileFormat, FileSink, RollingPolicy, push_escaped};
use crate::table::TableContext;

pub(super) fn sink(TableContext { table, options, session, .. }: TableContext<'_>) -> Result<Arc<dyn Sink>> {
    let folder = local_path(options.required("path")?)?;
    let (mut content, mut partition_columns) = (Vec::new(), Vec::new());
    for (place, (index, written)) in table.written_columns().enumerate() {
        if written.source != ColumnSource::Physical {
            bail!(Invalid, "a file's metadata cannot be written: declare {} as VIRTUAL", written.column.name);
        }
        let field = Field::new(&written.column.name, written.column.data_type.clone());
        match table.partitioned_by.iter().position(|column| *column == index) {
            Some(depth) => partition_columns.push((depth, (place, field))),
            None => content.push((place, field)),
        }
    }
    partition_columns.sort_by_key(|(depth, _)| *depth);
    let (columns, fields): (Vec<_>, Vec<_>) = content.into_iter().unzip();
    if columns.is_empty() {
        bail!(Invalid, "every column is in PARTITIONED BY, which leaves nothing to write");
    }

    let format = format_named(options.required("format")?)?;
    let request = EncodeRequest { fields: &fields, time_zone: session.time_zone };
    let format = TableFiles {
        encoding: format.encoder(FormatOptions { prefix: "", table: options }, &request)?,
        extension: format.extension(),
        columns,
        partition_columns: partition_columns.into_iter().map(|(_, column)| column).collect(),
        null_partition: options.get("partition.default-name").unwrap_or(DEFAULT_NULL_NAME).to_owned(),
    };
    Ok(Arc::new(FileSink::new(folder, format, rolling_policy(options)?).success_file(success_file(options)?)))
}

fn rolling_policy(options: &Options) -> Result<RollingPolicy> {
    let file_size_bytes = options.size_bytes("sink.rolling-policy.file-size")?;
    Ok(RollingPolicy {
        file_size_bytes: file_size_bytes.unwrap_or(RollingPolicy::default().file_size_bytes),
        rollover: options.duration("sink.rolling-policy.rollover-interval")?,
        inactivity: options.duration("sink.rolling-policy.inactivity-interval")?,
    })
}

pub(super) fn refuse_compaction(key: &str, options: &Options) -> Result<()> {
    if options.flag(key)? == Some(true) {
        bail!(
            Unsupported,
            "'auto-compaction' is not supported; for larger files, set 'sink.rolling-policy.rollover-interval'"
        );
    }
    Ok(())
}

pub(super) fn refuse_commit_delay(key: &str, options: &Options) -> Result<()> {
    if options.duration(key)?.is_some_and(|delay| !delay.is_zero()) {
        bail!(Unsupported, "'{key}' is not supported: a partition is committed with its files");
    }
    Ok(())
}

fn success_file(options: &Options) -> Result<Option<String>> {
    let name = options.get("sink.partition-commit.success-file.name").unwrap_or("_SUCCESS");
    Ok(options
        .choice("sink.partition-commit.policy.kind", &[("success-file", ())])?
        .map(|()| name.to_owned()))
}

struct TableFiles {
    encoding: Encoding,
    extension: &'static str,
    /// The columns that are in the files, and those that name the folders, as indexes among the written ones.
    columns: Vec<usize>,
    partition_columns: Vec<(usize, Field)>,
    null_partition: String,
}

impl TableFiles {
    /// `day=2024-03-01/city=Oslo`.
    fn folder_of(&self, rows: &Rows, row: usize) -> String {
        let (mut folder, mut shown) = (String::new(), String::new());
        for (column, field) in &self.partition_columns {
            shown.clear();
            partition_path::write_value(
                &mut shown,
                &Value::from_array(rows.column(*column), row),
                &field.data_type,
            );
            push_escaped(&mut folder, &field.name);
            folder.push('=');
            push_escaped(&mut folder, if shown.is_empty() { &self.null_partition } else { &shown });
            folder.push('/');
        }
        folder
    }
}

impl FileFormat for TableFiles {
    type Batch = Rows;

    fn extension(&self) -> &str {
        self.extension
    }

    fn is_row_by_row(&self) -> bool {
        matches!(self.encoding, Encoding::Records(_))
    }

    fn partition(&self, rows: &Rows) -> Result<Vec<(String, Vec<u32>)>> {
        if self.partition_columns.is_empty() {
            return Ok(vec![(String::new(), (0..rows.len() as u32).collect())]);
        }
        let columns: Vec<_> =
            self.partition_columns.iter().map(|(column, _)| rows.column(*column).clone()).collect();
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let keys = RowConverter::new(fields)
            .and_then(|converter| converter.convert_columns(&columns))
            .map_err(arrow_error)?;
        let (mut places, mut folders, mut place) = (HashMap::new(), Vec::new(), 0);
        for row in 0..rows.len() {
            // Neighbouring rows mostly go to the same folder.
            if row == 0 || keys.row(row) != keys.row(row - 1) {
                place = *places.entry(keys.row(row)).or_insert_with(|| {
                    folders.push((self.folder_of(rows, row), Vec::new()));
                    folders.len() - 1
                });
            }
            folders[place].1.push(row as u32);
        }
        Ok(folders)
    }

    fn encoder(&self) -> Result<Box<dyn FileEncoder<Rows>>> {
        let columns = self.columns.clone();
        Ok(match &self.encoding {
            Encoding::Records(encoder) => {
                Box::new(LineFile { header: encoder.header(), encoder: Arc::clone(encoder), columns })
            }
            Encoding::Bulk(encoder) => Box::new(BulkOutput::new(encoder.as_ref(), columns)?),
        })
    }
}

struct LineFile {
    encoder: Arc<dyn Encoder>,
    columns: Vec<usize>,
    /// Until it is written.
    header: Option<Vec<u8>>,
}

impl FileEncoder<Rows> for LineFile {
    fn encode(&mut self, batch: &Rows, rows: &[u32], out: &mut Vec<u8>, full_at: usize) -> Result<usize> {
        if let Some(header) = self.header.take() {
            out.extend(header.into_iter().chain([b'\n']));
        }
        let encoder = self.encoder.bind(&batch.select(&self.columns))?;
        let filling_row = rows.iter().position(|&row| {
            encoder.write_change(row as usize, batch.kind(row as usize).is_addition(), out);
            out.push(b'\n');
            out.len() >= full_at
        });
        Ok(filling_row.map_or(rows.len(), |index| index + 1))
    }
}
