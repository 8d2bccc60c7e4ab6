//! One text file as a partition.

use std::fs::File;
use std::sync::Arc;

use floodmark_formats::{Decoder, TextPosition, TextReader};
use floodmark_runtime::source::{Backlog, Partition, PartitionReader, Read, Waker};
use floodmark_runtime::{Batch, Context, Result, io_error};

use crate::chunks::{Decoding, read_cursor, write_cursor};
use crate::streams::read_pipe;

/// A compressed file is unpacked from its start when it is opened again, so past this it stays open.
const MAX_BYTES_TO_UNPACK_AGAIN: u64 = 1 << 20;

/// Reads a text file in chunks of whole records. The file is open only while it is being read.
struct TextFile<D> {
    decoding: Arc<Decoding<D>>,
    position: TextPosition,
    state: State,
}

enum State {
    Closed,
    Open { reader: Box<TextReader>, file_bytes: u64 },
    Finished,
}

/// The reader of a text file, or of a pipe or device. `source` is what notices call the files that it is one of.
pub fn read_text<D: Decoder<Batch: Batch>>(
    context: &Context,
    source: &str,
    partition: &Partition,
    decoder: Arc<D>,
    waker: Waker,
) -> Result<Box<dyn PartitionReader>> {
    if std::fs::metadata(&partition.name).is_ok_and(|found| !found.is_file()) {
        return read_pipe(context, partition, decoder, waker);
    }
    Ok(Box::new(TextFile::new(context, source, partition, decoder)?))
}

impl<D: Decoder<Batch: Batch>> TextFile<D> {
    fn new(context: &Context, source: &str, partition: &Partition, decoder: Arc<D>) -> Result<Self> {
        let decoding = Decoding {
            decoder,
            partition: partition.name.clone(),
            source: source.to_owned(),
            monitor: context.monitor.clone(),
            base_offset: 0,
        };
        Ok(Self {
            decoding: Arc::new(decoding),
            position: read_cursor(&partition.cursor)?,
            state: State::Closed,
        })
    }

    fn next(&mut self, max_bytes: usize) -> Result<Read> {
        if matches!(self.state, State::Closed) {
            let file =
                File::open(&self.decoding.partition).map_err(|cause| io_error("cannot open", cause))?;
            let file_bytes = file.metadata().map_err(|cause| io_error("cannot open", cause))?.len();
            let reader = Box::new(TextReader::from_file(file, &*self.decoding.decoder, self.position)?);
            self.state = State::Open { reader, file_bytes };
        }
        let State::Open { reader, .. } = &mut self.state else { return Ok(Read::End) };
        let text = reader.next_chunk(max_bytes)?;
        if reader.is_finished() {
            self.state = State::Finished;
        }
        let Some(text) = text else { return Ok(Read::End) };
        self.position = text.end;
        Ok(Read::Chunk(self.decoding.chunk(text, write_cursor(&self.position)?)))
    }
}

impl<D: Decoder<Batch: Batch>> PartitionReader for TextFile<D> {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        self.next(max_bytes).map_err(|error| error.at(&self.decoding.partition))
    }

    fn suspend(&mut self) {
        if let State::Open { reader, .. } = &self.state
            && (reader.can_seek() || self.position.offset <= MAX_BYTES_TO_UNPACK_AGAIN)
        {
            self.state = State::Closed;
        }
    }

    fn backlog(&self) -> Option<Backlog> {
        match &self.state {
            State::Open { reader, file_bytes } if reader.can_seek() => {
                Some(Backlog::Bytes(file_bytes.saturating_sub(self.position.offset)))
            }
            State::Finished => Some(Backlog::Bytes(0)),
            _ => None,
        }
    }
}
