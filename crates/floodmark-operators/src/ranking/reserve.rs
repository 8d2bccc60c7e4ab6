//! The rows of a Top-N that are not among its leaders. There may be any number of them, and only the first is ever needed.

use std::collections::BTreeSet;

use floodmark_base::Result;
use floodmark_state::codec;
use floodmark_state::keyed::tree_bytes;
use floodmark_state::paged::{PagedMap, Pages, Paging};
use serde::{Deserialize, Serialize};

use super::leaders::Ranked;

/// A row's hash, position and sequence, to find it among many that tie.
pub(super) type RowHash = (u64, Box<[u8]>, i64);

/// The `followers` move up when a leader goes. The `hashes` are those of all rows.
#[derive(Serialize, Deserialize)]
pub(super) enum Reserve {
    Memory {
        followers: BTreeSet<Ranked>,
        hashes: BTreeSet<RowHash>,
    },
    /// Each is under a key that is ordered as it is.
    Paged {
        followers: Box<PagedMap>,
        hashes: Box<PagedMap>,
    },
}

impl Default for Reserve {
    fn default() -> Self {
        Self::Memory { followers: BTreeSet::new(), hashes: BTreeSet::new() }
    }
}

/// Bytes that are ordered as the three parts are. The middle one ends with two zeros, and a zero in it is followed by 255.
fn ordered_key(start: &[u8], middle: &[u8], sequence: i64) -> Vec<u8> {
    let escaped =
        middle.iter().flat_map(|&byte| [byte, u8::MAX].into_iter().take(1 + usize::from(byte == 0)));
    start
        .iter()
        .copied()
        .chain(escaped)
        .chain([0, 0])
        .chain(sequence.abs_diff(i64::MIN).to_be_bytes())
        .collect()
}

fn follower_key(row: &Ranked) -> Vec<u8> {
    ordered_key(&[], &row.order, row.sequence)
}

fn hash_key((hash, position, sequence): &RowHash) -> Vec<u8> {
    ordered_key(&hash.to_be_bytes(), position, *sequence)
}

fn insert(map: &mut PagedMap, key: &[u8], value: &impl Serialize) -> Result<()> {
    let mut bytes = Vec::new();
    codec::write(value, &mut bytes)?;
    map.insert(key, &bytes)
}

impl Reserve {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Memory { followers, .. } => followers.is_empty(),
            Self::Paged { followers, .. } => followers.is_empty(),
        }
    }

    pub(super) fn rows_in_memory(&self) -> usize {
        if let Self::Memory { followers, .. } = self { followers.len() } else { 0 }
    }

    pub(super) fn allocated_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Memory { followers, hashes } => {
                    tree_bytes::<Ranked>(followers.len()) + tree_bytes::<RowHash>(hashes.len())
                }
                Self::Paged { .. } => 2 * size_of::<PagedMap>(),
            }
    }

    pub(super) fn add_hash(&mut self, hash: RowHash) -> Result<()> {
        match self {
            Self::Memory { hashes, .. } => _ = hashes.insert(hash),
            Self::Paged { hashes, .. } => insert(hashes, &hash_key(&hash), &hash)?,
        }
        Ok(())
    }

    fn first_hash_from(&self, hash: u64, position: &[u8]) -> Result<Option<RowHash>> {
        let least = (hash, position.into(), i64::MIN);
        let first = match self {
            Self::Memory { hashes, .. } => hashes.range(least..).next().cloned(),
            Self::Paged { hashes, .. } => hashes
                .first_from(&hash_key(&least))?
                .map(|(_, value)| codec::read(&mut &value[..]))
                .transpose()?,
        };
        Ok(first.filter(|found| found.0 == hash))
    }

    /// Removes the one at this position, or else the earliest with this hash.
    pub(super) fn take_hash(&mut self, hash: u64, position: &[u8]) -> Result<Option<RowHash>> {
        let found = match self.first_hash_from(hash, position)?.filter(|found| *found.1 == *position) {
            None => self.first_hash_from(hash, &[])?,
            own => own,
        };
        match (self, &found) {
            (Self::Memory { hashes, .. }, Some(found)) => _ = hashes.remove(found),
            (Self::Paged { hashes, .. }, Some(found)) => hashes.remove(&hash_key(found))?,
            (_, None) => {}
        }
        Ok(found)
    }

    pub(super) fn add_follower(&mut self, row: Ranked) -> Result<()> {
        match self {
            Self::Memory { followers, .. } => _ = followers.insert(row),
            Self::Paged { followers, .. } => insert(followers, &follower_key(&row), &row)?,
        }
        Ok(())
    }

    pub(super) fn remove_follower(&mut self, row: &Ranked) -> Result<()> {
        match self {
            Self::Memory { followers, .. } => _ = followers.remove(row),
            Self::Paged { followers, .. } => followers.remove(&follower_key(row))?,
        }
        Ok(())
    }

    pub(super) fn pop_follower(&mut self) -> Result<Option<Ranked>> {
        match self {
            Self::Memory { followers, .. } => Ok(followers.pop_first()),
            Self::Paged { followers, .. } => {
                let Some((key, value)) = followers.first_from(&[])? else { return Ok(None) };
                followers.remove(&key)?;
                codec::read(&mut &value[..]).map(Some)
            }
        }
    }

    /// Visits the first so many, each with its index.
    pub(super) fn visit_followers(
        &self,
        limit: usize,
        mut visit: impl FnMut(usize, &Ranked) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Memory { followers, .. } => {
                followers.iter().take(limit).enumerate().try_for_each(|(index, row)| visit(index, row))
            }
            Self::Paged { followers, .. } => {
                let mut indexes = 0..limit;
                followers.visit_from(&[], |_, mut value| match indexes.next() {
                    Some(index) => visit(index, &codec::read(&mut value)?).map(|()| true),
                    None => Ok(false),
                })
            }
        }
    }

    pub(super) fn page_out(&mut self, paging: &Paging<'_>) -> Result<()> {
        let Self::Memory { followers, hashes } = self else { return Ok(()) };
        let (followers, hashes) = (std::mem::take(followers), std::mem::take(hashes));
        *self = Self::Paged { followers: PagedMap::new(paging).into(), hashes: PagedMap::new(paging).into() };
        followers.into_iter().try_for_each(|row| self.add_follower(row))?;
        hashes.into_iter().try_for_each(|hash| self.add_hash(hash))
    }

    pub(super) fn attach(&mut self, pages: &Pages) {
        if let Self::Paged { followers, hashes } = self {
            followers.attach(pages);
            hashes.attach(pages);
        }
    }
}
