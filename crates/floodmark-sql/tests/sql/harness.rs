//! Runs a script over files in a folder of its own, and replays its results into a table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use floodmark_base::{AnyBatch, Result};
use floodmark_runtime::monitor::{Counts, NodeRole};
use floodmark_runtime::sink::Run;
use floodmark_runtime::{Clock, Context, Graph, Job, Outcome, Sink, SinkWriter, Stream};
use floodmark_sql::expr::Value;
use floodmark_sql::planner::plan::Table;
use floodmark_sql::{
    CompiledStep, Gaps, Host, Preparation, RebuildHost, RebuildStep, ResultInfo, RowKind, Rows, Session,
};
use floodmark_state::checkpoint::MemoryStore;
use parking_lot::Mutex;
use tempfile::TempDir;

pub(crate) type Row = Vec<Value>;

#[derive(Clone, Default)]
struct Collector {
    changes: Arc<Mutex<Vec<(RowKind, Row)>>>,
    upsert_key: Option<Vec<usize>>,
}

impl Host for Collector {
    fn results(&mut self, graph: &mut Graph, stream: Stream, _: ResultInfo) -> Result<()> {
        graph.sink("results", stream, Arc::new(self.clone()));
        Ok(())
    }

    fn table(&mut self, graph: &mut Graph, table: &Table) -> Option<Stream> {
        (table.options.get("connector")? == "stream").then(|| graph.union(&[]))
    }

    fn upsert_key(&self) -> Option<Vec<usize>> {
        self.upsert_key.clone()
    }
}

impl RebuildHost for Collector {
    fn notice(&mut self, _: &str) {}

    fn run(&mut self, job: Job, _: &RebuildStep) -> Result<Outcome> {
        job.run()
    }
}

impl Sink for Collector {
    fn open(&self, _: &Context, _: &Run, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for Collector {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        let rows: Rows = batch.downcast()?;
        let values = |row| rows.columns().iter().map(|column| Value::from_array(column, row)).collect();
        self.changes.lock().extend((0..rows.len()).map(|row| (rows.kind(row), values(row))));
        Ok(())
    }
}

/// A clock that is a minute later whenever it is read.
#[derive(Default)]
pub(crate) struct Hurrying(AtomicI64);

impl Clock for Hurrying {
    fn now(&self) -> i64 {
        self.0.fetch_add(60_000, Ordering::Relaxed)
    }
}

/// A clock that stands still.
pub(crate) struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> i64 {
        0
    }
}

/// A setting under which all state spills after every call, or some of it now and then, or none.
pub(crate) fn random_budget(random: &mut fastrand::Rng) -> String {
    format!("SET 'floodmark.state.max-memory' = '{}';", ["1", "3kb", "1gb", "1gb"][random.usize(..4)])
}

/// A folder of input, and what the runs so far have left: results, counts and checkpoints.
pub(crate) struct Workspace {
    folder: TempDir,
    results: Collector,
    store: Arc<MemoryStore>,
    /// For the next run of a script that names a checkpoint location.
    pub(crate) rebuild: Option<Gaps>,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) counts: Counts,
    pub(crate) notes: String,
    /// What the operators held when the last run ended.
    pub(crate) state_bytes: u64,
    /// If so, they may also hold what serves to read their files.
    pub(crate) has_had_small_budget: bool,
}

impl Workspace {
    /// Each text becomes a file in `$INPUT`.
    pub(crate) fn new(partitions: &[impl AsRef<[u8]>]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (index, text) in partitions.iter().enumerate() {
            std::fs::write(folder.path().join(format!("part-{index}")), text).unwrap();
        }
        let (results, store, clock, counts, notes) = Default::default();
        Self {
            folder,
            results,
            store,
            rebuild: None,
            clock,
            counts,
            notes,
            state_bytes: 0,
            has_had_small_budget: false,
        }
    }

    /// Takes the results as upserts, by their first column.
    pub(crate) fn upserting(mut self) -> Self {
        self.results.upsert_key = Some(vec![0]);
        self
    }

    /// Runs a script of one job, going on from the checkpoint of any earlier run.
    pub(crate) fn run(&mut self, script: &str) -> Result<Outcome> {
        let script = script.replace("$INPUT", &self.folder.path().to_string_lossy());
        let mut session = Session::new(Vec::new());
        let mut compiled = session
            .compile(&script, &mut self.results)
            .map_err(|problems| floodmark_base::error!(Invalid, "{problems}"))?;
        self.notes = compiled.notes.to_string();
        let Some(CompiledStep::Job(mut compiled)) = compiled.steps.pop() else {
            panic!("no job in {script}")
        };
        let mut compiled = if compiled.settings.checkpoint_store.is_some() {
            let preparation = self.rebuild.take().map_or(Preparation::Corrections, Preparation::Rebuild);
            let Some(prepared) = session.prepare(*compiled, preparation, &mut self.results)? else {
                return Ok(Outcome::Stopped);
            };
            prepared
        } else {
            compiled.settings.checkpoint_store = Some(self.store.clone());
            session.resume(*compiled, &mut self.results)?
        };
        if let Some(clock) = &self.clock {
            compiled.settings.clock = Arc::clone(clock);
        }
        self.has_had_small_budget |= compiled.settings.max_state_bytes.is_some_and(|bytes| bytes < 1 << 20);
        let job = Job::new(compiled.graph, compiled.settings)?;
        let monitor = job.monitor();
        let outcome = job.run()?;
        let nodes = monitor.report().nodes;
        self.state_bytes = nodes.iter().map(|node| node.activity.state_bytes).sum();
        for source in
            nodes.iter().filter(|node| node.role == NodeRole::Source).map(|node| node.activity.counts)
        {
            self.counts.late += source.late;
            self.counts.partly_late += source.partly_late;
            self.counts.late_accepted += source.late_accepted;
            self.counts.no_timestamp += source.no_timestamp;
        }
        Ok(outcome)
    }

    /// Whether a rebuild in `$INPUT/_state` has begun and not completed.
    pub(crate) fn is_rebuilding(&self) -> bool {
        self.folder.path().join("_state/rebuild").exists()
    }

    /// The changes so far.
    pub(crate) fn changes(&self) -> Vec<(RowKind, Row)> {
        self.results.changes.lock().clone()
    }

    /// The table that the changes so far add up to, sorted.
    pub(crate) fn table(&self) -> Vec<Row> {
        let mut rows = BTreeMap::<Row, Vec<Row>>::new();
        for (kind, row) in self.changes() {
            let is_upsert = self.results.upsert_key.is_some();
            let equal = rows.entry(if is_upsert { row[..1].to_vec() } else { row.clone() }).or_default();
            if is_upsert {
                equal.clear();
            } else if !kind.is_addition() {
                assert!(equal.pop().is_some(), "{row:?} is retracted but absent");
            }
            equal.extend(kind.is_addition().then_some(row));
        }
        let mut table: Vec<_> = rows.into_values().flatten().collect();
        table.sort();
        table
    }
}
