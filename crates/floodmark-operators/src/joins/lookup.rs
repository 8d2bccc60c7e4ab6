//! The lookup join: against a table that is read whole, or asked for the keys of each batch.
//!
//! The [table](super::lookup_table) is not in checkpoints. All workers share one copy, and a restored job reads it again.
//! If it can change, a retraction might find other partners than its row has, so the results are then
//! [remembered](super::lookup_results).

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int64Array, UInt32Array};
use arrow::compute::take;
use floodmark_base::{AnyBatch, Result, bail};
use floodmark_expr::{Rows, SessionContext, arrow_error};
use floodmark_planner::plan::{Join, JoinKind};
use floodmark_runtime::{Context, Graph, Lineage, PassOn, Stream, Transform, TransformOutput, TransformSpec};

use super::lookup_results::Tag;
use super::lookup_table::{IndexedRows, SharedTable, TableCopy};
use super::{compile_condition, strict_keys};
use crate::common::encoding::{EncodedRows, encode, encode_key};
use crate::common::failing;
use crate::common::failing::{Condition, Verdicts};
use crate::common::pieces::{Piece, RowSizes};
use crate::common::positions::numbered;
use crate::row_operator::rows_without_nulls;

/// Takes distinct keys without NULLs, and gives at least the right side's rows that have them.
pub type Query = Box<dyn FnMut(&Rows) -> Result<Rows>>;

/// Makes a graph, and gives the stream in it that has the right side's rows.
pub type TableGraph = Box<dyn Fn() -> Result<(Graph, Stream)> + Send + Sync>;

/// Makes what one worker uses.
pub type Open<T> = Box<dyn Fn(&Context) -> Result<T> + Send + Sync>;

/// Where the right side's rows come from.
pub enum Right {
    Whole {
        graph: TableGraph,
        reload_interval: Option<Duration>,
    },
    /// `keys` are the left columns that a query gets.
    Queried {
        keys: Vec<usize>,
        open: Open<Query>,
    },
}

enum Partners {
    Whole(TableCopy),
    Queried { keys: Vec<usize>, query: Query },
}

/// The transform over the left input. If it `is_tagged`, its results are for [`lookup_results`](super::lookup_results).
pub fn spec(join: &Join, right: Right, is_tagged: bool, session: &SessionContext) -> Result<TransformSpec> {
    if !matches!(join.kind, JoinKind::Inner | JoinKind::Left) {
        bail!(Unsupported, "a lookup join must be an inner or a left join");
    }
    let (condition, join) = (compile_condition(join, session)?, Arc::new(join.clone()));
    let open: Open<Partners> = match right {
        Right::Whole { graph, reload_interval } => {
            let table = Arc::new(SharedTable::new(graph, Arc::clone(&join), reload_interval));
            Box::new(move |context| table.copy(context).map(Partners::Whole))
        }
        Right::Queried { keys, open } => {
            Box::new(move |context| Ok(Partners::Queried { keys: keys.clone(), query: open(context)? }))
        }
    };
    Ok(TransformSpec::new(move |context| {
        Ok(Box::new(LookupJoin {
            partners: open(context)?,
            join: Arc::clone(&join),
            condition: condition.clone(),
            is_tagged,
        }))
    }))
}

struct LookupJoin {
    partners: Partners,
    join: Arc<Join>,
    condition: Option<Condition>,
    is_tagged: bool,
}

/// The last rows of a batch that have had a partner, and any result.
#[derive(Default)]
struct Progress {
    matched: Option<u32>,
    emitted: Option<u32>,
    /// How many results came before the last one, of the same row.
    earlier_results: u32,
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

    /// Emits the pairs that pass the condition, and clears them.
    fn emit(
        &self,
        input: &Rows,
        table: &IndexedRows,
        pairs: &mut Vec<Pair>,
        Progress { matched, emitted, earlier_results }: &mut Progress,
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
        let (mut rows, sources) = Self::join(input, table, pairs)?;
        let mut number = |&(row, _): &Pair| {
            *earlier_results = if emitted.replace(row) == Some(row) { *earlier_results + 1 } else { 0 };
            *earlier_results
        };
        if self.is_tagged {
            let left = encode(&rows.columns()[..input.columns().len()], rows.len());
            let tags = pairs.iter().zip(left.iter()).map(|(pair, left)| {
                Tag::new(left, number(pair) == 0, pair.1.is_some() || self.join.kind == JoinKind::Left).0
            });
            rows = rows
                .with_columns([rows.columns(), &[Arc::new(Int64Array::from_iter_values(tags))]].concat())?;
        } else if rows.positions().is_some() {
            rows = numbered(rows, pairs.iter().map(number));
        }
        pairs.clear();
        output.emit(0, rows, Lineage::Rows(sources));
        Ok(())
    }
}

impl LookupJoin {
    /// At least the partners of these rows.
    fn partners(&mut self, input: &Rows, join_keys: &EncodedRows) -> Result<Arc<IndexedRows>> {
        let (keys, query) = match &mut self.partners {
            Partners::Whole(table) => return table.rows_for(join_keys),
            Partners::Queried { keys, query } => (keys, query),
        };
        let (encoded, valid, mut seen) = (
            encode_key(input, keys),
            rows_without_nulls(input, keys),
            HashSet::<_, foldhash::fast::RandomState>::default(),
        );
        // What a retraction takes back is remembered.
        let is_wanted = |row: usize| {
            valid.as_ref().is_none_or(|valid| valid.is_valid(row)) && input.kind(row).is_addition()
        };
        let distinct: Vec<_> = (0..input.len() as u32)
            .filter(|&row| is_wanted(row as usize) && seen.insert(encoded.get(row as usize)))
            .collect();
        let mut rows = query(&Rows::new(input.select(keys), input.len())?.take(&distinct)?)?;
        if let Some(joinable) = rows_without_nulls(&rows, &strict_keys(&self.join, &self.join.right_keys)) {
            rows = rows.take(&Vec::from_iter(joinable.valid_indices().map(|row| row as u32)))?;
        }
        Ok(Arc::new(IndexedRows::new(rows, &self.join.right_keys)))
    }
}

impl Transform for LookupJoin {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        self.apply_in_parts(batch, output, &mut |_| Ok(()))
    }

    fn table_bytes(&self) -> (u64, u64) {
        if let Partners::Whole(table) = &self.partners { table.size_bytes() } else { (0, 0) }
    }

    fn apply_in_parts(
        &mut self,
        batch: AnyBatch,
        output: &mut TransformOutput,
        pass_on: PassOn<'_, TransformOutput>,
    ) -> Result<()> {
        let input: Rows = batch.downcast()?;
        let sizes = RowSizes::of(input.columns().iter().chain(input.records()));
        let (mut pairs, mut piece, mut progress) =
            (Vec::with_capacity(input.len()), Piece::default(), Progress::default());
        let keys = encode_key(&input, &self.join.left_keys);
        let (table, keeps_unmatched) =
            (self.partners(&input, &keys)?, self.is_tagged || self.join.kind == JoinKind::Left);
        for (row, key) in (0..).zip(keys.iter()) {
            let partners = table.rows_of(key);
            // A row with one partner adds nothing to what the input takes.
            let row_bytes = if partners.len() > 1 { sizes.get(row as usize) } else { 0 };
            for &partner in partners {
                if piece.end_if_full() {
                    self.emit(&input, &table, &mut pairs, &mut progress, output)?;
                    pass_on(output)?;
                }
                piece.add(row_bytes + table.row_bytes(partner));
                pairs.push((row, Some(partner)));
            }
            if keeps_unmatched && (partners.is_empty() || self.condition.is_some()) {
                pairs.push((row, None));
            }
        }
        self.emit(&input, &table, &mut pairs, &mut progress, output)
    }
}
