//! A batch's arguments in the form that a function reads.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType as ArrowType, Decimal128Type, Float64Type, Int64Type};
use floodmark_base::Result;
use floodmark_expr::arrow_error;
use floodmark_state::keyed::SmallBytes;

use crate::common::encoding::{EncodedRows, encode};

/// One value for each row. What it is under a NULL is arbitrary, unless the form says otherwise.
pub(super) trait Argument: Default {
    type Value<'a>: Copy;

    /// Whether its [bytes](Self::to_bytes) are those of a number, the lowest first.
    const IS_LITTLE_ENDIAN: bool = false;

    fn new(arguments: &[ArrayRef], len: usize) -> Result<Self>;

    fn get(&self, row: usize) -> Self::Value<'_>;

    /// Bytes that are equal only for equal values, for DISTINCT.
    fn to_bytes(value: Self::Value<'_>) -> SmallBytes;

    fn from_bytes(bytes: &[u8]) -> Self::Value<'_>;

    fn mean_bytes(&self) -> usize {
        0
    }
}

/// For a function that only counts.
impl Argument for () {
    type Value<'a> = ();

    fn new(_: &[ArrayRef], _: usize) -> Result<Self> {
        Ok(())
    }

    fn get(&self, _: usize) {}

    fn to_bytes((): ()) -> SmallBytes {
        SmallBytes::new()
    }

    fn from_bytes(_: &[u8]) {}
}

/// The first argument as numbers. Dates and times are integers, and a DECIMAL is its digits.
pub(super) struct Numbers<T: arrow::datatypes::ArrowNativeType>(ScalarBuffer<T>);

macro_rules! numbers {
    ($number:ty, $arrow:ty, $target:expr) => {
        impl Default for Numbers<$number> {
            fn default() -> Self {
                Self(Vec::new().into())
            }
        }

        impl Argument for Numbers<$number> {
            type Value<'a> = $number;

            const IS_LITTLE_ENDIAN: bool = true;

            fn new(arguments: &[ArrayRef], _: usize) -> Result<Self> {
                let array = match $target {
                    Some(target) => cast(&arguments[0], &target).map_err(arrow_error)?,
                    None => arguments[0].clone(),
                };
                Ok(Self(array.as_primitive::<$arrow>().values().clone()))
            }

            #[inline]
            fn get(&self, row: usize) -> $number {
                self.0[row]
            }

            fn to_bytes(value: $number) -> SmallBytes {
                SmallBytes::from_slice(&value.to_le_bytes())
            }

            fn from_bytes(bytes: &[u8]) -> $number {
                <$number>::from_le_bytes(bytes.try_into().unwrap_or_default())
            }
        }
    };
}
numbers!(i64, Int64Type, Some(ArrowType::Int64));
numbers!(f64, Float64Type, Some(ArrowType::Float64));
numbers!(i128, Decimal128Type, None);

/// All the arguments as one encoded row, which also tells NULLs apart.
impl Argument for EncodedRows {
    type Value<'a> = &'a [u8];

    fn new(arguments: &[ArrayRef], len: usize) -> Result<Self> {
        Ok(encode(arguments, len))
    }

    #[inline]
    fn get(&self, row: usize) -> &[u8] {
        Self::get(self, row)
    }

    fn to_bytes(value: &[u8]) -> SmallBytes {
        SmallBytes::from_slice(value)
    }

    fn from_bytes(bytes: &[u8]) -> &[u8] {
        bytes
    }

    fn mean_bytes(&self) -> usize {
        self.size_bytes() / self.len().max(1)
    }
}
