//! A sorted map of bytes to bytes, as a B+ tree of [pages](super::node).
//!
//! In an inner page, a value is the number of a child, and its key is the least that the child may hold. The first child
//! takes all lesser keys too. A page splits when it is full and goes when it is empty. Pages are not joined: what is
//! deleted here is mostly the oldest or the least, so they empty one after another.

use std::hash::BuildHasher;
use std::ops::Range;

use floodmark_base::{Result, error};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Paging;
use super::cache::{Cache, PageKey, Pages};
use super::node::{pairs, splice};
use crate::keyed::compare;

/// A page is searched from its start, and is read and written whole.
const PAGE_BYTES: usize = 1024;

/// All that a key's entry holds of a map.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Root {
    id: [u8; 14],
    page: u64,
    /// The number of levels of inner pages.
    height: u8,
    pages_made: u64,
    len: u64,
}

/// Dropping it deletes its pages. One that has been deserialized must be [attached](Self::attach).
#[derive(Serialize, Deserialize)]
pub struct PagedMap {
    root: Root,
    #[serde(skip)]
    pages: Option<Pages>,
}

/// What becomes of a key's value.
pub enum Change<V> {
    Keep,
    Set(V),
    Remove,
}

/// The inner pages from the root down, each with the place of the pair that was followed.
type Path = SmallVec<[(u64, Range<usize>); 8]>;

fn child(value: &[u8]) -> u64 {
    u64::from_le_bytes(value.try_into().unwrap_or_default())
}

impl Root {
    fn key(&self, page: u64) -> PageKey {
        let mut key = PageKey::default();
        key[..self.id.len()].copy_from_slice(&self.id);
        key[self.id.len()..].copy_from_slice(&page.to_le_bytes());
        key
    }

    fn add_page(&mut self, bytes: Vec<u8>, cache: &mut Cache) -> u64 {
        self.pages_made += 1;
        cache.create(&self.key(self.pages_made), bytes);
        self.pages_made
    }

    /// The leaf for a key, or the last one.
    fn descend(&self, key: Option<&[u8]>, cache: &mut Cache) -> Result<(Path, u64)> {
        cache.trim()?;
        let (mut path, mut page) = (Path::new(), self.page);
        for _ in 0..self.height {
            let mut children = pairs(cache.get(&self.key(page))?);
            let first = children.next();
            let last =
                children.take_while(|pair| key.is_none_or(|key| compare(pair.key, key).is_le())).last();
            let pair = last.or(first).ok_or_else(|| error!(Checkpoint, "a page of its state is empty"))?;
            path.push((std::mem::replace(&mut page, child(pair.value)), pair.place));
        }
        Ok((path, page))
    }

    /// Splits a page that has grown at `place`, and those above it, as far as they are full.
    fn split(&mut self, mut page: u64, mut place: usize, mut path: Path, cache: &mut Cache) -> Result<()> {
        let mut is_leaf = true;
        loop {
            // An inner page must keep two children, or long keys would make the tree ever higher.
            let fewest_pairs = if is_leaf { 1 } else { 2 };
            let bytes = cache.get(&self.key(page))?;
            if bytes.len() <= PAGE_BYTES {
                return Ok(());
            }
            let starts: Vec<_> = pairs(bytes).map(|pair| pair.place.start).collect();
            if starts.len() < 2 * fewest_pairs {
                return Ok(());
            }
            // Keys that come in order fill each page before they go on to the next.
            let is_appending = starts.last() == Some(&place);
            let cut = starts[if is_appending { starts.len() - fewest_pairs } else { starts.len() / 2 }];
            let right = cache.change(&self.key(page), |bytes| {
                let right = bytes.split_off(cut);
                bytes.shrink_to(PAGE_BYTES + PAGE_BYTES / 8);
                right
            })?;
            let mut least = pairs(&right).next().map_or_else(Vec::new, |pair| pair.key.to_vec());
            if let Some(before) = pairs(cache.get(&self.key(page))?).last().filter(|_| is_leaf) {
                // The inner pages need no more of it than tells the two leaves apart.
                least.truncate(1 + before.key.iter().zip(&least).take_while(|(a, b)| a == b).count());
            }
            let right = self.add_page(right, cache).to_le_bytes();
            let (parent, followed) = path.pop().unwrap_or_else(|| {
                let mut bytes = Vec::new();
                splice(&mut bytes, 0..0, &[], &page.to_le_bytes());
                let followed = 0..bytes.len();
                (self.page, self.height) = (self.add_page(bytes, cache), self.height + 1);
                (self.page, followed)
            });
            (page, place, is_leaf) = (parent, followed.end, false);
            cache.change(&self.key(page), |bytes| splice(bytes, place..place, &least, &right))?;
        }
    }

    /// Removes a page that has lost a pair, and those above it, as far as they are empty.
    fn prune(&mut self, mut page: u64, mut path: Path, cache: &mut Cache) -> Result<()> {
        while cache.get(&self.key(page))?.is_empty() {
            let Some((parent, followed)) = path.pop() else {
                self.height = 0;
                break;
            };
            cache.delete(&self.key(page));
            cache.change(&self.key(parent), |bytes| _ = bytes.drain(followed))?;
            page = parent;
        }
        Ok(())
    }

    /// It reads no leaf.
    pub(super) fn delete_pages(&self, cache: &mut Cache) -> Result<()> {
        let mut pages = vec![(self.page, self.height)];
        while let Some((page, height)) = pages.pop() {
            cache.trim()?;
            if height > 0 {
                pages.extend(pairs(cache.get(&self.key(page))?).map(|pair| (child(pair.value), height - 1)));
            }
            cache.delete(&self.key(page));
        }
        Ok(())
    }
}

impl PagedMap {
    pub fn new(paging: &Paging<'_>) -> Self {
        Self::empty(paging.pages, paging.group)
    }

    /// An empty one for the same key.
    pub fn sibling(&self) -> Result<Self> {
        Ok(Self::empty(self.pages()?, self.root.id[0]))
    }

    fn empty(pages: &Pages, group: crate::KeyGroup) -> Self {
        let (random, mut id) = (std::hash::RandomState::new(), [group; 14]);
        id[1..].copy_from_slice(&[0, 1].map(|half| random.hash_one(half).to_le_bytes()).as_flattened()[..13]);
        let mut root = Root { id, page: 0, height: 0, pages_made: 0, len: 0 };
        root.page = root.add_page(Vec::new(), &mut pages.lock());
        Self { root, pages: Some(pages.clone()) }
    }

    pub fn attach(&mut self, pages: &Pages) {
        self.pages = Some(pages.clone());
    }

    fn pages(&self) -> Result<&Pages> {
        self.pages.as_ref().ok_or_else(|| error!(Internal, "a paged map has no pages"))
    }

    pub fn len(&self) -> u64 {
        self.root.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `decide` gets the key's value, if it has one. It must not use any paged map.
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        key: &[u8],
        decide: impl FnOnce(Option<&[u8]>) -> Change<V>,
    ) -> Result<()> {
        let Self { root, pages } = self;
        let cache = &mut pages.as_ref().ok_or_else(|| error!(Internal, "a paged map has no pages"))?.lock();
        let (path, leaf) = root.descend(Some(key), cache)?;
        let bytes = cache.get(&root.key(leaf))?;
        let (place, old) = match pairs(bytes).find(|pair| compare(pair.key, key).is_ge()) {
            Some(pair) if pair.key == key => (pair.place, Some(pair.value)),
            Some(pair) => (pair.place.start..pair.place.start, None),
            None => (bytes.len()..bytes.len(), None),
        };
        match decide(old) {
            Change::Set(value) => {
                root.len += u64::from(place.is_empty());
                cache.change(&root.key(leaf), |bytes| splice(bytes, place.clone(), key, value.as_ref()))?;
                root.split(leaf, place.start, path, cache)
            }
            Change::Remove if !place.is_empty() => {
                root.len -= 1;
                cache.change(&root.key(leaf), |bytes| _ = bytes.drain(place))?;
                root.prune(leaf, path, cache)
            }
            _ => Ok(()),
        }
    }

    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.update(key, |_| Change::Set(value))
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.update(key, |_| Change::<&[u8]>::Remove)
    }

    /// Visits the keys from one on, with their values, for as long as `visit` returns true. That may use other maps.
    pub fn visit_from(
        &self,
        first: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut from = Some(first.to_vec());
        while let Some(first) = from.take() {
            let mut cache = self.pages()?.lock();
            let (path, leaf) = self.root.descend(Some(&first), &mut cache)?;
            for (page, followed) in path.into_iter().rev() {
                let next = pairs(&cache.get(&self.root.key(page))?[followed.end..]).next();
                from = from.or_else(|| Some(next?.key.to_vec()));
            }
            let bytes = cache.get(&self.root.key(leaf))?.to_vec();
            drop(cache);
            for pair in pairs(&bytes).skip_while(|pair| pair.key < &first[..]) {
                if !visit(pair.key, pair.value)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The least key from this one on, and its value.
    pub fn first_from(&self, key: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let mut first = None;
        self.visit_from(key, |key, value| {
            first = Some((key.to_vec(), value.to_vec()));
            Ok(false)
        })?;
        Ok(first)
    }

    pub fn last_key(&self) -> Result<Option<Vec<u8>>> {
        let cache = &mut self.pages()?.lock();
        let (_, leaf) = self.root.descend(None, cache)?;
        Ok(pairs(cache.get(&self.root.key(leaf))?).last().map(|pair| pair.key.to_vec()))
    }
}

impl Drop for PagedMap {
    fn drop(&mut self) {
        if let Some(mut cache) =
            self.pages.as_ref().map(Pages::lock).filter(|cache| !cache.keeps_dropped_maps)
        {
            cache.discarded.push(self.root);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;
    use crate::budget::Budget;
    use crate::disk::{HashRange, Storage, Tree};
    use crate::entry::Space;

    #[test]
    fn it_acts_as_a_sorted_map_and_leaves_nothing_behind() {
        for (seed, keys, longest) in [(1, 50, 3), (2, 30_000, 30), (3, 600, 1500)] {
            let (folder, mut random) = (tempfile::TempDir::new().unwrap(), fastrand::Rng::with_seed(seed));
            let tree =
                Tree::new(Space::Keys, HashRange::ALL, &Arc::new(Storage::new(Some(folder.path()), None, 1)));
            let pages = Pages::new(tree, &Arc::new(Budget::new(1, 1)));
            let (mut map, mut model) = (PagedMap::empty(&pages, 7), BTreeMap::<Vec<u8>, Vec<u8>>::new());
            for step in 0..24_000_usize {
                let number = if step < 3000 { step % keys } else { random.usize(..keys) };
                let key = [&number.to_be_bytes()[..], &vec![0; number * 7 % longest]].concat();
                let first =
                    model.range(key.clone()..).next().map(|(key, value)| (key.clone(), value.clone()));
                assert_eq!(map.first_from(&key).unwrap(), first);
                if random.usize(..24_000) < step {
                    let key = first.map_or(key, |first| first.0);
                    map.remove(&key).unwrap();
                    model.remove(&key);
                } else {
                    let value = vec![step as u8; random.usize(..longest)];
                    map.insert(&key, &value).unwrap();
                    model.insert(key, value);
                }
                assert_eq!(
                    (map.len(), map.last_key().unwrap()),
                    (model.len() as u64, model.keys().last().cloned())
                );
                if step % 5000 == 0 {
                    let mut all = Vec::new();
                    let collect = |key: &[u8], value: &[u8]| {
                        all.push((key.to_vec(), value.to_vec()));
                        Ok(true)
                    };
                    map.visit_from(&[], collect).unwrap();
                    assert!(all.into_iter().eq(model.clone()));
                }
            }
            drop(map);
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(20);
            let mut cache = pages.lock();
            while cache.tree.disk_bytes() > 0 || cache.size_bytes() > 0 {
                cache.tend().unwrap();
                assert!(std::time::Instant::now() < deadline, "seed {seed}");
            }
        }
    }
}
