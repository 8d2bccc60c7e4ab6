//! The lookup join: against a bounded table, which is read whole when the job starts.
//!
//! The [table](super::lookup_table) is not in checkpoints. All workers share one copy, and a restored job reads it again.

use std::sync::OnceLock;

use arrow::array::UInt32Array;
use arrow::compute::take;
use floodmark_base::{AnyBatch, Error, Result, bail};
use floodmark_expr::{Rows, SessionContext, arrow_error};
use floodmark_planner::plan::{Join, JoinKind};
use floodmark_runtime::{Graph, Lineage, PassOn, Stream, Transform, TransformOutput, TransformSpec};
use parking_lot::Mutex;

use super::compile_condition;
use super::lookup_table::{IndexedRows, LookupTable};
use crate::common::encoding::encode_key;
use crate::common::failing;
use crate::common::failing::{Condition, Verdicts};
use crate::common::pieces::{Piece, RowSizes};

/// The transform over the left input. When it starts, it runs `graph` to get the `right` rows.
pub fn spec(join: &Join, graph: Graph, right: Stream, session: &SessionContext) -> Result<TransformSpec> {
    if !matches!(join.kind, JoinKind::Inner | JoinKind::Left) {
        bail!(Unsupported, "a lookup join must be an inner or a left join");
    }
    let condition = compile_condition(join, session)?;
    let (graph, table, owned) = (Mutex::new(graph), OnceLock::new(), join.clone());
    Ok(TransformSpec::new(move |context| {
        let mut is_first = false;
        let table = table.get_or_init(|| {
            is_first = true;
            LookupTable::read(std::mem::take(&mut graph.lock()), right, &owned, context)
        });
        let table = table.as_ref().map_err(|error| Error::new(error.kind(), error.to_string()))?.clone();
        let (keys, keeps_unmatched) = (owned.left_keys.clone(), owned.kind == JoinKind::Left);
        Ok(Box::new(LookupJoin {
            table,
            reports_size: is_first,
            keys,
            condition: condition.clone(),
            keeps_unmatched,
        }))
    }))
}

struct LookupJoin {
    table: LookupTable,
    /// One worker does for all.
    reports_size: bool,
    keys: Vec<usize>,
    condition: Option<Condition>,
    keeps_unmatched: bool,
}

/// A row of the input and its partner in the table. A pair without one is a result if the row has no other.
type Pair = (u32, Option<u32>);

impl LookupJoin {
    fn join(input: &Rows, table: &IndexedRows, pairs: &[Pair]) -> Result<(Rows, Vec<u32>)> {
        let sources: Vec<_> = pairs.iter().map(|pair| pair.0).collect();
        let is_whole_input = sources.iter().copied().eq(0..input.len() as u32);
        let left = if is_whole_input { input.clone() } else { input.take(&sources)? };
        let partners: UInt32Array = pairs.iter().map(|pair| pair.1).collect();
        let mut columns = left.columns().to_vec();
        for column in table.rows.columns() {
            columns.push(take(column, &partners, None).map_err(arrow_error)?);
        }
        Ok((left.with_columns(columns)?, sources))
    }

    /// Emits the pairs that pass the condition, and clears them. `matched` is the last row that has had a result.
    fn emit(
        &self,
        input: &Rows,
        table: &IndexedRows,
        pairs: &mut Vec<Pair>,
        matched: &mut Option<u32>,
        output: &mut TransformOutput,
    ) -> Result<()> {
        if let Some(condition) = &self.condition {
            let whole: Vec<_> = pairs.iter().copied().filter(|pair| pair.1.is_some()).collect();
            let Verdicts { matches, failing } = condition.judge(&Self::join(input, table, &whole)?.0)?;
            if let Some((notes, failed)) = failing {
                let sources = failed.into_iter().map(|pair| whole[pair as usize].0);
                output.emit(failing::PORT, notes, Lineage::Rows(sources.collect()));
            }
            let mut verdicts = matches.values().iter();
            pairs.retain(|&(row, partner)| {
                let is_result =
                    if partner.is_some() { verdicts.next() == Some(true) } else { *matched != Some(row) };
                if is_result {
                    *matched = Some(row);
                }
                is_result
            });
        }
        let (rows, sources) = Self::join(input, table, pairs)?;
        pairs.clear();
        output.emit(0, rows, Lineage::Rows(sources));
        Ok(())
    }
}

impl Transform for LookupJoin {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        self.apply_in_parts(batch, output, &mut |_| Ok(()))
    }

    fn table_bytes(&self) -> (u64, u64) {
        if self.reports_size { self.table.size_bytes() } else { (0, 0) }
    }

    fn apply_in_parts(
        &mut self,
        batch: AnyBatch,
        output: &mut TransformOutput,
        pass_on: PassOn<'_, TransformOutput>,
    ) -> Result<()> {
        let input: Rows = batch.downcast()?;
        let sizes = RowSizes::of(input.columns().iter().chain(input.records()));
        let (mut pairs, mut piece, mut matched) = (Vec::with_capacity(input.len()), Piece::default(), None);
        let keys = encode_key(&input, &self.keys);
        let table = self.table.rows_for(&keys)?;
        for (row, key) in (0..).zip(keys.iter()) {
            let partners = table.rows_of(key);
            // A row with one partner adds nothing to what the input takes.
            let row_bytes = if partners.len() > 1 { sizes.get(row as usize) } else { 0 };
            for &partner in partners {
                if piece.end_if_full() {
                    self.emit(&input, &table, &mut pairs, &mut matched, output)?;
                    pass_on(output)?;
                }
                piece.add(row_bytes + table.row_bytes(partner));
                pairs.push((row, Some(partner)));
            }
            if self.keeps_unmatched && (partners.is_empty() || self.condition.is_some()) {
                pairs.push((row, None));
            }
        }
        self.emit(&input, &table, &mut pairs, &mut matched, output)
    }
}
