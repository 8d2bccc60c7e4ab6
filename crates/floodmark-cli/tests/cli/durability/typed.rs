//! The file sink of the typed API, over runs that end with no last checkpoint.

use std::time::Duration;

use floodmark::StreamExecutionEnvironment;
use floodmark::sink::FileSink;

use super::{committed, files_in, is_hidden};
use crate::killing::assert_same_rows;
use crate::support::Project;

const COUNT: u32 = 3000;

#[test]
fn runs_that_fail_commit_each_record_once() {
    let project = Project::new("");
    for (workers, fails_at) in [(1, 700), (3, 1900), (2, COUNT)] {
        let env = StreamExecutionEnvironment::new()
            .with_workers(workers)
            .with_checkpoints(project.path().join("state"))
            .with_checkpoint_interval(Duration::from_millis(1))
            .with_option("floodmark.batch-size", "64");
        let sink = FileSink::json(project.path().join("out")).with_max_file_size(1000);
        env.from_data(0..COUNT)
            .try_map(move |n| if n == fails_at { Err("a planned failure") } else { Ok(n) })
            .sink_to(sink.partitioned_by("odd", |n: &u32| n % 2));
        assert_eq!(env.execute().is_ok(), fails_at == COUNT);
    }
    let mut expected: Vec<_> = (0..COUNT).map(|n| format!("odd={}: {n}", n % 2)).collect();
    expected.sort();
    assert_same_rows(&committed(&project), &expected, "after two failures");
    assert!(!files_in(&project.path().join("out")).iter().any(|file| is_hidden(file)));
}
