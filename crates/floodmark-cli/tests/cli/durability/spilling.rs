//! State on disk, across kills, damage and a full disk.

use std::path::PathBuf;
use std::process::Command;

use super::files_in;
use crate::cluster::Nodes;
use crate::killing::{kill_somewhere, kills};
use crate::spilling_job::{assert_is_complete, project};
use crate::support::{Project, Running, assert_contains};

const RESUME: &str = "run job.sql --checkpoints state --workers 2";

/// Stops past the middle of the input, where the join has written output that a run from the beginning would repeat.
fn stopped() -> Project {
    let project = project();
    project.run(&format!("{RESUME} --set floodmark.stop-after-records=13000")).exits(0);
    project
}

fn state_files(project: &Project) -> Vec<PathBuf> {
    let mut files = files_in(&project.path().join("state"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "state"));
    files
}

#[test]
#[cfg(debug_assertions)]
fn a_crash_in_a_flush_a_merge_an_upload_or_a_deletion_loses_nothing() {
    crate::spilling_job::assert_survives_a_crash_at_each_step(|project| {
        crate::support::floodmark(project.path(), "run job.sql --checkpoints state")
    });
}

#[test]
fn seeded_kills_lose_nothing_and_leave_no_file_behind() {
    let (project, mut random) = (project(), fastrand::Rng::with_seed(1));
    assert!((0..kills()).take_while(|_| kill_somewhere(&project, &mut random)).count() > 0);
    project
        .run(&format!("{RESUME} --summary summary.json --set execution.checkpointing.num-retained=1"))
        .exits(0);
    assert_is_complete(&project, "after the kills");
    let summary = project.json("summary.json");
    let needed_bytes =
        summary["checkpoints"].as_array().unwrap().last().unwrap()["size_bytes"].as_u64().unwrap();
    assert!(
        state_files(&project).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= needed_bytes
    );
}

#[test]
fn a_copy_of_a_stopped_location_goes_on_with_any_number_of_nodes() {
    let project = stopped();
    let copied = Command::new("cp").args(["-r", "state", "copy"]).current_dir(project.path()).status();
    assert!(copied.unwrap().success());
    std::fs::remove_dir_all(project.path().join("state")).unwrap();
    let flags = "--checkpoints copy --workers 2";
    let mut runs =
        Nodes::new(3).run_all(project.path(), &format!("{flags} --set floodmark.stop-after-records=4000"));
    runs.extend(Nodes::new(2).run_all(project.path(), flags));
    for run in runs {
        assert_contains(&run.exits(0).stderr, &["going on from checkpoint"]);
    }
    assert_is_complete(&project, "after two changes of the cluster");
}

#[test]
fn a_damaged_state_file_is_named_and_can_be_put_back() {
    let project = project();
    let stop = "--set floodmark.stop-after-records=13000 --set execution.checkpointing.num-retained=1";
    project.run(&format!("{RESUME} {stop}")).exits(0);
    let largest =
        state_files(&project).into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let whole = std::fs::read(&largest).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.len() / 3] ^= 1;
    std::fs::write(&largest, damaged).unwrap();
    let name = largest.file_name().unwrap().to_str().unwrap();
    assert_contains(&project.run(RESUME).exits(1).stderr, &[name, "its checksum is wrong", "from a backup"]);

    std::fs::write(&largest, whole).unwrap();
    project.run(RESUME).exits(0);
    assert_is_complete(&project, "with the file restored");
}

#[test]
fn a_full_disk_is_named_and_leaves_the_last_checkpoint_good() {
    let project = stopped();
    // A limit on file size makes a write fail halfway, as a full disk does.
    let limited =
        format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {RESUME} --set execution.checkpointing.interval=1h");
    let mut shell = Command::new("sh");
    shell.current_dir(project.path()).args(["-c", &limited, env!("CARGO_BIN_EXE_floodmark")]);
    let stderr = Running::start(&mut shell).finish().exits(1).stderr;
    assert_contains(&stderr, &["cannot keep state in local", "'floodmark.state.dir'", "File too large"]);

    assert_contains(&project.run(RESUME).exits(0).stderr, &["going on from checkpoint"]);
    assert_is_complete(&project, "with room again");
}

#[test]
fn a_location_that_has_lost_a_file_or_its_log_is_refused() {
    let project = stopped();
    let folder = project.path().join("state");
    for (extension, problem) in
        [("state", "is damaged (it is missing)"), ("checkpoint", "but no *.checkpoint")]
    {
        let lost =
            files_in(&folder).into_iter().filter(|file| file.extension().is_some_and(|own| own == extension));
        lost.for_each(|file| std::fs::remove_file(file).unwrap());
        let stderr = project.run(RESUME).exits(1).stderr;
        assert_contains(&stderr, &[problem, "from a backup"]);
        assert!(!stderr.contains(" is missing."), "{stderr}");
    }
}
