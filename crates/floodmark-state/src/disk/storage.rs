//! Where the state files of one process are: its local folder, and the checkpoint location.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use floodmark_base::{Error, Result, io_error};
use parking_lot::Mutex;

use super::folder::{self, Folder, STATE_FOLDER};
use crate::checkpoint::{CheckpointStore, random_id};

const ATTEMPT_DIGITS: usize = 12;
const STATE_SUFFIX: &str = "state";
pub(crate) const SECTIONS_SUFFIX: &str = "sections";

/// Shared by all operators and workers of a process.
pub struct Storage {
    parent: PathBuf,
    /// Made when the first file is.
    folder: Mutex<Option<Arc<Folder>>>,
    pub(super) store: Option<Arc<dyn CheckpointStore>>,
    /// What the names of its files start with. No other process has the same.
    prefix: String,
    files: AtomicU64,
}

/// A file in the local folder. It is removed when it is dropped.
pub(super) struct LocalFile {
    pub(super) path: PathBuf,
    _folder: Arc<Folder>,
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        // If it stays, it goes with its folder.
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Storage {
    /// For the run that has claimed `store` as its [`attempt`](crate::checkpoint::Claim::attempt).
    pub fn new(parent: Option<&Path>, store: Option<Arc<dyn CheckpointStore>>, attempt: u64) -> Self {
        Self {
            parent: parent.map_or_else(folder::default_parent, Path::to_owned),
            folder: Mutex::new(None),
            store,
            prefix: format!("{attempt:0ATTEMPT_DIGITS$}-{}", random_id()),
            files: AtomicU64::new(0),
        }
    }

    /// Frees the disk of what crashed jobs have left.
    pub fn remove_abandoned_folders(&self) {
        folder::remove_abandoned(&self.parent);
    }

    /// Fails if it could not keep a file, and leaves nothing behind.
    pub fn check_folder(&self) -> Result<()> {
        Folder::create(&self.parent).map(drop).map_err(|cause| self.write_failure(cause))
    }

    fn next_name(&self, suffix: &str) -> String {
        format!("{}-{:06}.{suffix}", self.prefix, self.files.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn name_state_file(&self) -> String {
        self.next_name(STATE_SUFFIX)
    }

    /// A name for the file with one worker's sections of a checkpoint.
    pub fn name_sections_file(&self) -> String {
        self.next_name(SECTIONS_SUFFIX)
    }

    /// The place for a file that the caller then writes.
    pub(super) fn local_file(&self, name: &str) -> Result<LocalFile> {
        let mut kept = self.folder.lock();
        let folder = match &*kept {
            Some(folder) => folder,
            None => {
                kept.insert(Folder::create(&self.parent).map_err(|cause| self.write_failure(cause))?.into())
            }
        };
        Ok(LocalFile { path: folder.path.join(name), _folder: Arc::clone(folder) })
    }

    pub(super) fn write_failure(&self, cause: std::io::Error) -> Error {
        let action = format_args!(
            "cannot keep state in {}; make room there, or set '{STATE_FOLDER}' to a folder on another local disk",
            self.parent.display()
        );
        io_error(action, cause)
    }
}

/// The attempt that has written a file of this name, if a [`Storage`] named it.
pub(crate) fn attempt_of(name: &str) -> Option<u64> {
    let (stem, suffix) = name.rsplit_once('.')?;
    let [attempt, _, _] = stem.split('-').collect::<Vec<_>>()[..] else { return None };
    let is_ours = attempt.len() == ATTEMPT_DIGITS && [STATE_SUFFIX, SECTIONS_SUFFIX].contains(&suffix);
    attempt.parse().ok().filter(|_| is_ours)
}
