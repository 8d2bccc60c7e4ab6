//! A planned script: its jobs in order.

use std::sync::Arc;

use floodmark_expr::SessionContext;

use crate::plan::{Node, Plan, Table};
use crate::{Declaration, Diagnostic, QueryText, Settings, Span};

/// Everything that a script asks for.
#[derive(Debug, Clone, Default)]
pub struct Script {
    pub steps: Vec<Step>,
}

impl Script {
    /// The steps that read data.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.steps.iter().filter_map(|step| match step {
            Step::Job(job) => Some(job),
            Step::Text(_) => None,
        })
    }
}

/// Something to do, after the steps before it have ended.
#[derive(Debug, Clone)]
pub enum Step {
    Job(Job),
    /// The answer to EXPLAIN, DESCRIBE or SHOW, ending in a newline.
    Text(String),
}

/// Queries that run together. All scans of a table with the same options are one `Arc`.
#[derive(Debug, Clone)]
pub struct Job {
    pub outputs: Vec<Output>,
    /// The settings in force at its statements.
    pub settings: Settings,
    /// The time zone and the users' functions under which its expressions run.
    pub session: SessionContext,
    /// Where its state grows without bound, and where its results can depend on timing.
    pub notes: Vec<Diagnostic>,
    /// Those of its session, up to the end of its script.
    pub declarations: Arc<[Declaration]>,
}

impl Job {
    /// The table of a `later` job that cannot be used beside this one, since it reads or replaces what this has
    /// yet to finish with. A reader that has no end will see the rows whenever they come.
    pub fn holds_up<'a>(&self, later: &'a Self) -> Option<&'a Table> {
        let sinks = || later.outputs.iter().filter_map(|output| output.sink.as_deref());
        let sources = || later.outputs.iter().flat_map(Output::sources).filter(|source| !source.is_endless());
        let mut bounded = self.outputs.iter().filter(|output| !output.sources().any(Table::is_endless));
        bounded.find_map(|output| {
            let is_written = |table: &&Table| output.sink.iter().any(|sink| sink.shares_storage_with(table));
            let is_read = |table: &&Table| output.sources().any(|source| source.shares_storage_with(table));
            let files = sinks().filter(|sink| sink.has_files());
            sources().chain(files).find(is_written).or_else(|| sinks().find(is_read))
        })
    }
}

/// One query and where its rows go.
#[derive(Debug, Clone)]
pub struct Output {
    /// With a sink, its columns are the sink's [`Table::written_columns`], by order, name and type,
    /// except that they may be nullable where the sink's are not.
    pub plan: Arc<Plan>,
    /// `None` for a SELECT.
    pub sink: Option<Arc<Table>>,
    /// The statement.
    pub span: Span,
    pub text: QueryText,
}

impl Output {
    /// That of its sink, or `SELECT`.
    pub fn table_name(&self) -> &str {
        self.sink.as_ref().map_or("SELECT", |table| &table.name)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Table> {
        Plan::inputs_first([&self.plan]).into_iter().filter_map(|plan| match &plan.node {
            Node::Scan { table, .. } => Some(&**table),
            _ => None,
        })
    }
}
