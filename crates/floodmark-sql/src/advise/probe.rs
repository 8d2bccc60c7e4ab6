//! The query of a survey, and the sink and observer that hand its rows to an advisor.

use std::sync::Arc;

use arrow::array::AsArray;
use floodmark_base::{AnyBatch, Result};
use floodmark_expr::{Expr, Rows, SessionContext};
use floodmark_operators::common::window_clock::millis;
use floodmark_planner::Output;
use floodmark_planner::plan::{Changelog, Column, Node, Plan, Table};
use floodmark_runtime::monitor::{Interest, Observer, TimedRecords};
use floodmark_runtime::sink::Run;
use floodmark_runtime::{Context, Graph, Sink, SinkWriter, Stream};
use floodmark_ui::advice::Advisor;
use parking_lot::Mutex;

use super::lateness_checks::LatenessCheck;
use crate::{Host, ResultInfo};

/// The columns of the query. Each check has one after these: whether the record gets to it.
const TIME: usize = 0;
const WATERMARK: usize = 1;
const FIRST_CHECK: usize = 2;

#[derive(Clone)]
pub(super) struct Probe {
    checks: Arc<[LatenessCheck]>,
    advisor: Arc<Mutex<Advisor>>,
}

impl Probe {
    pub(super) fn new(checks: Vec<LatenessCheck>) -> Self {
        Self { checks: checks.into(), advisor: Arc::default() }
    }

    pub(super) fn output(&self, table: Table, time: Expr, session: &SessionContext) -> Result<Output> {
        let mut selected = vec![time.clone(), Expr::call("CURRENT_WATERMARK", vec![time], session)?];
        for check in self.checks.iter() {
            // As in the job, a filter sees only the records that passed those before it.
            let guard = |rest, filter: &Expr| {
                Expr::call("CASE", vec![filter.clone(), rest, Expr::boolean(false)], session)
            };
            selected.push(check.flow.filters.iter().rev().try_fold(Expr::boolean(true), guard)?);
        }
        let mut read: Vec<_> = selected.iter().flat_map(Expr::columns).collect();
        read.sort_unstable();
        read.dedup();
        let from_read =
            |expr: &Expr| expr.remap_columns(|index| read.partition_point(|&other| other < index));
        let projection: Vec<_> = selected.iter().map(from_read).collect();

        let plan = |node, columns| Arc::new(Plan { node, columns, changelog: Changelog::Append });
        let (span, scanned) = (
            table.span.unwrap_or_default(),
            read.iter().map(|&index| table.columns[index].column.clone()).collect(),
        );
        let input = plan(Node::Scan { table: Arc::new(table), projection: read }, scanned);
        let column = |expr: &Expr| Column {
            name: expr.to_string(),
            data_type: expr.data_type.clone(),
            time_attribute: None,
        };
        let columns = projection.iter().map(column).collect();
        Ok(Output {
            plan: plan(Node::Calc { input, filter: None, projection }, columns),
            sink: None,
            span,
            text: Default::default(),
        })
    }

    pub(super) fn take_advisor(&self) -> Advisor {
        std::mem::take(&mut self.advisor.lock())
    }
}

impl Host for Probe {
    fn results(&mut self, graph: &mut Graph, stream: Stream, _: ResultInfo) -> Result<()> {
        graph.sink("advice", stream, Arc::new(self.clone()));
        Ok(())
    }
}

impl Sink for Probe {
    fn open(&self, _: &Context, _: &Run, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for Probe {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        let rows: &Rows = batch.downcast_ref()?;
        let (times, watermarks) = (millis(rows.column(TIME))?, millis(rows.column(WATERMARK))?);
        let has_watermark = rows.column(WATERMARK).nulls();
        let reached: Vec<_> =
            rows.columns()[FIRST_CHECK..].iter().map(|column| column.as_boolean().values()).collect();
        let deadline = |row: usize| {
            let checks = self.checks.iter().zip(&reached).filter(|(_, reached)| reached.value(row));
            Some((watermarks[row], checks.filter_map(|(check, _)| check.lost_at(times[row])).min()?))
        };
        let at_risk = (0..rows.len()).filter(|&row| has_watermark.is_none_or(|valid| valid.is_valid(row)));
        let deadlines: Vec<_> = at_risk.filter_map(deadline).collect();
        let mut advisor = self.advisor.lock();
        deadlines.into_iter().for_each(|(watermark, lost_at)| advisor.add_deadline(watermark, lost_at));
        Ok(())
    }
}

impl Observer for Probe {
    fn interest(&self) -> Interest {
        Interest { timestamps: true, ..Interest::default() }
    }

    fn on_timestamps(&self, batch: &TimedRecords<'_>) -> Result<()> {
        self.advisor.lock().add_records(batch.partition, batch.offsets, batch.timestamps);
        Ok(())
    }
}
