//! The order in which an operator stores its keys, aggregates and columns.
//!
//! That order follows from how a query happens to be written. A checkpoint holds it, so that a query which has been
//! rewritten can be [rearranged](super::rearrange) to fit the state, which is far cheaper than the other way round.
//!
//! These structs are a stored format.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use floodmark_expr::DataType;
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::plan::{Aggregate, JoinStrategy, Lineage, Node, Plan};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LayoutColumn {
    pub name: String,
    pub data_type: DataType,
    /// Its [lineage](Lineage) in each branch.
    hashes: Vec<u64>,
}

impl LayoutColumn {
    pub(super) fn all_of(plan: &Plan, lineage: &Lineage) -> Vec<Self> {
        let columns = plan.columns.iter().zip(lineage.columns_of(plan));
        columns
            .map(|(own, hashes)| Self { name: own.name.clone(), data_type: own.data_type.clone(), hashes })
            .collect()
    }

    /// Whether both have the same values, though one may have more branches.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let within = |few: &[u64], many: &[u64]| few.iter().all(|hash| many.contains(hash));
        within(&self.hashes, &other.hashes) || within(&other.hashes, &self.hashes)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The columns of each input; for a scan, its own.
    pub inputs: Vec<Vec<LayoutColumn>>,
    /// For each key, its column in each input.
    pub keys: Vec<Vec<usize>>,
    pub aggregates: Vec<Aggregate>,
    /// What the operator is, whatever the order of these: its rows in each branch.
    origins: Vec<u64>,
    /// The same with all conditions.
    exact_rows: u64,
    /// The tables that its results reach.
    tables: BTreeSet<String>,
}

/// The key columns of each input of a node that has a layout.
pub(super) fn keys_mut(node: &mut Node) -> Option<Vec<&mut Vec<usize>>> {
    Some(match node {
        // A changelog's rows are kept to complete its changes.
        Node::Scan { table, .. } if table.is_upsert() || table.has_retractions() => Vec::new(),
        Node::GroupAggregate { keys, .. }
        | Node::WindowAggregate { keys, .. }
        | Node::Deduplicate { keys, .. } => {
            vec![keys]
        }
        Node::ChangelogNormalize { key, .. } => vec![key],
        Node::Rank(rank) => vec![&mut rank.partition_by],
        Node::Over(over) => vec![&mut over.partition_by],
        Node::MatchRecognize(search) => vec![&mut search.partition_by],
        Node::TimeSort { .. } => Vec::new(),
        Node::Join(join) if join.strategy != JoinStrategy::Lookup => {
            vec![&mut join.left_keys, &mut join.right_keys]
        }
        _ => return None,
    })
}

pub(super) fn aggregates_mut(node: &mut Node) -> Option<&mut Vec<Aggregate>> {
    match node {
        Node::GroupAggregate { aggregates, .. } | Node::WindowAggregate { aggregates, .. } => {
            Some(aggregates)
        }
        Node::Over(over) => Some(&mut over.aggregates),
        _ => None,
    }
}

impl Layout {
    /// How likely it is that a stored layout is this one's, if it can be at all.
    pub(super) fn affinity(&self, stored: &Self) -> Option<(bool, bool)> {
        let is_same_operator = self.inputs.len() == stored.inputs.len()
            && self.origins.iter().any(|origin| stored.origins.contains(origin));
        is_same_operator
            .then(|| (!self.tables.is_disjoint(&stored.tables), self.exact_rows == stored.exact_rows))
    }
}

impl Job {
    /// Each plan that has a layout, inputs first.
    pub fn layouts(&self) -> Vec<(&Arc<Plan>, Layout)> {
        let roots = || self.outputs.iter().map(|output| &output.plan);
        let (lineage, exact) = (Lineage::of(roots()), Lineage::exact(roots()));
        let mut tables: HashMap<*const Plan, BTreeSet<String>> = HashMap::new();
        for output in &self.outputs {
            for plan in Plan::inputs_first([&output.plan]) {
                tables.entry(Arc::as_ptr(plan)).or_default().insert(output.table_name().to_owned());
            }
        }
        let mut layout = |plan: &Arc<Plan>| {
            let mut node = plan.node.clone();
            let keys = keys_mut(&mut node)?;
            let key = |index: usize| keys.iter().map(|of_input| of_input[index]).collect();
            let keys = (0..keys.first().map_or(0, |first| first.len())).map(key).collect();
            let mut inputs = plan.node.inputs();
            inputs.extend(inputs.is_empty().then_some(plan));
            Some(Layout {
                inputs: inputs.into_iter().map(|input| LayoutColumn::all_of(input, &lineage)).collect(),
                keys,
                aggregates: aggregates_mut(&mut node).map(std::mem::take).unwrap_or_default(),
                origins: lineage.origins_of(plan),
                exact_rows: exact.rows_of(plan),
                tables: tables.remove(&Arc::as_ptr(plan))?,
            })
        };
        Plan::inputs_first(roots()).into_iter().filter_map(|plan| Some((plan, layout(plan)?))).collect()
    }
}
