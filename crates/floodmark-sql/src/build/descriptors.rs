//! Tells the runtime what each state means, from the [lineage](floodmark_planner::plan::Lineage) of the job's plans.

use std::collections::BTreeSet;
use std::sync::Arc;

use floodmark_planner::plan::{Node, Parts, Plan};
use floodmark_runtime::Stream;
use floodmark_runtime::descriptor::{Descriptor, Part};
use xxhash_rust::xxh3::xxh3_64;

use super::Builder;

impl Builder<'_> {
    /// The parts of each branch of a plan, with the settings that they depend on.
    fn branches(&self, plan: &Plan, branches: Vec<Parts>) -> Vec<Vec<Part>> {
        let setting = |role: String, text: String| Part { role, hash: xxh3_64(text.as_bytes()), text };
        let key = |plan: &Arc<Plan>| {
            let Node::Scan { table, .. } = &plan.node else { return None };
            let key = table.primary_key.as_ref().filter(|_| plan.is_updating())?;
            let names: BTreeSet<_> =
                key.iter().map(|&column| table.columns[column].column.name.as_str()).collect();
            Some(setting(format!("the primary key of {}", table.name), Vec::from_iter(names).join(", ")))
        };
        let keys: Vec<_> = Plan::inputs_first(plan.node.inputs()).into_iter().filter_map(key).collect();
        let branch = |parts: Parts| {
            let has_zone = parts.iter().any(|(_, term)| term.has_zone);
            let zone =
                has_zone.then(|| setting("the time zone".to_owned(), self.session().time_zone.to_string()));
            let parts =
                parts.into_iter().map(|(role, term)| Part { role, hash: term.hash, text: term.to_string() });
            parts.chain(zone).chain(keys.clone()).collect()
        };
        branches.into_iter().map(branch).collect()
    }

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
            shape: xxh3_64(format!("{} {}", plan.shape(), self.session().time_zone).as_bytes()),
            branches: self.branches(plan, parts),
            is_updating: inputs.iter().any(|input| input.is_updating()),
            inputs: inputs
                .iter()
                .filter(|_| aggregates)
                .map(|input| self.lineage.columns_of(input))
                .collect(),
        };
        self.graph.describe_operator(results, descriptor);
    }

    /// For the operator that turns a plan's changes into `upserts` by `key`.
    pub(super) fn describe_upserts(&mut self, plan: &Plan, key: &[usize], upserts: Stream) {
        let types: Vec<_> = plan.columns.iter().map(|column| &column.data_type).collect();
        let descriptor = Descriptor {
            shape: xxh3_64(format!("{types:?} {key:?}").as_bytes()),
            branches: self
                .branches(plan, self.lineage.results_of(plan, |index| format!("column {}", index + 1))),
            is_updating: plan.is_updating(),
            inputs: Vec::new(),
        };
        self.graph.describe_operator(upserts, descriptor);
    }

    /// The branches that a query adds to a sink's descriptor. `name` gives the sink's name for each column.
    pub(super) fn retractable_results(&self, plan: &Plan, name: impl Fn(usize) -> String) -> Vec<Vec<Part>> {
        if !plan.is_updating() {
            return Vec::new();
        }
        self.branches(plan, self.lineage.results_of(plan, |index| format!("column {}", name(index))))
    }
}
