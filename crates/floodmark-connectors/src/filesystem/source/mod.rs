//! The file source: a file, a folder or a glob, with one partition for each file.

mod cursor;
mod growth;
mod identity;
mod list;
mod overlap;
mod reader;
mod selection;
mod successors;
mod text;
mod tracker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use floodmark_base::{Batch, Result};
use floodmark_formats::Decoder;
use floodmark_runtime::source::{Cursor, Partition, PartitionReader, Past, Rewound, Waker};
use floodmark_runtime::tracker::{Amendment, PartitionTracker, TrackerStart};
use floodmark_runtime::{Context, Source};
pub use growth::Growth;
pub(super) use list::is_hidden;
pub use list::list_files;
pub use overlap::{is_read_by_source, is_same_file};
pub use text::read_text;

use self::cursor::FileCursor;
use self::growth::OpenQuotes;
use self::identity::OpenFile;
use self::reader::FileReader;
use self::tracker::FileTracker;
use super::objects::RemoteFile;

/// What a format's reader is made from.
pub struct FileToRead<'a> {
    pub path: &'a str,
    /// Set if the path is a URL.
    pub remote: Option<RemoteFile>,
    /// The reader's own, or empty.
    pub cursor: &'a [u8],
    /// `None` unless the file may still grow.
    pub growth: Option<Growth>,
    pub waker: Waker,
}

type Open = dyn Fn(&Context, FileToRead<'_>) -> Result<Box<dyn PartitionReader>> + Send + Sync;
type Filter = dyn Fn(&Path) -> bool + Send + Sync;

/// Reads each record of each file once. A partition's name is its file's path.
#[derive(Clone)]
pub struct FileSource {
    pub(super) path: PathBuf,
    monitor_interval: Option<Duration>,
    pub(super) filter: Option<Arc<Filter>>,
    pub(super) open: Arc<Open>,
    open_quotes: OpenQuotes,
    pub(super) is_one_log: bool,
}

impl FileSource {
    /// Reads text files with a decoder.
    pub fn new(path: impl AsRef<Path>, decoder: impl Decoder<Batch: Batch>) -> Self {
        let (decoder, source) = (Arc::new(decoder), path.as_ref().display().to_string());
        Self::with_reader(path, move |context, file| read_text(context, &source, file, decoder.clone()))
    }

    /// Reads each file with the reader that `open` makes for it. An I/O error of that reader is taken to mean that
    /// a file which may grow is not complete yet.
    pub fn with_reader(
        path: impl AsRef<Path>,
        open: impl Fn(&Context, FileToRead<'_>) -> Result<Box<dyn PartitionReader>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            monitor_interval: None,
            filter: None,
            open: Arc::new(open),
            open_quotes: OpenQuotes::default(),
            is_one_log: false,
        }
    }

    /// Keeps looking for new files and new lines, so that the source never ends.
    #[must_use]
    pub fn monitor(mut self, interval: Option<Duration>) -> Self {
        self.monitor_interval = interval;
        self
    }

    /// Reads only the files that pass a test.
    #[must_use]
    pub fn filter(mut self, filter: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(Arc::new(filter));
        self
    }

    fn is_pipe(&self) -> bool {
        self.path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    }
}

impl Source for FileSource {
    fn is_bounded(&self) -> bool {
        self.monitor_interval.is_none()
    }

    fn is_live(&self) -> bool {
        !self.is_bounded() || self.is_pipe()
    }

    /// Only a pipe is not [tracked](Self::track).
    fn discover(&self, _context: &Context, _is_first: bool) -> Result<Vec<Partition>> {
        Ok(list_files(&self.path)?.into_iter().map(|name| Partition { name, cursor: Vec::new() }).collect())
    }

    fn track(&self, context: &Context, start: TrackerStart<'_>) -> Result<Option<Box<dyn PartitionTracker>>> {
        if self.is_pipe() {
            return Ok(None);
        }
        Ok(Some(Box::new(FileTracker::new(self, context, &start)?)))
    }

    fn amend(&self, cursor: &[u8], amendment: &Amendment) -> Result<Cursor> {
        let (mut cursor, news) = (FileCursor::read(cursor)?, FileCursor::read(&amendment.news)?);
        cursor.identity = news.identity;
        cursor.has_grown |= amendment.has_more;
        cursor.is_read = news.is_read || (cursor.is_read && !amendment.has_more);
        cursor.write()
    }

    fn past(&self) -> Past {
        if self.is_pipe() { Past::Gone } else { Past::Stored }
    }

    fn rewind(&self, _context: &Context, partition: &Partition, _first: Option<&[u8]>) -> Result<Rewound> {
        let (name, read) = (&partition.name, FileCursor::read(&partition.cursor)?);
        let gap = match OpenFile::at(name)? {
            Some(file) if read.identity.map_or(Ok(true), |identity| file.continues(identity.content))? => {
                let cursor = FileCursor { is_read: false, position: Vec::new(), ..read }.write()?;
                return Ok(Rewound { cursor: Some(cursor), gap: None });
            }
            Some(_) => format!("{name} has been replaced or rewritten"),
            None => format!("{name} is gone"),
        };
        Ok(Rewound { cursor: None, gap: Some(gap) })
    }

    fn is_one_log(&self) -> bool {
        self.is_one_log
    }

    fn waits_for_partitions(&self) -> bool {
        self.monitor_interval.is_some()
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.monitor_interval
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let reader = FileReader::new(context, self, partition, waker);
        Ok(Box::new(reader.map_err(|error| error.at(&partition.name))?))
    }
}
