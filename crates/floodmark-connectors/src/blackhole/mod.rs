//! The `blackhole` connector, which discards rows.

use std::sync::Arc;

use floodmark_base::options::{Direction, Options};
use floodmark_base::{AnyBatch, Result};
use floodmark_planner::plan::Capabilities;
use floodmark_runtime::sink::Run;
use floodmark_runtime::{Context, Sink, SinkWriter};

use crate::table::{ConnectorFactory, TableContext};

pub struct Blackhole;

impl ConnectorFactory for Blackhole {
    fn name(&self) -> &'static str {
        "blackhole"
    }

    fn direction(&self) -> Direction {
        Direction::Sink
    }

    fn capabilities(&self, _options: &Options, of_format: Capabilities) -> Capabilities {
        Capabilities { takes_any_change: true, ignores_old_rows: true, ..of_format }
    }

    fn sink(&self, _context: TableContext<'_>) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(Self))
    }
}

impl Sink for Blackhole {
    fn open(&self, _context: &Context, _run: &Run, _writer: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self))
    }
}

impl SinkWriter for Blackhole {
    fn write(&mut self, _batch: AnyBatch) -> Result<()> {
        Ok(())
    }
}
