//! Two streams of different types that one function handles.

use crate::process::Call;
use crate::{Data, DataStream, Either, Key, KeyedCoProcessFunction, KeyedStream};

/// Two streams, from [`DataStream::connect`].
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct ConnectedStreams<L, R> {
    pub(super) left: DataStream<L>,
    pub(super) right: DataStream<R>,
}

opaque_debug!(ConnectedStreams<L, R>);

impl<L: Data, R: Data> ConnectedStreams<L, R> {
    /// Splits both streams by key, so that records with the same key share state and timers.
    #[track_caller]
    pub fn key_by<K: Key>(
        &self,
        left_key: impl Fn(&L) -> K + Send + Sync + 'static,
        right_key: impl Fn(&R) -> K + Send + Sync + 'static,
    ) -> KeyedConnectedStreams<K, L, R> {
        self.left.key_by(left_key).connect(&self.right.key_by(right_key))
    }

    /// Maps both streams to one.
    #[track_caller]
    pub fn map<U: Data>(
        &self,
        map_left: impl Fn(L) -> U + Send + Sync + 'static,
        map_right: impl Fn(R) -> U + Send + Sync + 'static,
    ) -> DataStream<U> {
        self.left.map(map_left).union(&self.right.map(map_right))
    }
}

/// Two streams that are split by the same type of key.
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct KeyedConnectedStreams<K, L, R>(pub(super) KeyedStream<K, Either<L, R>>);

opaque_debug!(KeyedConnectedStreams<K, L, R>);

impl<K: Key, L: Data, R: Data> KeyedConnectedStreams<K, L, R> {
    /// Runs a function over both streams, with state and timers for each key.
    ///
    /// The streams interleave in the same way on every run: by the watermark that each record's partition had
    /// just before it, and then in the order in which the sources were added.
    #[track_caller]
    pub fn process<F: KeyedCoProcessFunction<K, L, R>>(&self, function: F) -> DataStream<F::Output> {
        self.0.process_as(function.state_name(), move |call, ctx, out| match call {
            Call::Element(Either::Left(record)) => function.process_element1(record, ctx, out),
            Call::Element(Either::Right(record)) => function.process_element2(record, ctx, out),
            Call::Timer(time) => function.on_timer(time, ctx, out),
        })
    }
}
