//! A set of slots, at one bit each, so that noting a change costs no miss of the cache.

#[derive(Default)]
pub struct SlotSet(Vec<u64>);

const WORD_BITS: u32 = u64::BITS;

impl SlotSet {
    #[inline]
    pub fn insert(&mut self, slot: u32) {
        match self.0.get_mut((slot / WORD_BITS) as usize) {
            Some(word) => *word |= 1 << (slot % WORD_BITS),
            None => self.insert_beyond(slot),
        }
    }

    #[cold]
    fn insert_beyond(&mut self, slot: u32) {
        self.0.resize((slot / WORD_BITS) as usize, 0);
        self.0.push(1 << (slot % WORD_BITS));
    }

    /// Tells whether it was there.
    #[inline]
    pub fn remove(&mut self, slot: u32) -> bool {
        let was_there = self.contains(slot);
        if let Some(word) = self.0.get_mut((slot / WORD_BITS) as usize) {
            *word &= !(1 << (slot % WORD_BITS));
        }
        was_there
    }

    #[inline]
    pub fn contains(&self, slot: u32) -> bool {
        self.0.get((slot / WORD_BITS) as usize).is_some_and(|word| word >> (slot % WORD_BITS) & 1 != 0)
    }

    /// Whether it has ever had a slot.
    #[inline]
    pub fn is_used(&self) -> bool {
        !self.0.is_empty()
    }

    /// It looks at every word.
    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The first slot from this one on, or else the first of all.
    #[inline]
    pub(super) fn next_around(&self, slot: u32) -> Option<u32> {
        let first = (slot / WORD_BITS) as usize;
        let later = self.0.get(first).map_or(0, |word| word >> (slot % WORD_BITS));
        if later != 0 {
            return Some(slot + later.trailing_zeros());
        }
        let word = (first + 1..self.0.len())
            .chain(0..self.0.len().min(first + 1))
            .find(|&word| self.0[word] != 0)?;
        Some(word as u32 * WORD_BITS + self.0[word].trailing_zeros())
    }
}
