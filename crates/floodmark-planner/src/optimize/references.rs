//! Every place where a node names a column of an input.

use floodmark_expr::Expr;

use crate::plan::{
    Aggregate, AttachedWindow, Join, JoinStrategy, MatchRecognize, Node, Over, OverOrder, PatternValue, Rank,
    SortKey, Windowing,
};

/// The column references of a node that has one input.
#[derive(Default)]
struct References<'a> {
    columns: Vec<&'a mut usize>,
    exprs: Vec<&'a mut Expr>,
}

impl<'a> References<'a> {
    fn keys(mut self, keys: impl IntoIterator<Item = &'a mut usize>) -> Self {
        self.columns.extend(keys);
        self
    }

    fn exprs(mut self, exprs: impl IntoIterator<Item = &'a mut Expr>) -> Self {
        self.exprs.extend(exprs);
        self
    }

    fn order(self, keys: &'a mut [SortKey]) -> Self {
        self.keys(keys.iter_mut().map(|key| &mut key.column))
    }

    fn aggregates(self, aggregates: impl IntoIterator<Item = &'a mut Aggregate>) -> Self {
        self.keys(aggregates.into_iter().flat_map(|call| call.arguments.iter_mut().chain(&mut call.filter)))
    }

    fn window(self, window: Option<&'a mut AttachedWindow>) -> Self {
        self.keys(window.into_iter().flat_map(|window| [&mut window.start_column, &mut window.end_column]))
    }

    fn windowing(self, windowing: &'a mut Windowing) -> Self {
        match windowing {
            Windowing::ByTime { time_column, .. } => self.keys([time_column]),
            Windowing::Attached(window) => self.window(Some(window)),
        }
    }

    fn remap(self, mut new_index: impl FnMut(usize) -> usize) {
        self.columns.into_iter().for_each(|column| *column = new_index(*column));
        self.exprs.into_iter().for_each(|expr| *expr = expr.remap_columns(&mut new_index));
    }
}

/// Gives each reference the index `new_index(input, column)`. `left_width` is a join's new left width.
pub(crate) fn remap(node: &mut Node, left_width: usize, mut new_index: impl FnMut(usize, usize) -> usize) {
    let none = References::default();
    let references = match node {
        Node::Scan { .. } | Node::Values { .. } | Node::Union { .. } => none,
        Node::Calc { filter, projection, .. } => none.exprs(filter).exprs(projection),
        Node::Expand { projections, .. } => none.exprs(projections.iter_mut().flatten()),
        Node::Unnest { collection, .. } => none.exprs([collection]),
        Node::ChangelogNormalize { key, .. } => none.keys(key),
        Node::WindowTable { windowing, partition_by, .. } => none.windowing(windowing).keys(partition_by),
        Node::WindowAggregate { windowing, keys, aggregates, .. } => {
            none.windowing(windowing).keys(keys).aggregates(aggregates)
        }
        Node::GroupAggregate { keys, aggregates, .. } => none.keys(keys).aggregates(aggregates),
        Node::Rank(Rank { partition_by, order_by, window, .. }) => {
            none.keys(partition_by).order(order_by).window(window.as_mut())
        }
        Node::Deduplicate { keys, time_column, .. } => none.keys(keys).keys([time_column]),
        Node::Over(Over { partition_by, order, aggregates, .. }) => {
            let ordered = match order {
                OverOrder::Time { column } => none.keys([column]),
                OverOrder::Sorted { keys, .. } => none.order(keys),
            };
            ordered.keys(partition_by).aggregates(aggregates)
        }
        Node::TimeSort { time_column, then_by, .. } => none.keys([time_column]).order(then_by),
        Node::MatchRecognize(MatchRecognize { partition_by, time_column, then_by, values, .. }) => values
            .iter_mut()
            .fold(none.keys(partition_by).keys([time_column]).order(then_by), |found, value| match value {
                PatternValue::First { column, .. } | PatternValue::Last { column, .. } => {
                    found.keys([column])
                }
                PatternValue::Aggregate { aggregate, .. } => found.aggregates([aggregate]),
                PatternValue::MatchTime => found,
            }),
        Node::Join(join) => return remap_join(join, left_width, new_index),
    };
    references.remap(|column| new_index(0, column));
}

fn remap_join(join: &mut Join, left_width: usize, mut new_index: impl FnMut(usize, usize) -> usize) {
    let old_width = join.left.columns.len();
    let (left, right) =
        (References::default().keys(&mut join.left_keys), References::default().keys(&mut join.right_keys));
    let (left, right) = match &mut join.strategy {
        JoinStrategy::Regular | JoinStrategy::Lookup => (left, right),
        JoinStrategy::Interval { left_time, right_time, .. } => {
            (left.keys([left_time]), right.keys([right_time]))
        }
        JoinStrategy::Window { left: left_window, right: right_window } => {
            (left.window(Some(left_window)), right.window(Some(right_window)))
        }
        JoinStrategy::Temporal { left_time, right_time, right_primary_key } => {
            (left.keys([left_time]), right.keys([right_time]).keys(right_primary_key))
        }
    };
    left.remap(|column| new_index(0, column));
    right.remap(|column| new_index(1, column));
    References::default().exprs(&mut join.condition).remap(|column| match column.checked_sub(old_width) {
        Some(column) => left_width + new_index(1, column),
        None => new_index(0, column),
    });
}
