//! Runs a process function inside the keyed operator.

use std::marker::PhantomData;
use std::sync::Arc;

use floodmark_base::bail;
use floodmark_time::{EpochMillis, MAX_WATERMARK};
use serde::{Deserialize, Serialize};

use super::KeyedContext;
use crate::data::{NO_TIMESTAMP, function_error};
use crate::keyed::{KeyState, KeyedLogic, Scope, Timer};
use crate::state::{Cells, Erased};
use crate::time::TimeDomain;
use crate::{BoxError, Collector, Data, Key, Result, Timestamp};

/// Why a process function is called.
pub(crate) enum Call<T> {
    Element(T),
    Timer(Timestamp),
}

/// Any kind of process function, as one closure.
pub(crate) trait Handler<K, T, O>:
    Fn(Call<T>, &mut KeyedContext<'_, K>, &mut Collector<O>) -> Result<(), BoxError> + Send + Sync + 'static
{
}

impl<K, T, O, F> Handler<K, T, O> for F where
    F: Fn(Call<T>, &mut KeyedContext<'_, K>, &mut Collector<O>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static
{
}

/// Who has set a timer. The function's come first at equal times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Function,
    Expiry,
}

/// How many timers in a row a key may set at the end of the input before it counts towards the limit.
const FREE_FINAL_TIMERS: u8 = 10;
const MAX_FINAL_TIMERS: u32 = 1_000_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ProcessState {
    cells: Cells,
    #[serde(skip)]
    final_timers: u8,
}

impl KeyState for ProcessState {
    #[inline]
    fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    #[inline]
    fn touch(&self) {
        self.cells.touch();
    }

    fn held_bytes(&self) -> usize {
        self.cells.size_bytes()
    }

    fn paged_parts(&mut self) -> impl Iterator<Item = &mut Erased> {
        self.cells.contents_mut()
    }
}

pub(crate) struct ProcessLogic<K, T, O, F> {
    function: Arc<F>,
    final_timers: u32,
    types: PhantomData<fn(K, T) -> O>,
}

impl<K, T, O, F> Clone for ProcessLogic<K, T, O, F> {
    fn clone(&self) -> Self {
        Self { function: Arc::clone(&self.function), ..*self }
    }
}

impl<K: Key, T: Data, O: Data, F: Handler<K, T, O>> ProcessLogic<K, T, O, F> {
    pub(crate) fn new(function: F) -> Self {
        Self { function: Arc::new(function), final_timers: 0, types: PhantomData }
    }

    #[inline(always)]
    fn call(
        &mut self,
        call: Call<T>,
        timestamp: EpochMillis,
        timer_domain: Option<TimeDomain>,
        scope: &mut Scope<'_, Self>,
    ) -> Result<()> {
        let Scope { key, state, timers, times, out, .. } = scope;
        let (key, cells, times) = (*key, &mut state.cells, *times);
        let mut context =
            KeyedContext { key, cells, timers, times, timestamp, timer_domain, has_set_event_timer: false };
        out.set_timestamp(timestamp);
        (self.function)(call, &mut context, out).map_err(function_error)?;
        if context.has_set_event_timer && times.watermark == MAX_WATERMARK {
            self.count_final_timer(state)?;
        }
        state.cells.settle(timers);
        Ok(())
    }

    /// The last watermark fires every timer, so a timer that always sets the next would never let the job
    /// end.
    fn count_final_timer(&mut self, state: &mut ProcessState) -> Result<()> {
        state.final_timers = state.final_timers.saturating_add(1);
        self.final_timers += u32::from(state.final_timers > FREE_FINAL_TIMERS);
        if self.final_timers > MAX_FINAL_TIMERS {
            bail!(
                Limit,
                "its timers have set more than the limit of {MAX_FINAL_TIMERS} new timers after the end of the \
                 input; stop setting them once current_watermark() is Timestamp::MAX"
            );
        }
        Ok(())
    }
}

impl<K: Key, T: Data, O: Data, F: Handler<K, T, O>> KeyedLogic for ProcessLogic<K, T, O, F> {
    type Key = K;
    type Input = T;
    type Output = O;
    type State = ProcessState;
    type Tag = Purpose;

    #[inline]
    fn on_record(&mut self, record: T, timestamp: EpochMillis, scope: &mut Scope<'_, Self>) -> Result<()> {
        self.call(Call::Element(record), timestamp, None, scope)
    }

    fn on_timer(&mut self, timer: Timer<Purpose>, scope: &mut Scope<'_, Self>) -> Result<()> {
        let Timer { domain, time, tag } = timer;
        let is_event_time = domain == TimeDomain::EventTime;
        if tag == Purpose::Expiry {
            let reached = if is_event_time { scope.times.watermark } else { scope.times.processing_time };
            scope.state.cells.sweep(domain, time, reached, scope.timers);
            return Ok(());
        }
        let timestamp = if is_event_time { time } else { NO_TIMESTAMP };
        let time = Timestamp::from_millis(time);
        scope.trace(|| format!("the {domain} timer at {time} fires"))?;
        self.call(Call::Timer(time), timestamp, Some(domain), scope)
    }
}
