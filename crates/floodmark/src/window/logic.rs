//! The life of one key's windows.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use floodmark_base::{AnyBatch, bail};
use floodmark_time::EpochMillis;
use floodmark_time::calendar::ShowWindow;
use floodmark_time::lifecycle::{self, Phase};
use serde::{Deserialize, Serialize};

use super::contents::Keeper;
use super::fold::Partial;
use super::pane::{AnyTrigger, Closing, Occasion, Pane, Site, Span};
use super::{TimeWindow, Timing, TriggerResult, WindowAssigner, WindowContext};
use crate::data::{Stamped, function_error, required_timestamp};
use crate::keyed::{KeyState, KeyedLogic, Keys, Scope, SortedMap, Timer};
use crate::state::Erased;
use crate::time::TimeDomain;
use crate::{BoxError, Collector, Data, Key, OutputTag, Result, Timestamp};

pub(super) type WindowFunction<K, C, O> =
    dyn Fn(&K, &WindowContext, &C, &mut Collector<O>) -> Result<(), BoxError> + Send + Sync;

/// What a job has said about its windows.
pub(super) struct Rules<K, T: Clone, H: Keeper<T>, O> {
    pub(super) assigner: Arc<dyn WindowAssigner<T>>,
    pub(super) is_merging: bool,
    /// Whether a record is known to have no other window than the one that its timestamp is in.
    pub(super) is_tumbling: bool,
    pub(super) closing: Closing,
    pub(super) trigger: Box<dyn AnyTrigger<T>>,
    /// The default triggers have no state, and do nothing for a further record in an open window.
    pub(super) has_default_trigger: bool,
    pub(super) late_output: Option<OutputTag<T>>,
    pub(super) keeper: H,
    pub(super) function: Box<WindowFunction<K, H::Contents, O>>,
}

pub(super) struct WindowLogic<K, T: Clone, H: Keeper<T>, O> {
    rules: Arc<Rules<K, T, H, O>>,
    assigned: Vec<TimeWindow>,
}

impl<K, T: Clone, H: Keeper<T>, O> WindowLogic<K, T, H, O> {
    pub(super) fn new(rules: Arc<Rules<K, T, H, O>>) -> Self {
        Self { rules, assigned: Vec::new() }
    }
}

impl<K, T: Clone, H: Keeper<T>, O> Clone for WindowLogic<K, T, H, O> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.rules))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Windows<T: Clone, H: Keeper<T>> {
    windows: SortedMap<Span, Pane<H::Contents>>,
    #[serde(skip)]
    record: PhantomData<T>,
}

impl<T: Clone, H: Keeper<T>> Default for Windows<T, H> {
    fn default() -> Self {
        Self { windows: SortedMap::default(), record: PhantomData }
    }
}

impl<T: Data, H: Keeper<T>> KeyState for Windows<T, H> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    #[inline]
    fn touch(&self) {
        self.windows.touch();
    }

    fn held_bytes(&self) -> usize {
        self.windows.size_bytes(|pane| pane.contents.as_ref().map_or(0, H::held_bytes) + pane.notes_bytes())
    }
}

impl<K: Key, T: Data, H: Keeper<T>, O: Data> KeyedLogic for WindowLogic<K, T, H, O> {
    type Key = K;
    type Input = T;
    type Output = O;
    type State = Windows<T, H>;
    type Tag = Span;

    const DRAINS_PROCESSING_TIMERS: bool = true;

    #[inline]
    fn on_record(&mut self, record: T, timestamp: EpochMillis, scope: &mut Scope<'_, Self>) -> Result<()> {
        let rules = &*self.rules;
        let time = match rules.closing.domain {
            Some(TimeDomain::EventTime) => required_timestamp(timestamp)?,
            Some(TimeDomain::ProcessingTime) => Timestamp::from_millis(scope.times.processing_time),
            None => Timestamp::from_millis(timestamp),
        };
        let is_in_last_window = rules.is_tumbling
            && matches!(self.assigned[..], [last] if last.start() <= time && time < last.end());
        if !is_in_last_window {
            self.assigned.clear();
            rules.assigner.assign_windows(&record, time, &mut self.assigned);
        }
        // Most records go into one window that is open and exists already.
        if let [window] = self.assigned[..]
            && rules.has_default_trigger
            && rules.phase(Span::of(window), scope) == Phase::Open
            && !scope.reporter.is_tracing()
            && let Some(pane) = scope.state.windows.get_mut(Span::of(window))
        {
            rules.keeper.add(&mut pane.contents, Cow::Owned(record), timestamp);
            return Ok(());
        }
        rules.add_to_windows(record, timestamp, &mut self.assigned, scope)
    }

    fn on_timer(&mut self, timer: Timer<Span>, scope: &mut Scope<'_, Self>) -> Result<()> {
        let (rules, Timer { domain, time, tag: span }) = (&*self.rules, timer);
        let Some(pane) = scope.state.windows.get_mut(span) else { return Ok(()) };
        let site =
            Site { span, closing: rules.closing, timestamp: time, times: scope.times, timers: scope.timers };
        let result = pane.ask(&*rules.trigger, Occasion::Timer(domain), site)?;
        rules.obey(result, span, Some(timer), scope)?;
        match rules.closing.cleanup(span) {
            Some(cleanup) if cleanup.0 == domain && cleanup.1 <= time => {
                if let Some(pane) = scope.state.windows.remove(span) {
                    pane.dissolve(span, rules.closing, scope.timers);
                }
            }
            // It is set already, unless the job was restored with a longer allowed lateness.
            Some((domain, time)) => scope.timers.register(domain, time, span),
            None => {}
        }
        Ok(())
    }

    fn on_partials(&self, partials: AnyBatch, keys: Keys<'_, Self>) -> Result<()> {
        let rules = &*self.rules;
        let partials = partials.downcast::<Vec<Stamped<Partial<K, H::Contents>>>>()?;
        let by_key = partials.into_iter().map(|Stamped((key, span, partial), _)| (key, (span, partial)));
        keys.change(by_key.collect(), |(span, partial), state, timers| {
            let pane = state.windows.get_or_insert_with(span, || {
                rules
                    .closing
                    .usual_timers(span)
                    .for_each(|(domain, time)| timers.register(domain, time, span));
                Pane::new(None)
            });
            pane.contents = Some(match pane.contents.take() {
                Some(so_far) => rules.keeper.merge(so_far, partial),
                None => partial,
            });
        })
    }

    fn window_of(span: Span) -> Option<(EpochMillis, EpochMillis)> {
        (span.window() != TimeWindow::GLOBAL).then_some((span.0, span.1))
    }
}

type WindowScope<'a, K, T, H, O> = Scope<'a, WindowLogic<K, T, H, O>>;

impl<K: Key, T: Data, H: Keeper<T>, O: Data> Rules<K, T, H, O> {
    #[inline]
    fn phase(&self, span: Span, scope: &WindowScope<'_, K, T, H, O>) -> Phase {
        if self.closing.domain != Some(TimeDomain::EventTime) {
            return Phase::Open;
        }
        lifecycle::phase(span.1, self.closing.allowed_lateness_ms, scope.times.watermark)
    }

    fn add_to_windows(
        &self,
        record: T,
        timestamp: EpochMillis,
        windows: &mut [TimeWindow],
        scope: &mut WindowScope<'_, K, T, H, O>,
    ) -> Result<()> {
        let (mut closed, mut is_late) = (0, false);
        for window in windows.iter_mut() {
            if window.start() >= window.end() {
                bail!(
                    Data,
                    "a record was given the empty window {window}; a session's gap must be 1 ms or more"
                );
            }
            if self.is_merging {
                *window = self.merge(Span::of(*window), timestamp, scope)?.window();
            }
            let phase = self.phase(Span::of(*window), scope);
            closed += usize::from(phase == Phase::Closed);
            is_late |= phase == Phase::Lingering;
        }
        let shown = |verdict: &str| {
            let shown =
                windows.iter().map(|window| ShowWindow(window.start().as_millis(), window.end().as_millis()));
            let shown: Vec<_> = shown.map(|window| format!("window {window}")).collect();
            format!("{}: {verdict}", if shown.is_empty() { "no window".to_owned() } else { shown.join(", ") })
        };
        if closed == windows.len() {
            // A record between two sliding windows is late only if it is behind the watermark itself.
            let is_behind =
                timestamp.saturating_add(self.closing.allowed_lateness_ms) <= scope.times.watermark;
            let is_late = closed > 0 || is_behind && self.closing.domain == Some(TimeDomain::EventTime);
            let verdict =
                if is_late { scope.drop_late(record, timestamp, self.late_output)? } else { "ignored" };
            return scope.trace(|| shown(verdict));
        }
        let verdict = match scope.row {
            Some(row) if closed > 0 => {
                scope.reporter.partly_late(row);
                "partly late"
            }
            Some(row) if is_late => {
                scope.reporter.late_accepted(row);
                "late, accepted"
            }
            _ => "on time",
        };
        scope.trace(|| shown(verdict))?;
        let Some((last, others)) = windows.split_last() else { return Ok(()) };
        for window in others {
            self.add_to_window(Cow::Borrowed(&record), timestamp, Span::of(*window), scope)?;
        }
        self.add_to_window(Cow::Owned(record), timestamp, Span::of(*last), scope)
    }

    fn add_to_window(
        &self,
        record: Cow<'_, T>,
        timestamp: EpochMillis,
        mut span: Span,
        scope: &mut WindowScope<'_, K, T, H, O>,
    ) -> Result<()> {
        if self.is_merging {
            // Another window of the same record may have swallowed this one.
            span = self.merge(span, timestamp, scope)?;
        }
        let phase = self.phase(span, scope);
        if phase == Phase::Closed {
            return Ok(());
        }
        let mut is_new = false;
        let pane = scope.state.windows.get_or_insert_with(span, || {
            is_new = true;
            Pane::new(None)
        });
        if self.has_default_trigger && phase == Phase::Open && !is_new && !self.is_merging {
            self.keeper.add(&mut pane.contents, record, timestamp);
            return Ok(());
        }
        if let Some((domain, time)) = self.closing.cleanup(span).filter(|_| is_new) {
            scope.timers.register(domain, time, span);
        }
        let site = Site { span, closing: self.closing, timestamp, times: scope.times, timers: scope.timers };
        let result = pane.ask(&*self.trigger, Occasion::Record(&record), site)?;
        self.keeper.add(&mut pane.contents, record, timestamp);
        self.obey(result, span, None, scope)
    }

    /// Makes one window of `span` and those that it overlaps or touches. They are apart from each other.
    fn merge(
        &self,
        span: Span,
        timestamp: EpochMillis,
        scope: &mut WindowScope<'_, K, T, H, O>,
    ) -> Result<Span> {
        let windows = &mut scope.state.windows;
        let last_touching = |windows: &SortedMap<Span, _>| {
            let candidates = Span(EpochMillis::MIN, EpochMillis::MIN)..=Span(span.1, EpochMillis::MAX);
            windows.range(candidates).next_back().map(|(other, _)| other).filter(|other| other.1 >= span.0)
        };
        match last_touching(windows) {
            None => return Ok(span),
            Some(other) if other.0 <= span.0 && span.1 <= other.1 => return Ok(other),
            Some(_) => {}
        }
        let (mut merged, mut contents, mut states) = (span, None, Vec::<Option<Erased>>::new());
        while let Some((other, pane)) =
            last_touching(windows).and_then(|other| Some((other, windows.remove(other)?)))
        {
            merged = Span(merged.0.min(other.0), merged.1.max(other.1));
            let (earlier, state) = pane.dissolve(other, self.closing, scope.timers);
            contents = match (earlier, contents) {
                (Some(earlier), Some(later)) => Some(self.keeper.merge(earlier, later)),
                (earlier, later) => earlier.or(later),
            };
            if !self.has_default_trigger {
                states.insert(0, state);
            }
        }
        if let Some((domain, time)) = self.closing.cleanup(merged) {
            scope.timers.register(domain, time, merged);
        }
        let pane = windows.get_or_insert_with(merged, || Pane::new(contents));
        if !self.has_default_trigger {
            let site = Site {
                span: merged,
                closing: self.closing,
                timestamp,
                times: scope.times,
                timers: scope.timers,
            };
            pane.ask(&*self.trigger, Occasion::Merge(&mut states), site)?;
        }
        Ok(merged)
    }

    /// Does what the trigger has said, for a timer or else for a record.
    fn obey(
        &self,
        result: TriggerResult,
        span: Span,
        timer: Option<Timer<Span>>,
        scope: &mut WindowScope<'_, K, T, H, O>,
    ) -> Result<()> {
        let timing = self.timing(span, timer, scope);
        let Some(pane) = scope.state.windows.get_mut(span) else { return Ok(()) };
        let fires = result.is_fire() && pane.contents.is_some();
        if fires {
            let cells = (!self.is_merging).then(|| pane.take_cells().into());
            let context = WindowContext { window: span.window(), timing, times: scope.times, cells };
            scope.out.set_timestamp(span.fire_time());
            self.keeper.fire(&mut pane.contents, context.window, |contents| {
                (self.function)(scope.key, &context, contents, scope.out).map_err(function_error)
            })?;
            context.cells.into_iter().for_each(|cells| pane.put_cells(cells.into_inner()));
        }
        if result.is_purge() {
            pane.contents = None;
        }
        // No timer will come to remove a window that never closes.
        if self.closing.domain.is_none() && !self.is_merging && pane.is_empty() {
            scope.state.windows.remove(span);
        }
        if fires && scope.reporter.is_tracing() {
            let row = scope.row.take();
            scope.trace(|| format!("window {} fires", ShowWindow(span.0, span.1)))?;
            scope.row = row;
        }
        Ok(())
    }

    fn timing(&self, span: Span, timer: Option<Timer<Span>>, scope: &WindowScope<'_, K, T, H, O>) -> Timing {
        let (end, Some(domain)) = (span.fire_time(), self.closing.domain) else { return Timing::OnTime };
        if domain == TimeDomain::EventTime && scope.times.previous_watermark >= end {
            return Timing::Late;
        }
        match timer.filter(|timer| timer.domain == domain).map(|timer| timer.time.cmp(&end)) {
            None | Some(std::cmp::Ordering::Less) => Timing::Early,
            Some(std::cmp::Ordering::Equal) => Timing::OnTime,
            Some(std::cmp::Ordering::Greater) => Timing::Late,
        }
    }
}
