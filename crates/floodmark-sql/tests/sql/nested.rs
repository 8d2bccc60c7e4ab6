//! Queries that read some fields of nested rows, or evaluate a call more than once, give what the plain way would.

use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace};
use crate::streams::row;

const TABLE: &str = "
    CREATE TABLE t (kind INT, a ROW<n BIGINT, odd INT, deep ROW<x BIGINT, y BIGINT>>, b ROW<n BIGINT, s STRING>,
      n AS CASE WHEN kind = 0 THEN a.n WHEN kind = 1 THEN b.n END, deep AS a.deep)
    WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'json');";
const RECORDS: &str = r#"{"kind":0,"a":{"n":1,"odd":7,"deep":{"x":2,"y":3}},"b":null}
{"kind":1,"b":{"n":0,"s":"Z"}}
{"kind":null,"a":{"deep":null},"b":{"n":9}}
"#;

fn table(records: &str, query: &str) -> Vec<Row> {
    let mut workspace = Workspace::new(&[records]);
    workspace.run(&format!("{TABLE}{query}")).unwrap_or_else(|error| panic!("{error}\n{query}"));
    workspace.table()
}

#[test]
fn each_reader_gets_its_fields() {
    assert_eq!(
        table(RECORDS, "SELECT n, deep.y FROM t"),
        [row([None, None]), row([Some(0), None]), row([Some(1), Some(3)])]
    );
    let both =
        "SELECT a.deep.x FROM t WHERE kind = 0 UNION ALL SELECT b.n FROM t WHERE a IS NULL OR a.deep IS NULL";
    assert_eq!(table(RECORDS, both), [0, 2, 9].map(|n| row([Some(n)])));
    let deep = Value::List([Value::Int(2), Value::Int(3)].into());
    assert_eq!(table(RECORDS, "SELECT a.deep FROM t WHERE a.deep.x = 2"), [[deep.clone()]]);
    assert_eq!(table(RECORDS, "SELECT deep FROM t WHERE n = 1 GROUP BY deep"), [[deep]]);
}

#[test]
fn a_field_that_no_query_reads_is_not_converted() {
    let records = RECORDS.replace("\"odd\":7", "\"odd\":\"seven\"");
    assert_eq!(table(&records, "SELECT a.n FROM t WHERE kind = 0"), [row([Some(1)])]);
    let error = Workspace::new(&[records]).run(&format!("{TABLE}SELECT a FROM t")).unwrap_err();
    assert!(error.to_string().contains("a.odd"), "{error}");
}

#[test]
fn a_repeated_call_still_sees_only_the_rows_that_reach_it() {
    let guarded =
        "SELECT CASE WHEN n <> 0 THEN 6 / n END, CASE WHEN n > 0 THEN 6 / n + 1 END FROM t WHERE kind >= 0";
    assert_eq!(table(RECORDS, guarded), [row([None, None]), row([Some(6), Some(7)])]);
    let filtered = "SELECT 6 / n, 6 / n + n * 2 FROM t WHERE n * 2 <> 0 AND 6 / n > 0";
    assert_eq!(table(RECORDS, filtered), [row([Some(6), Some(8)])]);
    let lowered = "SELECT CASE WHEN LOWER(b.s) = 'y' THEN 1 WHEN LOWER(b.s) = 'z' THEN 2 END FROM t WHERE kind = 0 OR LOWER(b.s) > ''";
    assert_eq!(table(RECORDS, lowered), [row([None]), row([Some(2)])]);
}
