//! The pages of one operator on one worker: a tree of runs of their own, and a write-back cache in front of it.

use std::sync::Arc;

use floodmark_base::{Result, bail};
use floodmark_time::EpochMillis;
use parking_lot::{Mutex, MutexGuard};

use super::map::Root;
use crate::budget::Budget;
use crate::disk::Tree;
use crate::keyed::StateTable;
use crate::{Due, Origin, StateKey, StateWriter};

/// The system caches the files too, and a checkpoint has to write what has changed in one go.
const MOST_BYTES: usize = 32 << 20;
const LEAST_BYTES: usize = 256 << 10;

/// The id of a map, whose first byte is its key group, and then the number of a page.
pub(super) type PageKey = [u8; 22];

fn state_key(key: &[u8]) -> StateKey<'_> {
    StateKey::new(key).in_group(key[0])
}

/// Its clones are the same cache.
#[derive(Clone)]
pub struct Pages(Arc<Mutex<Cache>>);

pub(crate) struct Cache {
    pub(crate) tree: Tree,
    pages: StateTable<Vec<u8>>,
    page_bytes: usize,
    /// The maps that have been dropped, whose pages have yet to be deleted.
    pub(super) discarded: Vec<Root>,
    /// While the operator forgets keys that it has saved, a map that is dropped lives on.
    pub(crate) keeps_dropped_maps: bool,
    pub(crate) budget: Arc<Budget>,
}

impl Pages {
    pub(crate) fn new(tree: Tree, budget: &Arc<Budget>) -> Self {
        let (pages, discarded, budget) = (StateTable::default(), Vec::new(), Arc::clone(budget));
        Self(Arc::new(Mutex::new(Cache {
            tree,
            pages,
            page_bytes: 0,
            discarded,
            keeps_dropped_maps: false,
            budget,
        })))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Cache> {
        self.0.lock()
    }
}

impl Cache {
    pub(super) fn get(&mut self, key: &PageKey) -> Result<&[u8]> {
        let slot = self.fetch(key)?;
        Ok(&self.pages[slot])
    }

    pub(super) fn change<T>(&mut self, key: &PageKey, change: impl FnOnce(&mut Vec<u8>) -> T) -> Result<T> {
        let slot = self.fetch(key)?;
        let page = &mut self.pages[slot];
        self.page_bytes -= page.capacity();
        let result = change(page);
        self.page_bytes += page.capacity();
        Ok(result)
    }

    pub(super) fn create(&mut self, key: &PageKey, page: Vec<u8>) -> u32 {
        let slot = self.pages.slot(key);
        self.page_bytes += page.capacity();
        self.pages[slot] = page;
        slot
    }

    pub(super) fn delete(&mut self, key: &PageKey) {
        let slot = self.pages.find(key).unwrap_or_else(|| {
            let slot = self.create(key, Vec::new());
            self.pages.mark_loaded(slot, Origin::Saved);
            slot
        });
        self.page_bytes -= self.pages.remove(slot).capacity();
    }

    fn fetch(&mut self, key: &PageKey) -> Result<u32> {
        if let Some(slot) = self.pages.find(key) {
            return Ok(slot);
        }
        let found = self.tree.view.find(&[state_key(key)], u64::MAX, usize::MAX, EpochMillis::MIN)?;
        let Some(page) =
            found.iter().flat_map(|found| found.iter()).find_map(|(_, _, mut values)| values.next())
        else {
            bail!(Checkpoint, "a page of its state is missing");
        };
        let slot = self.create(key, page.to_vec());
        self.pages.mark_loaded(slot, Origin::Saved);
        Ok(slot)
    }

    /// Makes room, if it is full.
    #[inline]
    pub(super) fn trim(&mut self) -> Result<()> {
        let is_full = self.size_bytes() > (self.budget.share_bytes() / 2).clamp(LEAST_BYTES, MOST_BYTES);
        if is_full { self.write_back(false).and_then(|()| self.empty()) } else { Ok(()) }
    }

    /// Writes all changes, and keeps the pages.
    pub(crate) fn save(&mut self, for_checkpoint: bool) -> Result<()> {
        while let Some(root) = self.discarded.pop() {
            root.delete_pages(self)?;
        }
        self.write_back(for_checkpoint)
    }

    fn write_back(&mut self, for_checkpoint: bool) -> Result<()> {
        let mut writer = StateWriter::default();
        writer.limit_bytes = usize::MAX;
        self.pages.save_as(&mut writer, state_key, |_, _, page, out| {
            out.extend_from_slice(page);
            Ok(Due::NEVER)
        })?;
        self.tree.add(&mut writer.keys, for_checkpoint)
    }

    /// Forgets the pages, which have been saved.
    pub(crate) fn empty(&mut self) -> Result<()> {
        (self.pages, self.page_bytes) = Default::default();
        self.tree.renew_view(self.budget.filter_bytes())
    }

    /// Frees the disk of the maps that are gone.
    pub(crate) fn tend(&mut self) -> Result<()> {
        if !self.discarded.is_empty() || self.tree.outdated_bytes() > 4 * self.tree.size_bytes() {
            self.save(false)?;
            self.empty()?;
        }
        self.tree.compact()
    }

    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.pages.size_bytes() + self.page_bytes
    }

    /// With the indexes of its files.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.size_bytes() + self.tree.view.size_bytes()
    }
}
