//! Stands between the runtime and a format's reader, which opens its file by name whenever it needs to.
//!
//! By then the name may stand for another file, so each chunk counts only if the file is still the one in the cursor.
//! In a watched folder, the [tracker](super::tracker) will tell what has become of a file that is not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use floodmark_base::{Error, ErrorKind, Result, bail};
use floodmark_runtime::source::{Backlog, Chunk, Decoded, Partition, PartitionReader, Read, Waker};
use floodmark_runtime::{Context, Source};

use super::cursor::FileCursor;
use super::growth::{Growth, OpenQuotes};
use super::identity::{OpenFile, Stamp};
use super::{FileSource, FileToRead, Open};

/// A copy keeps no reader waiting longer between two writes, so after this the user hears of the wait.
const REPORT_AFTER: Duration = Duration::from_secs(2);

pub(super) struct FileReader {
    context: Context,
    open: Arc<Open>,
    name: String,
    cursor: FileCursor,
    is_watched: bool,
    open_quotes: OpenQuotes,
    waker: Waker,
    format_reader: Option<Box<dyn PartitionReader>>,
    /// The file when its content was last compared.
    verified: Option<Stamp>,
    state: State,
}

enum State {
    Reading,
    /// The error stands unless the file grows, as one does that is still being copied.
    Incomplete {
        error: Error,
        growth: Growth,
        since: Instant,
    },
    /// It has been read, or its name is now that of another file or of none.
    Closed,
}

impl FileReader {
    pub(super) fn new(
        context: &Context,
        source: &FileSource,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Self> {
        let cursor = FileCursor::read(&partition.cursor)?;
        Ok(Self {
            context: context.clone(),
            open: Arc::clone(&source.open),
            name: partition.name.clone(),
            state: if cursor.is_read { State::Closed } else { State::Reading },
            cursor,
            is_watched: !source.is_bounded() && !source.is_pipe(),
            open_quotes: Arc::clone(&source.open_quotes),
            waker,
            format_reader: None,
            verified: None,
        })
    }

    fn read_format(&mut self, max_bytes: usize) -> Result<Read> {
        if let Some(reader) = &mut self.format_reader {
            return reader.read(max_bytes);
        }
        let file = FileToRead {
            remote: None,
            path: &self.name,
            cursor: &self.cursor.position,
            growth: self
                .is_watched
                .then(|| Growth::new(&self.name, self.cursor.has_grown, &self.open_quotes)),
            waker: self.waker.clone(),
        };
        let reader = (self.open)(&self.context, file).map_err(|error| error.at(&self.name))?;
        self.format_reader.insert(reader).read(max_bytes)
    }

    /// Whether the name stands for the cursor's file. `None` if it stands for none.
    fn is_same_file(&mut self) -> Result<Option<bool>> {
        let Some(identity) = self.cursor.identity else { return Ok(Some(true)) };
        if self.verified.is_some() && self.verified == Stamp::at(&self.name)? {
            return Ok(Some(true));
        }
        let Some(file) = OpenFile::at(&self.name)? else { return Ok(None) };
        self.verified = file.continues(identity.content)?.then_some(file.stamp);
        Ok(Some(self.verified.is_some()))
    }

    fn with_file_cursor(&mut self, chunk: Chunk) -> Result<Chunk> {
        self.cursor.is_read = self.backlog().is_some_and(Backlog::is_empty);
        let file = FileCursor { position: Vec::new(), ..self.cursor.clone() };
        let wrap = move |position| FileCursor { position, ..file.clone() }.write();
        let Chunk { size_bytes, cursor: position, decode } = chunk;
        let cursor = wrap(position.clone())?;
        let decode = move || {
            let decoded = decode()?;
            Ok(Decoded::in_order(move || {
                let (decoded, position) = decoded.finish(position)?;
                Ok((decoded, wrap(position)?))
            }))
        };
        Ok(Chunk { size_bytes, cursor, decode: Box::new(decode) })
    }

    fn wait(&mut self) -> Result<Read> {
        let State::Incomplete { error, growth, since } = &mut self.state else {
            return Ok(if self.cursor.is_read { Read::End } else { Read::Fetching });
        };
        if growth.is_over() {
            return Err(Error::new(error.kind(), error.to_string()));
        }
        if since.elapsed() >= REPORT_AFTER {
            self.context.monitor.notice(&format!("{error}; waiting, in case it is still being written"));
        }
        Ok(Read::Fetching)
    }
}

impl PartitionReader for FileReader {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        if !matches!(self.state, State::Reading) {
            return self.wait();
        }
        let read = self.read_format(max_bytes);
        if matches!(read, Ok(Read::Fetching | Read::CaughtUp)) {
            return read;
        }
        // A reader that has its file open can finish it although it has been removed.
        self.state = match (self.is_same_file()?, read) {
            (Some(false), _) if !self.is_watched => {
                bail!(Io, "{}: it was replaced or rewritten while it was being read", self.name)
            }
            (Some(false), _) | (None, Err(_)) if self.is_watched => State::Closed,
            (_, Err(error)) if self.is_watched && error.kind() == ErrorKind::Io => State::Incomplete {
                error,
                growth: Growth::new(&self.name, true, &self.open_quotes),
                since: Instant::now(),
            },
            (_, Ok(Read::Chunk(chunk))) if self.cursor.identity.is_some() => {
                return self.with_file_cursor(chunk).map(Read::Chunk);
            }
            (_, read) => return read,
        };
        self.format_reader = None;
        self.wait()
    }

    fn suspend(&mut self) {
        self.format_reader.iter_mut().for_each(|reader| reader.suspend());
    }

    fn backlog(&self) -> Option<Backlog> {
        self.format_reader.as_ref()?.backlog()
    }
}
