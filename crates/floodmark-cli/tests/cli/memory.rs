//! Jobs that want more memory than there is use the disk or end with an error, never with a crash.

use std::process::Command;

use crate::support::{Finished, Project, Running, assert_contains, eventually};

const TABLES: &str = "
    CREATE TABLE t (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts) WITH (
        'connector' = 'datagen', 'rows-per-second' = '1000000000',
        'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '45000');
    CREATE TABLE results (n BIGINT) WITH ('connector' = 'blackhole');
    INSERT INTO results ";
/// Each row keeps 20 KB of state.
const GROWS: &str = "SELECT COUNT(*) FROM t GROUP BY CAST(id AS STRING) || REPEAT('x', 20000)";

/// What the query says as it fails in 768 MB of address space.
fn error_under_cap(query: &str, flags: &str) -> String {
    run_under_cap(&Project::new(&format!("{TABLES}{query};")), flags).exits(1).stderr
}

fn run_under_cap(project: &Project, flags: &str) -> Finished {
    let run = format!(
        "ulimit -v 786432; exec \"$0\" run job.sql --workers 2 --set floodmark.batch-size=1kb {flags}"
    );
    let mut shell = Command::new("sh");
    shell.current_dir(project.path()).args(["-c", &run, env!("CARGO_BIN_EXE_floodmark")]);
    Running::start(&mut shell).finish()
}

#[test]
fn the_budget_follows_the_cap_and_the_rest_of_the_state_spills() {
    let finished = run_under_cap(&Project::new(&format!("{TABLES}{GROWS};")), "").exits(0);
    assert_contains(&finished.stderr, &["Wrote 45,000"]);
}

#[test]
fn a_key_that_is_needed_whole_and_does_not_fit_names_the_operator() {
    let stderr = error_under_cap(
        "SELECT CARDINALITY(ARRAY_AGG(CAST(id AS STRING) || REPEAT('x', 20000)))
         FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY window_start, window_end",
        "--set floodmark.state.max-memory=32mb",
    );
    assert_contains(&stderr, &["TUMBLE", "limit of 32 mb", "'floodmark.state.max-memory'"]);
}

#[test]
fn one_key_may_be_larger_than_memory_where_it_is_not_needed_whole() {
    let wide = "CAST(id AS STRING) || REPEAT('x', 15000)";
    for query in [
        format!("SELECT COUNT(*) FROM (SELECT id, id / 99999 AS k, {wide} AS text FROM t) a
                 JOIN (SELECT id / 99999 AS k, 'x' AS text FROM t WHERE id = 45000) b ON a.k = b.k AND a.text < b.text"),
        format!("SELECT COUNT(DISTINCT {wide}) FROM t"),
    ] {
        let project = Project::new(&format!("{}{query};", TABLES.replace("INSERT INTO results", "")));
        let stdout = run_under_cap(&project, "--output csv --set floodmark.state.max-memory=48mb").exits(0).stdout;
        assert!(stdout.trim_end().ends_with("45000"), "{query}: {}", &stdout[stdout.len().saturating_sub(100)..]);
    }
}

#[test]
fn a_lookup_table_spills_and_can_be_stopped_while_it_loads() {
    let script = "CREATE TABLE names (id BIGINT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv',
            'format' = 'csv');
        CREATE TABLE t (id BIGINT, p AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = 'ids.csv', 'format' = 'csv');
        SELECT name FROM t JOIN names FOR SYSTEM_TIME AS OF p ON t.id = names.id;";
    let names: String = (0..3_000_000).map(|id| format!("{id},name-{id}\n")).collect();
    let project = Project::new(script).with("names.csv", names).with("ids.csv", "7\n2999999\n3000000\n");
    let run = "run job.sql --output csv --set floodmark.state.max-memory=4mb --set floodmark.state.dir=local";
    let stdout = project.run(run).exits(0).stdout;
    assert_eq!(stdout.lines().skip(1).collect::<Vec<_>>(), ["name-7", "name-2999999"]);

    let loading = project.start(run);
    eventually(|| project.path().join("local").read_dir().ok()?.next()).unwrap().unwrap();
    assert!(!loading.stop_with("TERM").exits(0).stdout.contains("name-"));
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
fn one_wide_value_can_reach_more_results_than_memory_holds() {
    let tables = "
        CREATE TABLE orders (id INT, ts AS TO_TIMESTAMP_LTZ(id, 0), p AS PROCTIME(), WATERMARK FOR ts AS ts) WITH (
            'connector' = 'datagen', 'rows-per-second' = '1000000000',
            'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '3000');
        CREATE TABLE wide (k INT, text STRING, ts AS TO_TIMESTAMP_LTZ(k, 0), WATERMARK FOR ts AS ts)
            WITH ('connector' = 'filesystem', 'path' = 'wide.csv', 'format' = 'csv');";
    let sources = [
        "orders JOIN wide FOR SYSTEM_TIME AS OF p ON id / 9999 = k",
        "HOP(TABLE wide, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '50' MINUTE)",
        "wide CROSS JOIN UNNEST(SPLIT(REPEAT('x', 3000), ''))",
    ];
    for source in sources {
        let project = Project::new(&format!("{tables} SELECT SUM(CHAR_LENGTH(text)) FROM {source};"))
            .with("wide.csv", format!("0,{}\n", "x".repeat(300_000)));
        assert_contains(&run_under_cap(&project, "--output csv").exits(0).stdout, &["900000000"]);
    }
}

#[cfg(feature = "parquet")]
#[test]
fn a_parquet_sink_writes_many_wide_partitions_in_little_memory() {
    let columns: Vec<_> = (0..60).map(|column| format!("id + {column} AS c{column}")).collect();
    let project = Project::new(&format!(
        "CREATE TABLE t (id BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000',
            'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '600');
         CREATE TABLE days PARTITIONED BY (d) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'parquet')
         AS SELECT {}, MOD(id, 200) AS d FROM t;
         SELECT COUNT(*) AS n, SUM(c59) AS total, COUNT(DISTINCT d) AS ds FROM days;",
        columns.join(", ")
    ));
    let finished = run_under_cap(&project, "--output jsonl").exits(0);
    assert_contains(&finished.stdout, &[r#"{"n":600,"total":215700,"ds":200}"#]);
}
