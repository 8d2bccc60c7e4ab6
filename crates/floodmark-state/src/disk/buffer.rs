//! Entries in the order in which they were written, until there are enough for a run.

use floodmark_base::{Result, error};
use floodmark_time::EpochMillis;

use super::run::Run;
use super::run_writer::{RunWriter, Target};
use crate::entry::{Entry, Kind};

#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    /// Each entry's order, and where it starts.
    places: Vec<(u64, usize)>,
    /// See [`Run::garbage`].
    garbage: u64,
}

impl Buffer {
    /// `replaces` says that an earlier entry of the key is known to exist.
    #[inline]
    pub(crate) fn add(&mut self, entry: &Entry<'_>, replaces: bool) {
        self.places.push((entry.order, self.bytes.len()));
        entry.write(&mut self.bytes);
        self.garbage += u64::from(replaces) + u64::from(entry.kind == Kind::Delete);
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.places)
    }

    /// Writes the entries that still count, and leaves it empty.
    pub(super) fn drain_into_run(
        &mut self,
        target: Target,
        is_oldest: bool,
        expired_through: EpochMillis,
    ) -> Result<Run> {
        const AHEAD: usize = 12;
        sort(&mut self.places);
        let (mut writer, mut entries, mut done) = (RunWriter::new(target, is_oldest), Vec::new(), 0);
        for same_order in self.places.chunk_by(|a, b| a.0 == b.0) {
            entries.clear();
            for &(_, start) in same_order {
                if let Some(&(_, soon)) = self.places.get(done + AHEAD) {
                    prefetch_index::prefetch_index(&self.bytes, soon);
                    prefetch_index::prefetch_index(&self.bytes, soon + 63);
                }
                done += 1;
                let entry = Entry::read(&self.bytes[start..]);
                entries.push(entry.ok_or_else(|| error!(Internal, "a buffered entry is cut short"))?.0);
            }
            entries.sort_by_key(|entry| entry.key);
            for of_key in entries.chunk_by(|a, b| a.key == b.key) {
                let base = of_key.iter().rposition(|entry| entry.kind != Kind::Append).unwrap_or(0);
                for entry in of_key[base..].iter().filter(|entry| !entry.has_expired(expired_through)) {
                    writer.add(entry)?;
                }
            }
        }
        let run = writer.finish(self.places.len() as u64, std::mem::take(&mut self.garbage));
        self.bytes.clear();
        self.places.clear();
        run
    }
}

/// Hashes are spread evenly, so one pass over their leading bits leaves little to compare.
fn sort(places: &mut Vec<(u64, usize)>) {
    const PLACES_PER_BUCKET: usize = 8;
    let (least, greatest) = places
        .iter()
        .fold((u64::MAX, 0), |(least, greatest), place| (least.min(place.0), greatest.max(place.0)));
    let bucket_bits = (places.len() / PLACES_PER_BUCKET).max(2).ilog2().min(15);
    let shift = (u64::BITS - greatest.saturating_sub(least).leading_zeros()).saturating_sub(bucket_bits);
    let bucket_of = |place: &(u64, usize)| ((place.0 - least) >> shift) as usize;

    let mut ends = vec![0; 1 << bucket_bits];
    places.iter().for_each(|place| ends[bucket_of(place)] += 1);
    let mut total = 0;
    ends.iter_mut().for_each(|end| total += std::mem::replace(end, total));
    let mut sorted = vec![(0, 0); places.len()];
    for place in places.iter() {
        let end = &mut ends[bucket_of(place)];
        sorted[*end] = *place;
        *end += 1;
    }
    let mut start = 0;
    for end in ends {
        sorted[std::mem::replace(&mut start, end)..end].sort_unstable();
    }
    *places = sorted;
}
