//! One text file as a partition.

use std::fs::File;
use std::sync::Arc;

use floodmark_base::{Batch, Result, io_error};
use floodmark_formats::{Decoder, TextPosition, TextReader};
use floodmark_runtime::Context;
use floodmark_runtime::source::{Backlog, PartitionReader, Read};

use super::{FileToRead, Growth};
use crate::Decider;
use crate::filesystem::objects::RemoteFile;
use crate::text::chunks::{Decoding, read_text_cursor};
use crate::text::stream::read_pipe;

/// A compressed file is unpacked from its start when it is opened again, so past this it stays open.
const MAX_BYTES_TO_UNPACK_AGAIN: u64 = 1 << 20;

/// Reads a text file in chunks of whole records. The file is open only while it is being read.
struct TextFile<D> {
    decoding: Arc<Decoding<D>>,
    remote: Option<RemoteFile>,
    position: TextPosition,
    growth: Option<Growth>,
    state: State,
}

enum State {
    Closed,
    Open {
        reader: Box<TextReader>,
        file_bytes: u64,
    },
    /// The file ends with what may be only the beginning of a record.
    AwaitingRest {
        file_bytes: u64,
    },
    Finished,
}

/// The reader of a text file, or of a pipe or device. `source` is what notices call the files that it is one of.
pub fn read_text<D: Decoder<Batch: Batch>>(
    context: &Context,
    source: &str,
    file: FileToRead<'_>,
    decoder: Arc<D>,
) -> Result<Box<dyn PartitionReader>> {
    if std::fs::metadata(file.path).is_ok_and(|found| !found.is_file()) {
        return read_pipe(context, file, decoder);
    }
    let (position, decisions) = read_text_cursor(file.cursor)?;
    let decider = Decider::restore(decisions, source, context)?;
    let decoding = Arc::new(Decoding { decoder, decider, partition: file.path.to_owned(), base_offset: 0 });
    Ok(Box::new(TextFile {
        decoding,
        remote: file.remote,
        position,
        growth: file.growth,
        state: State::Closed,
    }))
}

impl<D: Decoder<Batch: Batch>> TextFile<D> {
    fn open(&self, is_complete: bool) -> Result<State> {
        let Decoding { decoder, decider, partition, .. } = &*self.decoding;
        if let Some(remote) = &self.remote {
            let reader =
                TextReader::resume_remote(remote.open(), &**decoder, self.position, &decider.decisions())?;
            return Ok(State::Open { reader: Box::new(reader), file_bytes: remote.object.size_bytes });
        }
        let file = File::open(partition).map_err(|cause| io_error("cannot open", cause))?;
        let file_bytes = file.metadata().map_err(|cause| io_error("cannot open", cause))?.len();
        let open = if self.growth.is_some() { TextReader::follow } else { TextReader::resume };
        let mut reader = Box::new(open(file, &**decoder, self.position, &decider.decisions())?);
        reader.open_quote = self.growth.as_ref().and_then(Growth::take_open_quote);
        if is_complete {
            reader.stop_following();
        }
        Ok(State::Open { reader, file_bytes })
    }

    fn next(&mut self, max_bytes: usize) -> Result<Read> {
        match self.state {
            State::AwaitingRest { .. } if self.growth.as_mut().is_some_and(|growth| !growth.is_over()) => {
                return Ok(Read::Fetching);
            }
            State::AwaitingRest { .. } => self.state = self.open(true)?,
            State::Closed => self.state = self.open(false)?,
            _ => {}
        }
        let State::Open { reader, file_bytes } = &mut self.state else { return Ok(Read::End) };
        let Some(text) = reader.next_chunk(max_bytes)? else {
            let awaits_rest = *file_bytes > 0 && reader.awaits_rest();
            if let Some((growth, quote)) = self.growth.as_ref().zip(reader.open_quote).filter(|_| awaits_rest)
            {
                growth.keep_open_quote(quote);
            }
            self.state =
                if awaits_rest { State::AwaitingRest { file_bytes: *file_bytes } } else { State::Finished };
            return Ok(if awaits_rest { Read::Fetching } else { Read::End });
        };
        if reader.is_finished() {
            self.state = State::Finished;
        }
        self.position = text.end;
        self.decoding.chunk(text, self.position).map(Read::Chunk)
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
            State::AwaitingRest { file_bytes } => {
                Some(Backlog::Bytes(file_bytes.saturating_sub(self.position.offset).max(1)))
            }
            State::Finished => Some(Backlog::Bytes(0)),
            _ => None,
        }
    }
}
