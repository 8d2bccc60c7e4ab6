//! The one keyed operator. Windows, process functions and joins are each a [`KeyedLogic`] inside it.

mod operator;
mod size;
mod sorted_map;
mod table;
mod timers;

use floodmark_base::{AnyBatch, bail};
use floodmark_runtime::monitor::{Reporter, RowId};
use floodmark_time::EpochMillis;
pub(crate) use operator::{KeyedOperator, Keys};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use sorted_map::SortedMap;
pub(crate) use timers::{Timer, Timers};

use crate::data::to_json;
use crate::encoding::heap_bytes;
use crate::state::Erased;
use crate::{Collector, Data, Key, OutputTag, Result};

/// What an operator does for one key. Each worker has a clone.
pub(crate) trait KeyedLogic: Clone + Send + Sync + 'static {
    type Key: Key;
    type Input: Data;
    type Output: Data;
    type State: KeyState;
    /// What a timer is for.
    type Tag: Data + Copy + Ord;

    /// Whether the end of the input fires the processing-time timers that are left, or discards them.
    const DRAINS_PROCESSING_TIMERS: bool = false;

    /// Results have the record's timestamp unless the logic sets another.
    fn on_record(
        &mut self,
        record: Self::Input,
        timestamp: EpochMillis,
        scope: &mut Scope<'_, Self>,
    ) -> Result<()>;

    fn on_timer(&mut self, timer: Timer<Self::Tag>, scope: &mut Scope<'_, Self>) -> Result<()>;

    /// Takes in what a fold in front of the operator has made of many records. It comes as a second input.
    fn on_partials(&self, _partials: AnyBatch, _keys: Keys<'_, Self>) -> Result<()> {
        bail!(Internal, "an operator without a fold got partial results")
    }

    /// The start and end of the window that a timer belongs to, for explaining a wait.
    fn window_of(_tag: Self::Tag) -> Option<(EpochMillis, EpochMillis)> {
        None
    }
}

/// What an operator holds for one key. A key with an empty state and no timers is forgotten.
pub(crate) trait KeyState: Default + Serialize + DeserializeOwned + 'static {
    fn is_empty(&self) -> bool;

    /// Roughly the memory that it holds outside itself. It looks at only a few of many values.
    fn held_bytes(&self) -> usize;

    /// Reads what the next record is likely to need, to bring it into the processor's cache.
    fn touch(&self) {}

    /// Its parts that may keep [pages](floodmark_state::paged).
    fn paged_parts(&mut self) -> impl Iterator<Item = &mut Erased> {
        std::iter::empty()
    }
}

impl<T: Data> KeyState for Option<T> {
    fn is_empty(&self) -> bool {
        self.is_none()
    }

    fn held_bytes(&self) -> usize {
        heap_bytes(self)
    }
}

/// The times at which a call is made.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Times {
    pub(crate) watermark: EpochMillis,
    /// The watermark before the step that fires a timer. For a record it is the watermark.
    pub(crate) previous_watermark: EpochMillis,
    pub(crate) processing_time: EpochMillis,
}

/// One key's share of an operator, for the length of one call.
pub(crate) struct Scope<'a, L: KeyedLogic> {
    pub(crate) key: &'a L::Key,
    pub(crate) state: &'a mut L::State,
    pub(crate) timers: &'a mut Timers<L::Tag>,
    pub(crate) times: Times,
    pub(crate) out: &'a mut Collector<L::Output>,
    pub(crate) reporter: &'a mut Reporter,
    /// `None` in the call for a timer.
    pub(crate) row: Option<RowId>,
}

impl<L: KeyedLogic> Scope<'_, L> {
    #[inline]
    pub(crate) fn trace(&self, text: impl FnOnce() -> String) -> Result<()> {
        if !self.reporter.is_tracing() {
            return Ok(());
        }
        self.reporter.trace(self.row, self.times.watermark, &format!("key {}, {}", to_json(self.key), text()))
    }

    /// Sends the current record to a side output if the job reads one, and otherwise counts it as dropped.
    /// It returns the verdict for the trace.
    pub(crate) fn drop_late<T: Data>(
        &mut self,
        record: T,
        timestamp: EpochMillis,
        tag: Option<OutputTag<T>>,
    ) -> Result<&'static str> {
        if let Some(tag) = tag.filter(|tag| self.out.is_read(tag)) {
            self.out.output(&tag, record);
            self.row.inspect(|&row| self.reporter.late_diverted(row));
            return Ok("late, to the side output");
        }
        if let Some(row) = self.row {
            self.reporter.late(row, timestamp, self.times.watermark, || Ok(to_json(&record)))?;
        }
        Ok("late, dropped")
    }
}
