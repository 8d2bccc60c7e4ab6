//! Keys and whole rows as bytes that compare as the values do, and decode back to columns.
//!
//! Checkpoints hold these bytes and key groups hash them, so a change here needs a new [`VERSION`].
//! A row is its values one after the other. Each starts with 0 if it is NULL and 1 if not:
//!
//! | Type | Then | If NULL |
//! |---|---|---|
//! | BOOLEAN, integers, DECIMAL, times | big-endian, with the sign bit flipped | as many zeros |
//! | FLOAT, DOUBLE | as an integer, with the other bits of a negative number flipped too | as many zeros |
//! | strings, bytes | the bytes, with 0 as `1 1` and 1 as `1 2`, and a closing 0 | nothing |
//! | ARRAY, MAP, MULTISET | 1 before each element or entry, and a closing 0 | nothing |
//! | ROW | the fields | nothing |

mod fixed;
mod nested;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, BooleanBufferBuilder, Int8Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType as ArrowType;
use floodmark_base::{Error, Result, error};
use floodmark_expr::{DataType, Rows, Value, build_array, canonical_floats};
use floodmark_planner::plan::{Column, SortKey};
pub(crate) use text::copy_short;

/// The version of the encoding, which is part of the name of every state that holds it.
pub(crate) const VERSION: u32 = 1;

/// The length of an encoded BIGINT or timestamp.
pub(crate) const WORD_BYTES: usize = 9;

const NULL: u8 = 0;
const PRESENT: u8 = 1;

fn damaged() -> Error {
    error!(Checkpoint, "a stored row does not fit its columns")
}

/// Encoded rows, back to back.
#[derive(Debug, Clone)]
pub(crate) struct EncodedRows {
    bytes: Vec<u8>,
    /// Where each row starts, and then where the last one ends.
    offsets: Vec<usize>,
}

impl Default for EncodedRows {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl EncodedRows {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row]..self.offsets[row + 1]]
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    #[inline]
    pub(crate) fn push(&mut self, row: &[u8]) {
        self.push_with(|bytes| append(bytes, row));
    }

    /// Adds the row that `write` appends. Rows laid end to end are the row with the columns of both.
    #[inline]
    pub(crate) fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.bytes);
        self.offsets.push(self.bytes.len());
        result
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(1);
    }

    /// The rows as a column of bytes.
    pub(crate) fn into_array(self) -> Result<ArrayRef> {
        let offsets = self.offsets.iter().map(|&offset| text::offset(offset)).collect::<Result<_>>()?;
        Ok(Arc::new(BinaryArray::new(OffsetBuffer::new(offsets), self.bytes.into(), None)))
    }
}

/// Spares the commonest key a call, since a copy of known length needs none.
#[inline]
pub(crate) fn append(bytes: &mut Vec<u8>, row: &[u8]) {
    match <&[u8; WORD_BYTES]>::try_from(row) {
        Ok(word) => bytes.extend_from_slice(word),
        Err(_) => bytes.extend_from_slice(row),
    }
}

/// Encodes single rows of a batch, where few of them are needed.
pub(crate) struct RowEncoder(Vec<Source>);

impl RowEncoder {
    pub(crate) fn new(columns: &[ArrayRef]) -> Self {
        Self(columns.iter().map(|column| Source::of(column)).collect())
    }

    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        for source in &self.0 {
            match source {
                Source::Fixed(column) => column.write_one(row, out),
                Source::Text(column) => column.write_one(row, out),
                Source::Encoded(rows) => out.extend_from_slice(rows.get(row)),
            }
        }
    }
}

/// Encodes `len` rows of these columns.
pub(crate) fn encode(columns: &[ArrayRef], len: usize) -> EncodedRows {
    let sources: Vec<_> = columns.iter().map(|column| Source::of(column)).collect();
    if let [Source::Text(only)] = &sources[..]
        && let Some(rows) = only.encode_alone()
    {
        return rows;
    }
    let mut offsets = vec![0; len + 1];
    let fixed_bytes: usize = sources.iter().map(|source| source.measure(&mut offsets[1..])).sum();
    // Each row's end begins at its start, and moves on with every column that is written.
    let mut total = 0;
    for offset in &mut offsets[1..] {
        total += std::mem::replace(offset, total) + fixed_bytes;
    }
    let mut bytes = vec![0; total];
    for source in &sources {
        source.write(&mut bytes, &mut offsets[1..]);
    }
    EncodedRows { bytes, offsets }
}

/// The columns of `rows` with these indexes, in the form that keys have: -0.0 is 0.0, since the two are equal.
pub(crate) fn key_columns(rows: &Rows, key: &[usize]) -> Vec<ArrayRef> {
    key.iter().map(|&index| canonical_floats(rows.column(index))).collect()
}

/// Encodes the [`key_columns`].
pub(crate) fn encode_key(rows: &Rows, key: &[usize]) -> EncodedRows {
    encode(&key_columns(rows, key), rows.len())
}

/// Encodes one BIGINT.
#[inline]
pub(crate) fn encode_bigint(value: i64) -> [u8; 9] {
    let mut bytes = [PRESENT; 9];
    bytes[1..].copy_from_slice(&fixed::Ordered::to_ordered(value));
    bytes
}

/// One BIGINT, unless it is NULL.
#[inline]
pub(crate) fn decode_bigint(bytes: &[u8; WORD_BYTES]) -> Option<i64> {
    fixed::read(&mut &bytes[..]).flatten()
}

/// Bytes that compare as ORDER BY would compare the rows. They cannot be decoded.
pub(crate) fn encode_order(rows: &Rows, order_by: &[SortKey]) -> EncodedRows {
    let encode_one = |key: &SortKey| {
        let mut column = encode_key(rows, &[key.column]);
        if key.descending {
            column.bytes.iter_mut().for_each(|byte| *byte = !*byte);
        }
        if key.descending == key.nulls_first {
            column.offsets[..rows.len()].iter().for_each(|&start| column.bytes[start] ^= NULL ^ PRESENT);
        }
        column
    };
    if let [only] = order_by {
        return encode_one(only);
    }
    let columns: Vec<_> = order_by.iter().map(encode_one).collect();
    let mut joined = EncodedRows::default();
    for row in 0..rows.len() {
        joined.push_with(|bytes| columns.iter().for_each(|column| append(bytes, column.get(row))));
    }
    joined
}

/// A column, ready to be written.
enum Source {
    Fixed(fixed::Column),
    Text(text::Column),
    Encoded(EncodedRows),
}

impl Source {
    fn of(array: &dyn Array) -> Self {
        if let Some(flags) = array.as_boolean_opt() {
            return Self::of(&Int8Array::from_unary(flags, i8::from));
        }
        let fixed = || fixed::Column::of(array).map(Self::Fixed);
        text::Column::of(array).map(Self::Text).or_else(fixed).unwrap_or_else(|| {
            let mut rows = EncodedRows::default();
            for row in 0..array.len() {
                rows.push_with(|out| nested::write(&Value::from_array(array, row), array.data_type(), out));
            }
            Self::Encoded(rows)
        })
    }

    /// Returns the bytes that every row takes, and adds what each takes beyond them to `lengths`.
    fn measure(&self, lengths: &mut [usize]) -> usize {
        match self {
            Self::Fixed(column) => return column.encoded_bytes(),
            Self::Text(column) => column.measure(lengths),
            Self::Encoded(rows) => lengths.iter_mut().zip(rows.iter()).for_each(|(n, row)| *n += row.len()),
        }
        0
    }

    /// Writes each value into zeroed `bytes` at its row's cursor, and moves the cursor on.
    fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        match self {
            Self::Fixed(column) => column.write(bytes, cursors),
            Self::Text(column) => column.write(bytes, cursors),
            Self::Encoded(rows) => {
                for (cursor, row) in cursors.iter_mut().zip(rows.iter()) {
                    bytes[*cursor..][..row.len()].copy_from_slice(row);
                    *cursor += row.len();
                }
            }
        }
    }
}

/// Turns encoded rows of known types back into columns.
#[derive(Debug, Clone)]
pub(crate) struct RowDecoder {
    types: Vec<(DataType, ArrowType)>,
    /// For each column, the last one up to it that starts at the same place in every row, and that place.
    starts: Vec<(usize, usize)>,
}

impl RowDecoder {
    pub(crate) fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Self {
        let types: Vec<_> = types.into_iter().map(|logical| (logical.clone(), logical.to_arrow())).collect();
        let (mut starts, mut start) = (Vec::new(), (0, 0));
        for (column, (_, arrow)) in types.iter().enumerate() {
            starts.push(start);
            if let Some(width) = arrow.primitive_width().filter(|_| start.0 == column) {
                start = (column + 1, start.1 + 1 + width);
            }
        }
        Self { types, starts }
    }

    /// A decoder for rows of these columns.
    pub(crate) fn of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Self {
        Self::new(columns.into_iter().map(|column| &column.data_type))
    }

    pub(crate) fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        self.decode_front(&mut rows.into_iter().collect::<Vec<_>>())
    }

    /// Reads a row off the front of each of `rests`.
    pub(crate) fn decode_front(&self, rests: &mut [&[u8]]) -> Result<Vec<ArrayRef>> {
        self.types.iter().map(|(logical, arrow)| read_column(logical, arrow, rests)).collect()
    }

    /// The values of one row.
    pub(crate) fn values(&self, mut row: &[u8]) -> Result<Vec<Value>> {
        self.types.iter().map(|(_, arrow)| nested::read(arrow, &mut row).ok_or_else(damaged)).collect()
    }

    /// The value of one column of a row.
    #[inline]
    pub(crate) fn value(&self, row: &[u8], column: usize) -> Result<Value> {
        let (first, offset) = self.starts[column];
        let mut rest = row.get(offset..).ok_or_else(damaged)?;
        for (_, arrow) in &self.types[first..column] {
            nested::skip(arrow, &mut rest).ok_or_else(damaged)?;
        }
        match (&self.types[column].1, rest.first_chunk()) {
            (ArrowType::Int64 | ArrowType::Timestamp(..), Some(word)) => {
                Ok(decode_bigint(word).map_or(Value::Null, Value::Int))
            }
            (arrow, _) => nested::read(arrow, &mut rest).ok_or_else(damaged),
        }
    }

    /// The row that has these values.
    pub(crate) fn row_of<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> Vec<u8> {
        let mut row = Vec::new();
        values
            .into_iter()
            .zip(&self.types)
            .for_each(|(value, (_, arrow))| nested::write(value, arrow, &mut row));
        row
    }

    /// The row in which every value is NULL.
    pub(crate) fn null_row(&self) -> Vec<u8> {
        self.row_of(std::iter::repeat(&Value::Null))
    }
}

fn nulls_at(rows: &[usize], len: usize) -> Option<NullBuffer> {
    rows.first()?;
    let mut is_valid = BooleanBufferBuilder::new(len);
    is_valid.append_n(len, true);
    rows.iter().for_each(|row| is_valid.set_bit(*row, false));
    Some(is_valid.finish().into())
}

/// Reads one value off the front of each row.
fn read_column(logical: &DataType, arrow: &ArrowType, rests: &mut [&[u8]]) -> Result<ArrayRef> {
    match arrow {
        ArrowType::Utf8 | ArrowType::Binary => text::read_column(arrow, rests),
        ArrowType::Boolean => {
            let numbers = fixed::read_column(&ArrowType::Int8, rests)?;
            let numbers = numbers.as_primitive::<arrow::datatypes::Int8Type>();
            Ok(Arc::new(BooleanArray::from_unary(numbers, |number| number != 0)))
        }
        _ if arrow.is_primitive() => fixed::read_column(arrow, rests),
        _ => {
            let values = rests.iter_mut().map(|rest| nested::read(arrow, rest).ok_or_else(damaged));
            build_array(logical, &values.collect::<Result<Vec<_>>>()?)
        }
    }
}

#[cfg(test)]
mod tests;
