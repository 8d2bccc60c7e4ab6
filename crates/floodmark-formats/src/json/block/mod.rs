//! Decodes many lines of JSON at once.
//!
//! Within one record, each value's place is known only when the one before has been scanned, so a
//! processor mostly waits. Here each pass reads one member of every record in the block: the steps
//! do not depend on each other, and mostly do the same thing ([`objects`]). The values that were found are then
//! converted a column at a time ([`columns`]). A line that is anything but one sound object is left to the
//! general decoder.

mod columns;
mod objects;
mod values;

use std::ops::Range;

use objects::{Cursor, Objects};

use crate::columnar::convert::Conversion;
use crate::columnar::{Column, read_columns};
use crate::json::Scanner;
use crate::simd::{BLOCK_BYTES, Lanes, block_marks};

/// So few stay in the first-level cache.
const MAX_LINES: usize = u64::BITS as usize;

/// Consecutive lines, and where their values are.
#[derive(Default)]
pub(crate) struct JsonBlock {
    /// Where each line starts, and where one more would.
    starts: Vec<u32>,
    lines: usize,
    /// A bit for each line.
    sound_lines: u64,
    records: Objects,
    /// The first line that has not been handed out.
    next: usize,
}

impl JsonBlock {
    /// Adds rows for the lines from `at` on, as far as they are sound. Gives where they start, and end.
    #[inline(always)]
    pub(crate) fn read<L: Lanes>(
        &mut self,
        scanner: &Scanner<'_, L>,
        at: usize,
        record: &mut Column<'_>,
        conversion: &mut Conversion<'_>,
    ) -> &[u32] {
        while self.next < self.lines && (self.starts[self.next] as usize) < at {
            self.next += 1;
        }
        if self.next == self.lines {
            self.find_lines(scanner, at);
            self.find_values(scanner, record);
        }
        let first = self.next;
        let sound = (self.sound_lines >> first).trailing_ones() as usize;
        if sound == 0 || self.starts[first] as usize != at {
            return &[];
        }
        let lines = read_columns(record, first..first + sound, |index, column, lines: Range<usize>| {
            columns::convert(scanner, &self.records, index, lines, column, conversion)
        });
        self.next = lines.end;
        &self.starts[lines.start..=lines.end]
    }

    #[inline(always)]
    fn find_lines<L: Lanes>(&mut self, scanner: &Scanner<'_, L>, mut at: usize) {
        self.starts.resize(MAX_LINES + BLOCK_BYTES + 1, 0);
        let (starts, mut count) = (&mut self.starts[..MAX_LINES + BLOCK_BYTES + 1], 0);
        starts[0] = at as u32;
        for block in scanner.text[at..].as_chunks().0 {
            if count >= MAX_LINES {
                break;
            }
            let mut breaks = block_marks!(block, |window| scanner.lanes.mark_equal(window, b'\n'));
            // The first write is made even if there is no break, which spares a branch.
            loop {
                starts[count + 1] = at as u32 + breaks.trailing_zeros() + 1;
                count += usize::from(breaks != 0);
                breaks &= breaks.wrapping_sub(1);
                if breaks == 0 {
                    break;
                }
            }
            at += BLOCK_BYTES;
        }
        (self.lines, self.sound_lines, self.next) = (count.min(MAX_LINES), 0, 0);
    }

    #[inline(always)]
    fn find_values<L: Lanes>(&mut self, scanner: &Scanner<'_, L>, record: &mut Column<'_>) {
        self.records.clear(record.spec);
        let lines = self.starts.iter().zip(0..self.lines as u32).map(|(at, line)| Cursor { line, at: *at });
        self.records.cursors.extend(lines);
        self.records.scan(scanner, record, 1);
        for Cursor { line, at } in self.records.ended.drain(..) {
            let is_sound =
                scanner.byte(at as usize) == b'\n' || scanner.byte(scanner.skip_space(at as usize)) == b'\n';
            self.sound_lines |= u64::from(is_sound) << line;
        }
    }
}
