//! Looks a batch of keys up in a [`View`].
//!
//! The keys are sorted as the files are, so each file's filter and index are gone through once, from front to back,
//! and blocks that are near each other are read together.

use std::ops::Range;

use floodmark_base::Result;
use floodmark_time::EpochMillis;

use super::View;
use super::file::Index;
use super::view::OpenSlice;
use crate::entry::{Due, Entry, Kind, StateKey};
use crate::keyed::is_same;

/// Reading past a gap of this size costs less than another call of the system.
const LARGEST_GAP_BYTES: u64 = 2 << 10;
const MOST_READ_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    /// Older runs may have more of it.
    #[default]
    Open,
    Complete,
    /// It has more bytes than were asked for, and was not read.
    TooLarge,
}

struct FoundValue {
    key: u32,
    /// Counts from the newest run.
    run: u32,
    bytes: Range<usize>,
}

/// The values of a batch of keys.
#[derive(Default)]
pub(crate) struct Found {
    bytes: Vec<u8>,
    /// By key, and then from the oldest on.
    values: Vec<FoundValue>,
    /// For each key: how far the search is, how many bytes it has come to, and when it is due.
    keys: Vec<(Progress, u64, Due)>,
}

impl Found {
    /// The number of each key that has values, when it is due, and those values from the oldest on.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, Due, impl Iterator<Item = &[u8]>)> {
        let by_key =
            self.values.chunk_by(|a, b| a.key == b.key).map(|values| (values[0].key as usize, values));
        by_key.filter(|(key, _)| !self.is_too_large(*key)).map(|(key, values)| {
            (key, self.keys[key].2, values.iter().map(|value| &self.bytes[value.bytes.clone()]))
        })
    }

    pub(crate) fn is_too_large(&self, key: usize) -> bool {
        self.keys[key].0 == Progress::TooLarge
    }
}

/// One call of [`View::find`].
struct Search<'a> {
    keys: &'a [StateKey<'a>],
    most_key_bytes: u64,
    expired_through: EpochMillis,
    run: u32,
    found: Found,
    /// The keys that the present file may have, each with its blocks.
    wanted: Vec<(u32, Range<usize>)>,
}

impl View {
    /// The values of `keys`, which are sorted and distinct. A key with over `most_key_bytes` is left unread. `None` if
    /// the others have over `most_bytes` together.
    pub(crate) fn find(
        &mut self,
        keys: &[StateKey<'_>],
        most_key_bytes: u64,
        most_bytes: usize,
        expired_through: EpochMillis,
    ) -> Result<Option<Found>> {
        let found = Found { keys: vec![(Progress::Open, 0, Due::NEVER); keys.len()], ..Found::default() };
        let mut search = Search { keys, most_key_bytes, expired_through, run: 0, found, wanted: Vec::new() };
        let mut open: Vec<(u64, u32)> = keys.iter().map(|key| key.hash).zip(0..).collect();
        for run in self.runs.iter_mut().rev() {
            for slice in &mut run.slices {
                let Some(hashes) = slice.slice.key_hashes() else { continue };
                let start = open.partition_point(|(hash, _)| *hash < hashes.0);
                let end = open.partition_point(|(hash, _)| *hash <= hashes.1);
                if start < end {
                    search.search_file(slice, &open[start..end], &mut self.buffer)?;
                }
                if search.found.bytes.len() > most_bytes {
                    return Ok(None);
                }
            }
            open.retain(|(_, key)| search.found.keys[*key as usize].0 == Progress::Open);
            search.run += 1;
        }
        search.found.values.sort_by_key(|value| (value.key, std::cmp::Reverse(value.run)));
        self.buffer.truncate(MOST_READ_BYTES as usize);
        self.buffer.shrink_to(2 * MOST_READ_BYTES as usize);
        Ok(Some(search.found))
    }
}

impl Search<'_> {
    fn search_file(&mut self, open: &mut OpenSlice, keys: &[(u64, u32)], buffer: &mut Vec<u8>) -> Result<()> {
        let candidates = open.filter()?.map_or_else(|| keys.to_vec(), |filter| filter.candidates(keys));
        if candidates.is_empty() {
            return Ok(());
        }
        let index = open.index()?;
        self.choose_blocks(&index, &candidates);

        let (slice, wanted) = (&open.slice, std::mem::take(&mut self.wanted));
        let (reader, expired_through) = (slice.file.open()?, self.expired_through.max(slice.expired_through));
        let mut rest = &wanted[..];
        while !rest.is_empty() {
            let (range, len) = next_read(&index, rest);
            let (bytes, mut verified_until) = (reader.read(range.clone(), buffer)?, 0);
            for (key, blocks) in &rest[..len] {
                for block in blocks.clone() {
                    let Range { start, end } = index.bytes_of(block..block + 1);
                    let bytes = &bytes[(start - range.start) as usize..(end - range.start) as usize];
                    if block >= verified_until {
                        slice.file.verified(bytes)?;
                        verified_until = block + 1;
                    }
                    self.search_block(
                        *key,
                        &bytes[..bytes.len() - super::file::CHECKSUM_BYTES],
                        expired_through,
                    )
                    .ok_or_else(|| slice.file.damaged("its entries do not add up"))?;
                }
            }
            rest = &rest[len..];
        }
        self.wanted = wanted;
        Ok(())
    }

    fn choose_blocks(&mut self, index: &Index, keys: &[(u64, u32)]) {
        self.wanted.clear();
        let guesses: Vec<_> = keys.iter().map(|(hash, _)| index.guess_block(*hash)).collect();
        for (&(hash, key), guess) in keys.iter().zip(guesses) {
            let start = partition_point_near(&index.firsts, guess, |first| first < hash);
            let blocks =
                start.saturating_sub(1)..partition_point_near(&index.firsts, start, |first| first <= hash);
            let (progress, bytes, _) = &mut self.found.keys[key as usize];
            // The first block may have nothing of the key.
            let own = index.bytes_of(start..blocks.end);
            *bytes += own.end - own.start;
            if *progress == Progress::TooLarge || *bytes > self.most_key_bytes {
                *progress = Progress::TooLarge;
            } else {
                self.wanted.push((key, blocks));
            }
        }
    }

    #[inline]
    fn search_block(&mut self, key: u32, mut block: &[u8], expired_through: EpochMillis) -> Option<()> {
        let (wanted, Found { bytes, values, keys }) = (self.keys[key as usize], &mut self.found);
        while !block.is_empty() {
            let entry;
            (entry, block) = Entry::read(block)?;
            if entry.order > wanted.hash {
                break;
            }
            if entry.order < wanted.hash
                || !is_same(entry.key, wanted.bytes)
                || entry.has_expired(expired_through)
            {
                continue;
            }
            let (progress, _, due) = &mut keys[key as usize];
            if entry.kind != Kind::Append {
                *progress = Progress::Complete;
            }
            if entry.kind != Kind::Delete {
                *due = due.earliest(entry.due);
                values.push(FoundValue {
                    key,
                    run: self.run,
                    bytes: bytes.len()..bytes.len() + entry.value.len(),
                });
                bytes.extend_from_slice(entry.value);
            }
        }
        Some(())
    }
}

/// The bytes that serve the first of these keys and its neighbours, and how many keys those are.
fn next_read(index: &Index, wanted: &[(u32, Range<usize>)]) -> (Range<u64>, usize) {
    let mut range = index.bytes_of(wanted[0].1.clone());
    let neighbours = wanted[1..].iter().take_while(|(_, blocks)| {
        let next = index.bytes_of(blocks.clone());
        let is_near =
            next.start <= range.end + LARGEST_GAP_BYTES && next.end - range.start <= MOST_READ_BYTES;
        if is_near {
            range.end = range.end.max(next.end);
        }
        is_near
    });
    let len = 1 + neighbours.count();
    (range, len)
}

/// `partition_point`, for a point that is probably near a guess.
#[inline]
fn partition_point_near(orders: &[u64], guess: usize, is_before: impl Fn(u64) -> bool) -> usize {
    let (mut start, mut end, mut step) = (guess, guess, 1);
    while start > 0 && !is_before(orders[start - 1]) {
        (start, end, step) = (start.saturating_sub(step), start - 1, 2 * step);
    }
    while end < orders.len() && is_before(orders[end]) {
        (start, end, step) = (end + 1, (end + step).min(orders.len()), 2 * step);
    }
    start + orders[start..end].partition_point(|order| is_before(*order))
}
