//! A row that fails ends a job only if it is still there at the end of the input.

use floodmark_base::ErrorKind;
use floodmark_runtime::Outcome;

use crate::harness::{Row, Workspace};
use crate::streams::row;

/// `latest` ends with the values 5 and 10, after a 0 and some very large ones.
const INPUT: &str = "1,0\n2,2000000000\n1,2000000000\n1,5\n2,10\n";
const TABLES: &str = "
    CREATE TABLE a (k INT, v INT, pt AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');
    CREATE VIEW latest AS SELECT k, v, pt FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY pt DESC) = 1;";

fn settings() -> impl Iterator<Item = String> {
    let modes = ["", "SET 'floodmark.assume-live' = 'true';", "SET 'execution.runtime-mode' = 'batch';"];
    let sizes = [(1, 1), (3, 12), (2, 10_000)].map(|(workers, bytes)| {
        format!("SET 'floodmark.workers' = '{workers}'; SET 'floodmark.batch-size' = '{bytes}';")
    });
    modes.into_iter().flat_map(move |mode| sizes.clone().map(|sizes| sizes + mode))
}

fn numbers(values: &[i64]) -> Vec<Row> {
    values.iter().map(|&value| row([Some(value)])).collect()
}

#[test]
fn a_row_that_fails_is_forgotten_when_it_is_retracted() {
    for (query, expected) in [
        ("SELECT 100 * COUNT(*) / (SELECT COUNT(*) FROM a) FROM a GROUP BY k", &[40, 60][..]),
        ("SELECT 100 / v FROM latest", &[10, 20]),
        ("SELECT k FROM latest WHERE v * 2 > 15", &[2]),
        ("SELECT SUM(v) FROM latest", &[15]),
        ("SELECT SUM(v) OVER (ORDER BY k) FROM latest", &[5, 15]),
        ("SELECT x.k FROM latest x JOIN latest y ON x.v / y.v = 2", &[2]),
        ("SELECT y.k FROM latest x LEFT JOIN latest y ON x.k = y.k AND x.v / y.v = 1", &[1, 2]),
        ("SELECT n FROM latest CROSS JOIN UNNEST(ARRAY[100 / v]) AS u (n)", &[10, 20]),
        (
            "SELECT 100 / COALESCE(l.v, 0) FROM (SELECT DISTINCT k FROM a) d LEFT JOIN latest l ON d.k = l.k",
            &[10, 20],
        ),
        ("SELECT (SELECT k FROM latest WHERE v > 7) FROM (VALUES (1))", &[2]),
    ] {
        for settings in settings() {
            let mut workspace = Workspace::new(&[INPUT]);
            workspace
                .run(&format!("{settings}{TABLES}{query}"))
                .unwrap_or_else(|error| panic!("{settings}{query}: {error}"));
            assert_eq!(workspace.table(), numbers(expected), "{settings}{query}");
        }
    }
}

#[test]
fn a_row_that_still_fails_at_the_end_fails_the_job() {
    for (query, words) in [
        ("SELECT 100 / (v - 5) FROM latest", "division by zero"),
        ("SELECT x.k FROM latest x LEFT JOIN latest y ON 1 / (x.v - y.v) = 1", "division by zero"),
        ("SELECT SUM(v) FROM a", "BIGINT"),
        ("SELECT (SELECT k FROM latest) FROM (VALUES (1))", "more than one row"),
    ] {
        for settings in settings() {
            let error = Workspace::new(&[INPUT]).run(&format!("{settings}{TABLES}{query}")).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Data && error.to_string().contains(words),
                "{settings}{query}: {error}"
            );
        }
    }
}

#[test]
fn a_row_that_is_held_back_outlasts_a_restore() {
    for (divisor, is_retracted) in [("v", true), ("v - 5", false)] {
        let mut workspace = Workspace::new(&["1,0\n2,5\n3,7\n4,7\n1,7\n"]);
        let script = format!(
            "SET 'floodmark.batch-size' = '1';{TABLES} SELECT 70 / ({divisor}) FROM latest WHERE k < 3"
        );
        let stopped = workspace.run(&format!("SET 'floodmark.stop-after-records' = '2';{script}"));
        assert_eq!(stopped.unwrap(), Outcome::Stopped);
        assert_eq!(workspace.run(&script).is_ok(), is_retracted);
        assert!(!is_retracted || workspace.table() == numbers(&[10, 14]));
    }
}

#[test]
fn the_nulls_of_an_outer_join_may_pass_a_not_null_column() {
    let script = |keys| {
        format!(
            "SET 'floodmark.batch-size' = '1';{TABLES} CREATE TABLE o (v INT NOT NULL) WITH ('connector' = 'print');
             INSERT INTO o SELECT l.v FROM (SELECT DISTINCT k FROM a) d LEFT JOIN latest l ON d.k = l.k AND l.v IN ({keys})"
        )
    };
    let mut workspace = Workspace::new(&[INPUT]);
    workspace.run(&script("5, 10")).unwrap();
    assert_eq!(workspace.table(), numbers(&[5, 10]));
    assert!(Workspace::new(&[INPUT]).run(&script("5")).unwrap_err().to_string().contains("NOT NULL"));
}

#[test]
fn a_computed_column_of_a_changelog_fails_only_on_a_row_that_stands() {
    let changes = [
        r#"{"op":"c","after":{"k":1,"v":5}}"#,
        r#"{"op":"c","after":{"k":2,"v":0}}"#,
        r#"{"op":"u","before":{"k":1,"v":5},"after":{"k":1,"v":0}}"#,
        r#"{"op":"d","before":{"k":2,"v":0}}"#,
        r#"{"op":"u","before":{"k":1,"v":0},"after":{"k":1,"v":4}}"#,
    ];
    for (key, settings) in
        ["", ", PRIMARY KEY (k) NOT ENFORCED"].iter().flat_map(|key| settings().map(move |all| (key, all)))
    {
        let script = format!(
            "{settings} CREATE TABLE c (k INT, v INT, share AS 100 / v {key})
             WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'debezium-json'); SELECT SUM(share) FROM c"
        );
        if !settings.contains("'batch'") {
            let mut workspace = Workspace::new(&[changes.join("\n")]);
            workspace.run(&script).unwrap();
            assert_eq!(workspace.table(), numbers(&[25]), "{script}");
            let error = Workspace::new(&[changes[..4].join("\n")]).run(&script).unwrap_err();
            assert!(error.to_string().contains("division by zero"), "{error}");
        }
    }
}

#[test]
fn an_early_result_that_overflows_fails_only_if_its_window_closes_so() {
    let script =
        "SET 'table.exec.emit.early-fire.enabled' = 'true'; SET 'table.exec.emit.early-fire.delay' = '0 s';
        SET 'floodmark.stop-after-records' = '1'; SET 'floodmark.batch-size' = '1';
        CREATE TABLE a (t BIGINT, v INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');
        SELECT SUM(v) FROM a GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)";
    let run = |third: &str| {
        let mut workspace = Workspace::new(&[format!("1,2000000000\n2,2000000000\n{third}\n30,7\n")]);
        while workspace.run(script)? == Outcome::Stopped {}
        Ok::<_, floodmark_base::Error>(workspace.table())
    };
    assert_eq!(run("3,-2000000000").unwrap(), numbers(&[7, 2_000_000_000]));
    assert!(run("13,1").unwrap_err().to_string().contains("BIGINT"));
}
