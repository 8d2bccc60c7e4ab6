//! Runs the cases on three processes.

use super::{cases_in, compare, root};
use crate::cluster::Nodes;
use crate::support::Finished;

#[test]
fn cases_with_state_give_the_same_rows_on_three_nodes() {
    let mut cases = cases_in(&root());
    cases.retain(|case| !case.starts_with(root().join("expressions")));
    let failures = cases.iter().filter_map(|case| {
        let runs = Nodes::new(3).run_all(case, "--workers 1 --output jsonl --set floodmark.batch-size=100");
        let codes: Vec<_> = runs.iter().map(|run| run.code).collect();
        let stdout = runs.iter().map(|run| run.stdout.as_str()).collect();
        let stderr = runs.iter().map(|run| run.stderr.as_str()).collect();
        let code = codes[0].filter(|_| codes.iter().all(|code| *code == codes[0]));
        let problem = compare::with_flink(case, &Finished { code, signal: None, stdout, stderr }).err()?;
        Some(format!("{} {codes:?}: {problem}", case.display()))
    });
    assert_eq!(failures.take(5).collect::<Vec<_>>(), Vec::<String>::new());
}
