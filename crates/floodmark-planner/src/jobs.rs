//! Which statements run together, and their plans as one job.

use std::rc::Rc;
use std::sync::Arc;

use floodmark_expr::Session;

use crate::lower::Lowering;
use crate::optimize::optimize;
use crate::plan::Table;
use crate::problems::{Problems, all};
use crate::rel::{Op, Rel};
use crate::settings::DML_SYNC;
use crate::{Diagnostic, Job, Output, Settings, Span};

/// A bound query and where its rows go.
pub(crate) struct BoundQuery {
    pub(crate) rel: Rc<Rel>,
    pub(crate) sink: Option<Arc<Table>>,
    pub(crate) span: Span,
}

/// The queries of a job that may still get more.
pub(crate) struct Draft {
    pub(crate) queries: Vec<BoundQuery>,
    pub(crate) settings: Settings,
    pub(crate) session: Session,
    pub(crate) notes: Vec<Diagnostic>,
}

impl Draft {
    fn sources(&self) -> Vec<&Table> {
        fn collect<'a>(rel: &'a Rel, tables: &mut Vec<&'a Table>) {
            if let Op::Scan(table) = &rel.op {
                tables.push(table);
            }
            rel.inputs.iter().for_each(|input| collect(input, tables));
        }
        let mut tables = Vec::new();
        self.queries.iter().for_each(|query| collect(&query.rel, &mut tables));
        tables
    }

    fn sinks(&self) -> impl Iterator<Item = &Table> {
        self.queries.iter().filter_map(|query| query.sink.as_deref())
    }

    pub(crate) fn has_select(&self) -> bool {
        self.queries.iter().any(|query| query.sink.is_none())
    }

    /// Whether the next statement runs beside this job rather than after it.
    ///
    /// Flink's client does not wait for an INSERT, so neither do we, and the two share their reads.
    /// A statement does wait where it reads or replaces what an earlier one has yet to finish with.
    pub(crate) fn runs_beside(&self, next: &Self) -> bool {
        let (sources, next_sources) = (self.sources(), next.sources());
        let (endless, wants_drops) = (
            sources.iter().any(|table| table.is_endless()),
            sources.iter().chain(&next_sources).any(|table| table.dropped_from.is_some()),
        );
        let waits = self.settings.flag(DML_SYNC).is_ok_and(|sync| sync == Some(true));
        if waits || !self.settings.has_same_values(&next.settings) || (self.has_select() && next.has_select())
        {
            return false;
        }
        if endless && !self.has_select() {
            return true;
        }
        let overlap = |written: &Table, others: &[&Table]| {
            others.iter().any(|other| other.shares_storage_with(written))
        };
        let next_sinks: Vec<_> = next.sinks().filter(|sink| sink.connector() == "filesystem").collect();
        let depends = self.sinks().any(|sink| overlap(sink, &next_sources) || overlap(sink, &next_sinks))
            || next.sinks().any(|sink| overlap(sink, &sources));
        !depends && (wants_drops || !(self.has_select() || next.has_select()))
    }

    pub(crate) fn plan(self) -> Result<Job, Problems> {
        let Self { queries, settings, session, mut notes } = self;
        let mut lowering = Lowering::new(&settings, &session);
        let plans =
            all(queries.iter().map(|query| lowering.output(&query.rel, query.sink.as_deref(), query.span)))?;
        notes.extend(lowering.into_notes());
        notes.sort_by(|a, b| (a.span, &a.message).cmp(&(b.span, &b.message)));
        notes.dedup();
        let output = |(query, plan): (BoundQuery, _)| Output { plan, sink: query.sink, span: query.span };
        Ok(Job {
            outputs: queries.into_iter().zip(optimize(&plans)).map(output).collect(),
            settings,
            session,
            notes,
        })
    }
}
