//! About how much memory a value of any serde type points to.
//!
//! Serde shows what a value holds, but not how. So this takes text and collections to be allocated, and all else to be
//! part of whatever contains it. Of a long collection it looks at the first elements only.

use serde::{Serialize, Serializer};

use super::{MAX_DEPTH, Problem, serialize_compounds, serializer_types};

type Written = Result<(), Problem>;

/// What an allocator adds to a small allocation, on average.
const ALLOCATION_BYTES: usize = 16;
const SAMPLED_ELEMENTS: usize = 16;

pub(crate) fn heap_bytes<T: Serialize + ?Sized>(value: &T) -> usize {
    let mut open = smallvec::SmallVec::new();
    let mut scale = Scale { open: &mut open, bytes: 0, collections: 0 };
    // A value that cannot be serialized is reported when it is saved.
    let _ = value.serialize(&mut scale);
    scale.bytes
}

/// The memory of `len` values in one allocation, judged by the first few.
pub(crate) fn collection_bytes<'a, T: Serialize + 'a>(
    len: usize,
    values: impl Iterator<Item = &'a T>,
) -> usize {
    let (sampled, bytes) =
        values.take(SAMPLED_ELEMENTS).fold((0, 0), |(n, bytes), value| (n + 1, bytes + heap_bytes(value)));
    (bytes * len).checked_div(sampled).unwrap_or(0)
}

/// A value of several parts that is being weighed.
struct Compound {
    /// For a collection: its room as a multiple of what it holds, in quarters.
    room_quarters: Option<usize>,
    bytes_before: usize,
    parts: usize,
}

struct Scale<'a> {
    open: &'a mut smallvec::SmallVec<[Compound; 8]>,
    bytes: usize,
    /// How many of the open compounds are collections.
    collections: usize,
}

impl Scale<'_> {
    /// A part that takes so much where it stands.
    fn inline(&mut self, bytes: usize) -> Written {
        self.bytes += if self.collections > 0 { bytes } else { 0 };
        Ok(())
    }

    fn allocated(&mut self, len: usize) -> Written {
        self.bytes += if len > 0 { len + ALLOCATION_BYTES } else { 0 };
        self.inline(size_of::<String>())
    }

    fn begin(&mut self, room_quarters: Option<usize>) -> Result<&mut Self, Problem> {
        if self.open.len() >= MAX_DEPTH {
            return Err(Problem::too_deep());
        }
        if room_quarters.is_some() {
            self.inline(size_of::<Vec<u8>>())?;
            self.collections += 1;
        }
        self.open.push(Compound { room_quarters, bytes_before: self.bytes, parts: 0 });
        Ok(self)
    }

    fn field(&mut self, _name: &'static str) {}

    /// Counts the next part, and tells whether to look at it.
    fn wants_part(&mut self) -> bool {
        self.open.last_mut().is_none_or(|compound| {
            compound.parts += 1;
            compound.room_quarters.is_none() || compound.parts <= 2 * SAMPLED_ELEMENTS
        })
    }

    fn close(&mut self) -> Written {
        if let Some(Compound { room_quarters: Some(quarters), bytes_before, parts }) = self.open.pop() {
            let seen = self.bytes - bytes_before;
            let all = (seen * parts).checked_div(parts.min(2 * SAMPLED_ELEMENTS));
            self.bytes = bytes_before + all.map_or(0, |all| all * quarters / 4 + ALLOCATION_BYTES);
            self.collections -= 1;
        }
        Ok(())
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(self, _: $type) -> Written {
            self.inline(size_of::<$type>())
        })*
    };
}

impl Serializer for &mut Scale<'_> {
    serializer_types!();

    scalars!(serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64);
    scalars!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    scalars!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    fn serialize_str(self, text: &str) -> Written {
        self.allocated(text.len())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.allocated(bytes.len())
    }

    fn serialize_none(self) -> Written {
        self.inline(size_of::<usize>())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.serialize_newtype_struct("", value)
    }

    fn serialize_unit(self) -> Written {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, _: &'static str) -> Written {
        self.inline(1)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Written {
        value.serialize(self.begin(None)?)?;
        self.close()
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Written {
        self.serialize_newtype_struct("", value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Problem> {
        self.begin(Some(5))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Problem> {
        self.begin(Some(7))
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Problem> {
        self.begin(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        self.begin(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.begin(None)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        self.begin(None)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self, Problem> {
        self.begin(None)
    }
}

serialize_compounds!(Scale, wants_part);

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn text_and_collections_weigh_about_what_they_allocate() {
        assert_eq!(heap_bytes(&(1_u64, Some(2.0), String::new())), 0);
        assert!((1000..1100).contains(&heap_bytes(&(7, "x".repeat(1000)))));
        assert!((80_000..120_000).contains(&heap_bytes(&vec![0_u64; 10_000])));
        let map: HashMap<_, _> = (0..1000_u64).map(|key| (key, vec!["x".repeat(100); 3])).collect();
        assert!((400_000..1_100_000).contains(&heap_bytes(&map)));
    }
}
