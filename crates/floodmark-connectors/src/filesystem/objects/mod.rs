//! Files in an object store as a source, with one partition for each.
//!
//! An object appears whole and never grows, so this is much simpler than the source of local files: an object is known by
//! its name and its entity tag, and is read once.

mod file;
mod tracker;

use std::path::Path;
use std::sync::Arc;

use floodmark_base::{Result, bail, error};
use floodmark_runtime::source::{
    Backlog, Chunk, Cursor, Decoded, Partition, PartitionReader, Past, Read, Rewound, Waker,
};
use floodmark_runtime::tracker::{Amendment, PartitionTracker, TrackerStart};
use floodmark_runtime::{Context, Source};
use floodmark_state::store::{Bucket, Object};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::file::RemoteFile;
use self::tracker::ObjectTracker;
use super::source::{FileSource, FileToRead};

/// No other cursor starts like this. The last byte is the version.
const TAG: [u8; 2] = [b'O', 1];

/// The bucket that a path is in, for a job that can be told of its outages.
pub(crate) fn open_bucket(path: &Path, context: &Context) -> Result<Arc<Bucket>> {
    Bucket::open(&path.to_string_lossy(), Some(Arc::new(context.clone()))).map(Arc::new)
}

/// Which version of an object a partition is and how far it has been read, as checkpoints store it.
#[derive(Clone, Serialize, Deserialize)]
struct ObjectCursor {
    /// `None` if the user has given up the rest of it.
    object: Option<Object>,
    /// The cursor of the format's reader.
    position: Cursor,
}

impl ObjectCursor {
    fn write(object: Option<Object>, position: Cursor) -> Result<Cursor> {
        postcard::to_extend(&Self { object, position }, TAG.to_vec())
            .map_err(|cause| error!(Internal, "a cursor: {cause}"))
    }

    fn read(cursor: &[u8]) -> Result<Self> {
        match cursor.strip_prefix(&TAG).map(postcard::take_from_bytes) {
            Some(Ok((cursor, []))) => Ok(cursor),
            _ => bail!(
                IncompatibleState,
                "its position was stored for a local file, or by another connector or version"
            ),
        }
    }
}

pub(crate) struct ObjectSource {
    files: FileSource,
    /// One for each run, so that an outage is told once.
    bucket: Mutex<Option<Arc<Bucket>>>,
}

impl ObjectSource {
    /// Reads what `files` would, if its path were a local one.
    #[cfg_attr(not(feature = "sql"), allow(dead_code, reason = "only SQL uses it"))]
    pub(crate) fn new(files: FileSource) -> Self {
        Self { files, bucket: Mutex::default() }
    }

    fn bucket(&self, context: &Context) -> Result<Arc<Bucket>> {
        let mut bucket = self.bucket.lock();
        let opened = bucket.take().map_or_else(|| open_bucket(&self.files.path, context), Ok)?;
        Ok(Arc::clone(bucket.insert(opened)))
    }
}

impl Source for ObjectSource {
    fn is_bounded(&self) -> bool {
        self.files.is_bounded()
    }

    fn discover(&self, _context: &Context, _is_first: bool) -> Result<Vec<Partition>> {
        bail!(Internal, "objects are tracked")
    }

    fn track(&self, context: &Context, start: TrackerStart<'_>) -> Result<Option<Box<dyn PartitionTracker>>> {
        self.bucket.lock().take();
        Ok(Some(Box::new(ObjectTracker::new(&self.files, self.bucket(context)?, context, &start)?)))
    }

    fn amend(&self, _cursor: &[u8], amendment: &Amendment) -> Result<Cursor> {
        Ok(amendment.news.clone())
    }

    fn past(&self) -> Past {
        Past::Stored
    }

    fn rewind(&self, context: &Context, partition: &Partition, _first: Option<&[u8]>) -> Result<Rewound> {
        let (read, found) =
            (ObjectCursor::read(&partition.cursor)?.object, self.bucket(context)?.find(&partition.name)?);
        Ok(match read.zip(found) {
            Some((read, found)) if tracker::is_same(&read, &found) => {
                Rewound { cursor: Some(ObjectCursor::write(Some(read), Cursor::new())?), gap: None }
            }
            _ => Rewound {
                cursor: None,
                gap: Some(format!("{} has been deleted or replaced", partition.name)),
            },
        })
    }

    fn is_one_log(&self) -> bool {
        self.files.is_one_log()
    }

    fn waits_for_partitions(&self) -> bool {
        self.files.waits_for_partitions()
    }

    fn discovery_interval(&self) -> Option<std::time::Duration> {
        self.files.discovery_interval()
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let open = || {
            let ObjectCursor { object, position } = ObjectCursor::read(&partition.cursor)?;
            let Some(object) = object else { return Ok(None) };
            let remote = RemoteFile {
                bucket: self.bucket(context)?,
                url: partition.name.clone(),
                object: object.clone(),
            };
            let file = FileToRead {
                path: &partition.name,
                remote: Some(remote),
                cursor: &position,
                growth: None,
                waker,
            };
            Ok(Some((object, (self.files.open)(context, file)?)))
        };
        Ok(Box::new(ObjectReader(open().map_err(|error: floodmark_base::Error| error.at(&partition.name))?)))
    }
}

/// Adds the object's version to the cursors of its format's reader.
struct ObjectReader(Option<(Object, Box<dyn PartitionReader>)>);

impl PartitionReader for ObjectReader {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        let Some((object, reader)) = &mut self.0 else { return Ok(Read::End) };
        let Chunk { size_bytes, cursor: position, decode } = match reader.read(max_bytes)? {
            Read::Chunk(chunk) => chunk,
            other => return Ok(other),
        };
        let (object, cursor) = (object.clone(), ObjectCursor::write(Some(object.clone()), position.clone())?);
        let decode = move || {
            let decoded = decode()?;
            Ok(Decoded::in_order(move || {
                let (decoded, position) = decoded.finish(position)?;
                Ok((decoded, ObjectCursor::write(Some(object), position)?))
            }))
        };
        Ok(Read::Chunk(Chunk { size_bytes, cursor, decode: Box::new(decode) }))
    }

    fn suspend(&mut self) {
        self.0.iter_mut().for_each(|(_, reader)| reader.suspend());
    }

    fn backlog(&self) -> Option<Backlog> {
        self.0.as_ref()?.1.backlog()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_cursor_keeps_its_bytes() {
        let stored = [b'O', 1, 1, 7, 4, 1, 1, b'e', 2, 0xaa, 0xbb];
        let ObjectCursor { object, position } = ObjectCursor::read(&stored).unwrap();
        assert_eq!(object, Some(Object { size_bytes: 7, modified_ms: 2, e_tag: Some("e".into()) }));
        assert_eq!(ObjectCursor::write(object, position).unwrap(), stored);
        assert!(ObjectCursor::read(&[b'O', 2]).is_err());
    }
}
