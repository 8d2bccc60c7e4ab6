//! The named pieces of state of one key, and their expiry.

use std::borrow::Cow;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_state::keyed::is_same;
use floodmark_time::EpochMillis;
use floodmark_time::duration::millis;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Contents, Erased, StateTtlConfig};
use crate::Result;
use crate::encoding::heap_bytes;
use crate::keyed::Timers;
use crate::process::Purpose;
use crate::time::TimeDomain;

/// The times by which state expires.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub(crate) event_time: EpochMillis,
    pub(crate) processing_time: EpochMillis,
    /// Of the record or timer.
    pub(crate) timestamp: EpochMillis,
}

impl Now {
    #[inline]
    fn of(self, domain: TimeDomain) -> EpochMillis {
        match domain {
            TimeDomain::EventTime => self.event_time,
            TimeDomain::ProcessingTime => self.processing_time,
        }
    }
}

/// A value and the time at which it expires, which a read may renew.
#[derive(Serialize, Deserialize)]
pub(super) struct Expiring<T>(pub(super) T, AtomicI64);

impl<T> Expiring<T> {
    pub(super) fn is_live_at(&self, now: EpochMillis) -> bool {
        self.expiry() > now
    }

    pub(super) fn expiry(&self) -> EpochMillis {
        self.1.load(Relaxed)
    }
}

/// What one access to a state goes by.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) now: EpochMillis,
    /// For what is written.
    expires_at: EpochMillis,
    renews_on_read: bool,
}

impl Lease {
    const FOR_EVER: Self =
        Self { now: EpochMillis::MIN, expires_at: EpochMillis::MAX, renews_on_read: false };

    pub(super) fn grant<T>(self, value: T) -> Expiring<T> {
        Expiring(value, self.expires_at.into())
    }

    pub(super) fn renew<T>(self, entry: &mut Expiring<T>) -> &mut T {
        *entry.1.get_mut() = entry.expiry().max(self.expires_at);
        &mut entry.0
    }

    /// The value, unless it has expired.
    #[inline]
    pub(super) fn read<T>(self, entry: &Expiring<T>) -> Option<&T> {
        let is_live = entry.is_live_at(self.now);
        if is_live && self.renews_on_read {
            entry.1.fetch_max(self.expires_at, Relaxed);
        }
        is_live.then_some(&entry.0)
    }
}

/// Expired entries are hidden at once. A timer removes them twice per time to live, so that the cost of
/// looking through a large map is spread over the writes that filled it.
#[derive(Serialize, Deserialize)]
struct Sweeps {
    domain: TimeDomain,
    interval_ms: i64,
    /// Nothing in the cell outlives this.
    last_expiry: EpochMillis,
    /// The time of its timer, once that is set.
    next: Option<EpochMillis>,
}

#[derive(Serialize, Deserialize)]
struct Cell {
    name: Cow<'static, str>,
    contents: Erased,
    sweeps: Option<Box<Sweeps>>,
}

impl Cell {
    fn timer(&self) -> Option<(TimeDomain, EpochMillis)> {
        self.sweeps.as_ref().and_then(|sweeps| Some((sweeps.domain, sweeps.next?)))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Cells(SmallVec<[Cell; 1]>);

impl Cells {
    #[inline]
    pub(super) fn open<C: Contents>(
        &mut self,
        name: &'static str,
        ttl: Option<StateTtlConfig>,
        now: Now,
    ) -> Result<(&mut C, Lease)> {
        let has_name = |cell: &Cell| is_same(cell.name.as_bytes(), name.as_bytes());
        let index =
            self.0.iter().position(has_name).unwrap_or_else(|| self.add(name, Erased::new(C::default())));
        let Cell { contents, sweeps, .. } = &mut self.0[index];
        let contents: &mut C = contents
            .get_mut_at(|| Some(now.of(ttl?.domain)))
            .map_err(|error| error.at(format_args!("the state {name:?}")))?;
        contents.before_use(ttl.is_some_and(|ttl| ttl.renews_on_read))?;
        let Some(StateTtlConfig { ttl, domain, renews_on_read }) = ttl else {
            *sweeps = None;
            return Ok((contents, Lease::FOR_EVER));
        };
        let start =
            if domain == TimeDomain::EventTime { now.of(domain).max(now.timestamp) } else { now.of(domain) };
        let expires_at = start.saturating_add(millis(ttl));
        let interval_ms = (millis(ttl) / 2).max(1);
        sweeps.take_if(|sweeps| sweeps.domain != domain);
        let sweeps = sweeps.get_or_insert_with(|| {
            Box::new(Sweeps { domain, interval_ms, last_expiry: expires_at, next: None })
        });
        sweeps.last_expiry = sweeps.last_expiry.max(expires_at);
        Ok((contents, Lease { now: now.of(domain), expires_at, renews_on_read }))
    }

    #[cold]
    fn add(&mut self, name: &'static str, contents: Erased) -> usize {
        self.0.reserve_exact(1);
        self.0.push(Cell { name: name.into(), contents, sweeps: None });
        self.0.len() - 1
    }

    pub(crate) fn contents_mut(&mut self) -> impl Iterator<Item = &mut Erased> {
        self.0.iter_mut().map(|cell| &mut cell.contents)
    }

    /// Brings the contents into the processor's cache.
    #[inline]
    pub(crate) fn touch(&self) {
        self.0.iter().for_each(|cell| cell.contents.touch());
    }

    /// After a call of the function: frees the cells that are empty, and sets the timers of new ones.
    #[inline]
    pub(crate) fn settle(&mut self, timers: &mut Timers<Purpose>) {
        if self.0.iter().any(|cell| cell.sweeps.is_some() || cell.contents.is_empty()) {
            self.settle_each(timers);
        }
    }

    fn settle_each(&mut self, timers: &mut Timers<Purpose>) {
        while let Some(index) = self.0.iter().position(|cell| cell.contents.is_empty()) {
            let timer = self.0.swap_remove(index).timer();
            if let Some((domain, time)) = timer.filter(|_| self.0.iter().all(|other| other.timer() != timer))
            {
                timers.delete(domain, time, Purpose::Expiry);
            }
        }
        for sweeps in
            self.0.iter_mut().flat_map(|cell| &mut cell.sweeps).filter(|sweeps| sweeps.next.is_none())
        {
            timers.register(sweeps.domain, *sweeps.next.insert(sweeps.last_expiry), Purpose::Expiry);
        }
    }

    /// For cells whose expired entries need no sweeps, since they all go together.
    #[inline]
    pub(crate) fn remove_empty(&mut self) {
        self.0.retain(|cell| !cell.contents.is_empty());
    }

    /// Handles an expiry timer at `time`, which has fired because time has `reached` that far.
    pub(crate) fn sweep(
        &mut self,
        domain: TimeDomain,
        time: EpochMillis,
        reached: EpochMillis,
        timers: &mut Timers<Purpose>,
    ) {
        self.0.retain_mut(|cell| {
            let is_due = cell.timer() == Some((domain, time));
            let Some(sweeps) = cell.sweeps.as_mut().filter(|_| is_due) else { return true };
            cell.contents.remove_expired(time);
            if time >= sweeps.last_expiry || cell.contents.is_empty() {
                return false;
            }
            let next = reached.max(time).saturating_add(sweeps.interval_ms).min(sweeps.last_expiry);
            timers.register(domain, *sweeps.next.insert(next), Purpose::Expiry);
            true
        });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        let size_bytes = |cell: &Cell| {
            let name_bytes = if let Cow::Owned(name) = &cell.name { heap_bytes(name) } else { 0 };
            name_bytes + cell.contents.size_bytes() + cell.sweeps.as_ref().map_or(0, |_| size_of::<Sweeps>())
        };
        let own_bytes = if self.0.spilled() { size_of_val(&*self.0) } else { 0 };
        own_bytes + self.0.iter().map(size_bytes).sum::<usize>()
    }
}
