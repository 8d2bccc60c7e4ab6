//! What window functions are given, and what they give.

use std::marker::PhantomData;
use std::ops::AddAssign;

use floodmark_base::bail;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{TimeWindow, WindowState};
use crate::keyed::Times;
use crate::state::{Cells, Now};
use crate::{Data, Result, Timestamp};

/// Folds a window's records into one accumulator as they come, so that the window need not keep them.
///
/// As in Flink, its methods return no errors. A panic in one ends the job with an [`Error`](crate::Error) that
/// names the operator.
///
/// ```
/// use floodmark::window::AggregateFunction;
///
/// struct Average;
///
/// impl AggregateFunction<f64> for Average {
///     type Accumulator = (f64, u64);
///     type Output = f64;
///
///     fn create_accumulator(&self) -> (f64, u64) {
///         (0.0, 0)
///     }
///
///     fn add(&self, accumulator: &mut (f64, u64), value: &f64) {
///         self.merge(accumulator, (*value, 1));
///     }
///
///     fn merge(&self, (sum, count): &mut (f64, u64), other: (f64, u64)) {
///         *sum += other.0;
///         *count += other.1;
///     }
///
///     fn result(&self, &(sum, count): &(f64, u64)) -> f64 {
///         sum / count as f64
///     }
/// }
///
/// let env = floodmark::StreamExecutionEnvironment::new();
/// let averages = env.from_data([1.0, 2.0, 6.0, 8.0]).count_window_all(2).aggregate(Average);
/// let averages = averages.map(|result| result.value).collect();
/// env.execute()?;
/// assert_eq!(averages.take(), [1.5, 7.0]);
/// # Ok::<(), floodmark::Error>(())
/// ```
pub trait AggregateFunction<T>: Send + Sync + 'static {
    /// What a window keeps.
    type Accumulator: Data;
    /// What a window gives when it fires.
    type Output: Data;

    /// The accumulator of no records.
    fn create_accumulator(&self) -> Self::Accumulator;

    /// Adds a record. Records come in the same order on every run.
    fn add(&self, accumulator: &mut Self::Accumulator, record: &T);

    /// Adds the accumulator of a later session, when two sessions become one.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);

    /// The result so far. A window may fire more than once.
    #[doc(alias = "get_result")]
    fn result(&self, accumulator: &Self::Accumulator) -> Self::Output;

    /// Whether the result is the same for any order of the records. SQL then takes them as they come. Otherwise even a
    /// `GROUP BY` without a window waits for the slowest partition, to put them in order.
    fn ignores_order(&self) -> bool {
        false
    }
}

/// When a window has fired, compared with its end. There will be no other cases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Timing {
    /// Before its end, so more records may follow.
    Early,
    /// At its end. A global or count window has no end, and always counts as on time.
    OnTime,
    /// After its end, within the allowed lateness.
    Late,
}

/// One firing of one key's window. Its timestamp is the window's
/// [`max_timestamp`](TimeWindow::max_timestamp).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WindowResult<K, V> {
    /// The key, or `()` after `window_all`.
    pub key: K,
    /// The window.
    pub window: TimeWindow,
    /// Whether the firing is early, on time or late.
    pub timing: Timing,
    /// What the window function gave.
    pub value: V,
}

/// What a window's `process` function knows of the firing.
pub struct WindowContext {
    pub(super) window: TimeWindow,
    pub(super) timing: Timing,
    pub(super) times: Times,
    /// `None` for windows that merge.
    pub(super) cells: Option<Mutex<Cells>>,
}

impl std::fmt::Debug for WindowContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WindowContext")
            .field("window", &self.window)
            .field("timing", &self.timing)
            .finish_non_exhaustive()
    }
}

// A panic ends the job, so nothing sees the state that it has left.
impl std::panic::UnwindSafe for WindowContext {}
impl std::panic::RefUnwindSafe for WindowContext {}

impl WindowContext {
    /// The window that fires.
    pub fn window(&self) -> TimeWindow {
        self.window
    }

    /// Whether the firing is early, on time or late.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// How far event time has come.
    pub fn current_watermark(&self) -> Timestamp {
        Timestamp::from_millis(self.times.watermark)
    }

    /// The time on the job's clock.
    pub fn current_processing_time(&self) -> Timestamp {
        Timestamp::from_millis(self.times.processing_time)
    }

    /// State that lasts from one firing of this key's window to the next.
    ///
    /// It fails for sessions, as in Flink, and while the result of an earlier call is still in use.
    ///
    /// ```
    /// # use floodmark::prelude::*;
    /// use floodmark::window::{CountTrigger, GlobalWindows};
    ///
    /// const REPORTED: ValueStateDescriptor<usize> = ValueStateDescriptor::new("reported");
    ///
    /// let env = StreamExecutionEnvironment::new();
    /// let windows = env.from_data([7, 8, 9, 5]).window_all(GlobalWindows).trigger(CountTrigger::of(2));
    /// let news = windows.process(|_, ctx, records, out| {
    ///     let reported = ctx.window_state()?.state(&REPORTED)?.update(records.len());
    ///     out.collect(records[reported.unwrap_or(0)..].to_vec());
    ///     Ok(())
    /// });
    /// let news = news.collect();
    /// env.execute()?;
    /// assert_eq!(news.take(), [[7, 8], [9, 5]]);
    /// # Ok::<(), floodmark::Error>(())
    /// ```
    pub fn window_state(&self) -> Result<WindowState<'_>> {
        let Some(cells) = &self.cells else {
            bail!(Unsupported, "windows that merge have no state of their own; keep it in an accumulator");
        };
        let Some(cells) = cells.try_lock() else {
            bail!(Invalid, "the window's state is in use; keep the first result of window_state, or drop it");
        };
        let Times { previous_watermark, processing_time, .. } = self.times;
        let now = Now { event_time: previous_watermark, processing_time, timestamp: previous_watermark };
        Ok(WindowState { cells, now })
    }

    pub(super) fn result<K: Clone, V>(&self, key: &K, value: V) -> WindowResult<K, V> {
        WindowResult { key: key.clone(), window: self.window, timing: self.timing, value }
    }
}

pub(super) struct Sum<F, V>(pub(super) F, pub(super) PhantomData<fn() -> V>);

impl<T, V, F> AggregateFunction<T> for Sum<F, V>
where
    V: Data + Default + AddAssign,
    F: Fn(&T) -> V + Send + Sync + 'static,
{
    type Accumulator = V;
    type Output = V;

    fn create_accumulator(&self) -> V {
        V::default()
    }

    #[inline]
    fn add(&self, sum: &mut V, record: &T) {
        *sum += (self.0)(record);
    }

    fn merge(&self, sum: &mut V, other: V) {
        *sum += other;
    }

    fn result(&self, sum: &V) -> V {
        sum.clone()
    }
}
