//! When the order of arrival can decide between rows that tie, as it does in Flink.

use floodmark_planner::plan::{Aggregate, JoinKind, JoinStrategy, Node, Plan};

/// Whether the order in which the final rows of `plan` arrive depends on where batches end. Ties among
/// them must then go by their values, or the table would differ from run to run.
pub(crate) fn depend_on_batches(plan: &Plan) -> bool {
    merges_changes(plan) && !(plan.unique_key().is_some() && changes_with_every_row(plan))
}

/// Whether the rows of `plan` can arrive out of the order of their [positions](super::positions) even where its input
/// is read in sequence: when the partner of a row comes or goes, or a retraction makes room in a ranking.
pub fn leaves_position_order(plan: &Plan) -> bool {
    let inputs_do = || plan.node.inputs().into_iter().any(|input| leaves_position_order(input));
    match &plan.node {
        Node::Join(join) if join.strategy == JoinStrategy::Regular => {
            join.kind != JoinKind::Inner || inputs_do()
        }
        Node::Rank(rank) if plan.is_updating() => rank.input.is_updating() || rank.range.0 > 1 || inputs_do(),
        Node::Calc { .. } | Node::Expand { .. } | Node::Unnest { .. } | Node::Union { .. } => inputs_do(),
        _ => merges_changes(plan),
    }
}

/// Whether it or a step before it makes one change of a key's changes within a batch.
fn merges_changes(plan: &Plan) -> bool {
    plan.is_updating()
        && (matches!(plan.node, Node::GroupAggregate { .. } | Node::Over(_))
            || plan.node.inputs().into_iter().any(|input| merges_changes(input)))
}

/// A group that counts its rows gets its final result at its last row, wherever batches end.
fn changes_with_every_row(plan: &Plan) -> bool {
    match &plan.node {
        Node::Calc { input, .. } => changes_with_every_row(input),
        Node::GroupAggregate { input, aggregates, .. } => {
            let counts_rows = |call: &Aggregate| {
                call.function == "COUNT"
                    && call.arguments.is_empty()
                    && call.filter.is_none()
                    && !call.distinct
            };
            !input.is_updating() && aggregates.iter().any(counts_rows)
        }
        _ => false,
    }
}
