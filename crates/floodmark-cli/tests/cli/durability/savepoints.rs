//! The recipes of `docs/changing-a-job.md`: looking before a deployment, and going back after one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{committed, files_in};
use crate::killing::{checkpointed, newest_entry};
use crate::spilling_job;
use crate::support::{Project, assert_contains, eventually};

const JOB: &str = "
    CREATE TABLE orders (customer INT, amount INT)
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
    SELECT customer, SUM(due) AS total FROM (SELECT customer, amount AS due FROM orders) GROUP BY customer;";
const FLAGS: &str = "--output jsonl --set execution.checkpointing.interval=20ms";

fn contents(project: &Project, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    files_in(&project.path().join(folder))
        .into_iter()
        .map(|file| (file.clone(), std::fs::read(file).unwrap()))
        .collect()
}

#[test]
fn check_tells_the_fate_of_each_state_beside_the_running_job() {
    let project = Project::new(JOB).with("in/a", "1,100\n");
    assert_contains(
        &project.run("check job.sql --checkpoints state").exits(0).stdout,
        &["would start afresh"],
    );
    assert!(!project.path().join("state").exists());
    let job = project.start(&format!("run job.sql --checkpoints state {FLAGS}"));
    eventually(|| (newest_entry(&project) >= 3).then_some(())).unwrap();

    let project = project
        .with("renamed.sql", JOB.replace("due", "owed"))
        .with("doubled.sql", JOB.replace("amount AS", "amount * 2 AS"));
    let renamed = project.run("check renamed.sql --checkpoints state").exits(0);
    assert_contains(&renamed.stdout, &["kept     the offsets of orders", "kept     the state of GROUP BY"]);
    let doubled = project.run("check doubled.sql --checkpoints state").exits(2);
    assert_contains(&doubled.stdout, &["rebuild  the state of GROUP BY", "was: SUM(orders.amount)"]);
    assert_contains(
        &project.run("run doubled.sql --checkpoints state").exits(2).stderr,
        &["needs a rebuild of", "--rebuild"],
    );

    let _project = project.with("in/b", "1,1\n");
    job.stdout.wait_for(r#""total":101"#);
    job.stop_with("TERM").exits(0);
}

#[test]
fn a_job_goes_back_to_a_savepoint_in_a_new_location_and_then_resumes_there() {
    let project = Project::new(JOB).with("in/a", "1,100\n");
    assert_contains(&project.run("savepoint state before").exits(2).stderr, &["no checkpoint in state"]);
    let job = project.start(&format!("run job.sql --checkpoints state {FLAGS}"));
    job.stdout.wait_for(r#""total":100"#);
    let seen = newest_entry(&project);
    eventually(|| (newest_entry(&project) > seen + 1).then_some(())).unwrap();
    project.run("savepoint state before").exits(0);
    assert_contains(&project.run("savepoint state before").exits(2).stderr, &["not empty"]);
    let (savepoint, project) = (contents(&project, "before"), project.with("in/b", "1,-5\n1,1\n"));
    job.stdout.wait_for(r#""total":96"#);
    job.stop_with("TERM").exits(0);

    let mut project = project.with("job.sql", JOB.replace("FROM orders)", "FROM orders WHERE amount > 0)"));
    let from = "--set execution.state-recovery.path=before";
    assert_contains(
        &project.run(&format!("run job.sql --checkpoints state {from}")).exits(2).stderr,
        &["of its own"],
    );
    assert_contains(&project.run(&format!("run job.sql {from}")).exits(2).stderr, &["needs a new location"]);
    let mistyped =
        project.run("run job.sql --checkpoints again --set execution.savepoint.path=befor").exits(2);
    assert_contains(&mistyped.stderr, &["no savepoint in befor"]);
    for (name, total) in [("in/c", 101), ("in/d", 102)] {
        let job = project.start(&format!("run job.sql --checkpoints again {from} {FLAGS}"));
        assert!(
            !job.stdout.wait_for(&format!(r#""+U","row":{{"customer":1,"total":{total}}}"#)).contains("+I")
        );
        job.stop_with("TERM").exits(0);
        project = project.with(name, "1,1\n");
    }
    assert_eq!(contents(&project, "before"), savepoint);
}

#[test]
fn a_savepoint_of_a_busy_job_on_disk_holds_all_its_state() {
    let project = spilling_job::project();
    // Nothing is written before half of the ids have been read.
    let mut job = project.start(&format!("{} --set floodmark.stop-after-records=9000", checkpointed(2)));
    eventually(|| (newest_entry(&project) >= 6 || job.has_exited()).then_some(())).unwrap();
    project.run("savepoint state copy").exits(0);
    job.finish().exits(0);

    std::fs::remove_dir_all(project.path().join("state")).unwrap();
    project.run(&format!("{} --set execution.state-recovery.path=copy", checkpointed(3))).exits(0);
    spilling_job::assert_is_complete(&project, "from the savepoint");
}

#[test]
fn a_copy_that_writes_elsewhere_leaves_the_open_files_of_the_running_job_alone() {
    let script = "
        CREATE TABLE s (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
        CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv',
            'sink.rolling-policy.rollover-interval' = '1 h');
        INSERT INTO t SELECT n FROM s;";
    let project =
        Project::new(script).with("copy.sql", script.replace("'out'", "'elsewhere'")).with("in/a", "1\n");
    let job = project.start(&format!("run job.sql --checkpoints state {FLAGS}"));
    let is_open = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "inprogress");
    eventually(|| files_in(&project.path().join("out")).into_iter().find(is_open)).unwrap();
    let seen = newest_entry(&project);
    eventually(|| (newest_entry(&project) > seen + 2).then_some(())).unwrap();
    project.run("savepoint state fork").exits(0);

    let copy = project.start("run copy.sql --checkpoints own --set execution.state-recovery.path=fork");
    copy.stderr.wait_for("is left to the job");
    copy.stop_with("TERM").exits(0);
    assert!(committed(&project).is_empty());
    job.stop_with("TERM").exits(0);
    assert_eq!(committed(&project), [": 1"]);
}

#[test]
fn a_table_that_is_no_longer_watched_reads_what_was_appended_meanwhile() {
    let project = Project::new(JOB).with("in/a", "1,100\n");
    let job = project.start(&format!("run job.sql --checkpoints state {FLAGS}"));
    job.stdout.wait_for(r#""total":100"#);
    job.stop_with("TERM").exits(0);
    let project = project
        .with("in/a", "1,100\n1,1\n")
        .with("job.sql", JOB.replace(", 'source.monitor-interval' = '20 ms'", ""));
    assert_contains(
        &project.run(&format!("run job.sql --checkpoints state {FLAGS}")).exits(0).stdout,
        &[r#""total":101"#],
    );
}
