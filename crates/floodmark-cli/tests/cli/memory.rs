//! Jobs that want more memory than there is end with an error, never with a crash.

use std::process::Command;

use crate::support::{Project, Running, assert_contains};

const TABLES: &str = "
    CREATE TABLE t (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts) WITH (
        'connector' = 'datagen', 'rows-per-second' = '1000000000',
        'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '300000');
    CREATE TABLE results (n BIGINT) WITH ('connector' = 'blackhole');
    INSERT INTO results ";
/// Each row keeps 20 KB of state.
const GROWS: &str = "SELECT COUNT(*) FROM t GROUP BY CAST(id AS STRING) || REPEAT('x', 20000)";

/// What the query says as it fails in 768 MB of address space.
fn error_under_cap(query: &str, flags: &str) -> String {
    let project = Project::new(&format!("{TABLES}{query};"));
    let run = format!(
        "ulimit -v 786432; exec \"$0\" run job.sql --workers 2 --set floodmark.batch-size=1kb {flags}"
    );
    let mut shell = Command::new("sh");
    shell.current_dir(project.path()).args(["-c", &run, env!("CARGO_BIN_EXE_floodmark")]);
    Running::start(&mut shell).finish().exits(1).stderr
}

#[test]
fn the_limit_on_state_follows_the_cap_and_names_the_operator() {
    let stderr = error_under_cap(GROWS, "");
    assert_contains(&stderr, &["GROUP BY: its state", "limit of 128 mb", "'floodmark.state.max-memory'"]);
}

#[test]
fn with_too_high_a_limit_on_state_the_cap_itself_is_named() {
    let stderr = error_under_cap(GROWS, "--set floodmark.state.max-memory=9gb");
    assert_contains(&stderr, &["out of memory", "limit of 768 mb", "ulimit"]);
}

#[test]
fn a_function_with_huge_results_is_stopped() {
    let (id, megabyte) = ("CAST(id AS STRING)", "REPEAT('x', 1000000)");
    for size in [
        format!("CHAR_LENGTH(REPEAT({id}, 100000000))"),
        format!("CHAR_LENGTH(REGEXP_REPLACE(REPEAT({id}, 2000), '.', {megabyte}))"),
        format!("CHAR_LENGTH(ARRAY_JOIN(SPLIT(REPEAT({id}, 2000), ''), {megabyte}))"),
        format!("CHAR_LENGTH(TO_BASE64(TRY_CAST({id} AS BINARY(2000000000))))"),
        format!("CARDINALITY(TRY_CAST(ARRAY[{id}] AS ARRAY<CHAR(2000000000)>))"),
        format!("CARDINALITY(ARRAY_REVERSE(SPLIT(REPEAT({id}, 2100000), '')))"),
    ] {
        let stderr = error_under_cap(&format!("SELECT {size} FROM t"), "");
        assert_contains(&stderr, &["limit of 48 mb", "'floodmark.batch-size'"]);
    }
}

#[test]
fn results_that_wait_for_the_next_operator_count_as_state() {
    let query = "SELECT MAX(n) FROM (
        SELECT id, COUNT(*) AS n FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' MINUTE, INTERVAL '10' DAY)
        WHERE id < 900 GROUP BY window_start, window_end, id) GROUP BY id";
    let stderr = error_under_cap(query, "--set floodmark.state.max-memory=1mb");
    assert_contains(&stderr, &["HOP", "the results that it gives at once", "limit of 1 mb"]);
}
