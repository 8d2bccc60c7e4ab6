//! Asynchronous requests for each record.

use std::sync::Arc;
use std::time::Duration;

use floodmark_base::{AnyBatch, error};
use floodmark_runtime::{Lineage, TransformOutput};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Builder, Runtime};

use crate::data::{Stamped, function_error};
use crate::plan::{Kind, Node, Step, WatermarkRuns, located};
use crate::{BoxError, Data, DataStream, Result};

impl<T: Data> DataStream<T> {
    /// Makes a request for each record, with up to `capacity` of them open at once on each worker. Results keep the order and the
    /// timestamps of their records. The job fails if a request does, or takes longer than `timeout`.
    ///
    /// The futures run on a Tokio runtime of the worker, a batch at a time, so no checkpoint has an open request. After a crash,
    /// requests are repeated.
    ///
    /// ```
    /// use std::time::Duration;
    /// use floodmark::prelude::*;
    ///
    /// let env = StreamExecutionEnvironment::new();
    /// let price = |item: u32| async move { Ok::<_, BoxError>(item * 100) };
    /// let prices = env.from_data([1, 2]).map_async(64, Duration::from_secs(5), price).collect();
    /// env.execute()?;
    /// assert_eq!(prices.take(), [100, 200]);
    /// # Ok::<(), floodmark::Error>(())
    /// ```
    #[doc(alias = "AsyncDataStream", alias = "ordered_wait", alias = "unordered_wait")]
    #[track_caller]
    pub fn map_async<U: Data, E: Into<BoxError>, R: Future<Output = Result<U, E>>>(
        &self,
        capacity: usize,
        timeout: Duration,
        request: impl Fn(T) -> R + Send + Sync + 'static,
    ) -> DataStream<U> {
        let run: Arc<Requests<T, U>> = Arc::new(move |runtime, records| {
            let answer = async |Stamped(record, timestamp)| {
                let answer = tokio::time::timeout(timeout, request(record)).await;
                let answer =
                    answer.map_err(|_| error!(Function, "a request has had no answer within {timeout:?}"))?;
                answer.map(|result| Stamped(result, timestamp)).map_err(|cause| function_error(cause.into()))
            };
            runtime.block_on(stream::iter(records).map(&answer).buffered(capacity.max(1)).try_collect())
        });
        let factory = Box::new(move |_: &_, _: &_| {
            Box::new(AsyncStep { run: Arc::clone(&run), runtime: None }) as Box<dyn Step>
        });
        self.then(Node::new(located("map_async"), Kind::Step { factory, reads_watermarks: false }))
    }
}

type Requests<T, U> = dyn Fn(&Runtime, Vec<Stamped<T>>) -> Result<Vec<Stamped<U>>> + Send + Sync;

struct AsyncStep<T, U> {
    run: Arc<Requests<T, U>>,
    runtime: Option<Runtime>,
}

impl<T: Data, U: Data> Step for AsyncStep<T, U> {
    fn apply(&mut self, batch: AnyBatch, _: WatermarkRuns<'_>, output: &mut TransformOutput) -> Result<()> {
        let runtime =
            self.runtime.take().map_or_else(|| Builder::new_current_thread().enable_all().build(), Ok);
        let runtime =
            self.runtime.insert(runtime.map_err(|cause| error!(Io, "cannot start a runtime: {cause}"))?);
        output.emit(0, (self.run)(runtime, batch.downcast()?)?, Lineage::Same);
        Ok(())
    }
}
