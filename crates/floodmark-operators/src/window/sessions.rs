//! The state of SESSION aggregates.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use floodmark_state::keyed::{Slots, StateTable, Timers};
use floodmark_time::lifecycle::{Phase, cleanup_time, fire_time, phase};
use floodmark_time::{MAX_WATERMARK, MIN_WATERMARK};

use super::Window;
use super::operator::{Part, Placement, WindowState};
use super::results::{Cause, Results};
use crate::accumulators::Step;
use crate::common::encoding::EncodedRows;

/// How many of the next timers are searched for the window that waits.
const SEARCHED_TIMERS: usize = 1024;

#[derive(Clone, Copy)]
struct Session {
    window: Window,
    /// No session has a scratch slot, and the spare zero keeps an `Option<Session>` small.
    slot: NonZeroU32,
}

impl Session {
    fn new(window: Window, slot: u32) -> Self {
        Self { window, slot: NonZeroU32::new(slot).expect("slot 0 is never handed out") }
    }

    #[inline]
    fn slot(self) -> u32 {
        self.slot.get()
    }
}

/// The sessions of one key. They never touch each other. With its key, this fills one cache line.
pub(super) struct KeySessions {
    latest: Option<Session>,
    /// By their ends. Most keys have none.
    #[expect(clippy::box_collection, reason = "it is a third of the size")]
    earlier: Option<Box<BTreeMap<i64, Session>>>,
    /// When the key's timer is due. It is not moved when a session grows, but set anew when it fires.
    timer: i64,
}

/// No session ends so early.
const NO_TIMER: i64 = i64::MIN;

impl Default for KeySessions {
    fn default() -> Self {
        Self { latest: None, earlier: None, timer: NO_TIMER }
    }
}

impl KeySessions {
    /// The first session that ends at or after `time`.
    #[inline]
    fn first_ending_from(&self, time: i64) -> Option<Session> {
        let earlier = self.earlier.as_ref().and_then(|earlier| Some(*earlier.range(time..).next()?.1));
        earlier.or(self.latest.filter(|latest| latest.window.end >= time))
    }

    /// All such sessions, in order.
    #[inline]
    fn ending_from(&self, time: i64) -> impl Iterator<Item = Session> {
        let next = |session: &Session| self.first_ending_from(session.window.end.checked_add(1)?);
        std::iter::successors(self.first_ending_from(time), next)
    }

    /// When a session next fires or closes, if there are any.
    #[inline]
    fn due(&self, watermark: i64, lateness_ms: i64) -> Option<i64> {
        let cleanup = cleanup_time(self.first_ending_from(i64::MIN)?.window.end, lateness_ms);
        let unfired = self.first_ending_from(watermark.saturating_add(2));
        Some(cleanup.min(unfired.map_or(MAX_WATERMARK, |session| fire_time(session.window.end))))
    }

    #[inline]
    fn insert(&mut self, mut session: Session) {
        let Some(latest) = &mut self.latest else { return self.latest = Some(session) };
        if session.window.end > latest.window.end {
            std::mem::swap(latest, &mut session);
        }
        self.earlier.get_or_insert_default().insert(session.window.end, session);
    }

    #[inline]
    fn remove(&mut self, end: i64) {
        let Some(earlier) = &mut self.earlier else { return self.latest = None };
        if earlier.remove(&end).is_none() {
            self.latest = earlier.pop_last().map(|(_, session)| session);
        }
        self.earlier.take_if(|earlier| earlier.is_empty());
    }
}

pub(super) struct Sessions {
    gap_ms: i64,
    lateness_ms: i64,
    keys: StateTable<KeySessions>,
    /// Keys that may have no sessions.
    vacated: Vec<u32>,
    timers: Timers<u32>,
    len: usize,
}

impl Sessions {
    pub(super) fn new(gap_ms: i64, lateness_ms: i64) -> Self {
        let (keys, vacated, timers) = Default::default();
        Self { gap_ms, lateness_ms, keys, vacated, timers, len: 0 }
    }

    /// Makes sure that the key's timer fires no later than the next thing is due for its sessions.
    fn set_timer(&mut self, key: u32, watermark: i64) {
        let sessions = &mut self.keys[key];
        let Some(due) = sessions.due(watermark, self.lateness_ms) else { return self.vacated.push(key) };
        if sessions.timer == NO_TIMER || due < sessions.timer {
            sessions.timer = due;
            self.timers.set(due, key);
        }
    }

    /// Merges a row's own window with all the sessions that it touches.
    fn merge(
        &mut self,
        key: u32,
        own: Window,
        watermark: i64,
        cause: Cause,
        results: &mut Results,
    ) -> Placement {
        let (mut window, mut kept_slot) = (own, None);
        while let Some(touched) =
            self.keys[key].first_ending_from(own.start).filter(|s| s.window.start <= own.end)
        {
            self.keys[key].remove(touched.window.end);
            self.len -= 1;
            window = Window {
                start: window.start.min(touched.window.start),
                end: window.end.max(touched.window.end),
            };
            if own.start < touched.window.start || own.end > touched.window.end {
                results.withdraw(self.keys.key(key), touched.window, cause);
            }
            let into = *kept_slot.get_or_insert(touched.slot());
            if into != touched.slot() {
                results.steps.push(Step::Merge { from: touched.slot(), into });
                results.release(touched.slot());
            }
        }
        let phase = phase(window.end, self.lateness_ms, watermark);
        if phase == Phase::Closed {
            self.vacated.push(key);
            return Placement::Late;
        }
        let slot = kept_slot.unwrap_or_else(|| results.slots.acquire());
        self.keys[key].insert(Session::new(window, slot));
        self.len += 1;
        self.set_timer(key, watermark);
        if phase == Phase::Open { Placement::OnTime(slot) } else { Placement::LateAccepted(slot) }
    }
}

impl WindowState for Sessions {
    const FIRES_IN_ORDER: bool = false;

    type OfKey = KeySessions;

    fn fresh(&self) -> Self {
        Self::new(self.gap_ms, self.lateness_ms)
    }

    fn keys(&self) -> &StateTable<KeySessions> {
        &self.keys
    }

    fn keys_mut(&mut self) -> &mut StateTable<KeySessions> {
        &mut self.keys
    }

    fn key_slot(&mut self, key: &[u8]) -> u32 {
        self.keys.slot(key)
    }

    fn key_slots(&mut self, keys: &EncodedRows) -> Vec<u32> {
        self.keys.slots(keys.iter(), |_| {})
    }

    #[inline]
    fn prefetch(&self, key: u32, _: i64) {
        self.keys.prefetch(key);
    }

    #[inline]
    fn place(
        &mut self,
        key: u32,
        time: i64,
        watermark: i64,
        cause: Cause,
        results: &mut Results,
    ) -> Placement {
        let own = Window { start: time, end: time.saturating_add(self.gap_ms) };
        match &mut self.keys[key].latest {
            Some(Session { window, slot })
                if (window.start..=window.end).contains(&time) && !results.revises() =>
            {
                window.end = window.end.max(own.end);
                Placement::OnTime(slot.get())
            }
            _ => self.merge(key, own, watermark, cause, results),
        }
    }

    fn windows(&self, key: u32, time: i64, windows: &mut Vec<Window>) {
        let session = self.keys[key].first_ending_from(time).filter(|session| session.window.start <= time);
        windows.push(
            session.map_or(Window { start: time, end: time.saturating_add(self.gap_ms) }, |s| s.window),
        );
    }

    fn evaluate(&self, key: &[u8], window: Window, cause: Cause, results: &mut Results) {
        let session = self.keys.find(key).and_then(|slot| self.keys[slot].first_ending_from(window.end));
        if let Some(session) = session.filter(|session| session.window == window) {
            results.emit(key, window, session.slot(), cause);
        }
    }

    #[inline]
    fn due(&self) -> i64 {
        self.timers.next().unwrap_or(MAX_WATERMARK)
    }

    fn fire_next(&mut self, from: i64, to: i64, cause: Cause, results: &mut Results) -> bool {
        // Reading the keys in one tight loop lets their cache misses overlap.
        let warm = |timers: &[(i64, u32)]| {
            std::hint::black_box(timers.iter().filter(|&&(time, key)| self.keys[key].timer == time).count());
        };
        let Some((time, keys)) = self.timers.pop_ahead(to, warm) else { return false };
        for key in keys {
            if self.keys[key].timer != time {
                continue;
            }
            self.keys[key].timer = NO_TIMER;
            let unfired = self.keys[key].ending_from(from.saturating_add(2));
            for session in unfired.take_while(|session| fire_time(session.window.end) <= to) {
                results.emit(self.keys.key(key), session.window, session.slot(), cause);
            }
            let is_closed = |session: &Session| cleanup_time(session.window.end, self.lateness_ms) <= to;
            while let Some(closed) = self.keys[key].first_ending_from(i64::MIN).filter(is_closed) {
                self.keys[key].remove(closed.window.end);
                self.len -= 1;
                results.release(closed.slot());
            }
            self.set_timer(key, to);
        }
        true
    }

    fn sweep(&mut self) {
        self.vacated.retain(|&key| self.keys[key].latest.is_none());
        self.keys.remove_all(self.vacated.drain(..));
    }

    fn next_window(&self, watermark: i64) -> Option<(Window, usize)> {
        let unfired = |(_, &key)| self.keys[key].first_ending_from(watermark.saturating_add(2));
        let windows =
            self.timers.iter().take(SEARCHED_TIMERS).filter_map(unfired).map(|session| session.window);
        Some((windows.min()?, self.len))
    }

    fn parts_of(&self, keys: &[u32]) -> Vec<Part> {
        let parts_of = |&key: &u32| {
            let sessions = self.keys[key].ending_from(i64::MIN);
            sessions.map(move |session| Part { key, bounds: session.window, slot: session.slot() })
        };
        keys.iter().flat_map(parts_of).collect()
    }

    fn due_of(&self, parts: &[Part], watermark: i64) -> i64 {
        parts
            .first()
            .and_then(|part| self.keys[part.key].due(watermark, self.lateness_ms))
            .unwrap_or(MAX_WATERMARK)
    }

    fn slot_of(&mut self, key: u32, window: Window, slots: &mut Slots) -> u32 {
        let slot = slots.acquire();
        self.keys[key].insert(Session::new(window, slot));
        self.len += 1;
        self.set_timer(key, MIN_WATERMARK);
        slot
    }

    fn size_bytes(&self) -> usize {
        let earlier_sessions = self.len.saturating_sub(self.keys.len());
        // A key's tree has room for eleven at least.
        let earlier_bytes =
            (2 * earlier_sessions + 10 * earlier_sessions.min(self.keys.len())) * size_of::<(i64, Session)>();
        self.keys.size_bytes() + self.timers.size_bytes() + earlier_bytes
    }
}
