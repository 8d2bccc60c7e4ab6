//! A query after binding: names and types are settled, but not how it runs on a stream.
//!
//! That depends on what is around a node, such as the WHERE above a join, so `lower` decides it.

use std::sync::Arc;

use floodmark_expr::{DataType, Expr, Field};

use crate::Span;
use crate::exprs::{index_or_push, name_of};
use crate::plan::{
    AfterMatch, Aggregate, ColumnSource, JoinKind, OverFrame, PatternElement, PatternValue, SortKey, Table,
    TimeAttribute, WindowKind, WindowProperty,
};

#[derive(Clone)]
pub(crate) struct Rel {
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Arc<Rel>>,
    pub(crate) fields: Vec<Field>,
    /// Where to report a problem with it.
    pub(crate) span: Span,
    pub(crate) depth: usize,
    /// The number of nodes, counting a view each time that it is used.
    pub(crate) size: usize,
    /// What a STATE_TTL hint says about each input of a join or an aggregate.
    pub(crate) ttl_hints: [Option<TtlHint>; 2],
    /// On the result of a SELECT: the place of each table in its STATE_TTL hint.
    pub(crate) written_hints: Vec<Span>,
}

/// One table's entry in a STATE_TTL hint.
#[derive(Clone, Copy)]
pub(crate) struct TtlHint {
    pub(crate) ttl_ms: i64,
    pub(crate) span: Span,
}

/// The output columns are those of the [`Node`](crate::plan::Node) of the same purpose.
#[derive(Clone)]
pub(crate) enum Op {
    Scan(Arc<Table>),
    Values(Vec<Vec<Expr>>),
    Filter(Vec<Expr>),
    Project(Vec<Expr>),
    Expand(Vec<Vec<Expr>>),
    Union,
    Unnest {
        collection: Expr,
        ordinality: bool,
        keep_empty: bool,
    },
    Window {
        time_column: usize,
        kind: WindowKind,
        partition_by: Vec<usize>,
    },
    Aggregate(Aggregation),
    Over {
        window: Ordering,
        frame: OverFrame,
        aggregates: Vec<Aggregate>,
    },
    RowNumber(Ordering),
    Sort {
        order_by: Vec<SortKey>,
        offset: u64,
        limit: Option<u64>,
    },
    /// `as_of` is over the left columns.
    Join {
        kind: JoinKind,
        conditions: Vec<Expr>,
        as_of: Option<Expr>,
    },
    Match(Box<Search>),
}

#[derive(Clone)]
pub(crate) struct Aggregation {
    pub(crate) keys: Vec<usize>,
    pub(crate) aggregates: Vec<Aggregate>,
    /// The time column and window of `GROUP BY TUMBLE(...)`. Its start, end and time are the last columns.
    pub(crate) window: Option<(usize, WindowKind)>,
}

/// PARTITION BY and ORDER BY.
#[derive(Clone)]
pub(crate) struct Ordering {
    pub(crate) partition_by: Vec<usize>,
    pub(crate) order_by: Vec<SortKey>,
}

#[derive(Clone)]
pub(crate) struct Search {
    pub(crate) window: Ordering,
    pub(crate) pattern: Vec<PatternElement>,
    pub(crate) values: Vec<PatternValue>,
    pub(crate) measures: Vec<Expr>,
    pub(crate) after_match: AfterMatch,
    pub(crate) within_ms: Option<i64>,
}

impl Rel {
    /// Whether a column is a PROCTIME() that has only been passed on, perhaps as the key of a group.
    pub(crate) fn reads_clock(&self, column: usize) -> bool {
        let of_input = |column: usize| {
            self.inputs.first().is_some_and(|input| column < input.width() && input.reads_clock(column))
        };
        match &self.op {
            Op::Scan(table) => table.columns[column].column.time_attribute == Some(TimeAttribute::Processing),
            Op::Project(exprs) => {
                crate::exprs::is_call(&exprs[column], "PROCTIME")
                    || exprs[column].as_column().is_some_and(of_input)
            }
            Op::Aggregate(aggregation) => aggregation.keys.get(column).copied().is_some_and(of_input),
            Op::Filter(_) | Op::Window { .. } | Op::Join { .. } => of_input(column),
            _ => false,
        }
    }

    /// Whether a column is JSON that a function has built, and that only projections and filters have passed on. Flink
    /// merges those, and so finds the call.
    pub(crate) fn builds_json(&self, column: usize) -> bool {
        match &self.op {
            Op::Scan(table) => {
                matches!(&table.columns[column].source, ColumnSource::Computed(expr) if expr.builds_json())
            }
            Op::Project(exprs) => {
                let of_input = |column| column < self.inputs[0].width() && self.inputs[0].builds_json(column);
                exprs[column].builds_json() || exprs[column].as_column().is_some_and(of_input)
            }
            Op::Filter(_) => self.inputs[0].builds_json(column),
            _ => false,
        }
    }

    pub(crate) fn has_aggregate(&self) -> bool {
        matches!(self.op, Op::Aggregate(_)) || self.inputs.first().is_some_and(|input| input.has_aggregate())
    }

    pub(crate) fn new(op: Op, inputs: Vec<Arc<Self>>, fields: Vec<Field>, span: Span) -> Arc<Self> {
        let depth = 1 + inputs.iter().map(|input| input.depth).max().unwrap_or(0);
        let size = inputs.iter().fold(1, |size, input| input.size.saturating_add(size));
        Arc::new(Self {
            op,
            inputs,
            fields,
            span,
            depth,
            size,
            ttl_hints: [None; 2],
            written_hints: Vec::new(),
        })
    }

    pub(crate) fn with_ttl_hints(mut self: Arc<Self>, ttl_hints: [Option<TtlHint>; 2]) -> Arc<Self> {
        Arc::make_mut(&mut self).ttl_hints = ttl_hints;
        self
    }

    pub(crate) fn with_written_hints(mut self: Arc<Self>, places: Vec<Span>) -> Arc<Self> {
        Arc::make_mut(&mut self).written_hints = places;
        self
    }

    /// The one row that a SELECT without FROM reads.
    pub(crate) fn single_row(span: Span) -> Arc<Self> {
        let fields = vec![Field::new("$row", DataType::INT.not_null())];
        Self::new(Op::Values(vec![vec![Expr::integer(0)]]), Vec::new(), fields, span)
    }

    pub(crate) fn width(&self) -> usize {
        self.fields.len()
    }

    pub(crate) fn column(&self, index: usize) -> Expr {
        Expr::column(index, self.fields[index].data_type.clone())
    }

    pub(crate) fn columns(&self) -> Vec<Expr> {
        (0..self.width()).map(|index| self.column(index)).collect()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.fields.iter().map(|field| field.name.clone())
    }

    pub(crate) fn name_of(&self, expr: &Expr) -> String {
        name_of(expr, |column| Some(&self.fields.get(column)?.name))
    }

    /// A node that passes on this relation's columns and then adds `added`.
    pub(crate) fn then(self: &Arc<Self>, op: Op, added: Vec<Field>, span: Span) -> Arc<Self> {
        Self::new(op, vec![self.clone()], [self.fields.clone(), added].concat(), span)
    }

    pub(crate) fn filter(self: &Arc<Self>, conditions: Vec<Expr>, span: Span) -> Arc<Self> {
        if conditions.is_empty() { self.clone() } else { self.then(Op::Filter(conditions), Vec::new(), span) }
    }

    pub(crate) fn project(
        self: &Arc<Self>,
        exprs: Vec<Expr>,
        names: impl IntoIterator<Item = String>,
        span: Span,
    ) -> Arc<Self> {
        let fields =
            exprs.iter().zip(names).map(|(expr, name)| Field::new(name, expr.data_type.clone())).collect();
        Self::new(Op::Project(exprs), vec![self.clone()], fields, span)
    }

    pub(crate) fn select(self: &Arc<Self>, columns: impl IntoIterator<Item = usize>) -> Arc<Self> {
        let exprs: Vec<_> = columns.into_iter().map(|index| self.column(index)).collect();
        let names: Vec<_> = exprs.iter().map(|expr| self.name_of(expr)).collect();
        if exprs == self.columns() { self.clone() } else { self.project(exprs, names, self.span) }
    }

    pub(crate) fn join(
        self: &Arc<Self>,
        right: &Arc<Self>,
        kind: JoinKind,
        conditions: Vec<Expr>,
        as_of: Option<Expr>,
        span: Span,
    ) -> Arc<Self> {
        let mut fields = padded(&self.fields, kind.pads_left());
        if kind.has_right_columns() {
            fields.extend(padded(&right.fields, kind.pads_right()));
        }
        Self::new(Op::Join { kind, conditions, as_of }, vec![self.clone(), right.clone()], fields, span)
    }

    pub(crate) fn row_number(self: &Arc<Self>, ordering: Ordering, span: Span) -> Arc<Self> {
        self.then(
            Op::RowNumber(ordering),
            vec![Field::new("ROW_NUMBER()", DataType::BIGINT.not_null())],
            span,
        )
    }

    /// The keys, then the aggregates.
    pub(crate) fn aggregate(self: &Arc<Self>, aggregation: Aggregation, span: Span) -> Arc<Self> {
        let mut fields: Vec<_> = aggregation.keys.iter().map(|&key| self.fields[key].clone()).collect();
        fields.extend(aggregation.aggregates.iter().map(|aggregate| self.aggregate_field(aggregate)));
        if let Some((time_column, _)) = aggregation.window {
            fields.extend(window_fields(self.fields[time_column].data_type.clone()));
        }
        Self::new(Op::Aggregate(aggregation), vec![self.clone()], fields, span)
    }

    pub(crate) fn aggregate_field(&self, aggregate: &Aggregate) -> Field {
        Field::new(aggregate.show(&|column| self.fields[column].name.clone()), aggregate.data_type.clone())
    }

    pub(crate) fn distinct(self: &Arc<Self>, span: Span) -> Arc<Self> {
        self.aggregate(
            Aggregation { keys: (0..self.width()).collect(), aggregates: Vec::new(), window: None },
            span,
        )
    }
}

/// `window_start`, `window_end` and `window_time`.
pub(crate) fn window_fields(time_type: DataType) -> Vec<Field> {
    let bound = DataType::timestamp(3).not_null();
    let field = |(property, data_type): (WindowProperty, _)| Field::new(property.name(), data_type);
    WindowProperty::ALL.into_iter().zip([bound.clone(), bound, time_type]).map(field).collect()
}

/// The fields, made nullable if an outer join pads them.
pub(crate) fn padded(fields: &[Field], pad: bool) -> Vec<Field> {
    let field = |field: &Field| {
        Field::new(&field.name, field.data_type.with_nullable(pad || field.data_type.nullable))
    };
    fields.iter().map(field).collect()
}

/// Collects the expressions that a node needs as columns of its input.
pub(crate) struct Extension {
    input: Arc<Rel>,
    added: Vec<Expr>,
}

impl Extension {
    pub(crate) fn new(input: &Arc<Rel>) -> Self {
        Self { input: input.clone(), added: Vec::new() }
    }

    /// The column that will hold `expr`.
    pub(crate) fn column(&mut self, expr: Expr) -> usize {
        match expr.as_column() {
            Some(column) if column < self.input.width() => column,
            _ => self.input.width() + index_or_push(&mut self.added, expr),
        }
    }

    /// The input with the new columns after its own.
    pub(crate) fn finish(self, span: Span) -> Arc<Rel> {
        let Self { input, added } = self;
        if added.is_empty() {
            return input;
        }
        let names: Vec<_> = input.names().chain(added.iter().map(|expr| input.name_of(expr))).collect();
        input.project([input.columns(), added].concat(), names, span)
    }
}
