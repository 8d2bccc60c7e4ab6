//! Where records go: files, Kafka, the sending end of a channel, or a [`Sink`] of your own.
//!
//! Pass one to [`DataStream::sink_to`]. Printing, collecting and closures have methods of their own there.

mod builtin;
mod custom;
mod file;
#[cfg(feature = "kafka")]
mod kafka;

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

pub use builtin::Collected;
#[cfg(feature = "sql")]
pub(crate) use builtin::print_lines;
use builtin::{ForEach, Print};
pub use custom::{CommitContext, PrepareContext, Sink, SinkWriter, WriterContext};
pub use file::FileSink;
#[cfg(feature = "kafka")]
pub use kafka::{DeliveryGuarantee, KafkaSink};

use crate::plan::{Kind, Node, Plan};
use crate::{BoxError, Data, DataStream, Internal, Result};

/// What [`DataStream::sink_to`] takes: a built-in sink, or any [`Sink`].
///
/// It cannot be implemented outside this crate. Implement [`Sink`] instead.
pub trait IntoSink {
    /// The type of its records.
    type Record: Data;

    #[doc(hidden)]
    fn into_sink(self, _: Internal) -> Result<SinkNode>;
}

pub(crate) use node::SinkNode;

mod node {
    /// A sink as the runtime sees it, with its default name.
    pub struct SinkNode {
        pub(super) name: String,
        pub(super) destination: Option<String>,
        pub(super) sink: std::sync::Arc<dyn floodmark_runtime::Sink>,
    }

    opaque_debug!(SinkNode);
}

impl SinkNode {
    /// For a sink of `Vec<Stamped<T>>`.
    pub(crate) fn new(name: impl Into<String>, sink: impl floodmark_runtime::Sink) -> Self {
        Self { name: name.into(), destination: None, sink: Arc::new(sink) }
    }

    fn writing_to(self, destination: String) -> Self {
        Self { destination: Some(destination), ..self }
    }
}

/// A sink that has been added to a job.
pub struct DataStreamSink {
    plan: Plan,
    /// `None` if the sink was refused.
    node: Option<usize>,
}

opaque_debug!(DataStreamSink);

impl DataStreamSink {
    /// Names the sink, for errors and reports.
    ///
    /// What it has pending in a checkpoint goes by this name too, unless it has a [`uid`](Self::uid).
    pub fn name(self, name: impl Into<String>) -> Self {
        self.edit(|node| (node.name, node.destination) = (name.into(), None))
    }

    /// Names what the sink has pending in a checkpoint, so that it is committed whatever the sink is then
    /// called.
    pub fn uid(self, uid: impl Into<String>) -> Self {
        self.edit(|node| node.uid = Some(uid.into()))
    }

    fn edit(self, change: impl FnOnce(&mut Node)) -> Self {
        self.node.and_then(|node| self.plan.edit(node, change));
        self
    }
}

/// Sinks. Each worker writes the results of its own keys, so only each key's results keep their order,
/// unless the stream goes through [`global`](Self::global) first.
impl<T: Data> DataStream<T> {
    /// Writes the records to a sink.
    ///
    /// ```
    /// let env = floodmark::StreamExecutionEnvironment::new();
    /// let (sender, receiver) = std::sync::mpsc::sync_channel(16);
    /// env.from_data(1..=100).sink_to(sender);
    /// let job = env.execute_async()?;
    /// assert_eq!(receiver.iter().sum::<i32>(), 5050);
    /// job.wait()?;
    /// # Ok::<(), floodmark::Error>(())
    /// ```
    #[doc(alias = "add_sink")]
    pub fn sink_to(&self, sink: impl IntoSink<Record = T>) -> DataStreamSink {
        self.add_sink(sink.into_sink(Internal(())))
    }

    /// Prints each record on a line of standard output.
    pub fn print(&self) -> DataStreamSink
    where
        T: Debug,
    {
        self.add_sink(Ok(SinkNode::new("print", Print::<T>(PhantomData))))
    }

    /// Calls a function for each record, on the worker that has it.
    pub fn for_each(&self, function: impl Fn(T) + Send + Sync + 'static) -> DataStreamSink {
        self.try_for_each(move |record| {
            function(record);
            Ok::<(), BoxError>(())
        })
    }

    /// Like [`for_each`](Self::for_each), but an error ends the job.
    pub fn try_for_each<E: Into<BoxError>>(
        &self,
        function: impl Fn(T) -> Result<(), E> + Send + Sync + 'static,
    ) -> DataStreamSink {
        let sink = ForEach(Arc::new(move |record| function(record).map_err(Into::into)));
        self.add_sink(Ok(custom::node("for_each", sink)))
    }

    /// Gathers the records in memory, in the same order on every run, to be taken after or while the job
    /// runs.
    #[track_caller]
    #[must_use = "the records can only be taken through the result"]
    #[doc(alias = "execute_and_collect")]
    pub fn collect(&self) -> Collected<T> {
        let collected = Collected::new();
        let records = collected.clone();
        self.global().for_each(move |record| records.push(record)).name("collect");
        collected
    }

    pub(crate) fn add_sink(&self, sink: Result<SinkNode>) -> DataStreamSink {
        let add = |SinkNode { name, destination, sink }| {
            self.plan.add(Node {
                inputs: self.outlets.clone(),
                destination,
                ..Node::new(name, Kind::Sink(sink))
            })
        };
        let node = sink.map(add).map_err(|error| self.plan.refuse(error)).ok();
        DataStreamSink { plan: self.plan.clone(), node }
    }
}
