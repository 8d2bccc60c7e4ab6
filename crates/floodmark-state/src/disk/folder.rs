//! The local folder in which a process keeps state files.
//!
//! Each process makes a folder of its own, and holds a lock on a file in it. The system releases that lock however the
//! process ends. So a folder whose lock can be taken was left by a crash, and the next job removes it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::checkpoint::random_id;

/// The setting that names the parent of these folders.
pub const STATE_FOLDER: &str = "floodmark.state.dir";

const PREFIX: &str = "floodmark-state-";
const LOCK: &str = "lock";

/// It is removed when it is dropped.
pub(super) struct Folder {
    pub(super) path: PathBuf,
    _lock: File,
}

/// `TMPDIR`, or else `/var/tmp`, since `/tmp` is often memory.
pub(super) fn default_parent() -> PathBuf {
    let on_disk = Path::new("/var/tmp");
    if std::env::var_os("TMPDIR").is_none() && on_disk.is_dir() {
        on_disk.into()
    } else {
        std::env::temp_dir()
    }
}

impl Folder {
    pub(super) fn create(parent: &Path) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        // State is the job's data, and the parent is often everyone's.
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        // Until it is locked, another job may take it for a leftover.
        loop {
            fs::create_dir_all(parent)?;
            let path = std::path::absolute(parent)?.join(format!("{PREFIX}{}", random_id()));
            builder.create(&path)?;
            let lock = match File::create(path.join(LOCK)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                lock => lock?,
            };
            lock.lock()?;
            if fs::exists(path.join(LOCK))? {
                return Ok(Self { path, _lock: lock });
            }
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes the folders of processes that have died. What cannot be removed is another user's, or is tried again.
pub(super) fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        // One that a crash has left without its lock is empty.
        if entry.file_type().is_ok_and(|kind| kind.is_dir())
            && fs::remove_dir(entry.path()).is_err()
            && let Ok(lock) = File::options().write(true).open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

/// The lock goes last, so that a crash in between leaves a folder that is still known as abandoned.
fn remove(folder: &Path) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten().filter(|file| file.file_name() != LOCK) {
        let _ = fs::remove_file(file.path());
    }
    let _ = fs::remove_dir_all(folder);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folder_of_a_dead_process_is_removed() {
        let parent = tempfile::TempDir::new().unwrap();
        let live = Folder::create(parent.path()).unwrap();
        let (dead, other) = (parent.path().join(format!("{PREFIX}dead")), parent.path().join("other"));
        for folder in [&dead, &other] {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join(LOCK), "").unwrap();
            fs::write(folder.join("1.state"), "").unwrap();
        }
        let half_made = parent.path().join(format!("{PREFIX}half-made"));
        fs::create_dir(&half_made).unwrap();
        remove_abandoned(parent.path());
        assert!(!half_made.exists());
        assert_eq!([live.path.exists(), dead.exists(), other.exists()], [true, false, true]);
        let path = live.path.clone();
        drop(live);
        assert!(!path.exists());
    }

    #[test]
    fn a_new_folder_is_its_owners_whenever_others_clear_up() {
        let parent = tempfile::TempDir::new().unwrap();
        std::thread::scope(|scope| {
            let owner = scope.spawn(|| {
                for _ in 0..500 {
                    let folder = Folder::create(parent.path()).unwrap();
                    fs::write(folder.path.join("1.state"), "").unwrap();
                    assert!(folder.path.join(LOCK).exists());
                }
            });
            while !owner.is_finished() {
                remove_abandoned(parent.path());
            }
        });
    }
}
