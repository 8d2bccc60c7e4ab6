//! Positions: the order of the time contract.
//!
//! Every row has a position that follows from the input alone, and operators that go by event time see their rows in that
//! order. That is why a job gives the same answer for any number of workers, any read speed, and across crashes.
//!
//! A position is a [`Point`] and then a *tail* of bytes. For a record, the point is the watermark of its own partition when it
//! was read, then the partition, then the offset. The tail tells apart the rows that one record or timer has become. No tail
//! is the beginning of another at the same point, so appending keeps the order.
//!
//! Neighbouring rows mostly share a watermark and a partition, so a batch stores its [`Positions`] as spans.

use std::ops::Range;

use floodmark_state::keyed::compare;
use floodmark_time::{EpochMillis, MAX_WATERMARK, MIN_WATERMARK};
use serde::{Deserialize, Serialize};

use crate::source::Mark;

/// What caused a row. Partitions sort before gathering generators, and those before timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Origin(u64);

impl Origin {
    const STAGES: u64 = 1 << 62;
    const TIMERS: u64 = 1 << 63;
    /// Rows that were folded, or put in order of arrival.
    pub(crate) const NONE: Self = Self(1);

    pub(crate) fn partition(source: usize, partition: u32) -> Self {
        Self((source as u64 + 1) << 32 | u64::from(partition))
    }

    /// Rows that a stage has numbered anew.
    pub(crate) fn stage(stage: usize) -> Self {
        Self(Self::STAGES | stage as u64)
    }

    pub(crate) fn timers(stage: usize) -> Self {
        Self(Self::TIMERS | stage as u64)
    }

    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn source(self) -> Option<usize> {
        (self.0 < Self::STAGES).then_some((self.0 >> 32) as usize)?.checked_sub(1)
    }
}

/// A position without its tail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) watermark: EpochMillis,
    pub(crate) origin: Origin,
    pub(crate) offset: u64,
}

impl Point {
    /// Before every record.
    pub(crate) const START: Self = Self { watermark: MIN_WATERMARK, origin: Origin::NONE, offset: 0 };
    /// After everything.
    pub(crate) const END: Self =
        Self { watermark: MAX_WATERMARK, origin: Origin(u64::MAX), offset: u64::MAX };

    /// The last point before this one, at the same watermark.
    pub(crate) fn predecessor(self) -> Self {
        match self.offset.checked_sub(1) {
            Some(offset) => Self { offset, ..self },
            None => Self { origin: Origin(self.origin.0.saturating_sub(1)), offset: u64::MAX, ..self },
        }
    }
}

/// What tells one record of a source from all others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RecordKey {
    pub(crate) origin: Origin,
    offset: u64,
    /// Of the records that share an offset, as those of one Kafka message do.
    part: u32,
}

/// Starts the tail of each record in a batch where some share an offset. No suffix starts with it.
const SHARED_OFFSET: u8 = 0xF1;

/// Consecutive rows with the same watermark and origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) watermark: EpochMillis,
    pub(crate) origin: Origin,
    /// The watermark that a transform sees. It is lower after an operator that delays it.
    pub(crate) seen: EpochMillis,
    /// The row after its last.
    pub(crate) end: u32,
}

/// The positions of a batch's rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub(crate) spans: Vec<Span>,
    pub offsets: Vec<u64>,
    /// Where each row's tail ends in `tails`. It stops after the last row that has one.
    tail_ends: Vec<u32>,
    tails: Vec<u8>,
}

impl Positions {
    /// The records of one partition, before any watermark is known.
    pub(crate) fn of_records(origin: Origin, offsets: Vec<u64>) -> Self {
        let end = offsets.len() as u32;
        let spans = vec![Span { watermark: MIN_WATERMARK, origin, seen: MIN_WATERMARK, end }];
        let has_repeats = offsets.windows(2).fold(false, |found, pair| found | (pair[0] == pair[1]));
        let mut positions = Self { spans, offsets, ..Self::default() };
        if has_repeats {
            (0..positions.len()).for_each(|row| positions.push_tail(row, &[SHARED_OFFSET], Some(row)));
        }
        positions
    }

    /// `rows` rows at one point, in no order.
    pub(crate) fn at(point: Point, rows: usize) -> Self {
        let Point { watermark, origin, offset } = point;
        let spans = vec![Span { watermark, origin, seen: watermark, end: rows as u32 }];
        Self { spans, offsets: vec![offset; rows], ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn size_bytes(&self) -> usize {
        size_of_val(&*self.spans)
            + size_of_val(&*self.offsets)
            + size_of_val(&*self.tail_ends)
            + self.tails.len()
    }

    /// Whether the parts fit together, as they might not in bytes from outside.
    pub(crate) fn is_whole(&self) -> bool {
        self.spans.last().map_or(0, |span| span.end as usize) == self.len()
            && self.spans.is_sorted_by(|a, b| a.end < b.end)
            && self.tail_ends.is_sorted()
            && self.tail_ends.last().map_or(0, |end| *end as usize) == self.tails.len()
    }

    /// The index of the span that a row is in.
    pub(crate) fn span_of(&self, row: usize) -> usize {
        self.spans.partition_point(|span| span.end as usize <= row)
    }

    /// Like [`span_of`](Self::span_of), but quick if the row is in or just after the span `hint`.
    #[inline]
    pub(crate) fn span_near(&self, hint: usize, row: usize) -> usize {
        let ends_after_row = |span: usize| self.spans.get(span).is_some_and(|span| row < span.end as usize);
        match (hint > 0 && ends_after_row(hint - 1), ends_after_row(hint)) {
            (false, true) => hint,
            (false, false) if ends_after_row(hint + 1) => hint + 1,
            _ => self.span_of(row),
        }
    }

    pub(crate) fn point(&self, row: usize) -> Option<Point> {
        (row < self.len()).then(|| self.point_in(self.span_of(row), row))
    }

    #[inline]
    pub(crate) fn point_in(&self, span: usize, row: usize) -> Point {
        let Span { watermark, origin, .. } = self.spans[span];
        Point { watermark, origin, offset: self.offsets[row] }
    }

    #[inline]
    pub(crate) fn tail(&self, row: usize) -> &[u8] {
        let Some(&end) = self.tail_ends.get(row) else { return &[] };
        let start = row.checked_sub(1).map_or(0, |before| self.tail_ends[before]);
        &self.tails[start as usize..end as usize]
    }

    /// The record that a row has come from, if its origin is a partition.
    pub(crate) fn record_key(&self, row: usize) -> Option<RecordKey> {
        let Point { origin, offset, .. } = self.point(row)?;
        let part = match *self.tail(row) {
            [SHARED_OFFSET, 0xF0, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]),
            [SHARED_OFFSET, small, ..] => small.into(),
            _ => 0,
        };
        Some(RecordKey { origin, offset, part })
    }

    /// Which of these rows, which are in order, transforms have turned into a row of `later`.
    pub fn ancestor_of(&self, later: &Self, row: usize) -> Option<usize> {
        let (point, tail) = (later.point(row)?, later.tail(row));
        let (mut low, mut high) = (0, self.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            let is_after = (self.offsets[middle], self.tail(middle)) > (point.offset, tail);
            *(if is_after { &mut high } else { &mut low }) = middle;
        }
        (self.point(low) == Some(point) && tail.starts_with(self.tail(low))).then_some(low)
    }

    pub fn seen_watermarks(&self) -> impl Iterator<Item = (Range<usize>, EpochMillis)> + '_ {
        self.ranges().map(|(rows, span)| (rows, span.seen))
    }

    fn ranges(&self) -> impl Iterator<Item = (Range<usize>, &Span)> {
        self.spans.iter().scan(0, |start, span| {
            Some((std::mem::replace(start, span.end as usize)..span.end as usize, span))
        })
    }

    /// Adds a row, with `suffix` after its tail.
    #[inline]
    pub(crate) fn push(&mut self, point: Point, seen: EpochMillis, tail: &[u8], suffix: Option<usize>) {
        self.offsets.push(point.offset);
        self.close_span(Span { watermark: point.watermark, origin: point.origin, seen, end: 0 });
        if !tail.is_empty() || suffix.is_some() {
            self.push_tail(self.len() - 1, tail, suffix);
        }
    }

    /// Adds rows that are all in one span of `other`.
    pub(crate) fn extend_from(&mut self, other: &Self, span: usize, rows: Range<usize>) {
        let first = self.len();
        self.offsets.extend_from_slice(&other.offsets[rows.clone()]);
        self.close_span(other.spans[span]);
        let ends = other.tail_ends.get(rows.start..rows.end.min(other.tail_ends.len())).unwrap_or_default();
        if let Some(&last) = ends.last() {
            let (from, to) = (
                rows.start.checked_sub(1).map_or(0, |before| other.tail_ends[before]),
                self.tails.len() as u32,
            );
            self.tail_ends.resize(first, to);
            self.tail_ends.extend(ends.iter().map(|end| end - from + to));
            self.tails.extend_from_slice(&other.tails[from as usize..last as usize]);
        }
    }

    /// Puts the offsets that no span has yet into one like `like`.
    #[inline]
    fn close_span(&mut self, like: Span) {
        let end = self.offsets.len() as u32;
        match self.spans.last_mut() {
            Some(last) if Span { end: last.end, ..like } == *last => last.end = end,
            _ => self.spans.push(Span { end, ..like }),
        }
    }

    #[inline]
    fn push_tail(&mut self, row: usize, tail: &[u8], suffix: Option<usize>) {
        if self.tail_ends.len() < row {
            self.tail_ends.resize(row, self.tails.len() as u32);
        }
        // The commonest tails are spared a call.
        match *tail {
            [] => {}
            [only] => self.tails.push(only),
            _ => self.tails.extend_from_slice(tail),
        }
        // One byte, or a marker and four: the bytes sort as the numbers do.
        match suffix {
            Some(small @ ..0xF0) => self.tails.push(small as u8),
            Some(large) => {
                self.tails.push(0xF0);
                self.tails.extend((large as u32).to_be_bytes());
            }
            None => {}
        }
        self.tail_ends.push(self.tails.len() as u32);
    }

    /// The positions of the listed rows.
    pub(crate) fn select(&self, rows: &[u32]) -> Self {
        let offsets = rows.iter().map(|&row| self.offsets[row as usize]).collect();
        let mut selected = Self { offsets, ..Self::default() };
        let (mut span, mut index) = (0, 0);
        while let Some(&row) = rows.get(index) {
            span = self.span_near(span, row as usize);
            let inside = span.checked_sub(1).map_or(0, |before| self.spans[before].end)..self.spans[span].end;
            index += rows[index..].iter().take_while(|row| inside.contains(row)).count();
            selected.spans.push(Span { end: index as u32, ..self.spans[span] });
        }
        if !self.tails.is_empty() {
            selected.tail_ends.reserve(rows.len());
            selected.tails.reserve(self.tails.len() * rows.len() / self.len());
            for (index, &row) in rows.iter().enumerate() {
                selected.push_tail(index, self.tail(row as usize), None);
            }
        }
        selected
    }

    /// Appends a number to each row's tail.
    pub(crate) fn with_suffix(mut self, suffix: impl Fn(usize) -> usize) -> Self {
        let (spans, offsets) = (std::mem::take(&mut self.spans), std::mem::take(&mut self.offsets));
        let (tail_ends, tails) =
            (Vec::with_capacity(offsets.len()), Vec::with_capacity(self.tails.len() + offsets.len()));
        let mut longer = Self { spans, offsets, tail_ends, tails };
        for row in 0..longer.len() {
            longer.push_tail(row, self.tail(row), Some(suffix(row)));
        }
        longer
    }

    /// Gives the rows of one origin their arrival watermarks: `watermark`, and then each mark's.
    pub(crate) fn stamp(&mut self, origin: Origin, mut watermark: EpochMillis, marks: &[Mark]) {
        self.spans.clear();
        let last = Mark { after_rows: self.len(), watermark };
        for mark in marks.iter().chain([&last]) {
            let end = mark.after_rows.min(self.offsets.len()) as u32;
            if end > self.spans.last().map_or(0, |span| span.end) {
                self.spans.push(Span { watermark, origin, seen: watermark, end });
            }
            watermark = mark.watermark;
        }
    }

    /// The point and tail of each row.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Point, &[u8])> {
        self.ranges().flat_map(move |(rows, &Span { watermark, origin, .. })| {
            rows.map(move |row| (Point { watermark, origin, offset: self.offsets[row] }, self.tail(row)))
        })
    }

    /// The rows in order of position, unless they already are.
    pub(crate) fn sorting(&self) -> Option<Vec<u32>> {
        if self.iter().is_sorted_by(|a, b| a.0.cmp(&b.0).then_with(|| compare(a.1, b.1)).is_le()) {
            return None;
        }
        // The start of a tail mostly decides, without a look at its bytes.
        let start_of = |tail: &[u8]| {
            let mut start = [0; size_of::<u128>()];
            start.iter_mut().zip(tail).for_each(|(place, byte)| *place = *byte);
            u128::from_be_bytes(start)
        };
        let mut keys: Vec<_> =
            self.iter().zip(0..).map(|((point, tail), row)| ((point, start_of(tail)), row)).collect();
        keys.sort_by(|(a, row_a), (b, row_b)| {
            a.cmp(b).then_with(|| compare(self.tail(*row_a as usize), self.tail(*row_b as usize)))
        });
        Some(keys.into_iter().map(|(_, row)| row).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_takes_the_watermark_just_before_it() {
        let origin = Origin::partition(0, 0);
        let mut positions = Positions::of_records(origin, vec![10, 20, 30, 40]);
        let marks =
            [(0, 2), (1, 5), (1, 6), (4, 9)].map(|(after_rows, watermark)| Mark { after_rows, watermark });
        positions.stamp(origin, 1, &marks);
        assert_eq!(positions.seen_watermarks().collect::<Vec<_>>(), [(0..1, 2), (1..4, 6)]);
        let selected = positions.select(&[3, 0, 2]);
        assert_eq!(selected.seen_watermarks().collect::<Vec<_>>(), [(0..1, 6), (1..2, 2), (2..3, 6)]);
        assert_eq!(selected.sorting(), Some(vec![1, 2, 0]));
    }

    #[test]
    fn suffixes_sort_as_numbers() {
        let suffixes = [0, 1, 0xEF, 0xF0, 0x100, 0x1_0000];
        let ascending = Positions::at(Point::START, suffixes.len()).with_suffix(|row| suffixes[row]);
        assert_eq!(ascending.sorting(), None);
        assert_eq!(ascending.select(&[5, 4, 3, 2, 1, 0]).sorting(), Some(vec![5, 4, 3, 2, 1, 0]));
    }
}
