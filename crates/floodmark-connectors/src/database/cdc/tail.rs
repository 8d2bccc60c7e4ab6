//! Follows the log over one connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use floodmark_base::{Error, error};
use floodmark_expr::RowKind;
use floodmark_time::EpochMillis;

use super::batch::Batch;
use super::cursor::KeyRange;
use super::log::{Capture, Changes, Event, Log, LogReader, LoggedTable, Position, Transaction};
use super::options::{SKIPPED_OPERATIONS, Startup};
use super::reader::Reader;
use super::setup::{self, log_of};
use crate::database::address::Dialect;
use crate::database::cells::{Cells, Key};
use crate::database::connection::{Attempt, Connection, Failure};
use crate::database::decode::Decoder;
use crate::database::schema::{Kind, ServerTable, TableName};
use crate::database::select::{Condition, Select};

/// How often the server is asked where its log ends.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A commit takes its time a moment before it is in the log. One that takes longer gets a later time.
const COMMIT_MARGIN_MS: i64 = 250;
/// PostgreSQL's log does not show changes of a publication or of columns. With many tables, it is asked less often.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const REST_PER_CHECK: u32 = 50;
const IDLE_WAIT: Duration = Duration::from_millis(50);
const BUSY_WAIT: Duration = Duration::from_millis(1);

pub(super) fn unlogged(table: &TableName, statement: &str) -> Error {
    error!(
        Data,
        "{table} has been changed by {statement}, whose rows the log does not list; start the job afresh, or set '{SKIPPED_OPERATIONS}' = 't' to go on as if that had not happened"
    )
}

pub(super) struct Tail<'a, 'o> {
    reader: &'a mut Reader<'o>,
    tables: &'a [ServerTable],
    /// Where the declared key is among the columns, if the job reads all of it.
    key: Option<Vec<usize>>,
    transaction: Option<Transaction>,
    /// How many events have come since the cursor's position. Those that it counts already are passed over.
    events: u64,
    /// The changes that have not been sent, which the cursor is past.
    batch: Option<(Arc<LoggedTable>, Batch)>,
    /// An end of the log that has not been reached yet, and the time that will then have passed.
    goal: Option<(Position, EpochMillis)>,
}

impl<'a, 'o> Tail<'a, 'o> {
    pub(super) fn new(reader: &'a mut Reader<'o>, tables: &'a [ServerTable]) -> Self {
        let settings = &reader.settings;
        let key = settings
            .key
            .iter()
            .map(|name| settings.fields.iter().position(|field| field.name == *name))
            .collect();
        Self { reader, tables, key, transaction: None, events: 0, batch: None, goal: None }
    }

    fn position(&self) -> Position {
        self.reader.cursor.position.unwrap_or(0)
    }

    pub(super) fn run(mut self, server: &mut dyn Connection) -> Attempt<()> {
        let result = self.follow(server);
        self.flush().and(result)
    }

    fn follow(&mut self, server: &mut dyn Connection) -> Attempt<()> {
        let (settings, outlet, cancel) =
            (Arc::clone(&self.reader.settings), self.reader.outlet, self.reader.outlet.cancel());
        let log = log_of(&settings);
        let mut stream = log.open(
            server,
            &self.reader.cursor,
            self.position(),
            Capture::new(&settings, self.tables.iter()),
            &cancel,
        )?;
        let (mut events, mut next_poll) = (Vec::new(), Instant::now());
        let mut next_check =
            (settings.address.dialect == Dialect::Postgres).then(|| Instant::now() + CHECK_INTERVAL);
        while !cancel() {
            if next_check.is_some_and(|due| Instant::now() >= due) {
                let start = Instant::now();
                setup::check_again(server, &settings, self.tables, &mut self.reader.cursor)?;
                next_check = Some(Instant::now() + CHECK_INTERVAL.max(start.elapsed() * REST_PER_CHECK));
            }
            if Instant::now() >= next_poll {
                self.poll(server, log.as_ref(), stream.as_mut())?;
                next_poll = Instant::now() + POLL_INTERVAL;
            }
            stream.read(server, if self.has_rows() { BUSY_WAIT } else { IDLE_WAIT }, &mut events)?;
            let is_quiet = events.is_empty();
            events.drain(..).try_for_each(|event| self.take(server, event))?;
            // While the job is busy, batches grow.
            if is_quiet || (outlet.is_empty() && self.transaction.is_none()) {
                self.flush()?;
            }
            if let Some((_, time)) =
                self.goal.filter(|(end, _)| *end <= self.position() && self.transaction.is_none())
            {
                self.goal = None;
                self.reach(time)?;
            }
        }
        Err(Failure::cancelled())
    }

    fn poll(
        &mut self,
        server: &mut dyn Connection,
        log: &dyn Log,
        stream: &mut dyn LogReader,
    ) -> Attempt<()> {
        let (end, now) = log.end(server)?;
        self.reader.outlet.set_lag(log.bytes_between(server, self.position(), end)?);
        match self.goal {
            Some(_) => self.reader.outlet.set_caught_up(false),
            None => self.goal = Some((end, now - COMMIT_MARGIN_MS)),
        }
        stream.confirm(
            self.reader.confirmed.as_ref().map_or(self.position(), |confirmed| confirmed.load(Relaxed)),
        )
    }

    /// Tells the job of the position and the time, also if no table has changed.
    fn reach(&mut self, time: EpochMillis) -> Attempt<()> {
        self.flush()?;
        self.reader.cursor.time = self.reader.cursor.time.max(time);
        let settings = &self.reader.settings;
        let (fields, zone) = (settings.fields.clone(), settings.zone);
        let decoder = Decoder {
            table: settings.pattern.text.clone(),
            kinds: vec![Kind::Text; fields.len()],
            fields,
            zone,
        };
        self.reader.send(Batch::new(Arc::new(decoder)))?;
        self.reader.outlet.set_caught_up(true);
        Ok(())
    }

    fn has_rows(&self) -> bool {
        self.batch.as_ref().is_some_and(|(_, batch)| !batch.rows.is_empty())
    }

    fn flush(&mut self) -> Attempt<()> {
        let Some((_, batch)) = self.batch.as_mut().filter(|(_, batch)| !batch.rows.is_empty()) else {
            return Ok(());
        };
        let next = Batch::new(Arc::clone(&batch.decoder));
        self.reader.send(std::mem::replace(batch, next))
    }

    fn take(&mut self, server: &mut dyn Connection, event: Event) -> Attempt<()> {
        let cursor = &mut self.reader.cursor;
        match event {
            Event::Begin(transaction) => self.transaction = Some(transaction),
            Event::Reached(position) => {
                self.transaction = None;
                // A server may report an earlier position, or one between the cursor's and the transaction that it is in.
                if Some(position) > cursor.position {
                    (cursor.position, cursor.events, self.events) =
                        (Some(position), cursor.events - self.events, 0);
                    let is_past = |range: &KeyRange| range.visibility.before <= position;
                    cursor
                        .tables
                        .values_mut()
                        .filter(|table| !table.needs_snapshot && table.ranges.iter().all(is_past))
                        .for_each(|table| table.ranges.clear());
                }
            }
            _ if self.events < cursor.events => self.events += 1,
            event => {
                self.apply(server, event)?;
                self.events += 1;
                self.reader.cursor.events = self.events;
                if self
                    .batch
                    .as_ref()
                    .is_some_and(|(_, batch)| batch.rows.size_bytes() >= self.reader.outlet.batch_bytes())
                {
                    self.flush()?;
                }
            }
        }
        Ok(())
    }

    /// It adds nothing to the batch if it fails.
    fn apply(&mut self, server: &mut dyn Connection, event: Event) -> Attempt<()> {
        let (transaction, Reader { settings, cursor, .. }) =
            (self.transaction.unwrap_or_default(), &*self.reader);
        if matches!(settings.startup, Startup::Since(time) if transaction.time < time && cursor.rows == 0) {
            return Ok(());
        }
        let has_seen = |name: &TableName| {
            cursor.tables.get(name).map_or(Some(false), |table| table.has_seen(&transaction))
        };
        match event {
            Event::Changes(changes) => match has_seen(&changes.table.name) {
                Some(true) => Ok(()),
                seen => self.add(server, changes, &transaction, seen.is_none()),
            },
            Event::Unreadable { table, reason } if has_seen(&table) != Some(true) => {
                Err(error!(Data, "{table}: {reason}").into())
            }
            Event::Unlogged { tables, statement } if !settings.skips_truncation => {
                let is_in_schema = |known: &&TableName| {
                    tables.iter().any(|own| own.name.is_empty() && own.schema == known.schema)
                };
                let mut changed = tables
                    .iter()
                    .filter(|name| !name.name.is_empty())
                    .chain(cursor.tables.keys().filter(is_in_schema));
                changed
                    .find(|name| settings.pattern.matches(name) && has_seen(name) != Some(true))
                    .map_or(Ok(()), |name| Err(unlogged(name, statement).into()))
            }
            _ => Ok(()),
        }
    }

    fn table(&self, name: &TableName) -> Attempt<&'a ServerTable> {
        // It has been made since the connection was, and the next one will know it.
        self.tables
            .iter()
            .find(|table| table.name == *name)
            .ok_or_else(|| Failure::Transient(format!("the table {name} is new")))
    }

    fn add(
        &mut self,
        server: &mut dyn Connection,
        mut changes: Changes,
        transaction: &Transaction,
        depends_on_key: bool,
    ) -> Attempt<()> {
        if self.batch.as_ref().is_none_or(|(table, _)| !Arc::ptr_eq(table, &changes.table)) {
            self.flush()?;
            let decoder = self.reader.decoder(&changes.table.name, &changes.table.kinds)?;
            self.batch = Some((Arc::clone(&changes.table), Batch::new(decoder)));
        }
        let mut kinds: Vec<_> = changes.kinds.iter().copied().map(Some).collect();
        if !changes.unchanged.is_empty() && !self.complete(server, &mut changes)? {
            kinds.last_mut().into_iter().for_each(|kind| *kind = None);
        }
        for row in (0..kinds.len()).filter(|_| depends_on_key) {
            let key = changes.rows.key(row, self.reader.settings.fields.len());
            if self.has_seen_key(server, &changes.table.name, &key, transaction)? {
                kinds[row] = None;
            }
        }
        for row in (1..kinds.len()).filter(|&row| changes.kinds[row - 1] == RowKind::UpdateBefore) {
            let keeps_key = self
                .key
                .iter()
                .flatten()
                .all(|&column| changes.rows.get(row - 1, column) == changes.rows.get(row, column));
            if !keeps_key || kinds[row - 1].is_none() || kinds[row].is_none() {
                (kinds[row - 1], kinds[row]) =
                    (kinds[row - 1].and(Some(RowKind::Delete)), kinds[row].and(Some(RowKind::Insert)));
            } else if self.reader.settings.is_upsert {
                kinds[row - 1] = None;
            }
        }
        let cursor = &mut self.reader.cursor;
        cursor.time = cursor.time.max(transaction.time);
        let Some((_, batch)) = &mut self.batch else { return Ok(()) };
        for (row, kind) in kinds.into_iter().enumerate().filter_map(|(row, kind)| Some((row, kind?))) {
            batch.rows.push_row(changes.rows.row(row));
            batch.kinds.push(kind);
            batch.times.push(cursor.time);
        }
        Ok(())
    }

    /// Takes the values that the log has left out from the table. If they have changed since, a later change brings them anyway.
    /// `false` if the row has gone, whose deletion will follow.
    fn complete(&self, server: &mut dyn Connection, changes: &mut Changes) -> Attempt<bool> {
        let (table, names, last) =
            (self.table(&changes.table.name)?, self.reader.settings.column_names(), changes.rows.len() - 1);
        let same_key = Condition::Compare(table.key.clone(), "=", changes.rows.key(last, names.len()));
        let found = Select::new(table, &[table.columns(&names)?, table.key.clone()].concat())
            .with(same_key)
            .all(server)?;
        if found.is_empty() {
            return Ok(false);
        }
        let mut rows = Cells::new(changes.rows.width());
        (0..last).for_each(|row| rows.push_row(changes.rows.row(row)));
        rows.push_row(changes.rows.row(last).enumerate().map(|(column, cell)| {
            if changes.unchanged.contains(&column) { found.get(0, column) } else { cell }
        }));
        changes.rows = rows;
        Ok(true)
    }

    /// Whether the snapshot that has given this key's range has seen the transaction.
    fn has_seen_key(
        &self,
        server: &mut dyn Connection,
        name: &TableName,
        key: &Key,
        transaction: &Transaction,
    ) -> Attempt<bool> {
        let ranges = &self.reader.cursor.tables[name].ranges;
        // Later snapshots have seen more, so one comparison decides.
        let last_unseen = ranges
            .iter()
            .rfind(|range| !range.visibility.has_seen(transaction))
            .and_then(|range| range.last_key.as_ref());
        last_unseen.map_or(Ok(false), |last| {
            is_after(server, self.reader.settings.address.dialect, self.table(name)?, key, last)
        })
    }
}

/// Compares keys as the server does, which only it can do for text.
fn is_after(
    server: &mut dyn Connection,
    dialect: Dialect,
    table: &ServerTable,
    key: &Key,
    other: &Key,
) -> Attempt<bool> {
    let numbers = |key: &Key| {
        key.iter().map(|text| str::from_utf8(text).ok()?.parse::<i128>().ok()).collect::<Option<Vec<_>>>()
    };
    if table.kinds(&table.key).iter().all(|kind| *kind == Kind::Integer) {
        return Ok(numbers(key) > numbers(other));
    }
    let row = |first: usize| {
        Vec::from_iter(
            table
                .key
                .iter()
                .zip(first..)
                .map(|(&column, number)| table.columns[column].cast(&dialect.placeholder(number))),
        )
        .join(", ")
    };
    let sql = format!("SELECT CASE WHEN ({}) > ({}) THEN 'after' ELSE '' END", row(1), row(1 + key.len()));
    Ok(server.value(&sql, &Vec::from_iter(key.iter().chain(other).map(Vec::as_slice)))? == "after")
}
