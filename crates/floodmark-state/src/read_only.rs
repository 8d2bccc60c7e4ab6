//! A table on disk that is written once and then read by every worker, as a lookup table is.

use floodmark_base::Result;
use floodmark_time::EpochMillis;

use crate::disk::{Buffer, HashRange, Tree, View};
use crate::entry::{Due, Entry, Kind, Space};
use crate::{StateKey, StateResources};

/// Takes the values of a [`ReadOnlyTable`].
pub struct TableWriter {
    tree: Tree,
    buffer: Buffer,
    resources: StateResources,
}

impl TableWriter {
    pub fn new(resources: &StateResources) -> Self {
        let tree = Tree::new(Space::Keys, HashRange::ALL, &resources.storage);
        Self { tree, buffer: Buffer::default(), resources: resources.clone() }
    }

    /// Adds a value after the key's others.
    pub fn append(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let order = StateKey::new(key).hash;
        self.buffer
            .add(&Entry { order, key, kind: Kind::Append, value, due: Due::NEVER, expires_at: None }, false);
        let buffer_bytes = (self.resources.budget.limit_bytes() / 4).clamp(1 << 20, 32 << 20);
        if self.buffer.size_bytes() >= buffer_bytes { self.tree.add(&mut self.buffer, false) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<ReadOnlyTable> {
        self.tree.add(&mut self.buffer, false)?;
        self.tree.renew_view(self.resources.budget.filter_bytes())?;
        self.tree.view.open_all()?;
        Ok(ReadOnlyTable {
            disk_bytes: self.tree.disk_bytes(),
            view: self.tree.view,
            resources: self.resources,
        })
    }
}

/// Its clones share its files and their indexes.
#[derive(Clone)]
pub struct ReadOnlyTable {
    view: View,
    disk_bytes: u64,
    resources: StateResources,
}

impl ReadOnlyTable {
    /// Visits the values of these keys, which may repeat. Those of one key come in order, perhaps several at once.
    pub fn find<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>, visit: impl FnMut(&[u8])) -> Result<()> {
        let mut keys: Vec<_> = keys.map(StateKey::new).collect();
        keys.sort_unstable();
        keys.dedup();
        let budget = &self.resources.budget;
        let found = self.view.find(&keys, u64::MAX, budget.most_needed_bytes(), EpochMillis::MIN)?;
        found.ok_or_else(|| budget.exceeded())?.iter().flat_map(|(_, _, values)| values).for_each(visit);
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.view.size_bytes()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }
}
