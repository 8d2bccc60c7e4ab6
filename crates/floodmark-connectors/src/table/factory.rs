//! What a connector is to the rest of floodmark.

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_base::options::{Direction, OptionGroup, Options};
use floodmark_base::{Result, bail};
use floodmark_expr::{Expr, Field, Rows, SessionContext};
use floodmark_planner::plan::{Capabilities, ColumnSource, Table};
use floodmark_runtime::{Context, Sink, Source};

/// Declares a connector, and makes its sources and sinks. None of its methods reads any data.
///
/// `datagen` is the source to copy, `blackhole` the sink, and `socket` shows how to read through a format.
pub trait ConnectorFactory: Sync {
    /// The value of the table option `connector`.
    fn name(&self) -> &'static str;

    /// Whether it has a [`source`](Self::source), a [`sink`](Self::sink) or both.
    fn direction(&self) -> Direction;

    /// Its options. They are checked before a source or a sink is asked for.
    fn options(&self) -> &'static [OptionGroup] {
        &[]
    }

    /// What the planner must know of a table, beyond what follows from its format. The options are not yet checked.
    ///
    /// Unless this says otherwise, the table ends, and a query that updates is refused unless the format has changes.
    fn capabilities(&self, _options: &Options, of_format: Capabilities) -> Capabilities {
        of_format
    }

    /// A source whose batches are [`Rows`] of the columns that `scan` lists.
    fn source(&self, _context: TableContext<'_>, _scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
        bail!(Internal, "the connector '{}' has no source", self.name())
    }

    /// What finds the rows with these `columns` by `keys`, unless a lookup join is to read the whole table. Each key has the name of
    /// one of those columns, and the type of the values that are looked up.
    fn lookup(
        &self,
        _context: TableContext<'_>,
        _columns: &[usize],
        _keys: &[Field],
    ) -> Result<Option<Arc<dyn Lookup>>> {
        Ok(None)
    }

    /// A sink whose batches are [`Rows`] of the table's written columns.
    fn sink(&self, _context: TableContext<'_>) -> Result<Arc<dyn Sink>> {
        bail!(Internal, "the connector '{}' has no sink", self.name())
    }

    /// Whether Flink ignores this option, which is unknown here too. It is then left out, with a note.
    fn ignores(&self, _key: &str, _table: &Table) -> bool {
        false
    }

    /// Changes a table's options so that `floodmark advise` can read it and leave no trace. With `to_present_end`, it
    /// is to end with the data that is there now.
    fn prepare_for_survey(&self, _options: &mut BTreeMap<String, String>, _to_present_end: bool) {}
}

/// Takes distinct keys without NULLs, and gives at least their rows, each once.
pub type LookupQuery = Box<dyn FnMut(&Rows) -> Result<Rows>>;

/// A table that is asked for the rows of some keys.
pub trait Lookup: Send + Sync {
    /// For one worker.
    fn open(&self, context: &Context) -> Result<LookupQuery>;
}

/// A table that a job uses.
#[derive(Clone, Copy)]
pub struct TableContext<'a> {
    pub table: &'a Table,
    /// Its options, with variables expanded. Each is of its declared kind.
    pub options: &'a Options,
    pub session: &'a SessionContext,
    /// For a sink that overwrites by key: whether the run after a crash may never overwrite a change that was written
    /// since the last checkpoint. Such a sink must not write ahead of its checkpoints.
    pub is_replay_unsafe: bool,
    /// For a sink: what the watermarks of its rows go by.
    pub event_time: EventTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventTime {
    /// No table that is read has a watermark.
    None,
    /// A TIMESTAMP, which is a time on the wall of no zone.
    Local,
    /// A TIMESTAMP_LTZ.
    Instant,
}

impl TableContext<'_> {
    /// The columns of the primary key, if there is one.
    pub fn key_names(&self) -> Vec<String> {
        self.table
            .primary_key
            .iter()
            .flatten()
            .map(|&index| self.table.columns[index].column.name.clone())
            .collect()
    }

    /// The columns that are neither computed nor metadata, with their indexes among all the table's.
    pub fn physical_fields(&self) -> impl Iterator<Item = (usize, Field)> {
        let columns = self.table.columns.iter().enumerate();
        let physical = columns.filter(|(_, column)| column.source == ColumnSource::Physical);
        physical
            .map(|(index, column)| (index, Field::new(&column.column.name, column.column.data_type.clone())))
    }
}

/// What a scan asks of a source.
pub struct ScanRequest<'a> {
    /// The physical and metadata columns that the job uses, as indexes into the table's, in the order of the rows.
    pub columns: Vec<usize>,
    /// The ROWs among them of which only some fields are read, with only those. A source may give either type.
    pub narrowed: Vec<Field>,
    /// The names of those in which a value that cannot be read is NULL.
    pub tolerated: Vec<&'a str>,
    /// Whether the scan remembers each key's row, so that a change need not hold the old one.
    pub knows_old_rows: bool,
    /// Whether its partitions follow one another as parts of one log, with no watermarks to order them.
    pub is_one_log: bool,
    /// Over the `columns`: no other rows are needed. The source may give them all the same.
    pub filter: Option<Expr>,
}
