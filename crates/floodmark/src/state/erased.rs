//! State whose type only the code that uses it knows.

use std::any::{Any, type_name};

use floodmark_base::error;
use floodmark_time::EpochMillis;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::Result;
use crate::encoding::{decode, encode, heap_bytes};

/// What an [`Erased`] can hold.
pub(crate) trait Contents: Default + Serialize + DeserializeOwned + Send + 'static {
    fn is_empty(&self) -> bool;

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + heap_bytes(self)
    }

    fn remove_expired(&mut self, _now: EpochMillis) {}

    /// Reads what the next access will most likely need.
    fn touch(&self) {
        std::hint::black_box(self.is_empty());
    }
}

trait AnyContents: Any + Send {
    fn write(&self, out: &mut Vec<u8>) -> Result<()>;
    fn is_empty(&self) -> bool;
    fn size_bytes(&self) -> usize;
    fn remove_expired(&mut self, now: EpochMillis);
    fn touch(&self) {}
}

impl<C: Contents> AnyContents for C {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        encode(self, out)
    }

    fn is_empty(&self) -> bool {
        Contents::is_empty(self)
    }

    fn size_bytes(&self) -> usize {
        Contents::size_bytes(self)
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        Contents::remove_expired(self, now);
    }

    fn touch(&self) {
        Contents::touch(self);
    }
}

/// What a checkpoint held, until somebody asks for it by type.
struct Restored(Vec<u8>);

impl AnyContents for Restored {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.0);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn size_bytes(&self) -> usize {
        self.0.len()
    }

    fn remove_expired(&mut self, _: EpochMillis) {}
}

pub(crate) struct Erased(Box<dyn AnyContents>);

impl Erased {
    pub(crate) fn new(contents: impl Contents) -> Self {
        Self(Box::new(contents))
    }

    #[inline]
    pub(crate) fn get_mut<C: Contents>(&mut self) -> Result<&mut C> {
        if !(&*self.0 as &dyn Any).is::<C>()
            && let Some(Restored(bytes)) = (&*self.0 as &dyn Any).downcast_ref()
        {
            *self = Self::new(decode::<C>(bytes)?);
        }
        (&mut *self.0 as &mut dyn Any)
            .downcast_mut()
            .ok_or_else(|| error!(Invalid, "it is also used with another type than {}", type_name::<C>()))
    }

    #[inline]
    pub(crate) fn touch(&self) {
        self.0.touch();
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    pub(crate) fn remove_expired(&mut self, now: EpochMillis) {
        self.0.remove_expired(now);
    }
}

impl Serialize for Erased {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        self.0.write(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Erased {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: &[u8] = de::Deserialize::deserialize(deserializer)?;
        Ok(Self(Box::new(Restored(bytes.to_vec()))))
    }
}
