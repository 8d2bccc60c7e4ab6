//! One window of one key, and its dealings with its trigger.

use floodmark_time::trigger::{self, Moment, WindowTimers};
use floodmark_time::{EpochMillis, MAX_WATERMARK, lifecycle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{TimeWindow, Trigger, TriggerContext, TriggerResult};
use crate::keyed::{Timers, Times};
use crate::state::{Cells, Contents, Erased};
use crate::time::TimeDomain;
use crate::{Result, Timestamp};

/// The start and end of a window, as they are stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Span(pub(super) EpochMillis, pub(super) EpochMillis);

impl Span {
    #[inline]
    pub(super) fn of(window: TimeWindow) -> Self {
        Self(window.start().as_millis(), window.end().as_millis())
    }

    #[inline]
    pub(super) fn window(self) -> TimeWindow {
        TimeWindow::new(Timestamp::from_millis(self.0), Timestamp::from_millis(self.1))
    }

    #[inline]
    pub(super) fn fire_time(self) -> EpochMillis {
        self.window().max_timestamp().as_millis()
    }
}

/// What closes an operator's windows.
#[derive(Clone, Copy)]
pub(super) struct Closing {
    pub(super) domain: Option<TimeDomain>,
    pub(super) allowed_lateness_ms: i64,
}

impl Closing {
    /// The timer that removes a window, if one does.
    pub(super) fn cleanup(self, span: Span) -> Option<(TimeDomain, EpochMillis)> {
        Some((self.domain?, lifecycle::cleanup_time(span.1, self.allowed_lateness_ms)))
    }

    /// The timers that nearly every window has, which therefore need not be listed in its [`Notes`].
    pub(super) fn usual_timers(self, span: Span) -> impl Iterator<Item = (TimeDomain, EpochMillis)> {
        self.cleanup(span).into_iter().chain(self.domain.map(|domain| (domain, span.fire_time())))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pane<C> {
    pub(super) contents: Option<C>,
    notes: Option<Box<Notes>>,
}

/// What a trigger and a function keep for a window. The default triggers keep nothing.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    state: Option<Erased>,
    timers: Vec<(TimeDomain, EpochMillis)>,
    #[serde(default, skip_serializing_if = "Cells::is_empty")]
    cells: Cells,
}

impl Notes {
    fn is_empty(&self) -> bool {
        self.state.is_none() && self.timers.is_empty() && self.cells.is_empty()
    }
}

/// Why a trigger is called.
pub(super) enum Occasion<'a, T> {
    Record(&'a T),
    Timer(TimeDomain),
    /// With the trigger's states of the windows that have merged.
    Merge(&'a mut Vec<Option<Erased>>),
}

/// Where and when a trigger is called.
pub(super) struct Site<'a> {
    pub(super) span: Span,
    pub(super) closing: Closing,
    pub(super) timestamp: EpochMillis,
    pub(super) times: Times,
    pub(super) timers: &'a mut Timers<Span>,
}

impl<C> Pane<C> {
    pub(super) fn new(contents: Option<C>) -> Self {
        Self { contents, notes: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.contents.is_none() && self.notes.is_none()
    }

    /// Its function's state, which must be [put back](Self::put_cells).
    #[inline]
    pub(super) fn take_cells(&mut self) -> Cells {
        self.notes.as_mut().map(|notes| std::mem::take(&mut notes.cells)).unwrap_or_default()
    }

    #[inline]
    pub(super) fn put_cells(&mut self, mut cells: Cells) {
        cells.remove_empty();
        if cells.is_empty() {
            self.notes.take_if(|notes| notes.is_empty());
        } else {
            self.notes.get_or_insert_default().cells = cells;
        }
    }

    pub(super) fn notes_bytes(&self) -> usize {
        self.notes.as_ref().map_or(0, |notes| size_of::<Notes>() + notes.cells.size_bytes())
    }

    pub(super) fn ask<T>(
        &mut self,
        trigger: &dyn AnyTrigger<T>,
        occasion: Occasion<'_, T>,
        site: Site<'_>,
    ) -> Result<TriggerResult> {
        let mut fresh = Notes::default();
        let Notes { state, timers: listed, .. } = self.notes.as_deref_mut().unwrap_or(&mut fresh);
        if let Occasion::Timer(domain) = occasion {
            listed.retain(|&timer| timer != (domain, site.timestamp));
        }
        let moment = Moment {
            timestamp: Timestamp::from_millis(site.timestamp),
            watermark: Timestamp::from_millis(site.times.watermark),
            processing_time: Timestamp::from_millis(site.times.processing_time),
        };
        let window = site.span.window();
        let result = trigger.call(
            occasion,
            state,
            &mut trigger::context(window, moment, &mut PaneTimers { site, listed }),
        )?;
        if !fresh.is_empty() {
            self.notes = Some(Box::new(fresh));
        }
        self.notes.take_if(|notes| notes.is_empty());
        Ok(result)
    }

    /// Removes the window's timers, and gives up its contents and its trigger's state.
    pub(super) fn dissolve(
        self,
        span: Span,
        closing: Closing,
        timers: &mut Timers<Span>,
    ) -> (Option<C>, Option<Erased>) {
        let notes = self.notes.map(|notes| *notes).unwrap_or_default();
        for (domain, time) in closing.usual_timers(span).chain(notes.timers) {
            timers.delete(domain, time, span);
        }
        (self.contents, notes.state)
    }
}

struct PaneTimers<'a, 'b> {
    site: Site<'a>,
    listed: &'b mut Vec<(TimeDomain, EpochMillis)>,
}

impl WindowTimers for PaneTimers<'_, '_> {
    fn register(&mut self, domain: TimeDomain, time: Timestamp) {
        let Site { span, closing, times, .. } = self.site;
        // At the end of the input, a window that never closes could set timers for ever.
        if closing.domain.is_none() && times.watermark == MAX_WATERMARK {
            return;
        }
        let timer = (domain, time.as_millis());
        self.site.timers.register(domain, timer.1, span);
        if closing.usual_timers(span).all(|usual| usual != timer) && !self.listed.contains(&timer) {
            self.listed.push(timer);
        }
    }

    fn delete(&mut self, domain: TimeDomain, time: Timestamp) {
        let timer = (domain, time.as_millis());
        if self.site.closing.cleanup(self.site.span) != Some(timer) {
            self.site.timers.delete(domain, timer.1, self.site.span);
            self.listed.retain(|&listed| listed != timer);
        }
    }
}

/// A [`Trigger`] with any type of state, which keeps that type out of `WindowedStream`.
pub(super) trait AnyTrigger<T>: Send + Sync {
    fn call(
        &self,
        occasion: Occasion<'_, T>,
        state: &mut Option<Erased>,
        ctx: &mut TriggerContext<'_>,
    ) -> Result<TriggerResult>;
}

#[derive(Default, Serialize, Deserialize)]
struct TriggerState<S>(S);

impl<S: Default + PartialEq + Serialize + DeserializeOwned + Send + 'static> Contents for TriggerState<S> {
    fn is_empty(&self) -> bool {
        self.0 == S::default()
    }
}

impl<T, R: Trigger<T>> AnyTrigger<T> for R {
    fn call(
        &self,
        occasion: Occasion<'_, T>,
        stored: &mut Option<Erased>,
        ctx: &mut TriggerContext<'_>,
    ) -> Result<TriggerResult> {
        let mut fresh = TriggerState::<R::State>::default();
        let TriggerState(state) = stored.as_mut().map_or(Ok(&mut fresh), Erased::get_mut)?;
        let result = match occasion {
            Occasion::Record(record) => self.on_element(record, state, ctx),
            Occasion::Timer(TimeDomain::EventTime) => self.on_event_time(ctx.timestamp(), state, ctx),
            Occasion::Timer(TimeDomain::ProcessingTime) => {
                self.on_processing_time(ctx.timestamp(), state, ctx)
            }
            Occasion::Merge(merged) => {
                let take =
                    |stored: &mut Erased| stored.get_mut::<TriggerState<R::State>>().map(std::mem::take);
                let states = merged
                    .iter_mut()
                    .map(|stored| Ok(stored.as_mut().map(take).transpose()?.unwrap_or_default().0));
                *state = self.on_merge(states.collect::<Result<Vec<_>>>()?.into_iter(), ctx);
                TriggerResult::Continue
            }
        };
        if !fresh.is_empty() {
            *stored = Some(Erased::new(fresh));
        }
        stored.take_if(|stored| stored.is_empty());
        Ok(result)
    }
}

/// The trigger of windows that time does not close, until the job sets one.
pub(super) struct NeverTrigger;

impl<T> Trigger<T> for NeverTrigger {
    type State = ();

    fn on_element(&self, _: &T, (): &mut (), _: &mut TriggerContext<'_>) -> TriggerResult {
        TriggerResult::Continue
    }

    fn on_merge(&self, _: impl Iterator<Item = ()>, _: &mut TriggerContext<'_>) {}
}
