//! The table of a lookup join. It is in memory if it takes a fair share of the budget at most, and else on disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::new_empty_array;
use floodmark_base::{AnyBatch, Batch, Error, Result, error};
use floodmark_expr::Rows;
use floodmark_planner::plan::{Column, Join};
use floodmark_runtime::sink::Run;
use floodmark_runtime::{Context, Graph, Job, Outcome, Settings, Sink, SinkWriter};
use floodmark_state::budget::{Account, Usage};
use floodmark_state::keyed::KeyTable;
use floodmark_state::{ReadOnlyTable, StateResources, TableWriter, codec};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::lookup::TableGraph;
use super::strict_keys;
use crate::common::encoding::{EncodedRows, RowDecoder, encode, encode_key};
use crate::common::pieces::{BATCH_ROWS, PIECE_BYTES, RowSizes};
use crate::row_operator::rows_without_nulls;

/// About what a row adds to the index by key.
const INDEX_BYTES_PER_ROW: usize = 72;
/// How soon the reading of a table ends once its job is told to.
const STOP_POLL: Duration = Duration::from_millis(20);

/// Rows, and which of them each key has.
pub(super) struct IndexedRows {
    pub(super) rows: Rows,
    by_key: KeyTable<SmallVec<[u32; 2]>>,
    /// The size of the widest row, unless each is worth measuring.
    narrow_bytes: Option<usize>,
    sizes: RowSizes,
}

impl IndexedRows {
    /// None of the rows has a key that equals nothing.
    pub(super) fn new(rows: Rows, keys: &[usize]) -> Self {
        let mut by_key = KeyTable::<SmallVec<_>>::default();
        for first in (0..rows.len()).step_by(BATCH_ROWS) {
            let keys = encode_key(&rows.slice(first, BATCH_ROWS.min(rows.len() - first)), keys);
            for (row, slot) in (first as u32..).zip(by_key.slots(keys.iter(), |_| {})) {
                by_key[slot].push(row);
            }
        }
        let sizes = RowSizes::of(rows.columns());
        let narrow_bytes = Some(sizes.widest(rows.len())).filter(|bytes| *bytes <= PIECE_BYTES / BATCH_ROWS);
        Self { rows, by_key, narrow_bytes, sizes }
    }

    #[inline]
    pub(super) fn rows_of(&self, key: &[u8]) -> &[u32] {
        self.by_key.find(key).map_or(&[], |slot| &self.by_key[slot])
    }

    #[inline]
    pub(super) fn row_bytes(&self, row: u32) -> usize {
        self.narrow_bytes.unwrap_or_else(|| self.sizes.get(row as usize))
    }
}

#[derive(Clone)]
enum Place {
    Memory(Arc<IndexedRows>),
    /// A value is an encoded row with its length.
    Disk {
        table: Box<ReadOnlyTable>,
        decoder: RowDecoder,
        keys: Vec<usize>,
    },
}

/// Its clones share its rows.
#[derive(Clone)]
struct LookupTable {
    place: Place,
    memory_bytes: usize,
    _account: Arc<Account>,
}

impl LookupTable {
    /// Runs the graph that has the `rows` of the join's right side, as a job of its own. `None` if the outer job ends first.
    fn read(graph: &TableGraph, join: &Join, context: &Context) -> Result<Option<Self>> {
        let (mut graph, rows) = graph()?;
        let loading = Loading {
            keys: join.right_keys.clone(),
            strict_keys: strict_keys(join, &join.right_keys),
            resources: context.state.clone(),
            batches: Vec::new(),
            size_bytes: 0,
            writer: None,
        };
        let sink = Collector(Arc::new(Mutex::new(Some(loading))));
        graph.sink("lookup", rows, Arc::new(sink.clone()));
        if run_to_end(graph, context)? == Outcome::Cancelled {
            return Ok(None);
        }
        let loading = sink.0.lock().take();
        loading
            .ok_or_else(|| error!(Internal, "a lookup table is gone"))?
            .finish(&join.right.columns)
            .map(Some)
    }

    /// At least the rows that have these keys.
    fn rows_for(&mut self, wanted: &EncodedRows) -> Result<Arc<IndexedRows>> {
        let (table, decoder, keys) = match &mut self.place {
            Place::Memory(rows) => return Ok(Arc::clone(rows)),
            Place::Disk { table, decoder, keys } => (table, decoder, keys),
        };
        let (mut values, mut rows) = (Vec::new(), Vec::<&[u8]>::new());
        table.find(wanted.iter(), |found| values.extend_from_slice(found))?;
        let mut rest = &values[..];
        while !rest.is_empty() {
            rows.push(codec::read(&mut rest)?);
        }
        Ok(Arc::new(IndexedRows::new(Rows::new(decoder.decode(rows.iter().copied())?, rows.len())?, keys)))
    }

    /// In memory, and on disk.
    fn size_bytes(&self) -> (u64, u64) {
        let disk_bytes = if let Place::Disk { table, .. } = &self.place { table.disk_bytes() } else { 0 };
        (self.memory_bytes as u64, disk_bytes)
    }
}

/// The table that all workers of a machine use.
pub(super) struct SharedTable {
    graph: TableGraph,
    join: Arc<Join>,
    reload_interval: Option<Duration>,
    /// With when it was read.
    latest: Mutex<Option<(Result<LookupTable>, Instant)>>,
}

/// One worker's.
pub(super) struct TableCopy {
    shared: Arc<SharedTable>,
    context: Context,
    table: LookupTable,
    read_at: Instant,
    /// One worker does for all.
    reports_size: bool,
}

impl SharedTable {
    pub(super) fn new(graph: TableGraph, join: Arc<Join>, reload_interval: Option<Duration>) -> Self {
        Self { graph, join, reload_interval, latest: Mutex::default() }
    }

    pub(super) fn copy(self: &Arc<Self>, context: &Context) -> Result<TableCopy> {
        let mut latest = self.latest.lock();
        let reports_size = latest.is_none();
        let give_up = || {
            if !context.control.is_aborted() {
                context.control.give_up_start();
            }
            error!(Internal, "the job has ended before its lookup table was read")
        };
        let read = || LookupTable::read(&self.graph, &self.join, context)?.ok_or_else(give_up);
        let (table, read_at) = latest.get_or_insert_with(|| (read(), Instant::now()));
        let table = table.as_ref().map_err(|error| Error::new(error.kind(), error.to_string()))?.clone();
        Ok(TableCopy {
            shared: Arc::clone(self),
            context: context.clone(),
            table,
            read_at: *read_at,
            reports_size,
        })
    }
}

impl TableCopy {
    /// At least the rows that have these keys, from a table that is no older than it may be.
    pub(super) fn rows_for(&mut self, wanted: &EncodedRows) -> Result<Arc<IndexedRows>> {
        let SharedTable { graph, join, reload_interval, latest } = &*self.shared;
        if reload_interval.is_some_and(|interval| self.read_at.elapsed() >= interval)
            && let Some((Ok(table), read_at)) = &mut *latest.lock()
        {
            if *read_at == self.read_at {
                match LookupTable::read(graph, join, &self.context) {
                    Ok(new) => new.into_iter().for_each(|new| *table = new),
                    // A file may be caught while it is replaced.
                    Err(error) => self.context.monitor.notice(&format!(
                        "a lookup table could not be read again, so its last rows stay: {error}"
                    )),
                }
                *read_at = Instant::now();
            }
            (self.table, self.read_at) = (table.clone(), *read_at);
        }
        self.table.rows_for(wanted)
    }

    /// In memory, and on disk.
    pub(super) fn size_bytes(&self) -> (u64, u64) {
        if self.reports_size { self.table.size_bytes() } else { (0, 0) }
    }
}

fn run_to_end(graph: Graph, context: &Context) -> Result<Outcome> {
    let mut settings = Settings::default();
    (settings.workers, settings.clock) = (1, context.clock.clone());
    let job = Job::new(graph, settings)?;
    let (monitor, control, (has_ended, end)) =
        (job.monitor(), job.control(), std::sync::mpsc::channel::<()>());
    let outer = context.control.clone();
    let outcome = std::thread::scope(|scope| {
        scope.spawn(move || {
            while end.recv_timeout(STOP_POLL) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                if outer.is_stopping() || outer.is_aborted() {
                    control.cancel();
                }
            }
        });
        let _until_here = has_ended;
        job.run()
    })?;
    for source in monitor.report().nodes.iter().filter(|node| node.activity.counts.malformed > 0) {
        let (name, skipped) = (&source.name, source.activity.counts.malformed);
        context
            .monitor
            .notice(&format!("the lookup table {name} has {skipped} malformed records, which were skipped"));
    }
    Ok(outcome)
}

/// A table that is being read.
struct Loading {
    keys: Vec<usize>,
    strict_keys: Vec<usize>,
    resources: StateResources,
    batches: Vec<Rows>,
    size_bytes: usize,
    /// Set once the table has proved too large for memory.
    writer: Option<TableWriter>,
}

impl Loading {
    fn add(&mut self, mut rows: Rows) -> Result<()> {
        if let Some(joinable) = rows_without_nulls(&rows, &self.strict_keys) {
            rows = rows.take(&joinable.valid_indices().map(|row| row as u32).collect::<Vec<_>>())?;
        }
        self.size_bytes += rows.size_bytes() + rows.len() * INDEX_BYTES_PER_ROW;
        self.batches.push(rows);
        // The batches are copied once more at the end, and an Arrow column holds 2 GB at most.
        if self.writer.is_none()
            && self.size_bytes <= (self.resources.budget.free_bytes() / 2).min(i32::MAX as usize)
        {
            return Ok(());
        }
        let (writer, mut value) =
            (self.writer.get_or_insert_with(|| TableWriter::new(&self.resources)), Vec::new());
        for rows in self.batches.drain(..) {
            for (key, row) in
                encode_key(&rows, &self.keys).iter().zip(encode(rows.columns(), rows.len()).iter())
            {
                value.clear();
                codec::write_bytes(row, &mut value)?;
                writer.append(key, &value)?;
            }
        }
        Ok(())
    }

    fn finish(self, columns: &[Column]) -> Result<LookupTable> {
        let Self { keys, resources, batches, writer, .. } = self;
        let (place, memory_bytes) = if let Some(writer) = writer {
            let table = Box::new(writer.finish()?);
            let memory_bytes = table.memory_bytes();
            (Place::Disk { table, decoder: RowDecoder::of(columns), keys }, memory_bytes)
        } else {
            let rows = if batches.is_empty() {
                Rows::new(
                    columns.iter().map(|column| new_empty_array(&column.data_type.to_arrow())).collect(),
                    0,
                )?
            } else {
                Rows::concat(&batches.iter().collect::<Vec<_>>())?
            };
            drop(batches);
            let indexed = IndexedRows::new(rows, &keys);
            let memory_bytes = indexed.rows.size_bytes() + indexed.by_key.size_bytes();
            (Place::Memory(Arc::new(indexed)), memory_bytes)
        };
        let mut account = Account::new(&resources.budget);
        account.set(Usage { index_bytes: memory_bytes, ..Usage::default() })?;
        Ok(LookupTable { place, memory_bytes, _account: Arc::new(account) })
    }
}

/// The sink of the job that reads a table.
#[derive(Clone)]
struct Collector(Arc<Mutex<Option<Loading>>>);

impl Sink for Collector {
    fn open(&self, _context: &Context, _run: &Run, _writer: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for Collector {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        let rows = batch.downcast()?;
        self.0.lock().as_mut().map_or(Ok(()), |loading| loading.add(rows))
    }
}
