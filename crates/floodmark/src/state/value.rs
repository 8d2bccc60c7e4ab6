//! One value for each key.

use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use super::Contents;
use super::cells::{Expiring, Lease};
use crate::Data;

#[derive(Serialize, Deserialize)]
pub(super) struct Value<T> {
    value: Option<Expiring<T>>,
}

impl<T> Default for Value<T> {
    fn default() -> Self {
        Self { value: None }
    }
}

impl<T: Data> Contents for Value<T> {
    fn is_empty(&self) -> bool {
        self.value.is_none()
    }

    fn remove_expired(&mut self, now: EpochMillis) {
        self.value.take_if(|value| !value.is_live_at(now));
    }
}

/// One value of the current key, which may be absent.
pub struct ValueState<'a, T> {
    pub(super) contents: &'a mut Value<T>,
    pub(super) lease: Lease,
}

opaque_debug!(ValueState<'a, T>);

impl<T: Data> ValueState<'_, T> {
    /// The value, if there is one.
    #[doc(alias = "get")]
    pub fn value(&self) -> Option<&T> {
        self.lease.read(self.contents.value.as_ref()?)
    }

    /// Sets the value, and returns the old one.
    #[doc(alias = "set")]
    pub fn update(&mut self, value: T) -> Option<T> {
        let old = self.take();
        self.contents.value = Some(self.lease.grant(value));
        old
    }

    /// The value to change in place, made by `make` if there is none. It counts as written.
    pub fn get_or_insert_with(&mut self, make: impl FnOnce() -> T) -> &mut T {
        self.contents.remove_expired(self.lease.now);
        self.lease.renew(self.contents.value.get_or_insert_with(|| self.lease.grant(make())))
    }

    /// The value to change in place, the default if there is none. It counts as written.
    pub fn get_or_default(&mut self) -> &mut T
    where
        T: Default,
    {
        self.get_or_insert_with(T::default)
    }

    /// Removes the value and returns it.
    pub fn take(&mut self) -> Option<T> {
        self.contents.value.take().filter(|value| value.is_live_at(self.lease.now)).map(|value| value.0)
    }

    /// Removes the value.
    pub fn clear(&mut self) {
        self.contents.value = None;
    }
}
