//! COUNT(DISTINCT) where nothing is retracted and results are rare.
//!
//! Values are appended to a buffer, and the repeats dropped only when the buffer would have to grow. Appending misses
//! the cache far less than a set per group would.

use std::cell::RefCell;

use arrow::array::Int64Builder;
use floodmark_base::Result;
use floodmark_state::codec::as_bytes;
use floodmark_state::keyed::SmallBytes;
use floodmark_state::paged::PagedMap;
use foldhash::{HashSet, HashSetExt};
use prefetch_index::prefetch_index;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::arguments::{Argument, Numbers};
use super::function::Function;
use super::integer_set::IntegerSet;
use super::paged::{Pageable, emit_len};
use crate::common::encoding::EncodedRows;

/// Integers that may repeat.
#[derive(Default)]
pub(super) struct IntegerBuffer(Vec<i64>);

/// A buffer's integers, little-endian. Every one passes through this form, for which varints are too slow.
#[derive(Serialize, Deserialize)]
enum StoredIntegers<'a> {
    Narrow(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    Wide(#[serde(serialize_with = "as_bytes")] &'a [u8]),
}

impl Serialize for IntegerBuffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.iter().fold(0, |bits, value| bits | value) >> u32::BITS == 0 {
            let narrow: Vec<_> = self.0.iter().map(|&value| (value as u32).to_le_bytes()).collect();
            StoredIntegers::Narrow(narrow.as_flattened()).serialize(serializer)
        } else {
            let wide: Vec<_> = self.0.iter().map(|value| value.to_le_bytes()).collect();
            StoredIntegers::Wide(wide.as_flattened()).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for IntegerBuffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match StoredIntegers::deserialize(deserializer)? {
            StoredIntegers::Narrow(bytes) => {
                bytes.as_chunks().0.iter().map(|&value| u32::from_le_bytes(value).into()).collect()
            }
            StoredIntegers::Wide(bytes) => {
                bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()
            }
        }))
    }
}

impl IntegerBuffer {
    /// Fewer values are not worth a pass.
    const LEAST_TO_TIDY: usize = 256;

    pub(super) fn iter(&self) -> impl Iterator<Item = i64> {
        self.0.iter().copied()
    }

    fn drop_repeats(&mut self) {
        thread_local! {
            static SEEN: RefCell<IntegerSet> = RefCell::default();
        }
        SEEN.with_borrow_mut(|seen| {
            seen.drop_repeats(&mut self.0);
        });
    }

    /// Drops the repeats rather than grow, and leaves at least half the room free.
    #[inline]
    fn make_room(&mut self, values: usize) {
        if self.0.capacity() - self.0.len() < values {
            self.tidy_or_grow(values);
        }
    }

    #[inline(never)]
    fn tidy_or_grow(&mut self, values: usize) {
        // Most buffers are either tiny or not small at all.
        let spare = match self.0.len() {
            0 => 0,
            len @ ..Self::LEAST_TO_TIDY => (3 * len).max(28),
            _ => {
                self.drop_repeats();
                self.0.len()
            }
        };
        self.0.reserve(values + spare);
    }
}

#[derive(Clone)]
pub(super) struct CountDistinctIntegers;

impl Function for CountDistinctIntegers {
    type Argument = Numbers<i64>;
    type State = IntegerBuffer;
    type Results = Int64Builder;

    const PREFETCHES: bool = true;

    #[inline]
    fn prefetch(buffer: &IntegerBuffer, _: i64) {
        prefetch_index(&buffer.0, buffer.0.len());
    }

    #[inline]
    fn add(&self, buffer: &mut IntegerBuffer, value: i64, _: i64) {
        buffer.make_room(1);
        buffer.0.push(value);
    }

    fn merge(&self, buffer: &mut IntegerBuffer, later: &IntegerBuffer) {
        buffer.make_room(later.0.len());
        buffer.0.extend_from_slice(&later.0);
    }

    fn emit(&self, buffer: &mut IntegerBuffer, results: &mut Int64Builder) -> Result<()> {
        buffer.drop_repeats();
        results.append_value(buffer.0.len() as i64);
        Ok(())
    }

    fn allocated_bytes(buffer: &IntegerBuffer) -> usize {
        buffer.0.capacity() * size_of::<i64>()
    }
}

impl Pageable for CountDistinctIntegers {
    fn values(buffer: &IntegerBuffer) -> impl Iterator<Item = (SmallBytes, i64)> {
        buffer.iter().map(|value| (Numbers::<i64>::to_bytes(value), 1))
    }

    fn emit_paged(&self, _: &mut Self::State, values: &PagedMap, results: &mut Int64Builder) -> Result<()> {
        emit_len(values, results)
    }
}

/// Encoded values that may repeat, each after its length.
#[derive(Default)]
pub(super) struct ValueBuffer {
    bytes: Vec<u8>,
    len: usize,
}

fn buffered_values(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        rest.split_off(..size_of::<u32>() + len)
    })
}

impl ValueBuffer {
    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        buffered_values(&self.bytes).map(|value| &value[size_of::<u32>()..])
    }

    fn drop_repeats(&mut self) {
        let (mut seen, mut kept) =
            (HashSet::with_capacity(self.len), Vec::with_capacity(self.bytes.capacity()));
        for value in buffered_values(&self.bytes) {
            if seen.insert(value) {
                kept.extend_from_slice(value);
            }
        }
        let len = seen.len();
        drop(seen);
        *self = Self { bytes: kept, len };
    }

    /// Drops the repeats rather than grow, and leaves at least half the room free.
    #[inline]
    fn make_room(&mut self, bytes: usize) {
        if self.bytes.capacity() - self.bytes.len() < bytes {
            if self.len >= IntegerBuffer::LEAST_TO_TIDY {
                self.drop_repeats();
            }
            self.bytes.reserve(bytes + self.bytes.len());
        }
    }
}

impl Serialize for ValueBuffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for ValueBuffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        Ok(Self { bytes: bytes.to_vec(), len: buffered_values(bytes).count() })
    }
}

#[derive(Clone)]
pub(super) struct CountDistinctValues;

impl Function for CountDistinctValues {
    type Argument = EncodedRows;
    type State = ValueBuffer;
    type Results = Int64Builder;

    #[inline]
    fn add(&self, buffer: &mut ValueBuffer, value: &[u8], _: i64) {
        buffer.make_room(size_of::<u32>() + value.len());
        buffer.bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
        buffer.bytes.extend_from_slice(value);
        buffer.len += 1;
    }

    fn merge(&self, buffer: &mut ValueBuffer, later: &ValueBuffer) {
        buffer.make_room(later.bytes.len());
        buffer.bytes.extend_from_slice(&later.bytes);
        buffer.len += later.len;
    }

    fn emit(&self, buffer: &mut ValueBuffer, results: &mut Int64Builder) -> Result<()> {
        buffer.drop_repeats();
        results.append_value(buffer.len as i64);
        Ok(())
    }

    fn allocated_bytes(buffer: &ValueBuffer) -> usize {
        buffer.bytes.capacity()
    }
}

impl Pageable for CountDistinctValues {
    fn values(buffer: &ValueBuffer) -> impl Iterator<Item = (SmallBytes, i64)> {
        buffer.iter().map(|value| (value.into(), 1))
    }

    fn emit_paged(&self, _: &mut Self::State, values: &PagedMap, results: &mut Int64Builder) -> Result<()> {
        emit_len(values, results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pile_is_stored_whole_however_wide_its_integers() {
        for values in [vec![], vec![0, u32::MAX.into()], vec![1, 1 << 32], vec![1, -1]] {
            let mut stored = Vec::new();
            floodmark_state::codec::write(&IntegerBuffer(values.clone()), &mut stored).unwrap();
            assert_eq!(
                floodmark_state::codec::read::<IntegerBuffer>(&mut stored.as_slice()).unwrap().0,
                values
            );
        }
    }

    #[test]
    fn buffers_count_each_value_once_and_stay_small_however_often_it_comes() {
        let (mut integers, mut values) = (IntegerBuffer::default(), ValueBuffer::default());
        for value in (0..20_000).map(|index| index * 7 % 300) {
            CountDistinctIntegers.add(&mut integers, value, 1);
            CountDistinctValues.add(&mut values, value.to_string().as_bytes(), 1);
        }
        assert!(integers.0.len() < 1500 && values.len < 1500);
        let mut stored = Vec::new();
        floodmark_state::codec::write(&values, &mut stored).unwrap();
        CountDistinctValues
            .merge(&mut values, &floodmark_state::codec::read(&mut stored.as_slice()).unwrap());
        let mut counts = Int64Builder::new();
        CountDistinctIntegers.emit(&mut integers, &mut counts).unwrap();
        CountDistinctValues.emit(&mut values, &mut counts).unwrap();
        assert_eq!(counts.values_slice(), [300, 300]);
    }
}
