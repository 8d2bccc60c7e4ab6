//! `floodmark state`.

use serde_json::{Value, json};

use crate::support::{Project, Running, assert_contains, floodmark, json_lines, repository};

const EVENTS: &str = "
    CREATE TABLE e (id INT, k STRING, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');";

/// A job that has stopped after three rows, of which the watermark has passed two.
fn stopped(query: &str) -> Project {
    let rows = "1,a,500,2024-01-01 00:00:01\n2,b,700,2024-01-01 00:00:02\n3,a,900,2024-01-01 00:00:05\n";
    let project = Project::new(&format!("{EVENTS} {query};")).with("in/a", rows);
    project.run("run job.sql --checkpoints state --workers 2 --set floodmark.stop-after-records=3").exits(0);
    project
}

fn entries(project: &Project, arguments: &str) -> Vec<Value> {
    let shown = project.run(&format!("state state --output jsonl --entries {arguments}")).exits(0);
    json_lines(&shown.stdout).into_iter().map(|change| change["row"].clone()).collect()
}

#[test]
fn it_shows_offsets_keys_and_the_largest_first() {
    assert_contains(&Project::new("").run("state state").exits(2).stderr, &["no checkpoint in state"]);
    let project = stopped("SELECT a.id, b.v FROM e a JOIN e b ON a.k = b.k");
    let shown = project.run("state state").exits(0).stdout;
    assert_contains(&shown, &["Source e", "in/a: last record at offset 56", "State 1: Join", "2 keys"]);
    assert!(shown.find("bytes: a").unwrap() < shown.find("bytes: b").unwrap(), "{shown}");
    assert_contains(&project.run("state state --entries nothing").exits(2).stderr, &["1: Join"]);
    assert_contains(&project.run("state state --checkpoint 99").exits(2).stderr, &["no checkpoint 99"]);
}

#[test]
fn it_reads_a_checkpoint_of_the_first_release() {
    let mut command = floodmark(&repository().join("tests/checkpoints/0.1.0/sql"), "state checkpoint");
    let shown = Running::start(&mut command).finish().exits(0).stdout;
    assert_contains(&shown, &["Checkpoint 1", "clicks.csv: last record", ", watermark ", ": TUMBLE"]);
}

#[test]
fn aggregates_are_shown_as_their_results() {
    let project = stopped("SELECT k, SUM(v), COUNT(DISTINCT id) FROM e GROUP BY k");
    assert_eq!(entries(&project, "group").len(), 2);
    assert_eq!(entries(&project, "1 --key a"), [json!({"k": "a", "SUM(v)": 1400, "COUNT(DISTINCT id)": 2})]);
    assert!(entries(&project, "1 --key c").is_empty());
    assert_contains(&project.run("state state --entries 1 --key a --key b").exits(2).stderr, &["1 column"]);
}

#[test]
fn every_kind_of_operator_shows_what_it_keeps() {
    let hour = "TABLE e, DESCRIPTOR(ts), INTERVAL '1' HOUR";
    let numbered = |order: &str, most: u8| {
        format!(
            "SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY {order}) AS n FROM e) WHERE n <= {most}"
        )
    };
    let queries = [
        ("TUMBLE", format!("SELECT k, SUM(v) FROM TUMBLE({hour}) GROUP BY k, window_start, window_end")),
        ("SESSION", "SELECT k, SUM(v) FROM SESSION(TABLE e PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY k, window_start, window_end".into()),
        ("join", "SELECT a.id, b.v FROM e a LEFT JOIN e b ON a.k = b.k".into()),
        ("join", "SELECT a.id, b.v FROM e a JOIN e b ON a.k = b.k AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '1' HOUR".into()),
        ("join", format!("SELECT a.id, b.v FROM TUMBLE({hour}) a JOIN TUMBLE({hour}) b ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end")),
        ("temporal", "CREATE VIEW last AS SELECT k, v, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM e) WHERE n = 1;
             SELECT e.id, l.v FROM e JOIN last FOR SYSTEM_TIME AS OF e.ts l ON e.k = l.k".into()),
        ("1", numbered("v DESC", 2)),
        ("1", numbered("ts DESC", 1)),
        ("OVER", "SELECT id, SUM(v) OVER (PARTITION BY k ORDER BY ts ROWS 5 PRECEDING) FROM e".into()),
        ("1", "SELECT * FROM e MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.v AS v PATTERN (A B) DEFINE B AS v < 0)".into()),
    ];
    for (state, query) in queries {
        let shown = entries(&stopped(&query), state);
        let has_the_value = |row: &Value| row.as_object().unwrap().values().any(|value| value == 700);
        assert!(shown.iter().any(has_the_value), "{query}: {shown:?}");
    }
}
