//! Projections, filters and the copies that grouping sets need.

mod repeats;

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use arrow::compute::concat;
use floodmark_base::{AnyBatch, Error, Result};
use floodmark_expr::{DataType, Evaluator, Expr, Rows, SessionContext, arrow_error};
use floodmark_runtime::{Lineage, Transform, TransformOutput, TransformSpec};
use floodmark_time::MIN_WATERMARK;

use self::repeats::{place, take_out};
use crate::common::failing;
use crate::common::failing::{Site, Sorted};
use crate::common::positions::numbered;
use crate::common::transform::cloned;
use crate::common::window_clock::timestamps;

const CURRENT_WATERMARK: &str = "CURRENT_WATERMARK";

/// Computes columns from other columns.
#[derive(Clone)]
pub struct Projection(Vec<Source>);

#[derive(Clone)]
enum Source {
    Column(usize),
    Computed(Evaluator),
    /// It is NULL for the rows that it fails on.
    Tried(Evaluator),
}

impl Projection {
    pub fn new(expressions: &[Expr], session: &SessionContext) -> Result<Self> {
        let source = |expr: &Expr| match expr.as_column() {
            Some(index) => Ok(Source::Column(index)),
            None => Evaluator::new(expr, session).map(Source::Computed),
        };
        expressions.iter().map(source).collect::<Result<_>>().map(Self)
    }

    /// Makes the columns from `first` on give NULL where they would fail.
    pub fn tolerating_from(mut self, first: usize) -> Self {
        for source in &mut self.0[first..] {
            if let Source::Computed(evaluator) = source {
                *source = Source::Tried(evaluator.clone());
            }
        }
        self
    }

    pub(crate) fn apply(&self, rows: &Rows) -> Result<Rows> {
        let column = |source: &Source| match source {
            Source::Column(index) => Ok(rows.column(*index).clone()),
            Source::Computed(evaluator) => evaluator.evaluate(rows.batch()),
            Source::Tried(evaluator) => evaluate_or_null(evaluator, rows),
        };
        rows.with_columns(self.0.iter().map(column).collect::<Result<_>>()?)
    }

    /// The rows with its columns after their own.
    fn append_to(&self, rows: Rows) -> Result<Rows> {
        if self.0.is_empty() {
            return Ok(rows);
        }
        rows.with_columns([rows.columns(), self.apply(&rows)?.columns()].concat())
    }
}

/// Halves a batch that fails, down to the rows that cause it.
fn evaluate_or_null(evaluator: &Evaluator, rows: &Rows) -> Result<ArrayRef> {
    match evaluator.evaluate(rows.batch()) {
        Ok(values) => Ok(values),
        Err(_) if rows.len() <= 1 => Ok(new_null_array(&evaluator.data_type().to_arrow(), rows.len())),
        Err(_) => {
            let half = rows.len() / 2;
            let first = evaluate_or_null(evaluator, &rows.slice(0, half))?;
            let second = evaluate_or_null(evaluator, &rows.slice(half, rows.len() - half))?;
            concat(&[&first, &second]).map_err(arrow_error)
        }
    }
}

/// Gives each row that passes the filter once per projection.
#[derive(Clone)]
struct Calc {
    /// The types of the CURRENT_WATERMARK calls, which become columns after those of the input.
    watermark_types: Vec<DataType>,
    /// The calls that the filter has and that come again, which become columns after those.
    repeated_in_filter: Projection,
    /// The filter, and the columns and fields that are still needed after it.
    filter: Option<(Evaluator, Projection)>,
    /// The calls that come more than once in the projections, which become further columns.
    repeated: Projection,
    projections: Vec<Projection>,
    /// `None` if a row that fails ends the job.
    site: Option<Site>,
}

/// A transform over rows of `input_width` columns.
pub fn spec(
    input_width: usize,
    filter: Option<&Expr>,
    projections: &[Vec<Expr>],
    session: &SessionContext,
) -> Result<TransformSpec> {
    holding_spec(input_width, filter, projections, None, session)
}

/// The same, which [holds back](failing) the rows that fail if it has a `site`.
pub fn holding_spec(
    input_width: usize,
    filter: Option<&Expr>,
    projections: &[Vec<Expr>],
    site: Option<Site>,
    session: &SessionContext,
) -> Result<TransformSpec> {
    let mut watermark_types = Vec::new();
    let mut resolve = |expr: &Expr| {
        expr.replace(&mut |part| {
            part.as_call().filter(|(name, _)| *name == CURRENT_WATERMARK)?;
            watermark_types.push(part.data_type.clone());
            Some(Expr::column(input_width + watermark_types.len() - 1, part.data_type.clone()))
        })
    };
    let mut projections: Vec<Vec<_>> =
        projections.iter().map(|all| all.iter().map(&mut resolve).collect()).collect();
    let mut filter = filter.map(resolve);
    let mut width = input_width + watermark_types.len();
    let is_filtered = filter.is_some();
    let mut all: Vec<_> = filter.iter_mut().chain(projections.iter_mut().flatten()).collect();
    let repeated_in_filter = take_out(&mut all, usize::from(is_filtered), width);
    let filter = filter.map(|condition| {
        let mut needed = Vec::new();
        for expr in projections.iter_mut().flatten() {
            *expr = expr.replace(&mut |part| is_stored(part).then(|| place(&mut needed, 0, part)));
        }
        width = needed.len();
        Ok::<_, Error>((Evaluator::new(&condition, session)?, Projection::new(&needed, session)?))
    });
    let mut all: Vec<_> = projections.iter_mut().flatten().collect();
    let count = all.len();
    let repeated = take_out(&mut all, count, width);
    let reads_watermarks = !watermark_types.is_empty();
    let calc = Calc {
        watermark_types,
        repeated_in_filter: Projection::new(&repeated_in_filter, session)?,
        filter: filter.transpose()?,
        repeated: Projection::new(&repeated, session)?,
        projections: projections.iter().map(|all| Projection::new(all, session)).collect::<Result<_>>()?,
        site,
    };
    let spec = cloned(calc);
    Ok(if reads_watermarks { spec.reading_watermarks() } else { spec })
}

/// Whether it is a column or a field of one, which costs nothing to take, and spares filtering the rest of the ROW.
fn is_stored(expr: &Expr) -> bool {
    expr.as_column().is_some() || expr.as_field().is_some_and(|(row, _)| is_stored(row))
}

impl Calc {
    fn with_watermarks(&self, rows: &Rows, output: &TransformOutput) -> Result<Rows> {
        let each_row = |(run, watermark): (std::ops::Range<usize>, i64)| {
            run.map(move |_| Some(watermark).filter(|&watermark| watermark != MIN_WATERMARK))
        };
        let watermarks: Int64Array = output.watermarks().flat_map(each_row).collect::<Vec<_>>().into();
        let added = self.watermark_types.iter().map(|data_type| timestamps(watermarks.clone(), data_type));
        rows.with_columns(
            rows.columns().iter().cloned().map(Ok).chain(added).collect::<Result<Vec<ArrayRef>>>()?,
        )
    }
}

/// The results of each projection, and the input rows that they come from unless that is all.
type Computed = (Vec<Rows>, Option<Vec<u32>>);

impl Calc {
    fn compute(&self, rows: &Rows) -> Result<Computed> {
        let (mut rows, mut kept) = (self.repeated_in_filter.append_to(rows.clone())?, None);
        if let Some((condition, needed)) = &self.filter {
            let keep = condition.matches(rows.batch())?;
            rows = needed.apply(&rows)?;
            if keep.true_count() < rows.len() {
                rows = rows.filter(&keep)?;
                kept = Some(keep.values().set_indices_u32().collect());
            }
        }
        let rows = self.repeated.append_to(rows)?;
        let results = self.projections.iter().map(|projection| projection.apply(&rows));
        Ok((results.collect::<Result<_>>()?, kept))
    }

    fn compute_holding(&self, rows: &Rows, site: &Site, output: &mut TransformOutput) -> Result<Computed> {
        let Sorted { passing: (passing, indexes), failing } =
            site.sort_out(rows, &|rows| self.compute(rows).map(drop))?;
        output.emit(failing::PORT, failing.0, Lineage::Rows(failing.1));
        let (results, kept) = self.compute(&passing)?;
        let kept = kept.map(|kept| kept.into_iter().map(|row| indexes[row as usize]).collect());
        Ok((results, kept.or(Some(indexes))))
    }
}

impl Transform for Calc {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        let mut rows = batch.downcast::<Rows>()?;
        if !self.watermark_types.is_empty() {
            rows = self.with_watermarks(&rows, output)?;
        }
        let (results, kept) = match (self.compute(&rows), &self.site) {
            (Err(_), Some(site)) => self.compute_holding(&rows, site, output)?,
            (computed, _) => computed?,
        };
        let lineage = kept.map_or(Lineage::Same, Lineage::Rows);
        for (copy, rows) in (0..).zip(results) {
            let rows =
                if self.projections.len() > 1 { numbered(rows, std::iter::repeat(copy)) } else { rows };
            output.emit(0, rows, lineage.clone());
        }
        Ok(())
    }
}
