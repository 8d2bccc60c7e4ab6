//! Collections that one key may have more of than fits in memory.
//!
//! A key spills and comes back as a whole. That will not do for the set behind `COUNT(DISTINCT)` of a whole table, which
//! every row needs and none needs whole. So when such a collection is large and has to spill, its operator moves it into
//! a [`PagedMap`]: a B+ tree whose pages are entries of their own. The key's entry then holds only the root.
//!
//! Pages are read when they are needed, through a small cache that writes back by itself. An access takes microseconds
//! rather than nanoseconds, but memory stays bounded whatever one call does.

mod cache;
mod map;
mod node;

pub use cache::Pages;
pub use map::{Change, PagedMap};

use crate::KeyGroup;

/// The invitation to move one key's large collections into pages. It is given only while state spills.
#[derive(Clone, Copy)]
pub struct Paging<'a> {
    pub(crate) pages: &'a Pages,
    pub(crate) group: KeyGroup,
    /// A smaller collection is better loaded whole.
    pub least_bytes: usize,
    /// How much memory may be used to sort it.
    pub scratch_bytes: usize,
}

/// The same for any key.
#[derive(Clone)]
pub struct Pager {
    pub(crate) pages: Pages,
    pub(crate) share_bytes: usize,
}

impl Pager {
    pub fn for_key(&self, key: &[u8]) -> Paging<'_> {
        // A batch brings back thousands of keys, and all of them must fit.
        let least_bytes = (self.share_bytes / 4096).clamp(1, 64 << 10);
        let scratch_bytes = (self.share_bytes / 4).max(1 << 20);
        Paging { pages: &self.pages, group: crate::key_group(key), least_bytes, scratch_bytes }
    }
}
