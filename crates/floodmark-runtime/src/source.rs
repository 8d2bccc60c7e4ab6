//! Sources: partitions that hand out chunks in order, which any worker can then decode.
//!
//! A [`Source`] finds [`Partition`]s: files, or the partitions of a topic. Each is owned by one worker, whose
//! [`PartitionReader`] cuts it into [`Chunk`]s. Cutting is cheap and in order. Decoding is costly and needs no order, so it is a
//! closure that an idle worker can run.
//!
//! Two things make a source exactly-once. A record's offset is the same whenever it is read, since it is part of the record's
//! position. And opening a partition at a chunk's [`Cursor`] gives exactly the records after that chunk.

use std::thread::Thread;
use std::time::Duration;

use floodmark_base::{AnyBatch, Batch, Result};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::tracker::{Amendment, PartitionTracker, TrackerStart};

/// Where a partition goes on after a chunk, in the source's own versioned form. It is stored in checkpoints.
pub type Cursor = Vec<u8>;

/// A partition that a source has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    /// What users and checkpoints call it: a path, or `topic-3`.
    pub name: String,
    /// Where to start. It is ignored for a partition that the job already knows.
    pub cursor: Cursor,
}

/// Something to read from.
pub trait Source: Send + Sync + 'static {
    /// Whether all partitions end, and no new ones come.
    fn is_bounded(&self) -> bool;

    /// Whether a reader may have to wait for records that do not exist yet. A pipe is live although it ends.
    fn is_live(&self) -> bool {
        !self.is_bounded()
    }

    /// Whether its partitions end and new ones follow, as files do in a watched folder. Between them it holds the watermark.
    fn waits_for_partitions(&self) -> bool {
        false
    }

    /// All partitions that exist now, in the order of the time contract. It may block.
    ///
    /// One thread of one machine calls it: at the start, and then at the
    /// [`discovery_interval`](Self::discovery_interval). `is_first` is true at the start of a job's
    /// first run; partitions that are new in any other call should be read from their beginning.
    ///
    /// A job with checkpoints calls it twice at its start: first as a check, before it takes over the location.
    fn discover(&self, context: &Context, is_first: bool) -> Result<Vec<Partition>>;

    /// What is asked in place of [`discover`](Self::discover), if the source's partitions can change.
    fn track(
        &self,
        _context: &Context,
        _start: TrackerStart<'_>,
    ) -> Result<Option<Box<dyn PartitionTracker>>> {
        Ok(None)
    }

    /// A partition's cursor with its tracker's news worked in.
    fn amend(&self, cursor: &[u8], _amendment: &Amendment) -> Result<Cursor> {
        Ok(cursor.to_vec())
    }

    /// Makes a connection that [`open`](Self::open) will use, where only that shows whether the source is there.
    /// A job on one machine calls it before it takes over a checkpoint location.
    fn connect(&self) -> Result<()> {
        Ok(())
    }

    /// What is the same for all the names of one partition, so that a restore knows it under another.
    fn identity(&self, partition: &str) -> String {
        partition.to_owned()
    }

    /// Whether to go on with a checkpoint's partition that has not been found again.
    fn still_reads(&self, _partition: &str) -> bool {
        true
    }

    /// How often to look for new partitions.
    fn discovery_interval(&self) -> Option<Duration> {
        None
    }

    /// Starts reading a partition, on the worker that owns it, when its first turn comes.
    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>>;

    /// Whether it begins with a snapshot, and then takes rows of that back. What is left of its past is then of no use.
    fn starts_with_snapshot(&self) -> bool {
        false
    }

    /// Whether its partitions are parts of one log, with no watermarks to order them. One worker then reads them in turn.
    fn is_one_log(&self) -> bool {
        false
    }

    /// Whether its partitions must be read on the machine on which [`on_checkpoint`](Self::on_checkpoint) is called.
    fn stays_with_coordinator(&self) -> bool {
        false
    }

    /// Whether chunks carry [`Decoded::marks`].
    fn emits_watermarks(&self) -> bool {
        false
    }

    /// Whether it gives again what it has given since a checkpoint, so that a restart loses nothing.
    fn can_resume(&self) -> bool {
        self.past() != Past::Gone
    }

    fn past(&self) -> Past {
        Past::Gone
    }

    /// The cursor from which a partition gives again what it has given, for a [rebuild](crate::rebuild). `first` is the
    /// one that it was found with, if that is known and the source has no [tracker](Self::track).
    fn rewind(&self, _context: &Context, _partition: &Partition, _first: Option<&[u8]>) -> Result<Rewound> {
        Ok(Rewound { cursor: Some(Cursor::new()), gap: None })
    }

    /// A checkpoint with these cursors is durable and its output is committed. It may block.
    fn on_checkpoint(&self, _partitions: &[Partition]) -> Result<()> {
        Ok(())
    }
}

/// What has become of the records that a source has given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Past {
    Gone,
    /// They can be read again, unless they have been removed.
    Stored,
    /// They can be made again, and so can later ones without end.
    Generated,
}

/// A partition at its earliest.
pub struct Rewound {
    /// `None` if nothing is left.
    pub cursor: Option<Cursor>,
    /// What is missing, if anything.
    pub gap: Option<String>,
}

/// Reads one partition.
pub trait PartitionReader {
    /// The next records, about `max_bytes` of them but at least one. It must not wait for records to arrive.
    ///
    /// Only the owner runs this, so leave as much work as possible to the chunk's decoder.
    fn read(&mut self, max_bytes: usize) -> Result<Read>;

    /// The partition is far from its next turn: close files and free buffers until the next `read`.
    fn suspend(&mut self) {}

    /// How much is known to be unread.
    fn backlog(&self) -> Option<Backlog> {
        None
    }
}

/// What a partition has yet to read, in the unit that its source knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backlog {
    Records(u64),
    Bytes(u64),
}

impl Backlog {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::Records(0) | Self::Bytes(0))
    }
}

/// What a read found.
pub enum Read {
    Chunk(Chunk),
    /// Every record that exists has been read. Only this lets a partition become idle.
    CaughtUp,
    /// There may be records, but they have not arrived here yet.
    Fetching,
    /// The partition does not exist, but may come back. It is idle meanwhile, with or without an idle timeout.
    Deleted,
    End,
}

/// Records that are not decoded yet.
pub struct Chunk {
    pub size_bytes: usize,
    /// Where to go on after this chunk.
    pub cursor: Cursor,
    /// Runs once, on any worker, possibly beside the decoders of the same partition's other chunks.
    pub decode: Box<dyn FnOnce() -> Result<Decoded> + Send>,
}

/// The records of a chunk.
#[non_exhaustive]
pub struct Decoded {
    pub batch: AnyBatch,
    /// For each row, its record's offset in the partition. They never go down, also across restarts.
    pub offsets: Vec<u64>,
    /// The source's own watermarks, in order.
    pub marks: Vec<Mark>,
    /// The records that were skipped, in order.
    pub malformed: Vec<Malformed>,
    /// How many records had no row in them, such as Kafka's tombstones.
    pub empty_records: u64,
    /// By the source's own clock, no later record is from before this. See [`WatermarkSettings::progress_delay`](crate::WatermarkSettings::progress_delay).
    pub progress: Option<EpochMillis>,
    /// Set if the rows are from a snapshot of a table.
    pub snapshot: Option<SnapshotPart>,
    pub(crate) in_order: Option<InOrder>,
}

/// A snapshot's rows are in no order of time, so the watermarks that they give count only after the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotPart {
    MoreFollows,
    Last,
}

/// Gives a chunk's records and the cursor after them.
type InOrder = Box<dyn FnOnce() -> Result<(Decoded, Cursor)> + Send>;

impl Decoded {
    /// Rows with no marks and nothing skipped.
    pub fn new(batch: impl Batch, offsets: Vec<u64>) -> Self {
        Self {
            batch: AnyBatch::new(batch),
            offsets,
            marks: Vec::new(),
            malformed: Vec::new(),
            empty_records: 0,
            progress: None,
            snapshot: None,
            in_order: None,
        }
    }

    /// Records that depend on the chunks before theirs. The partition's owner calls `finish` once it has
    /// processed those, and takes its cursor in place of the [chunk's](Chunk::cursor).
    pub fn in_order(finish: impl FnOnce() -> Result<(Self, Cursor)> + Send + 'static) -> Self {
        Self { in_order: Some(Box::new(finish)), ..Self::new(Vec::<()>::new(), Vec::new()) }
    }

    /// Converts the batch, now or when it is finished.
    pub fn map_batch(mut self, convert: fn(AnyBatch) -> Result<AnyBatch>) -> Result<Self> {
        let Some(finish) = self.in_order.take() else {
            return Ok(Self { batch: convert(self.batch)?, ..self });
        };
        Ok(Self::in_order(move || {
            let (decoded, cursor) = finish()?;
            Ok((decoded.map_batch(convert)?, cursor))
        }))
    }

    /// The records of a chunk whose turn has come, and the cursor after them.
    pub fn finish(mut self, cursor: Cursor) -> Result<(Self, Cursor)> {
        self.in_order.take().map_or(Ok((self, cursor)), |finish| finish())
    }

    /// Keeps the records at these offsets, and tells whether there were later ones.
    pub(crate) fn keep(&mut self, offsets: std::ops::Range<u64>) -> bool {
        let [start, end] =
            [offsets.start, offsets.end].map(|at| self.offsets.partition_point(|own| *own < at));
        let has_later =
            end < self.offsets.len() || self.malformed.iter().any(|bad| bad.offset >= offsets.end);
        self.malformed.retain(|bad| offsets.contains(&bad.offset));
        if end - start < self.offsets.len() {
            (self.batch, self.offsets) = (self.batch.rows_in(start..end), self.offsets[start..end].to_vec());
            self.marks.retain(|mark| mark.after_rows <= end);
            self.marks.iter_mut().for_each(|mark| mark.after_rows = mark.after_rows.saturating_sub(start));
        }
        has_later
    }

    /// Counts as empty those of the chunk's `records` that gave no row and are not malformed.
    pub fn count_empty(&mut self, records: usize) {
        let with_rows = self.offsets.chunk_by(|left, right| left == right).count();
        let has_no_row = |bad: &&[Malformed]| self.offsets.binary_search(&bad[0].offset).is_err();
        let malformed = self.malformed.chunk_by(|left, right| left.offset == right.offset);
        self.empty_records = records.saturating_sub(with_rows + malformed.filter(has_no_row).count()) as u64;
    }
}

/// A watermark between the rows of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// How many rows come before it.
    pub after_rows: usize,
    pub watermark: EpochMillis,
}

/// A record that could not be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Malformed {
    pub offset: u64,
    pub raw: Vec<u8>,
    /// What is wrong with it.
    pub message: String,
    /// Whether it still gave a row, with NULL for what could not be read.
    pub is_kept: bool,
}

/// Tells a worker that a partition has records. Without it, the worker looks again within milliseconds.
#[derive(Debug, Clone)]
pub struct Waker(Thread);

impl Waker {
    /// A waker for the calling thread.
    pub fn current() -> Self {
        Self(std::thread::current())
    }

    /// Ends the worker's wait.
    pub fn wake(&self) {
        self.0.unpark();
    }
}
