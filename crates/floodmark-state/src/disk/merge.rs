//! Reads several runs as one, in order, without the entries that newer ones have replaced.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use floodmark_base::Result;
use floodmark_time::EpochMillis;

use super::file::{CHECKSUM_BYTES, Index};
use super::run::{Run, Slice};
use crate::entry::{Entry, Kind, Space};

/// A cursor reads one block at first, since it may need no more, and then twice as much each time up to this.
const MOST_READ_BYTES: u64 = 128 << 10;

/// A place in a run.
struct Cursor {
    space: Space,
    /// The first is being read.
    slices: VecDeque<Slice>,
    /// No entry before this order is wanted.
    from: u64,
    index: Option<Arc<Index>>,
    /// The blocks of the file that are in `bytes` and have yet to be begun, and where in the file `bytes` start.
    buffered: Range<usize>,
    buffer_start: u64,
    bytes: Vec<u8>,
    read_bytes: u64,
    /// The present block from the present entry on, and where that entry ends.
    block: Range<usize>,
    entry_end: usize,
    order: u64,
}

impl Cursor {
    #[inline(always)]
    fn entry(&self) -> Entry<'_> {
        Entry::read(&self.bytes[self.block.clone()]).expect("it has been read before").0
    }

    /// Goes to the next entry that counts, and tells whether there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.block.start = self.entry_end;
            if self.block.is_empty() && !self.begin_block()? {
                return Ok(false);
            }
            let slice = &self.slices[0];
            let Some((entry, rest)) = Entry::read(&self.bytes[self.block.clone()]) else {
                return Err(slice.file.damaged("its entries do not add up"));
            };
            (self.order, self.entry_end) = (entry.order, self.block.end - rest.len());
            if entry.order >= self.from && slice.holds(self.space, &entry) {
                return Ok(true);
            }
        }
    }

    fn begin_block(&mut self) -> Result<bool> {
        while let Some(slice) = self.slices.front() {
            let (first, last) = match self.space {
                Space::Keys => (self.from.max(slice.hashes.0), slice.hashes.1),
                Space::Timers => (self.from, u64::MAX),
            };
            let index = match &self.index {
                Some(index) => index,
                None => {
                    let index = self.index.insert(slice.file.index()?);
                    let start = index.blocks_with(first, last).start;
                    self.buffered = start..start;
                    index
                }
            };
            let next = self.buffered.start;
            if index.firsts.get(next).is_none_or(|order| *order > last) {
                self.slices.pop_front();
                self.index = None;
                continue;
            }
            if self.buffered.is_empty() {
                self.buffer_start = index.bytes_of(next..next).start;
                let wanted_end = self.buffer_start + self.read_bytes;
                self.buffered.end = index.ends.partition_point(|end| *end <= wanted_end).max(next + 1);
                let bytes =
                    slice.file.open()?.read(index.bytes_of(self.buffered.clone()), &mut self.bytes)?;
                self.read_bytes = MOST_READ_BYTES.min(2 * bytes.len() as u64);
            }
            let Range { start, end } = index.bytes_of(next..next + 1);
            let (start, end) = ((start - self.buffer_start) as usize, (end - self.buffer_start) as usize);
            slice.file.verified(&self.bytes[start..end])?;
            self.block = start..end - CHECKSUM_BYTES;
            self.buffered.start += 1;
            return Ok(true);
        }
        Ok(false)
    }
}

/// Entries by order and key, and those of one key from the oldest on.
pub(crate) struct Merge {
    /// Those that are not at their end, the oldest run's first.
    cursors: Vec<Cursor>,
    /// The order at which each is.
    orders: Vec<u64>,
    /// The one whose entry was returned last.
    returned: Option<usize>,
}

impl Merge {
    /// Over `runs`, the oldest first, from an order on.
    pub(super) fn new<'a>(
        runs: impl IntoIterator<Item = &'a Run>,
        space: Space,
        from: u64,
        expired_through: EpochMillis,
    ) -> Result<Self> {
        let mut merge = Self { cursors: Vec::new(), orders: Vec::new(), returned: None };
        for run in runs {
            let wanted = run.slices.iter().filter(|slice| slice.file.info.last >= from);
            let slices = wanted.map(|slice| Slice {
                expired_through: expired_through.max(slice.expired_through),
                ..slice.clone()
            });
            merge.cursors.push(Cursor {
                space,
                slices: slices.collect(),
                from,
                index: None,
                buffered: 0..0,
                buffer_start: 0,
                bytes: Vec::new(),
                read_bytes: 0,
                block: 0..0,
                entry_end: 0,
                order: 0,
            });
            merge.orders.push(0);
            merge.advance(merge.cursors.len() - 1)?;
        }
        Ok(merge)
    }

    #[inline]
    fn advance(&mut self, cursor: usize) -> Result<()> {
        if self.cursors[cursor].advance()? {
            self.orders[cursor] = self.cursors[cursor].order;
        } else {
            self.cursors.remove(cursor);
            self.orders.remove(cursor);
        }
        Ok(())
    }

    /// Makes the last entry the next again.
    pub(crate) fn put_back(&mut self) {
        self.returned = None;
    }

    /// It includes deletions.
    #[inline]
    pub(crate) fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        self.returned.take().map(|cursor| self.advance(cursor)).transpose()?;
        loop {
            let Some(order) = self.orders.iter().copied().min() else { return Ok(None) };
            let mut tied = (0..self.orders.len()).filter(|&cursor| self.orders[cursor] == order);
            let (Some(mut least), mut is_replaced) = (tied.next(), false) else { return Ok(None) };
            for newer in tied {
                let (entry, least_key) = (self.cursors[newer].entry(), self.cursors[least].entry().key);
                match crate::keyed::compare(entry.key, least_key) {
                    std::cmp::Ordering::Less => (least, is_replaced) = (newer, false),
                    // Only a key's first entry in a run can be other than an addition.
                    std::cmp::Ordering::Equal => is_replaced |= entry.kind != Kind::Append,
                    std::cmp::Ordering::Greater => {}
                }
            }
            if !is_replaced {
                self.returned = Some(least);
                return Ok(Some(self.cursors[least].entry()));
            }
            self.advance(least)?;
        }
    }
}
