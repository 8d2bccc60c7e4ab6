//! Lines up text in columns.

use unicode_width::UnicodeWidthStr;

const GAP: &str = "  ";
/// A longer cell pushes the rest of its own line aside, instead of widening every line.
const MAX_COLUMN_WIDTH: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// The titles and widths of a table's columns. Cells must be free of control characters.
#[derive(Clone)]
pub struct Grid {
    titles: Vec<String>,
    aligns: Vec<Align>,
    widths: Vec<usize>,
}

impl Grid {
    pub fn new<T: ToString>(columns: impl IntoIterator<Item = (T, Align)>) -> Self {
        let (titles, aligns): (Vec<_>, _) =
            columns.into_iter().map(|(title, align)| (title.to_string(), align)).unzip();
        Self { widths: titles.iter().map(|title| title.width()).collect(), titles, aligns }
    }

    /// Widens the columns to hold these cells.
    pub fn fit(&mut self, cells: &[String]) {
        for (width, cell) in self.widths.iter_mut().zip(cells) {
            *width = cell.width().min(MAX_COLUMN_WIDTH).max(*width);
        }
    }

    pub fn write_header(&self, out: &mut String) {
        self.write_row(&self.titles, out);
        self.write_row(&self.widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>(), out);
    }

    pub fn write_row(&self, cells: &[String], out: &mut String) {
        for (index, cell) in cells.iter().enumerate() {
            let padding = std::iter::repeat_n(' ', self.widths[index].saturating_sub(cell.width()));
            out.push_str(if index > 0 { GAP } else { "" });
            if self.aligns[index] == Align::Right {
                out.extend(padding);
                out.push_str(cell);
            } else {
                out.push_str(cell);
                out.extend(padding.filter(|_| index + 1 < cells.len()));
            }
        }
        out.push('\n');
    }

    /// The whole table.
    pub fn render(mut self, rows: &[Vec<String>]) -> String {
        rows.iter().for_each(|cells| self.fit(cells));
        let mut out = String::new();
        self.write_header(&mut out);
        rows.iter().for_each(|cells| self.write_row(cells, &mut out));
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_take_two_columns() {
        let grid = Grid::new([("city", Align::Left), ("n", Align::Right)]);
        let rows = [["東京都", "7"], ["Rome", "12"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(grid.render(&rows), "city     n\n──────  ──\n東京都   7\nRome    12\n");
    }
}
