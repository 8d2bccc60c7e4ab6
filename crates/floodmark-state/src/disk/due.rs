//! Finds the keys in a [`View`] that have something to do.
//!
//! A file's index says when each block's first entry is due. So files need no list of timers beside their entries, and a
//! replaced entry takes its time with it when a merge drops it. A block that has been looked at is next due when the
//! earliest of its other entries is.
//!
//! One step of the watermark can make all keys due. They are therefore found a range of hashes at a time.

use std::ops::Range;

use floodmark_base::Result;

use super::View;
use super::run::HashRange;
use super::view::OpenSlice;
use crate::entry::{Due, Entry, StateKey};

/// So many blocks are passed over at once if none of them is due.
const GROUP_BLOCKS: usize = 64;

#[derive(Clone)]
pub(super) struct BlockDues {
    blocks: Vec<Due>,
    groups: Vec<Due>,
}

fn earliest(dues: &[Due]) -> Due {
    dues.iter().copied().fold(Due::NEVER, Due::earliest)
}

impl BlockDues {
    fn new(blocks: Vec<Due>) -> Self {
        Self { groups: blocks.chunks(GROUP_BLOCKS).map(earliest).collect(), blocks }
    }

    fn reached(&self, blocks: Range<usize>, now: Due) -> impl Iterator<Item = usize> {
        let groups = blocks.start / GROUP_BLOCKS..blocks.end.div_ceil(GROUP_BLOCKS);
        groups
            .filter(move |&group| self.groups[group].is_reached(now))
            .flat_map(move |group| {
                blocks.start.max(group * GROUP_BLOCKS)..blocks.end.min((group + 1) * GROUP_BLOCKS)
            })
            .filter(move |&block| self.blocks[block].is_reached(now))
    }

    /// Brings the groups of these ascending blocks up to date, and returns when the first of all is due.
    fn regroup(&mut self, changed: &[usize]) -> Due {
        for blocks in changed.chunk_by(|a, b| a / GROUP_BLOCKS == b / GROUP_BLOCKS) {
            let (group, len) = (blocks[0] / GROUP_BLOCKS, self.blocks.len());
            self.groups[group] =
                earliest(&self.blocks[group * GROUP_BLOCKS..len.min((group + 1) * GROUP_BLOCKS)]);
        }
        earliest(&self.groups)
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&*self.blocks)
    }
}

/// Keys that have an entry which is due. A newer entry may have replaced it.
#[derive(Default)]
pub(crate) struct DueKeys {
    bytes: Vec<u8>,
    keys: Vec<(u64, Range<usize>)>,
}

impl DueKeys {
    /// In any order, and perhaps more than once.
    pub(crate) fn iter(&self) -> impl Iterator<Item = StateKey<'_>> {
        self.keys.iter().map(|(hash, bytes)| StateKey { hash: *hash, bytes: &self.bytes[bytes.clone()] })
    }
}

impl View {
    /// No entry is due before this that has not been found yet.
    pub(crate) fn next_due(&self) -> Due {
        self.slices().map(|open| open.due).fold(Due::NEVER, Due::earliest)
    }

    /// How many entries are in files where any is due.
    pub(crate) fn waiting_entries(&self) -> u64 {
        let waiting = self.slices().filter(|open| open.due.event_time().is_some());
        waiting.map(|open| open.slice.file.info.entries).sum()
    }

    /// The size of the blocks in which something is due.
    pub(crate) fn due_bytes(&mut self, now: Due) -> Result<u64> {
        let mut total = 0;
        for open in
            self.runs.iter_mut().flat_map(|run| &mut run.slices).filter(|open| open.due.is_reached(now))
        {
            let index = open.index()?;
            let due = open.block_dues()?.reached(0..index.dues.len(), now);
            total += due
                .map(|block| index.bytes_of(block..block + 1))
                .map(|bytes| bytes.end - bytes.start)
                .sum::<u64>();
        }
        Ok(total)
    }

    /// Finds the keys within `hashes` that are due. It must be called with ranges that cover all the worker's hashes,
    /// in ascending order, and then finds none of them again.
    pub(crate) fn take_due(&mut self, hashes: HashRange, now: Due) -> Result<DueKeys> {
        let mut keys = DueKeys::default();
        for open in
            self.runs.iter_mut().flat_map(|run| &mut run.slices).filter(|open| open.due.is_reached(now))
        {
            if let Some(hashes) = open.slice.key_hashes().and_then(|own| own.intersect(hashes)) {
                open.take_due(hashes, now, &mut self.buffer, &mut keys)?;
            }
        }
        Ok(keys)
    }
}

impl OpenSlice {
    fn block_dues(&mut self) -> Result<&mut BlockDues> {
        let dues = match self.block_dues.take() {
            Some(dues) => dues,
            None => {
                let (index, HashRange(first, last)) = (self.index()?, self.slice.hashes);
                // The other blocks are another worker's.
                let own = index.blocks_with(first, last);
                let due = |(block, due): (usize, &Due)| if own.contains(&block) { *due } else { Due::NEVER };
                let dues = BlockDues::new(index.dues.iter().enumerate().map(due).collect());
                self.due = earliest(&dues.groups);
                dues
            }
        };
        Ok(self.block_dues.insert(dues))
    }

    fn take_due(
        &mut self,
        hashes: HashRange,
        now: Due,
        buffer: &mut Vec<u8>,
        keys: &mut DueKeys,
    ) -> Result<()> {
        let (index, slice) = (self.index()?, self.slice.clone());
        let (dues, blocks) = (self.block_dues()?, index.blocks_with(hashes.0, hashes.1));
        let blocks: Vec<_> = dues.reached(blocks.start..blocks.end.min(index.dues.len()), now).collect();
        let Some(reader) = (!blocks.is_empty()).then(|| slice.file.open()).transpose()? else {
            return Ok(());
        };
        for neighbours in blocks.chunk_by(|a, b| a + 1 == *b && b % GROUP_BLOCKS != 0) {
            let range = index.bytes_of(neighbours[0]..neighbours[0] + neighbours.len());
            let bytes = reader.read(range.clone(), buffer)?;
            for &block in neighbours {
                let Range { start, end } = index.bytes_of(block..block + 1);
                let mut rest = slice
                    .file
                    .verified(&bytes[(start - range.start) as usize..(end - range.start) as usize])?;
                dues.blocks[block] = Due::NEVER;
                while !rest.is_empty() {
                    let entry;
                    (entry, rest) =
                        Entry::read(rest).ok_or_else(|| slice.file.damaged("its entries do not add up"))?;
                    if !slice.hashes.contains(entry.order) {
                        continue;
                    }
                    if !entry.due.is_reached(now) || entry.order > hashes.1 {
                        dues.blocks[block] = dues.blocks[block].earliest(entry.due);
                    } else if entry.order >= hashes.0 {
                        keys.keys.push((entry.order, keys.bytes.len()..keys.bytes.len() + entry.key.len()));
                        keys.bytes.extend_from_slice(entry.key);
                    }
                }
            }
        }
        self.due = dues.regroup(&blocks);
        Ok(())
    }
}
