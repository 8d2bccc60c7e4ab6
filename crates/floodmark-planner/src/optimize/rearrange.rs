//! Gives a job's operators the [layouts](super::layout) that their stored states have, and keeps its results.
//!
//! A projection before an operator puts the columns in the stored order, and one after it puts them back. An aggregate or
//! column that the query no longer has keeps its place, marked as [`UNUSED`]: the column is NULL, and the aggregate gets no rows.
//!
//! This only proposes. Whether a state fits is decided afterwards by its descriptor, as for any other plan.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use floodmark_expr::{DataType, Expr, Value};

use super::layout::{Layout, LayoutColumn, aggregates_mut, keys_mut};
use super::remap;
use crate::Job;
use crate::plan::{Aggregate, Changelog, Column, Lineage, Node, Plan, UNUSED};

/// For each stored item, the present one that it is. `None` if the query no longer has it.
type Order = Vec<Option<usize>>;

/// Finds each of `stored` among `present`, which are used once each.
fn order<S, P>(stored: &[S], present: &[P], is_same: impl Fn(&S, &P) -> bool) -> Order {
    let mut free: Vec<_> = (0..present.len()).collect();
    let take =
        |item: &S| free.iter().position(|&index| is_same(item, &present[index])).map(|at| free.remove(at));
    stored.iter().map(take).collect()
}

fn has_all(order: &Order, len: usize) -> bool {
    order.iter().flatten().count() == len
}

fn is_in_place(order: &Order, len: usize) -> bool {
    order.iter().copied().eq((0..len).map(Some))
}

/// Where each of `len` present items goes.
fn places(order: &Order, len: usize) -> Vec<usize> {
    (0..len).map(|item| order.iter().position(|own| *own == Some(item)).unwrap_or_default()).collect()
}

/// How to get from a node's own layout to a stored one.
struct Moves<'a> {
    stored: &'a Layout,
    keys: Order,
    aggregates: Order,
    /// For each input, if the node keeps its rows. A scan's stand for the columns of its table.
    columns: Vec<Order>,
    is_needed: bool,
}

impl<'a> Moves<'a> {
    /// `None` if the stored state lacks something.
    fn between(plan: &Arc<Plan>, own: &Layout, stored: &'a Layout) -> Option<Self> {
        let same_columns = |old: &[usize], new: &[usize], input: &dyn Fn(usize) -> usize| {
            let is_same = |(at, (&old, &new)): (usize, (&usize, &usize))| {
                stored.inputs[input(at)][old].is_same(&own.inputs[input(at)][new])
            };
            old.len() == new.len() && old.iter().zip(new).enumerate().all(is_same)
        };
        let keys = order(&stored.keys, &own.keys, |old, new| same_columns(old, new, &|at| at));
        let aggregates = order(&stored.aggregates, &own.aggregates, |old, new| {
            (&old.function, old.distinct, &old.constants) == (&new.function, new.distinct, &new.constants)
                && same_columns(&old.arguments, &new.arguments, &|_| 0)
                && same_columns(old.filter.as_slice(), new.filter.as_slice(), &|_| 0)
        });
        let fits = keys.len() == own.keys.len()
            && has_all(&keys, keys.len())
            && has_all(&aggregates, own.aggregates.len());
        let mut is_needed =
            !is_in_place(&keys, keys.len()) || !is_in_place(&aggregates, own.aggregates.len());
        let mut columns = Vec::new();
        let keeps_rows = !matches!(plan.node, Node::GroupAggregate { .. } | Node::WindowAggregate { .. });
        for (index, (old, new)) in stored.inputs.iter().zip(&own.inputs).enumerate().filter(|_| keeps_rows) {
            let found = order(old, new, LayoutColumn::is_same);
            is_needed |= !is_in_place(&found, new.len());
            let has_needed =
                needed_columns(plan, new.len()).iter().all(|&column| found.contains(&Some(column)));
            columns.push(match plan.node.inputs().get(index) {
                _ if !has_needed => return None,
                None => in_table(plan, old)?,
                // A retraction must have the values that its row had.
                Some(input)
                    if matches!(input.changelog, Changelog::Retract { .. }) && found.contains(&None) =>
                {
                    return None;
                }
                Some(_) => found,
            });
        }
        fits.then_some(Self { stored, keys, aggregates, columns, is_needed })
    }
}

/// A pattern gets whatever columns others read of its input.
fn needed_columns(plan: &Plan, len: usize) -> Vec<usize> {
    let Node::MatchRecognize(_) = plan.node else { return (0..len).collect() };
    let mut read = Vec::new();
    remap(&mut plan.node.clone(), 0, |_, column| {
        read.push(column);
        column
    });
    read
}

/// Where these columns are in the table of a scan, if it has them all.
fn in_table(scan: &Plan, stored: &[LayoutColumn]) -> Option<Order> {
    let Node::Scan { table, .. } = &scan.node else { return None };
    let all = Node::Scan { table: Arc::clone(table), projection: (0..table.columns.len()).collect() };
    let all = Plan::new(all, table.columns.iter().map(|own| own.column.clone()).collect());
    let found = order(stored, &LayoutColumn::all_of(&all, &Lineage::of([&all])), LayoutColumn::is_same);
    has_all(&found, stored.len()).then_some(found)
}

/// A plan that stands for another, and where each column of that one is in it.
#[derive(Clone)]
struct Moved {
    plan: Arc<Plan>,
    places: Vec<usize>,
}

impl Moved {
    /// With the columns of the plan that it stands for.
    fn restored(&self, original: &Plan) -> Self {
        let projection = self.places.iter().map(|&place| self.plan.column(place)).collect();
        let plan = self.plan.separate_calc(None, projection, original.columns.clone());
        Self { plan, places: (0..self.places.len()).collect() }
    }

    /// With these of the original's columns, and then NULLs of these types for those that it lacks.
    fn arranged(&self, order: &Order, type_of: impl Fn(usize) -> DataType) -> Self {
        let column = |(index, found): (usize, &Option<usize>)| match found.map(|own| self.places[own]) {
            Some(place) => (self.plan.column(place), self.plan.columns[place].clone()),
            None => (Expr::literal(Value::Null, unused(type_of(index)).data_type), unused(type_of(index))),
        };
        let (projection, columns) = order.iter().enumerate().map(column).unzip();
        Self {
            plan: self.plan.separate_calc(None, projection, columns),
            places: places(order, self.places.len()),
        }
    }
}

fn unused(data_type: DataType) -> Column {
    Column { name: UNUSED.to_owned(), data_type: DataType::new(data_type.kind), time_attribute: None }
}

/// The stored aggregates. One that is unused reads NULLs that are added to `input`, unless its own columns are kept there.
fn arrange_aggregates(present: &[Aggregate], moves: &Moves<'_>, input: &mut Moved) -> Vec<Aggregate> {
    let (width, mut added) = (input.plan.columns.len(), Vec::new());
    let mut add = |data_type: &DataType| {
        added.push(data_type.clone());
        width + added.len() - 1
    };
    let aggregate = |(found, stored): (&Option<usize>, &Aggregate)| match found {
        Some(index) => present[*index].clone(),
        None if !moves.columns.is_empty() => stored.clone(),
        None => Aggregate {
            arguments: stored
                .arguments
                .iter()
                .map(|&own| add(&moves.stored.inputs[0][own].data_type))
                .collect(),
            filter: Some(add(&DataType::BOOLEAN)),
            ..stored.clone()
        },
    };
    let aggregates = moves.aggregates.iter().zip(&moves.stored.aggregates).map(aggregate).collect();
    if !added.is_empty() {
        let order = (0..width).map(Some).chain(added.iter().map(|_| None)).collect();
        *input = input.arranged(&order, |index| added[index - width].clone());
    }
    aggregates
}

/// The results of a node as they are put together: runs of columns, each in its new order.
struct Results<'a> {
    original: &'a Plan,
    columns: Vec<Column>,
    places: Vec<usize>,
}

impl Results<'_> {
    /// The next columns of the original are at `places` among these.
    fn add(&mut self, mut columns: Vec<Column>, places: &[usize]) {
        for &place in places {
            columns[place] = self.original.columns[self.places.len()].clone();
            self.places.push(self.columns.len() + place);
        }
        self.columns.extend(columns);
    }

    fn add_in_order(&mut self, order: &Order, type_of: impl Fn(usize) -> DataType) {
        let columns = (0..order.len()).map(|index| unused(type_of(index))).collect();
        self.add(columns, &places(order, order.iter().flatten().count()));
    }
}

fn rearrange_scan(scan: &Plan, found: &Order) -> Option<Moved> {
    let Node::Scan { table, projection: own } = &scan.node else { return None };
    let projection: Vec<_> = found.iter().flatten().copied().collect();
    let places = own.iter().map(|column| projection.iter().position(|other| other == column));
    let places: Vec<_> = places.collect::<Option<_>>()?;
    let mut results = Results { original: scan, columns: Vec::new(), places: Vec::new() };
    results.add(projection.iter().map(|&column| table.columns[column].column.clone()).collect(), &places);
    Some(Moved {
        plan: Plan::new(Node::Scan { table: Arc::clone(table), projection }, results.columns),
        places,
    })
}

/// `inputs` stand for those of `plan`.
fn rearrange(plan: &Arc<Plan>, mut inputs: Vec<Moved>, moves: Option<&Moves<'_>>) -> Moved {
    if let Some(scan) = moves.and_then(|moves| rearrange_scan(plan, moves.columns.first()?)) {
        return scan;
    }
    for (index, (input, original)) in inputs.iter_mut().zip(plan.node.inputs()).enumerate() {
        *input = match moves.and_then(|moves| Some((moves.columns.get(index)?, &moves.stored.inputs[index])))
        {
            // No projection can read upserts. Their scan has its own layout.
            _ if matches!(original.changelog, Changelog::Upsert { .. }) => continue,
            Some((order, stored)) => input.arranged(order, |index| stored[index].data_type.clone()),
            None => input.restored(original),
        };
    }
    let mut node = plan.node.clone();
    let left_width = inputs.first().map_or(0, |left| left.plan.columns.len());
    remap(&mut node, left_width, |input, column| inputs[input].places[column]);

    let mut results = Results { original: plan, columns: Vec::new(), places: Vec::new() };
    for input in inputs.iter().take(super::prune::passed_inputs(&node)) {
        results.add(input.plan.columns.clone(), &input.places);
    }
    if let Some(moves) = moves {
        let in_order = |index: &Option<usize>| index.unwrap_or_default();
        for keys in keys_mut(&mut node).into_iter().flatten() {
            *keys = moves.keys.iter().map(|index| keys[in_order(index)]).collect();
        }
        if let Node::Join(join) = &mut node {
            join.null_matches = moves.keys.iter().map(|index| join.null_matches[in_order(index)]).collect();
        }
        if matches!(
            node,
            Node::GroupAggregate { .. } | Node::WindowAggregate { .. } | Node::MatchRecognize(_)
        ) {
            results.add_in_order(&moves.keys, |_| DataType::NULL);
        }
        if let Some(aggregates) = aggregates_mut(&mut node) {
            *aggregates = arrange_aggregates(aggregates, moves, &mut inputs[0]);
            results.add_in_order(&moves.aggregates, |index| aggregates[index].data_type.clone());
        }
    }
    let rest = plan.columns[results.places.len()..].to_vec();
    let in_place: Vec<_> = (0..rest.len()).collect();
    results.add(rest, &in_place);
    let is_same = |(new, old): (&Moved, &Arc<Plan>)| Arc::ptr_eq(&new.plan, old);
    if moves.is_none() && inputs.iter().zip(plan.node.inputs()).all(is_same) {
        return Moved { plan: Arc::clone(plan), places: results.places };
    }
    node.inputs_mut().into_iter().zip(inputs).for_each(|(slot, input)| *slot = input.plan);
    Moved { plan: Plan::new(node, results.columns), places: results.places }
}

impl Job {
    /// The job with the layouts among `stored` that are those of its operators, unless it has them already.
    pub fn rearranged(&self, stored: &[Layout]) -> Option<Self> {
        let (layouts, mut candidates) = (self.layouts(), Vec::new());
        for (plan, own) in &layouts {
            for (index, stored) in stored.iter().enumerate() {
                let Some(affinity) = own.affinity(stored) else { continue };
                let Some(moves) = Moves::between(plan, own, stored) else { continue };
                let unused =
                    moves.aggregates.iter().chain(moves.columns.iter().flatten()).filter(|own| own.is_none());
                let (shares_a_table, unused) = (affinity.0, unused.count());
                // A new query must not take a part of the state of one that is gone.
                if shares_a_table || unused == 0 {
                    let rank = (Reverse(affinity), unused, moves.is_needed);
                    candidates.push((rank, Arc::as_ptr(plan), index, moves));
                }
            }
        }
        candidates.sort_by_key(|(rank, ..)| *rank);
        let (mut chosen, mut is_taken) = (HashMap::new(), vec![false; stored.len()]);
        for (_, plan, index, moves) in candidates {
            if !is_taken[index] && !chosen.contains_key(&plan) {
                is_taken[index] = true;
                chosen.insert(plan, moves);
            }
        }
        chosen.retain(|_, moves| moves.is_needed);
        if chosen.is_empty() {
            return None;
        }
        let (mut job, mut moved) = (self.clone(), HashMap::<_, Moved>::new());
        for plan in Plan::inputs_first(self.outputs.iter().map(|output| &output.plan)) {
            let inputs =
                plan.node.inputs().into_iter().map(|input| moved[&Arc::as_ptr(input)].clone()).collect();
            moved.insert(Arc::as_ptr(plan), rearrange(plan, inputs, chosen.get(&Arc::as_ptr(plan))));
        }
        for output in &mut job.outputs {
            output.plan = moved[&Arc::as_ptr(&output.plan)].restored(&output.plan).plan;
        }
        Some(job)
    }
}
