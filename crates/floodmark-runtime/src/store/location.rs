//! Where checkpoints are kept: a folder or an S3 prefix, behind blocking calls.

use std::fmt;
use std::path::{Path as FilePath, PathBuf};

use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use crate::{Error, Result, bail, error, io_error};

pub(super) struct Location {
    /// As the user wrote it.
    name: String,
    objects: Box<dyn ObjectStore>,
    prefix: Path,
    folder: Option<PathBuf>,
    executor: tokio::runtime::Runtime,
}

impl Location {
    /// Opens a path, a `file://` URL or an `s3://` URL. A missing folder is made.
    pub(super) fn open(name: &str) -> Result<Self> {
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let executor = executor.map_err(|cause| io_error("cannot start the checkpoint store", cause))?;
        let name = name.to_owned();
        let Some(folder) = local_folder(&name)? else {
            let (objects, prefix) = super::s3::open(&name)?;
            return Ok(Self { name, objects, prefix, folder: None, executor });
        };
        create_folder(&folder)
            .map_err(|cause| io_error(format_args!("cannot keep checkpoints in {name}"), cause))?;
        let files = LocalFileSystem::new_with_prefix(&folder)
            .map_err(|cause| error!(Io, "cannot keep checkpoints in {name}: {cause}"))?;
        let objects = Box::new(files.with_fsync(true));
        Ok(Self { name, objects, prefix: Path::default(), folder: Some(folder), executor })
    }

    /// The names of the objects directly in the location.
    pub(super) fn list(&self) -> Result<Vec<String>> {
        let listing = self.executor.block_on(self.objects.list_with_delimiter(Some(&self.prefix)));
        let objects = listing.map_err(|cause| self.failure("list", "", cause))?.objects;
        Ok(objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)).collect())
    }

    /// `None` if there is no such object.
    pub(super) fn read(&self, object: &str) -> Result<Option<Bytes>> {
        let path = self.path(object);
        match self.executor.block_on(async { self.objects.get(&path).await?.bytes().await }) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failure("read", object, cause)),
        }
    }

    /// Writes an object whole and durably, or not at all. `false` if it exists already.
    /// `is_rival` picks the objects whose writers may have removed this one while it was unfinished.
    pub(super) fn create(
        &self,
        object: &str,
        content: PutPayload,
        is_rival: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        match self.executor.block_on(self.objects.put_opts(
            &self.path(object),
            content,
            PutMode::Create.into(),
        )) {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),

            Err(cause)
                if is_not_found(&cause)
                    && self.list().is_ok_and(|names| names.iter().any(|name| is_rival(name))) =>
            {
                Ok(false)
            }
            Err(cause) => Err(self.failure("write", object, cause)),
        }
    }

    pub(super) fn remove(&self, object: &str) -> Result<()> {
        match self.executor.block_on(self.objects.delete(&self.path(object))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.failure("remove", object, cause)),
        }
    }

    /// Removes what a crash left of unfinished writes to the objects that `is_abandoned` picks.
    /// `object_store` stages a file as `NAME#N`, and hides such names from listings.
    pub(super) fn remove_unfinished(&self, is_abandoned: impl Fn(&str) -> bool) {
        let files = self.folder.iter().flat_map(std::fs::read_dir).flatten().flatten();
        for file in files {
            if file.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_abandoned(name))
            {
                // A leftover only takes up space, and the next start tries again.
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    /// An object's name as the user would write it.
    pub(super) fn describe(&self, object: &str) -> String {
        format!("{}/{object}", self.name.trim_end_matches('/'))
    }

    fn path(&self, object: &str) -> Path {
        self.prefix.clone().join(object)
    }

    fn failure(&self, action: &str, object: &str, cause: object_store::Error) -> Error {
        let reason = io_cause(&cause).map_or_else(|| cause.to_string(), ToString::to_string);
        error!(Io, "cannot {action} {}: {reason}", self.describe(object)).caused_by(cause)
    }
}

fn io_cause(error: &object_store::Error) -> Option<&std::io::Error> {
    std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source())
        .find_map(|cause| cause.downcast_ref())
}

fn is_not_found(error: &object_store::Error) -> bool {
    io_cause(error).is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The folder that `name` stands for, or `None` if it is in S3.
pub(super) fn local_folder(name: &str) -> Result<Option<PathBuf>> {
    match name.split_once("://") {
        _ if name.is_empty() => bail!(Invalid, "the checkpoint location is empty"),
        None => Ok(Some(name.strip_prefix("file:").unwrap_or(name).into())),
        Some(("file", _)) => match url::Url::parse(name).ok().and_then(|url| url.to_file_path().ok()) {
            Some(folder) => Ok(Some(folder)),
            None => bail!(Invalid, "the checkpoint location {name} must read like file:///an/absolute/path"),
        },
        Some(("s3" | "s3a" | "s3p", _)) => Ok(None),
        Some((scheme, _)) => bail!(Unsupported, "checkpoints go to a folder or to s3://, not to {scheme}://"),
    }
}

/// Makes a folder and its missing parents, so that they outlast a power cut.
pub fn create_folder(folder: &FilePath) -> std::io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|ancestor| !ancestor.is_dir()).count();
    std::fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &FilePath) -> std::io::Result<()> {
    if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
}
