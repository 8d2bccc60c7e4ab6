//! Change data capture: a snapshot of some tables, and then their changes from the server's log.
//!
//! The position in the log is fixed first. Then each table is read in order of its key, in one transaction. After a crash or a lost
//! connection, a new transaction goes on after the last key, so a table may have several [ranges](cursor::KeyRange) of keys, each from
//! another moment. The log is then read from the first position, and a row's change is left out if the snapshot of its range has
//! seen it. So each change comes exactly once, and nothing is locked.

mod batch;
pub(super) mod cursor;
pub(super) mod log;
pub(super) mod options;
mod reader;
mod setup;
mod tail;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use floodmark_base::Result;
use floodmark_base::options::{Direction, OptionGroup, Options};
use floodmark_planner::plan::{Boundedness, Capabilities, ChangelogMode};
use floodmark_runtime::source::{Partition, PartitionReader, Waker};
use floodmark_runtime::{Context, Source};
use parking_lot::Mutex;

use self::cursor::CdcCursor;
use self::log::Position;
use self::options::{CHANGELOG_MODE, MYSQL, POSTGRES, SHARED, STARTUP_MODE, Settings, Startup};
use self::reader::Reader;
use super::address::Dialect;
use super::fetcher::Fetcher;
use super::session::Session;
use crate::table::{ConnectorFactory, ScanRequest, TableContext};
use crate::{read_cursor, write_cursor};

pub(crate) struct Cdc(Dialect);

impl Cdc {
    pub(crate) const POSTGRES: Self = Self(Dialect::Postgres);
    pub(crate) const MYSQL: Self = Self(Dialect::Mysql);
}

impl ConnectorFactory for Cdc {
    fn name(&self) -> &'static str {
        if self.0 == Dialect::Postgres { "postgres-cdc" } else { "mysql-cdc" }
    }

    fn direction(&self) -> Direction {
        Direction::Source
    }

    fn options(&self) -> &'static [OptionGroup] {
        if self.0 == Dialect::Postgres { &[SHARED, POSTGRES] } else { &[SHARED, MYSQL] }
    }

    fn capabilities(&self, options: &Options, of_format: Capabilities) -> Capabilities {
        let has = |key, value| options.get(key).is_some_and(|own| own.trim().eq_ignore_ascii_case(value));
        if has(STARTUP_MODE, "snapshot") {
            return of_format;
        }
        Capabilities {
            boundedness: Boundedness::Unbounded,
            changelog_mode: if has(CHANGELOG_MODE, "upsert") {
                ChangelogMode::Upsert
            } else {
                ChangelogMode::Retract { has_full_old_rows: true }
            },
            progress_metadata: Some(batch::COMMIT_TIME),
            metadata_of_changes: &[batch::COMMIT_TIME, "row_kind"],
            exclusive_option: (self.0 == Dialect::Postgres).then_some("slot.name"),
            ..of_format
        }
    }

    fn source(&self, context: TableContext<'_>, scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
        let settings = Arc::new(Settings::new(self.0, context, scan)?);
        Ok(Arc::new(CdcSource {
            settings,
            retained: 1.into(),
            checkpoints: Mutex::default(),
            confirmed: Arc::default(),
        }))
    }

    /// Leaves the slot alone.
    fn prepare_for_survey(&self, options: &mut BTreeMap<String, String>, _: bool) {
        options.insert(STARTUP_MODE.into(), "snapshot".into());
    }
}

struct CdcSource {
    settings: Arc<Settings>,
    /// How many checkpoints the job retains.
    retained: AtomicUsize,
    /// The positions of this run's latest ones.
    checkpoints: Mutex<VecDeque<Position>>,
    /// No retained checkpoint needs the log before this.
    confirmed: Arc<AtomicU64>,
}

impl Source for CdcSource {
    fn can_resume(&self) -> bool {
        true
    }

    fn is_bounded(&self) -> bool {
        self.settings.startup == Startup::SnapshotOnly
    }

    fn starts_with_snapshot(&self) -> bool {
        self.settings.startup == Startup::Initial
    }

    fn stays_with_coordinator(&self) -> bool {
        true
    }

    fn discover(&self, context: &Context, is_first: bool) -> Result<Vec<Partition>> {
        self.retained.store(context.retained_checkpoints, Relaxed);
        let mut cursor = CdcCursor::default();
        Session::at_start(&self.settings.address, context).once(|server| {
            let tables = setup::find_tables(server, &self.settings, is_first)?;
            if is_first { setup::position(server, &self.settings, &tables, &mut cursor) } else { Ok(()) }
        })?;
        Ok(vec![Partition { name: "changes".to_owned(), cursor: write_cursor(&cursor)? }])
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let (settings, context, cursor) =
            (Arc::clone(&self.settings), context.clone(), read_cursor(&partition.cursor)?);
        let confirmed = context.is_checkpointing.then(|| Arc::clone(&self.confirmed));
        Fetcher::start(waker, move |outlet| Reader { settings, outlet, cursor, confirmed }.run(&context))
    }

    fn on_checkpoint(&self, partitions: &[Partition]) -> Result<()> {
        let mut checkpoints = self.checkpoints.lock();
        for partition in partitions {
            checkpoints.push_back(read_cursor::<CdcCursor>(&partition.cursor)?.position.unwrap_or(0));
        }
        if checkpoints.len() >= self.retained.load(Relaxed) {
            self.confirmed.fetch_max(checkpoints.pop_front().unwrap_or(0), Relaxed);
        }
        Ok(())
    }
}
