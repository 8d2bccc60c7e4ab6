//! A page of a [`PagedMap`](super::PagedMap): pairs in ascending order of their keys, searched as they are stored.
//!
//! A pair is the lengths of its key and value, and then both. A length is one byte, or [`LONG`] and eight more.

use std::ops::Range;

const LONG: u8 = u8::MAX;

pub(super) struct Pair<'a> {
    pub(super) key: &'a [u8],
    pub(super) value: &'a [u8],
    /// Where it is in its page.
    pub(super) place: Range<usize>,
}

#[inline]
fn read_len(bytes: &mut &[u8]) -> Option<usize> {
    match *bytes.split_off_first()? {
        LONG => usize::try_from(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)).ok(),
        len => Some(len.into()),
    }
}

#[inline]
pub(super) fn pairs(page: &[u8]) -> impl Iterator<Item = Pair<'_>> + Clone {
    let mut rest = page;
    std::iter::from_fn(move || {
        let start = page.len() - rest.len();
        let (key_len, value_len) = (read_len(&mut rest)?, read_len(&mut rest)?);
        let (key, value) = (rest.split_off(..key_len)?, rest.split_off(..value_len)?);
        Some(Pair { key, value, place: start..page.len() - rest.len() })
    })
}

/// Puts a pair in the place of these bytes.
pub(super) fn splice(page: &mut Vec<u8>, place: Range<usize>, key: &[u8], value: &[u8]) {
    let old_end = page.len();
    for len in [key.len(), value.len()] {
        page.push(len.min(LONG.into()) as u8);
        if len >= LONG.into() {
            page.extend_from_slice(&(len as u64).to_le_bytes());
        }
    }
    page.extend_from_slice(key);
    page.extend_from_slice(value);
    let len = page.len() - old_end;
    page[place.start..].rotate_right(len);
    page.drain(place.start + len..place.end + len);
}
