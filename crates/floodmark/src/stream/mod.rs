//! Streams, and the methods that describe a job.

#[cfg(feature = "async-io")]
mod async_io;
mod connected;
mod keyed;
mod steps;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use connected::{ConnectedStreams, KeyedConnectedStreams};
use floodmark_base::error;
pub use keyed::KeyedStream;
pub(crate) use keyed::Pace;
pub use steps::ProcessContext;

use crate::exchange::ByKey;
use crate::plan::{Kind, Node, Outlet, Plan, Writes, located};
use crate::window::{WindowAssigner, WindowedStream};
use crate::{BoxError, Collector, Data, Key, OutputTag, WatermarkStrategy};

/// A node that only takes up a place in a plan.
pub(crate) fn placeholder() -> Kind {
    steps::map(|(): ()| ())
}

/// A stream of records, each with a timestamp once one is assigned.
///
/// Its methods only describe the job, which runs at
/// [`execute`](crate::StreamExecutionEnvironment::execute). That is also where wrong parameters are reported.
/// A stream may be used any number of times, and each use gets all its records.
///
/// Functions are `Fn`, because all workers share them. What must change as records pass belongs in
/// [keyed state](crate::state).
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct DataStream<T> {
    pub(crate) plan: Plan,
    pub(crate) outlets: Vec<Outlet>,
    record: PhantomData<fn() -> T>,
}

impl<T: Data> DataStream<T> {
    /// Replaces each record with the function's result.
    #[track_caller]
    pub fn map<U: Data>(&self, function: impl Fn(T) -> U + Send + Sync + 'static) -> DataStream<U> {
        self.then(Node::new(located("map"), steps::map(function)))
    }

    /// Like [`map`](Self::map), but an error ends the job.
    ///
    /// ```
    /// # use floodmark::prelude::*;
    /// let env = StreamExecutionEnvironment::new();
    /// let texts = env.from_data(["1", "two"].map(String::from));
    /// texts.try_map(|text| text.parse::<u32>()).name("parse").print();
    /// assert_eq!(env.execute().unwrap_err().to_string(), "parse: invalid digit found in string");
    /// ```
    #[track_caller]
    pub fn try_map<U: Data, E: Into<BoxError>>(
        &self,
        function: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> DataStream<U> {
        let step = steps::flat_map(move |record| function(record).map(Some).map_err(Into::into));
        self.then(Node::new(located("try_map"), step))
    }

    /// Keeps the records for which the function is true. The others have still moved the watermark.
    #[track_caller]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.then(Node::new(
            located("filter"),
            steps::flat_map(move |record| Ok(keep(&record).then_some(record))),
        ))
    }

    /// Replaces each record with any number of records: an iterator, a collection or an `Option`.
    #[track_caller]
    #[doc(alias = "filter_map")]
    pub fn flat_map<I>(&self, function: impl Fn(T) -> I + Send + Sync + 'static) -> DataStream<I::Item>
    where
        I: IntoIterator<Item: Data>,
    {
        self.then(Node::new(located("flat_map"), steps::flat_map(move |record| Ok(function(record)))))
    }

    /// Like [`flat_map`](Self::flat_map), with the record's timestamp, the watermark and side outputs.
    ///
    /// For state and timers, see [`KeyedStream::process`].
    ///
    /// ```
    /// # use floodmark::prelude::*;
    /// const UNREADABLE: OutputTag<String> = OutputTag::new("unreadable");
    ///
    /// let env = StreamExecutionEnvironment::new();
    /// let numbers = env.from_data(["1", "two"].map(String::from)).process(|text, _, out| {
    ///     match text.parse::<u32>() {
    ///         Ok(number) => out.collect(number),
    ///         Err(_) => out.output(&UNREADABLE, text),
    ///     }
    ///     Ok(())
    /// });
    /// let (good, bad) = (numbers.collect(), numbers.side_output(&UNREADABLE).collect());
    /// env.execute()?;
    /// assert_eq!((good.take(), bad.take()), (vec![1], vec!["two".to_owned()]));
    /// # Ok::<(), floodmark::Error>(())
    /// ```
    #[track_caller]
    pub fn process<U: Data>(
        &self,
        function: impl Fn(T, &ProcessContext, &mut Collector<U>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> DataStream<U> {
        self.then(Node::new(located("process"), steps::process(Arc::new(function))).writing(Writes::Any))
    }

    /// Gives the records their timestamps, and replaces the stream's watermarks.
    ///
    /// Before the first keyed operator, each partition of the source has its own generator. After one, or
    /// after [`global`](Self::global), there is one generator for the whole stream.
    #[track_caller]
    pub fn assign_timestamps_and_watermarks(&self, strategy: WatermarkStrategy<T>) -> Self {
        self.plan.check("assign_timestamps_and_watermarks", strategy.validate());
        // Partitions take turns by their watermarks, so with a generator that never emits, one would never yield.
        let kind = if strategy.never_emits() && !self.plan.has_watermarks(&self.outlets) {
            steps::stamp(strategy.timestamp_assigner())
        } else {
            strategy.into_node()
        };
        self.then(Node::new("watermarks", kind))
    }

    /// Splits the stream by a key. Windows, state and timers are then kept for each key.
    ///
    /// The function may be called more than once for a record, and must always give the same key.
    pub fn key_by<K: Key>(&self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T> {
        KeyedStream { stream: self.clone(), key_selector: Arc::new(key) }
    }

    /// Windows over the whole stream, on one worker. The key of the results is `()`.
    #[track_caller]
    pub fn window_all(&self, assigner: impl WindowAssigner<T>) -> WindowedStream<(), T> {
        self.key_by(|_| ()).window(assigner)
    }

    /// [`KeyedStream::count_window`] over the whole stream.
    #[track_caller]
    pub fn count_window_all(&self, size: u64) -> WindowedStream<(), T> {
        self.key_by(|_| ()).count_window(size)
    }

    /// [`KeyedStream::sliding_count_window`] over the whole stream.
    #[track_caller]
    pub fn sliding_count_window_all(&self, size: u64, slide: u64) -> WindowedStream<(), T> {
        self.key_by(|_| ()).sliding_count_window(size, slide)
    }

    /// The records of both streams. Its watermark is the lower of theirs.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        if !self.plan.is_same(&other.plan) {
            let error = error!(Invalid, "{}: the streams belong to different environments", located("union"));
            self.plan.refuse(error);
        }
        Self::new(&self.plan, [&self.outlets[..], &other.outlets].concat())
    }

    /// Pairs this stream with one of another type, so that one function can handle both.
    pub fn connect<R: Data>(&self, other: &DataStream<R>) -> ConnectedStreams<T, R> {
        ConnectedStreams { left: self.clone(), right: other.clone() }
    }

    /// Brings all records to one worker, in the same order on every run.
    ///
    /// That order waits for the slowest partition. Without it, only each key's results keep their order.
    #[track_caller]
    pub fn global(&self) -> Self {
        let kind = Kind::Operator {
            state_name: "global".to_owned(),
            factory: Box::new(|_, _| Box::new(steps::Gather::<T>(PhantomData))),
            connect: Box::new(|_, (spec, input)| spec.input(input, ByKey::<(), T>::unkeyed()).without_keys()),
            check: None,
        };
        self.then(Node::new(located("global"), kind))
    }

    /// What the operator that made this stream writes to `tag`.
    #[track_caller]
    #[doc(alias = "get_side_output")]
    pub fn side_output<S: Data>(&self, tag: &OutputTag<S>) -> DataStream<S> {
        let side = tag.erased();
        let outlet = self.edit_node("side_output", |index, node| {
            if matches!(node.writes, Writes::Only(only) if only != Some(side)) {
                return Err(format!(
                    "{} does not write to {:?}; call side_output on the result of process, or of a \
                     window with side_output_late_data",
                    node.name, side.name
                ));
            }
            if !node.side_outputs.contains(&side) {
                node.side_outputs.push(side);
            }
            let earlier = node.side_outputs.iter().take_while(|other| **other != side).count();
            Ok(Outlet { node: index, port: 1 + earlier })
        });
        DataStream::new(&self.plan, Vec::from_iter(outlet))
    }

    /// Names the source or operator that made this stream, for errors and reports.
    ///
    /// A source's position in a checkpoint goes by this name too, unless it has a [`uid`](Self::uid).
    #[track_caller]
    pub fn name(self, name: impl Into<String>) -> Self {
        self.edit_node("name", |_, node| {
            node.name = name.into();
            Ok(())
        });
        self
    }

    /// Names the state of the source or operator that made this stream, for checkpoints.
    ///
    /// Without a uid, state is named by what it is, such as `sum over event-time windows of 60000 ms`, and
    /// equal names are numbered in order. Set one before you change those parameters or that order.
    #[track_caller]
    pub fn uid(self, uid: impl Into<String>) -> Self {
        self.edit_node("uid", |_, node| {
            node.uid = Some(uid.into());
            Ok(())
        });
        self
    }

    pub(crate) fn new(plan: &Plan, outlets: Vec<Outlet>) -> Self {
        Self { plan: plan.clone(), outlets, record: PhantomData }
    }

    /// Adds a node that reads this stream, and returns its main output.
    pub(crate) fn then<U: Data>(&self, node: Node) -> DataStream<U> {
        let node = self.plan.add(Node { inputs: self.outlets.clone(), ..node });
        DataStream::new(&self.plan, vec![Outlet { node, port: 0 }])
    }

    #[track_caller]
    fn edit_node<R>(
        &self,
        method: &str,
        change: impl FnOnce(usize, &mut Node) -> Result<R, String>,
    ) -> Option<R> {
        let outcome = match self.outlets[..] {
            [Outlet { node: index, port: 0 }] => self.plan.edit(index, |node| change(index, node))?,
            _ => {
                Err("a union or side output is not an operator; call this on the stream before it".to_owned())
            }
        };
        self.plan.check(method, outcome.as_ref().map(|_| ()).map_err(String::clone));
        outcome.ok()
    }
}

impl<T> Clone for DataStream<T> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), outlets: self.outlets.clone(), record: PhantomData }
    }
}

impl<T> fmt::Debug for DataStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataStream<{}>", std::any::type_name::<T>())
    }
}
