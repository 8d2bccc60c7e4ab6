//! Builds the job that a scenario describes. `tests/conformance/stream/FORMAT.md` has the format.

mod format;
mod join;
mod process;
mod row;
mod states;
mod window;

use floodmark::prelude::*;
use floodmark::sink::Collected;
pub use format::Scenario;
use format::{Event, Op, Watermarks, duration};
use row::{Firing, Row};
use serde_json::{Value, json};

/// What a scenario's job gathers while it runs.
#[derive(Default)]
pub struct Observations {
    arrivals: Option<Collected<(i64, i64)>>,
    joined: Option<Collected<join::Joined>>,
    stages: Vec<StageObservations>,
}

#[derive(Default)]
struct StageObservations {
    firings: Option<Collected<Firing>>,
    late: Option<Collected<i64>>,
}

impl Observations {
    /// What has been gathered, in the form of a scenario's `expected`.
    pub fn take(&self) -> Value {
        if let Some(joined) = &self.joined {
            return json!({ "joined": joined.take() });
        }
        let stages = self.stages.iter().map(|stage| {
            let firings = stage.firings.as_ref().map(|firings| ("firings", json!(firings.take())));
            Value::from_iter(
                firings.into_iter().chain(stage.late.as_ref().map(|late| ("late", json!(late.take())))),
            )
        });
        let arrivals = self.arrivals.as_ref().map(|arrivals| ("arrivals", json!(arrivals.take())));
        arrivals.into_iter().chain([("stages", stages.collect())]).collect()
    }
}

/// Adds the scenario's job to `env`. It fails for a parameter that the API's types cannot even express.
pub fn build(env: &StreamExecutionEnvironment, scenario: &Scenario) -> Result<Observations, BoxError> {
    let source = |partitions: &[Vec<Event>]| -> Result<_, BoxError> {
        let rows = partitions.iter().map(|events| events.iter().map(Row::from).collect::<Vec<_>>());
        Ok(env.from_partitions(rows).assign_timestamps_and_watermarks(strategy(&scenario.watermarks)?))
    };
    let mut observations = Observations::default();
    if let Some(join) = &scenario.join {
        let [left, right] =
            [&scenario.left, &scenario.right].map(|events| source(std::slice::from_ref(events)));
        observations.joined = Some(join::build(join, &left?, &right?)?.collect());
        return Ok(observations);
    }
    let mut rows = source(scenario.partitions.as_deref().unwrap_or(std::slice::from_ref(&scenario.events)))?;
    if scenario.partitions.is_some() {
        observations.arrivals = Some(observe(&rows).map(|seen| (seen.row.id(), seen.arrival)).collect());
    }
    for stage in &scenario.stages {
        let mut observed = StageObservations::default();
        rows = match &stage.op {
            Op::Filter => rows.filter(|row| row.sum >= 0),
            Op::Watermarks(watermarks) => {
                rows.global().assign_timestamps_and_watermarks(strategy(watermarks)?)
            }
            Op::Process(script) => observed.tap(&rows.key_by(stage.by.selector()).process(script.clone())),
            Op::Fold => observed.tap(&states::fold(&rows.key_by(stage.by.selector()))),
            Op::Batch { size } => observed.tap(&rows.process_with_state(states::Batch(*size))),
            Op::Broadcast => observed.tap(&states::broadcast(&rows)),
            Op::Window(window) => {
                let window::Windowed { results, late } = window::build(window, stage.by, &rows)?;
                observed.late = Some(late.map(|row| row.id()).collect());
                observed.tap(&results)
            }
        };
        observations.stages.push(observed);
    }
    // A scenario whose stages observe nothing is still a job, which needs a sink.
    rows.for_each(drop);
    Ok(observations)
}

impl StageObservations {
    /// Gathers the results, and passes them on as events.
    fn tap(&mut self, results: &DataStream<Row>) -> DataStream<Row> {
        let firings = observe(results);
        self.firings = Some(firings.collect());
        firings.map(Firing::into_event)
    }
}

/// Each row with the timestamp and watermark that the next operator sees.
fn observe(rows: &DataStream<Row>) -> DataStream<Firing> {
    rows.process(|row, ctx, out| {
        let row = Row { ts: ctx.timestamp()?.as_millis(), ..row };
        out.collect(Firing { row, arrival: ctx.current_watermark().as_millis() });
        Ok(())
    })
}

fn strategy(watermarks: &Watermarks) -> Result<WatermarkStrategy<Row>, BoxError> {
    let strategy = match *watermarks {
        Watermarks::Bounded { delay } => WatermarkStrategy::for_bounded_out_of_orderness(duration(delay)?),
        Watermarks::Monotonous {} => WatermarkStrategy::for_monotonous_timestamps(),
        Watermarks::Punctuated { delay } => WatermarkStrategy::for_punctuated(move |row: &Row, timestamp| {
            (row.id() % 10 == 0).then(|| timestamp - floodmark::time::SignedDuration::from_millis(delay))
        }),
        Watermarks::None {} => WatermarkStrategy::no_watermarks(),
    };
    Ok(strategy.with_timestamp_assigner(|row| Timestamp::from_millis(row.ts)))
}
