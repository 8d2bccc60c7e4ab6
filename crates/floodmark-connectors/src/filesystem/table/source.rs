//! The `filesystem` connector as a source.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use floodmark_base::options::Options;
use floodmark_base::{Result, bail, error, io_error};
use floodmark_expr::{DataType, Expr, SessionContext, Value};
use floodmark_formats::{Decoding, format_named};
use floodmark_planner::plan::{ColumnSource, Table};
use floodmark_runtime::Source;
use floodmark_state::store::is_in_object_store;
use regex::Regex;

use super::bulk_file::{BulkFile, BulkTable};
use super::{MONITOR_INTERVAL, partition_path, table_path};
use crate::filesystem::objects::ObjectSource;
use crate::table::decoding::{RowsDecoder, ScanColumns};
use crate::table::{ScanRequest, TableContext};
use crate::{FileSource, FileToRead, read_text};

const METADATA_KEYS: [&str; 4] = ["file.path", "file.name", "file.size", "file.modification-time"];

pub(super) fn source(context: TableContext<'_>, scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
    let TableContext { table, options, session, .. } = context;
    let path = table_path(options.required("path")?)?.to_owned();
    let is_remote = is_in_object_store(&path);
    let interval = options.duration(MONITOR_INTERVAL)?;
    if interval.is_some_and(|interval| interval.is_zero()) {
        bail!(Invalid, "the option '{MONITOR_INTERVAL}' must be above zero");
    }
    let null_name =
        options.get("partition.default-name").unwrap_or(partition_path::DEFAULT_NULL_NAME).to_owned();
    let constants = FileConstants { table: table.clone(), null_name, session: session.clone() };

    let format = format_named(options.required("format")?)?;
    let columns = ScanColumns::new(context, &scan.columns, format, &METADATA_KEYS)?;
    let source = match columns.decoding(format, context, scan, true)? {
        Decoding::Bulk(decoder) => {
            let bulk = Arc::new(BulkTable { name: path.clone(), decoder, columns });
            FileSource::with_reader(path, move |context, file| {
                if Path::new(file.path).metadata().is_ok_and(|found| !found.is_file()) {
                    bail!(
                        Unsupported,
                        "the format '{}' cannot be read from a pipe or a device; save it to a file",
                        format.name()
                    );
                }
                let constants = constants.of_file(&file, &bulk.columns.constants)?;
                Ok(Box::new(BulkFile::new(context, Arc::clone(&bulk), &file, constants)?))
            })
        }
        Decoding::Records(decoder) => {
            let decoder = RowsDecoder::new(decoder, columns);
            FileSource::with_reader(path.clone(), move |context, file| {
                let mut decoder = decoder.clone();
                decoder.constants = constants.of_file(&file, &decoder.columns.constants)?;
                read_text(context, &path, file, Arc::new(decoder))
            })
        }
    };
    let mut source = source.monitor(interval);
    // A table that ends is in that order anyway.
    source.is_one_log = scan.is_one_log && interval.is_some();
    let source = match path_pattern("source.path.regex-pattern", options)? {
        Some(pattern) => source.filter(move |file| is_matched(file, &pattern)),
        None => source,
    };
    Ok(if is_remote { Arc::new(ObjectSource::new(source)) } else { Arc::new(source) })
}

pub(super) fn check_pattern(key: &str, options: &Options) -> Result<()> {
    path_pattern(key, options).map(drop)
}

fn path_pattern(key: &str, options: &Options) -> Result<Option<Regex>> {
    let whole_path =
        |pattern: &str| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).ok();
    options.parsed(key, "a regular expression", whole_path)
}

/// As in Flink, a file is read if the pattern matches its absolute path, or that of a folder that it is in.
fn is_matched(file: &Path, pattern: &Regex) -> bool {
    absolute(file).is_ok_and(|file| file.ancestors().any(|path| pattern.is_match(&path.to_string_lossy())))
}

fn absolute(file: &Path) -> std::io::Result<PathBuf> {
    if is_in_object_store(&file.to_string_lossy()) { Ok(file.to_owned()) } else { std::path::absolute(file) }
}

/// Works out the columns that are the same throughout a file.
struct FileConstants {
    table: Table,
    /// The folder name that stands for NULL.
    null_name: String,
    session: SessionContext,
}

impl FileConstants {
    fn of_file(&self, file: &FileToRead<'_>, columns: &[usize]) -> Result<Vec<Value>> {
        let value = |index: &usize| {
            let (column, source) = (&self.table.columns[*index].column, &self.table.columns[*index].source);
            let value = match source {
                ColumnSource::Metadata { key, .. } => file_metadata(file, key)?
                    .cast(&column.data_type)
                    .and_then(|cast| cast.evaluate_constant(&self.session)),
                _ => match self.partition_value(file.path, &column.name)? {
                    Some(spelled) => partition_path::read_value(&spelled, &column.data_type, &self.session),
                    None => Ok(Value::Null),
                },
            };
            value.map_err(|error| error.at(format_args!("the column `{}`", column.name)))
        };
        columns.iter().map(value).collect()
    }

    /// As its folder spells it, unless it is NULL.
    fn partition_value(&self, path: &str, column: &str) -> Result<Option<String>> {
        let text = partition_path::value_of(Path::new(path), column).ok_or_else(|| {
            error!(
                Data,
                "the table is partitioned by `{column}`, but the file is in no folder '{column}=...'"
            )
        })?;
        let is_null = text == self.null_name || text == partition_path::HIVE_NULL_NAME;
        Ok((!is_null).then_some(text))
    }
}

fn file_metadata(file: &FileToRead<'_>, key: &str) -> Result<Expr> {
    let (path, object) = (Path::new(file.path), file.remote.as_ref().map(|remote| &remote.object));
    let text = |text: &std::ffi::OsStr| Expr::literal((*text.to_string_lossy()).into(), DataType::STRING);
    let size = |bytes: u64| Expr::literal(Value::Int(bytes as i64), DataType::BIGINT);
    let time = |millis: i64| Expr::literal(Value::Int(millis), DataType::timestamp_ltz(3));
    let cannot_open = |cause| io_error("cannot open", cause);
    Ok(match (key, object) {
        ("file.path", _) => text(absolute(path).map_err(cannot_open)?.as_os_str()),
        ("file.name", _) => text(path.file_name().unwrap_or_default()),
        ("file.size", Some(object)) => size(object.size_bytes),
        ("file.size", None) => size(path.metadata().map_err(cannot_open)?.len()),
        (_, Some(object)) => time(object.modified_ms),
        (_, None) => {
            let modified = path.metadata().and_then(|found| found.modified()).map_err(cannot_open)?;
            time(modified.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
        }
    })
}
