//! Files that grow, rotate, vanish or are replaced, while a job watches them and between its runs.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::Command;

use fastrand::Rng;

use crate::support::{Project, Running, assert_contains, eventually, json_lines};

const RUN: &str = "run job.sql --output jsonl --workers 2 --checkpoints state";
const WATCH: &str = ", 'source.monitor-interval' = '10 ms'";

fn table(name: &str, path: &str, format: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} (n INT) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}'{options});"
    )
}

fn reading(path: &str, options: &str) -> Project {
    Project::new(&(table("t", path, "csv", options) + "SELECT * FROM t;"))
}

fn lines(numbers: Range<i64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn append(project: &Project, name: &str, bytes: impl AsRef<[u8]>) {
    let mut file = File::options().create(true).append(true).open(project.path().join(name)).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

fn shell(project: &Project, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(project.path()).status().unwrap().success());
}

fn numbers(output: &str) -> Vec<i64> {
    let whole = &output[..output.rfind('\n').map_or(0, |end| end + 1)];
    let mut numbers: Vec<_> =
        json_lines(whole).iter().map(|change| change["row"]["n"].as_i64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// Waits for the last of these numbers, by when the job must have printed each of them once.
#[track_caller]
fn await_numbers(job: &Running, expected: Range<i64>) {
    eventually(|| (numbers(&job.stdout.text()).len() >= expected.clone().count()).then_some(()));
    assert_eq!(numbers(&job.stdout.text()), Vec::from_iter(expected), "{}", job.stderr.text());
}

/// The ways in which `in/a.log` is rotated. After each, that name is free or its file is empty.
const ROTATIONS: [&str; 6] = [
    "cp in/a.log in/a.$N.log; sleep 0.1; : > in/a.log",
    "gzip -c in/a.log > in/a-$N.log.gz; sleep 0.1; rm in/a.log",
    "mv in/a.log in/a.log.$N",
    "cp in/a.log in/a.log.$N; : > in/a.log",
    "mv in/a.log in/a.log.$N; gzip in/a.log.$N",
    "gzip -c in/a.log > in/a.log.$N.gz; rm in/a.log",
];

#[test]
fn each_line_of_a_log_is_read_once_through_rotations_and_restarts() {
    for (seed, path) in (0..).zip(["in", "in/*.log", "in/a.log"]) {
        let (mut random, project) = (Rng::with_seed(seed), reading(path, WATCH).with("in/a.log", "0\n"));
        let (mut job, mut first, mut next) = (project.start(RUN), 0, 1);
        for round in 0..16 {
            await_numbers(&job, first..next);
            let stopped = if random.u8(..3) == 0 {
                assert_eq!(numbers(&job.stop_with("TERM").exits(0).stdout), Vec::from_iter(first..next));
                first = next;
                None
            } else {
                Some(job)
            };
            append(&project, "in/a.log", lines(next..next + 3));
            shell(&project, &format!("N={round}; {}", ROTATIONS[round % ROTATIONS.len()]));
            append(&project, "in/a.log", lines(next + 3..next + 5));
            next += 5;
            job = stopped.unwrap_or_else(|| project.start(RUN));
        }
        await_numbers(&job, first..next);
    }
}

#[test]
fn a_file_is_read_by_whole_lines_while_it_is_written() {
    let project = reading("in", WATCH).with("in/a", "n\n0\n");
    let job = project.start(RUN);
    let text = lines(1..40);
    for piece in text.as_bytes().chunks(4) {
        append(&project, "in/a", piece);
        std::thread::sleep(std::time::Duration::from_millis(15));
    }
    await_numbers(&job, 0..40);
    append(&project, "in/b", "40\n41");
    await_numbers(&job, 0..42);
    append(&project, "in/b", "\n42\n");
    await_numbers(&job, 0..43);
}

#[test]
fn a_compressed_or_parquet_file_that_is_being_copied_waits_for_its_end() {
    for format in ["csv", "parquet"] {
        let script = table("numbers", "numbers", "csv", "")
            + &table("whole", "whole", format, "")
            + "INSERT INTO whole SELECT * FROM numbers;";
        let project = Project::new(&script).with("numbers", lines(0..3000)).with("in/.keep", "");
        project.run("run job.sql --workers 1").exits(0);
        shell(&project, if format == "csv" { "gzip -c whole/* > packed" } else { "cp whole/* packed" });
        let project = project.with("job.sql", table("t", "in", format, WATCH) + "SELECT * FROM t;");
        let (job, bytes) = (project.start(RUN), fs::read(project.path().join("packed")).unwrap());
        let (start, end) = bytes.split_at(bytes.len() / 2);
        append(&project, "in/a", start);
        job.stderr.wait_for("in case it is still being written");
        append(&project, "in/a", end);
        await_numbers(&job, 0..3000);
    }
}

#[test]
fn a_file_that_is_uploaded_again_with_more_lines_gives_only_those() {
    let project = reading("in", WATCH).with("in/a", lines(0..5));
    let job = project.start(RUN);
    for (end, upload) in [(7, "mv new in/a"), (9, "cp new in/a"), (11, "ln in/a in/b; cp new in/b")] {
        await_numbers(&job, 0..end - 2);
        fs::write(project.path().join("new"), lines(0..end)).unwrap();
        shell(&project, upload);
    }
    await_numbers(&job, 0..11);
}

#[test]
fn dead_links_and_a_folder_that_is_away_do_not_end_the_job() {
    let project = reading("in", WATCH).with("store/a", "0\n").with("in/b", "1\n");
    shell(&project, "ln -s ../store/a in/a");
    let job = project.start(RUN);
    await_numbers(&job, 0..2);
    shell(&project, "rm store/a");
    job.stderr.wait_for("leads to no file");
    shell(&project, "mv in away");
    job.stderr.wait_for("the folder is gone");
    shell(&project, "echo 2 > away/c; mv away in");
    await_numbers(&job, 0..3);
}

#[test]
fn a_folder_that_is_empty_for_a_while_is_not_read_again() {
    let project = reading("in", WATCH).with("in/a", "0\n").with("in/b", "1\n").with("away/.keep", "");
    let job = project.start(RUN);
    await_numbers(&job, 0..2);
    shell(&project, "mv in/a in/b away; sleep 2.5; mv away/a away/b in; sleep 0.2; echo 2 > in/c");
    await_numbers(&job, 0..3);
}

#[test]
fn a_partition_column_may_start_with_an_underscore() {
    let project = Project::new(
        "CREATE TABLE t (n INT, _p STRING) PARTITIONED BY (_p) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
         INSERT INTO t VALUES (7, 'a'); SELECT n FROM t;",
    );
    assert_eq!(numbers(&project.run("run job.sql --output jsonl").exits(0).stdout), [7]);
}

#[test]
fn files_that_are_gone_leave_the_checkpoint() {
    let project = (0..300).fold(reading("in", WATCH), |project, number| {
        project.with(&format!("in/{number}"), lines(number..number + 1))
    });
    let checkpoint_bytes = |expected| {
        let job = project.start(RUN);
        await_numbers(&job, expected);
        job.stop_with("TERM").exits(0);
        project
            .path()
            .join(format!("state/{:012}.checkpoint", crate::killing::newest_entry(&project)))
            .metadata()
            .unwrap()
            .len()
    };
    let before = checkpoint_bytes(0..300);
    shell(&project, "rm in/*; echo 300 > in/0");
    assert!(checkpoint_bytes(300..301) < before / 10);
}

#[test]
fn a_file_that_is_replaced_or_removed_under_a_checkpoint_is_an_error_until_it_is_given_up() {
    for (change, problem) in
        [("seq 20000 29999 > in/a", "in/a has been replaced"), ("rm in/a", "in/a is gone")]
    {
        let project = reading("in", "").with("in/a", lines(10_000..20_000)).with("in/b", "");
        project
            .run(&format!("{RUN} --set floodmark.batch-size=1kb --set floodmark.stop-after-records=10"))
            .exits(0);
        shell(&project, change);
        assert_contains(&project.run(RUN).exits(1).stderr, &[problem]);
        let run = project
            .run(&format!("{RUN} --set execution.state-recovery.ignore-unclaimed-state=true"))
            .exits(0);
        let expected = if change.starts_with("rm") { 0..0 } else { 20_000..30_000 };
        assert_eq!(numbers(&run.stdout), Vec::from_iter(expected));
    }
}

#[test]
fn a_job_does_not_read_its_own_output_or_checkpoints() {
    for sink in ["in/out", "in"] {
        let script = table("t", "in", "csv", WATCH)
            + &table("o", sink, "csv", "")
            + "INSERT INTO o SELECT * FROM t; SELECT * FROM t;";
        let project = Project::new(&script).with("in/first", "0\n");
        let job = project.start(
            "run job.sql --output jsonl --checkpoints in/state --set execution.checkpointing.interval=20ms",
        );
        let is_part = |entry: std::io::Result<fs::DirEntry>| {
            entry.unwrap().file_name().to_string_lossy().starts_with("part-")
        };
        eventually(|| fs::read_dir(project.path().join(sink)).ok()?.any(is_part).then_some(())).unwrap();
        append(&project, "in/second", "1\n");
        await_numbers(&job, 0..2);
    }
}

#[test]
fn a_guess_outlasts_a_restore() {
    let script = "CREATE TABLE t (n INT, ts TIMESTAMP(3)) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv'";
    let project =
        Project::new(&format!("{script}{WATCH}); SELECT * FROM t;")).with("in/a", "0,1704103200000\n");
    let job = project.start(RUN);
    await_numbers(&job, 0..1);
    job.stop_with("TERM").exits(0);
    append(&project, "in/a", "1,1704103200\n");
    assert_contains(&project.run(RUN).exits(1).stderr, &["in/a, line 2", "csv.timestamp-unit"]);
}

#[test]
fn a_pattern_picks_files_and_folders_by_their_whole_path() {
    let project = reading("in", r", 'source.path.regex-pattern' = '.*/(a\.csv|more)'");
    let project = project.with("in/a.csv", "0\n").with("in/more/b", "1\n").with("in/a.csv.old", "2\n");
    assert_eq!(numbers(&project.run(RUN).exits(0).stdout), [0, 1]);
}

fn timed_table(name: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} (n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts - INTERVAL '10' SECOND)
         WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'csv'{WATCH}{options});"
    )
}

#[test]
fn a_join_waits_for_a_folder_whose_files_are_all_read_until_that_is_idle() {
    let unpaid = |options: &str| {
        let script = timed_table("o", "")
            + &timed_table("p", options)
            + "SELECT o.n FROM o LEFT JOIN p ON o.n = p.n AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND WHERE p.n IS NULL;";
        Project::new(&script).with("o/a", "1\n100\n101\n200\n").with("p/a", "1\n")
    };
    let project = unpaid("");
    let job = project.start(&format!("{RUN} --set floodmark.explain-after=200ms"));
    job.stderr.wait_for("The table p holds it: all its files are read");
    append(&project, "p/a", "100\n200\n");
    await_numbers(&job, 101..102);

    let project = unpaid(", 'scan.watermark.idle-timeout' = '500 ms'");
    await_numbers(&project.start(RUN), 100..102);
}

#[test]
fn a_drain_fires_each_step_only_after_the_one_before_it() {
    let script = timed_table("t", "")
        + "SELECT COUNT(*) AS n FROM (SELECT TUMBLE_ROWTIME(ts, INTERVAL '1' MINUTE) AS ts FROM t GROUP BY n, TUMBLE(ts, INTERVAL '1' MINUTE))
           GROUP BY TUMBLE(ts, INTERVAL '1' HOUR);";
    for _ in 0..8 {
        let project = Project::new(&script).with("t/a", lines(0..10));
        let job = project.start("run job.sql --output jsonl --workers 4 --set floodmark.explain-after=100ms");
        job.stderr.wait_for("waits for a new file");
        assert_eq!(numbers(&job.stop_with("USR1").exits(0).stdout), [10]);
    }
}

#[test]
fn an_unclosed_quote_holds_up_a_growing_file_only_for_a_while() {
    let options = format!("{WATCH}, 'csv.ignore-parse-errors' = 'true', 'csv.header' = 'false'");
    let project = reading("in", &options).with("in/a.csv", "0\n\"stray\n").with("in/b.csv", "\"first\n");
    let (job, mut next) = (project.start(RUN), 1);
    eventually(|| {
        append(&project, "in/a.csv", lines(next..next + 1));
        append(&project, "in/b.csv", lines(next + 1..next + 2));
        next += 2;
        std::thread::sleep(std::time::Duration::from_millis(200));
        numbers(&job.stdout.text()).starts_with(&[0, 1, 2]).then_some(())
    })
    .unwrap();
    await_numbers(&job, 0..next);
    assert_contains(&job.stop_with("TERM").exits(0).stderr, &["2 malformed"]);
}

#[test]
fn a_drain_tells_of_the_rows_behind_an_unclosed_quote() {
    let project = reading("in", WATCH).with("in/a.csv", "0\n\"1\n2\n");
    let job = project.start(RUN);
    await_numbers(&job, 0..1);
    // The reader finds the open quote at its next look.
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_contains(
        &job.stop_with("USR1").exits(0).stderr,
        &["the drain leaves the end of 'in/a.csv' unread"],
    );
}
