//! `run --rebuild`, with real files and crashes. `floodmark-sql` tests it over generated pairs of queries.

use std::collections::BTreeMap;

use super::{committed, project_with_events};
use crate::support::{Finished, Project, Running, assert_contains, floodmark, json_lines};

const SMALL_STEPS: &str = "--set floodmark.batch-size=2kb --set floodmark.read-ahead=8kb \
                           --set execution.checkpointing.interval=5ms --set floodmark.state.max-memory=64kb";

/// Copies the ids to `out`, and keeps aggregates by `key` in `totals`.
fn job(key: &str, aggregate: &str) -> String {
    format!(
        "CREATE TABLE copies (id BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
         CREATE TABLE totals (k BIGINT, n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'totals', 'format' = 'debezium-json');
         EXECUTE STATEMENT SET BEGIN
             INSERT INTO copies SELECT id FROM events;
             INSERT INTO totals SELECT {key}, {aggregate} FROM events GROUP BY {key};
         END;"
    )
}

/// What is left when the changes in `totals` are applied, each row with how often it is there.
fn totals(project: &Project) -> BTreeMap<String, i64> {
    let mut table = BTreeMap::<String, i64>::new();
    for file in super::files_in(&project.path().join("totals")).iter().filter(|file| !super::is_hidden(file))
    {
        for change in json_lines(&std::fs::read_to_string(file).unwrap()) {
            for (image, count) in
                [("before", -1), ("after", 1)].into_iter().filter(|(image, _)| !change[image].is_null())
            {
                *table.entry(change[image].to_string()).or_default() += count;
            }
        }
    }
    table.retain(|_, count| *count != 0);
    table
}

fn run(project: &Project, script: &str, flags: &str) -> Finished {
    project.run(&format!("run {script} --checkpoints state {SMALL_STEPS} {flags}"))
}

/// A job that has read a part of its input, with an edit of it in `next.sql`, and that edit run from the start.
fn edited() -> (Project, Project) {
    let next = job("MOD(id, 700)", "SUM(id)");
    let project = project_with_events(6000, &job("MOD(id, 900)", "COUNT(*)"));
    run(&project, "job.sql", "--set floodmark.stop-after-records=4000").exits(0);
    let reference = project_with_events(6000, &next);
    reference.run("run job.sql").exits(0);
    (project.with("next.sql", reference.read("job.sql")), reference)
}

#[track_caller]
fn assert_same_output(project: &Project, reference: &Project) {
    assert_eq!(totals(project), totals(reference));
    assert_eq!(committed(project), committed(reference));
}

#[test]
fn an_edit_is_refused_and_then_rebuilt_without_repeating_other_output() {
    let (project, reference) = edited();
    assert_contains(
        &run(&project, "next.sql", "").exits(2).stderr,
        &["needs a rebuild of", "SUM(id", "--rebuild"],
    );
    let rebuilt = run(&project, "next.sql", "--rebuild --workers 3").exits(0);
    assert_contains(&rebuilt.stderr, &["computing the new state", "(100%)", "the rebuild is complete"]);
    assert_same_output(&project, &reference);
    assert_contains(&run(&project, "next.sql", "--rebuild").exits(0).stderr, &["nothing to rebuild"]);
    assert_same_output(&project, &reference);
}

fn crash_in_rebuild(project: &Project, step: &str) {
    let mut command =
        floodmark(project.path(), &format!("run next.sql --checkpoints state --rebuild {SMALL_STEPS}"));
    let finished = Running::start(command.env("FLOODMARK_CRASH_AT", step)).finish();
    assert_eq!(finished.signal, Some(libc::SIGABRT), "the job ended before {step}:\n{}", finished.stderr);
}

#[test]
fn a_rebuild_goes_on_after_crashes() {
    let (project, reference) = edited();
    for step in
        ["before-publish:1", "after-publish:1", "before-rebuilt:1", "after-rebuilt:1", "after-publish:1"]
    {
        crash_in_rebuild(&project, step);
    }
    run(&project, "next.sql", "--rebuild").exits(0);
    assert_same_output(&project, &reference);
}

#[test]
fn the_old_script_resumes_until_the_rebuild_is_complete() {
    let (project, _) = edited();
    crash_in_rebuild(&project, "before-rebuilt:1");
    run(&project, "job.sql", "").exits(0);
    let reference = project_with_events(6000, &job("MOD(id, 900)", "COUNT(*)"));
    reference.run("run job.sql").exits(0);
    assert_same_output(&project, &reference);
}

#[test]
fn a_source_without_its_past_is_named_before_anything_changes() {
    let script = |aggregate: &str| {
        format!(
            "CREATE TABLE s (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
             SELECT {aggregate} AS result FROM s;"
        )
    };
    let project = Project::new(&script("COUNT(*)")).with("next.sql", script("SUM(n)"));
    let project = project.with("in/a", "100\n").with("in/b", "20\n3\n");
    run(&project, "job.sql", "").exits(0);
    std::fs::remove_file(project.path().join("in/a")).unwrap();

    let before = super::files_in(&project.path().join("state"));
    let refused = run(&project, "next.sql", "--rebuild").exits(2);
    assert_contains(
        &refused.stderr,
        &["cannot give its past", "--rebuild=partial", "ignore-unclaimed-state"],
    );
    assert_eq!(super::files_in(&project.path().join("state")), before);
    let partial = run(&project, "next.sql", "--rebuild=partial --output jsonl").exits(0);
    assert_eq!(json_lines(&partial.stdout).last().unwrap()["row"]["result"], 23);
}

#[test]
fn rows_that_cannot_be_found_again_are_not_guessed() {
    let (project, reference) = edited();
    let project = project.with("between.sql", reference.read("job.sql").replace("SUM(id)", "MAX(id)"));
    run(&project, "between.sql", "--set execution.state-recovery.ignore-unclaimed-state=true").exits(0);
    let before = totals(&project);
    assert_contains(
        &run(&project, "next.sql", "--rebuild").exits(2).stderr,
        &["cannot take back", "new path"],
    );
    assert_eq!(totals(&project), before);

    let project = project.with("next.sql", reference.read("job.sql").replace("'totals'", "'anew'"));
    run(&project, "next.sql", "--rebuild").exits(0);
    std::fs::remove_dir_all(project.path().join("totals")).unwrap();
    std::fs::rename(project.path().join("anew"), project.path().join("totals")).unwrap();
    assert_same_output(&project, &reference);
}

#[test]
fn a_window_is_not_written_again_when_a_shorter_delay_leaps_past_the_old_watermark() {
    let script = |delay: u8| {
        format!(
            "CREATE TABLE s (t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND)
             WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
             CREATE TABLE sums (t INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
             INSERT INTO sums SELECT SUM(t) FROM TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY window_start, window_end;"
        )
    };
    let project = Project::new(&script(8)).with("next.sql", script(1)).with("in/a", "1\n20\n");
    run(&project, "job.sql", "--set floodmark.stop-after-records=2").exits(0);
    let project = project.with("in/a", "1\n20\n40\n");
    let job = project.start(&format!("run next.sql --checkpoints state --rebuild {SMALL_STEPS}"));
    crate::support::eventually(|| committed(&project).contains(&": 20".to_owned()).then_some(()));
    job.stop_with("TERM").exits(0);
    assert_eq!(committed(&project), [": 1", ": 20"]);
}

/// Keeps the results of a query over the table `s`, whose files are watched, in the folder `path`.
fn watching(path: &str, column: &str, query: &str) -> String {
    format!(
        "CREATE TABLE s (k STRING, v BIGINT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json',
             'json.ignore-parse-errors' = 'true', 'source.monitor-interval' = '20 ms');
         CREATE TABLE totals (k STRING, {column}) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'debezium-json');
         CREATE TABLE nowhere (v BIGINT) WITH ('connector' = 'blackhole');
         EXECUTE STATEMENT SET BEGIN INSERT INTO totals {query}; INSERT INTO nowhere SELECT v FROM s; END;"
    )
}

/// A job that has read the first line, and has the second yet to read.
fn between_lines(script: &str, lines: [&str; 2]) -> Project {
    let project = Project::new(script).with("in/a", format!("{}\n", lines[0]));
    run(&project, "job.sql", "--set floodmark.stop-after-records=1").exits(0);
    project.with("in/b", format!("{}\n", lines[1]))
}

/// Runs a job until `totals` has been given this row, which must then be its only one.
#[track_caller]
fn assert_ends_with(project: &Project, arguments: &str, row: &str) {
    let job = project.start(&format!("run {arguments} --checkpoints state {SMALL_STEPS}"));
    crate::support::eventually(|| totals(project).contains_key(row).then_some(()));
    job.stop_with("TERM").exits(0);
    assert_eq!(Vec::from_iter(totals(project)), [(row.to_owned(), 1)]);
}

#[test]
fn a_not_null_column_is_a_filter_that_needs_a_rebuild() {
    let (added, removed) = (["n BIGINT", "n BIGINT NOT NULL"], ["n BIGINT NOT NULL", "n BIGINT"]);
    for (columns, enforcer) in [(added, "DROP"), (removed, "DROP"), (removed, "ERROR")] {
        let [old, new] = columns.map(|column| {
            format!("SET 'table.exec.sink.not-null-enforcer' = '{enforcer}';")
                + &watching("totals", column, "SELECT k, SUM(v) FROM s GROUP BY k")
        });
        let project = between_lines(&old, [r#"{"k":"a"}"#, r#"{"k":"a","v":5}"#]).with("next.sql", new);
        assert_contains(&run(&project, "next.sql", "").exits(2).stderr, &["NULL in `n`", "--rebuild"]);
        assert_ends_with(&project, "next.sql --rebuild", r#"{"k":"a","n":5}"#);
    }
}

#[test]
fn state_over_dropped_rows_is_rebuilt_into_a_new_place() {
    let script = |path: &str, aggregate: &str| {
        watching(
            path,
            "n BIGINT",
            &format!("SELECT `$reason`, {aggregate} FROM `s$dropped` GROUP BY `$reason`"),
        )
    };
    let project = between_lines(&script("old", "COUNT(*)"), ["{oops", "{again"])
        .with("same.sql", script("old", "SUM(7)"))
        .with("next.sql", script("totals", "SUM(7)"));
    assert_contains(&run(&project, "same.sql", "--rebuild").exits(2).stderr, &["s$dropped", "a new path"]);
    assert_ends_with(&project, "next.sql --rebuild", r#"{"k":"malformed","n":14}"#);
}

#[test]
fn a_deletion_does_not_overtake_its_row_in_an_earlier_file() {
    let change = |op: &str, image: &str, k: u32| format!("{{\"op\":\"{op}\",\"{image}\":{{\"k\":{k}}}}}\n");
    let timed = ", ts AS TO_TIMESTAMP_LTZ(k, 3), WATERMARK FOR ts AS ts";
    let (key, watched) = ("PRIMARY KEY NOT ENFORCED", ", 'source.monitor-interval' = '20 ms'");
    let (copy, least) = ("SELECT k FROM s WHERE k > 2998", "SELECT MIN(k) FROM s WHERE k > 2998");
    for (key, time, options, query) in [
        (key, "", watched, copy),
        (key, timed, watched, copy),
        (key, timed, "", copy),
        (key, timed, "", least),
        ("", timed, "", least),
    ] {
        let script = format!(
            "CREATE TABLE s (k INT {key}{time}) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'debezium-json'{options});
             CREATE TABLE totals (k INT) WITH ('connector' = 'filesystem', 'path' = 'totals', 'format' = 'debezium-json');
             INSERT INTO totals {query};"
        );
        let later = [change("d", "before", 2999), change("d", "before", 3000), change("c", "after", 3001)];
        let project = Project::new(&script)
            .with("in/1", (1..=3000).map(|k| change("c", "after", k)).collect::<String>())
            .with("in/2", later.concat());
        if options.is_empty() {
            run(&project, "job.sql", "--workers 3").exits(0);
            assert_eq!(Vec::from_iter(totals(&project)), [(r#"{"k":3001}"#.to_owned(), 1)], "{script}");
        } else {
            assert_ends_with(&project, "job.sql --workers 3", r#"{"k":3001}"#);
        }
    }
}
