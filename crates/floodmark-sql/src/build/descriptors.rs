//! Tells the runtime what each state means, from the [lineage](Lineage) of the job's plans.

use floodmark_planner::plan::{Lineage, Node, Parts, Plan, Term};
use floodmark_runtime::Stream;
use floodmark_runtime::descriptor::{Descriptor, Part};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Builder;

fn branches(branches: Vec<Parts>) -> Vec<Vec<Part>> {
    let part = |(role, Term { hash, text }): (String, Term)| Part { role, hash, text: text.to_string() };
    branches.into_iter().map(|parts| parts.into_iter().map(part).collect()).collect()
}

impl Builder<'_> {
    /// For the operator that makes the `results` of a plan.
    pub(super) fn describe_operator(&mut self, plan: &Plan, results: Stream) {
        let parts = self.lineage.state_of(plan);
        if parts.iter().all(Vec::is_empty) {
            return;
        }
        // An aggregate gets whatever columns its input has for others too.
        let aggregates = matches!(plan.node, Node::GroupAggregate { .. } | Node::WindowAggregate { .. });
        let inputs = plan.node.inputs();
        let descriptor = Descriptor {
            shape: xxh3_64_with_seed(self.session().time_zone.to_string().as_bytes(), plan.shape()),
            branches: branches(parts),
            is_updating: inputs.iter().any(|input| input.is_updating()),
            inputs: inputs.iter().filter(|_| aggregates).map(|input| self.lineage.columns_of(input)).collect(),
        };
        self.graph.describe_operator(results, descriptor);
    }
}

/// For the operator that turns a plan's changes into upserts by `key`.
pub(super) fn of_upserts(lineage: &Lineage, plan: &Plan, key: &[usize]) -> Descriptor {
    let types: Vec<_> = plan.columns.iter().map(|column| &column.data_type).collect();
    Descriptor {
        shape: xxh3_64_with_seed(format!("{types:?} {key:?}").as_bytes(), 0),
        branches: branches(lineage.results_of(plan, |index| format!("column {}", index + 1))),
        is_updating: plan.is_updating(),
        inputs: Vec::new(),
    }
}

/// Adds a query to what a sink is given, if it retracts rows. `name` gives the sink's name for each column.
pub(super) fn add_to_sink(sink: &mut Descriptor, lineage: &Lineage, plan: &Plan, name: impl Fn(usize) -> String) {
    if plan.is_updating() {
        sink.branches.extend(branches(lineage.results_of(plan, |index| format!("column {}", name(index)))));
    }
}
