//! What a server's log is to the reader of changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use floodmark_base::{Result, bail};
use floodmark_expr::RowKind;
use floodmark_time::EpochMillis;

use super::cursor::{CdcCursor, Visibility};
use super::options::{Pattern, Settings};
use crate::database::cells::Cells;
use crate::database::connection::{Attempt, Cancel, Connection};
use crate::database::schema::{Kind, ServerTable, TableName};

/// A place in the log. Later ones are greater.
pub(in crate::database) type Position = u64;

#[derive(Clone, Copy, Default)]
pub(in crate::database) struct Transaction {
    /// It is before the end of the transaction, and not before that of the one before it.
    pub(in crate::database) position: Position,
    pub(in crate::database) id: u32,
    /// When it was committed.
    pub(in crate::database) time: EpochMillis,
}

/// A table as it was at some place in the log.
pub(in crate::database) struct LoggedTable {
    pub(in crate::database) name: TableName,
    /// For each of the [wanted](Capture::columns_of) columns, if it had that.
    pub(in crate::database) kinds: Vec<Option<Kind>>,
}

pub(in crate::database) struct Changes {
    pub(in crate::database) table: Arc<LoggedTable>,
    pub(in crate::database) rows: Cells,
    pub(in crate::database) kinds: Vec<RowKind>,
    /// The columns of the last row that the log has left out, since they have not changed.
    pub(in crate::database) unchanged: Vec<usize>,
}

impl Changes {
    pub(in crate::database) fn new(table: &Arc<LoggedTable>) -> Self {
        Self {
            table: Arc::clone(table),
            rows: Cells::new(table.kinds.len()),
            kinds: Vec::new(),
            unchanged: Vec::new(),
        }
    }

    pub(in crate::database) fn end_row(&mut self, kind: RowKind) {
        self.rows.end_row();
        self.kinds.push(kind);
    }
}

/// The same transaction gives the same number of events, whichever tables are captured.
pub(in crate::database) enum Event {
    Begin(Transaction),
    Changes(Changes),
    /// Changes of a table that is not captured.
    Other,
    /// A statement that has changed rows which the log does not list. An empty name stands for all in a schema.
    Unlogged {
        tables: Vec<TableName>,
        statement: &'static str,
    },
    /// It is no error if a snapshot has these changes already.
    Unreadable {
        table: TableName,
        reason: String,
    },
    /// All transactions before this are complete, and reading can start here.
    Reached(Position),
}

/// Which tables and columns are read.
pub(in crate::database) struct Capture {
    pattern: Pattern,
    columns: Vec<String>,
    keys: HashMap<TableName, Vec<String>>,
}

impl Capture {
    pub(in crate::database) fn new<'a>(
        settings: &Settings,
        tables: impl Iterator<Item = &'a ServerTable>,
    ) -> Self {
        let keys = tables.map(|table| (table.name.clone(), table.names(&table.key))).collect();
        Self { pattern: settings.pattern.clone(), columns: settings.column_names(), keys }
    }

    /// The job's columns and then the table's key, unless the table is not captured.
    pub(in crate::database) fn columns_of(&self, table: &TableName) -> Option<Vec<String>> {
        let key = self.keys.get(table).into_iter().flatten();
        self.pattern.matches(table).then(|| self.columns.iter().chain(key).cloned().collect())
    }
}

/// All that must be mended on the server, so that one run tells it all.
#[derive(Default)]
pub(in crate::database) struct Problems(Vec<String>);

impl Problems {
    pub(in crate::database) fn add(&mut self, problem: String) {
        self.0.push(problem);
    }

    pub(super) fn into_result(self) -> Result<()> {
        match &self.0[..] {
            [] => Ok(()),
            [only] => bail!(Invalid, "{only}"),
            all => bail!(Invalid, "changes cannot be read yet:\n  {}", all.join("\n  ")),
        }
    }
}

pub(in crate::database) trait Log {
    fn check(
        &self,
        server: &mut dyn Connection,
        tables: &[ServerTable],
        problems: &mut Problems,
    ) -> Attempt<()>;

    /// Leaves out the tables whose rows are also those of another.
    fn without_partitions(
        &self,
        _server: &mut dyn Connection,
        _tables: &mut Vec<ServerTable>,
    ) -> Attempt<()> {
        Ok(())
    }

    /// What tells this log from another server's.
    fn server_id(&self, server: &mut dyn Connection) -> Attempt<String>;

    /// Has the server keep its log for a new job, and gives the position to read from.
    fn start(
        &self,
        server: &mut dyn Connection,
        tables: &[ServerTable],
        cursor: &mut CdcCursor,
    ) -> Attempt<Position>;

    /// Fails unless the log still has all changes of the tables from this position on.
    fn resume(
        &self,
        server: &mut dyn Connection,
        tables: &[ServerTable],
        cursor: &CdcCursor,
        position: Position,
    ) -> Attempt<()>;

    /// Where the log ends, and the server's time just before that was asked.
    fn end(&self, server: &mut dyn Connection) -> Attempt<(Position, EpochMillis)>;

    fn bytes_between(&self, _server: &mut dyn Connection, from: Position, to: Position) -> Attempt<u64> {
        Ok(to.saturating_sub(from))
    }

    /// Opens a transaction that sees one state of these tables.
    fn begin_snapshot(
        &self,
        server: &mut dyn Connection,
        tables: &[&ServerTable],
        cursor: &CdcCursor,
        cancel: &Cancel,
    ) -> Attempt<Visibility>;

    fn open(
        &self,
        server: &mut dyn Connection,
        cursor: &CdcCursor,
        from: Position,
        capture: Capture,
        cancel: &Cancel,
    ) -> Attempt<Box<dyn LogReader>>;

    /// Undoes [`start`](Self::start).
    fn release(&self, _server: &mut dyn Connection) -> Attempt<()> {
        Ok(())
    }
}

pub(in crate::database) trait LogReader {
    /// Adds the events that have come, waiting so long at most for the first.
    fn read(&mut self, server: &mut dyn Connection, wait: Duration, events: &mut Vec<Event>) -> Attempt<()>;

    /// Nothing before this position will be read again. 0 says nothing.
    fn confirm(&mut self, _position: Position) -> Attempt<()> {
        Ok(())
    }
}
