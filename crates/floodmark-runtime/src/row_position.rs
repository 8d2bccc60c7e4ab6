//! Positions as bytes, for operators that take rows out of turn.
//!
//! An operator behind the sequencer never needs a position: its rows come in order. One that does not wait gets
//! the rows of different partitions in any order. Where order matters to it, as when two rows tie in a Top-N, it
//! keeps each row's position in its state and lets that decide.
//!
//! The bytes compare as the positions do: the watermark, the origin and the offset, big-endian, and then the
//! tail. Checkpoints hold them.

use floodmark_time::{EpochMillis, MIN_WATERMARK};

use crate::Output;
use crate::causes::held_back;
use crate::position::{Origin, Point};

/// What an operator may know about the order of its rows.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct InputOrder {
    pub(crate) has_positions: bool,
    pub(crate) passes_on_time_rows: bool,
    /// How far the operator's watermark is behind the job's.
    pub(crate) lag_ms: i64,
}

/// The position of an input row.
#[derive(Debug, Clone, Copy)]
pub struct RowPosition<'a> {
    point: Point,
    tail: &'a [u8],
}

impl RowPosition<'_> {
    /// A number for the partition or operator that the row has come from.
    pub fn origin(self) -> u64 {
        self.point.origin.to_bits()
    }

    /// Appends its bytes. There are none for a row that has no place in the time contract.
    #[inline]
    pub fn write(self, bytes: &mut Vec<u8>) {
        let Point { watermark, origin, offset } = self.point;
        if origin != Origin::NONE {
            let words = [watermark.abs_diff(MIN_WATERMARK), origin.to_bits(), offset];
            bytes.extend_from_slice(words.map(u64::to_be_bytes).as_flattened());
            bytes.extend_from_slice(self.tail);
        }
    }
}

/// The point that a position's bytes begin with, and the rest.
pub(crate) fn read(bytes: &[u8]) -> Option<(Point, &[u8])> {
    let (watermark, rest) = bytes.split_first_chunk()?;
    let (origin, rest) = rest.split_first_chunk()?;
    let (offset, tail) = rest.split_first_chunk()?;
    let point = Point {
        watermark: MIN_WATERMARK.wrapping_add_unsigned(u64::from_be_bytes(*watermark)),
        origin: Origin::from_bits(u64::from_be_bytes(*origin)),
        offset: u64::from_be_bytes(*offset),
    };
    Some((point, tail))
}

/// Once an operator's watermark is past this, no row will come before the position.
pub fn watermark_of_position(position: &[u8]) -> EpochMillis {
    read(position).map_or(MIN_WATERMARK, |(point, _)| point.watermark)
}

impl Output {
    /// Whether the rows have positions. If not, their order is that of their arrival.
    pub fn has_positions(&self) -> bool {
        self.order.has_positions
    }

    /// Whether rows that are on time come ahead of the sequencer. Their results then need [`Self::caused_at`].
    pub fn passes_on_time_rows(&self) -> bool {
        self.order.passes_on_time_rows
    }

    /// The position of each row of an input, in a call that began at the operator's `watermark`.
    ///
    /// A partition that is new or has woken up cannot go back in time, so no position is before that watermark.
    pub fn positions(&self, input: usize, watermark: EpochMillis) -> impl Iterator<Item = RowPosition<'_>> {
        let least =
            if watermark == MIN_WATERMARK { watermark } else { watermark.saturating_add(self.order.lag_ms) };
        let rows = self.reporter.inputs.get(input).into_iter().flat_map(|positions| positions.iter());
        rows.map(move |(point, tail)| RowPosition {
            point: Point { watermark: point.watermark.max(least), ..point },
            tail,
        })
    }

    /// The operator's watermark at a position. Once it is past that, no row will come before the position.
    pub fn watermark_at(&self, position: &[u8]) -> EpochMillis {
        read(position).map_or(MIN_WATERMARK, |(point, _)| held_back(point.watermark, self.order.lag_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_compare_as_the_positions_and_read_back() {
        let mut positions = Vec::new();
        for watermark in [MIN_WATERMARK, -1, 0, 256, i64::MAX] {
            for origin in [Origin::partition(0, 0), Origin::partition(0, 300), Origin::timers(2)] {
                for (offset, tail) in [(0, &[][..]), (255, &[1]), (255, &[2, 0]), (256, &[])] {
                    positions.push((Point { watermark, origin, offset }, tail));
                }
            }
        }
        let write = |&(point, tail): &(Point, &[u8])| {
            let mut bytes = Vec::new();
            RowPosition { point, tail }.write(&mut bytes);
            bytes
        };
        let written: Vec<_> = positions.iter().map(write).collect();
        assert!(positions.is_sorted() && written.is_sorted());
        assert!(written.iter().map(|bytes| read(bytes).unwrap()).eq(positions));
    }
}
