//! The connector `nexmark`, and the benchmark's queries over it.

use std::path::Path;

use floodmark_runtime::Outcome;
use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace};
use crate::streams::row;

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../bench/nexmark").join(path))
        .unwrap()
}

fn tables(options: &str) -> String {
    read("tables.sql").replace("$source", &format!("'connector' = 'nexmark', {options}"))
}

fn run(script: &str) -> Vec<Row> {
    let mut workspace = Workspace::new(&[""; 0]);
    while workspace.run(script).unwrap_or_else(|error| panic!("{error}")) != Outcome::Finished {}
    workspace.table()
}

#[test]
fn events_have_the_benchmarks_proportions_skew_and_times() {
    let tables = tables("'events.num' = '5000', 'first-event.rate' = '1000', 'first-event.time' = '60000'");
    let kinds = run(&format!(
        "{tables} SELECT event_type, COUNT(*), MAX(`dateTime`) FROM events GROUP BY event_type"
    ));
    assert_eq!(
        kinds,
        [[0, 100, 64_950], [1, 300, 64_953], [2, 4600, 64_999]].map(|kind| row(kind.map(Some)))
    );
    let percentages = run(&format!(
        "{tables} SELECT 100 * COUNT(*) FILTER (WHERE MOD(auction, 100) = 0) / COUNT(*),
           100 * COUNT(*) FILTER (WHERE bidder = 2001) / COUNT(*), 100 * COUNT(*) FILTER (WHERE channel LIKE 'channel-%') / COUNT(*),
           100 * COUNT(*) FILTER (WHERE POSITION('\\' IN extra) > 0) / COUNT(*) FROM bid"
    ));
    for (found, expected) in percentages[0].iter().zip([50, 75, 50, 73]) {
        assert!(found.as_int().unwrap().abs_diff(expected) <= 3, "{percentages:?}");
    }
}

#[test]
fn a_restored_job_goes_on_with_the_same_events_and_clock() {
    let query =
        "SELECT SUM(price), COUNT(*), TIMESTAMPDIFF(SECOND, MIN(`dateTime`), MAX(`dateTime`)) FROM bid";
    let script =
        format!("{} {query}", tables("'events.num' = '9999', 'stop-at' = '1000', 'first-event.rate' = '1'"));
    let stopping = "SET 'floodmark.batch-size' = '10kb'; SET 'floodmark.stop-after-records' = '300';";
    let whole = run(&script);
    assert_eq!(whole[0][1..], [Value::Int(920), Value::Int(995)]);
    assert_eq!(run(&format!("{stopping}{script}")), whole);
}

#[test]
fn a_column_that_it_cannot_make_is_refused_by_name() {
    for (column, named) in [("bid ROW<price DOUBLE>", "`bid.price` as DOUBLE"), ("kind INT", "`kind`")] {
        let script = format!("CREATE TABLE t ({column}) WITH ('connector' = 'nexmark'); SELECT * FROM t");
        let error = Workspace::new(&[""; 0]).run(&script).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn the_queries_end_with_the_same_table_on_any_workers() {
    let tables = tables("'events.num' = '3000', 'first-event.rate' = '100', 'first-event.time' = '0'");
    for query in ["q4", "q5", "q7", "q9", "q16", "q19", "q21", "pattern-q0", "pattern-q2", "pattern-q3"] {
        let select = read(&format!("queries/{query}.sql")).replace("INSERT INTO results", "");
        let [one, three] = [(1, "1mb"), (3, "20kb")].map(|(workers, batch)| {
            run(&format!("SET 'floodmark.workers' = '{workers}'; SET 'floodmark.batch-size' = '{batch}'; {tables}{select}"))
        });
        assert!(!one.is_empty() && one == three, "{query}");
    }
}
