//! The rows of one side of a join, in order of arrival.
//!
//! A join's state is far larger than the processor's cache, so what counts is how many scattered places
//! a row touches. Here it is one: its hash bucket, which chains it to the row before it. Nothing is ever
//! unlinked. Rows that are gone stay where they are until the log is compacted, in one pass.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::ops::RangeInclusive;

use floodmark_base::{Result, bail};
use floodmark_state::keyed::{KeyTable, SlotSet, is_same, tree_bytes};
use floodmark_state::{Origin, Unsaved};
use foldhash::fast::RandomState;

use super::changes::Changes;
use super::chunks::{Chunks, Place};

/// A row's place in its log. It changes when the log is compacted.
pub(super) type RowId = u32;

const NO_ROW: RowId = RowId::MAX;
const MIN_BUCKETS: usize = 64;
/// On average. With fewer buckets, the search for many an absent key would walk the rows of a hot one.
const MAX_ROWS_PER_BUCKET: usize = 4;
/// A search that passes over more rows than this gives its key a sorted index.
const MAX_WASTED_STEPS: usize = 48;
/// No key has this hash.
const GONE: u32 = 0;

#[derive(Clone, Copy)]
struct Entry {
    /// That of its key, or [`GONE`].
    hash: u32,
    /// The row before it in its bucket.
    previous: RowId,
    place: Place,
}

/// A number for each row, which takes no memory while all are zero.
#[derive(Default)]
struct Numbers<T>(Vec<T>);

impl<T: Copy + Default + PartialEq> Numbers<T> {
    #[inline]
    fn get(&self, id: RowId) -> T {
        self.0.get(id as usize).copied().unwrap_or_default()
    }

    #[inline]
    fn set(&mut self, id: RowId, number: T) {
        if let Some(known) = self.0.get_mut(id as usize) {
            *known = number;
        } else if number != T::default() {
            self.0.resize(id as usize, T::default());
            self.0.push(number);
        }
    }
}

/// The rows of a key whose chain has grown long.
#[derive(Default)]
struct HotKey {
    rows: BTreeSet<(i64, RowId)>,
    /// Rows from this one on have not been looked at yet.
    indexed_until: RowId,
}

pub(super) struct RowLog {
    entries: Vec<Entry>,
    positions: Numbers<i64>,
    matches: Numbers<u32>,
    chunks: Chunks,
    /// The newest row of each bucket. Their number is a power of two, and at most half are in use.
    buckets: Vec<RowId>,
    used_buckets: usize,
    hot_keys: KeyTable<HotKey>,
    hasher: RandomState,
    kept: usize,
    /// How many rows the hot keys have indexed.
    indexed: usize,
    changes: Changes,
}

impl RowLog {
    /// If it `is_append_only`, no row is removed or has its matches stored, so a key need not be in memory whole.
    pub(super) fn new(is_append_only: bool) -> Self {
        let (entries, positions, matches, chunks, hot_keys, hasher) = Default::default();
        let buckets = vec![NO_ROW; MIN_BUCKETS];
        Self {
            entries,
            positions,
            matches,
            chunks,
            buckets,
            used_buckets: 0,
            hot_keys,
            hasher,
            kept: 0,
            indexed: 0,
            changes: Changes::new(is_append_only),
        }
    }

    pub(super) fn is_append_only(&self) -> bool {
        self.changes.is_append_only
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        (hasher.finish() as u32).max(GONE + 1)
    }

    /// The number of rows, with those that are gone.
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// What a key's rows are searched by: a time, or a hash of the row.
    #[inline]
    pub(super) fn position(&self, id: RowId) -> i64 {
        self.positions.get(id)
    }

    /// How many rows it is joined with.
    #[inline]
    pub(super) fn matches(&self, id: RowId) -> u32 {
        self.matches.get(id)
    }

    #[inline]
    pub(super) fn set_matches(&mut self, id: RowId, matches: u32) {
        if self.changes.must_rewrite(id) && self.matches(id) != matches {
            self.note_change(id);
        }
        self.matches.set(id, matches);
    }

    #[inline]
    pub(super) fn key(&self, id: RowId) -> &[u8] {
        self.chunks.get(self.entries[id as usize].place).0
    }

    #[inline]
    pub(super) fn row(&self, id: RowId) -> &[u8] {
        let (_, len, onward) = self.chunks.get(self.entries[id as usize].place);
        &onward[..len]
    }

    /// The row and whatever follows it, so that a reader can load a whole word near its end.
    #[inline]
    pub(super) fn row_onward(&self, id: RowId) -> &[u8] {
        self.chunks.get(self.entries[id as usize].place).2
    }

    fn note_change(&mut self, id: RowId) {
        let entry = self.entries[id as usize];
        if entry.hash != GONE {
            self.changes.add_key(self.chunks.get(entry.place).0);
        }
    }

    /// Says where a row has come from, once it is in place.
    #[inline]
    pub(super) fn mark_loaded(&mut self, id: RowId, origin: Origin) {
        if origin != Origin::Unsaved {
            self.changes.mark_loaded(id);
        }
        if origin == Origin::Outdated {
            self.note_change(id);
        }
    }

    pub(super) fn unsaved(&self) -> Unsaved {
        self.changes.unsaved(self.entries.len())
    }

    /// A key whose saved rows have changed. `rows` gets those of them that are left.
    pub(super) fn take_changed_key(&mut self, rows: &mut Vec<RowId>) -> Option<Vec<u8>> {
        let (key, mut all) = (self.changes.take_key()?, Vec::new());
        self.find(&key, i64::MIN..=i64::MAX, usize::MAX, &mut all);
        rows.extend(all.into_iter().filter(|&id| self.changes.is_saved(id)));
        Some(key)
    }

    /// The next row that has never been saved, and must be now.
    #[inline]
    pub(super) fn take_new_row(&mut self) -> Option<RowId> {
        let mut ids = std::iter::from_fn(|| self.changes.take_row(self.entries.len()));
        ids.find(|&id| self.entries[id as usize].hash != GONE)
    }

    /// Adds a row that no search finds, and that lasts until the next compaction.
    #[inline]
    pub(super) fn lend(&mut self, row: &[u8]) -> RowId {
        self.entries.push(Entry { hash: GONE, previous: NO_ROW, place: self.chunks.push(&[], row) });
        self.entries.len() as RowId - 1
    }

    /// Frees a row that was lent, and all after it. No search may have come in between.
    pub(super) fn take_back(&mut self, first: RowId) {
        self.chunks.truncate(self.entries[first as usize].place);
        self.entries.truncate(first as usize);
        self.matches.0.truncate(first as usize);
    }

    /// Adds a row to those of its key.
    #[inline]
    pub(super) fn keep(&mut self, key: &[u8], row: &[u8], position: i64) -> Result<RowId> {
        if self.entries.len() > NO_ROW as usize / 2 {
            bail!(Limit, "one side of a join holds over 2,000,000,000 rows on one worker; add workers");
        }
        if (2 * self.used_buckets).max(self.kept / MAX_ROWS_PER_BUCKET) >= self.buckets.len() {
            self.relink(2 * self.buckets.len());
        }
        let id = self.entries.len() as RowId;
        let mut entry = Entry { hash: self.hash(key), previous: NO_ROW, place: self.chunks.push(key, row) };
        self.used_buckets += link(&mut entry, id, &mut self.buckets);
        self.entries.push(entry);
        self.positions.set(id, position);
        self.kept += 1;
        Ok(id)
    }

    /// The row is gone, though it can be read until the next compaction.
    #[inline]
    pub(super) fn remove(&mut self, id: RowId) {
        if self.changes.must_rewrite(id) {
            self.note_change(id);
            self.changes.removals += 1;
        }
        self.kept -= usize::from(std::mem::replace(&mut self.entries[id as usize].hash, GONE) != GONE);
    }

    /// Starts to fetch the bucket of a key that will soon be kept or looked for.
    #[inline]
    pub(super) fn prefetch(&self, key: &[u8]) {
        prefetch_index::prefetch_index(&self.buckets, self.hash(key) as usize & (self.buckets.len() - 1));
    }

    #[cold]
    fn relink(&mut self, least_buckets: usize) {
        self.buckets = vec![NO_ROW; least_buckets.next_power_of_two().max(MIN_BUCKETS)];
        let kept = (0..).zip(&mut self.entries).filter(|(_, entry)| entry.hash != GONE);
        self.used_buckets = kept.map(|(id, entry)| link(entry, id, &mut self.buckets)).sum();
    }

    /// Appends to `found` at most `limit` rows of a key within `positions`, in order of arrival.
    #[inline]
    pub(super) fn find(
        &mut self,
        key: &[u8],
        positions: RangeInclusive<i64>,
        limit: usize,
        found: &mut Vec<RowId>,
    ) {
        let (hash, start) = (self.hash(key), found.len());
        let newest = self.buckets[hash as usize & (self.buckets.len() - 1)];
        let (mut id, mut wasted) = (newest, 0);
        while id != NO_ROW && found.len() - start < limit {
            let entry = self.entries[id as usize];
            if entry.hash == hash
                && positions.contains(&self.position(id))
                && is_same(self.chunks.get(entry.place).0, key)
            {
                found.push(id);
            } else if wasted < MAX_WASTED_STEPS {
                wasted += 1;
            } else {
                found.truncate(start);
                self.find_hot(key, newest, positions, limit, found);
                found[start..].sort_unstable();
                return self.changes.put_loaded_first(&mut found[start..]);
            }
            id = entry.previous;
        }
        found[start..].reverse();
        self.changes.put_loaded_first(&mut found[start..]);
    }

    #[cold]
    fn find_hot(
        &mut self,
        key: &[u8],
        newest: RowId,
        positions: RangeInclusive<i64>,
        limit: usize,
        found: &mut Vec<RowId>,
    ) {
        let (slot, hash) = (self.hot_keys.slot(key), self.hash(key));
        let HotKey { mut rows, indexed_until } = std::mem::take(&mut self.hot_keys[slot]);
        self.indexed -= rows.len();
        let mut id = newest;
        while id != NO_ROW && id >= indexed_until {
            let entry = self.entries[id as usize];
            if entry.hash == hash && is_same(self.chunks.get(entry.place).0, key) {
                rows.insert((self.position(id), id));
            }
            id = entry.previous;
        }
        if !positions.is_empty() {
            let mut gone = Vec::new();
            let within = rows.range((*positions.start(), 0)..=(*positions.end(), NO_ROW)).rev();
            let kept = within.filter(|&&place| {
                let is_kept = self.entries[place.1 as usize].hash != GONE;
                gone.extend((!is_kept).then_some(place));
                is_kept
            });
            found.extend(kept.take(limit).map(|place| place.1));
            for place in gone {
                rows.remove(&place);
            }
        }
        self.indexed += rows.len();
        self.hot_keys[slot] = HotKey { rows, indexed_until: self.entries.len() as RowId };
    }

    /// Whether most rows are gone.
    pub(super) fn is_sparse(&self) -> bool {
        self.entries.len() > 2 * self.kept
    }

    /// Frees the rows that are gone, and those that `stays` turns down. It gets each one's position, and old and new id.
    pub(super) fn compact(&mut self, mut stays: impl FnMut(i64, RowId, RowId) -> bool) {
        let (mut old_chunks, mut len) = (std::mem::take(&mut self.chunks), 0);
        let (mut saved, mut loaded) = (0, SlotSet::default());
        for id in 0..self.entries.len() as RowId {
            let (entry, position) = (self.entries[id as usize], self.position(id));
            if entry.hash == GONE || !stays(position, id, len) {
                continue;
            }
            old_chunks.free_before(entry.place);
            let (key, row_len, onward) = old_chunks.get(entry.place);
            self.entries[len as usize] = Entry { place: self.chunks.push(key, &onward[..row_len]), ..entry };
            self.positions.set(len, position);
            self.matches.set(len, self.matches(id));
            if self.changes.is_loaded(id) {
                loaded.insert(len);
            }
            len += 1;
            saved += RowId::from(id < self.changes.saved_until);
        }
        self.changes.renumber(saved, loaded);
        self.kept = len as usize;
        cut(&mut self.entries, self.kept);
        cut(&mut self.positions.0, self.kept);
        cut(&mut self.matches.0, self.kept);
        (self.hot_keys, self.indexed) = (KeyTable::default(), 0);
        self.relink(self.buckets.len().min(8 * self.kept));
    }

    pub(super) fn size_bytes(&self) -> usize {
        let numbers = size_of_val(&*self.positions.0) + size_of_val(&*self.matches.0);
        self.chunks.size_bytes()
            + size_of_val(&*self.entries)
            + numbers
            + self.hot_keys.size_bytes()
            + tree_bytes::<(i64, RowId)>(self.indexed)
            + self.changes.size_bytes()
            + size_of_val(&self.buckets[MIN_BUCKETS..])
    }
}

fn cut<T>(items: &mut Vec<T>, len: usize) {
    items.truncate(len);
    items.shrink_to(8 * len + MIN_BUCKETS);
}

/// Gives 1 if the bucket was empty.
#[inline]
fn link(entry: &mut Entry, id: RowId, buckets: &mut [RowId]) -> usize {
    entry.previous = std::mem::replace(&mut buckets[entry.hash as usize & (buckets.len() - 1)], id);
    usize::from(entry.previous == NO_ROW)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_scan_would_with_hot_keys_and_through_compactions() {
        let mut random = fastrand::Rng::with_seed(1);
        // Each kept row's id, key, position and bytes.
        let (mut log, mut model) = (RowLog::new(false), Vec::<(RowId, [u8; 1], i64, Vec<u8>)>::new());
        for step in 1..=3000 {
            let (key, position) = ([if random.bool() { 0 } else { random.u8(..) }], random.i64(0..100));
            let row = vec![if random.bool() { key[0] } else { random.u8(..) }; random.usize(..2500)];
            log.lend(&row);
            model.push((log.keep(&key, &row, position).unwrap(), key, position, row));
            if random.u8(..3) == 0 {
                log.remove(model.remove(random.usize(..model.len())).0);
            }
            if step % 700 == 0 {
                log.compact(|position, _, _| position >= 10);
                model.retain(|row| row.2 >= 10);
                (0..).zip(&mut model).for_each(|(id, row)| row.0 = id);
            }
            let (positions, mut found) = (position - 5..=position + random.i64(-7..20), Vec::new());
            log.find(&key, positions.clone(), usize::MAX, &mut found);
            let expected = model.iter().filter(|row| row.1 == key && positions.contains(&row.2));
            assert!(found.iter().map(|&id| (id, log.row(id))).eq(expected.map(|row| (row.0, &row.3[..]))));
        }
        assert!(!log.hot_keys.is_empty() && log.entries.iter().any(|entry| entry.place.chunk > 0));
    }
}
