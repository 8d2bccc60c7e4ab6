//! Edges of single operators: what they refuse, count and free, and what batches must not change.

use std::fmt::Write as _;

use floodmark_base::ErrorKind;
use floodmark_runtime::Outcome;
use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace};
use crate::streams::row;

const BATCH_MODE: &str = "SET 'execution.runtime-mode' = 'batch';";
const TIMED: &str = "ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts";

fn table(name: &str, columns: &str, file: usize, format: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns})
         WITH ('connector' = 'filesystem', 'path' = '$INPUT/part-{file}', 'format' = '{format}');"
    )
}

/// The table that a query over `t (k, v)` ends up with, which must be the same at any size of batch.
fn result(settings: &str, csv: &str, query: &str) -> Vec<Row> {
    let [first, others @ ..] = [(1, 1), (1, 10_000), (3, 9), (3, 10_000)].map(|(workers, bytes)| {
        let mut workspace = Workspace::new(&[csv]);
        let sizes = format!("SET 'floodmark.workers' = '{workers}'; SET 'floodmark.batch-size' = '{bytes}';");
        workspace.run(&format!("{settings}{sizes}{}{query}", table("t", "k INT, v INT", 0, "csv"))).unwrap();
        workspace.table()
    });
    others.iter().for_each(|other| assert_eq!(*other, first, "{query}"));
    first
}

#[test]
fn what_is_wrong_with_a_lookup_table_is_told() {
    let problems = [
        ("hbase", "table `d`: the connector 'hbase' is not supported"),
        ("stream", "a stream of the program"),
    ];
    for (connector, problem) in problems {
        let script = format!(
            "{} CREATE TABLE d (k INT) WITH ('connector' = '{connector}');
         SELECT * FROM t LEFT JOIN d FOR SYSTEM_TIME AS OF t.arrived ON t.k = d.k",
            table("t", "k INT, arrived AS PROCTIME()", 0, "csv")
        );
        let message = Workspace::new(&["1\n"]).run(&script).unwrap_err().to_string();
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn ties_among_groups_do_not_depend_on_batches() {
    let groups = "(SELECT k, MAX(v) AS m FROM t GROUP BY k)";
    for settings in ["", BATCH_MODE] {
        for query in [
            format!("SELECT k FROM {groups} ORDER BY m DESC LIMIT 1"),
            format!(
                "SELECT k FROM (SELECT k, COUNT(*) OVER (ORDER BY m ROWS UNBOUNDED PRECEDING) AS n FROM {groups})
                 WHERE n = 1"
            ),
        ] {
            assert_eq!(result(settings, "2,5\n1,5\n3,5\n1,1\n2,1\n", &query), [row([Some(1)])], "{query}");
        }
    }
}

#[test]
fn of_groups_with_one_count_the_first_to_reach_it_leads() {
    let query = "SELECT k, COUNT(*) AS n FROM t GROUP BY k ORDER BY n DESC LIMIT 1";
    assert_eq!(result("", "1,0\n2,0\n2,0\n1,0\n", query), [row([Some(2), Some(2)])]);
}

#[test]
fn in_batch_mode_expressions_see_only_final_aggregates() {
    let query = "SELECT k, 100 / s, n FROM (SELECT k, SUM(v) AS s, COUNT(DISTINCT v) AS n FROM t GROUP BY k)";
    let expected = [row([Some(1), Some(25), Some(2)]), row([Some(2), Some(20), Some(1)])];
    assert_eq!(result(BATCH_MODE, "1,0\n1,0\n1,0\n2,5\n1,0\n1,4\n", query), expected);
}

#[test]
fn a_temporal_join_frees_keys_that_are_deleted_ahead_of_the_watermark() {
    let mut events = String::new();
    for id in 1..2000 {
        writeln!(events, r#"{{"op":"c","after":{{"id":{id},"ms":{id}0}}}}"#).unwrap();
        writeln!(events, r#"{{"op":"d","before":{{"id":{id},"ms":{id}5}}}}"#).unwrap();
    }
    let state_bytes = |delay: &str| {
        let columns = format!("id INT PRIMARY KEY NOT ENFORCED, {TIMED} - INTERVAL '{delay}' SECOND");
        let mut workspace = Workspace::new(&["1,11\n", &events]);
        let script = format!(
            "SET 'floodmark.workers' = '1'; {} {} SELECT v.ms FROM t JOIN v FOR SYSTEM_TIME AS OF t.ts ON t.id = v.id",
            table("t", &format!("id INT, {TIMED}"), 0, "csv"),
            table("v", &columns, 1, "debezium-json")
        );
        workspace.run(&script).unwrap();
        assert_eq!(workspace.table(), [row([Some(10)])]);
        workspace.state_bytes
    };
    let (prompt, delayed) = (state_bytes("0"), state_bytes("0.02"));
    assert!(delayed < prompt + 10_000, "{delayed} bytes against {prompt}");
}

#[test]
fn a_row_that_an_interval_join_lets_go_at_the_watermark_is_partly_late() {
    let columns = format!("id INT, {TIMED}");
    let mut workspace = Workspace::new(&["1,10\n2,10\n3,10\n"]);
    let query = "SELECT a.id FROM a JOIN b ON a.id = b.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR";
    workspace
        .run(&format!("{}{}{query}", table("b", &columns, 0, "csv"), table("a", &columns, 0, "csv")))
        .unwrap();
    assert_eq!((workspace.table(), workspace.counts.partly_late), (vec![row([Some(1)])], 2));
}

#[test]
fn a_join_that_takes_results_back_is_restored_only_under_its_own_condition() {
    for (kind, is_refused) in [("LEFT", true), ("INNER", false)] {
        let script = |condition: &str| {
            let table = table("t", "k INT, v INT", 0, "csv");
            format!("{table} SELECT * FROM t l {kind} JOIN t r ON l.k = r.k AND {condition}")
        };
        let mut workspace = Workspace::new(&["1,1\n1,2\n"]);
        workspace.run(&script("l.v < r.v")).unwrap();
        workspace.run(&script("l.v < r.v")).unwrap();
        let refusal = workspace.run(&script("r.v < l.v")).err().map(|error| error.kind());
        assert_eq!(refusal, is_refused.then_some(ErrorKind::IncompatibleState));
    }
}

#[test]
fn attempts_at_a_pattern_count_as_state() {
    let rows = (0..300).map(|time| format!("{time}\n")).collect::<Vec<_>>().concat();
    let script = format!(
        "SET 'floodmark.state.max-memory' = '1 mb'; {}
         SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES d.ms AS ms PATTERN (a+? b+? c+? d)
           DEFINE d AS SUM(a.ms) + SUM(b.ms) + SUM(c.ms) < 0)",
        table("t", TIMED, 0, "csv")
    );
    let error = Workspace::new(&[rows]).run(&script).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.to_string().contains("limit of 1 mb"), "{error}");
}

/// A job that counts the rows of `t` in windows, and gives these columns of those that it drops.
fn dropping(columns: &str) -> String {
    format!(
        "CREATE TABLE counts (n BIGINT) WITH ('connector' = 'blackhole');
         CREATE TABLE lost (a STRING, b STRING, c STRING) WITH ('connector' = 'print');
         INSERT INTO lost SELECT {columns} FROM `t$dropped`;
         INSERT INTO counts SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' SECOND);"
    )
}

#[test]
fn columns_that_only_a_dropped_record_needs_fail_no_job() {
    let columns = format!("x INT NOT NULL, text STRING, y AS CAST(text AS INT), {TIMED}");
    let events = r#"{"op":"c","after":{"x":"?","text":"?","ms":5000}}
                    {"op":"c","after":{"x":"?","text":"7","ms":1}}
                    {"op":"c","after":{"x":3,"text":"?","ms":2}}"#;
    for (format, text) in [("csv", "?,?,5000\n?,7,1\n3,?,2\n"), ("debezium-json", events)] {
        let mut workspace = Workspace::new(&[text]);
        let job = dropping("CAST(x AS STRING), text, CAST(y AS STRING)");
        workspace.run(&(table("t", &columns, 0, format) + &job)).unwrap();
        let expected = [[Value::Null, "7".into(), "7".into()], ["3".into(), "?".into(), Value::Null]];
        assert_eq!(workspace.table(), expected, "{format}");
    }
}

#[test]
fn the_records_of_two_tables_of_one_name_are_told_apart() {
    let mut workspace = Workspace::new(&["1,5000\n2,10\n", "a,b,5000\nc,d,10\n"]);
    let script = format!(
        "{} CREATE VIEW v AS SELECT * FROM t; DROP TABLE t; {} {}
         INSERT INTO counts SELECT MAX(id) FROM v GROUP BY TUMBLE(ts, INTERVAL '1' SECOND);",
        table("t", &format!("id INT, {TIMED}"), 0, "csv"),
        table("t", &format!("s STRING, u STRING, {TIMED}"), 1, "csv"),
        dropping("s, u, `$reason`")
    );
    assert_eq!(workspace.run(&script).unwrap(), Outcome::Finished);
    assert_eq!(workspace.table(), [["c".into(), "d".into(), "late".into()]]);
}
