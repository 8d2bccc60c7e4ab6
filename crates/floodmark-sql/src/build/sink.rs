//! The end of a query: its constraints, and its sink.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use floodmark_base::{Error, Result, bail};
use floodmark_connectors::table::EventTime;
use floodmark_connectors::{print, table as connectors};
use floodmark_expr::{Rows, TypeKind};
use floodmark_operators::common::failing::{Screen, Site};
use floodmark_operators::common::transform::cloned;
use floodmark_operators::not_null::NotNull;
use floodmark_operators::upsert;
use floodmark_planner::Output;
use floodmark_planner::plan::{Node, Plan, Table};
use floodmark_runtime::Stream;

use super::Builder;
use super::order::Reader;
use crate::host::ResultInfo;

/// The queries of a job, by the table that they write.
#[derive(Default)]
pub(super) struct Sinks<'o>(Vec<Written<'o>>);

/// Queries that share one sink.
struct Written<'o> {
    outputs: Vec<&'o Output>,
    streams: Vec<Stream>,
    is_replay_unsafe: bool,
}

impl<'o> Sinks<'o> {
    /// Adds a query. Its rows go to the host at once, or else wait for [`finish`](Self::finish).
    pub(super) fn add(&mut self, builder: &mut Builder<'_>, output: &'o Output) -> Result<()> {
        let plan = &output.plan;
        let upsert_key = upsert_key(builder, output);
        let mut stream = builder.stream_for(plan, reader(builder, output))?;
        if let Some(table) = &output.sink {
            stream = enforce_not_null(builder, stream, plan, table);
        }
        let is_replay_unsafe = upsert_key.as_ref().is_some_and(|key| !upsert::is_replay_safe(plan, key));
        let table = output.sink.as_ref().filter(|table| !is_printed(table));
        if let Some(key) = upsert_key {
            stream = upserts(builder, stream, output, table.map_or("query", |table| &table.name), &key);
        }
        if table.is_none() {
            return add_sink(
                builder,
                &Written { outputs: vec![output], streams: vec![stream], is_replay_unsafe },
            );
        }
        let index =
            self.0.iter().position(|written| written.outputs[0].sink == output.sink).unwrap_or_else(|| {
                self.0.push(Written { outputs: Vec::new(), streams: Vec::new(), is_replay_unsafe: false });
                self.0.len() - 1
            });
        let written = &mut self.0[index];
        written.outputs.push(output);
        written.streams.push(stream);
        written.is_replay_unsafe |= is_replay_unsafe;
        Ok(())
    }

    /// It returns the queries whose sinks have failed.
    pub(super) fn finish(self, builder: &mut Builder<'_>) -> Vec<(&'o Output, Error)> {
        let failure = |written: &Written<'o>| Some((written.outputs[0], add_sink(builder, written).err()?));
        self.0.iter().filter_map(failure).collect()
    }
}

fn add_sink(builder: &mut Builder<'_>, written: &Written<'_>) -> Result<()> {
    let (first, stream) = (written.outputs[0], builder.graph.union(&written.streams));
    if let Some(case) = builder.options.test_case.clone() {
        let (key, has_instants) =
            (upsert_key(builder, first), matches!(event_time(&written.outputs), EventTime::Instant));
        let (name, spec) = case.sink(first, stream, key, has_instants, builder.session());
        builder.graph.operator(&name, spec);
        return Ok(());
    }
    let descriptor = builder.sink_descriptor(&written.outputs, upsert_key(builder, first).is_some());
    let Some((stream, Output { plan, sink, .. })) = builder.divert(stream, first) else { return Ok(()) };
    match sink {
        Some(table) if !is_printed(&table) => {
            let sink = connectors::sink(
                &table,
                written.is_replay_unsafe,
                event_time(&written.outputs),
                builder.session(),
            );
            let Some(sink) = builder.check_table(&table, sink) else { return Ok(()) };
            let name = builder.unique_name(&table.name);
            builder.graph.sink(&name, stream, sink);
            super::checksum_of(first).into_iter().for_each(|checksum| builder.graph.sum_up_sink(checksum));
        }
        print_table => to_host(builder, stream, plan, print_table)?,
    }
    builder.graph.describe_sink(descriptor);
    Ok(())
}

fn event_time(outputs: &[&Output]) -> EventTime {
    let plans = Plan::inputs_first(outputs.iter().map(|output| &output.plan));
    let tables = plans
        .iter()
        .filter_map(|plan| if let Node::Scan { table, .. } = &plan.node { Some(table) } else { None });
    let kinds: Vec<_> = tables
        .filter_map(|table| Some(&table.columns[table.watermark.as_ref()?.column].column.data_type.kind))
        .collect();
    match kinds.iter().any(|kind| matches!(kind, TypeKind::TimestampLtz(_))) {
        _ if kinds.is_empty() => EventTime::None,
        true => EventTime::Instant,
        false => EventTime::Local,
    }
}

fn is_printed(table: &Table) -> bool {
    print::Target::of(table).is_some()
}

/// The columns by which a query's sink overwrites its rows, if it does.
pub(super) fn upsert_key(builder: &Builder<'_>, output: &Output) -> Option<Vec<usize>> {
    match &output.sink {
        Some(table) if !is_printed(table) => primary_key(table).filter(|_| table.takes_upserts()),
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
        let is_own_sink = builder.options.test_case.is_none();
        (is_own_sink && output.sink.as_ref().is_some_and(|table| table.capabilities.ignores_old_rows))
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
    plan: Arc<Plan>,
    print_table: Option<Arc<Table>>,
) -> Result<()> {
    if let Some(table) = &print_table {
        builder.check_table(table, connectors::check_sink(table, builder.session()));
    }
    let info = ResultInfo {
        print_table,
        columns: plan.columns.clone(),
        updating: plan.is_updating() || builder.purpose.sends_deletions(),
        plan,
        session: builder.session().clone(),
    };
    let Some(host) = &mut builder.host else { bail!(Internal, "nothing takes the results") };
    host.results(builder.graph, stream, info)
}

/// The changes of a query as one upsert or deletion after another.
fn upserts(builder: &mut Builder<'_>, stream: Stream, output: &Output, sink: &str, key: &[usize]) -> Stream {
    let (plan, is_live) = (&*output.plan, builder.graph.is_live(stream));
    if upsert::needs_positions(plan, key, is_live) {
        builder.position_demands.add(plan);
    }
    let spec = upsert::spec(stream, plan, key, is_live, &builder.environment);
    let upserts = builder.graph.operator(&format!("UPSERT {sink}"), spec);
    builder.describe_upserts(output, key, upsert::keeps_rows(plan, key, is_live), upserts);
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
