//! Ends a checkpointing job the hard way.

use std::time::Duration;

use fastrand::Rng;

use crate::support::{Project, Running, eventually, floodmark};

/// The steps of storing a checkpoint. Sinks add their own.
pub(crate) const STORE_STEPS: [&str; 4] =
    ["store-claimed", "before-publish", "after-publish", "removing-old"];

/// How often a test kills its job.
pub(crate) fn kills() -> u64 {
    std::env::var("FLOODMARK_KILLS").map_or(10, |count| count.parse().unwrap())
}

/// The arguments that run `job.sql` with frequent checkpoints in `state`.
pub(crate) fn checkpointed(workers: usize) -> String {
    format!(
        "run job.sql --workers {workers} --checkpoints state --set execution.checkpointing.interval=5ms \
         --set floodmark.batch-size=2kb --set floodmark.read-ahead=8kb"
    )
}

/// The number of the newest entry in `state`. It grows with each start and each checkpoint.
pub(crate) fn newest_entry(project: &Project) -> u64 {
    let files = std::fs::read_dir(project.path().join("state")).into_iter().flatten().flatten();
    let numbers =
        files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".checkpoint")?.parse().ok());
    numbers.max().unwrap_or(0)
}

/// Runs the job and kills it soon after its start or one of its next checkpoints, so that a slow machine
/// does not see every kill during start-up. `false` if the job finished first.
pub(crate) fn kill_somewhere(project: &Project, random: &mut Rng) -> bool {
    let target = newest_entry(project) + random.u64(1..5);
    let mut run = project.start(&checkpointed(random.usize(1..=3)));
    eventually(|| (newest_entry(project) >= target || run.has_exited()).then_some(())).unwrap();
    std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
    let finished = run.stop_with("KILL");
    assert!(finished.signal == Some(libc::SIGKILL) || finished.code == Some(0), "{}", finished.stderr);
    finished.code.is_none()
}

/// Runs the job until it aborts on its `pass`th time through `step`.
pub(crate) fn crash_at(project: &Project, step: &str, pass: u32, workers: usize) {
    let mut command = floodmark(project.path(), &checkpointed(workers));
    let mut run = Running::start(command.env("FLOODMARK_CRASH_AT", format!("{step}:{pass}")));
    assert!(eventually(|| run.has_exited().then_some(())).is_some(), "the job never came to {step}");
    let finished = run.finish();
    assert_eq!(finished.signal, Some(libc::SIGABRT), "the job ended before {step}:\n{}", finished.stderr);
}

/// Compares sorted rows, and says how they differ without printing them all.
#[track_caller]
pub(crate) fn assert_same_rows(actual: &[String], expected: &[String], when: &str) {
    let difference = actual.iter().zip(expected).find(|(actual, expected)| actual != expected);
    assert!(
        actual == expected,
        "{when}: {} rows, not {}; first {difference:?}",
        actual.len(),
        expected.len()
    );
}
