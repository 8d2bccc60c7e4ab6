//! Functions with state and timers.

mod context;
mod logic;

pub use context::KeyedContext;
pub(crate) use logic::{Call, Handler, ProcessLogic, Purpose};

use crate::{BoxError, Collector, Data, Timestamp};

/// A function with [state](crate::state) and timers for each key.
///
/// ```
/// use std::time::Duration;
/// use floodmark::prelude::*;
/// use floodmark::testing::TestHarness;
///
/// /// Emits a device's id once it has been silent for a minute.
/// struct Silence;
///
/// const DEADLINE: ValueStateDescriptor<Timestamp> = ValueStateDescriptor::new("deadline");
///
/// impl KeyedProcessFunction<u32, u32> for Silence {
///     type Output = u32;
///
///     fn process_element(&self, _: u32, ctx: &mut KeyedContext<u32>, _: &mut Collector<u32>) -> Result<(), BoxError> {
///         let deadline = ctx.timestamp()? + Duration::from_mins(1);
///         if let Some(old) = ctx.state(&DEADLINE)?.update(deadline) {
///             ctx.delete_event_time_timer(old);
///         }
///         ctx.register_event_time_timer(deadline);
///         Ok(())
///     }
///
///     fn on_timer(&self, _: Timestamp, ctx: &mut KeyedContext<u32>, out: &mut Collector<u32>) -> Result<(), BoxError> {
///         ctx.state(&DEADLINE)?.clear();
///         out.collect(*ctx.current_key());
///         Ok(())
///     }
/// }
///
/// let mut test = TestHarness::new(|devices| devices.key_by(|id| *id).process(Silence))?;
/// test.process_element(7, Timestamp::from_secs(0))?;
/// test.process_element(8, Timestamp::from_secs(30))?;
/// test.process_watermark(Timestamp::from_secs(60))?;
/// assert_eq!(test.take_output(), [7]);
/// # Ok::<(), floodmark::Error>(())
/// ```
pub trait KeyedProcessFunction<K, T>: Send + Sync + 'static {
    /// What it emits.
    type Output: Data;

    /// Called for each record. Late ones come too: compare the timestamp with the watermark.
    fn process_element(
        &self,
        record: T,
        ctx: &mut KeyedContext<'_, K>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError>;

    /// Called once for each of the key's timers, in order of time.
    ///
    /// The end of the input fires all event-time timers, and discards the processing-time timers.
    fn on_timer(
        &self,
        time: Timestamp,
        ctx: &mut KeyedContext<'_, K>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        let _ = (time, ctx, out);
        Ok(())
    }

    /// Names its state in checkpoints, unless the operator has a [`uid`](crate::DataStream::uid).
    ///
    /// By default it is `process function` and the name of the type, without its path and parameters. That
    /// changes if the type is renamed, and Rust does not guarantee it across compilers. A restore is then
    /// refused with the old name: return that one here.
    fn state_name(&self) -> String {
        named_by_type::<Self>()
    }
}

/// A [`KeyedProcessFunction`] over two [connected](crate::DataStream::connect) streams, which share its
/// state.
pub trait KeyedCoProcessFunction<K, L, R>: Send + Sync + 'static {
    /// What it emits.
    type Output: Data;

    /// Called for each record of the first stream.
    fn process_element1(
        &self,
        record: L,
        ctx: &mut KeyedContext<'_, K>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError>;

    /// Called for each record of the second stream.
    fn process_element2(
        &self,
        record: R,
        ctx: &mut KeyedContext<'_, K>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError>;

    /// As [`KeyedProcessFunction::on_timer`], by the lower of the two streams' watermarks.
    fn on_timer(
        &self,
        time: Timestamp,
        ctx: &mut KeyedContext<'_, K>,
        out: &mut Collector<Self::Output>,
    ) -> Result<(), BoxError> {
        let _ = (time, ctx, out);
        Ok(())
    }

    /// As [`KeyedProcessFunction::state_name`].
    fn state_name(&self) -> String {
        named_by_type::<Self>()
    }
}

/// The path is left out, so that moving a function to another module is harmless.
pub(crate) fn named_by_type<F: ?Sized>() -> String {
    let path = std::any::type_name::<F>().split('<').next().unwrap_or_default();
    format!("process function {}", path.rsplit("::").next().unwrap_or_default())
}
