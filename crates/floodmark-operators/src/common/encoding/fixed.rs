//! Values of a fixed width.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType};
use floodmark_base::Result;
use floodmark_expr::arrow_error;

use super::{NULL, PRESENT, damaged, nulls_at};

/// A number with an order-preserving form of `N` bytes.
pub(super) trait Ordered<const N: usize>: ArrowNativeType {
    fn to_ordered(self) -> [u8; N];
    fn from_ordered(bytes: [u8; N]) -> Self;
}

macro_rules! ordered_integers {
    ($($integer:ty),*) => {$(
        impl Ordered<{ size_of::<$integer>() }> for $integer {
            #[inline]
            fn to_ordered(self) -> [u8; size_of::<Self>()] {
                (self ^ Self::MIN).to_be_bytes()
            }

            #[inline]
            fn from_ordered(bytes: [u8; size_of::<Self>()]) -> Self {
                Self::from_be_bytes(bytes) ^ Self::MIN
            }
        }
    )*};
}
ordered_integers!(i8, i16, i32, i64, i128);

macro_rules! ordered_floats {
    ($($float:ty as $integer:ty),*) => {$(
        impl Ordered<{ size_of::<$float>() }> for $float {
            #[inline]
            fn to_ordered(self) -> [u8; size_of::<Self>()] {
                let bits = if self.is_nan() { Self::NAN.abs() } else { self }.to_bits() as $integer;
                (if bits < 0 { bits ^ <$integer>::MAX } else { bits }).to_ordered()
            }

            #[inline]
            fn from_ordered(bytes: [u8; size_of::<Self>()]) -> Self {
                let bits = <$integer>::from_ordered(bytes);
                Self::from_bits((if bits < 0 { bits ^ <$integer>::MAX } else { bits }).cast_unsigned())
            }
        }
    )*};
}
ordered_floats!(f32 as i32, f64 as i64);

/// Calls a function that is generic over the number that stores a primitive Arrow type.
macro_rules! with_number {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match ($data_type, $data_type.primitive_width()) {
            (ArrowType::Float32, _) => $function::<f32, 4>($($argument),*),
            (ArrowType::Float64, _) => $function::<f64, 8>($($argument),*),
            (_, Some(1)) => $function::<i8, 1>($($argument),*),
            (_, Some(2)) => $function::<i16, 2>($($argument),*),
            (_, Some(4)) => $function::<i32, 4>($($argument),*),
            (_, Some(8)) => $function::<i64, 8>($($argument),*),
            _ => $function::<i128, 16>($($argument),*),
        }
    };
}

/// A primitive array.
pub(super) struct Column {
    data: ArrayData,
    width: usize,
}

impl Column {
    pub(super) fn of(array: &dyn Array) -> Option<Self> {
        Some(Self { width: array.data_type().primitive_width()?, data: array.to_data() })
    }

    pub(super) fn encoded_bytes(&self) -> usize {
        1 + self.width
    }

    pub(super) fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        with_number!(self.data.data_type(), write_numbers(&self.data, bytes, cursors));
    }

    #[inline]
    pub(super) fn write_one(&self, row: usize, out: &mut Vec<u8>) {
        with_number!(self.data.data_type(), write_number(&self.data, row, out));
    }
}

#[inline]
fn write_number<T: Ordered<N>, const N: usize>(data: &ArrayData, row: usize, out: &mut Vec<u8>) {
    let (marker, bytes) =
        if data.is_valid(row) { (PRESENT, data.buffer::<T>(0)[row].to_ordered()) } else { (NULL, [0; N]) };
    out.push(marker);
    out.extend_from_slice(&bytes);
}

fn write_numbers<T: Ordered<N>, const N: usize>(data: &ArrayData, bytes: &mut [u8], cursors: &mut [usize]) {
    let nulls = data.nulls();
    for (row, (cursor, value)) in cursors.iter_mut().zip(data.buffer::<T>(0)).enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            let place = &mut bytes[*cursor..*cursor + 1 + N];
            place[0] = PRESENT;
            place[1..].copy_from_slice(&value.to_ordered());
        }
        *cursor += 1 + N;
    }
}

/// Reads a number, or NULL, off the front of `rest`.
#[inline]
pub(super) fn read<T: Ordered<N>, const N: usize>(rest: &mut &[u8]) -> Option<Option<T>> {
    let (&marker, after) = rest.split_first()?;
    let (&bytes, after) = after.split_first_chunk()?;
    *rest = after;
    Some((marker != NULL).then(|| T::from_ordered(bytes)))
}

pub(super) fn read_column(data_type: &ArrowType, rests: &mut [&[u8]]) -> Result<ArrayRef> {
    with_number!(data_type, read_numbers(data_type, rests))
}

fn read_numbers<T: Ordered<N>, const N: usize>(
    data_type: &ArrowType,
    rests: &mut [&[u8]],
) -> Result<ArrayRef> {
    let (mut values, mut null_rows) = (vec![T::default(); rests.len()], Vec::new());
    for (row, (value, rest)) in values.iter_mut().zip(rests).enumerate() {
        match read::<T, N>(rest).ok_or_else(damaged)? {
            Some(number) => *value = number,
            None => null_rows.push(row),
        }
    }
    let data =
        ArrayData::builder(data_type.clone()).len(values.len()).nulls(nulls_at(&null_rows, values.len()));
    data.add_buffer(Buffer::from_vec(values)).build().map(make_array).map_err(arrow_error)
}
