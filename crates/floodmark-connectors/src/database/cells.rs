//! Rows of values in the server's text.

use serde::{Deserialize, Serialize};

/// Marks the end of a NULL. A batch is cut long before its text has this many bytes.
const NULL: u32 = 1 << 31;

/// The values of a key. None is NULL.
pub(super) type Key = Vec<Vec<u8>>;

/// Rows of one width, in one buffer. Checkpoints hold these.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cells {
    width: usize,
    rows: usize,
    text: Vec<u8>,
    ends: Vec<u32>,
}

impl Cells {
    pub(super) fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.rows
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.text.len() + (self.ends.len() + self.rows) * 4
    }

    /// Leaves it empty, with room for as much again.
    pub(super) fn take(&mut self) -> Self {
        let (text, ends) = (Vec::with_capacity(self.text.len()), Vec::with_capacity(self.ends.len()));
        std::mem::replace(self, Self { width: self.width, rows: 0, text, ends })
    }

    #[inline]
    pub(super) fn push(&mut self, cell: Option<&[u8]>) {
        match cell {
            Some(text) => self.push_with(|out| out.extend_from_slice(text)),
            None => self.ends.push(self.text.len() as u32 | NULL),
        }
    }

    #[inline]
    pub(super) fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.text);
        self.ends.push(self.text.len() as u32);
        result
    }

    #[inline]
    pub(super) fn end_row(&mut self) {
        self.rows += 1;
        debug_assert_eq!(self.ends.len(), self.rows * self.width);
    }

    /// Adds as many of the cells as it is wide.
    pub(super) fn push_row<'a>(&mut self, cells: impl IntoIterator<Item = Option<&'a [u8]>>) {
        cells.into_iter().take(self.width).for_each(|cell| self.push(cell));
        self.end_row();
    }

    #[inline]
    pub(super) fn get(&self, row: usize, column: usize) -> Option<&[u8]> {
        let index = row * self.width + column;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] & !NULL);
        let end = self.ends[index];
        (end & NULL == 0).then(|| &self.text[start as usize..end as usize])
    }

    pub(super) fn row(&self, row: usize) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.width).map(move |column| self.get(row, column))
    }

    /// The cells of a row from the column `first` on.
    pub(super) fn key(&self, row: usize, first: usize) -> Key {
        self.row(row).skip(first).map(|cell| cell.unwrap_or_default().to_vec()).collect()
    }

    pub(super) fn select(&self, rows: &[usize], columns: &[usize]) -> Self {
        let mut selected = Self::new(columns.len());
        rows.iter().for_each(|&row| selected.push_row(columns.iter().map(|&column| self.get(row, column))));
        selected
    }
}
