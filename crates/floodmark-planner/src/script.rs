//! A planned script: its jobs in order.

use std::sync::Arc;

use floodmark_expr::Session;

use crate::plan::{Plan, Table};
use crate::{Diagnostic, Settings, Span};

/// Everything that a script asks for.
#[derive(Debug, Clone, Default)]
pub struct Script {
    pub steps: Vec<Step>,
    /// Every table that was declared, used or not, in order.
    pub tables: Vec<Arc<Table>>,
    /// The settings after the last statement.
    pub settings: Settings,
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
    pub session: Session,
    /// Where its state grows without bound, and where its results can depend on timing.
    pub notes: Vec<Diagnostic>,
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
}
