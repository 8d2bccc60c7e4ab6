//! Order without waiting: how operators that take rows as they come still end with the same table on every run.
//!
//! An operator has one of three needs:
//!
//! | Need | Operators | What keeps the answer the same |
//! |---|---|---|
//! | None | Most aggregates, and regular joins | The final table does not depend on order. |
//! | Ties | Top-N, keeping the last row, upserts, and aggregates such as `LAST_VALUE` | State keeps each row's [position](floodmark_operators::common::positions), and that decides. A row that comes out of turn corrects the result. |
//! | Sequence | Whatever goes by event time | The runtime's sequencer, which waits for the slowest partition. |
//!
//! Two kinds of input need care. The rows of a `GROUP BY` or a join have no position of their own, so the operator
//! is asked to [state one](Demand). And a changelog whose key has moved to another partition can retract
//! a row before it has added it, which the scan mends.

use std::collections::HashMap;
use std::sync::Arc;

use floodmark_operators::common::positions::Demand;
use floodmark_planner::plan::{Join, JoinStrategy, Node, Over, OverOrder, Plan, Rank};

/// What the next operator, past any steps without state, needs of a plan's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reader {
    /// It is a sink, or keeps one row for each key: the rows may come in any order.
    Any,
    /// It does not wait, and applies retractions to the rows that it has had.
    Retracting,
    /// It needs the sequence.
    Sequence,
    /// It needs the sequence, and finds the row that a deletion means by its key, as a temporal join does.
    Versions,
}

impl Reader {
    /// What `plan` needs of one of its inputs, when this reader takes its results.
    pub(super) fn of_input(self, plan: &Plan, input: &Arc<Plan>) -> Self {
        match &plan.node {
            Node::Join(Join { strategy: JoinStrategy::Temporal { .. }, left, .. })
                if !Arc::ptr_eq(left, input) =>
            {
                Self::Versions
            }
            // A filter must see the whole of a row that is deleted.
            Node::Calc { filter: Some(_), .. } if self == Self::Versions => Self::Sequence,
            _ if is_stateless(plan) => self,
            _ if self.waits() || !need_not_wait(plan) => Self::Sequence,
            Node::Deduplicate { .. } | Node::ChangelogNormalize { .. } => Self::Any,
            _ => Self::Retracting,
        }
    }

    pub(super) fn waits(self) -> bool {
        matches!(self, Self::Sequence | Self::Versions)
    }
}

/// Whether it turns each row into rows, with no regard to the others.
pub(super) fn is_stateless(plan: &Plan) -> bool {
    matches!(
        plan.node,
        Node::Calc { .. }
            | Node::Expand { .. }
            | Node::Unnest { .. }
            | Node::Union { .. }
            | Node::Join(Join { strategy: JoinStrategy::Lookup, .. })
    )
}

/// The inputs that are streams of the job. A lookup table is read apart.
pub(super) fn streamed_inputs(plan: &Plan) -> Vec<&Arc<Plan>> {
    match &plan.node {
        Node::Join(Join { strategy: JoinStrategy::Lookup, left, .. }) => vec![left],
        node => node.inputs(),
    }
}

/// Whether it is an operator that can take its rows out of turn, and then states the positions of its results.
pub(super) fn need_not_wait(plan: &Plan) -> bool {
    match &plan.node {
        Node::GroupAggregate { at_end, .. }
        | Node::Over(Over { order: OverOrder::Sorted { at_end, .. }, .. }) => !at_end,
        Node::Rank(Rank { window, at_end, .. }) => window.is_none() && !at_end && plan.is_updating(),
        Node::Join(Join { strategy, .. }) => *strategy == JoinStrategy::Regular,
        Node::Deduplicate { keep_last, .. } => *keep_last,
        Node::ChangelogNormalize { .. } => true,
        _ => false,
    }
}

/// Whether its rows can have positions that an operator has stated, rather than those that the runtime gives.
pub(super) fn may_state_positions(plan: &Plan) -> bool {
    need_not_wait(plan)
        || plan.is_updating()
        || (is_stateless(plan) && streamed_inputs(plan).into_iter().any(|input| may_state_positions(input)))
}

/// The [`Demand`] of each plan, by its address.
#[derive(Default)]
pub(super) struct Demands(HashMap<*const Plan, Demand>);

impl Demands {
    pub(super) fn of(&mut self, plan: &Plan) -> Demand {
        self.0.entry(plan).or_default().clone()
    }

    /// Has the operators that make the rows of `plan` state their positions.
    pub(super) fn add(&mut self, plan: &Plan) {
        let passes_on = is_stateless(plan) || need_not_wait(plan) || matches!(plan.node, Node::Scan { .. });
        if passes_on && self.of(plan).raise() {
            streamed_inputs(plan).into_iter().for_each(|input| self.add(input));
        }
    }
}
