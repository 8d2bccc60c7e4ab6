//! `floodmark init`: a first script for some files.

use std::fs::File;
use std::path::Path;

use arrow::array::ArrayRef;
use floodmark_connectors::list_files;
use floodmark_expr::{DataType, Field, Value};
use floodmark_formats::{
    ArrowDecoder, Decoder, Inferred, Input, ParquetReader, ReadFormat, TextPosition, TextReader, infer,
};
use floodmark_runtime::explain::advice::{interval_literal, round_up};
use floodmark_runtime::explain::{ShowCount, ShowText};
use floodmark_runtime::options::Options;
use floodmark_runtime::{Result, io_error};
use floodmark_time::EpochMillis;

const SAMPLED_FILES: usize = 16;
const SAMPLE_BYTES: usize = 16 << 20;
/// The delay keeps all but one record in this many.
const RECORDS_PER_LOST: usize = 1000;
const WINDOWS: [(i64, &str); 5] = [
    (86_400_000, "'1' DAY"),
    (3_600_000, "'1' HOUR"),
    (60_000, "'1' MINUTE"),
    (10_000, "'10' SECOND"),
    (1000, "'1' SECOND"),
];
const MIN_WINDOWS: i64 = 10;
/// Words in the name of a time at which something happened, and at which it was only recorded.
const EVENT_WORDS: [&str; 6] = ["event", "timestamp", "occurred", "detect", "measured", "created"];
const ARRIVAL_WORDS: [&str; 8] =
    ["receiv", "arriv", "ingest", "process", "updated", "modified", "birth", "expir"];

/// A script that declares the file, folder or glob `path` as a table, with these options, and queries it.
pub fn init(path: &str, table_options: &[(String, String)]) -> Result<String> {
    let mut files = list_files(Path::new(path))?;
    files.truncate(SAMPLED_FILES);
    let (options, bytes) =
        (Options::from_iter(table_options.iter().cloned()), SAMPLE_BYTES / files.len().max(1));
    let table = infer(&files, &options, bytes)
        .map_err(|error| if files.is_empty() { error.at(path) } else { error })?;
    let time =
        if table.format == "debezium-json" { None } else { event_time(&table, &files, &options, bytes)? };
    options.refuse_unread()?;

    let name = quote_identifier(&table_name(path));
    let mut lines: Vec<_> = table
        .fields
        .iter()
        .map(|field| format!("{} {}", quote_identifier(&field.name), field.data_type))
        .collect();
    let mut remarks = table.remarks.clone();
    let query = match &time {
        Some(time) => {
            let column = quote_identifier(&time.column);
            let delay = if time.delay_ms > 0 {
                format!(" - {}", interval_literal(time.delay_ms))
            } else {
                String::new()
            };
            lines.push(format!("WATERMARK FOR {column} AS {column}{delay}"));
            remarks.push(format!(
                "{column} looks like the event time: of {} records sampled, {} are out of order",
                ShowCount(time.records as u64),
                ShowCount(time.out_of_order as u64)
            ));
            remarks.push(
                "the delay covers 99.9% of them; `floodmark advise` fits it to a query and all the data"
                    .to_owned(),
            );
            let (_, size) =
                WINDOWS.into_iter().find(|(ms, _)| ms * MIN_WINDOWS <= time.span_ms).unwrap_or(WINDOWS[4]);
            format!(
                "SELECT window_start, window_end, COUNT(*) AS records\n\
                 FROM TABLE(TUMBLE(TABLE {name}, DESCRIPTOR({column}), INTERVAL {size}))\n\
                 GROUP BY window_start, window_end"
            )
        }
        None => {
            remarks.push("no column has a timestamp in every record, so there is no WATERMARK".to_owned());
            format!("SELECT * FROM {name}")
        }
    };
    let basics = [("connector", "filesystem"), ("path", path), ("format", table.format)];
    let given = table_options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let with: Vec<_> = basics
        .into_iter()
        .chain(given)
        .map(|(key, value)| format!("'{key}' = '{}'", value.replace('\'', "''")))
        .collect();
    let comments: String = remarks.iter().map(|remark| format!("-- Note: {}.\n", ShowText(remark))).collect();
    Ok(format!(
        "{comments}CREATE TABLE {name} (\n  {}\n) WITH (\n  {}\n);\n\n{query};\n",
        lines.join(",\n  "),
        with.join(",\n  ")
    ))
}

fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The last part of the path that is a name rather than a glob.
fn table_name(path: &str) -> String {
    let mut parts = Path::new(path).iter().rev().filter_map(|part| part.to_str()?.split('.').next());
    let name = parts
        .find(|part| part.contains(char::is_alphabetic) && !part.contains(['*', '?', '[']))
        .unwrap_or("events");
    name.replace(|character: char| !character.is_alphanumeric(), "_").to_lowercase()
}

struct EventTime {
    column: String,
    records: usize,
    out_of_order: usize,
    delay_ms: i64,
    span_ms: i64,
}

/// The likeliest of the timestamp columns that always have a value: by its name, and then the first.
fn event_time(
    table: &Inferred,
    files: &[String],
    options: &Options,
    bytes: usize,
) -> Result<Option<EventTime>> {
    let mut candidates: Vec<_> =
        (0..table.fields.len()).filter(|index| table.fields[*index].data_type.is_timestamp()).collect();
    candidates.sort_by_key(|index| {
        let name = table.fields[*index].name.to_lowercase();
        let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
        (has_any(&ARRIVAL_WORDS), !(has_any(&EVENT_WORDS) || name == "ts"))
    });
    for index in candidates {
        let Field { name, data_type } = &table.fields[index];
        let sample =
            |file: &String| sample_column(table, index, file, options, bytes).map_err(|error| error.at(file));
        let arrays: Vec<_> =
            files.iter().filter_map(|file| sample(file).transpose()).collect::<Result<_>>()?;
        if let Some(times) = arrays.iter().map(|array| millis(array, data_type)).collect::<Option<Vec<_>>>() {
            return Ok(Some(measure(name, &times)));
        }
    }
    Ok(None)
}

fn sample_column(
    table: &Inferred,
    index: usize,
    path: &str,
    options: &Options,
    bytes: usize,
) -> Result<Option<ArrayRef>> {
    let file = File::open(path).map_err(|cause| io_error("cannot open", cause))?;
    let columns = if table.format == "parquet" {
        ParquetReader::open(file, &table.fields, &[index], 0, bytes)?.next_batch()?
    } else {
        let decoder =
            ArrowDecoder::new(ReadFormat::from_options(table.format, "", options)?, &table.fields, &[index])?;
        let Some(chunk) =
            TextReader::from_file(file, &decoder, TextPosition::default())?.next_chunk(bytes)?
        else {
            return Ok(None);
        };
        let decoded = decoder.decode(Input::Chunk(&chunk));
        decoded.check(decoder.format(), |bad| chunk.locate(bad))?;
        Some(decoded.batch)
    };
    Ok(columns.and_then(|columns| columns.arrays.into_iter().next()))
}

fn millis(array: &ArrayRef, data_type: &DataType) -> Option<Vec<EpochMillis>> {
    (0..array.len())
        .map(|row| Some(Value::from_array(array, row).as_int()?.div_euclid(data_type.units_per_milli())))
        .collect()
}

fn measure(column: &str, partitions: &[Vec<EpochMillis>]) -> EventTime {
    let behind = |times: &Vec<EpochMillis>| {
        let step = |latest: &mut EpochMillis, time: &EpochMillis| {
            *latest = (*latest).max(*time);
            Some(latest.saturating_sub(*time))
        };
        times.iter().scan(EpochMillis::MIN, step).collect::<Vec<_>>()
    };
    let mut lags_ms: Vec<_> = partitions.iter().flat_map(behind).collect();
    lags_ms.sort_unstable();
    let times = || partitions.iter().flatten().copied();
    EventTime {
        column: column.to_owned(),
        records: lags_ms.len(),
        out_of_order: lags_ms.iter().filter(|lag| **lag > 0).count(),
        delay_ms: round_up(lags_ms.iter().rev().nth(lags_ms.len() / RECORDS_PER_LOST).copied().unwrap_or(0)),
        span_ms: times().max().zip(times().min()).map_or(0, |(last, first)| last.saturating_sub(first)),
    }
}
