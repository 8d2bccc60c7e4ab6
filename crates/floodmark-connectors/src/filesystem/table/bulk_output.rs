//! Writes one file of a format such as Parquet.
//!
//! Such a writer sets about 90 KB aside for each column as soon as it has a row, and a partitioned table has thousands of open
//! files. So a file's rows stay in Arrow's form until they take as much themselves.

use std::io::Write;
use std::sync::Arc;

use floodmark_base::Result;
use floodmark_expr::Rows;
use floodmark_formats::{BulkEncoder, BulkWriter};
use parking_lot::Mutex;

use crate::filesystem::sink::FileEncoder;

/// How many rows go to the file before its size is looked at again.
const STEP_ROWS: usize = 8192;
const WRITER_BYTES_PER_COLUMN: usize = 96 << 10;

pub(super) struct BulkOutput {
    writer: Box<dyn BulkWriter>,
    written: SharedBuffer,
    columns: Vec<usize>,
    handed_over_bytes: usize,
    /// The rows that the writer has yet to get, in batches of which each is over twice as long as the next.
    waiting: Vec<Rows>,
    waiting_bytes: usize,
    /// What the writer takes. It is zero until it has rows.
    writer_bytes: usize,
}

impl BulkOutput {
    pub(super) fn new(encoder: &dyn BulkEncoder, columns: Vec<usize>) -> Result<Self> {
        let written = SharedBuffer::default();
        let writer = encoder.create(Box::new(written.clone()))?;
        Ok(Self {
            writer,
            written,
            columns,
            handed_over_bytes: 0,
            waiting: Vec::new(),
            waiting_bytes: 0,
            writer_bytes: 0,
        })
    }

    fn wait(&mut self, mut rows: Rows) -> Result<()> {
        while let Some(earlier) = self.waiting.pop_if(|earlier| earlier.len() <= 2 * rows.len()) {
            self.waiting_bytes -= earlier.batch().get_array_memory_size();
            rows = Rows::concat(&[&earlier, &rows])?;
        }
        self.waiting_bytes += rows.batch().get_array_memory_size();
        self.waiting.push(rows);
        Ok(())
    }

    fn write_waiting(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        self.waiting.drain(..).try_for_each(|rows| self.writer.write(rows.columns()))
    }

    fn hand_over(&mut self, out: &mut Vec<u8>) {
        let written = std::mem::take(&mut *self.written.0.lock());
        self.handed_over_bytes += written.len();
        out.extend(written);
    }
}

impl FileEncoder<Rows> for BulkOutput {
    fn encode(&mut self, batch: &Rows, rows: &[u32], out: &mut Vec<u8>, full_at: usize) -> Result<usize> {
        let rows = &rows[..rows.len().min(STEP_ROWS)];
        self.wait(Rows::new(batch.select(&self.columns), batch.len())?.take(rows)?)?;
        let set_aside_bytes = self.columns.len() * WRITER_BYTES_PER_COLUMN;
        // Only the writer can tell whether they fill the file.
        if self.writer_bytes > 0
            || self.waiting_bytes >= set_aside_bytes.min(full_at.saturating_sub(out.len()))
        {
            self.write_waiting()?;
            self.writer_bytes = self.writer.memory_bytes().max(set_aside_bytes);
            self.hand_over(out);
        }
        Ok(rows.len())
    }

    fn held_bytes(&self) -> usize {
        self.writer.size_bytes().saturating_sub(self.handed_over_bytes)
    }

    fn memory_bytes(&self) -> usize {
        self.waiting_bytes + self.writer_bytes
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.write_waiting()?;
        self.writer.flush()?;
        self.writer_bytes = 0;
        self.hand_over(out);
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Vec<u8>) -> Result<()> {
        self.write_waiting()?;
        self.writer.finish()?;
        out.append(&mut self.written.0.lock());
        Ok(())
    }
}

/// Lets the bytes be taken from under a writer that owns its destination.
#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
