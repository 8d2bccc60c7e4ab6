//! The file source: a file, a folder or a glob, with one partition for each file.

mod list;
mod overlap;
mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use floodmark_formats::Decoder;
use floodmark_runtime::source::{Partition, PartitionReader, Waker};
use floodmark_runtime::{Batch, Context, Result, Source, bail};
pub use list::list_files;
pub use overlap::{is_read_by_source, is_same_file};
pub use text::read_text;

type Open = dyn Fn(&Context, &Partition, Waker) -> Result<Box<dyn PartitionReader>> + Send + Sync;

/// Reads each file once, from start to end. A partition's name is its file's path.
pub struct FileSource {
    path: PathBuf,
    monitor_interval: Option<Duration>,
    open: Box<Open>,
}

impl FileSource {
    /// Reads text files with a decoder.
    pub fn new(path: impl AsRef<Path>, decoder: impl Decoder<Batch: Batch>) -> Self {
        let (decoder, source) = (Arc::new(decoder), path.as_ref().display().to_string());
        Self::with_reader(path, move |context, partition, waker| {
            read_text(context, &source, partition, decoder.clone(), waker)
        })
    }

    /// Reads each file with the reader that `open` makes for it.
    pub fn with_reader(
        path: impl AsRef<Path>,
        open: impl Fn(&Context, &Partition, Waker) -> Result<Box<dyn PartitionReader>> + Send + Sync + 'static,
    ) -> Self {
        Self { path: path.as_ref().to_owned(), monitor_interval: None, open: Box::new(open) }
    }

    /// Keeps looking for new files, so that the source never ends.
    #[must_use]
    pub fn monitor(mut self, interval: Option<Duration>) -> Self {
        self.monitor_interval = interval;
        self
    }
}

impl Source for FileSource {
    fn is_bounded(&self) -> bool {
        self.monitor_interval.is_none()
    }

    fn discover(&self, context: &Context, _is_first: bool) -> Result<Vec<Partition>> {
        let (files, path) = (list_files(&self.path)?, self.path.display());
        if files.is_empty() && self.is_bounded() {
            if !self.path.exists() {
                bail!(Io, "no file matches '{path}'");
            }
            context.monitor.notice(&format!(
                "{path}: there are no files here; names that start with '.' or '_' are hidden"
            ));
        }
        Ok(files.into_iter().map(|name| Partition { name, cursor: Vec::new() }).collect())
    }

    fn identity(&self, partition: &str) -> String {
        std::fs::canonicalize(partition)
            .map_or_else(|_| partition.to_owned(), |path| path.display().to_string())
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
        (self.open)(context, partition, waker).map_err(|error| error.at(&partition.name))
    }
}
