//! The form in which a join keeps its rows in memory.
//!
//! The [encoding](crate::common::encoding) of checkpoints is made to be compared. A join only stores its rows and reads them
//! back, and a join without a window stores all of them, so it packs them instead. Each value starts with a tag:
//!
//! | Type | Tag | Then |
//! |---|---|---|
//! | Any, if NULL | 0 | |
//! | Eight bytes wide | 1 to 9 | Its distance from the column's first value, in one byte fewer than the tag says |
//! | Text and bytes | 1 to 240 | One byte fewer than the tag says |
//! | | [`LONG`] | Its length in four bytes, and its bytes |
//! | | [`KNOWN`] | Its id in the column's [`Dictionary`], in three bytes |
//!
//! Other types keep their encoding. No tag is one of those that mark a position or a record before a row.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryArray, NullArray, StringArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType as ArrowType;
use floodmark_base::{Result, error};
use floodmark_expr::{Rows, arrow_error};
use floodmark_planner::plan::Column;

use super::dictionary::{Dictionary, NO_ID};
use crate::common::encoding::{EncodedRows, RowDecoder, copy_short, encode};

const NULL: u8 = 0;
const LONG: u8 = 241;
const KNOWN: u8 = 242;
const WORD: usize = size_of::<u64>();

enum Form {
    Encoded(RowDecoder),
    Word {
        first: Option<i64>,
    },
    /// A dictionary never forgets, so there is none where rows can go.
    Text(Option<Dictionary>),
}

/// The forms of one side's columns.
pub(super) struct Packing(Vec<(Form, ArrowType)>);

/// The packed rows of a batch. There is room after each, since numbers are written as whole words.
#[derive(Default)]
pub(super) struct PackedRows {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    ends: Vec<usize>,
}

impl PackedRows {
    #[inline]
    pub(super) fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.starts[row]..self.ends[row]]
    }
}

/// A column, ready to be written.
enum Source {
    Encoded(EncodedRows),
    Words(ArrayData, i64),
    /// With the id of each value, if any has one.
    Text(BinaryArray, Vec<u32>),
}

impl Packing {
    /// For rows that are kept as they were encoded.
    pub(super) fn none(columns: &[Column]) -> Self {
        Self(
            columns
                .iter()
                .map(|column| (Form::Encoded(RowDecoder::of([column])), column.data_type.to_arrow()))
                .collect(),
        )
    }

    pub(super) fn new(columns: &[Column], rows_can_go: bool) -> Self {
        let mut packing = Self::none(columns);
        for (form, data_type) in &mut packing.0 {
            if matches!(data_type, ArrowType::Utf8 | ArrowType::Binary) {
                *form = Form::Text((!rows_can_go).then(Dictionary::default));
            } else if data_type.primitive_width() == Some(WORD) {
                *form = Form::Word { first: None };
            }
        }
        packing
    }

    fn dictionaries(&self) -> impl Iterator<Item = &Dictionary> {
        self.0.iter().filter_map(
            |(form, _)| if let Form::Text(dictionary) = form { dictionary.as_ref() } else { None },
        )
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.dictionaries().map(Dictionary::size_bytes).sum()
    }

    /// How much larger than its packed bytes a row can be.
    pub(super) fn growth_bytes(&self) -> usize {
        self.0.len() * WORD + self.dictionaries().map(|dictionary| dictionary.longest).sum::<usize>()
    }

    pub(super) fn null_row(&self) -> Vec<u8> {
        let null = |(form, _): &(Form, _)| {
            if let Form::Encoded(decoder) = form { decoder.null_row() } else { vec![NULL] }
        };
        self.0.iter().flat_map(null).collect()
    }

    pub(super) fn pack(&mut self, rows: &Rows, packed: &mut PackedRows) {
        let PackedRows { bytes, starts, ends } = packed;
        starts.clear();
        starts.resize(rows.len(), WORD);
        let sources =
            self.0.iter_mut().zip(rows.columns()).map(|((form, _), array)| Source::new(form, array, starts));
        let sources: Vec<_> = sources.collect();
        let mut total = 0;
        starts.iter_mut().for_each(|start| total += std::mem::replace(start, total));
        bytes.resize(bytes.len().max(total), 0);
        ends.clone_from(starts);
        sources.iter().for_each(|source| source.write(bytes, ends));
    }

    /// Reads rows off the front of `rests`. A column that is not wanted becomes one of the type NULL.
    pub(super) fn unpack<'a>(
        &'a self,
        rests: &mut [&'a [u8]],
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<ArrayRef>> {
        let end = (0..self.0.len()).rfind(|column| is_wanted(*column)).map_or(0, |last| last + 1);
        let read = |(column, (form, data_type)): (usize, &'a (Form, ArrowType))| {
            let unread = Ok(Arc::new(NullArray::new(rests.len())) as ArrayRef);
            match form {
                _ if column >= end => unread,
                Form::Encoded(decoder) => Ok(decoder.decode_front(rests)?.swap_remove(0)),
                Form::Word { first } => read_words(data_type, first.unwrap_or(0), rests),
                Form::Text(dictionary) => {
                    let values: Vec<_> =
                        rests.iter_mut().map(|rest| read_text(dictionary.as_ref(), rest)).collect();
                    if is_wanted(column) { text_array(data_type, &values) } else { unread }
                }
            }
        };
        self.0.iter().enumerate().map(read).collect()
    }
}

impl Source {
    /// Adds to `sizes` the most that each value takes.
    fn new(form: &mut Form, array: &ArrayRef, sizes: &mut [usize]) -> Self {
        match form {
            Form::Encoded(_) => {
                let rows = encode(std::slice::from_ref(array), array.len());
                sizes.iter_mut().zip(rows.iter()).for_each(|(size, row)| *size += row.len());
                Self::Encoded(rows)
            }
            Form::Word { first } => {
                let data = array.to_data();
                if first.is_none() {
                    *first =
                        (0..data.len()).find(|row| data.is_valid(*row)).map(|row| data.buffer::<i64>(0)[row]);
                }
                sizes.iter_mut().for_each(|size| *size += 1 + WORD);
                Self::Words(data, first.unwrap_or(0))
            }
            Form::Text(dictionary) => {
                let values = array
                    .as_string_opt::<i32>()
                    .map_or_else(|| array.as_binary().clone(), |texts| texts.clone().into());
                let ids = dictionary.as_mut().map(|dictionary| dictionary.ids(&values)).unwrap_or_default();
                for (row, (size, len)) in sizes.iter_mut().zip(values.offsets().lengths()).enumerate() {
                    *size += 1
                        + size_of::<u32>()
                        + if ids.get(row).is_some_and(|id| *id != NO_ID) { 0 } else { len };
                }
                Self::Text(values, ids)
            }
        }
    }

    /// Writes each value at its row's cursor, and moves the cursor on.
    fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        match self {
            Self::Encoded(rows) => {
                for (cursor, row) in cursors.iter_mut().zip(rows.iter()) {
                    copy_short(row, &mut bytes[*cursor..][..row.len()]);
                    *cursor += row.len();
                }
            }
            Self::Words(data, first) => {
                let nulls = data.nulls();
                for (row, (cursor, value)) in cursors.iter_mut().zip(data.buffer::<i64>(0)).enumerate() {
                    let distance = value.wrapping_sub(*first);
                    let word = ((distance << 1) ^ (distance >> 63)).cast_unsigned();
                    let is_valid = nulls.is_none_or(|nulls| nulls.is_valid(row));
                    let tag =
                        if is_valid { 1 + WORD - word.leading_zeros() as usize / 8 } else { NULL.into() };
                    let place = &mut bytes[*cursor..][..1 + WORD];
                    place[0] = tag as u8;
                    place[1..].copy_from_slice(&word.to_le_bytes());
                    *cursor += tag.max(1);
                }
            }
            Self::Text(values, ids) => {
                for (row, (cursor, value)) in cursors.iter_mut().zip(values).enumerate() {
                    *cursor +=
                        write_text(value, ids.get(row).copied().unwrap_or(NO_ID), &mut bytes[*cursor..]);
                }
            }
        }
    }
}

/// Gives how many bytes it has taken.
#[inline]
fn write_text(value: Option<&[u8]>, id: u32, place: &mut [u8]) -> usize {
    let Some(value) = value else {
        place[0] = NULL;
        return 1;
    };
    if id != NO_ID {
        place[..4].copy_from_slice(&(id << 8 | u32::from(KNOWN)).to_le_bytes());
        return 4;
    }
    let head_len = if value.len() + 1 < LONG.into() { 1 } else { 5 };
    place[0] = (value.len() + 1).min(LONG.into()) as u8;
    place[1..5].copy_from_slice(&(value.len() as u32).to_le_bytes());
    copy_short(value, &mut place[head_len..][..value.len()]);
    head_len + value.len()
}

#[inline]
fn read_text<'a>(dictionary: Option<&'a Dictionary>, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, after) = match (*rest, dictionary) {
        ([KNOWN, a, b, c, after @ ..], Some(dictionary)) => {
            *rest = after;
            return Some(dictionary.value(u32::from_le_bytes([*a, *b, *c, 0])));
        }
        ([LONG, a, b, c, d, after @ ..], _) => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, after),
        ([tag @ 1..=u8::MAX, after @ ..], _) => (usize::from(*tag) - 1, after),
        _ => {
            *rest = &rest[1..];
            return None;
        }
    };
    let value;
    (value, *rest) = after.split_at(len);
    Some(value)
}

fn nulls(len: usize, null_count: usize, is_valid: impl Fn(usize) -> bool) -> Option<NullBuffer> {
    (null_count > 0).then(|| BooleanBuffer::collect_bool(len, is_valid).into())
}

fn text_array(data_type: &ArrowType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
    let total: usize = values.iter().flatten().map(|value| value.len()).sum();
    if i32::try_from(total).is_err() {
        return Err(error!(Limit, "a column of one batch of results is over the limit of 2 GB"));
    }
    let (mut bytes, mut offsets, mut null_count) =
        (Vec::with_capacity(total), Vec::with_capacity(values.len() + 1), 0);
    offsets.push(0);
    offsets.extend(values.iter().map(|value| {
        value.map_or_else(|| null_count += 1, |value| bytes.extend_from_slice(value));
        bytes.len() as i32
    }));
    let nulls = nulls(values.len(), null_count, |row| values[row].is_some());
    let array = BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls);
    Ok(match data_type {
        ArrowType::Utf8 => Arc::new(StringArray::try_from_binary(array).map_err(arrow_error)?),
        _ => Arc::new(array),
    })
}

fn read_words(data_type: &ArrowType, first: i64, rests: &mut [&[u8]]) -> Result<ArrayRef> {
    let null_count = rests.iter().filter(|rest| rest[0] == NULL).count();
    let nulls = nulls(rests.len(), null_count, |row| rests[row][0] != NULL);
    let read = |rest: &mut &[u8]| {
        let (len, after) = (usize::from(rest[0].saturating_sub(1)), &rest[1..]);
        let word = match after.first_chunk() {
            Some(word) => u64::from_le_bytes(*word) & ((1_u128 << (8 * (len & 15))) - 1) as u64,
            None => after[..len].iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        *rest = &after[len..];
        first.wrapping_add((word >> 1).cast_signed() ^ -(word & 1).cast_signed())
    };
    let values: Vec<i64> = rests.iter_mut().map(read).collect();
    let data = ArrayData::builder(data_type.clone()).len(values.len()).nulls(nulls);
    data.add_buffer(Buffer::from_vec(values)).build().map(make_array).map_err(arrow_error)
}

#[cfg(test)]
mod tests {
    use floodmark_expr::{DataType, Value, build_array};

    use super::*;

    #[test]
    fn rows_read_back_whole_or_in_part_and_repeats_take_little_room() {
        let types = [DataType::STRING, DataType::BIGINT, DataType::INT, DataType::STRING, DataType::DOUBLE];
        let columns =
            types.clone().map(|data_type| Column { name: String::new(), data_type, time_attribute: None });
        let (mut random, mut packing, mut packed) =
            (fastrand::Rng::with_seed(1), Packing::new(&columns, false), PackedRows::default());
        for len in [1, 2, 700, 9000, 5000] {
            let mut value = |column: usize| match column {
                _ if random.u8(..9) == 0 => Value::Null,
                0 => "é\0".repeat(random.usize(..20) * 17).as_str().into(),
                1 => Value::Int(random.i64(..) >> random.u32(..64)),
                2 => Value::Int(random.i32(..).into()),
                3 => {
                    (0..random.usize(..300)).map(|_| random.alphabetic()).collect::<String>().as_str().into()
                }
                _ => Value::Float(random.f64() - 0.5),
            };
            let mut array = |column: usize| {
                let values: Vec<_> = (0..=len).map(|_| value(column)).collect();
                build_array(&types[column], &values).unwrap().slice(1, len)
            };
            let rows = Rows::new((0..types.len()).map(&mut array).collect(), len).unwrap();
            packing.pack(&rows, &mut packed);
            let all: Vec<_> = (0..len).map(|row| packed.get(row)).collect();
            assert_eq!(packing.unpack(&mut all.clone(), |_| true).unwrap(), rows.columns());
            assert_eq!(&packing.unpack(&mut all.clone(), |column| column == 2).unwrap()[2], rows.column(2));
            assert!(len < 100 || all.concat().len() < 180 * len);
        }
        let null_row = packing.null_row();
        assert!(packing.unpack(&mut [&null_row], |_| true).unwrap().iter().all(|column| column.is_null(0)));
    }
}
