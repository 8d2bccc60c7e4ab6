//! An event-time stream processor with the model of Apache Flink and the same answer on every run.
//!
//! A job reads streams of your own types, gives them timestamps and watermarks, splits them by key, and
//! computes over windows of event time. Its results do not depend on the number of workers or on how fast the
//! input is read, not even as to which records are late.
//!
//! ```
//! use std::time::Duration;
//! use floodmark::prelude::*;
//!
//! #[derive(Clone, serde::Serialize, serde::Deserialize)]
//! struct Sale { shop: String, at: Timestamp, cents: u64 }
//!
//! # fn main() -> floodmark::Result<()> {
//! # let sale = |shop: &str, secs, cents| Sale { shop: shop.into(), at: Timestamp::from_secs(secs), cents };
//! let env = StreamExecutionEnvironment::new();
//! let totals = env
//!     .from_data([sale("north", 58, 250), sale("north", 61, 900), sale("north", 59, 100)])
//!     .assign_timestamps_and_watermarks(
//!         WatermarkStrategy::for_bounded_out_of_orderness(Duration::from_secs(5))
//!             .with_timestamp_assigner(|sale: &Sale| sale.at),
//!     )
//!     .key_by(|sale| sale.shop.clone())
//!     .window(TumblingEventTimeWindows::of(Duration::from_mins(1)))
//!     .sum(|sale| sale.cents)
//!     .collect();
//! env.execute()?;
//! assert_eq!(totals.take().iter().map(|total| total.value).collect::<Vec<_>>(), [350, 900]);
//! # Ok(())
//! # }
//! ```
//!
//! | To | See |
//! |---|---|
//! | set up and run a job | [`StreamExecutionEnvironment`], [`RunningJob`], [`JobReport`] |
//! | read and write | [`source`], [`sink`] |
//! | say what time it is | [`WatermarkStrategy`], [`time`] |
//! | find the watermark delay that the data needs | [`StreamExecutionEnvironment::advise`] |
//! | transform records | [`DataStream`] |
//! | compute over windows | [`window`] |
//! | keep state and set timers | [`KeyedProcessFunction`], [`state`] |
//! | combine two streams | [`join`], [`DataStream::connect`], [`broadcast`] |
//! | test without threads | [`testing`] |
//!
//! The cargo features `cluster`, `dashboard`, `kafka`, `s3` and `sql` add several machines, a live page with
//! metrics, Kafka, databases, asynchronous requests, checkpoints in S3 and Flink SQL. None is on by default.
#![warn(missing_docs, missing_debug_implementations)]

/// Implements `Debug` for a type whose insides are not for users, whatever its parameters are.
macro_rules! opaque_debug {
    ($name:ident $(<$($parameter:tt),+>)?) => {
        impl $(<$($parameter),+>)? std::fmt::Debug for $name $(<$($parameter),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

mod advice;
pub mod broadcast;
#[cfg(feature = "cluster")]
mod cluster;
mod collector;
#[cfg(feature = "dashboard")]
mod dashboard;
mod data;
mod encoding;
mod environment;
mod exchange;
mod job;
pub mod join;
mod keyed;
mod operator_state;
mod plan;
mod process;
mod report;
pub mod sink;
pub mod source;
#[cfg(feature = "sql")]
pub mod sql;
pub mod state;
mod stream;
pub mod testing;
pub mod time;
mod watermark;
pub mod window;

pub use advice::{Advice, StreamAdvice};
#[cfg(feature = "cluster")]
pub use cluster::Cluster;
pub use collector::{Collector, OutputTag};
#[cfg(feature = "dashboard")]
pub use dashboard::Dashboard;
pub use data::{BoxError, Data, Either, Key};
pub use environment::{RuntimeExecutionMode, StreamExecutionEnvironment};
#[doc(inline)]
pub use floodmark_base::Error;
pub use floodmark_base::{ErrorKind, Result};
#[doc(inline)]
pub use floodmark_time::timestamp::Timestamp;
pub use job::{JobClient, RunningJob};
pub use operator_state::{OperatorStateFunction, OperatorStateMode};
pub use process::{KeyedCoProcessFunction, KeyedContext, KeyedProcessFunction};
pub use report::{JobReport, JobStatus, OperatorReport, RecordCounts, SourceReport};
use sealed::Internal;
pub use stream::{ConnectedStreams, DataStream, KeyedConnectedStreams, KeyedStream, ProcessContext};
pub use watermark::WatermarkStrategy;

mod sealed {
    /// A method that takes this can be neither called nor implemented outside the crate.
    #[derive(Debug)]
    pub struct Internal(pub(crate) ());
}

/// The title of this program's pages.
fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_stem().unwrap_or("job".as_ref()).to_string_lossy().into_owned()
}

/// What most jobs need: `use floodmark::prelude::*`.
pub mod prelude {
    pub use crate::source::FileSource;
    pub use crate::state::{ListStateDescriptor, MapStateDescriptor, StateTtlConfig, ValueStateDescriptor};
    pub use crate::window::{
        AggregateFunction, EventTimeSessionWindows, SlidingEventTimeWindows, Timing,
        TumblingEventTimeWindows, WindowResult,
    };
    pub use crate::{
        BoxError, Collector, DataStream, KeyedCoProcessFunction, KeyedContext, KeyedProcessFunction,
        OutputTag, StreamExecutionEnvironment, Timestamp, WatermarkStrategy,
    };
}
