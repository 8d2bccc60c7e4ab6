//! One Parquet file as a partition. Its offsets count rows.

use std::fs::File;
use std::sync::Arc;

use floodmark_connectors::{read_cursor, write_cursor};
use floodmark_expr::Value;
use floodmark_formats::ParquetReader;
use floodmark_runtime::monitor::Monitor;
use floodmark_runtime::source::{Chunk, Decoded, Partition, PartitionReader, Read};
use floodmark_runtime::{Batch, Context, Result, io_error};

use super::decoding::ScanColumns;

pub(super) struct ParquetFile {
    path: String,
    source: String,
    monitor: Arc<Monitor>,
    columns: Arc<ScanColumns>,
    constants: Vec<Value>,
    rows_read: u64,
    /// The reader, and the size of batch that it was opened for.
    reader: Option<(ParquetReader, usize)>,
}

impl ParquetFile {
    pub(super) fn new(
        context: &Context,
        source: &str,
        partition: &Partition,
        columns: Arc<ScanColumns>,
        constants: Vec<Value>,
    ) -> Result<Self> {
        let (path, source, monitor) = (partition.name.clone(), source.to_owned(), context.monitor.clone());
        Ok(Self {
            path,
            source,
            monitor,
            columns,
            constants,
            rows_read: read_cursor(&partition.cursor)?,
            reader: None,
        })
    }

    fn open(&self, batch_bytes: usize) -> Result<ParquetReader> {
        let file = File::open(&self.path).map_err(|cause| io_error("cannot open", cause))?;
        let reader = ParquetReader::open(
            file,
            &self.columns.fields,
            &self.columns.projection,
            self.rows_read,
            batch_bytes,
        )?;
        for column in reader.missing_columns() {
            self.monitor
                .notice(&format!("{}: a file has no column `{column}`, so it is NULL there", self.source));
        }
        Ok(reader)
    }

    fn next(&mut self, max_bytes: usize) -> Result<Read> {
        // A first look at a file asks for little, which must not set the pace for all of it.
        let (mut reader, batch_bytes) = match self.reader.take() {
            Some((reader, batch_bytes)) if batch_bytes * 2 > max_bytes => (reader, batch_bytes),
            _ => (self.open(max_bytes)?, max_bytes),
        };
        let Some(columns) = reader.next_batch()? else { return Ok(Read::End) };
        self.reader = Some((reader, batch_bytes));
        let rows = self.columns.assemble(columns, &self.constants)?;
        let offsets = self.rows_read..self.rows_read + rows.len() as u64;
        self.rows_read = offsets.end;
        Ok(Read::Chunk(Chunk {
            size_bytes: rows.size_bytes(),
            cursor: write_cursor(&self.rows_read)?,
            decode: Box::new(move || Ok(Decoded::new(rows, offsets.collect()))),
        }))
    }
}

impl PartitionReader for ParquetFile {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        self.next(max_bytes).map_err(|error| error.at(&self.path))
    }

    fn suspend(&mut self) {
        self.reader = None;
    }
}
