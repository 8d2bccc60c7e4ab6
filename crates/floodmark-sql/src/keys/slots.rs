//! The numbers that stand for keys and groups.

/// Hands out the numbers from 0 up, and hands out again those that were given back.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    first: u32,
    next: u32,
    free: Vec<u32>,
}

impl Slots {
    /// Keeps back the numbers below `first`.
    pub(crate) fn starting_at(first: u32) -> Self {
        Self { first, next: first, free: Vec::new() }
    }

    #[inline]
    pub(crate) fn acquire(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        })
    }

    /// The slot that is handed out next.
    #[inline]
    pub(crate) fn peek(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.next)
    }

    #[inline]
    pub(crate) fn release(&mut self, slot: u32) {
        self.free.push(slot);
    }

    /// All that were handed out are below this.
    pub(crate) fn end(&self) -> usize {
        self.next as usize
    }

    /// How many are in use.
    pub(crate) fn len(&self) -> usize {
        (self.next - self.first) as usize - self.free.len()
    }
}
