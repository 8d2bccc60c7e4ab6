//! Random disordered tables, and runs over them at random batch sizes and worker counts, with restores.

use std::fmt::Write as _;

use fastrand::Rng;
use floodmark_runtime::Outcome;
use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace, random_budget};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Record {
    /// Its place in its table.
    pub(crate) id: i64,
    pub(crate) key: Option<i64>,
    pub(crate) value: i64,
    pub(crate) time: i64,
    /// Its table's watermark just before it.
    pub(crate) watermark: i64,
}

/// The tables `a` and `b`, each one partition with the columns `id`, `k`, `v` and `ts`.
pub(crate) struct Streams {
    pub(crate) random: Rng,
    pub(crate) a: Vec<Record>,
    pub(crate) b: Vec<Record>,
    seed: u64,
    delay: i64,
}

impl Streams {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (keys, disorder, delay) = (random.i64(1..6), [1, 8, 40][random.usize(..3)], random.i64(0..10));
        let mut table = || {
            let (mut clock, mut watermark) = (random.i64(-30..30), i64::MIN);
            let len = random.i64(0..70);
            let record = |id| {
                clock += random.i64(0..4);
                let time = clock - random.i64(0..disorder);
                let key = (random.u8(..10) > 0).then(|| random.i64(0..keys));
                let record = Record { id, key, value: random.i64(0..9), time, watermark };
                watermark = watermark.max(time - delay);
                record
            };
            (0..len).map(record).collect()
        };
        let (a, b) = (table(), table());
        Self { random, a, b, seed, delay }
    }

    /// Checks the table that a query ends up with, and how many rows it drops as late.
    pub(crate) fn check(&mut self, query: &str, expected: Vec<Row>, late: usize) {
        self.check_in(self.workspace(), query, expected, late);
    }

    /// Checks the table that the query's upserts by its first column end up as.
    pub(crate) fn check_upserts(&mut self, query: &str, expected: Vec<Row>) {
        self.check_in(self.workspace().upserting(), query, expected, 0);
    }

    fn workspace(&self) -> Workspace {
        Workspace::new(&[csv(&self.a), csv(&self.b)])
    }

    fn check_in(&mut self, mut workspace: Workspace, query: &str, mut expected: Vec<Row>, late: usize) {
        let mut tables = format!("SET 'floodmark.assume-live' = '{}';", self.random.bool());
        for (index, name) in ["a", "b"].into_iter().enumerate() {
            writeln!(
                tables,
                "CREATE TABLE {name} (id BIGINT, k BIGINT, v BIGINT, t BIGINT, ts AS TO_TIMESTAMP_LTZ(t, 3),
                   WATERMARK FOR ts AS ts - INTERVAL '0.{:03}' SECOND)
                 WITH ('connector' = 'filesystem', 'path' = '$INPUT/part-{index}', 'format' = 'csv',
                   'csv.null-literal' = 'null');",
                self.delay
            )
            .unwrap();
        }
        loop {
            let settings = format!(
                "SET 'table.local-time-zone' = 'UTC'; SET 'floodmark.workers' = '{}';
                 SET 'floodmark.batch-size' = '{}'; SET 'floodmark.stop-after-records' = '{}';",
                self.random.usize(1..4),
                [20, 150, 10_000][self.random.usize(..3)],
                self.random.usize(15..150),
            );
            let budget = random_budget(&mut self.random);
            if workspace.run(&format!("{settings}{budget}{tables}{query}")).unwrap() == Outcome::Finished {
                break;
            }
        }
        expected.sort();
        assert_eq!(workspace.table(), expected, "seed {}: {query}", self.seed);
        assert_eq!(workspace.counts.late, late as u64, "seed {}: {query}", self.seed);
    }
}

fn csv(records: &[Record]) -> String {
    let line = |record: &Record| {
        let key = record.key.map_or("null".to_owned(), |key| key.to_string());
        format!("{},{key},{},{}\n", record.id, record.value, record.time)
    };
    records.iter().map(line).collect()
}

pub(crate) fn row<const N: usize>(values: [Option<i64>; N]) -> Row {
    values.into_iter().map(|value| value.map_or(Value::Null, Value::Int)).collect()
}

/// An interval of less than a second.
pub(crate) fn millis(milliseconds: i64) -> String {
    format!("INTERVAL '0.{milliseconds:03}' SECOND")
}
