//! The stages `fold`, `batch` and `broadcast`.

use std::collections::BTreeMap;

use floodmark::broadcast::KeyedBroadcastProcessFunction;
use floodmark::prelude::*;
use floodmark::state::{AggregatingStateDescriptor, ReducingStateDescriptor};
use floodmark::{KeyedStream, OperatorStateFunction, ProcessContext};

use crate::row::{Concat, Row};

const REDUCED: ReducingStateDescriptor<i64> =
    ReducingStateDescriptor::new("reduced", |so_far, next| 2 * so_far - next);
const AGGREGATED: AggregatingStateDescriptor<Row, Concat> =
    AggregatingStateDescriptor::new("aggregated", Concat);

pub(crate) fn fold(rows: &KeyedStream<String, Row>) -> DataStream<Row> {
    rows.process_fn(|row, ctx, out| {
        if row.sum < 0 {
            ctx.reducing_state(&REDUCED)?.clear();
            ctx.aggregating_state(&AGGREGATED)?.clear();
        } else {
            ctx.reducing_state(&REDUCED)?.add(row.sum);
            ctx.aggregating_state(&AGGREGATED)?.add(&row);
        }
        let sum = ctx.reducing_state(&REDUCED)?.get().copied().unwrap_or(0);
        let ids = ctx.aggregating_state(&AGGREGATED)?.get().unwrap_or_default().ids;
        out.collect(Row { key: ctx.current_key().clone(), ids, sum, ..Row::default() });
        Ok(())
    })
}

pub(crate) struct Batch(pub(crate) usize);

impl OperatorStateFunction<Row> for Batch {
    type Item = Row;
    type Output = Row;

    fn process_element(
        &self,
        row: Row,
        buffer: &mut Vec<Row>,
        _: &ProcessContext,
        out: &mut Collector<Row>,
    ) -> Result<(), BoxError> {
        buffer.push(row);
        out.extend((buffer.len() == self.0).then(|| Row::concat(&std::mem::take(buffer))));
        Ok(())
    }
}

pub(crate) fn broadcast(rows: &DataStream<Row>) -> DataStream<Row> {
    let factors = rows.filter(|row| row.sum < 0).broadcast();
    rows.filter(|row| row.sum >= 0).key_by(|row| row.key.clone()).connect_broadcast(&factors).process(Scale)
}

struct Scale;

type Factors = BTreeMap<String, i64>;

impl KeyedBroadcastProcessFunction<String, Row, Row> for Scale {
    type State = Factors;
    type Output = Row;

    fn process_element(
        &self,
        row: Row,
        factors: &Factors,
        ctx: &mut KeyedContext<'_, String>,
        out: &mut Collector<Row>,
    ) -> Result<(), BoxError> {
        out.collect(Row { sum: row.sum * factors.get(&row.key).unwrap_or(&1), ..row });
        ctx.register_event_time_timer(ctx.timestamp()?);
        Ok(())
    }

    fn process_broadcast_element(
        &self,
        row: Row,
        factors: &mut Factors,
        _: &ProcessContext,
        out: &mut Collector<Row>,
    ) -> Result<(), BoxError> {
        factors.insert(row.key.clone(), -row.sum);
        out.collect(Row { key: "*".to_owned(), ..row });
        Ok(())
    }

    fn on_timer(
        &self,
        _: Timestamp,
        factors: &Factors,
        ctx: &mut KeyedContext<'_, String>,
        out: &mut Collector<Row>,
    ) -> Result<(), BoxError> {
        let key = ctx.current_key().clone();
        out.collect(Row { ids: vec![0], sum: *factors.get(&key).unwrap_or(&1), key, ..Row::default() });
        Ok(())
    }
}
