//! Writes sorted entries as a [run](super::run) of [files](super::file).

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use floodmark_base::Result;
use floodmark_time::EpochMillis;

use super::file::{BLOCK_BYTES, Checksum, Content, FileInfo, Index, MAGIC, StateFile};
use super::filter::Filter;
use super::run::{HashRange, Run, Slice};
use super::storage::{LocalFile, Storage};
use crate::codec;
use crate::entry::{Due, Entry, Kind, Space};
use crate::store::crash_point;

/// A file is uploaded in one request, from memory.
const FILE_BYTES: u64 = 16 << 20;
const WRITE_BYTES: usize = 256 << 10;
/// A smaller file is not worth a request of its own, though it is then written with each checkpoint.
const EMBEDDED_BYTES: usize = 8 << 10;
/// Additions to one key are joined into entries of up to this size.
const JOINED_BYTES: usize = 32 << 10;

/// What a run is written for.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) storage: Arc<Storage>,
    pub(super) space: Space,
    /// The keys that its worker owns.
    pub(super) owned: HashRange,
    /// Whether a small file may stay in memory.
    pub(super) embeds: bool,
}

pub(super) struct RunWriter {
    target: Target,
    /// Whether there are no older runs, so that a deletion has nothing to hide.
    is_oldest: bool,
    slices: Vec<Slice>,
    file: Option<FileWriter>,
    /// The last entry, if it is an addition that the next may join. Its key and value are kept apart.
    held: Option<Entry<'static>>,
    held_key: Vec<u8>,
    held_value: Vec<u8>,
    /// How many entries it was given, but for the deletions that it has left out.
    taken: u64,
}

impl RunWriter {
    pub(super) fn new(target: Target, is_oldest: bool) -> Self {
        let (slices, held_key, held_value) = Default::default();
        Self { target, is_oldest, slices, file: None, held: None, held_key, held_value, taken: 0 }
    }

    #[inline]
    pub(super) fn add(&mut self, entry: &Entry<'_>) -> Result<()> {
        if entry.kind == Kind::Delete && self.is_oldest {
            return Ok(());
        }
        self.taken += 1;
        if let Some(held) = &mut self.held {
            let joins = entry.kind == Kind::Append
                && held.order == entry.order
                && self.held_key == entry.key
                && held.expires_at.is_some() == entry.expires_at.is_some()
                && self.held_value.len() < JOINED_BYTES;
            if joins {
                held.due = held.due.earliest(entry.due);
                held.expires_at = held.expires_at.max(entry.expires_at);
                self.held_value.extend_from_slice(entry.value);
                return Ok(());
            }
            self.write_held()?;
        }
        if entry.kind != Kind::Append {
            return write(entry, &mut self.file, &mut self.slices, &self.target);
        }
        self.held = Some(Entry { key: &[], value: &[], ..*entry });
        entry.key.clone_into(&mut self.held_key);
        entry.value.clone_into(&mut self.held_value);
        Ok(())
    }

    fn write_held(&mut self) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        let entry = Entry { key: &self.held_key, value: &self.held_value, ..held };
        write(&entry, &mut self.file, &mut self.slices, &self.target)
    }

    /// `entries` and `garbage` are those of what was merged or sorted into it.
    pub(super) fn finish(mut self, entries: u64, garbage: u64) -> Result<Run> {
        self.write_held()?;
        self.slices.extend(self.file.take().map(|file| file.finish(&self.target)).transpose()?);
        let garbage = garbage.saturating_sub(entries.saturating_sub(self.taken));
        Ok(Run::new(self.slices, if self.is_oldest { 0 } else { garbage }))
    }
}

#[inline]
fn write(
    entry: &Entry<'_>,
    open: &mut Option<FileWriter>,
    done: &mut Vec<Slice>,
    target: &Target,
) -> Result<()> {
    let file = open.get_or_insert_with(|| FileWriter::new(entry.order, &target.storage));
    file.add(entry, target)?;
    if let Some(full) = open.take_if(|file| file.end() >= FILE_BYTES) {
        done.push(full.finish(target)?);
    }
    Ok(())
}

struct FileWriter {
    info: FileInfo,
    checksum: Checksum,
    /// It is made when there are enough bytes to write.
    file: Option<(LocalFile, File)>,
    written_bytes: u64,
    bytes: Vec<u8>,
    /// Where in `bytes` the open block starts.
    block_start: Option<usize>,
    block_due: Due,
    index: Index,
    hashes: Vec<u64>,
}

impl FileWriter {
    fn new(first: u64, storage: &Storage) -> Self {
        let info = FileInfo {
            name: storage.name_state_file(),
            index_start: 0,
            filter_start: 0,
            size_bytes: 0,
            first,
            last: first,
            entries: 0,
            due: Due::NEVER,
            expires_at: Some(EpochMillis::MIN),
        };
        Self {
            checksum: info.checksum(),
            info,
            file: None,
            written_bytes: 0,
            bytes: MAGIC.to_vec(),
            block_start: None,
            block_due: Due::NEVER,
            index: Index::default(),
            hashes: Vec::new(),
        }
    }

    #[inline]
    fn end(&self) -> u64 {
        self.written_bytes + self.bytes.len() as u64
    }

    #[inline]
    fn add(&mut self, entry: &Entry<'_>, target: &Target) -> Result<()> {
        let block_start = *self.block_start.get_or_insert_with(|| {
            self.index.firsts.push(entry.order);
            self.bytes.len()
        });
        entry.write(&mut self.bytes);
        if target.space == Space::Keys && self.hashes.last() != Some(&entry.order) {
            self.hashes.push(entry.order);
        }
        self.block_due = self.block_due.earliest(entry.due);
        self.info.last = entry.order;
        self.info.entries += 1;
        self.info.expires_at = self.info.expires_at.zip(entry.expires_at).map(|(a, b)| a.max(b));
        if self.bytes.len() - block_start >= BLOCK_BYTES {
            self.end_block();
            if self.bytes.len() >= WRITE_BYTES {
                self.write(&target.storage)?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) {
        let Some(start) = self.block_start.take() else { return };
        self.end_part(start);
        self.index.ends.push(self.end());
        self.info.due = self.info.due.earliest(self.block_due);
        self.index.dues.push(std::mem::replace(&mut self.block_due, Due::NEVER));
    }

    fn end_part(&mut self, start: usize) {
        let checksum = self.checksum.of(&self.bytes[start..]);
        self.bytes.extend_from_slice(&checksum);
    }

    fn write(&mut self, storage: &Storage) -> Result<()> {
        let (_, file) = match &mut self.file {
            Some(open) => open,
            None => {
                let local = storage.local_file(&self.info.name)?;
                let file = File::create_new(&local.path).map_err(|cause| storage.write_failure(cause))?;
                self.file.insert((local, file))
            }
        };
        file.write_all(&self.bytes).map_err(|cause| storage.write_failure(cause))?;
        crash_point("writing-state");
        self.written_bytes = self.end();
        self.bytes.clear();
        Ok(())
    }

    fn finish(mut self, target: &Target) -> Result<Slice> {
        self.end_block();
        if self.info.due == Due::NEVER {
            self.index.dues.clear();
        }
        let start = self.bytes.len();
        self.info.index_start = self.end();
        codec::write(&self.index, &mut self.bytes)?;
        self.end_part(start);

        let start = self.bytes.len();
        self.info.filter_start = self.end();
        Filter::of(&self.hashes).write(&mut self.bytes);
        self.end_part(start);
        self.info.size_bytes = self.end();

        if self.file.is_some() || !target.embeds || self.bytes.len() > EMBEDDED_BYTES {
            self.write(&target.storage)?;
        }
        let content = self.file.map_or(Content::Embedded(self.bytes), |(local, _)| Content::Local(local));
        Ok(Slice {
            hashes: target.owned,
            ..Slice::whole(StateFile::new(self.info, content, &target.storage))
        })
    }
}
