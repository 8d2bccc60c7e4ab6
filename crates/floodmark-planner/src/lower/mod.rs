//! Decides how each part of a query runs on a stream: a [`Rel`] in, a [`Plan`] out.
//!
//! Filters are carried down as far as they can go. On the way they turn a join into an interval or
//! window join, and a row number into a Top-N.

mod aggregate;
mod emit;
mod filters;
mod join;
mod join_strategy;
mod notes;
mod ordered;
mod over;
mod windows;

use std::sync::Arc;

pub(crate) use emit::check_emit_settings;
use filters::{limits_row_number, pushable, through_projection};
use floodmark_expr::{Expr, Field, SessionContext};

use crate::exprs::{conjunction, conjuncts, is_call, reads_only, substitute};
use crate::plan::{ChangelogMode, Column, Node, Plan, Rank, Table, TimeAttribute};
use crate::problems::{Problems, Result, all, invalid, unsupported};
use crate::rel::{Op, Rel};
use crate::settings::CDC_DUPLICATES;
use crate::{Diagnostic, Settings, Span};

/// Lowers the queries of one job.
pub(crate) struct Lowering<'a> {
    settings: &'a Settings,
    session: &'a SessionContext,
    notes: Vec<Diagnostic>,
    /// The first operator of the current query that makes it update, for messages.
    updating_because: Option<String>,
    /// The places of the STATE_TTL hints that an operator has taken.
    applied_hints: Vec<Span>,
    /// Whether this is the right side of a temporal join, which needs every version of a key even in batch mode.
    keeps_versions: bool,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(settings: &'a Settings, session: &'a SessionContext) -> Self {
        let mut lowering = Self {
            settings,
            session,
            notes: Vec::new(),
            updating_because: None,
            applied_hints: Vec::new(),
            keeps_versions: false,
        };
        lowering.note_settings();
        lowering
    }

    pub(crate) fn into_notes(self) -> Vec<Diagnostic> {
        self.notes
    }

    /// The plan of a whole query, whose columns have the names and types that the binder gave them.
    pub(crate) fn output(&mut self, rel: &Rel, sink: Option<&Table>, span: Span) -> Result<Arc<Plan>> {
        self.updating_because = None;
        let plan = self.lower(rel, Vec::new())?;
        let plan = self.settled_in_batch(plan);
        if let Some(sink) = sink.filter(|_| plan.is_updating())
            && sink.capabilities.changelog_mode == ChangelogMode::InsertOnly
            && !(sink.capabilities.takes_any_change || sink.takes_upserts())
        {
            let remedy =
                sink.capabilities.remedy_for_updates.unwrap_or("write to a table that takes updates");
            let message =
                format!("the table `{}` is append-only, but {}", sink.name, self.why_updating("the query"));
            return Err(invalid(span, message)
                .help(format!("{remedy}; or aggregate in windows, whose results are final")));
        }
        (0..plan.columns.len()).for_each(|column| self.note_time(&plan, column, span));
        let columns = named(&rel.fields, plan.columns.iter().map(|column| column.time_attribute));
        Ok(plan.calc(None, plan.all_columns(), columns))
    }

    /// The plan of the rows of `rel` that pass all the `filters`.
    fn lower(&mut self, rel: &Rel, mut filters: Vec<Expr>) -> Result<Arc<Plan>> {
        let span = rel.span;
        let plan = match &rel.op {
            Op::Scan(table) => self.scan(table, span)?,
            Op::Values(rows) => {
                let rows = rows.iter().map(|row| self.folded(row)).collect();
                Plan::new(Node::Values { rows }, plain(&rel.fields))
            }
            Op::Filter(conditions) => {
                filters.splice(0..0, self.folded(conditions).iter().flat_map(conjuncts));
                let pushed = pushable(&mut filters, |_| true);
                self.lower(&rel.inputs[0], pushed)?
            }
            Op::Project(exprs) => {
                let exprs = self.folded(exprs);
                let row_number =
                    matches!(rel.inputs[0].op, Op::RowNumber(_)).then(|| rel.inputs[0].width() - 1);
                let pushed = pushable(&mut filters, |filter| {
                    through_projection(filter, &exprs)
                        || row_number.is_some_and(|column| limits_row_number(filter, &exprs, column))
                });
                let input = self.lower(
                    &rel.inputs[0],
                    pushed.iter().map(|filter| substitute(filter, &exprs)).collect(),
                )?;
                self.check_exprs(&input, &exprs, span)?;
                let columns =
                    named(&rel.fields, exprs.iter().map(|expr| input.column_for(expr).time_attribute));
                input.calc(None, exprs, columns)
            }
            Op::Expand(projections) => {
                let input = self.input(rel)?;
                let columns = extended(&input, rel);
                Plan::new(Node::Expand { input, projections: projections.clone() }, columns)
            }
            Op::Union => self.union(rel, &std::mem::take(&mut filters))?,
            Op::Unnest { collection, ordinality, keep_empty } => {
                let input = self.filtered_input(rel, &mut filters)?;
                let (collection, columns) = (collection.fold(self.session), extended(&input, rel));
                Plan::new(
                    Node::Unnest {
                        input,
                        collection,
                        ordinality: *ordinality,
                        keep_empty: *keep_empty,
                        unread: Vec::new(),
                    },
                    columns,
                )
            }
            Op::Window { time_column, kind, partition_by } => {
                self.window_table(rel, *time_column, *kind, partition_by, &mut filters)?
            }
            Op::Aggregate(aggregation) => self.aggregate(rel, aggregation)?,
            Op::Over { window, frame, aggregates } => {
                let input = self.input(rel)?;
                self.over(rel, input, window, *frame, aggregates.clone())?
            }
            Op::RowNumber(window) => self.row_number(rel, window, &mut filters)?,
            Op::Sort { order_by, offset, limit } => self.sort(rel, order_by, *offset, *limit)?,
            Op::Join { kind, conditions, as_of } => {
                self.join(rel, *kind, conditions, as_of.as_ref(), &mut filters)?
            }
            Op::Match(search) => self.match_recognize(rel, search)?,
        };
        self.note_unapplied_hints(rel);
        self.filter(&plan, &filters, span)
    }

    fn input(&mut self, rel: &Rel) -> Result<Arc<Plan>> {
        self.lower(&rel.inputs[0], Vec::new())
    }

    /// The input of a node that passes its columns on, with the filters that read only those.
    fn filtered_input(&mut self, rel: &Rel, filters: &mut Vec<Expr>) -> Result<Arc<Plan>> {
        let input = &rel.inputs[0];
        self.lower(input, pushable(filters, |filter| reads_only(filter, |column| column < input.width())))
    }

    fn folded(&self, exprs: &[Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| expr.fold(self.session)).collect()
    }

    fn filter(&mut self, plan: &Arc<Plan>, filters: &[Expr], span: Span) -> Result<Arc<Plan>> {
        let Some(filter) = conjunction(filters, span)? else { return Ok(plan.clone()) };
        self.check_exprs(plan, filters, span)?;
        Ok(plan.calc(Some(filter), plan.all_columns(), plan.columns.clone()))
    }

    fn check_exprs(&mut self, input: &Plan, exprs: &[Expr], span: Span) -> Result<()> {
        self.note_volatile(exprs, span);
        for column in exprs.iter().filter(|expr| expr.as_call().is_some()).flat_map(Expr::columns) {
            self.note_time(input, column, span);
        }
        let is_event_time = |expr: &Expr| input.column_for(expr).time_attribute == Some(TimeAttribute::Event);
        let mut misused =
            |part: &Expr| is_call(part, "CURRENT_WATERMARK") && !part.arguments().iter().all(is_event_time);
        if exprs.iter().any(|expr| expr.any(&mut misused)) {
            return Err(
                invalid(span, "CURRENT_WATERMARK takes an event time attribute").help(TIME_ATTRIBUTE_HELP)
            );
        }
        Ok(())
    }

    fn scan(&mut self, table: &Table, span: Span) -> Result<Arc<Plan>> {
        if self.settings.is_batch() && table.is_endless() {
            return Err(invalid(
                span,
                format!("batch mode needs bounded input, but `{}` has no end", table.name),
            )
            .help("use streaming mode, or bound it, as with 'scan.bounded.mode' or 'number-of-rows'"));
        }
        self.note_table(table, span);
        let columns: Vec<_> = table.columns.iter().map(|own| own.column.clone()).collect();
        let scan = Node::Scan { table: table.folded(self.session), projection: (0..columns.len()).collect() };
        let scan = self.track(Plan::new(scan, columns), format!("the changelog `{}`", table.name));
        let repeats_changes = table.has_retractions() && self.settings.flag(CDC_DUPLICATES)? == Some(true);
        if !repeats_changes && !table.is_upsert() {
            if table.may_retract_in_part() && table.primary_key.is_some() {
                self.note_growth("reading a changelog with a primary key", "the last row of every key", span);
            }
            return Ok(scan);
        }
        let Some(key) = table.primary_key.clone() else {
            return Err(invalid(span, format!("'{CDC_DUPLICATES}' needs a primary key on `{}`", table.name))
                .help("add PRIMARY KEY (column, ...) NOT ENFORCED after its columns"));
        };
        self.note_growth("reading an upsert table", "the last row of every key", span);
        Ok(Plan::new(Node::ChangelogNormalize { input: scan.clone(), key }, scan.columns.clone()))
    }

    fn union(&mut self, rel: &Rel, filters: &[Expr]) -> Result<Arc<Plan>> {
        let inputs = all(rel.inputs.iter().map(|input| self.lower(input, filters.to_vec())))?;
        let shared_time = |index: usize| {
            let time = inputs[0].columns[index].time_attribute;
            time.filter(|_| inputs.iter().all(|input| input.columns[index].time_attribute == time))
        };
        let columns = named(&rel.fields, (0..rel.width()).map(shared_time));
        Ok(Plan::new(Node::Union { inputs }, columns))
    }

    /// Remembers `what` if it is the first cause of updates.
    fn track(&mut self, plan: Arc<Plan>, what: impl Into<String>) -> Arc<Plan> {
        if plan.is_updating() && !plan.node.inputs().iter().any(|input| input.is_updating()) {
            self.updating_because.get_or_insert(what.into());
        }
        plan
    }

    fn why_updating(&self, subject: &str) -> String {
        let cause = self.updating_because.as_ref().map(|what| format!(", because of {what}"));
        format!("{subject} updates its rows{}", cause.unwrap_or_default())
    }

    /// In batch mode, holds an updating relation back until it is final.
    fn settled_in_batch(&self, input: Arc<Plan>) -> Arc<Plan> {
        if !self.settings.is_batch() || !input.is_updating() {
            return input;
        }
        let columns = without_time(&input.columns);
        Plan::new(Node::Rank(Rank { at_end: true, ..Rank::of_all(input, Vec::new()) }), columns)
    }

    /// The input of an operator that cannot take back a row. `what` names the operator.
    fn append_only(&self, input: Arc<Plan>, what: &str, span: Span) -> Result<Arc<Plan>> {
        let input = self.settled_in_batch(input);
        if !input.is_updating() {
            return Ok(input);
        }
        Err(unsupported(span, format!("{what} on an updating input")).help(self.why_updating("its input")))
    }

    /// Makes sure that `column` is a time attribute. In batch mode any timestamp can become one.
    fn with_time_attribute(
        &self,
        input: Arc<Plan>,
        column: usize,
        what: &str,
        span: Span,
    ) -> Result<Arc<Plan>> {
        let Column { data_type, time_attribute, .. } = &input.columns[column];
        if time_attribute.is_some() {
            return Ok(input);
        }
        if !(self.settings.is_batch() && data_type.is_timestamp() && data_type.units_per_milli() == 1) {
            return Err(not_a_time_attribute(&input, column, what, span));
        }
        let input = self.settled_in_batch(input);
        let mut columns = input.columns.clone();
        columns[column].time_attribute = Some(TimeAttribute::Event);
        Ok(input.calc(None, input.all_columns(), columns))
    }
}

const TIME_ATTRIBUTE_HELP: &str = "a time attribute is a column with a WATERMARK, PROCTIME() or a window's window_time; \
    it stops being one in an expression, a regular join or an aggregate";

fn not_a_time_attribute(input: &Plan, column: usize, what: &str, span: Span) -> Problems {
    let Column { name, data_type, .. } = &input.columns[column];
    let problem =
        invalid(span, format!("{what} needs a time attribute, but `{name}` is a plain {}", data_type.kind));
    let mut source = (input, column);
    while let Node::Calc { input, projection, .. } = &source.0.node
        && let Some(column) = projection[source.1].as_column()
    {
        source = (input, column);
    }
    match &source.0.node {
        Node::Scan { table, .. } if table.watermark.is_none() && data_type.is_timestamp() => {
            let name = &source.0.columns[source.1].name;
            problem.help(format!(
                "add WATERMARK FOR {name} AS {name} - INTERVAL '5' SECOND to the table `{}`",
                table.name
            ))
        }
        _ => problem.help(TIME_ATTRIBUTE_HELP),
    }
}

fn named(fields: &[Field], times: impl IntoIterator<Item = Option<TimeAttribute>>) -> Vec<Column> {
    let column = |(field, time_attribute): (&Field, _)| Column {
        name: field.name.clone(),
        data_type: field.data_type.clone(),
        time_attribute,
    };
    fields.iter().zip(times).map(column).collect()
}

fn plain(fields: &[Field]) -> Vec<Column> {
    named(fields, std::iter::repeat(None))
}

/// The columns of `input`, then those that `rel` adds to them.
fn extended(input: &Plan, rel: &Rel) -> Vec<Column> {
    [input.columns.clone(), plain(&rel.fields[input.columns.len()..])].concat()
}

/// For rows that may come out after the watermark has passed their time.
fn without_time(columns: &[Column]) -> Vec<Column> {
    columns.iter().map(|column| Column { time_attribute: None, ..column.clone() }).collect()
}
