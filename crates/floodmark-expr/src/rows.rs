//! The batch that SQL operators pass to each other.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::{FilterBuilder, concat, interleave, take};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use floodmark_base::{Batch, Result, bail};
use serde::{Deserialize, Serialize};

use crate::arrow_error;

/// What a row does to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RowKind {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

impl RowKind {
    /// Whether it adds a row rather than takes one back.
    pub fn is_addition(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }

    /// `+I`, `-U`, `+U` or `-D`.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Insert => "+I",
            Self::UpdateBefore => "-U",
            Self::UpdateAfter => "+U",
            Self::Delete => "-D",
        }
    }
}

/// Columns of equal length, with a kind for each row. The plan, not the batch, names the columns.
#[derive(Debug, Clone)]
pub struct Rows {
    batch: RecordBatch,
    /// `None` if every row is an insert.
    kinds: Option<Arc<[RowKind]>>,
    /// The source record behind each row, while anyone wants to know what dropped rows held.
    records: Option<ArrayRef>,
    /// Each row's position, where an operator has had to state it.
    positions: Option<ArrayRef>,
}

impl Batch for Rows {
    fn num_rows(&self) -> usize {
        self.len()
    }

    fn size_bytes(&self) -> usize {
        let columns = self.columns().iter().chain(&self.records).chain(&self.positions);
        columns.map(|column| column.get_buffer_memory_size()).sum()
    }

    fn rows_in(&self, rows: std::ops::Range<usize>) -> Self {
        self.slice(rows.start, rows.len())
    }
}

impl Rows {
    /// `len` inserts. There need not be any columns.
    pub fn new(columns: Vec<ArrayRef>, len: usize) -> Result<Self> {
        let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(schema, columns, &options).map_err(arrow_error)?;
        Ok(Self { batch, kinds: None, records: None, positions: None })
    }

    /// Gives each row a kind.
    #[must_use]
    pub fn with_kinds(mut self, kinds: Vec<RowKind>) -> Self {
        assert_eq!(kinds.len(), self.len(), "each row has one kind");
        self.kinds = kinds.iter().any(|&kind| kind != RowKind::Insert).then(|| kinds.into());
        self
    }

    /// The same rows, of the same kinds, with other columns.
    pub fn with_columns(&self, columns: Vec<ArrayRef>) -> Result<Self> {
        Ok(Self {
            kinds: self.kinds.clone(),
            records: self.records.clone(),
            positions: self.positions.clone(),
            ..Self::new(columns, self.len())?
        })
    }

    #[must_use]
    pub fn with_records(self, records: Option<ArrayRef>) -> Self {
        Self { records, ..self }
    }

    pub fn records(&self) -> Option<&ArrayRef> {
        self.records.as_ref()
    }

    #[must_use]
    pub fn with_positions(self, positions: Option<ArrayRef>) -> Self {
        Self { positions, ..self }
    }

    pub fn positions(&self) -> Option<&ArrayRef> {
        self.positions.as_ref()
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The columns, as an `Evaluator` takes them.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    pub fn columns(&self) -> &[ArrayRef] {
        self.batch.columns()
    }

    pub fn column(&self, index: usize) -> &ArrayRef {
        self.batch.column(index)
    }

    /// The columns with these indexes.
    pub fn select(&self, indexes: &[usize]) -> Vec<ArrayRef> {
        indexes.iter().map(|&index| self.column(index).clone()).collect()
    }

    /// The kind of each row, or `None` if all are inserts.
    pub fn kinds(&self) -> Option<&[RowKind]> {
        self.kinds.as_deref()
    }

    #[inline]
    pub fn kind(&self, row: usize) -> RowKind {
        self.kinds.as_ref().map_or(RowKind::Insert, |kinds| kinds[row])
    }

    /// The rows with these indexes, in this order.
    pub fn take(&self, indexes: &[u32]) -> Result<Self> {
        let array = UInt32Array::from(indexes.to_vec());
        let kinds = self.kinds().map(|kinds| indexes.iter().map(|&row| kinds[row as usize]).collect());
        Self::combine(&[self], indexes.len(), kinds, |columns| take(columns[0], &array, None))
    }

    /// The rows where `keep`, which has no NULLs, is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let kinds = self.kinds().map(|kinds| keep.values().set_indices().map(|row| kinds[row]).collect());
        let predicate = FilterBuilder::new(keep).optimize().build();
        Self::combine(&[self], predicate.count(), kinds, |columns| predicate.filter(columns[0]))
    }

    /// `len` rows from `offset` on. It shares the columns' memory.
    #[must_use]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            batch: self.batch.slice(offset, len),
            kinds: self.kinds().map(|kinds| kinds[offset..offset + len].into()),
            records: self.records().map(|records| records.slice(offset, len)),
            positions: self.positions().map(|positions| positions.slice(offset, len)),
        }
    }

    /// The rows of one or more batches of the same stream.
    pub fn concat(parts: &[&Self]) -> Result<Self> {
        let kinds = || parts.iter().flat_map(|part| (0..part.len()).map(|row| part.kind(row))).collect();
        let kinds = parts.iter().any(|part| part.kinds.is_some()).then(kinds);
        Self::combine(parts, parts.iter().map(|part| part.len()).sum(), kinds, concat)
    }

    /// The rows that `picks` names, each by its batch and its index there.
    pub fn interleave(parts: &[&Self], picks: &[(usize, usize)]) -> Result<Self> {
        let kinds = || picks.iter().map(|&(part, row)| parts[part].kind(row)).collect();
        let kinds = parts.iter().any(|part| part.kinds.is_some()).then(kinds);
        Self::combine(parts, picks.len(), kinds, |columns| interleave(columns, picks))
    }

    /// Makes each column, the records and the positions from those of all the parts.
    fn combine(
        parts: &[&Self],
        len: usize,
        kinds: Option<Arc<[RowKind]>>,
        kernel: impl Fn(&[&dyn Array]) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Self> {
        let Some(first) = parts.first() else { bail!(Internal, "there are no batches to join") };
        let column =
            |index| kernel(&parts.iter().map(|part| part.column(index).as_ref()).collect::<Vec<_>>());
        let columns =
            (0..first.columns().len()).map(column).collect::<Result<_, _>>().map_err(arrow_error)?;
        let optional = |of_part: fn(&Self) -> Option<&ArrayRef>| {
            let Some(some) = parts.iter().find_map(|part| of_part(part)) else { return Ok(None) };
            let or_nulls = |part: &&Self| {
                of_part(part).cloned().unwrap_or_else(|| new_null_array(some.data_type(), part.len()))
            };
            let arrays: Vec<_> = parts.iter().map(or_nulls).collect();
            kernel(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map(Some).map_err(arrow_error)
        };
        let (records, positions) = (optional(Self::records)?, optional(Self::positions)?);
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(first.batch.schema(), columns, &options);
        Ok(Self { batch: batch.map_err(arrow_error)?, kinds, records, positions })
    }
}
