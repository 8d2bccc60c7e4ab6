//! The bytes of one entry of the checkpoint log, and of a worker's sections. `docs/checkpoints.md` has the layout.
//!
//! The head has a checksum of its own, so that it can still tell what a damaged entry was.

use bytes::{Buf, BufMut};
use object_store::PutPayload;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::checkpoint::Section;

const MAGIC: &[u8; 8] = b"FLOODMRK";
pub(super) const VERSION: u32 = 2;
/// The same in every version, so that a flipped bit never passes for a newer format.
const HEAD_BYTES: usize = 40;
const CHECKSUM_BYTES: usize = 8;
/// The size of the parts of a payload.
const PART_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A run has started from the checkpoint that the head names, or from nothing if that is 0.
    Claim = 1,
    CheckpointWithoutOutput = 2,
    CheckpointWithOutput = 3,
    /// Not an entry, but one worker's part of a checkpoint.
    Sections = 4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Head {
    pub(super) kind: Kind,
    pub(super) job_id: u64,
    pub(super) checkpoint_id: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Damaged {
        reason: &'static str,
        head: Option<Head>,
    },
    /// In a version of the format that this build does not know.
    Version(u32),
}

pub(super) fn encode<'a>(head: Head, sections: impl IntoIterator<Item = &'a Section>) -> PutPayload {
    let mut start = MAGIC.to_vec();
    start.put_u32_le(VERSION);
    start.put_u32_le(head.kind as u32);
    start.put_u64_le(head.job_id);
    start.put_u64_le(head.checkpoint_id);
    start.put_u64_le(xxh3_64(&start));

    let mut payload = object_store::PutPayloadMut::new().with_block_size(PART_BYTES);
    let mut checksum = Xxh3::new();
    let mut append = |bytes: &[u8]| {
        checksum.update(bytes);
        payload.extend_from_slice(bytes);
    };
    append(&start);
    for field in sections.into_iter().flat_map(|section| [section.name.as_bytes(), &section.bytes]) {
        append(&(field.len() as u64).to_le_bytes());
        append(field);
    }
    payload.extend_from_slice(&checksum.digest().to_le_bytes());
    payload.freeze()
}

pub(super) fn decode(bytes: &[u8]) -> Result<(Head, Vec<Section>), Unreadable> {
    let head = decode_head(bytes)?;
    let damaged = |reason| Unreadable::Damaged { reason, head: Some(head) };
    let content = verified(bytes).ok_or(damaged("its checksum is wrong"))?;
    let sections = content.get(HEAD_BYTES..).and_then(decode_sections);
    Ok((head, sections.ok_or(damaged("its sections do not add up"))?))
}

fn decode_head(bytes: &[u8]) -> Result<Head, Unreadable> {
    let damaged = |reason| Unreadable::Damaged { reason, head: None };
    let head = bytes.get(..HEAD_BYTES).ok_or(damaged("it is cut short"))?;
    let fields = verified(head).and_then(|head| head.strip_prefix(MAGIC));
    let mut fields = fields.ok_or(damaged("it does not start like a checkpoint"))?;
    let version = fields.get_u32_le();
    if version != VERSION && version != crate::migration::FORMAT_1 {
        return Err(Unreadable::Version(version));
    }
    let number = fields.get_u32_le();
    let kinds = [Kind::Claim, Kind::CheckpointWithoutOutput, Kind::CheckpointWithOutput, Kind::Sections];
    let kind = kinds.into_iter().find(|kind| *kind as u32 == number).ok_or(damaged("its kind is unknown"))?;
    Ok(Head { kind, job_id: fields.get_u64_le(), checkpoint_id: fields.get_u64_le() })
}

/// What comes before the checksum that ends `bytes`, if the two agree.
fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    (xxh3_64(content) == u64::from_le_bytes(*checksum)).then_some(content)
}

fn decode_sections(mut bytes: &[u8]) -> Option<Vec<Section>> {
    let mut sections = Vec::new();
    while !bytes.is_empty() {
        let name = String::from_utf8(take_field(&mut bytes)?).ok()?;
        sections.push(Section { name, bytes: take_field(&mut bytes)? });
    }
    Some(sections)
}

fn take_field(bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let len = usize::try_from(bytes.try_get_u64_le().ok()?).ok()?;
    bytes.split_off(..len).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    const HEAD: Head = Head { kind: Kind::CheckpointWithOutput, job_id: 7, checkpoint_id: 9 };

    fn sections(lens: &[usize]) -> Vec<Section> {
        lens.iter().map(|&len| Section { name: format!("état {len}"), bytes: vec![len as u8; len] }).collect()
    }

    fn is_damaged(bytes: Vec<u8>) -> bool {
        matches!(decode(&bytes), Err(Unreadable::Damaged { .. }))
    }

    fn with_checksum(content: &[u8]) -> Vec<u8> {
        [content, &xxh3_64(content).to_le_bytes()].concat()
    }

    #[test]
    fn sections_of_any_size_read_back() {
        let sections = sections(&[0, 3, PART_BYTES + 1, 1]);
        assert!(decode(&Bytes::from(encode(HEAD, &sections))) == Ok((HEAD, sections)));
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let intact = Bytes::from(encode(HEAD, &sections(&[5, 0, 9])));
        for index in 0..intact.len() {
            assert!(is_damaged(intact[..index].to_vec()), "cut at {index}");
            for bit in 0..8 {
                let mut flipped = intact.to_vec();
                flipped[index] ^= 1 << bit;
                assert!(is_damaged(flipped), "bit {bit} of byte {index}");
            }
        }
    }

    #[test]
    fn a_good_checksum_does_not_vouch_for_lengths_or_the_version() {
        let mut content = Bytes::from(encode(HEAD, &sections(&[5]))).to_vec();
        content.truncate(content.len() - CHECKSUM_BYTES);
        content[HEAD_BYTES..HEAD_BYTES + 8].fill(0xFF);
        assert!(is_damaged(with_checksum(&content)));

        content[MAGIC.len()] = 3;
        let newer = with_checksum(&content[..HEAD_BYTES - CHECKSUM_BYTES]);
        assert_eq!(decode(&newer), Err(Unreadable::Version(3)));
    }
}
