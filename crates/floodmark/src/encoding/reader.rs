//! Reads what [`super::writer`] wrote, and refuses the conversions by which serde could change a value.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::{MAX_DEPTH, Problem, tag};

type Read<T> = Result<T, Problem>;

/// Where a value starts, as the number of bytes from there to the end.
pub(super) type Place = usize;

pub(super) struct Reader<'de> {
    bytes: &'de [u8],
    names: Vec<&'de str>,
    last_name: &'de str,
    ignored: Vec<Place>,
    depth: usize,
}

fn damaged() -> Problem {
    Problem::new("its bytes are damaged")
}

impl<'de> Reader<'de> {
    pub(super) fn new(bytes: &'de [u8]) -> Self {
        Self { bytes, names: Vec::new(), last_name: "", ignored: Vec::new(), depth: 0 }
    }

    /// The values that the type passed over, in the order they were stored.
    pub(super) fn finish(self) -> Read<Vec<Place>> {
        if self.bytes.is_empty() { Ok(self.ignored) } else { Err(damaged()) }
    }

    /// Passes over a value, and tells of each field in it: the names that lead to it, and where it is.
    pub(super) fn walk(
        &mut self,
        path: &mut Vec<&'de str>,
        on_field: &mut impl FnMut(&[&'de str], Place),
    ) -> Read<()> {
        let tag = self.peek()?;
        if !matches!(tag, tag::SOME | tag::SEQUENCE | tag::MAP | tag::VARIANT) {
            return self.deserialize_any(de::IgnoredAny).map(drop);
        }
        self.byte()?;
        let mut walk_part = |reader: &mut Self| match tag {
            tag::MAP | tag::VARIANT => reader.walk_entry(path, on_field),
            _ => reader.walk(path, on_field),
        };
        if matches!(tag, tag::SOME | tag::VARIANT) {
            return self.nested(walk_part);
        }
        self.compound(|reader| {
            while reader.peek()? != tag::END {
                walk_part(reader)?;
            }
            Ok(())
        })
    }

    fn walk_entry(
        &mut self,
        path: &mut Vec<&'de str>,
        on_field: &mut impl FnMut(&[&'de str], Place),
    ) -> Read<()> {
        if !matches!(self.peek()?, tag::NEW_NAME | tag::NAME | tag::TEXT) {
            self.walk(path, on_field)?;
            return self.walk(path, on_field);
        }
        let tag = self.byte()?;
        path.push(self.name(tag)?);
        on_field(path, self.bytes.len());
        self.walk(path, on_field)?;
        path.pop();
        Ok(())
    }

    fn peek(&self) -> Read<u8> {
        self.bytes.first().copied().ok_or_else(damaged)
    }

    fn byte(&mut self) -> Read<u8> {
        self.bytes.split_off_first().copied().ok_or_else(damaged)
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.bytes.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or_else(damaged)
    }

    fn number(&mut self) -> Read<u128> {
        let mut value = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte()?;
            value |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged())
    }

    fn size(&mut self) -> Read<usize> {
        usize::try_from(self.number()?).map_err(|_| damaged())
    }

    fn counted(&mut self) -> Read<&'de [u8]> {
        let length = self.size()?;
        self.bytes.split_off(..length).ok_or_else(damaged)
    }

    fn text(&mut self) -> Read<&'de str> {
        str::from_utf8(self.counted()?).map_err(|_| damaged())
    }

    fn name(&mut self, tag: u8) -> Read<&'de str> {
        self.last_name = match tag {
            tag::NEW_NAME => self.text().inspect(|name| self.names.push(name))?,
            tag::NAME => {
                self.size().and_then(|number| self.names.get(number).copied().ok_or_else(damaged))?
            }
            tag::TEXT => self.text()?,
            _ => return Err(Problem::new("it is not a variant of an enum")),
        };
        Ok(self.last_name)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        // A variant and its content are one level when written, and two here.
        if self.depth >= 2 * MAX_DEPTH {
            return Err(Problem::too_deep());
        }
        self.depth += 1;
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }

    fn compound<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        let value = self.nested(read)?;
        if self.byte()? == tag::END {
            Ok(value)
        } else {
            Err(Problem::new("it has more elements than the type"))
        }
    }

    fn only<V: Visitor<'de>>(&mut self, tags: &[u8], visitor: V) -> Read<V::Value> {
        if tags.contains(&self.peek()?) {
            return self.deserialize_any(visitor);
        }
        let expected: &dyn de::Expected = &visitor;
        Err(Problem::new(format_args!("it holds something else where the type has {expected}")))
    }

    fn next<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if self.peek()? == tag::END { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.byte()? {
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            tag::SOME => self.nested(|reader| visitor.visit_some(reader)),
            tag::FALSE => visitor.visit_bool(false),
            tag::TRUE => visitor.visit_bool(true),
            tag::UNSIGNED => {
                let value = self.number()?;
                match u64::try_from(value) {
                    Ok(narrow) => visitor.visit_u64(narrow),
                    Err(_) => visitor.visit_u128(value),
                }
            }
            tag::NEGATIVE => {
                let value = !i128::try_from(self.number()?).map_err(|_| damaged())?;
                match i64::try_from(value) {
                    Ok(narrow) => visitor.visit_i64(narrow),
                    Err(_) => visitor.visit_i128(value),
                }
            }
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.array()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.array()?)),
            tag::TEXT => visitor.visit_borrowed_str(self.text()?),
            tag::BYTES => visitor.visit_borrowed_bytes(self.counted()?),
            tag::SEQUENCE => self.compound(|reader| visitor.visit_seq(reader)),
            tag::MAP => self.compound(|reader| visitor.visit_map(reader)),
            tag::VARIANT => self.nested(|reader| visitor.visit_map(VariantAsMap { reader, is_read: false })),
            tag @ (tag::NEW_NAME | tag::NAME) => visitor.visit_borrowed_str(self.name(tag)?),
            _ => Err(damaged()),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.only(&[tag::F32], visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.only(&[tag::F32, tag::F64], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        self.only(&[tag::MAP], visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.peek()? {
            tag::NONE | tag::SOME | tag::UNIT => self.deserialize_any(visitor),
            _ => self.nested(|reader| visitor.visit_some(reader)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        match self.byte()? {
            tag::VARIANT => self.nested(|reader| visitor.visit_enum(reader)),
            tag => visitor.visit_enum(BorrowedStrDeserializer::new(self.name(tag)?)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let (place, known) = (self.bytes.len(), self.ignored.len());
        let value = self.deserialize_any(visitor)?;
        // Whatever is inside the field goes with it.
        self.ignored.truncate(known);
        self.ignored.push(place);
        Ok(value)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier
    }
}

impl<'de> de::SeqAccess<'de> for Reader<'de> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.next(seed)
    }
}

impl<'de> de::MapAccess<'de> for Reader<'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.next(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(self)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Reader<'de> {
    type Error = Problem;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Reader<'de> {
    type Error = Problem;

    fn unit_variant(self) -> Read<()> {
        Err(Problem::new(format_args!("its variant `{}` has content, which would be lost", self.last_name)))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.only(&[tag::SEQUENCE], visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &'static [&'static str], visitor: V) -> Read<V::Value> {
        self.only(&[tag::MAP], visitor)
    }
}

/// A variant as a map of one entry, which is how serde expects it when it buffers a value.
struct VariantAsMap<'a, 'de> {
    reader: &'a mut Reader<'de>,
    is_read: bool,
}

impl<'de> de::MapAccess<'de> for VariantAsMap<'_, 'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if std::mem::replace(&mut self.is_read, true) { Ok(None) } else { self.reader.next(seed) }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(&mut *self.reader)
    }
}
