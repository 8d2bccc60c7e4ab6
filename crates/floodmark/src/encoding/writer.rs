//! Writes values in the form that [`super::tag`] describes.

use hashbrown::HashMap;
use serde::{Serialize, Serializer};

use super::{MAX_DEPTH, Problem, serialize_compounds, serializer_types, tag};

type Written = Result<(), Problem>;

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    name_numbers: HashMap<&'static str, usize>,
    depth: usize,
}

impl<'a> Writer<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, name_numbers: HashMap::new(), depth: 0 }
    }

    #[inline]
    fn number(&mut self, tag: u8, mut value: u128) {
        self.out.push(tag);
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    fn fixed(&mut self, tag: u8, bytes: &[u8]) -> Written {
        self.out.push(tag);
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn counted(&mut self, tag: u8, bytes: &[u8]) {
        self.number(tag, bytes.len() as u128);
        self.out.extend_from_slice(bytes);
    }

    fn field(&mut self, name: &'static str) {
        if let Some(&number) = self.name_numbers.get(name) {
            self.number(tag::NAME, number as u128);
        } else {
            self.name_numbers.insert(name, self.name_numbers.len());
            self.counted(tag::NEW_NAME, name.as_bytes());
        }
    }

    fn variant(&mut self, name: &'static str) -> &mut Self {
        self.out.push(tag::VARIANT);
        self.field(name);
        self
    }

    fn descend(&mut self) -> Written {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Problem::too_deep()) } else { Ok(()) }
    }

    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.descend()?;
        value.serialize(&mut *self)?;
        self.depth -= 1;
        Ok(())
    }

    fn open(&mut self, tag: u8) -> Result<&mut Self, Problem> {
        self.descend()?;
        self.out.push(tag);
        Ok(self)
    }

    fn close(&mut self) -> Written {
        self.depth -= 1;
        self.fixed(tag::END, &[])
    }
}

macro_rules! widen {
    ($wide:ident: $($method:ident $narrow:ty),*) => {
        $(#[inline]
        fn $method(self, value: $narrow) -> Written {
            self.$wide(value.into())
        })*
    };
}

// It stays "human readable", the default: serde assumes that when it buffers an untagged or flattened value.
impl Serializer for &mut Writer<'_> {
    serializer_types!();
    widen!(serialize_i128: serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    widen!(serialize_u128: serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);

    #[inline]
    fn serialize_i128(self, value: i128) -> Written {
        if value < 0 {
            self.number(tag::NEGATIVE, !value as u128);
        } else {
            self.number(tag::UNSIGNED, value as u128);
        }
        Ok(())
    }

    #[inline]
    fn serialize_u128(self, value: u128) -> Written {
        self.number(tag::UNSIGNED, value);
        Ok(())
    }

    fn serialize_bool(self, value: bool) -> Written {
        self.fixed(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    fn serialize_f32(self, value: f32) -> Written {
        self.fixed(tag::F32, &value.to_le_bytes())
    }

    fn serialize_f64(self, value: f64) -> Written {
        self.fixed(tag::F64, &value.to_le_bytes())
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Written {
        self.counted(tag::TEXT, value.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        self.counted(tag::BYTES, value);
        Ok(())
    }

    fn serialize_none(self) -> Written {
        self.fixed(tag::NONE, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.out.push(tag::SOME);
        self.nested(value)
    }

    fn serialize_unit(self) -> Written {
        self.fixed(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.field(variant);
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Written {
        self.variant(variant).nested(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Problem> {
        self.open(tag::SEQUENCE)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Problem> {
        self.open(tag::SEQUENCE)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        self.open(tag::SEQUENCE)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.variant(variant).open(tag::SEQUENCE)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Problem> {
        self.open(tag::MAP)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        self.open(tag::MAP)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.variant(variant).open(tag::MAP)
    }
}

serialize_compounds!(Writer);
