//! SQL that only a Rust program can run the same way twice: with aggregates of its own, and with a clock that stands still.

use floodmark::prelude::*;
use floodmark::sql::{RetractFunction, StreamTableEnvironment};
use floodmark::testing::ManualClock;

use super::Run;

/// The sum of the squares, and how many they are.
struct Squares;

impl AggregateFunction<i64> for Squares {
    type Accumulator = (i64, Vec<i64>);
    type Output = i64;

    fn create_accumulator(&self) -> Self::Accumulator {
        (0, Vec::new())
    }

    fn add(&self, (sum, values): &mut Self::Accumulator, value: &i64) {
        *sum += value * value;
        values.push(*value);
    }

    fn merge(&self, (sum, values): &mut Self::Accumulator, other: Self::Accumulator) {
        *sum += other.0;
        values.extend(other.1);
    }

    fn result(&self, (sum, values): &Self::Accumulator) -> i64 {
        sum * 100 + values.len() as i64
    }
}

impl RetractFunction<i64> for Squares {
    fn retract(&self, (sum, values): &mut Self::Accumulator, value: &i64) {
        *sum -= value * value;
        values.pop();
    }
}

const COLUMNS: &str =
    "id BIGINT, k AS MOD(id, 3), p AS PROCTIME(), ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts";

const QUERIES: [&str; 13] = [
    "SELECT k, squares(id) FROM t GROUP BY k",
    "SELECT k, squares(total) FROM (SELECT k, SUM(id) AS total FROM t GROUP BY k, MOD(id, 4)) GROUP BY k",
    "SELECT k, squares(id) FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '40' SECOND)
     GROUP BY k, window_start, window_end",
    "SELECT id, squares(id) OVER (PARTITION BY k ORDER BY ts) FROM t",
    "SELECT k, SUM(id) FROM TUMBLE(TABLE t, DESCRIPTOR(p), INTERVAL '1' HOUR) GROUP BY k, window_start, window_end",
    "SELECT k, COUNT(DISTINCT MOD(id, 7)) FROM HOP(TABLE t, DESCRIPTOR(p), INTERVAL '1' HOUR, INTERVAL '2' HOUR)
     GROUP BY k, window_start, window_end",
    "SELECT k, MIN(id) FROM CUMULATE(TABLE t, DESCRIPTOR(p), INTERVAL '1' HOUR, INTERVAL '2' HOUR)
     GROUP BY k, window_start, window_end",
    "SELECT k, squares(id) FROM t GROUP BY k, SESSION(p, INTERVAL '1' HOUR)",
    "SELECT id, SUM(id) OVER (PARTITION BY k ORDER BY p ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t",
    "SELECT k, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY p) AS place FROM t) WHERE place = 1",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.id = b.id - 30 AND a.p BETWEEN b.p - INTERVAL '1' HOUR AND b.p",
    "SELECT k, id FROM t WHERE id >= ALL (SELECT id - 2 FROM t)",
    "SELECT k, id FROM t WHERE id NOT IN (SELECT NULLIF(id - 5, 99) FROM t)",
];

/// Changes, as `--output jsonl` prints them.
pub(super) fn run(run: Run<'_>) -> String {
    let env = StreamExecutionEnvironment::new().with_clock(ManualClock::default()).on_notice(|_| ());
    let env = run.configure(env);
    let mut tables = StreamTableEnvironment::new(&env);
    tables.create_retractable_aggregate_function("squares", Squares);
    tables.create_temporary_view("t", &env.from_data(1..=60_i64), COLUMNS).unwrap();
    let results = QUERIES.iter().enumerate().map(|(index, query)| {
        let changes = tables.sql_query(query).unwrap().to_retract_stream::<(i64, i64)>();
        let lines = changes.map(move |change| {
            let op = if change.kind.is_addition() { "+" } else { "-" };
            format!("{}\n", serde_json::json!({"op": op, "row": (index, change.row)}))
        });
        lines.collect()
    });
    let results: Vec<_> = results.collect();
    run.execute(env);
    results.into_iter().flat_map(|lines| lines.take()).collect()
}
