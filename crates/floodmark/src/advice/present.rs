//! Reads a source without leaving a trace in it, and ends an endless one where it stands.

use std::sync::Arc;
use std::time::Duration;

use floodmark_runtime::source::{Partition, PartitionReader, Read, Waker};
use floodmark_runtime::{Context, Source};

use crate::Result;

/// A source that never hears of a checkpoint, and so commits no offsets.
pub(super) struct Surveyed {
    pub(super) source: Arc<dyn Source>,
    /// Whether a partition ends once it has caught up, and no new ones are looked for.
    pub(super) ends_at_present: bool,
}

/// Where there are no checkpoints, a source may commit as it reads.
fn as_if_checkpointing(context: &Context) -> Context {
    let mut context = context.clone();
    context.is_checkpointing = true;
    context
}

impl Source for Surveyed {
    fn is_bounded(&self) -> bool {
        self.source.is_bounded()
    }

    fn discover(&self, context: &Context, is_first: bool) -> Result<Vec<Partition>> {
        self.source.discover(&as_if_checkpointing(context), is_first)
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.source.discovery_interval().filter(|_| !self.ends_at_present)
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let reader = self.source.open(&as_if_checkpointing(context), partition, waker)?;
        Ok(if self.ends_at_present && !self.is_bounded() { Box::new(UntilCaughtUp(reader)) } else { reader })
    }

    fn emits_watermarks(&self) -> bool {
        self.source.emits_watermarks()
    }
}

struct UntilCaughtUp(Box<dyn PartitionReader>);

impl PartitionReader for UntilCaughtUp {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        self.0.read(max_bytes).map(|read| if matches!(read, Read::CaughtUp) { Read::End } else { read })
    }

    fn suspend(&mut self) {
        self.0.suspend();
    }
}
