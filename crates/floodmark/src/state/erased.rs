//! State whose type only the code that uses it knows.

use std::any::{Any, type_name};

use floodmark_base::error;
use floodmark_state::paged::{PagedMap, Pages, Paging};
use floodmark_time::EpochMillis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::Result;
use crate::encoding::{decode, encode, heap_bytes};

/// What an [`Erased`] can hold. Each kind is stored under a field name of its own, so none passes for another.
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

    /// Where it keeps [what stays on disk](super::chunks).
    fn pages(&self) -> Option<&PagedMap> {
        None
    }

    fn set_pages(&mut self, _pages: Option<PagedMap>) {}

    /// Brings its pages up to date, before it is saved. There is `paging` if it is about to leave memory.
    fn page_out(&mut self, _paging: Option<&Paging<'_>>) -> Result<()> {
        Ok(())
    }

    /// Frees memory if it has read many pages, and learns whether those that it reads next will change by that.
    fn before_use(&mut self, _reads_change: bool) -> Result<()> {
        Ok(())
    }
}

trait AnyContents: Any + Send {
    fn write(&self, out: &mut Vec<u8>) -> Result<()>;
    fn is_empty(&self) -> bool;
    fn size_bytes(&self) -> usize;
    fn remove_expired(&mut self, now: EpochMillis);
    fn touch(&self) {}
    fn pages(&self) -> Option<&PagedMap>;
    fn page_out(&mut self, paging: Option<&Paging<'_>>) -> Result<()>;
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

    fn pages(&self) -> Option<&PagedMap> {
        Contents::pages(self)
    }

    fn page_out(&mut self, paging: Option<&Paging<'_>>) -> Result<()> {
        Contents::page_out(self, paging)
    }
}

/// What has come from disk, until somebody asks for it by type.
struct Restored {
    bytes: Vec<u8>,
    pages: Option<Box<PagedMap>>,
}

impl AnyContents for Restored {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.bytes);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }

    fn remove_expired(&mut self, _: EpochMillis) {}

    fn pages(&self) -> Option<&PagedMap> {
        self.pages.as_deref()
    }

    fn page_out(&mut self, _: Option<&Paging<'_>>) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Erased(Box<dyn AnyContents>);

impl Erased {
    pub(crate) fn new(contents: impl Contents) -> Self {
        Self(Box::new(contents))
    }

    fn restored(&mut self) -> Option<&mut Restored> {
        (&mut *self.0 as &mut dyn Any).downcast_mut()
    }

    #[inline]
    pub(crate) fn get_mut<C: Contents>(&mut self) -> Result<&mut C> {
        self.get_mut_at(|| None)
    }

    /// If it has to be decoded, it drops what has expired by `now`, which could not be done while it was bytes.
    #[inline]
    pub(crate) fn get_mut_at<C: Contents>(
        &mut self,
        now: impl FnOnce() -> Option<EpochMillis>,
    ) -> Result<&mut C> {
        if !(&*self.0 as &dyn Any).is::<C>()
            && let Some(restored) = self.restored()
        {
            let mut contents = decode::<C>(&restored.bytes)?;
            contents.set_pages(restored.pages.take().map(|pages| *pages));
            now().inspect(|&now| Contents::remove_expired(&mut contents, now));
            *self = Self::new(contents);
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

    pub(crate) fn attach(&mut self, pages: &Pages) {
        self.restored()
            .and_then(|restored| restored.pages.as_mut())
            .into_iter()
            .for_each(|map| map.attach(pages));
    }

    pub(crate) fn page_out(&mut self, paging: Option<&Paging<'_>>) -> Result<()> {
        self.0.page_out(paging)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored<'a, P> {
    Whole(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    Paged(#[serde(serialize_with = "as_bytes")] &'a [u8], P),
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Serialize for Erased {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        self.0.write(&mut bytes).map_err(ser::Error::custom)?;
        self.0
            .pages()
            .map_or(Stored::Whole(&bytes), |pages| Stored::Paged(&bytes, pages))
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Erased {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bytes, pages) = match Stored::deserialize(deserializer)? {
            Stored::Whole(bytes) => (bytes, None),
            Stored::Paged(bytes, pages) => (bytes, Some(pages)),
        };
        Ok(Self(Box::new(Restored { bytes: bytes.to_vec(), pages })))
    }
}
