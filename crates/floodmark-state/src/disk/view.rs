//! The runs that hold the state which is not in memory.
//!
//! They are those of the moment at which the operator last gave up its memory. A run that a checkpoint adds later has
//! only what is in memory anyway, so it is never read. A job that has never spilled has an empty view, and pays nothing.

use std::sync::Arc;

use floodmark_base::Result;
use floodmark_time::EpochMillis;

use super::Merge;
use super::due::BlockDues;
use super::file::Index;
use super::filter::Filter;
use super::run::{Run, Slice};
use crate::entry::{Due, Space};

/// A file with what has been read of it.
#[derive(Clone)]
pub(super) struct OpenSlice {
    pub(super) slice: Slice,
    index: Option<Arc<Index>>,
    filter: Option<Arc<Filter>>,
    /// Whether there is memory for its filter.
    has_filter: bool,
    /// When its next entry is due that has not been before, and the same for each block.
    pub(super) due: Due,
    pub(super) block_dues: Option<BlockDues>,
}

impl OpenSlice {
    fn new(slice: &Slice, has_filter: bool) -> Self {
        let due = slice.file.info.due;
        Self { slice: slice.clone(), index: None, filter: None, has_filter, due, block_dues: None }
    }

    pub(super) fn index(&mut self) -> Result<Arc<Index>> {
        let index = self.index.take().map_or_else(|| self.slice.file.index(), Ok)?;
        Ok(Arc::clone(self.index.insert(index)))
    }

    pub(super) fn filter(&mut self) -> Result<Option<&Filter>> {
        if self.has_filter && self.filter.is_none() {
            self.filter = Some(self.slice.file.filter()?);
        }
        Ok(self.filter.as_deref())
    }

    fn filter_bytes(&self) -> usize {
        self.slice.file.info.size_bytes.saturating_sub(self.slice.file.info.filter_start) as usize
    }
}

#[derive(Clone)]
pub(super) struct OpenRun {
    run: Run,
    pub(super) slices: Vec<OpenSlice>,
}

impl OpenRun {
    fn new(run: &Run) -> Self {
        Self {
            run: run.clone(),
            slices: run.slices.iter().map(|slice| OpenSlice::new(slice, true)).collect(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct View {
    space: Space,
    /// The oldest first.
    pub(super) runs: Vec<OpenRun>,
    filter_bytes: usize,
    /// What reads go into.
    pub(super) buffer: Vec<u8>,
}

impl View {
    pub(super) fn new(space: Space) -> Self {
        Self { space, runs: Vec::new(), filter_bytes: 0, buffer: Vec::new() }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.space);
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().map(|open| &open.run)
    }

    pub(super) fn slices(&self) -> impl Iterator<Item = &OpenSlice> {
        self.runs.iter().flat_map(|run| &run.slices)
    }

    /// Sees these runs from now on, with filters of at most so many bytes.
    pub(super) fn renew(&mut self, runs: &[Run], filter_bytes: usize) {
        let mut old = std::mem::take(&mut self.runs);
        let open = |run: &Run| match old.iter().position(|open| open.run.id == run.id) {
            Some(index) => old.swap_remove(index),
            None => OpenRun::new(run),
        };
        (self.runs, self.filter_bytes) = (runs.iter().map(open).collect(), filter_bytes);
        self.share_out_filters();
    }

    /// Sees a merged run in place of its inputs, if it has them all.
    pub(super) fn replace(&mut self, inputs: &[u64], merged: &Run) {
        let is_inputs = |runs: &[OpenRun]| runs.iter().map(|open| &open.run.id).eq(inputs);
        if let Some(first) = self.runs.windows(inputs.len()).position(is_inputs) {
            let merged = (!merged.slices.is_empty()).then(|| OpenRun::new(merged));
            self.runs.splice(first..first + inputs.len(), merged);
            self.share_out_filters();
        }
    }

    /// The newest runs come first: they are the smallest, and the least likely to have a key.
    fn share_out_filters(&mut self) {
        let mut bytes = 0;
        for slice in self.runs.iter_mut().rev().flat_map(|run| &mut run.slices) {
            bytes += slice.filter_bytes();
            slice.has_filter = bytes <= self.filter_bytes;
            slice.filter.take_if(|_| !slice.has_filter);
        }
    }

    pub(super) fn drop_expired_files(&mut self, expired_through: EpochMillis) {
        for OpenRun { run, slices } in &mut self.runs {
            run.slices.retain(|slice| !slice.has_expired(expired_through));
            slices.retain(|open| !open.slice.has_expired(expired_through));
        }
        self.runs.retain(|run| !run.slices.is_empty());
    }

    /// Reads its entries from an order on.
    pub(crate) fn scan(&mut self, from: u64, expired_through: EpochMillis) -> Result<Merge> {
        // The next scan is likely to start in the same files, so their indexes are kept.
        for run in &mut self.runs {
            let first = run.slices.iter_mut().find(|open| open.slice.file.info.last >= from);
            first.map(OpenSlice::index).transpose()?;
        }
        Merge::new(self.runs(), self.space, from, expired_through)
    }

    /// Reads all indexes and filters now, so that its clones share them.
    pub(crate) fn open_all(&mut self) -> Result<()> {
        let mut slices = self.runs.iter_mut().flat_map(|run| &mut run.slices);
        slices.try_for_each(|open| open.index().and_then(|_| open.filter().map(drop)))
    }

    /// No entry has a lower order.
    pub(crate) fn first_order(&self) -> Option<u64> {
        self.slices().map(|open| open.slice.file.info.first).min()
    }

    pub(crate) fn entries(&self) -> u64 {
        self.runs().map(Run::entries).sum()
    }

    /// The memory that its indexes and filters take.
    pub(crate) fn size_bytes(&self) -> usize {
        let size = |open: &OpenSlice| {
            open.index.as_deref().map_or(0, Index::size_bytes)
                + open.filter.as_ref().map_or(0, |_| open.filter_bytes())
                + open.block_dues.as_ref().map_or(0, BlockDues::size_bytes)
        };
        self.slices().map(size).sum()
    }
}
