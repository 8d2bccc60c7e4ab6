//! Strings and bytes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType as ArrowType;
use floodmark_base::{Result, error};

use super::{EncodedRows, PRESENT, damaged, nulls_at};

const END: u8 = 0;
const ESCAPE: u8 = 1;

/// An array in which no byte needs escaping, so that each value is one copy.
pub(super) struct Column(BinaryArray);

impl Column {
    pub(super) fn of(array: &dyn Array) -> Option<Self> {
        let array = match array.as_string_opt::<i32>() {
            Some(strings) => BinaryArray::from(strings.clone()),
            None => array.as_binary_opt()?.clone(),
        };
        let offsets = array.value_offsets();
        let used = &array.value_data()[offsets[0] as usize..offsets[array.len()] as usize];
        memchr::memchr2(END, ESCAPE, used).is_none().then_some(Self(array))
    }

    /// The rows that have only this column, as the commonest keys do, if none is NULL.
    pub(super) fn encode_alone(&self) -> Option<EncodedRows> {
        /// Copying this many bytes, wanted or not, is quicker than a call or a branch.
        const STRIDE: usize = 32;
        if self.0.null_count() > 0 {
            return None;
        }
        let (bounds, data) = (self.0.value_offsets(), self.0.value_data());
        let offset_of = |(row, bound): (usize, &i32)| (bound - bounds[0]) as usize + 2 * row;
        let offsets: Vec<_> = bounds.iter().enumerate().map(offset_of).collect();
        let mut bytes = vec![0; offsets[self.0.len()] + STRIDE];
        for (&at, bounds) in offsets.iter().zip(bounds.windows(2)) {
            let (rest, len) = (&data[bounds[0] as usize..], (bounds[1] - bounds[0]) as usize);
            let place = &mut bytes[at..];
            match rest.first_chunk::<STRIDE>() {
                Some(stride) if len <= STRIDE => place[1..=STRIDE].copy_from_slice(stride),
                _ => copy_long(&rest[..len], &mut place[1..=len]),
            }
            (place[0], place[1 + len]) = (PRESENT, END);
        }
        bytes.truncate(offsets[self.0.len()]);
        Some(EncodedRows { bytes, offsets })
    }

    pub(super) fn measure(&self, lengths: &mut [usize]) {
        if self.0.null_count() == 0 {
            return lengths
                .iter_mut()
                .zip(self.0.offsets().lengths())
                .for_each(|(length, len)| *length += len + 2);
        }
        for (length, value) in lengths.iter_mut().zip(&self.0) {
            *length += value.map_or(1, |value| value.len() + 2);
        }
    }

    #[inline]
    pub(super) fn write_one(&self, row: usize, out: &mut Vec<u8>) {
        if self.0.is_valid(row) {
            out.push(PRESENT);
            out.extend_from_slice(self.0.value(row));
        }
        // NULL is a zero too.
        out.push(END);
    }

    pub(super) fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        for (cursor, value) in cursors.iter_mut().zip(&self.0) {
            if let Some(value) = value {
                let place = &mut bytes[*cursor..*cursor + 1 + value.len()];
                place[0] = PRESENT;
                copy_short(value, &mut place[1..]);
                *cursor += 1 + value.len();
            }
            *cursor += 1;
        }
    }
}

/// Inlined, it would be merged with the copy of fixed length beside it, and both would become a call.
#[inline(never)]
fn copy_long(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

/// A copy that spares the commonest values a call to `memcpy`.
#[inline]
pub(crate) fn copy_short(from: &[u8], to: &mut [u8]) {
    #[inline]
    fn both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[tail..tail + N].copy_from_slice(&from[tail..]);
    }
    match from.len() {
        4..8 => both_ends::<4>(from, to),
        8..=16 => both_ends::<8>(from, to),
        17..=32 => both_ends::<16>(from, to),
        _ => to.copy_from_slice(from),
    }
}

pub(super) fn write(value: &[u8], out: &mut Vec<u8>) {
    out.push(PRESENT);
    for &byte in value {
        if byte <= ESCAPE { out.extend([ESCAPE, byte + 1]) } else { out.push(byte) }
    }
    out.push(END);
}

/// The place of a value's only zero: its `END`, or the marker of NULL. Most values are too short to repay the call of a search.
#[inline]
pub(super) fn end_of(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::from_ne_bytes([1; 16]);
    if let Some(&first) = bytes.first_chunk() {
        let word = u128::from_le_bytes(first);
        let marks = word.wrapping_sub(ONES) & !word & (0x80 * ONES);
        if marks != 0 {
            return Some(marks.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr(END, bytes)
}

fn unescape(mut value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    while let Some(at) = memchr::memchr(ESCAPE, value) {
        out.extend_from_slice(&value[..at]);
        out.push(value.get(at + 1)?.checked_sub(1)?);
        value = &value[at + 2..];
    }
    out.extend_from_slice(value);
    Some(())
}

/// Moves a value from the front of `rest` to the end of `out`. It gives false for NULL.
#[inline]
pub(super) fn read(rest: &mut &[u8], out: &mut Vec<u8>) -> Option<bool> {
    match rest.split_off(..=end_of(rest)?)? {
        [_, value @ .., _] => unescape(value, out).map(|()| true),
        _ => Some(false),
    }
}

pub(super) fn read_column(data_type: &ArrowType, rests: &mut [&[u8]]) -> Result<ArrayRef> {
    // The ends are found first: then no copy waits for a search, and the column's size is known.
    let (mut values, mut null_rows) = (Vec::with_capacity(rests.len()), Vec::new());
    for (row, rest) in rests.iter_mut().enumerate() {
        let (value, after) = rest.split_at(end_of(rest).ok_or_else(damaged)?);
        null_rows.extend(value.is_empty().then_some(row));
        values.push(value.get(1..).unwrap_or(value));
        *rest = &after[1..];
    }
    let total = offset(values.iter().map(|value| value.len()).sum())?;
    let (mut bytes, mut offsets) = (Vec::with_capacity(total as usize), Vec::with_capacity(values.len() + 1));
    offsets.push(0);
    offsets.extend(values.iter().map(|value| {
        bytes.extend_from_slice(value);
        bytes.len() as i32
    }));
    if memchr::memchr(ESCAPE, &bytes).is_some() {
        bytes.clear();
        for (value, offset) in values.iter().zip(&mut offsets[1..]) {
            unescape(value, &mut bytes).ok_or_else(damaged)?;
            *offset = bytes.len() as i32;
        }
    }
    let array =
        BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls_at(&null_rows, values.len()));
    Ok(match data_type {
        ArrowType::Utf8 => Arc::new(StringArray::try_from_binary(array).map_err(|_| damaged())?),
        _ => Arc::new(array),
    })
}

/// A place in the bytes of a column, as Arrow stores it.
#[inline]
pub(super) fn offset(bytes: usize) -> Result<i32> {
    i32::try_from(bytes)
        .map_err(|_| error!(Limit, "a column of one batch of results is over the limit of 2 GB"))
}
