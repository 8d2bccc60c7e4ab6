//! Debezium changes that do not hold the whole old row, and versions in batch mode.

use std::collections::BTreeMap;

use fastrand::Rng;
use floodmark_runtime::Outcome;
use floodmark_sql::expr::Value;

use crate::harness::Workspace;
use crate::harness::random_budget;

const KEY: &str = ", PRIMARY KEY (id) NOT ENFORCED";

fn script(more_columns: &str, more_options: &str, query: &str) -> String {
    format!(
        "CREATE TABLE t (id INT, amount INT, ts TIMESTAMP(3) {more_columns})
         WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'debezium-json' {more_options}); {query}"
    )
}

fn row(id: i64, amount: i64) -> String {
    format!(r#"{{"id":{id},"amount":{amount},"ts":"2024-01-01 00:00:{:02}"}}"#, amount % 60)
}

#[test]
fn with_a_primary_key_the_old_row_need_not_be_sent() {
    for seed in 0..8 {
        let (mut random, mut table, mut events) = (Rng::with_seed(seed), BTreeMap::new(), String::new());
        for _ in 0..60 {
            let (id, amount) = (random.i64(0..8), random.i64(1..100));
            let Some(old) = table.insert(id, amount) else {
                events += &format!("{{\"op\":\"c\",\"after\":{}}}\n", row(id, amount));
                continue;
            };
            let befores =
                [row(id, old), format!(r#"{{"id":{id}}}"#), format!(r#"{{"id":{id},"amount":0,"ts":null}}"#)];
            let before = &befores[random.usize(..befores.len())];
            if random.bool() {
                table.remove(&id);
                events += &format!("{{\"op\":\"d\",\"before\":{before}}}\n");
            } else {
                let before = if random.bool() { before } else { "null" };
                events += &format!("{{\"op\":\"u\",\"before\":{before},\"after\":{}}}\n", row(id, amount));
            }
        }
        let mut workspace = Workspace::new(&[events]);
        let columns = format!("{KEY}, WATERMARK FOR ts AS ts");
        let query = script(&columns, "", "SELECT SUM(amount), MAX(amount), COUNT(*) FROM t");
        let mut settings = || {
            format!(
                "SET 'floodmark.workers' = '{}'; SET 'floodmark.batch-size' = '{}';
                 SET 'floodmark.stop-after-records' = '25';",
                random.usize(1..4),
                random.usize(1..2000)
            ) + &random_budget(&mut random)
        };
        while workspace.run(&(settings() + &query)).unwrap() == Outcome::Stopped {}
        let expected = [table.values().sum(), *table.values().max().unwrap(), table.len() as i64];
        assert_eq!(workspace.table(), [expected.map(Value::Int)], "seed {seed}");
    }
}

#[test]
fn without_a_primary_key_a_deletion_of_a_key_alone_is_an_error() {
    let events = |before: &str| {
        [format!(
            "{{\"op\":\"c\",\"after\":{}}}\n{{\"op\":\"c\",\"after\":{{\"id\":2,\"ts\":\"2024-01-01 00:00:00\"}}}}\n\
             {{\"op\":\"d\",\"before\":{before}}}\n",
            row(1, 10)
        )]
    };
    let (sum, key_only) = ("SELECT SUM(amount) FROM t", events(r#"{"id":1}"#));
    let error = Workspace::new(&key_only).run(&script("", "", sum)).unwrap_err().to_string();
    for part in ["part-0, offset", "no value for `amount`, `ts`", "PRIMARY KEY", "REPLICA IDENTITY FULL"] {
        assert!(error.contains(part), "{error}");
    }
    // Nothing adds these rows up, or the user vouches for them.
    Workspace::new(&key_only).run(&script("", "", "SELECT * FROM t")).unwrap();
    Workspace::new(&key_only).run(&script("", ", 'scan.before-image' = 'full'", sum)).unwrap();

    let mut workspace = Workspace::new(&events(r#"{"id":2,"ts":"2024-01-01 00:00:00"}"#));
    let script = "SET 'floodmark.stop-after-records' = '1'; SET 'floodmark.batch-size' = '1';".to_owned()
        + &script("", "", sum);
    while workspace.run(&script).unwrap() == Outcome::Stopped {}
    assert_eq!(workspace.table(), [[Value::Int(10)]]);
}

#[test]
fn a_view_of_last_rows_has_all_its_versions_in_batch_mode_too() {
    for mode in ["streaming", "batch"] {
        let mut workspace =
            Workspace::new(&["1,10,100\n1,20,200\n1,30,300\n", "1,0,50\n1,0,150\n1,0,200\n1,0,999\n"]);
        let table = |name, part| {
            format!(
                "CREATE TABLE {name} (k INT, v INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
                 WITH ('connector' = 'filesystem', 'path' = '$INPUT/part-{part}', 'format' = 'csv');"
            )
        };
        let script = format!(
            "SET 'execution.runtime-mode' = '{mode}'; {} {}
             CREATE VIEW latest AS SELECT k, v, ts
                 FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM rates) WHERE n = 1;
             SELECT o.ms, l.v FROM orders o JOIN latest FOR SYSTEM_TIME AS OF o.ts l ON o.k = l.k",
            table("rates", 0),
            table("orders", 1)
        );
        workspace.run(&script).unwrap();
        assert_eq!(
            workspace.table(),
            [[150, 10], [200, 20], [999, 30]].map(|row| row.map(Value::Int)),
            "{mode}"
        );
    }
}

#[test]
fn a_computed_column_does_not_fail_on_the_placeholders_of_a_deletion() {
    let events =
        format!("{{\"op\":\"c\",\"after\":{}}}\n{{\"op\":\"c\",\"after\":{}}}\n", row(1, 5), row(2, 10))
            + r#"{"op":"d","before":{"id":1,"amount":0}}"#;
    let mut workspace = Workspace::new(&[events]);
    workspace
        .run(&script(&format!(", share AS 100 / amount {KEY}"), "", "SELECT SUM(share) FROM t"))
        .unwrap();
    assert_eq!(workspace.table(), [[Value::Int(10)]]);
}
