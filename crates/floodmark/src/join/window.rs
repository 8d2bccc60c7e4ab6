//! Joins by window: one window operator over the records of both streams.

use crate::plan::Writes;
use crate::window::{WindowAssigner, WindowContext, WindowedStream};
use crate::{BoxError, Collector, Data, DataStream, Either, Key, KeyedStream};

/// The two builders differ only in the function that their windows then take.
macro_rules! awaiting_windows {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[must_use = "two streams do nothing together without a window and a function"]
        pub struct $name<K, L, R>(pub(crate) KeyedStream<K, Either<L, R>>);

        opaque_debug!($name<K, L, R>);

        impl<K: Key, L: Data, R: Data> $name<K, L, R> {
            /// Chooses the windows. Triggers, evictors and lateness work as for one stream.
            #[track_caller]
            pub fn window(
                self,
                assigner: impl WindowAssigner<Either<L, R>>,
            ) -> WindowedStream<K, Either<L, R>, Self> {
                WindowedStream::new(self.0, assigner)
            }
        }
    };
}

awaiting_windows!(
    /// Two streams to be joined by window, from [`KeyedStream::join`].
    JoinedStreams
);
awaiting_windows!(
    /// Two streams to be grouped by window, from [`KeyedStream::co_group`].
    CoGroupedStreams
);

impl<K: Key, L: Data, R: Data> WindowedStream<K, Either<L, R>, JoinedStreams<K, L, R>> {
    /// Gives a result for each pair of a left and a right record in a window that fires.
    #[track_caller]
    pub fn apply<O: Data>(self, function: impl Fn(&L, &R) -> O + Send + Sync + 'static) -> DataStream<O> {
        let writes = self.writes_only_late_data();
        self.buffered("join", writes, move |_, _, records, out| {
            let (left, right) = sides(records);
            for left in left {
                out.extend(right.iter().map(|right| function(left, right)));
            }
            Ok(())
        })
    }
}

impl<K: Key, L: Data, R: Data> WindowedStream<K, Either<L, R>, CoGroupedStreams<K, L, R>> {
    /// Calls the function with the left and the right records of a window that fires. One side may have none.
    #[track_caller]
    pub fn apply<O: Data>(
        self,
        function: impl Fn(&K, &WindowContext, &[&L], &[&R], &mut Collector<O>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> DataStream<O> {
        self.buffered("co_group", Writes::Any, move |key, ctx, records, out| {
            let (left, right) = sides(records);
            function(key, ctx, &left, &right, out)
        })
    }
}

fn sides<L, R>(records: &[Either<L, R>]) -> (Vec<&L>, Vec<&R>) {
    let (mut left, mut right) = (Vec::new(), Vec::new());
    for record in records {
        match record {
            Either::Left(record) => left.push(record),
            Either::Right(record) => right.push(record),
        }
    }
    (left, right)
}
