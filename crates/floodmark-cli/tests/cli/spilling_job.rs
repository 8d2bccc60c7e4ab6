//! A job whose state is all on disk, and what must hold for it wherever its checkpoints are.

use std::process::Command;

use crate::killing::assert_same_rows;
use crate::support::{Project, Running};

const IDS: u32 = 24_000;
const GROUPS: u32 = 500;

/// A join, in which each id meets the one from the other end, and a window with a large set for each key.
pub(crate) fn project() -> Project {
    Project::new(&format!(
        "SET 'floodmark.state.max-memory' = '1';
         SET 'floodmark.state.dir' = 'local';
         SET 'floodmark.batch-size' = '2kb';
         SET 'floodmark.read-ahead' = '8kb';
         SET 'execution.checkpointing.interval' = '20ms';
         CREATE TABLE t (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts)
           WITH ('connector' = 'filesystem', 'path' = 'ids.csv', 'format' = 'csv');
         CREATE TABLE pairs (a BIGINT, b BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO pairs SELECT a.id, b.id FROM t a JOIN t b ON a.id = {IDS} - 1 - b.id;
           INSERT INTO pairs SELECT -1 - MOD(id, {GROUPS}), COUNT(DISTINCT id)
             FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY MOD(id, {GROUPS}), window_start, window_end;
         END;"
    ))
    .with("ids.csv", (0..IDS).map(|id| format!("{id}\n")).collect::<String>())
}

#[track_caller]
pub(crate) fn assert_is_complete(project: &Project, when: &str) {
    let files = project.path().join("out").read_dir().unwrap();
    let text: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut rows: Vec<_> = text.lines().map(str::to_owned).collect();
    let pairs = (0..IDS).map(|id| format!("{id},{}", IDS - 1 - id));
    let mut expected: Vec<_> =
        pairs.chain((1..=GROUPS).map(|group| format!("-{group},{}", IDS / GROUPS))).collect();
    rows.sort();
    expected.sort();
    assert_same_rows(&rows, &expected, when);
    let left =
        Command::new("find").args(["local", "-mindepth", "1"]).current_dir(project.path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&left.stdout), "", "{when}");
}

/// Aborts the job twice in each step of handling state files, and finishes it. `run` gives it a checkpoint location,
/// which must be another for each project.
pub(crate) fn assert_survives_a_crash_at_each_step(run: impl Fn(&Project) -> Command) {
    let mut project = project();
    let steps =
        ["writing-state", "merging-state", "uploading", "before-publish", "after-publish", "removing-files"];
    for (index, step) in steps.into_iter().cycle().take(2 * steps.len()).enumerate() {
        let crash = |project: &Project, pass: u32| {
            let mut command = run(project);
            command
                .arg(format!("--workers={}", index % 4 + 1))
                .env("FLOODMARK_CRASH_AT", format!("{step}:{pass}"));
            // Files then go with the second checkpoint, which even a slow disk comes to.
            command
                .args((step == "removing-files").then_some("--set=execution.checkpointing.num-retained=1"));
            Running::start(&mut command).finish()
        };
        // How far a run gets between two checkpoints depends on the machine, so the input may run out.
        let last_pass = if index < steps.len() { 2 } else { 3 };
        let has_crashed = (1..=last_pass).rev().any(|pass| {
            let finished = crash(&project, pass);
            if finished.signal == Some(libc::SIGABRT) {
                return true;
            }
            finished.exits(0);
            assert_is_complete(&project, step);
            project = self::project();
            false
        });
        assert!(has_crashed, "the job always ended before {step}");
    }
    Running::start(&mut run(&project)).finish().exits(0);
    assert_is_complete(&project, "after the crashes");
}
