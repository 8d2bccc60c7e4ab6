//! The timers of one key.

use floodmark_time::EpochMillis;
use floodmark_time::window::TimeDomain;
use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use super::SortedMap;

pub(super) const DOMAINS: [TimeDomain; 2] = [TimeDomain::EventTime, TimeDomain::ProcessingTime];

/// A call that is due. Its tag says what it is for, such as a window.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timer<Tag> {
    pub(crate) domain: TimeDomain,
    pub(crate) time: EpochMillis,
    pub(crate) tag: Tag,
}

/// A set of timers for each kind of time.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "Tag: Ord + Deserialize<'de>"))]
pub(crate) struct Timers<Tag> {
    by_domain: [SortedMap<(EpochMillis, Tag), ()>; 2],
    /// Spares most records a look at the timers, which are a cache miss away.
    #[serde(skip)]
    has_changed: bool,
}

impl<Tag> Default for Timers<Tag> {
    fn default() -> Self {
        Self { by_domain: Default::default(), has_changed: false }
    }
}

impl<Tag: Ord + Copy> Timers<Tag> {
    pub(crate) fn register(&mut self, domain: TimeDomain, time: EpochMillis, tag: Tag) {
        self.by_domain[domain as usize].get_or_insert_with((time, tag), || ());
        self.mark_changed();
    }

    pub(crate) fn delete(&mut self, domain: TimeDomain, time: EpochMillis, tag: Tag) {
        self.by_domain[domain as usize].remove((time, tag));
    }

    pub(super) fn mark_changed(&mut self) {
        self.has_changed = true;
    }

    /// Starts to bring what every record reads into the processor's cache.
    #[inline]
    pub(super) fn touch(&self) {
        prefetch_index(std::slice::from_ref(&self.has_changed), 0);
    }

    #[inline]
    pub(super) fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    #[inline]
    pub(super) fn earliest(&self, domain: TimeDomain) -> Option<Timer<Tag>> {
        self.by_domain[domain as usize].first_key().map(|(time, tag)| Timer { domain, time, tag })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.by_domain.iter().map(|timers| timers.size_bytes(|()| 0)).sum()
    }

    /// Takes the earliest timer, if it is at `now` or before.
    pub(super) fn pop_due(&mut self, domain: TimeDomain, now: EpochMillis) -> Option<Timer<Tag>> {
        let timer = self.earliest(domain).filter(|timer| timer.time <= now)?;
        self.delete(domain, timer.time, timer.tag);
        Some(timer)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_domain.iter().all(SortedMap::is_empty)
    }
}
