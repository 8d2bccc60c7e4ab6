//! The bytes by which keys are compared, ordered and sent to their workers.
//!
//! Different keys give different bytes, which sort as a derived `Ord` would sort the keys. They are never
//! read back. Any change here moves keys between key groups, and needs a new [`super::VERSION`].

use serde::{Serialize, Serializer};

use super::{Problem, serialize_compounds, serializer_types};
use crate::{Error, ErrorKind, Result};

type Written = Result<(), Problem>;

/// The byte in front of each part, which keeps the variants of an untagged enum apart.
#[repr(u8)]
enum Tag {
    /// Lowest, so that a prefix sorts first.
    End,
    Unit,
    None,
    Some,
    Bool,
    Unsigned,
    Signed,
    Unsigned128,
    Signed128,
    Float,
    Text,
    Bytes,
    Variant,
    Compound,
}

/// Appends the bytes of `key`.
#[inline]
pub(crate) fn encode_key<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<()> {
    key.serialize(&mut KeyWriter(out)).map_err(unusable)
}

#[cold]
fn unusable(problem: Problem) -> Error {
    Error::new(ErrorKind::Data, format!("cannot serialize a key: {problem}"))
}

struct KeyWriter<'a>(&'a mut Vec<u8>);

impl KeyWriter<'_> {
    #[inline]
    fn put<const N: usize>(&mut self, tag: Tag, bytes: [u8; N]) -> Written {
        let mut tagged = [tag as u8; 1 + size_of::<u128>()];
        tagged[1..=N].copy_from_slice(&bytes);
        self.0.extend_from_slice(&tagged[..=N]);
        Ok(())
    }

    /// Ends with two zeros. A zero inside is followed by 255, so it sorts after the end.
    #[inline]
    fn terminated(&mut self, tag: Tag, bytes: &[u8]) {
        self.0.push(tag as u8);
        if bytes.contains(&0) {
            for &byte in bytes {
                self.0.push(byte);
                self.0.extend((byte == 0).then_some(255));
            }
        } else {
            self.0.extend_from_slice(bytes);
        }
        self.0.extend_from_slice(&[0, 0]);
    }

    /// Without the names, a field that is skipped could pass for its neighbour.
    #[inline]
    fn field(&mut self, name: &str) {
        self.terminated(Tag::Text, name.as_bytes());
    }

    #[inline]
    fn open<const N: usize>(&mut self, tag: Tag, bytes: [u8; N]) -> Result<&mut Self, Problem> {
        self.put(tag, bytes)?;
        Ok(self)
    }

    #[inline]
    fn close(&mut self) -> Written {
        self.put(Tag::End, [])
    }
}

macro_rules! fixed_width {
    ($($method:ident($value:ident: $type:ty) => $tag:ident $bits:expr;)*) => {
        $(#[inline]
        fn $method(self, $value: $type) -> Written {
            self.put(Tag::$tag, $bits.to_be_bytes())
        })*
    };
}

/// The bits of a float in the order of `total_cmp`.
#[inline]
fn ordered_bits(value: f64) -> u64 {
    if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | 1 << 63 }
}

impl Serializer for &mut KeyWriter<'_> {
    serializer_types!();

    fixed_width! {
        serialize_bool(value: bool) => Bool u8::from(value);
        serialize_u8(value: u8) => Unsigned u64::from(value);
        serialize_u16(value: u16) => Unsigned u64::from(value);
        serialize_u32(value: u32) => Unsigned u64::from(value);
        serialize_u64(value: u64) => Unsigned value;
        serialize_u128(value: u128) => Unsigned128 value;
        serialize_i8(value: i8) => Signed (i64::from(value) ^ i64::MIN);
        serialize_i16(value: i16) => Signed (i64::from(value) ^ i64::MIN);
        serialize_i32(value: i32) => Signed (i64::from(value) ^ i64::MIN);
        serialize_i64(value: i64) => Signed (value ^ i64::MIN);
        serialize_i128(value: i128) => Signed128 (value ^ i128::MIN);
        serialize_f32(value: f32) => Float ordered_bits(value.into());
        serialize_f64(value: f64) => Float ordered_bits(value);
    }

    /// Timestamps and addresses then give their numbers, which sort better than their text.
    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Written {
        self.terminated(Tag::Text, value.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        self.terminated(Tag::Bytes, value);
        Ok(())
    }

    fn serialize_none(self) -> Written {
        self.put(Tag::None, [])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self.open(Tag::Some, [])?)
    }

    #[inline]
    fn serialize_unit(self) -> Written {
        self.put(Tag::Unit, [])
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.put(Tag::Unit, [])
    }

    fn serialize_unit_variant(self, _: &'static str, index: u32, _: &'static str) -> Written {
        self.put(Tag::Variant, index.to_be_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, inner: &T) -> Written {
        inner.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        value: &T,
    ) -> Written {
        value.serialize(self.open(Tag::Variant, index.to_be_bytes())?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Problem> {
        self.open(Tag::Compound, [])
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self, Problem> {
        self.open(Tag::Compound, [])
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        self.open(Tag::Compound, [])
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.open(Tag::Variant, index.to_be_bytes())
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Problem> {
        self.open(Tag::Compound, [])
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        self.open(Tag::Compound, [])
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.open(Tag::Variant, index.to_be_bytes())
    }
}

serialize_compounds!(KeyWriter);
