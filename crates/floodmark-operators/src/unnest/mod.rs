//! UNNEST: each row once for each element of its array, map or multiset.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Int32Type;
use floodmark_base::{AnyBatch, Result, bail};
use floodmark_expr::{Evaluator, Expr, Rows, SessionContext, TypeKind, arrow_error};
use floodmark_runtime::{Lineage, PassOn, Transform, TransformOutput};

use crate::common::pieces::{Piece, RowSizes};
use crate::common::positions::numbered;

#[derive(Clone)]
pub struct Unnest {
    collection: Evaluator,
    ordinality: bool,
    keep_empty: bool,
    /// The columns of the input that are NULL in the results, since nothing reads them there.
    unread: Vec<usize>,
}

/// The elements of a column of collections.
struct Elements<'a> {
    offsets: &'a [i32],
    columns: Vec<ArrayRef>,
    /// An array of ROWs, of which Flink skips those that are NULL.
    rows: Option<&'a ArrayRef>,
    /// How often a multiset has each.
    counts: Option<&'a Int32Array>,
}

impl<'a> Elements<'a> {
    fn of(collections: &'a ArrayRef, kind: &TypeKind) -> Result<Self> {
        let (offsets, values, counts) = match (collections.as_list_opt::<i32>(), collections.as_map_opt()) {
            (Some(lists), _) => (lists.value_offsets(), lists.values(), None),
            (_, Some(sets)) if matches!(kind, TypeKind::Multiset(_)) => {
                (sets.value_offsets(), sets.keys(), sets.values().as_primitive_opt::<Int32Type>())
            }
            (_, Some(maps)) => {
                let columns = vec![maps.keys().clone(), maps.values().clone()];
                return Ok(Self { offsets: maps.value_offsets(), columns, rows: None, counts: None });
            }
            _ => bail!(Internal, "cannot unnest {kind}"),
        };
        Ok(match values.as_struct_opt() {
            Some(rows) => Self { offsets, columns: rows.columns().to_vec(), rows: Some(values), counts },
            None => Self { offsets, columns: vec![values.clone()], rows: None, counts },
        })
    }

    /// The indexes of one collection's elements.
    fn indexes(&self, row: usize) -> impl Iterator<Item = usize> {
        (self.offsets[row] as usize..self.offsets[row + 1] as usize)
            .filter(|&index| self.rows.is_none_or(|rows| rows.is_valid(index)))
            .flat_map(|index| {
                std::iter::repeat_n(
                    index,
                    self.counts.map_or(1, |counts| counts.value(index).max(0) as usize),
                )
            })
    }
}

/// For each result: its input row, and its element with that one's ordinal.
type Picks = Vec<(u32, Option<(u32, i32)>)>;

impl Unnest {
    pub fn new(
        collection: &Expr,
        ordinality: bool,
        keep_empty: bool,
        unread: &[usize],
        session: &SessionContext,
    ) -> Result<Self> {
        Ok(Self {
            collection: Evaluator::new(collection, session)?,
            ordinality,
            keep_empty,
            unread: unread.to_vec(),
        })
    }

    fn without_unread(&self, input: &Rows) -> Result<Rows> {
        let mut columns = input.columns().to_vec();
        for &column in &self.unread {
            columns[column] = new_null_array(columns[column].data_type(), input.len());
        }
        input.with_columns(columns)
    }

    fn emit(
        &self,
        input: &Rows,
        elements: &Elements<'_>,
        picks: &mut Picks,
        output: &mut TransformOutput,
    ) -> Result<()> {
        let sources: Vec<_> = picks.iter().map(|pick| pick.0).collect();
        let indexes: UInt32Array = picks.iter().map(|pick| Some(pick.1?.0)).collect();
        let ordinals = picks.iter().map(|pick| pick.1.map_or(0, |(_, ordinal)| ordinal as u32));
        let rows = numbered(input.take(&sources)?, ordinals);
        let mut columns = rows.columns().to_vec();
        for column in &elements.columns {
            columns.push(take(column, &indexes, None).map_err(arrow_error)?);
        }
        if self.ordinality {
            columns.push(Arc::new(picks.iter().map(|pick| Some(pick.1?.1)).collect::<Int32Array>()));
        }
        picks.clear();
        output.emit(0, rows.with_columns(columns)?, Lineage::Rows(sources));
        Ok(())
    }
}

impl Transform for Unnest {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        self.apply_in_parts(batch, output, &mut |_| Ok(()))
    }

    fn apply_in_parts(
        &mut self,
        batch: AnyBatch,
        output: &mut TransformOutput,
        pass_on: PassOn<'_, TransformOutput>,
    ) -> Result<()> {
        let input: Rows = batch.downcast()?;
        let collections = self.collection.evaluate(input.batch())?;
        let elements = Elements::of(&collections, &self.collection.data_type().kind)?;
        let input = self.without_unread(&input)?;
        let row_sizes = RowSizes::of(input.columns().iter().chain(input.records()));
        // Only a multiset repeats an element.
        let element_sizes = RowSizes::of(elements.columns.iter().filter(|_| elements.counts.is_some()));
        let (mut picks, mut piece) = (Picks::new(), Piece::default());
        for row in 0..input.len() {
            let row_bytes = row_sizes.get(row);
            let mut found =
                elements.indexes(row).take_while(|_| collections.is_valid(row)).zip(1..).peekable();
            let padding = (self.keep_empty && found.peek().is_none()).then_some(None);
            for element in found.map(Some).chain(padding) {
                if piece.end_if_full() {
                    self.emit(&input, &elements, &mut picks, output)?;
                    pass_on(output)?;
                }
                piece.add(row_bytes + element.map_or(0, |(index, _)| element_sizes.get(index)));
                picks.push((row as u32, element.map(|(index, ordinal)| (index as u32, ordinal))));
            }
        }
        self.emit(&input, &elements, &mut picks, output)
    }
}
