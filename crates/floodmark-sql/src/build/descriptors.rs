//! Tells the runtime what each state means, from the [lineage](floodmark_planner::plan::Lineage) of the job's plans.

use std::collections::BTreeSet;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use floodmark_planner::Output;
use floodmark_planner::plan::{Column, Node, Parts, Plan, Storage, Table, stored_kind};
use floodmark_runtime::Stream;
use floodmark_runtime::descriptor::{Descriptor, Part};
use floodmark_state::codec;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::Builder;

impl Builder<'_> {
    /// The parts of each branch of a plan, with the settings that they depend on.
    fn branches(&self, plan: &Plan, branches: Vec<Parts>) -> Vec<Vec<Part>> {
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
            let parts = parts.into_iter().map(|(role, term)| Part {
                role,
                hash: term.hash,
                width: term.width,
                text: term.to_string(),
            });
            parts.chain(zone).chain(keys.clone()).collect()
        };
        branches.into_iter().map(branch).collect()
    }

    /// The same for a query's results. A NOT NULL column is a filter like any other, whether it drops rows or holds them back.
    fn branches_of_results(&self, output: &Output, role: impl Fn(usize) -> Option<String>) -> Vec<Vec<Part>> {
        let targets = output.sink.iter().flat_map(|table| table.written_columns());
        let nullable = targets
            .zip(&output.plan.columns)
            .filter(|(_, own)| own.data_type.nullable && output.plan.is_updating());
        let nulls = nullable.map(|((_, target), _)| {
            let Column { name, data_type, .. } = &target.column;
            setting(
                format!("a row with NULL in `{name}`"),
                if data_type.nullable { "written" } else { "not written" }.to_owned(),
            )
        });
        let nulls: Vec<_> = nulls.collect();
        let branches = self.branches(&output.plan, self.lineage.results_of(&output.plan, role));
        branches.into_iter().map(|parts| [parts, nulls.clone()].concat()).collect()
    }

    /// For the operator that makes the `results` of a plan.
    pub(super) fn describe_operator(&mut self, plan: &Plan, results: Stream) {
        let parts = self.lineage.state_of(plan);
        if parts.iter().all(Vec::is_empty) {
            return;
        }
        let inputs = plan.node.inputs();
        let is_updating = inputs.iter().any(|input| input.is_updating());
        let descriptor = Descriptor {
            shape: hash(&(plan.shape(), self.session().time_zone.to_string())),
            branches: self.branches(plan, parts),
            past: self.exact_lineage.rows_of(plan),
            is_updating,
            needs_retracted_rows: is_updating && !matches!(plan.node, Node::ChangelogNormalize { .. }),
            has_updating_results: plan.is_updating(),
            inputs: inputs.iter().map(|input| self.lineage.columns_of(input)).collect(),
            table: String::new(),
        };
        self.graph.describe_operator(results, descriptor);
    }

    /// For the operator that turns a plan's changes into `upserts` by `key`.
    pub(super) fn describe_upserts(
        &mut self,
        output: &Output,
        key: &[usize],
        keeps_rows: bool,
        upserts: Stream,
    ) {
        let plan = &*output.plan;
        let kept = key.iter().copied().chain((0..plan.columns.len()).filter(|_| keeps_rows));
        let types: Vec<_> = kept.map(|index| stored_kind(&plan.columns[index].data_type)).collect();
        let role = |index: usize| match key.iter().position(|column| *column == index) {
            Some(place) => Some(format!("key {}", place + 1)),
            None if keeps_rows => Some(format!("column {}", index + 1)),
            None => plan.is_updating().then(|| format!("column {}", plan.columns[index].name)),
        };
        let mut branches = self.branches_of_results(output, role);
        branches.iter_mut().for_each(|parts| parts.extend(output.sink.as_deref().and_then(message_key)));
        let descriptor = Descriptor {
            shape: hash(&(types, keeps_rows.then_some(key))),
            branches,
            past: self.past_of_results(plan),
            is_updating: plan.is_updating(),
            has_updating_results: true,
            inputs: vec![self.lineage.columns_of(plan)],
            ..Descriptor::default()
        };
        self.graph.describe_operator(upserts, descriptor);
    }

    /// It is the same for two queries that give the same table from the same input.
    fn past_of_results(&self, plan: &Plan) -> u64 {
        hash(&(self.exact_lineage.rows_of(plan), self.lineage.columns_of(plan)))
    }

    /// For the sink that takes these queries.
    pub(super) fn sink_descriptor(&self, outputs: &[&Output], takes_upserts: bool) -> Descriptor {
        let table = outputs.first().and_then(|output| output.sink.as_deref());
        let ignores_old_rows =
            takes_upserts || table.is_some_and(|table| table.capabilities.ignores_old_rows);
        let plans = || outputs.iter().map(|output| &output.plan);
        let retracting = outputs.iter().filter(|output| output.plan.is_updating() && !ignores_old_rows);
        let branches = retracting.flat_map(|output| {
            self.branches_of_results(output, |index| {
                Some(format!("column {}", output.plan.columns[index].name))
            })
        });
        let mut pasts: Vec<_> = plans().map(|plan| self.past_of_results(plan)).collect();
        pasts.sort_unstable();
        Descriptor {
            shape: table.map_or(0, destination),
            branches: branches.collect(),
            past: hash(&pasts),
            is_updating: takes_upserts || plans().any(|plan| plan.is_updating()),
            table: outputs.first().map(|output| output.table_name().to_owned()).unwrap_or_default(),
            ..Descriptor::default()
        }
    }
}

/// In a topic the names are part of a key, so a message under other names would replace none.
fn message_key(table: &Table) -> Option<Part> {
    let is_topic = table.capabilities.storage.iter().any(|storage| matches!(storage, Storage::Log(_)));
    let key = table.primary_key.as_ref().filter(|_| is_topic)?;
    let names: Vec<_> = key.iter().map(|&column| table.columns[column].column.name.as_str()).collect();
    Some(setting("the key of the messages".to_owned(), names.join(", ")))
}

fn setting(role: String, text: String) -> Part {
    Part { role, hash: xxh3_64(text.as_bytes()), width: 0, text }
}

pub(crate) fn hash(value: &impl Serialize) -> u64 {
    let mut bytes = Vec::new();
    codec::write(value, &mut bytes).map_or(0, |()| xxh3_64(&bytes))
}

/// A hash of where a table's rows go.
pub(crate) fn destination(table: &Table) -> u64 {
    let place = |storage: &Storage| match storage {
        Storage::Files(path) => {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            parts.collect::<PathBuf>().to_string_lossy().into_owned()
        }
        Storage::Log(name) | Storage::Table(name) => name.clone(),
    };
    hash(&(&table.capabilities.connector, Vec::from_iter(table.capabilities.storage.iter().map(place))))
}
