//! What the `filesystem` sink writes, and when it shows.

use std::fs;
use std::path::PathBuf;

use super::{committed, files_in, is_hidden, project_with_events};
use crate::support::{Project, assert_contains, eventually, json_lines};

#[test]
fn partition_columns_name_the_folders_and_read_back() {
    for format in ["json", "csv", "parquet"] {
        let table = format!(
            "CREATE TABLE t (n INT, city STRING, d DATE) PARTITIONED BY (d, city)
             WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = '{format}');"
        );
        let insert = "INSERT INTO t VALUES (1, 'a/b=c', DATE '2024-03-01'), (2, CAST(NULL AS STRING), DATE '2024-03-02');";
        let project =
            Project::new(&format!("{table}{insert}")).with("read.sql", format!("{table}SELECT * FROM t;"));
        project.run("run job.sql").exits(0);

        let files = files_in(&project.path().join("out"));
        assert!(files[0].parent().unwrap().ends_with("out/d=2024-03-01/city=a%2Fb%3Dc"), "{files:?}");
        assert!(
            files[1].parent().unwrap().ends_with("out/d=2024-03-02/city=__DEFAULT_PARTITION__"),
            "{files:?}"
        );
        let mut rows = json_lines(&project.run("run read.sql --output jsonl").exits(0).stdout);
        rows.sort_by_key(|change| change["row"]["n"].as_i64());
        assert_eq!(
            rows[0]["row"],
            serde_json::json!({"n": 1, "city": "a/b=c", "d": "2024-03-01"}),
            "{format}"
        );
        assert_eq!(rows[1]["row"], serde_json::json!({"n": 2, "city": null, "d": "2024-03-02"}), "{format}");
    }
}

#[test]
fn files_roll_at_the_first_row_past_their_size() {
    let script =
        "CREATE TABLE t (id BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv',
            'sink.rolling-policy.file-size' = '100', 'sink.partition-commit.policy.kind' = 'success-file');
        INSERT INTO t SELECT id + 1000 FROM events;";
    let project = project_with_events(200, script);
    project.run("run job.sql --workers 1").exits(0);
    let sizes: Vec<_> =
        files_in(&project.path().join("out")).iter().map(|file| file.metadata().unwrap().len()).collect();
    assert_eq!(sizes, [&[0][..], &[100; 10]].concat());
    assert!(project.path().join("out/_SUCCESS").exists());
}

#[test]
fn a_watched_folders_rows_stay_hidden_until_their_file_is_closed() {
    let script = "CREATE TABLE s (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv',
            'source.monitor-interval' = '20 ms');
        CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv',
            'sink.rolling-policy.rollover-interval' = '1 h');
        INSERT INTO t SELECT n FROM s;";
    let mut project = Project::new(script);
    for (name, text, expected) in [("in/a.csv", "1\n", &[": 1"][..]), ("in/b.csv", "2\n", &[": 1", ": 2"])] {
        project = project.with(name, text);
        let before = committed(&project);
        let run =
            project.start("run job.sql --checkpoints state --set execution.checkpointing.interval=10ms");
        let has_row =
            |file: &PathBuf| is_hidden(file) && fs::read_to_string(file).is_ok_and(|own| own == text);
        eventually(|| files_in(&project.path().join("out")).into_iter().find(has_row)).unwrap();
        assert_eq!(committed(&project), before);
        run.stop_with("TERM").exits(0);
        assert_eq!(committed(&project), expected);
    }
}

#[test]
fn a_path_that_cannot_be_a_folder_is_named() {
    let script =
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'taken', 'format' = 'csv');
        INSERT INTO t VALUES (1);";
    let project = Project::new(script).with("taken", "mine");
    assert_contains(&project.run("run job.sql").exits(1).stderr, &["cannot make the folder taken"]);
    assert_eq!(project.read("taken"), "mine");
}

#[test]
#[cfg(debug_assertions)]
fn checkpointed_rows_are_committed_after_a_crash_whatever_becomes_of_their_sink() {
    use crate::support::{Running, floodmark};

    const FILES: &str = "'connector' = 'filesystem', 'path' = 'out', 'format' = 'csv'";
    const RUN: &str = "run job.sql --checkpoints state --set execution.checkpointing.interval=1h";
    let script = |name: &str, options: &str| {
        format!(
            "CREATE TABLE s (n INT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
             CREATE TABLE {name} (n INT) WITH ({options});
             INSERT INTO {name} SELECT n FROM s;"
        )
    };
    for changed in [script("renamed", FILES), script("t", "'connector' = 'blackhole'")] {
        let project = Project::new(&script("t", FILES)).with("in.csv", "1\n2\n");
        let crashed =
            Running::start(floodmark(project.path(), RUN).env("FLOODMARK_CRASH_AT", "after-publish:1"));
        assert_eq!(crashed.finish().signal, Some(libc::SIGABRT));
        assert!(committed(&project).is_empty());

        let project = project.with("job.sql", changed);
        assert_contains(&project.run(RUN).exits(0).stderr, &["the sink t is gone", "is committed"]);
        assert_eq!(committed(&project), [": 1", ": 2"]);
    }
}

#[test]
fn a_csv_row_of_nulls_reads_back() {
    let with_header = r", 'csv.null-literal' = '\N', 'csv.header' = 'true'";
    for (written, read) in [("", ""), ("", ", 'csv.null-literal' = ''"), (with_header, with_header)] {
        let table = |options| {
            format!(
                "CREATE TABLE t (n INT, s STRING) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv'{options});"
            )
        };
        let insert = "INSERT INTO t VALUES (1, 'a'), (CAST(NULL AS INT), CAST(NULL AS STRING));";
        let project =
            Project::new(&(table(written) + insert)).with("read.sql", table(read) + "SELECT * FROM t;");
        project.run("run job.sql").exits(0);
        let run = project.run("run read.sql --output jsonl").exits(0);
        assert_eq!((json_lines(&run.stdout).len(), run.stderr.contains("are skipped")), (2, false), "{read}");
    }
}
