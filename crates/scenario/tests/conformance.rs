//! Every scenario gives the results that were recorded from Flink.
#![expect(clippy::unwrap_used, reason = "a test may panic")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use floodmark::{JobStatus, StreamExecutionEnvironment};
use serde_json::{Value, json};

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn sorted(value: &Value) -> Vec<Value> {
    let mut items = items(value).to_vec();
    items.sort_by_key(Value::to_string);
    items
}

/// The results of consecutive runs without the orders that are not compared, as one list per thing to
/// compare.
fn comparable(case: &Value, runs: &[Value]) -> BTreeMap<String, Vec<Value>> {
    let mut parts = BTreeMap::<String, Vec<Value>>::new();
    let mut add = |name: String, values: &[Value]| parts.entry(name).or_default().extend_from_slice(values);
    for run in runs {
        add("rejected".into(), run.get("rejected").map_or(&[], std::slice::from_ref));
        add("arrivals".into(), items(&run["arrivals"]));
        add("unordered joined".into(), items(&run["joined"]));
        for (number, (stage, outcome)) in items(&case["stages"]).iter().zip(items(&run["stages"])).enumerate()
        {
            let is_loose = |what: &str| items(&stage["loose"]).contains(&json!(what));
            add(format!("unordered late of stage {number}"), items(&outcome["late"]));
            for mut firing in items(&outcome["firings"]).iter().cloned() {
                if is_loose("ids") {
                    firing["ids"] = sorted(&firing["ids"]).into();
                }
                let window = if is_loose("windows") { firing["ts"].clone() } else { Value::Null };
                add(format!("stage {number} key {} at {window}", firing["key"]), &[firing]);
            }
        }
    }
    for (_, values) in parts.iter_mut().filter(|(name, _)| name.starts_with("unordered")) {
        values.sort_by_key(Value::to_string);
    }
    parts
}

fn check_all(run: impl Fn(&Path, &Value) -> Option<Vec<Value>>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance/stream");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<PathBuf> =
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "json")).collect();
    assert!(paths.len() > 90, "the scenarios are missing");
    for path in paths {
        let case: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        if let Some(runs) = run(&path, &case) {
            let expected = comparable(&case, std::slice::from_ref(&case["expected"]));
            assert_eq!(comparable(&case, &runs), expected, "{}", path.display());
        }
    }
}

fn check_binary(workers: &str) {
    check_all(|path, _| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_scenario"));
        let input = Stdio::from(std::fs::File::open(path).unwrap());
        let output = command.args(["--workers", workers]).stdin(input).output().unwrap();
        assert!(output.status.success(), "{}: {}", path.display(), String::from_utf8_lossy(&output.stderr));
        Some(vec![serde_json::from_slice(&output.stdout).unwrap()])
    });
}

#[test]
fn on_one_worker() {
    check_binary("1");
}

#[test]
fn on_two_workers() {
    check_binary("2");
}

#[test]
fn on_three_workers() {
    check_binary("3");
}

#[test]
fn stopped_at_checkpoints_and_restored_on_other_numbers_of_workers() {
    let restores = std::cell::Cell::new(0);
    check_all(|path, case| {
        if case["expected"]["rejected"] == true {
            return None;
        }
        let scenario = serde_json::from_value(case.clone()).unwrap();
        let inputs =
            items(&case["partitions"]).iter().chain([&case["events"], &case["left"], &case["right"]]);
        let records: usize = inputs.map(|events| items(events).len()).sum();
        let checkpoints = tempfile::tempdir().unwrap();
        let mut runs = Vec::new();
        for (workers, stop_after) in [(2, records / 3), (3, records / 3), (1, records)] {
            let env = StreamExecutionEnvironment::new()
                .with_workers(workers)
                .with_checkpoints(checkpoints.path().to_str().unwrap())
                .with_option("floodmark.batch-size", if workers == 3 { "500" } else { "1" })
                .with_option("floodmark.state.max-memory", if workers == 1 { "1gb" } else { "1" })
                .with_option("floodmark.stop-after-records", (stop_after + 1).to_string())
                .on_notice(|_| ());
            let observations = scenario::build(&env, &scenario).unwrap();
            let report = env.execute().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            restores.set(restores.get() + usize::from(report.status == JobStatus::Stopped));
            runs.push(observations.take());
        }
        Some(runs)
    });
    assert!(restores.get() > 90, "only {} runs were stopped before their end", restores.get());
}
