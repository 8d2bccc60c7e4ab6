//! The connector `jdbc`, which has Flink's name but no Java.

pub(super) mod catalog;
mod commits;
mod filters;
mod lookup;
mod scan;
mod sink;
mod target;

use std::sync::Arc;

use floodmark_base::Result;
use floodmark_base::options::OptionKind::{Choice, Duration, Flag, Integer, Text};
use floodmark_base::options::{Direction, OptionGroup, OptionSpec, Options};
use floodmark_expr::{Field, TimeZone};
use floodmark_planner::plan::{Capabilities, ColumnSource, Storage};
use floodmark_runtime::{Sink, Source};

use super::address::Address;
use super::connection::{Attempt, Connection};
use super::decode::{Decoder, check_type};
use super::encode::Encoding;
use super::schema::{ServerTable, TableName};
use crate::table::{ConnectorFactory, Lookup, ScanRequest, TableContext, reads_whole_table};

const OPTIONS: OptionGroup = OptionGroup {
    name: "jdbc",
    direction: Direction::Both,
    specs: &[
        OptionSpec::new("url", Text, "The [address](#addresses)").required().secret(),
        OptionSpec::new("table-name", Text, "`table` or `schema.table`. A view can be read too.").required(),
        OptionSpec::new("username", Text, "The user"),
        OptionSpec::new("password", Text, "Best given as `${VARIABLE}`").secret(),
        OptionSpec::without_effect("driver", Text),
        OptionSpec::without_effect("connection.max-retry-timeout", Duration),
    ],
};

const SCANNING: OptionGroup = OptionGroup {
    name: "jdbc scan",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new(
            scan::PARTITION_COLUMN,
            Text,
            "An integer column, whose ranges are read over a connection each",
        ),
        OptionSpec::new(
            "scan.partition.num",
            Integer,
            "How many ranges. More than 16 are read as 16 wider ones.",
        ),
        OptionSpec::new(
            "scan.partition.lower-bound",
            Integer,
            "The least value. As in Flink, rows outside the bounds are not read.",
        ),
        OptionSpec::new("scan.partition.upper-bound", Integer, "The greatest"),
        OptionSpec::without_effect("scan.fetch-size", Integer),
        OptionSpec::without_effect("scan.auto-commit", Flag),
    ],
};

const LOOKING_UP: OptionGroup = OptionGroup {
    name: "jdbc lookup",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new(
            "lookup.partial-cache.max-rows",
            Integer,
            "How many rows each worker's cache holds at most",
        ),
        OptionSpec::new(
            "lookup.partial-cache.expire-after-write",
            Duration,
            "How long after its query a key is cached",
        ),
        OptionSpec::new("lookup.partial-cache.expire-after-access", Duration, "How long after its last use"),
        OptionSpec::new(
            "lookup.partial-cache.cache-missing-key",
            Flag,
            "Whether a key without rows is cached",
        )
        .default("true"),
        OptionSpec::new("lookup.cache.max-rows", Integer, "The older name, which needs no `lookup.cache`"),
        OptionSpec::new("lookup.cache.ttl", Duration, "The older name of `expire-after-write`"),
        OptionSpec::new("lookup.cache.caching-missing-key", Flag, "The older name of `cache-missing-key`"),
        OptionSpec::new(
            "lookup.max-retries",
            Integer,
            "How often to connect again before the job fails. By default there is no limit.",
        ),
    ],
};

const WRITING: OptionGroup = OptionGroup {
    name: "jdbc sink",
    direction: Direction::Sink,
    specs: &[
        OptionSpec::new(sink::GUARANTEE, Choice(&["exactly-once", "at-least-once"]), "`at-least-once` writes at once and needs no table of commits. After a crash, appended rows repeat, and a short-lived key may stay.").default("exactly-once"),
        OptionSpec::new(target::REFUSED_PATH, Text, "A file that gets each row that the database refuses as a line of JSON, so that the job goes on"),
        OptionSpec::new("sink.max-retries", Integer, "How often to connect again before the job fails. By default there is no limit."),
        OptionSpec::without_effect("sink.buffer-flush.max-rows", Integer),
        OptionSpec::without_effect("sink.buffer-flush.interval", Duration),
    ],
};

pub(crate) struct Jdbc;

impl ConnectorFactory for Jdbc {
    fn name(&self) -> &'static str {
        "jdbc"
    }

    fn direction(&self) -> Direction {
        Direction::Both
    }

    fn options(&self) -> &'static [OptionGroup] {
        &[OPTIONS, SCANNING, LOOKING_UP, WRITING]
    }

    fn capabilities(&self, options: &Options, of_format: Capabilities) -> Capabilities {
        let name = TableName::parse(options.get("table-name").unwrap_or_default()).name;
        let place = Address::from_options("url", options)
            .map(|address| Storage::Table(format!("{address}/{}/{name}", address.database)));
        Capabilities {
            overwrites_by_key: true,
            has_changing_rows: true,
            remedy_for_updates: Some("declare its PRIMARY KEY"),
            storage: place.into_iter().collect(),
            ..of_format
        }
    }

    fn source(&self, context: TableContext<'_>, scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(scan::Scan::new(context, scan)?))
    }

    fn lookup(
        &self,
        context: TableContext<'_>,
        columns: &[usize],
        keys: &[Field],
    ) -> Result<Option<Arc<dyn Lookup>>> {
        if reads_whole_table(context.options) {
            return Ok(None);
        }
        Ok(Some(Arc::new(lookup::JdbcLookup::new(context, columns, keys)?)))
    }

    fn sink(&self, context: TableContext<'_>) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::JdbcSink::new(context)?))
    }
}

/// Some columns of a table, as a script declares them.
#[derive(Clone)]
struct Declared {
    address: Arc<Address>,
    name: TableName,
    fields: Vec<Field>,
    key: Vec<String>,
    zone: TimeZone,
}

impl Declared {
    fn new(context: TableContext<'_>, columns: &[usize]) -> Result<Self> {
        let address = Address::from_options("url", context.options)?;
        let field = |&index: &usize| {
            let declared = &context.table.columns[index];
            if declared.source != ColumnSource::Physical {
                floodmark_base::bail!(
                    Invalid,
                    "the column `{}` asks for metadata, but the connector has none",
                    declared.column.name
                );
            }
            let field = Field::new(&declared.column.name, declared.column.data_type.clone());
            check_type(&field).map(|()| field)
        };
        Ok(Self {
            zone: address.zone.unwrap_or(context.session.time_zone),
            address: Arc::new(address),
            name: TableName::parse(context.options.required("table-name")?),
            fields: columns.iter().map(field).collect::<Result<_>>()?,
            key: context.key_names(),
        })
    }

    /// The server's table, and where the columns are in it.
    fn find(&self, server: &mut dyn Connection) -> Attempt<(ServerTable, Vec<usize>)> {
        let table = server.table(&self.name)?.or_keyed_by(&self.key)?;
        let columns = table.columns(self.fields.iter().map(|field| &field.name))?;
        Ok((table, columns))
    }

    fn decoder(&self, table: &ServerTable, columns: &[usize]) -> Decoder {
        Decoder {
            table: table.name.clone(),
            fields: self.fields.clone(),
            kinds: table.kinds(columns),
            zone: self.zone,
        }
    }

    fn encoding(&self) -> Encoding {
        Encoding { dialect: self.address.dialect, zone: self.zone }
    }
}
