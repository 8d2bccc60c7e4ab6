//! The three ways in which a window can hold its records.

use std::borrow::Cow;
use std::sync::Arc;

use floodmark_time::EpochMillis;
use floodmark_time::evictor::window_records;
use serde::{Deserialize, Serialize};

use super::{AggregateFunction, Evictor, TimeWindow};
use crate::encoding::{collection_bytes, heap_bytes};
use crate::{Data, Result, Timestamp};

/// Keeps the contents of windows. `None` is a window without records, which does not fire.
pub(super) trait Keeper<T: Clone>: Send + Sync + 'static {
    type Contents: Data;

    /// The record is borrowed if another window needs it too.
    fn add(&self, contents: &mut Option<Self::Contents>, record: Cow<'_, T>, timestamp: EpochMillis);

    fn merge(&self, earlier: Self::Contents, later: Self::Contents) -> Self::Contents;

    /// Shows the contents, which are there, to the window function.
    fn fire(
        &self,
        contents: &mut Option<Self::Contents>,
        _: TimeWindow,
        emit: impl FnOnce(&Self::Contents) -> Result<()>,
    ) -> Result<()> {
        contents.as_ref().map_or(Ok(()), emit)
    }

    /// Roughly the memory that the contents hold outside themselves.
    fn held_bytes(contents: &Self::Contents) -> usize {
        heap_bytes(contents)
    }
}

pub(super) struct Reducing<F>(pub(super) F);

impl<T: Data, F: Fn(T, T) -> T + Send + Sync + 'static> Keeper<T> for Reducing<F> {
    type Contents = T;

    #[inline]
    fn add(&self, contents: &mut Option<T>, record: Cow<'_, T>, _: EpochMillis) {
        *contents = Some(match contents.take() {
            Some(so_far) => (self.0)(so_far, record.into_owned()),
            None => record.into_owned(),
        });
    }

    fn merge(&self, earlier: T, later: T) -> T {
        (self.0)(earlier, later)
    }
}

pub(super) struct Aggregating<A>(pub(super) Arc<A>);

impl<T: Data, A: AggregateFunction<T>> Keeper<T> for Aggregating<A> {
    type Contents = A::Accumulator;

    #[inline]
    fn add(&self, contents: &mut Option<A::Accumulator>, record: Cow<'_, T>, _: EpochMillis) {
        self.0.add(contents.get_or_insert_with(|| self.0.create_accumulator()), &record);
    }

    fn merge(&self, mut earlier: A::Accumulator, later: A::Accumulator) -> A::Accumulator {
        self.0.merge(&mut earlier, later);
        earlier
    }
}

pub(super) struct Buffering<T>(pub(super) Option<Box<dyn Evictor<T>>>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Buffer<T> {
    pub(super) records: Vec<T>,
    /// One for each record if there is an evictor, and otherwise none.
    timestamps: Vec<Timestamp>,
}

impl<T: Data> Keeper<T> for Buffering<T> {
    type Contents = Buffer<T>;

    fn add(&self, contents: &mut Option<Buffer<T>>, record: Cow<'_, T>, timestamp: EpochMillis) {
        let buffer = contents.get_or_insert_with(|| Buffer { records: Vec::new(), timestamps: Vec::new() });
        buffer.records.push(record.into_owned());
        if self.0.is_some() {
            buffer.timestamps.push(Timestamp::from_millis(timestamp));
        }
    }

    fn merge(&self, mut earlier: Buffer<T>, later: Buffer<T>) -> Buffer<T> {
        earlier.records.extend(later.records);
        earlier.timestamps.extend(later.timestamps);
        earlier
    }

    fn fire(
        &self,
        contents: &mut Option<Buffer<T>>,
        window: TimeWindow,
        emit: impl FnOnce(&Buffer<T>) -> Result<()>,
    ) -> Result<()> {
        let Some(buffer) = contents else { return Ok(()) };
        let Some(evictor) = &self.0 else { return emit(buffer) };
        if buffer.timestamps.len() != buffer.records.len() {
            floodmark_base::bail!(
                IncompatibleState,
                "its windows were stored without an evictor; give it a new uid"
            );
        }
        evictor.evict_before(&mut window_records(&mut buffer.records, &mut buffer.timestamps), window);
        emit(buffer)?;
        evictor.evict_after(&mut window_records(&mut buffer.records, &mut buffer.timestamps), window);
        contents.take_if(|buffer| buffer.records.is_empty());
        Ok(())
    }

    fn held_bytes(buffer: &Buffer<T>) -> usize {
        buffer.records.capacity() * size_of::<T>()
            + buffer.timestamps.capacity() * size_of::<Timestamp>()
            + collection_bytes(buffer.records.len(), buffer.records.iter())
    }
}
