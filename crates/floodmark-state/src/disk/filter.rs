//! A Bloom filter that tells which hashes a file lacks, so that most lookups read nothing from it.
//!
//! A hash sets a few bits of one word. The words are in the order of the hashes, so a sorted batch of lookups goes
//! through the filter from front to back.

const BITS_PER_HASH: usize = 12;

pub(super) struct Filter {
    words: Vec<u64>,
    first: u64,
    /// How many words there are for each hash in the file's range, as a fraction of 2⁶⁴.
    density: u64,
}

impl Filter {
    /// For ascending hashes.
    pub(super) fn of(hashes: &[u64]) -> Self {
        let (first, last) = (hashes.first().copied().unwrap_or(0), hashes.last().copied().unwrap_or(0));
        let mut filter = Self::from_words(vec![0; (hashes.len() * BITS_PER_HASH).div_ceil(64)], first, last);
        for &hash in hashes {
            let word = filter.word(hash);
            filter.words[word] |= bits(hash);
        }
        filter
    }

    pub(super) fn read(bytes: &[u8], first: u64, last: u64) -> Self {
        Self::from_words(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(), first, last)
    }

    fn from_words(words: Vec<u64>, first: u64, last: u64) -> Self {
        let density = ((words.len() as u128) << 64) / (u128::from(last.wrapping_sub(first)) + 1);
        Self { words, first, density: u64::try_from(density).unwrap_or(u64::MAX) }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.words.iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
    }

    #[inline]
    fn word(&self, hash: u64) -> usize {
        ((u128::from(hash.wrapping_sub(self.first)) * u128::from(self.density)) >> 64) as usize
    }

    /// Those of the items whose hashes it may contain.
    pub(super) fn candidates(&self, items: &[(u64, u32)]) -> Vec<(u64, u32)> {
        const AHEAD: usize = 16;
        let (mut kept, mut len) = (items.to_vec(), 0);
        for (index, item) in items.iter().enumerate() {
            if let Some(soon) = items.get(index + AHEAD) {
                prefetch_index::prefetch_index(&self.words, self.word(soon.0));
            }
            // Which they are cannot be predicted, so this takes no branch.
            kept[len] = *item;
            len += usize::from(self.may_contain(item.0));
        }
        kept.truncate(len);
        kept
    }

    #[inline]
    fn may_contain(&self, hash: u64) -> bool {
        self.words.get(self.word(hash)).is_some_and(|word| word & bits(hash) == bits(hash))
    }
}

#[inline]
fn bits(hash: u64) -> u64 {
    let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (0..5).fold(0, |bits, index| bits | 1 << (mixed >> (58 - 6 * index) & 63))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_hash_and_few_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for (len, range) in
            [(1, 0..=u64::MAX), (50, 7..=9), (20_000, 0..=u64::MAX), (20_000, 1 << 60..=1 << 61)]
        {
            let mut hashes: Vec<_> = (0..len).map(|_| random.u64(range.clone())).collect();
            hashes.sort_unstable();
            let mut bytes = Vec::new();
            Filter::of(&hashes).write(&mut bytes);
            let filter = Filter::read(&bytes, hashes[0], hashes[len - 1]);
            assert!(hashes.iter().all(|&hash| filter.may_contain(hash)));
            let others = (0..10_000).filter(|_| filter.may_contain(random.u64(range.clone()))).count();
            assert!(len < 100 || others < 200, "{others}");
        }
    }
}
