//! One pass from a job's plans to a graph of operators.
//!
//! The [`Builder`] walks each plan from its sink down to its scans, and adds nodes on the way back. A plan that several
//! queries share is added once, unless its readers differ in what they need of [the order](order) of its rows.
//! Operators are told what they must know of their neighbours, and never see the builder.
//!
//! A wrong table does not end the walk: it is noted, so that one run of `check` lists all of them.

mod descriptors;
mod dropped;
mod lookup;
mod order;
mod purpose;
mod read_fields;
mod scan;
mod sink;
mod stateful;
mod table_use;
mod time_options;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use floodmark_base::{Error, Result};
use floodmark_connectors::values::Values;
use floodmark_expr::{Evaluator, Expr, Rows, SessionContext};
use floodmark_operators::common::dropped::LateRows;
use floodmark_operators::common::exchange::RowsExchange;
use floodmark_operators::common::failing::{self, Screen, Site};
use floodmark_operators::common::positions::UnionInput;
use floodmark_operators::common::transform::cloned;
use floodmark_operators::ranking::{deduplicate, top_n};
use floodmark_operators::unnest::Unnest;
use floodmark_operators::window::{self, WindowTable};
use floodmark_operators::{Environment, calc, group, over, patterns, time_sort};
use floodmark_planner::plan::{Lineage, Node, Plan, Table};
use floodmark_planner::{Diagnostic, Output};
use floodmark_runtime::{Graph, OperatorSpec, SourceSpec, Stream, TransformSpec};

pub(crate) use self::descriptors::{destination, hash};
use self::dropped::Drops;
use self::order::{Demands, Reader};
pub(crate) use self::purpose::{Purpose, Stage, checksum_of};
use self::read_fields::ReadColumns;
use self::scan::Scanned;
use self::sink::Sinks;
use crate::host::Host;
use crate::settings::{JobOptions, named_key};

/// A batch may grow this many times over in one step before reads are made smaller.
const HARMLESS_FAN_OUT: u64 = 32;

/// Adds the nodes of one job to a graph.
pub(crate) struct Builder<'a> {
    graph: &'a mut Graph,
    environment: Environment,
    options: JobOptions,
    host: Option<&'a mut dyn Host>,
    drops: Drops,
    /// The tables whose rows an operator keeps or adds up, by their declaration indexes.
    accumulated_tables: BTreeSet<usize>,
    /// Those whose rows an operator finds again by their values.
    kept_tables: BTreeSet<usize>,
    /// Those whose watermarks something may go by.
    timed_tables: BTreeSet<usize>,
    /// Those that a temporal join reads versions of.
    versioned_tables: BTreeSet<usize>,
    /// What is read of each scan, by its address.
    read_columns: HashMap<*const Plan, ReadColumns>,
    /// The filter of each scan's only reader, by the scan's address.
    scan_filters: HashMap<*const Plan, Expr>,
    /// The tables that have taken what only one can read, by its name and their server's.
    exclusive: HashMap<String, String>,
    /// The plans whose updates need no `-U`.
    without_old_rows: HashSet<*const Plan>,
    position_demands: Demands,
    lineage: Lineage,
    exact_lineage: Lineage,
    pub(crate) purpose: Purpose,
    /// The results of the queries of a replay.
    counted: Vec<(Output, Stream)>,
    /// The transforms and operators that [hold back](failing) rows.
    failing_sites: Vec<Stream>,
    /// What each reader of a plan gets, by the plan's address. Each is kept alive, so that no other can get its address.
    streams: HashMap<(*const Plan, Reader), (Arc<Plan>, Stream)>,
    /// A plan is added more than once only where its live rows have readers with different needs.
    variants: HashMap<*const Plan, Vec<(Variant, Stream)>>,
    scans: HashMap<*const Plan, Scanned>,
    /// The plans that are being added, each an input of the one before, with their readers.
    path: Vec<(Arc<Plan>, Reader)>,
    /// How many sources and sinks have each name.
    name_counts: HashMap<String, usize>,
    diagnostics: Vec<Diagnostic>,
    max_fan_out: u64,
}

/// What tells apart the nodes that are made of one plan.
#[derive(PartialEq)]
struct Variant {
    inputs: Vec<Stream>,
    /// It stands for all the readers that can share the nodes.
    reader: Reader,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(
        graph: &'a mut Graph,
        session: SessionContext,
        options: JobOptions,
        host: Option<&'a mut dyn Host>,
    ) -> Self {
        Self {
            drops: Drops::new(host.as_ref().is_some_and(|host| host.wants_dropped_rows())),
            accumulated_tables: BTreeSet::new(),
            kept_tables: BTreeSet::new(),
            timed_tables: BTreeSet::new(),
            versioned_tables: BTreeSet::new(),
            graph,
            environment: Environment {
                session,
                ttl_ms: options.state_ttl_ms.filter(|_| !options.is_batch),
                max_state_bytes: options.max_state_bytes,
                repeats_unchanged_results: false,
            },
            options,
            host,
            read_columns: HashMap::new(),
            scan_filters: HashMap::new(),
            exclusive: HashMap::new(),
            without_old_rows: HashSet::new(),
            position_demands: Demands::default(),
            lineage: Lineage::default(),
            exact_lineage: Lineage::default(),
            purpose: Purpose::default(),
            counted: Vec::new(),
            failing_sites: Vec::new(),
            streams: HashMap::new(),
            variants: HashMap::new(),
            scans: HashMap::new(),
            path: Vec::new(),
            name_counts: HashMap::new(),
            diagnostics: Vec::new(),
            max_fan_out: 1,
        }
    }

    /// Adds the queries and their sinks, and returns those that failed.
    pub(crate) fn add_outputs<'o>(&mut self, outputs: &'o [Output]) -> Vec<(&'o Output, Error)> {
        self.lineage = Lineage::of(outputs.iter().map(|output| &output.plan));
        self.exact_lineage = Lineage::exact(outputs.iter().map(|output| &output.plan));
        self.accumulated_tables = table_use::accumulated_tables(outputs);
        self.kept_tables = table_use::kept_tables(outputs);
        self.timed_tables = table_use::timed_tables(outputs);
        self.versioned_tables = table_use::versioned_tables(outputs);
        self.without_old_rows = sink::without_old_rows(self, outputs);
        self.scan_filters = table_use::filters(outputs);
        self.read_columns = read_fields::of_scans(outputs);
        self.environment.repeats_unchanged_results =
            outputs.iter().any(|output| sink::upsert_key(self, output).is_some());
        outputs.iter().for_each(|output| self.drops.find_readers(&output.plan));
        let (mut failures, mut visited) = (Vec::new(), HashSet::new());
        // A `$dropped` table gathers from every node that can drop a row, so those are added first.
        for output in outputs {
            let added = self.add_before_drops(&output.plan, sink::reader(self, output), &mut visited);
            failures.extend(added.err().map(|error| (output, error)));
        }
        let mut sinks = Sinks::default();
        for output in outputs {
            failures.extend(sinks.add(self, output).err().map(|error| (output, error)));
        }
        failures.extend(sinks.finish(self));
        failures
    }

    /// Adds the largest parts of a plan that read no `$dropped` table.
    fn add_before_drops(
        &mut self,
        plan: &Arc<Plan>,
        reader: Reader,
        visited: &mut HashSet<(*const Plan, Reader)>,
    ) -> Result<()> {
        if !self.drops.is_reader(plan) {
            self.stream_for(plan, reader)?;
        } else if visited.insert((Arc::as_ptr(plan), reader)) {
            for input in order::streamed_inputs(plan) {
                self.add_before_drops(input, reader.of_input(plan, input), visited)?;
            }
        }
        Ok(())
    }

    /// The rows of an input of the plan that is being added.
    fn stream(&mut self, plan: &Arc<Plan>) -> Result<Stream> {
        let reader =
            self.path.last().map_or(Reader::Sequence, |(outer, reader)| reader.of_input(outer, plan));
        self.stream_for(plan, reader)
    }

    /// The rows of a plan. All its readers share them, unless one would then make another wait.
    fn stream_for(&mut self, plan: &Arc<Plan>, reader: Reader) -> Result<Stream> {
        if let Some((_, stream)) = self.streams.get(&(Arc::as_ptr(plan), reader)) {
            return Ok(*stream);
        }
        self.path.push((Arc::clone(plan), reader));
        let stream = self.find_or_add(plan, reader);
        self.path.pop();
        let stream = stream?;
        self.streams.insert((Arc::as_ptr(plan), reader), (Arc::clone(plan), stream));
        Ok(stream)
    }

    fn find_or_add(&mut self, plan: &Arc<Plan>, reader: Reader) -> Result<Stream> {
        let variant = self.variant(plan, reader)?;
        let known = self.variants.entry(Arc::as_ptr(plan)).or_default();
        if let Some((_, stream)) = known.iter().find(|(other, _)| *other == variant) {
            return Ok(*stream);
        }
        let original = known.first().map(|(_, stream)| *stream);
        let stream = self.add(plan, reader)?;
        self.describe_operator(plan, stream);
        // A scan's columns depend on all its readers.
        if !matches!(plan.node, Node::Scan { .. }) {
            self.graph.explain(stream, plan.explain_step());
        }
        if let Some(original) = original.filter(|_| order::need_not_wait(plan)) {
            self.graph.mark_copy(stream, original);
        }
        self.variants.entry(Arc::as_ptr(plan)).or_default().push((variant, stream));
        Ok(stream)
    }

    fn variant(&mut self, plan: &Plan, reader: Reader) -> Result<Variant> {
        if let Node::Scan { table, projection } = &plan.node
            && table.dropped_from.is_none()
        {
            let scanned = self.scanned(plan, table, projection)?;
            let reader = scanned.reader_served(plan, reader, self.graph.is_live(scanned.stream));
            return Ok(Variant { inputs: Vec::new(), reader });
        }
        let inputs = order::streamed_inputs(plan).into_iter().map(|input| self.stream(input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let is_out_of_turn = order::need_not_wait(plan)
            && !reader.waits()
            && inputs.iter().any(|&input| self.graph.is_live(input));
        Ok(Variant { inputs, reader: if is_out_of_turn { Reader::Any } else { Reader::Sequence } })
    }

    fn scanned(&mut self, plan: &Plan, table: &Arc<Table>, projection: &[usize]) -> Result<Scanned> {
        if let Some(scanned) = self.scans.get(&std::ptr::from_ref(plan)) {
            return Ok(scanned.clone());
        }
        let scanned = scan::build(self, plan, table, projection)?;
        self.scans.insert(plan, scanned.clone());
        Ok(scanned)
    }

    /// Whether an input's rows may be long in coming, so that an operator takes them out of turn if it can.
    fn reads_live_rows(&mut self, input: &Arc<Plan>) -> Result<bool> {
        let stream = self.stream(input)?;
        Ok(self.graph.is_live(stream))
    }

    fn add(&mut self, plan: &Plan, reader: Reader) -> Result<Stream> {
        let session = self.session().clone();
        match &plan.node {
            Node::Scan { table, projection } => match &table.dropped_from {
                Some(source) => dropped::build_scan(self, source, projection),
                None => Ok(self
                    .scanned(plan, table, projection)?
                    .changes_for(self, plan, table, projection, reader)),
            },
            Node::Values { rows } => {
                let (name, source) =
                    (self.unique_name("VALUES"), Arc::new(Values::new(&plan.columns, rows, &session)));
                Ok(self.graph.source(&name, SourceSpec { source, declaration_index: usize::MAX }).rows)
            }
            Node::Calc { input, filter, projection } => {
                let name = if filter.is_some() { "WHERE" } else { "SELECT" };
                self.calc(name, input, filter.as_ref(), std::slice::from_ref(projection))
            }
            Node::Expand { input, projections } => {
                self.note_fan_out(projections.len() as u64);
                self.calc("GROUPING SETS", input, None, projections)
            }
            Node::Union { inputs } => self.union(inputs),
            Node::WindowTable { input, windowing, partition_by } => {
                let added = &plan.columns[input.columns.len()..];
                self.window_table(&WindowTable { input, windowing: *windowing, partition_by, added })
            }
            Node::WindowAggregate { input, windowing, keys, aggregates, properties, emit } => {
                let property_columns = &plan.columns[keys.len() + aggregates.len()..];
                let properties = properties.iter().copied().zip(property_columns).collect();
                let query =
                    window::Query { input, windowing: *windowing, keys, aggregates, properties, emit: *emit };
                self.window_aggregate(&query)
            }
            Node::GroupAggregate { input, keys, aggregates, ttl_hint_ms, at_end } => {
                let query =
                    group::Query { input, keys, aggregates, ttl_hint_ms: *ttl_hint_ms, at_end: *at_end };
                self.group_aggregate(plan, &query)
            }
            Node::Join(join) => self.join(plan, join),
            Node::Rank(rank) => {
                let input = self.stream(&rank.input)?;
                let is_endless = !self.graph.is_bounded(input);
                self.row_operator(
                    plan,
                    &top_n::blueprint(rank, &plan.columns, is_endless, &self.environment)?,
                )
            }
            Node::Deduplicate { input, keys, time_column, keep_last } => self.row_operator(
                plan,
                &deduplicate::blueprint(input, keys, *time_column, *keep_last, &self.environment)?,
            ),
            Node::ChangelogNormalize { input, key } => {
                self.row_operator(plan, &deduplicate::normalize(input, key, &self.environment)?)
            }
            Node::Over(window) => {
                let is_live = self.reads_live_rows(&window.input)?;
                self.row_operator(plan, &over::blueprint(window, &plan.columns, is_live, &self.environment)?)
            }
            Node::TimeSort { input, time_column, then_by } => {
                self.row_operator(plan, &time_sort::blueprint(input, *time_column, then_by)?)
            }
            Node::MatchRecognize(search) => {
                self.row_operator(plan, &patterns::blueprint(search, &self.environment)?)
            }
            Node::Unnest { input, collection, ordinality, keep_empty, unread } => {
                let unnest = Unnest::new(collection, *ordinality, *keep_empty, unread, &session)?;
                let mut stream = self.stream(input)?;
                if let Some(site) = Site::of([collection]).filter(|_| input.is_updating()) {
                    let evaluator = Evaluator::new(collection, &session)?;
                    let test = move |rows: &Rows| evaluator.evaluate(rows.batch()).map(drop);
                    stream = self.screen("collections of UNNEST", stream, Screen { site, test });
                }
                Ok(self.graph.transform("UNNEST", stream, cloned(unnest)))
            }
        }
    }

    fn union(&mut self, inputs: &[Arc<Plan>]) -> Result<Stream> {
        let mut streams = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let may_repeat_positions = order::may_state_positions(input)
                && !table_use::tables_under([input]).is_disjoint(&table_use::tables_under(&inputs[..index]));
            streams.push(if may_repeat_positions {
                self.transform("UNION ALL", input, cloned(UnionInput(index as u32)))?
            } else {
                self.stream(input)?
            });
        }
        Ok(self.graph.union(&streams))
    }

    fn calc(
        &mut self,
        name: &str,
        input: &Arc<Plan>,
        filter: Option<&Expr>,
        projections: &[Vec<Expr>],
    ) -> Result<Stream> {
        let site =
            Site::of(filter.into_iter().chain(projections.iter().flatten())).filter(|_| input.is_updating());
        let holds_back = site.is_some();
        let spec = calc::holding_spec(input.columns.len(), filter, projections, site, self.session())?;
        let results = self.transform(name, input, spec)?;
        self.failing_sites.extend(holds_back.then_some(results));
        Ok(results)
    }

    /// Adds a transform that [holds back](failing) the rows which fail a test.
    fn screen<T>(&mut self, name: &str, input: Stream, screen: Screen<T>) -> Stream
    where
        T: Fn(&Rows) -> Result<()> + Clone + Send + Sync + 'static,
    {
        let passing = self.graph.transform(name, input, cloned(screen));
        self.failing_sites.push(passing);
        passing
    }

    fn session(&self) -> &SessionContext {
        &self.environment.session
    }

    /// Adds a transform over the rows of a plan.
    fn transform(&mut self, name: &str, input: &Arc<Plan>, spec: TransformSpec) -> Result<Stream> {
        let input = self.stream(input)?;
        Ok(self.graph.transform(name, input, spec))
    }

    /// Adds an operator over plans, each with its key columns. Input `i` sends its late rows to port `1 + i`.
    fn operator(
        &mut self,
        name: &str,
        mut spec: OperatorSpec,
        inputs: &[(&Arc<Plan>, &[usize])],
    ) -> Result<Stream> {
        for (plan, keys) in inputs {
            spec = spec.input(self.stream(plan)?, RowsExchange::new(&plan.columns, keys));
        }
        let is_keyed = inputs.iter().any(|(_, keys)| !keys.is_empty());
        let output = self.graph.operator(name, if is_keyed { spec } else { spec.without_keys() });
        (0..inputs.len()).for_each(|input| self.drops.gather(self.graph, output, 1 + input));
        Ok(output)
    }

    /// What an operator needs to drop rows of one of its inputs.
    fn late_rows(&mut self, operator: &str, input: usize, plan: &Arc<Plan>) -> Result<LateRows> {
        self.stream(plan)?;
        Ok(self.drops.late_rows(operator, input, plan))
    }

    /// The name, with a number if another source or sink has it, since it also names their state.
    fn unique_name(&mut self, name: &str) -> String {
        let count = self.name_counts.entry(name.to_owned()).or_default();
        *count += 1;
        if *count == 1 { name.to_owned() } else { format!("{name} ({count})") }
    }

    /// Takes note of what is wrong with a table, so that building can go on to find other problems.
    fn check_table<T>(&mut self, table: &Table, result: Result<T, Vec<Error>>) -> Option<T> {
        let diagnostic = |error: Error| {
            let key = named_key(&error, table.options.keys().map(String::as_str));
            let span = key.map_or(table.span, |key| table.option_span(key));
            Diagnostic::from_error(span, &error.at(format_args!("table `{}`", table.name)))
        };
        if let Some((key, note)) = floodmark_connectors::table::leftover_note(table) {
            let note = Diagnostic::note(table.option_span(&key), format!("table `{}`: {note}", table.name));
            if !self.diagnostics.contains(&note) {
                self.diagnostics.push(note);
            }
        }
        result.map_err(|errors| self.diagnostics.extend(errors.into_iter().map(diagnostic))).ok()
    }

    /// Completes the graph, and returns the problems of tables and the notes.
    pub(crate) fn finish(mut self) -> Vec<Diagnostic> {
        if !self.failing_sites.is_empty() {
            let ports: Vec<_> =
                self.failing_sites.iter().map(|site| self.graph.port(*site, failing::PORT)).collect();
            let spec = failing::held_back_spec(self.graph.union(&ports));
            self.graph.operator("Failing rows", spec);
        }
        self.count_tables();
        self.diagnostics
    }

    /// A step makes up to this many rows of each.
    fn note_fan_out(&mut self, rows: u64) {
        self.max_fan_out = self.max_fan_out.max(rows);
    }

    /// A size for reads with which no step makes a huge batch.
    pub(crate) fn fitting_batch_bytes(&self, wanted: usize) -> usize {
        wanted.div_ceil(self.max_fan_out.div_ceil(HARMLESS_FAN_OUT) as usize)
    }
}
