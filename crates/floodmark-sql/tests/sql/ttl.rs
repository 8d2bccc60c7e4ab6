//! `table.exec.state.ttl` frees the state of every operator that would otherwise keep it for good.

use std::sync::Arc;

use floodmark_runtime::Outcome;

use crate::harness::{Hurrying, Workspace};

/// The state after some hundred keys, each seen once.
fn state_bytes(ttl: &str, query: &str) -> u64 {
    state_bytes_in(ids(), ttl, query)
}

fn ids() -> Workspace {
    Workspace::new(&[(0..1000).map(|id| format!("{id}\n")).collect::<String>()])
}

fn state_bytes_in(mut workspace: Workspace, ttl: &str, query: &str) -> u64 {
    workspace.clock = Some(Arc::new(Hurrying::default()));
    let script = format!(
        "SET 'table.exec.state.ttl' = '{ttl}'; SET 'floodmark.workers' = '1'; SET 'floodmark.batch-size' = '40';
         SET 'floodmark.read-ahead' = '100'; SET 'floodmark.stop-after-records' = '600';
         CREATE TABLE t (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), now AS PROCTIME(), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');
         {query}"
    );
    assert_eq!(workspace.run(&script).unwrap(), Outcome::Stopped);
    workspace.state_bytes
}

#[test]
fn keys_that_are_not_written_again_are_forgotten() {
    let ranked = |order: &str, limit: u8| {
        format!(
            "SELECT id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY {order}) AS n FROM t) WHERE n <= {limit}"
        )
    };
    let queries = [
        "SELECT id, COUNT(DISTINCT ts) FROM t GROUP BY id".to_owned(),
        "SELECT a.id FROM t a LEFT JOIN t b ON a.id = b.id".to_owned(),
        "SELECT COUNT(*) OVER (PARTITION BY id ORDER BY ts) FROM t".to_owned(),
        "SELECT MAX(id) OVER (PARTITION BY id ORDER BY now ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t"
            .to_owned(),
        ranked("ts", 1),
        ranked("ts DESC", 1),
        ranked("now", 1),
        ranked("-id", 3),
    ];
    for query in queries {
        let (limited, unlimited) = (state_bytes("1 s", &query), state_bytes("0 s", &query));
        assert!(limited * 4 < unlimited, "{limited} bytes with a TTL and {unlimited} without: {query}");
    }
}

#[test]
fn the_rows_behind_upserts_are_forgotten() {
    let query = "SELECT n, id FROM (SELECT id, MAX(id) AS n FROM t GROUP BY id)";
    let [limited, unlimited] = ["1 s", "0 s"].map(|ttl| state_bytes_in(ids().upserting(), ttl, query));
    assert!(unlimited > state_bytes("0 s", query));
    assert!(limited * 4 < unlimited, "{limited} bytes with a TTL and {unlimited} without");
}

#[test]
fn a_hint_wins_over_the_setting_for_the_tables_that_it_names() {
    let group = |ttl| format!("SELECT /*+ STATE_TTL('t' = '{ttl}') */ id, COUNT(*) FROM t GROUP BY id");
    assert!(state_bytes("0 s", &group("1s")) * 4 < state_bytes("1 s", &group("0s")));

    let join = |hint| state_bytes("0 s", &format!("SELECT {hint} a.id FROM t a JOIN t b ON a.id = b.id"));
    let [none, left, both] =
        ["", "/*+ STATE_TTL('a' = '1s') */", "/*+ STATE_TTL('a' = '1s', 'b' = '1s') */"].map(join);
    assert!(both * 2 < left && left * 3 < none * 2, "{none}, {left} and {both} bytes");
}
