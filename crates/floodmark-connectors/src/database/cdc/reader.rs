//! The thread that reads a table's snapshot and then its log, over any number of connections.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use floodmark_base::{Result, error};
use floodmark_runtime::Context;

use super::batch::Batch;
use super::cursor::{CdcCursor, KeyRange, Visibility};
use super::options::{Settings, Startup};
use super::setup::{self, log_of};
use super::tail::Tail;
use crate::database::connection::{Attempt, Connection};
use crate::database::decode::Decoder;
use crate::database::fetcher::Outlet;
use crate::database::schema::{Kind, ServerTable, TableName};
use crate::database::select::Select;
use crate::database::session::Session;

/// The server may take a moment to see that the log's connection is closed.
const RELEASE_RETRIES: u32 = 2;

pub(super) struct Reader<'a> {
    pub(super) settings: Arc<Settings>,
    pub(super) outlet: &'a Outlet,
    /// Whenever a connection fails, it is past just the rows that have been sent.
    pub(super) cursor: CdcCursor,
    /// Set if the job has checkpoints.
    pub(super) confirmed: Option<Arc<AtomicU64>>,
}

impl Reader<'_> {
    pub(super) fn run(mut self, context: &Context) -> Result<()> {
        let settings = Arc::clone(&self.settings);
        let result =
            Session::new(&settings.address, context).cancelled_by(self.outlet.cancel()).retrying(|server| {
                self.outlet.set_caught_up(false);
                let tables = setup::find_tables(server, &settings, false)?;
                setup::position(server, &settings, &tables, &mut self.cursor)?;
                self.take_snapshots(server, &tables)?;
                if settings.startup == Startup::SnapshotOnly {
                    Ok(())
                } else {
                    Tail::new(&mut self, &tables).run(server)
                }
            });
        // No run can go on from here, and the slot would make the server keep its log for ever.
        if self.confirmed.is_none() && self.cursor.has_made_slot {
            let released = Session::outside_job(&settings.address)
                .with_max_retries(Some(RELEASE_RETRIES))
                .retrying(|server| log_of(&settings).release(server));
            let _ = released.inspect_err(|error| {
                context.monitor.notice(&format!("the slot {} is left on the server: {error}", settings.slot))
            });
        }
        result
    }

    pub(super) fn send(&mut self, batch: Batch) -> Attempt<()> {
        self.outlet.send(batch.into_chunk(&self.settings, &mut self.cursor)?)
    }

    /// For a table whose columns are now of these kinds. It fails if rows that were read before could not be taken back.
    pub(super) fn decoder(&mut self, table: &TableName, kinds: &[Option<Kind>]) -> Result<Arc<Decoder>> {
        let (known, fields) =
            (&mut self.cursor.tables.entry(table.clone()).or_default().kinds, &self.settings.fields);
        for (field, kind) in fields.iter().zip(kinds) {
            let change = match (known.get(&field.name), kind) {
                (Some(_), None) => "has been dropped or renamed",
                (Some(old), Some(new)) if !old.is_like(new) => "has changed its type",
                _ => continue,
            };
            return Err(setup::lost_column(table, &field.name, change));
        }
        known.extend(
            fields.iter().zip(kinds).filter_map(|(field, kind)| Some((field.name.clone(), kind.clone()?))),
        );
        let kinds = kinds.iter().map(|kind| kind.clone().unwrap_or(Kind::Text)).collect();
        Ok(Arc::new(Decoder {
            table: table.clone(),
            fields: fields.clone(),
            kinds,
            zone: self.settings.zone,
        }))
    }

    fn take_snapshots(&mut self, server: &mut dyn Connection, tables: &[ServerTable]) -> Attempt<()> {
        let unread: Vec<_> =
            tables.iter().filter(|table| self.cursor.tables[&table.name].needs_snapshot).collect();
        if let Some(table) = unread.iter().find(|table| table.key.is_empty()) {
            return Err(error!(Invalid, "{}", setup::no_key(table)).into());
        }
        if self.settings.startup == Startup::SnapshotOnly {
            return unread
                .into_iter()
                .try_for_each(|table| self.take_snapshot(server, table, &Visibility::default()));
        }
        if unread.is_empty() {
            return Ok(());
        }
        let visibility =
            log_of(&self.settings).begin_snapshot(server, &unread, &self.cursor, &self.outlet.cancel())?;
        unread.into_iter().try_for_each(|table| self.take_snapshot(server, table, &visibility))?;
        server.execute("COMMIT")
    }

    fn take_snapshot(
        &mut self,
        server: &mut dyn Connection,
        table: &ServerTable,
        visibility: &Visibility,
    ) -> Attempt<()> {
        let (columns, outlet) = (table.columns(&self.settings.column_names())?, self.outlet);
        let decoder =
            self.decoder(&table.name, &Vec::from_iter(table.kinds(&columns).into_iter().map(Some)))?;
        let earlier = self.cursor.tables[&table.name].ranges.clone();
        let after = earlier.last().and_then(|range| range.last_key.as_ref());
        let select = Select { is_like_log: true, ..Select::new(table, &columns) };
        select.in_batches(server, after, &|| outlet.batch_bytes(), &mut |rows, last_key| {
            let progress = self.cursor.tables.entry(table.name.clone()).or_default();
            progress.needs_snapshot = last_key.is_some();
            progress.ranges.truncate(earlier.len());
            progress.ranges.push(KeyRange { last_key, visibility: visibility.clone() });
            self.send(Batch::of_snapshot(Arc::clone(&decoder), rows))
        })
    }
}
