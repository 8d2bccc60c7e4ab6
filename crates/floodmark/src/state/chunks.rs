//! The part of a list or map that stays on disk when its key comes back into memory.
//!
//! When a large collection spills, it is cut into chunks, and its key keeps only a directory of them. A chunk is read when
//! the function first looks into it, and written again before the key is saved. What is added after the last chunk stays
//! with the key until the next spill, so appending reads nothing.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_base::{bail, error};
use floodmark_state::paged::{PagedMap, Paging};
use floodmark_time::EpochMillis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::encoding::{collection_bytes, decode, encode};
use crate::{Data, Result};

/// Past so many chunks in memory, they are written and dropped when the state is next opened.
const MOST_LOADED: usize = 256;

/// A list or a map, or a stretch of one. A bound `B` tells in which chunk an entry belongs.
pub(super) trait Collection<B>:
    Default + Serialize + DeserializeOwned + IntoIterator + FromIterator<Self::Item> + Send + 'static
{
    fn len(&self) -> usize;

    fn size_bytes(&self) -> usize;

    /// The bound of its last entry, and the latest time at which any expires.
    fn summary(&self) -> Option<(B, EpochMillis)>;

    fn remove_expired(&mut self, now: EpochMillis);
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "B: Data")]
struct Chunk<B, C> {
    /// It takes the entries up to this one that no earlier chunk does.
    last: B,
    id: u64,
    len: usize,
    last_expiry: EpochMillis,
    #[serde(skip)]
    loaded: OnceLock<Box<C>>,
    #[serde(skip)]
    is_changed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "B: Data")]
pub(super) struct Chunks<B, C> {
    directory: Vec<Chunk<B, C>>,
    chunks_made: u64,
    /// The most entries of a chunk.
    chunk_len: usize,
    /// The entries of the chunks that are not among `changed`.
    unchanged_len: usize,
    expired_through: Option<EpochMillis>,
    /// Whether reads renew entries, so that a chunk which has been loaded has changed.
    #[serde(skip)]
    reads_change: bool,
    #[serde(skip)]
    changed: Vec<usize>,
    #[serde(skip)]
    loaded: AtomicUsize,
    #[serde(skip)]
    loaded_bytes: AtomicUsize,
    /// The chunks by their ids. It is stored outside the contents, so that they can expire without being decoded.
    #[serde(skip)]
    pub(super) pages: Option<PagedMap>,
}

/// The views of state return no errors, so one from the disk unwinds the user's function, and fails the job from there.
fn or_unwind<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
}

/// Before a key is saved: writes the chunks that have changed, and cuts up a large `tail` if the key spills.
pub(super) fn page_out<B: Data, C: Collection<B>>(
    chunks: &mut Option<Box<Chunks<B, C>>>,
    tail: &mut C,
    paging: Option<&Paging<'_>>,
) -> Result<()> {
    chunks.iter_mut().try_for_each(|chunks| chunks.write_back())?;
    if let Some(paging) = paging.filter(|paging| tail.len() > 1 && tail.size_bytes() > paging.least_bytes) {
        let chunks = chunks.get_or_insert_with(|| Box::new(Chunks::new(paging)));
        // The directory of a huge collection must stay small.
        let least_len = ((chunks.unchanged_len + tail.len()).isqrt() / 8).max(2);
        chunks.chunk_len = (paging.least_bytes / tail.size_bytes().div_ceil(tail.len())).max(least_len);
        chunks.append(std::mem::take(tail))?;
    }
    chunks.take_if(|chunks| chunks.directory.is_empty());
    Ok(())
}

impl<B: Data, C: Collection<B>> Chunks<B, C> {
    fn new(paging: &Paging<'_>) -> Self {
        Self {
            directory: Vec::new(),
            chunks_made: 0,
            chunk_len: 0,
            unchanged_len: 0,
            expired_through: None,
            reads_change: false,
            changed: Vec::new(),
            loaded: AtomicUsize::new(0),
            loaded_bytes: AtomicUsize::new(0),
            pages: Some(PagedMap::new(paging)),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.directory.len()
    }

    fn changed_lens(&self) -> impl Iterator<Item = usize> {
        self.changed.iter().map(|&index| self.get(index).len())
    }

    /// The number of entries, expired ones included.
    pub(super) fn len(&self) -> usize {
        self.unchanged_len + self.changed_lens().sum::<usize>()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unchanged_len == 0 && self.changed_lens().all(|len| len == 0)
    }

    pub(super) fn size_bytes(&self) -> usize {
        let bounds = collection_bytes(self.count(), self.directory.iter().map(|chunk| &chunk.last));
        size_of::<Self>() + size_of_val(&*self.directory) + bounds + self.loaded_bytes.load(Relaxed)
    }

    /// The index of the first chunk that is not before what is sought, or [`count`](Self::count).
    pub(super) fn find(&self, is_before: impl Fn(&B) -> bool) -> usize {
        self.directory.partition_point(|chunk| is_before(&chunk.last))
    }

    pub(super) fn get(&self, index: usize) -> &C {
        let chunk = &self.directory[index];
        chunk.loaded.get_or_init(|| {
            let entries = or_unwind(self.read(chunk.id));
            self.loaded.fetch_add(1, Relaxed);
            self.loaded_bytes.fetch_add(entries.size_bytes(), Relaxed);
            Box::new(entries)
        })
    }

    pub(super) fn get_mut(&mut self, index: usize) -> &mut C {
        self.get(index);
        let chunk = &mut self.directory[index];
        if !std::mem::replace(&mut chunk.is_changed, true) {
            self.unchanged_len -= chunk.len;
            self.changed.push(index);
        }
        or_unwind(
            chunk
                .loaded
                .get_mut()
                .map(Box::as_mut)
                .ok_or_else(|| error!(Internal, "a chunk of state is not loaded")),
        )
    }

    /// Changes each chunk in turn, with only one in memory.
    pub(super) fn change_each(&mut self, change: impl FnMut(&mut C)) {
        or_unwind(self.rewrite(|_| true, change));
    }

    pub(super) fn before_use(&mut self, reads_change: bool) -> Result<()> {
        self.reads_change |= reads_change;
        if *self.loaded.get_mut() > MOST_LOADED { self.write_back() } else { Ok(()) }
    }

    /// A chunk that has live entries too loses the others when it is next written.
    pub(super) fn remove_expired(&mut self, now: EpochMillis) {
        self.expired_through = self.expired_through.max(Some(now));
        or_unwind(self.rewrite(|chunk| chunk.last_expiry <= now, |_| {}));
    }

    fn write_back(&mut self) -> Result<()> {
        if *self.loaded.get_mut() > 0 { self.rewrite(|_| false, |_| {}) } else { Ok(()) }
    }

    /// Writes the chunks that have changed or are picked, and drops all from memory.
    fn rewrite(
        &mut self,
        is_picked: impl Fn(&Chunk<B, C>) -> bool,
        mut change: impl FnMut(&mut C),
    ) -> Result<()> {
        let directory = std::mem::take(&mut self.directory);
        self.directory.reserve(directory.len());
        (self.unchanged_len, self.changed, self.loaded, self.loaded_bytes) = Default::default();
        for mut chunk in directory {
            let loaded = chunk.loaded.take();
            let is_changed = chunk.is_changed || (self.reads_change && loaded.is_some());
            if !is_changed && !is_picked(&chunk) {
                self.unchanged_len += chunk.len;
                self.directory.push(chunk);
                continue;
            }
            let mut entries = loaded.map_or_else(|| self.read(chunk.id), |entries| Ok(*entries))?;
            self.pages.iter_mut().try_for_each(|pages| pages.remove(&chunk.id.to_be_bytes()))?;
            self.expired_through.inspect(|&now| entries.remove_expired(now));
            change(&mut entries);
            self.append(entries)?;
        }
        Ok(())
    }

    fn read(&self, id: u64) -> Result<C> {
        let id = id.to_be_bytes();
        match self.pages.as_ref().map_or(Ok(None), |pages| pages.first_from(&id))? {
            Some((found, bytes)) if found == id => decode(&bytes),
            _ => bail!(Checkpoint, "a part of its state is missing"),
        }
    }

    /// Writes entries as chunks of equal length, after all that are in the directory.
    fn append(&mut self, entries: C) -> Result<()> {
        let chunks = entries.len().div_ceil(self.chunk_len.max(1)).max(1);
        if chunks == 1 {
            return self.append_chunk(&entries);
        }
        let (len, mut entries) = (entries.len().div_ceil(chunks), entries.into_iter());
        (0..chunks).try_for_each(|_| self.append_chunk(&entries.by_ref().take(len).collect()))
    }

    fn append_chunk(&mut self, entries: &C) -> Result<()> {
        let Some((last, last_expiry)) = entries.summary() else { return Ok(()) };
        let Some(pages) = &mut self.pages else { bail!(Internal, "chunks of state have no pages") };
        let (id, len, mut bytes) = (self.chunks_made, entries.len(), Vec::new());
        encode(entries, &mut bytes)?;
        pages.insert(&id.to_be_bytes(), &bytes)?;
        self.chunks_made += 1;
        self.unchanged_len += len;
        self.directory.push(Chunk { last, id, len, last_expiry, loaded: OnceLock::new(), is_changed: false });
        Ok(())
    }
}

/// The methods of [`Contents`](super::Contents) for a struct with the fields `chunks` and `$tail`.
macro_rules! chunked_contents {
    ($tail:ident) => {
        fn is_empty(&self) -> bool {
            self.$tail.is_empty() && self.chunks.as_ref().is_none_or(|chunks| chunks.is_empty())
        }

        fn size_bytes(&self) -> usize {
            size_of::<Self>()
                + self.$tail.size_bytes()
                + self.chunks.as_ref().map_or(0, |chunks| chunks.size_bytes())
        }

        fn remove_expired(&mut self, now: EpochMillis) {
            self.chunks.iter_mut().for_each(|chunks| chunks.remove_expired(now));
            self.$tail.remove_expired(now);
        }

        fn pages(&self) -> Option<&PagedMap> {
            self.chunks.as_ref()?.pages.as_ref()
        }

        fn set_pages(&mut self, pages: Option<PagedMap>) {
            if let Some(chunks) = &mut self.chunks {
                chunks.pages = pages;
            }
        }

        fn page_out(&mut self, paging: Option<&Paging<'_>>) -> Result<()> {
            super::chunks::page_out(&mut self.chunks, &mut self.$tail, paging)
        }

        #[inline]
        fn before_use(&mut self, reads_change: bool) -> Result<()> {
            self.chunks.iter_mut().try_for_each(|chunks| chunks.before_use(reads_change))
        }
    };
}

pub(super) use chunked_contents;
