//! Writes files that stay hidden, behind a leading dot, until their checkpoint is durable.

mod commit;
mod part;
mod rollback;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use floodmark_base::{Batch, Result, io_error};
use floodmark_runtime::sink::{Committable, Run, UnclaimedOutputRecovery};
use floodmark_runtime::{Context, Sink, SinkWriter};
use floodmark_state::checkpoint::random_id;
use floodmark_state::store::create_folder;
use parking_lot::Mutex;

use self::commit::Prepared;
pub(crate) use self::part::job_prefix;
use self::writer::FileWriter;

/// How the rows of a batch become the bytes of files.
pub trait FileFormat: Send + Sync + 'static {
    type Batch: Batch;

    /// Without the dot.
    fn extension(&self) -> &str;

    /// Whether a file is complete after any row, and can therefore stay open over a checkpoint.
    fn is_row_by_row(&self) -> bool;

    /// The rows that go to each subfolder, in order. The sink's own folder is `""`.
    fn partition(&self, batch: &Self::Batch) -> Result<Vec<(String, Vec<u32>)>>;

    /// Starts a file.
    fn encoder(&self) -> Result<Box<dyn FileEncoder<Self::Batch>>>;
}

/// Encodes one file.
pub trait FileEncoder<B> {
    /// Appends the first of `rows` to `out`, and more until it is `full_at` bytes long. Returns how many.
    fn encode(&mut self, batch: &B, rows: &[u32], out: &mut Vec<u8>, full_at: usize) -> Result<usize>;

    /// Roughly what it holds back, as it would be in the file.
    fn held_bytes(&self) -> usize {
        0
    }

    /// The memory that it takes for what it holds back.
    fn memory_bytes(&self) -> usize {
        0
    }

    /// Appends what it holds back, so that this memory is free.
    fn flush(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Appends what completes the file.
    fn finish(self: Box<Self>, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

/// When a file is closed and the next one begun.
#[derive(Debug, Clone, Copy)]
pub struct RollingPolicy {
    pub file_size_bytes: usize,
    /// How long a file stays open. Without this or `inactivity`, every checkpoint closes it. With only one of
    /// them, the other is 30 minutes.
    pub rollover: Option<Duration>,
    /// How long a file stays open after its last row.
    pub inactivity: Option<Duration>,
}

impl Default for RollingPolicy {
    fn default() -> Self {
        Self { file_size_bytes: 128 << 20, rollover: None, inactivity: None }
    }
}

/// A folder to write files in, exactly once.
pub struct FileSink<F> {
    folder: PathBuf,
    format: Arc<F>,
    rolling: RollingPolicy,
    success_file: Option<String>,
    /// What the encoders of all its writers in this process take.
    memory_bytes: Arc<AtomicUsize>,
    /// The run, until it has removed the hidden files of earlier runs.
    uncleaned: Mutex<Option<Run>>,
}

impl<F: FileFormat> FileSink<F> {
    pub fn new(folder: impl Into<PathBuf>, format: F, rolling: RollingPolicy) -> Self {
        let (folder, format) = (folder.into(), Arc::new(format));
        Self {
            folder,
            format,
            rolling,
            success_file: None,
            memory_bytes: Arc::default(),
            uncleaned: Mutex::default(),
        }
    }

    /// Also makes an empty file of this name in each folder that it commits to.
    #[must_use]
    pub fn success_file(self, name: Option<String>) -> Self {
        Self { success_file: name, ..self }
    }

    fn create_folder(&self) -> Result<()> {
        create_folder(&self.folder).map_err(|cause| {
            io_error(format_args!("cannot make the folder {}", self.folder.display()), cause)
        })
    }
}

impl<F: FileFormat> Sink for FileSink<F> {
    fn check(&self, _context: &Context) -> Result<()> {
        self.create_folder()?;
        let probe = self.folder.join(format!(".probe-{}", random_id()));
        std::fs::File::create_new(&probe)
            .and_then(|_| std::fs::remove_file(&probe))
            .map_err(|cause| io_error(format_args!("cannot write in {}", self.folder.display()), cause))
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.folder)
    }

    fn recover(&self, context: &Context, run: &Run, restored: &[Committable]) -> Result<()> {
        self.create_folder()?;
        for committable in restored {
            Prepared::decode(committable)?.recover(
                context,
                Some(&self.folder),
                self.success_file.as_deref(),
            )?;
        }
        if run.attempt > 1 {
            rollback::repeated_output(&self.folder, run)?.inspect(|notice| context.monitor.notice(notice));
        }
        *self.uncleaned.lock() = context.is_checkpointing.then(|| run.clone());
        Ok(())
    }

    fn can_recover(&self, committable: &[u8]) -> bool {
        committable.starts_with(commit::TAG)
    }

    fn open(&self, context: &Context, run: &Run, writer: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(FileWriter::new(self, run, writer, Arc::clone(&context.clock))))
    }

    fn holds_output(&self) -> bool {
        true
    }

    fn commit(&self, _checkpoint: u64, committables: &[Committable]) -> Result<()> {
        for committable in committables {
            Prepared::decode(committable)?.commit(self.success_file.as_deref())?;
        }
        // Not in `recover`, when another sink of this job may have yet to commit its files in this folder.
        self.uncleaned.lock().take().map_or(Ok(()), |run| commit::remove_abandoned(&self.folder, &run))
    }
}

/// Commits the checkpointed files of a sink that the job no longer has, before another clears up its folder.
pub struct UnclaimedFiles;

impl UnclaimedOutputRecovery for UnclaimedFiles {
    fn can_recover(&self, committable: &[u8]) -> bool {
        committable.starts_with(commit::TAG)
    }

    fn recover(&self, context: &Context, committable: &[u8]) -> Result<()> {
        Prepared::decode(committable)?.recover(context, None, None)
    }
}

/// Appends `text` to a folder's name, escaped as Hive and Flink do it.
pub fn push_escaped(name: &mut String, text: &str) {
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(character) {
            // Writing to a string cannot fail.
            let _ = write!(name, "%{:02X}", character as u32);
        } else {
            name.push(character);
        }
    }
}
