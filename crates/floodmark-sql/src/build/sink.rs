//! The end of a query: its constraints, and its sink.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use floodmark_base::{Result, bail};
use floodmark_connectors::{print, table as connectors};
use floodmark_expr::Rows;
use floodmark_operators::common::failing::{Screen, Site};
use floodmark_operators::common::transform::cloned;
use floodmark_operators::not_null::NotNull;
use floodmark_operators::upsert;
use floodmark_planner::Output;
use floodmark_planner::plan::Node;
use floodmark_planner::plan::{Changelog, Plan, Table};
use floodmark_runtime::Stream;
use floodmark_runtime::descriptor::Descriptor;

use super::Builder;
use super::order::Reader;
use crate::host::ResultInfo;

/// The tables that a job writes, each with the streams of all its INSERTs, which share one sink.
#[derive(Default)]
pub(super) struct Sinks(Vec<Written>);

struct Written {
    table: Arc<Table>,
    streams: Vec<Stream>,
    is_replay_unsafe: bool,
    descriptor: Descriptor,
}

impl Sinks {
    /// Adds a query. Its rows go to the host at once, or else wait for [`finish`](Self::finish).
    pub(super) fn add(&mut self, builder: &mut Builder<'_>, output: &Output) -> Result<()> {
        let plan = &output.plan;
        let upsert_key = upsert_key(builder, output);
        let mut stream = builder.stream_for(plan, reader(builder, output))?;
        let Some(table) = &output.sink else { return to_host(builder, stream, plan, upsert_key, None) };
        stream = enforce_not_null(builder, stream, plan, table);
        if is_printed(table) {
            builder.check_table(table, connectors::check_sink(table, builder.session()));
            return to_host(builder, stream, plan, upsert_key, Some(Arc::clone(table)));
        }
        let is_replay_unsafe = upsert_key.as_ref().is_some_and(|key| !upsert::is_replay_safe(plan, key));
        if let Some(key) = upsert_key {
            stream = upserts(builder, stream, plan, &table.name, &key);
        }
        let index = self.0.iter().position(|written| written.table == *table).unwrap_or_else(|| {
            let (table, streams, descriptor) = (Arc::clone(table), Vec::new(), Descriptor::default());
            self.0.push(Written { table, streams, is_replay_unsafe: false, descriptor });
            self.0.len() - 1
        });
        let written = &mut self.0[index];
        written.streams.push(stream);
        written.is_replay_unsafe |= is_replay_unsafe;
        if !table.is_upsert() && !table.capabilities.ignores_old_rows {
            let names: Vec<_> = table.written_columns().map(|(_, own)| &own.column.name).collect();
            written
                .descriptor
                .branches
                .extend(builder.retractable_results(plan, |index| names[index].clone()));
        }
        Ok(())
    }

    pub(super) fn finish(self, builder: &mut Builder<'_>) {
        for Written { table, streams, is_replay_unsafe, descriptor } in self.0 {
            let sink = connectors::sink(&table, is_replay_unsafe, builder.session());
            if let Some(sink) = builder.check_table(&table, sink) {
                let (name, stream) = (builder.unique_name(&table.name), builder.graph.union(&streams));
                builder.graph.sink(&name, stream, sink);
                builder.graph.describe_sink(descriptor);
            }
        }
    }
}

fn is_printed(table: &Table) -> bool {
    print::Target::of(table).is_some()
}

/// The columns by which a query's sink overwrites its rows, if it does.
pub(super) fn upsert_key(builder: &Builder<'_>, output: &Output) -> Option<Vec<usize>> {
    match &output.sink {
        Some(table) if !is_printed(table) => primary_key(table).filter(|_| table.is_upsert()),
        _ => builder.host.as_ref().and_then(|host| host.upsert_key()),
    }
}

/// What a query's sink needs of its rows.
pub(super) fn reader(builder: &Builder<'_>, output: &Output) -> Reader {
    match upsert_key(builder, output) {
        Some(key) if !upsert::replaces_by_key(&output.plan, &key) => Reader::Retracting,
        _ => Reader::Any,
    }
}

/// The plans whose only reader is a sink that has no use for the `-U` of an update, by their addresses.
pub(super) fn without_old_rows(builder: &Builder<'_>, outputs: &[Output]) -> HashSet<*const Plan> {
    let roots = || outputs.iter().map(|output| &output.plan);
    let mut readers = HashMap::<_, usize>::new();
    for plan in Plan::inputs_first(roots()).into_iter().flat_map(|plan| plan.node.inputs()).chain(roots()) {
        *readers.entry(Arc::as_ptr(plan)).or_default() += 1;
    }
    let ignores_them = |output: &&Output| {
        let is_own_key = |key: Vec<usize>| {
            output
                .plan
                .unique_key()
                .is_some_and(|own| own.len() == key.len() && own.iter().all(|column| key.contains(column)))
        };
        output.sink.as_ref().is_some_and(|table| table.capabilities.ignores_old_rows)
            || upsert_key(builder, output).is_some_and(is_own_key)
    };
    let mut plans = HashSet::new();
    for mut plan in outputs.iter().filter(ignores_them).map(|output| &output.plan) {
        while readers[&Arc::as_ptr(plan)] == 1 {
            plans.insert(Arc::as_ptr(plan));
            match &plan.node {
                Node::Calc { input, filter: None, projection } if Site::of(projection).is_none() => {
                    plan = input
                }
                _ => break,
            }
        }
    }
    plans
}

fn to_host(
    builder: &mut Builder<'_>,
    stream: Stream,
    plan: &Arc<Plan>,
    upsert_key: Option<Vec<usize>>,
    print_table: Option<Arc<Table>>,
) -> Result<()> {
    let info = ResultInfo {
        print_table,
        columns: plan.columns.clone(),
        updating: plan.changelog != Changelog::Append,
        plan: Arc::clone(plan),
        session: builder.session().clone(),
    };
    let stream = upsert_key.map_or(stream, |key| upserts(builder, stream, plan, "query", &key));
    let Some(host) = &mut builder.host else { bail!(Internal, "nothing takes the results") };
    host.results(builder.graph, stream, info)?;
    let branches = builder.retractable_results(plan, |index| plan.columns[index].name.clone());
    builder.graph.describe_sink(Descriptor { branches, ..Descriptor::default() });
    Ok(())
}

/// The changes of `plan` as one upsert or deletion after another.
fn upserts(builder: &mut Builder<'_>, stream: Stream, plan: &Plan, sink: &str, key: &[usize]) -> Stream {
    let is_live = builder.graph.is_live(stream);
    if upsert::needs_positions(plan, key, is_live) {
        builder.position_demands.add(plan);
    }
    let spec = upsert::spec(stream, plan, key, is_live, &builder.environment);
    let upserts = builder.graph.operator(&format!("UPSERT {sink}"), spec);
    builder.describe_upserts(plan, key, upserts);
    upserts
}

/// The primary key, as indexes among the written columns.
fn primary_key(table: &Table) -> Option<Vec<usize>> {
    let place = |&column: &usize| table.written_columns().position(|(index, _)| index == column);
    table.primary_key.as_ref()?.iter().map(place).collect()
}

fn enforce_not_null(builder: &mut Builder<'_>, stream: Stream, plan: &Plan, table: &Table) -> Stream {
    let required = table.written_columns().zip(0..);
    let required = required.filter(|((_, target), _)| !target.column.data_type.nullable);
    let columns: Vec<_> = required.map(|((_, target), index)| (index, target.column.name.clone())).collect();
    if columns.is_empty() {
        return stream;
    }
    let name = format!("NOT NULL of {}", table.name);
    let enforcer = NotNull { columns, drops: builder.options.drops_null_rows };
    if enforcer.drops || !plan.is_updating() {
        return builder.graph.transform(&name, stream, cloned(enforcer));
    }
    // An outer join's NULLs may go when the partner comes.
    let site = Site::new(&name, enforcer.columns.iter().map(|(index, _)| *index).collect());
    let test = move |rows: &Rows| enforcer.complete_rows(rows).map(drop);
    builder.screen(&name, stream, Screen { site, test })
}
