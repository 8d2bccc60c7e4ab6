//! Window table functions, and finding their columns again further up a plan.

use std::sync::Arc;

use floodmark_expr::{Expr, TypeKind};

use super::{Lowering, extended, without_time};
use crate::exprs::reads_only;
use crate::plan::{
    AttachedWindow, Column, Join, JoinStrategy, Node, Plan, Rank, TimeAttribute, WindowKind, WindowProperty,
    Windowing,
};
use crate::problems::Result;
use crate::rel::Rel;

impl Lowering<'_> {
    pub(super) fn window_table(
        &mut self,
        rel: &Rel,
        time_column: usize,
        kind: WindowKind,
        partition_by: &[usize],
        filters: &mut Vec<Expr>,
    ) -> Result<Arc<Plan>> {
        // A row that is filtered out later still holds its session together.
        let is_session = matches!(kind, WindowKind::Session { .. });
        let input = if is_session { self.input(rel)? } else { self.filtered_input(rel, filters)? };
        let input = self.with_time_attribute(input, time_column, "a window", rel.span)?;
        let mut columns = extended(&input, rel);
        if is_session {
            columns = without_time(&columns);
        }
        columns[rel.width() - 1].time_attribute = input.columns[time_column].time_attribute;
        self.note_time(&input, time_column, rel.span);
        let windowing = Windowing::ByTime { time_column, kind, legacy: false };
        Ok(Plan::new(Node::WindowTable { input, windowing, partition_by: partition_by.to_vec() }, columns))
    }
}

/// How the windows that rows carry were made.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct WindowOrigin {
    pub(super) kind: WindowKind,
    time: TimeAttribute,
    local_time: bool,
}

impl WindowOrigin {
    fn of(windowing: &Windowing, input: &Plan) -> Option<Self> {
        match *windowing {
            Windowing::ByTime { legacy: true, .. } => None,
            Windowing::ByTime { time_column, kind, .. } => {
                let Column { data_type, time_attribute, .. } = &input.columns[time_column];
                Some(Self {
                    kind,
                    time: (*time_attribute)?,
                    local_time: matches!(data_type.kind, TypeKind::TimestampLtz(_)),
                })
            }
            Windowing::Attached(window) => Some(window_column(input, window.start_column)?.1),
        }
    }

    pub(super) fn attached(self, start_column: usize, end_column: usize) -> AttachedWindow {
        AttachedWindow { start_column, end_column, time: self.time, local_time: self.local_time }
    }
}

/// What a column says about its row's window, if it has come untouched from a window function and
/// the row still comes before the watermark passes that window.
pub(super) fn window_column(plan: &Plan, column: usize) -> Option<(WindowProperty, WindowOrigin)> {
    let passed_on =
        |input: &Plan| (column < input.columns.len()).then(|| window_column(input, column)).flatten();
    match &plan.node {
        Node::WindowTable { input, windowing, .. } => match column.checked_sub(input.columns.len()) {
            Some(index) => Some((WindowProperty::ALL[index], WindowOrigin::of(windowing, input)?)),
            None => None,
        },
        Node::WindowAggregate { input, windowing, keys, aggregates, properties, .. }
            if !plan.is_updating() =>
        {
            Some((
                properties[column.checked_sub(keys.len() + aggregates.len())?],
                WindowOrigin::of(windowing, input)?,
            ))
        }
        Node::Calc { input, projection, .. } => window_column(input, projection[column].as_column()?),
        Node::Expand { input, .. }
        | Node::Unnest { input, .. }
        | Node::Rank(Rank { input, window: Some(_), .. }) => passed_on(input),
        Node::Union { inputs } => {
            let first = window_column(&inputs[0], column)?;
            inputs[1..].iter().all(|input| window_column(input, column) == Some(first)).then_some(first)
        }
        Node::Join(Join { left, strategy: JoinStrategy::Lookup, .. }) => passed_on(left),
        Node::Join(Join { left, right, kind, strategy: JoinStrategy::Window { .. }, .. }) => {
            match column.checked_sub(left.columns.len()) {
                None if !kind.pads_left() => window_column(left, column),
                Some(column) if !kind.pads_right() => window_column(right, column),
                _ => None,
            }
        }
        _ => None,
    }
}

/// A window whose start and end are both among some keys.
pub(super) struct KeyedWindow {
    pub(super) origin: WindowOrigin,
    pub(super) attached: AttachedWindow,
    /// For each key, what it says about the window.
    pub(super) properties: Vec<Option<WindowProperty>>,
    /// The other keys.
    pub(super) other_keys: Vec<usize>,
}

pub(super) fn window_in_keys(plan: &Plan, keys: &[usize]) -> Option<KeyedWindow> {
    let found: Vec<_> = keys.iter().map(|&key| window_column(plan, key)).collect();
    let origin = found.iter().flatten().next()?.1;
    let property = |found: &Option<(WindowProperty, WindowOrigin)>| {
        found.filter(|(_, of)| *of == origin).map(|(property, _)| property)
    };
    let properties: Vec<_> = found.iter().map(property).collect();
    let key = |wanted| Some(keys[properties.iter().position(|property| *property == Some(wanted))?]);
    let attached = origin.attached(key(WindowProperty::Start)?, key(WindowProperty::End)?);
    let other_keys = keys
        .iter()
        .zip(&properties)
        .filter(|(_, property)| property.is_none())
        .map(|(key, _)| *key)
        .collect();
    Some(KeyedWindow { origin, attached, properties, other_keys })
}

/// The columns for rows that are held until their window ends. Only `window_time` is then on time.
pub(super) fn after_window(plan: &Plan) -> Vec<Column> {
    let column = |(index, column): (usize, &Column)| {
        let time_attribute = column.time_attribute.filter(|_| window_column(plan, index).is_some());
        Column { time_attribute, ..column.clone() }
    };
    plan.columns.iter().enumerate().map(column).collect()
}

/// A plan with its window table function taken out, so that an aggregate can assign the windows itself.
pub(super) struct Detached {
    pub(super) plan: Arc<Plan>,
    /// Where each column now is. Those that depend on the window are gone.
    pub(super) columns: Vec<Option<usize>>,
    pub(super) time_column: usize,
    /// Where the partition keys of a session now are.
    pub(super) partition_by: Vec<Option<usize>>,
}

impl Detached {
    fn moved(&self, expr: &Expr) -> Option<Expr> {
        let available = reads_only(expr, |column| self.columns[column].is_some());
        available.then(|| expr.remap_columns(|column| self.columns[column].unwrap_or(column)))
    }

    /// The same with a node on top that computes each of the `projections`.
    fn project(
        self,
        old: &Plan,
        projections: &[Vec<Expr>],
        build: impl FnOnce(&Arc<Plan>, Vec<Vec<Expr>>, Vec<Column>) -> Arc<Plan>,
    ) -> Self {
        let survives = |column: &usize| projections.iter().all(|exprs| self.moved(&exprs[*column]).is_some());
        let kept: Vec<_> = (0..old.columns.len()).filter(survives).collect();
        let mut moved: Vec<Vec<_>> = projections
            .iter()
            .map(|exprs| kept.iter().filter_map(|&at| self.moved(&exprs[at])).collect())
            .collect();
        let mut columns: Vec<_> = kept.iter().map(|&at| old.columns[at].clone()).collect();
        let find = |moved: &[Vec<Expr>], wanted| {
            (0..kept.len()).find(|&at| moved.iter().all(|exprs| exprs[at].as_column() == Some(wanted)))
        };
        let partition_by = self.partition_by.iter().map(|key| find(&moved, (*key)?)).collect();
        let time_column = find(&moved, self.time_column).unwrap_or(kept.len());
        if time_column == kept.len() {
            moved.iter_mut().for_each(|exprs| exprs.push(self.plan.column(self.time_column)));
            columns.push(self.plan.columns[self.time_column].clone());
        }
        columns[time_column].time_attribute = self.plan.columns[self.time_column].time_attribute;
        let positions = (0..old.columns.len()).map(|column| kept.binary_search(&column).ok()).collect();
        Self { plan: build(&self.plan, moved, columns), columns: positions, time_column, partition_by }
    }
}

pub(super) fn detach(plan: &Plan) -> Option<Detached> {
    match &plan.node {
        Node::WindowTable { input, windowing: Windowing::ByTime { time_column, .. }, partition_by } => {
            Some(Detached {
                plan: input.clone(),
                columns: (0..input.columns.len()).map(Some).chain([None; 3]).collect(),
                time_column: *time_column,
                partition_by: partition_by.iter().copied().map(Some).collect(),
            })
        }
        Node::Calc { input, filter, projection } => {
            let below = detach(input)?;
            let filter = match filter {
                Some(filter) => Some(below.moved(filter)?),
                None => None,
            };
            Some(below.project(plan, std::slice::from_ref(projection), |input, projections, columns| {
                input.calc(filter, projections.concat(), columns)
            }))
        }
        Node::Expand { input, projections } => {
            Some(detach(input)?.project(plan, projections, |input, projections, columns| {
                Plan::new(Node::Expand { input: input.clone(), projections }, columns)
            }))
        }
        _ => None,
    }
}
