//! The position of a row, as bytes that compare in the order of the time contract.
//!
//! A row from a source or from behind the sequencer has the position that the runtime gives it. An operator that
//! does not wait states the positions of its results itself, in a way that does not depend on when its rows came:
//!
//! | Result | Its position |
//! |---|---|
//! | A row that is kept or ranked | Its own |
//! | A pair of a join | The later row's, and then the earlier row's |
//! | A group | Its last row's, or its first row's for `DISTINCT` |
//! | One of several rows that a row has become | That row's, and then its [number](numbered) |
//! | A retraction | That of the row which it takes back |
//!
//! An empty position says that the order of arrival decides: such a row comes after all that are kept, and once it
//! is kept, before all that come. That serves inputs without an order, and state from a run that kept no positions.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder};
use floodmark_base::{AnyBatch, Result};
use floodmark_expr::Rows;
use floodmark_runtime::{Lineage, Output, Transform, TransformOutput};
use floodmark_time::EpochMillis;
use smallvec::SmallVec;

use crate::common::encoding::EncodedRows;

/// A position that is kept. One of a source's record needs no allocation.
pub(crate) type Position = SmallVec<[u8; 32]>;

/// A position is cut off here, so that its length fits two bytes. Only a timer's, which holds a key, gets that long.
const MAX_BYTES: usize = u16::MAX as usize;

/// Whether a row at `position` comes before one that is kept at `kept`.
#[inline]
pub(crate) fn precedes(position: &[u8], kept: &[u8]) -> bool {
    !position.is_empty() && position < kept
}

/// Starts a kept row that has a position. No encoded row starts with it, so a row without one is kept as it is.
const HAS_POSITION: u8 = 0xFD;

/// The bytes to keep of a row at a position.
#[inline]
pub(crate) fn attach<'a>(position: &[u8], row: &'a [u8]) -> Cow<'a, [u8]> {
    if position.is_empty() {
        return Cow::Borrowed(row);
    }
    Cow::Owned([&[HAS_POSITION][..], &(position.len() as u16).to_be_bytes(), position, row].concat())
}

/// The position of a kept row, and the row itself.
#[inline]
pub(crate) fn detach(kept: &[u8]) -> (&[u8], &[u8]) {
    match kept {
        [HAS_POSITION, high, low, rest @ ..] => {
            rest.split_at_checked(u16::from_be_bytes([*high, *low]).into()).unwrap_or((&[], kept))
        }
        _ => (&[], kept),
    }
}

/// The position of each row of an operator's input, in a call that began at `watermark`.
pub(crate) fn of_input(
    rows: &Rows,
    input: usize,
    watermark: EpochMillis,
    output: &Output,
) -> Option<EncodedRows> {
    if !output.has_positions() {
        return None;
    }
    let (stated, mut positions) = (rows.positions().map(AsArray::as_binary::<i32>), EncodedRows::default());
    for (row, given) in output.positions(input, watermark).enumerate() {
        positions.push_with(|bytes| {
            let start = bytes.len();
            match stated.filter(|stated| stated.is_valid(row)) {
                Some(stated) => bytes.extend_from_slice(stated.value(row)),
                None => given.write(bytes),
            }
            bytes.truncate(start + MAX_BYTES);
        });
    }
    Some(positions)
}

/// Tells apart the rows that one row has become, by a number after their stated positions. Without it they would tie, and
/// go by their arrival once an exchange has parted them. The runtime does the same for the positions that it gives.
pub(crate) fn numbered(rows: Rows, numbers: impl IntoIterator<Item = u32>) -> Rows {
    let Some(stated) = rows.positions().map(AsArray::as_binary::<i32>) else { return rows };
    let mut positions = BinaryBuilder::with_capacity(rows.len(), stated.values().len() + 4 * rows.len());
    for (position, number) in stated.iter().zip(numbers) {
        positions.append_option(position.map(|position| match position {
            [] => Position::new(),
            _ => position.iter().copied().chain(number.to_be_bytes()).collect(),
        }));
    }
    rows.with_positions(Some(Arc::new(positions.finish())))
}

/// A transform that [numbers](numbered) the rows of one input of a union, whose other inputs may have the same rows.
#[derive(Clone)]
pub struct UnionInput(pub u32);

impl Transform for UnionInput {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        output.emit(0, numbered(batch.downcast()?, std::iter::repeat(self.0)), Lineage::Same);
        Ok(())
    }
}

/// The positions of a batch of results that is being made. It costs nothing while they are all empty.
#[derive(Default)]
pub(crate) struct Stated(EncodedRows);

impl Stated {
    /// The `result`-th row has the position that is made of these parts.
    #[inline]
    pub(crate) fn set(&mut self, result: usize, [first, second]: [&[u8]; 2]) {
        if !first.is_empty() {
            self.fill(result);
            self.0.push_with(|bytes| {
                bytes.extend_from_slice(first);
                bytes.extend_from_slice(second);
            });
        }
    }

    fn fill(&mut self, len: usize) {
        (self.0.len()..len).for_each(|_| self.0.push(&[]));
    }

    /// The positions of `len` results, if any has one.
    pub(crate) fn finish(&mut self, len: usize) -> Result<Option<ArrayRef>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        self.fill(len);
        std::mem::take(&mut self.0).into_array().map(Some)
    }
}

/// Whether any later operator needs the positions of an operator's results. The answer is final once the job is built.
#[derive(Clone, Default)]
pub struct Demand(Arc<AtomicBool>);

impl Demand {
    pub(crate) fn exists(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Makes it exist, and returns whether that is new.
    pub fn raise(&self) -> bool {
        !self.0.swap(true, Ordering::Relaxed)
    }
}
