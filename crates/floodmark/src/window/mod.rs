//! Windows: which records belong together, when they give a result, and what that result is.
//!
//! | Question | Answered by | Default |
//! |---|---|---|
//! | Which windows is a record in? | a [`WindowAssigner`] | |
//! | When does a window fire? | a [`Trigger`] | at its end, and for each late record |
//! | When does it close? | [`allowed_lateness`](WindowedStream::allowed_lateness) | at its end |
//! | Which records count? | an [`Evictor`] | all |
//! | What is the result? | `reduce`, `aggregate` or `process` of [`WindowedStream`] | |
//!
//! A window exists once a record falls in it. In event time, it fires when the watermark reaches its last
//! millisecond. The end of the input fires every window that is left, those in processing time too.
//!
//! ```
//! use std::time::Duration;
//! use floodmark::prelude::*;
//! use floodmark::testing::TestHarness;
//!
//! let mut test = TestHarness::new(|amounts: DataStream<i64>| {
//!     amounts
//!         .window_all(TumblingEventTimeWindows::of(Duration::from_secs(10)))
//!         .allowed_lateness(Duration::from_secs(5))
//!         .sum(|amount| *amount)
//!         .map(|result| (result.value, result.timing))
//! })?;
//! test.process_element(10, Timestamp::from_secs(1))?;
//! test.process_watermark(Timestamp::from_secs(12))?;
//! test.process_element(15, Timestamp::from_secs(2))?;
//! assert_eq!(test.take_output(), [(10, Timing::OnTime), (25, Timing::Late)]);
//! # Ok::<(), floodmark::Error>(())
//! ```

mod contents;
mod fold;
mod functions;
mod logic;
mod pane;
mod state;
mod stream;

pub use floodmark_time::assigner::{
    EventTimeSessionWindows, GlobalWindows, ProcessingTimeSessionWindows, SlidingEventTimeWindows,
    SlidingProcessingTimeWindows, TumblingEventTimeWindows, TumblingProcessingTimeWindows, WindowAssigner,
};
pub use floodmark_time::evictor::{CountEvictor, Evictor, TimeEvictor, WindowRecords};
pub use floodmark_time::trigger::{
    ContinuousEventTimeTrigger, ContinuousProcessingTimeTrigger, CountTrigger, EventTimeTrigger,
    ProcessingTimeTrigger, PurgingTrigger, Trigger, TriggerContext, TriggerResult,
};
pub use floodmark_time::window::TimeWindow;
pub use functions::{AggregateFunction, Timing, WindowContext, WindowResult};
pub use state::WindowState;
pub use stream::WindowedStream;
