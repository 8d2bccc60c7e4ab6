//! What a job does with the rows of each table, as far as the table's scan must know.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use floodmark_expr::Expr;
use floodmark_planner::Output;
use floodmark_planner::plan::{Join, JoinStrategy, Node, Plan};

use super::order::{is_stateless, need_not_wait};

/// The filter of each scan's only reader, by the scan's address.
pub(super) fn filters(outputs: &[Output]) -> HashMap<*const Plan, Expr> {
    let (roots, mut filters) = (|| outputs.iter().map(|output| &output.plan), HashMap::new());
    let mut add = |input: &Arc<Plan>, filter| {
        _ = filters.entry(Arc::as_ptr(input)).and_modify(|only| *only = None).or_insert(filter)
    };
    roots().for_each(|root| add(root, None));
    for plan in Plan::inputs_first(roots()) {
        let filter = if let Node::Calc { filter, .. } = &plan.node { filter.as_ref() } else { None };
        plan.node.inputs().into_iter().for_each(|input| add(input, filter));
    }
    filters.into_iter().filter_map(|(scan, filter)| Some((scan, filter?.clone()))).collect()
}

/// The declaration indexes of the tables whose rows reach an operator that keeps them or adds them up.
pub(super) fn accumulated_tables(outputs: &[Output]) -> BTreeSet<usize> {
    let plans = Plan::inputs_first(outputs.iter().map(|output| &output.plan));
    let is_stateless =
        |plan: &Plan| matches!(plan.node, Node::Calc { .. } | Node::Union { .. } | Node::Unnest { .. });
    let inputs = plans.into_iter().filter(|plan| !is_stateless(plan)).flat_map(|plan| plan.node.inputs());
    tables_under(inputs)
}

/// The same for the tables whose rows an operator finds again by their values, when they are retracted.
pub(super) fn kept_tables(outputs: &[Output]) -> BTreeSet<usize> {
    let mut kept = std::collections::HashSet::new();
    let plans = Plan::inputs_first(outputs.iter().map(|output| &output.plan));
    for plan in plans.iter().rev() {
        let is_kept = kept.contains(&Arc::as_ptr(plan));
        let inputs = match &plan.node {
            Node::ChangelogNormalize { .. } => Vec::new(),
            Node::Join(Join { strategy: JoinStrategy::Temporal { .. }, left, .. }) => {
                Vec::from_iter(is_kept.then_some(left))
            }
            node if is_kept || !is_stateless(plan) => node.inputs(),
            _ => Vec::new(),
        };
        kept.extend(inputs.into_iter().map(Arc::as_ptr));
    }
    tables_under(
        plans
            .into_iter()
            .filter(|plan| matches!(plan.node, Node::Scan { .. }) && kept.contains(&Arc::as_ptr(plan))),
    )
}

/// The same for the tables that a temporal join reads versions of.
pub(super) fn versioned_tables(outputs: &[Output]) -> BTreeSet<usize> {
    let plans = Plan::inputs_first(outputs.iter().map(|output| &output.plan));
    tables_under(plans.into_iter().filter_map(|plan| match &plan.node {
        Node::Join(Join { strategy: JoinStrategy::Temporal { .. }, right, .. }) => Some(right),
        _ => None,
    }))
}

/// The same for the tables whose watermarks something may go by.
pub(super) fn timed_tables(outputs: &[Output]) -> BTreeSet<usize> {
    let is_watermark = |part: &Expr| part.as_call().is_some_and(|(name, _)| name == "CURRENT_WATERMARK");
    let is_timed = |plan: &&Arc<Plan>| match &plan.node {
        Node::Calc { filter, projection, .. } => {
            filter.iter().chain(projection).any(|expr| expr.any(&mut |part| is_watermark(part)))
        }
        Node::Scan { .. } => false,
        _ => !is_stateless(plan) && !need_not_wait(plan),
    };
    let commits_partitions =
        |output: &&Output| output.sink.as_ref().is_some_and(|sink| !sink.partitioned_by.is_empty());
    let operators =
        Plan::inputs_first(outputs.iter().map(|output| &output.plan)).into_iter().filter(is_timed);
    tables_under(operators.chain(outputs.iter().filter(commits_partitions).map(|output| &output.plan)))
}

pub(super) fn tables_under<'a>(plans: impl IntoIterator<Item = &'a Arc<Plan>>) -> BTreeSet<usize> {
    let table_of = |plan: &Plan| match &plan.node {
        Node::Scan { table, .. } => Some(table.declaration_index),
        _ => None,
    };
    Plan::inputs_first(plans).into_iter().filter_map(|plan| table_of(plan)).collect()
}
