//! The connectors `kafka` and `upsert-kafka`: which columns live in a message's key, value and metadata.

mod read;
mod write;

use std::sync::Arc;

use floodmark_connectors::kafka::{KafkaSink, KafkaSource, Offsets, SinkSettings, SourceSettings};
use floodmark_expr::{DataType, Field, Session};
use floodmark_formats::ReadFormat;
use floodmark_planner::plan::Table;
use floodmark_runtime::options::{Options, closest};
use floodmark_runtime::{Result, Sink, Source, bail, error};

use super::Reads;
use super::decoding::physical_fields;

pub(super) fn source(
    table: &Table,
    reads: &Reads<'_>,
    options: &Options,
    session: &Session,
) -> Result<Arc<dyn Source>> {
    let layout = Layout::new(table, options)?;
    let start = if layout.is_upsert { Offsets::Earliest } else { Offsets::Committed };
    let settings = SourceSettings::from_options(options, start)?;
    let decoder = read::RowDecoder::new(table, &layout, options, reads, session)?;
    // A table may be both read and written; each side checks its own options.
    options.with_prefix("sink.");
    // A misspelt key is the likelier fault than what follows from its absence.
    options.refuse_unread()?;
    Ok(Arc::new(KafkaSource::new(settings, decoder)?))
}

pub(super) fn sink(table: &Table, options: &Options, session: &Session) -> Result<Arc<dyn Sink>> {
    let layout = Layout::new(table, options)?;
    let settings = SinkSettings::from_options(options)?;
    let encoder = write::RowEncoder::new(table, &layout, options, &settings.topics, session)?;
    options.with_prefix("scan.");
    if layout.is_upsert {
        // They only thin out a key's intermediate changes.
        options.number::<u64>("sink.buffer-flush.max-rows")?;
        options.duration("sink.buffer-flush.interval")?;
    }
    Ok(Arc::new(KafkaSink::new(settings, encoder)?))
}

/// How a table's physical columns are spread over a message.
struct Layout {
    is_upsert: bool,
    key: Option<Part>,
    value: Part,
}

/// The key or the value of a message.
struct Part {
    format: String,
    /// What the format's options start with, before its name.
    option_prefix: &'static str,
    /// Indexes into the table's columns.
    columns: Vec<usize>,
    /// The same columns, under their names in the message.
    fields: Vec<Field>,
}

impl Part {
    fn new(table: &Table, format: &str, option_prefix: &'static str, columns: Vec<usize>) -> Self {
        let field = |column: &usize| {
            physical_fields(table).find(|(index, _)| index == column).map(|(_, field)| field)
        };
        Self {
            format: format.to_owned(),
            option_prefix,
            fields: columns.iter().filter_map(field).collect(),
            columns,
        }
    }

    fn read_format(&self, options: &Options) -> Result<ReadFormat> {
        ReadFormat::from_options(&self.format, self.option_prefix, options)
    }
}

impl Layout {
    fn new(table: &Table, options: &Options) -> Result<Self> {
        let is_upsert = options.get("connector") == Some("upsert-kafka");
        let mut columns: Vec<_> = physical_fields(table).map(|(index, _)| index).collect();
        let mut key = Self::key(table, options, is_upsert, &columns)?;
        let excludes_key = options.choice("value.fields-include", &[("ALL", false), ("EXCEPT_KEY", true)])?;
        if let Some(key) = key.as_ref().filter(|_| excludes_key == Some(true)) {
            columns.retain(|index| !key.columns.contains(index));
        }
        if let Some(prefix) = options.get("key.fields-prefix").filter(|prefix| !prefix.is_empty()) {
            if excludes_key != Some(true) {
                bail!(Invalid, "'key.fields-prefix' needs 'value.fields-include' = 'EXCEPT_KEY'");
            }
            for field in key.iter_mut().flat_map(|key| &mut key.fields) {
                let unprefixed =
                    || error!(Invalid, "the key field {} must start with '{prefix}'", field.name);
                field.name = field.name.strip_prefix(prefix).ok_or_else(unprefixed)?.to_owned();
            }
        }

        let value = match (options.get("format"), options.get("value.format")) {
            (Some(format), None) => Part::new(table, format, "", columns),
            (None, Some(format)) => Part::new(table, format, "value.", columns),
            _ => bail!(Invalid, "set either 'format' or 'value.format'"),
        };
        let has_changes = value.read_format(options)?.has_changes();
        if is_upsert && has_changes {
            bail!(Invalid, "'upsert-kafka' makes the changes itself: use a value format such as 'json'");
        }
        if table.primary_key.is_some() && !is_upsert && !has_changes {
            bail!(
                Invalid,
                "the format '{}' cannot keep a PRIMARY KEY: use the connector 'upsert-kafka'",
                value.format
            );
        }
        Ok(Self { is_upsert, key, value })
    }

    fn key(table: &Table, options: &Options, is_upsert: bool, physical: &[usize]) -> Result<Option<Part>> {
        let name_of = |index: &usize| table.columns[*index].column.name.as_str();
        let find = |name: &str| {
            physical.iter().copied().find(|index| name_of(index) == name).ok_or_else(|| {
                let hint = closest(name, physical.iter().map(name_of))
                    .map(|known| format!("; did you mean {known}?"));
                error!(
                    Invalid,
                    "'key.fields' names {name}, which is not a physical column{}",
                    hint.unwrap_or_default()
                )
            })
        };
        let (format, columns) =
            match (options.get("key.format"), options.get("key.fields"), &table.primary_key) {
                (_, Some(_), _) if is_upsert => {
                    bail!(Invalid, "'upsert-kafka' uses the PRIMARY KEY: remove 'key.fields'")
                }
                (_, None, Some(key)) if is_upsert => (options.required("key.format")?, key.clone()),
                (Some(format), Some(names), _) => {
                    (format, names.split(';').map(str::trim).map(find).collect::<Result<_>>()?)
                }
                (None, None, _) => return Ok(None),
                _ => bail!(Invalid, "'key.format' and 'key.fields' must be set together"),
            };
        if (1..columns.len()).any(|end| columns[..end].contains(&columns[end])) {
            bail!(Invalid, "the key names a column twice");
        }
        let key = Part::new(table, format, "key.", columns);
        if key.read_format(options)?.has_changes() {
            bail!(Invalid, "the format '{format}' holds changes, so it cannot be the 'key.format'");
        }
        Ok(Some(key))
    }
}

/// What Kafka keeps beside a message's key and value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Metadata {
    Topic,
    Partition,
    Headers,
    LeaderEpoch,
    Offset,
    Timestamp,
    TimestampType,
}

impl Metadata {
    const KEYS: [(&str, Self); 7] = [
        ("topic", Self::Topic),
        ("partition", Self::Partition),
        ("headers", Self::Headers),
        ("leader-epoch", Self::LeaderEpoch),
        ("offset", Self::Offset),
        ("timestamp", Self::Timestamp),
        ("timestamp-type", Self::TimestampType),
    ];

    fn named(key: &str) -> Result<Self> {
        Self::KEYS.iter().find(|(name, _)| *name == key).map(|(_, metadata)| *metadata).ok_or_else(|| {
            error!(
                Invalid,
                "Kafka has no metadata '{key}'; it has {}",
                Self::KEYS.map(|(name, _)| name).join(", ")
            )
        })
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Topic | Self::TimestampType => DataType::STRING,
            Self::Partition | Self::LeaderEpoch => DataType::INT,
            Self::Headers => DataType::map(DataType::STRING, DataType::BYTES),
            Self::Offset => DataType::BIGINT,
            Self::Timestamp => DataType::timestamp_ltz(3),
        }
    }
}
