//! The bytes of a join's keys and rows, back to back in chunks.
//!
//! A record is the key's length, the row's length, the key and the row.

use crate::common::encoding::append;

const CHUNK_BYTES: usize = 1 << 20;
/// Two lengths that fit in a byte and in two take three bytes. Others take this, and then four bytes each.
const WIDE: u8 = u8::MAX;
const MAX_HEAD_BYTES: usize = 9;

/// Where a record is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) chunk: u32,
    start: u32,
}

#[derive(Default)]
pub(super) struct Chunks {
    chunks: Vec<Vec<u8>>,
    /// Those before this one have been freed.
    first_kept: usize,
    size_bytes: usize,
}

impl Chunks {
    #[inline]
    pub(super) fn push(&mut self, key: &[u8], row: &[u8]) -> Place {
        if self
            .chunks
            .last()
            .is_none_or(|last| last.len() + MAX_HEAD_BYTES + key.len() + row.len() > CHUNK_BYTES)
        {
            // The first one grows as needed, so that a small join stays small.
            self.chunks.push(Vec::with_capacity(if self.chunks.is_empty() { 0 } else { CHUNK_BYTES }));
        }
        let chunk = self.chunks.len() - 1;
        let bytes = &mut self.chunks[chunk];
        let start = bytes.len();
        match (u8::try_from(key.len()), u16::try_from(row.len()).map(u16::to_le_bytes)) {
            (Ok(key_len), Ok([low, high])) if key_len != WIDE => {
                bytes.extend_from_slice(&[key_len, low, high])
            }
            _ => {
                bytes.push(WIDE);
                bytes.extend_from_slice(
                    [key.len(), row.len()].map(|len| (len as u32).to_le_bytes()).as_flattened(),
                );
            }
        }
        append(bytes, key);
        bytes.extend_from_slice(row);
        self.size_bytes += bytes.len() - start;
        Place { chunk: chunk as u32, start: start as u32 }
    }

    /// The key, the row's length, and the bytes from the row's start to the end of its chunk.
    #[inline]
    pub(super) fn get(&self, place: Place) -> (&[u8], usize, &[u8]) {
        let (key_len, row_len, rest) = match self.chunks[place.chunk as usize][place.start as usize..] {
            [WIDE, a, b, c, d, e, f, g, h, ref rest @ ..] => {
                (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes([e, f, g, h]) as usize, rest)
            }
            [key_len, low, high, ref rest @ ..] => {
                (key_len.into(), u16::from_le_bytes([low, high]).into(), rest)
            }
            _ => unreachable!("a record has a head"),
        };
        let (key, rest) = rest.split_at(key_len);
        (key, row_len, rest)
    }

    /// Removes a record and all after it.
    pub(super) fn truncate(&mut self, place: Place) {
        let chunk = place.chunk as usize;
        self.size_bytes -= self.chunks.drain(chunk + 1..).map(|later| later.len()).sum::<usize>();
        self.size_bytes -= self.chunks[chunk].drain(place.start as usize..).len();
    }

    /// Frees the chunks before that of a record.
    #[inline]
    pub(super) fn free_before(&mut self, place: Place) {
        let first = std::mem::replace(&mut self.first_kept, place.chunk as usize);
        self.chunks[first..self.first_kept].fill(Vec::new());
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}
