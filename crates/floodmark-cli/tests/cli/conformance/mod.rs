//! Runs the scripts of `tests/conformance/sql` and compares their results with Apache Flink's.
//!
//! `FLOODMARK_CASE=session cargo test conformance` runs the cases whose path contains `session`.

mod cluster;
mod compare;
mod restores;

use std::path::{Path, PathBuf};

use crate::support::{Finished, Running, floodmark, repository};

/// The result must not depend on the number of workers, on how the input is cut into batches, on whether operators
/// take their rows out of turn, or on how much of their state is in memory.
const VARIANTS: [&str; 6] = [
    "--workers 1",
    "--workers 2 --set floodmark.batch-size=1",
    "--workers 3 --set floodmark.batch-size=40 --set floodmark.assume-live=true",
    "--workers 3 --set floodmark.batch-size=7",
    "--workers 1 --set floodmark.batch-size=1 --set floodmark.state.max-memory=1",
    "--workers 2 --set floodmark.batch-size=200 --set floodmark.state.max-memory=1 --set floodmark.assume-live=true",
];

macro_rules! groups {
    ($($group:ident),+) => {
        $(#[test]
        fn $group() {
            check_cases(&cases_in(&root().join(stringify!($group))));
        })+

        #[test]
        fn every_case_is_in_a_group() {
            let mut cases = cases_in(&root());
            assert!(!cases.is_empty());
            cases.retain(|case| ![$(stringify!($group)),+].iter().any(|name| case.starts_with(root().join(name))));
            assert_eq!(cases, [] as [PathBuf; 0]);
        }
    };
}

groups!(aggregates, ddl, errors, expressions, joins, over, patterns, ranking, updating, windows);

fn root() -> PathBuf {
    repository().join("tests/conformance/sql")
}

/// Every folder under `folder` that has a `job.sql`.
fn cases_in(folder: &Path) -> Vec<PathBuf> {
    if folder.join("job.sql").exists() {
        return vec![folder.to_owned()];
    }
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut cases: Vec<_> = entries.filter(|path| path.is_dir()).flat_map(|path| cases_in(&path)).collect();
    cases.sort();
    cases
}

fn check_cases(cases: &[PathBuf]) {
    let wanted = std::env::var("FLOODMARK_CASE").unwrap_or_default();
    let named = cases.iter().map(|case| (case.strip_prefix(root()).unwrap().display().to_string(), case));
    let failures: Vec<_> = named
        .filter(|(name, _)| name.contains(&wanted))
        .filter_map(|(name, case)| Some(format!("{name} {}", check_case(case).err()?)))
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases fail:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

fn check_case(case: &Path) -> Result<(), String> {
    VARIANTS.iter().try_for_each(|flags| {
        compare::with_flink(case, &run(case, flags)).map_err(|problem| format!("({flags}): {problem}"))
    })?;
    let (run, restores) = restores::run_in_pieces(case);
    compare::with_flink(case, &run).map_err(|problem| format!("(through {restores} restores): {problem}"))
}

fn run(case: &Path, flags: &str) -> Finished {
    Running::start(&mut floodmark(case, &format!("run job.sql --output jsonl {flags}"))).finish()
}
