use std::sync::mpsc;

use floodmark::prelude::*;
use floodmark::sink::{CommitContext, FileSink, PrepareContext, Sink, SinkWriter, WriterContext};
use floodmark::testing::TestHarness;
use floodmark::{Data, ErrorKind, JobStatus};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{ascending, environment, ms};

/// Runs a job over the numbers to 100: the first time to about half of them, and the second time to the end.
pub(crate) struct Resumable(TempDir, bool);

impl Resumable {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), true)
    }

    pub(crate) fn run<O: Data>(
        &mut self,
        build: impl FnOnce(DataStream<i64>) -> DataStream<O>,
    ) -> floodmark::Result<Vec<O>> {
        let is_first = std::mem::take(&mut self.1);
        let env = environment(if is_first { 2 } else { 3 })
            .with_checkpoints(self.0.path())
            .with_option("floodmark.batch-size", "64")
            .with_option("floodmark.stop-after-records", if is_first { "50" } else { "1000" });
        let results = build(env.from_data(0..100).assign_timestamps_and_watermarks(ascending())).collect();
        assert_eq!(env.execute()?.status, if is_first { JobStatus::Stopped } else { JobStatus::Finished });
        Ok(results.take())
    }
}

fn sums(numbers: &DataStream<i64>, size_ms: u64) -> DataStream<WindowResult<i64, i64>> {
    numbers
        .key_by(|number| number % 2)
        .window(TumblingEventTimeWindows::of(ms(size_ms)))
        .sum(|number| *number)
}

#[test]
fn state_finds_its_operator_in_a_job_that_has_gained_others() {
    let mut job = Resumable::new();
    assert!(job.run(|numbers| sums(&numbers, 100)).unwrap().is_empty());
    let results = job.run(|numbers| {
        sums(&numbers, 200).for_each(drop);
        sums(&numbers.filter(|number| *number < 1000), 100).map(|sum| sum.value)
    });
    assert_eq!(results.unwrap(), [2450, 2500]);
}

/// Sums the numbers, or counts them, in windows whose states have the same name, and from the same lines.
fn alike_windows(numbers: &DataStream<i64>, counts: bool, uid: Option<&str>) -> DataStream<i64> {
    let windows = numbers.key_by(|_| ()).window(TumblingEventTimeWindows::of(ms(100)));
    let sums = windows.sum(move |number| if counts { 1 } else { *number });
    uid.into_iter().fold(sums, DataStream::uid).map(|sum| sum.value)
}

#[test]
fn a_window_that_is_added_before_an_alike_one_does_not_take_its_state() {
    let (mut job, output) = (Resumable::new(), tempfile::tempdir().unwrap());
    for folders in [&["sums"][..], &["counts", "sums"]] {
        job.run(|numbers| {
            for &folder in folders {
                alike_windows(&numbers, folder == "counts", None)
                    .sink_to(FileSink::lines(output.path().join(folder)));
            }
            numbers
        })
        .unwrap();
    }
    let written = |folder| -> i64 {
        let files = std::fs::read_dir(output.path().join(folder)).unwrap().map(|file| file.unwrap().path());
        let text: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
        text.trim().parse().unwrap()
    };
    assert_eq!(written("sums"), 4950);
    assert!(written("counts") <= 50);
}

#[test]
fn a_state_that_either_of_two_windows_could_own_is_refused() {
    let mut job = Resumable::new();
    let mut run = |windows: &[bool]| {
        job.run(|numbers| {
            windows.iter().for_each(|&counts| _ = alike_windows(&numbers, counts, None).for_each(drop));
            numbers
        })
    };
    run(&[false]).unwrap();
    let error = run(&[true, false]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleState);
    assert!(error.to_string().contains("as it was"), "{error}");
    let sums = job.run(|numbers| {
        alike_windows(&numbers, true, Some("counts")).for_each(drop);
        alike_windows(&numbers, false, None)
    });
    assert_eq!(sums.unwrap(), [4950]);
}

#[test]
fn state_with_no_operator_is_named_and_a_uid_carries_it_over() {
    let mut job = Resumable::new();
    job.run(|numbers| sums(&numbers, 100)).unwrap();
    let error = job.run(|numbers| sums(&numbers, 200)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleState);
    assert!(error.to_string().contains("sum over event-time windows of 100 ms"), "{error}");
    let results =
        job.run(|numbers| sums(&numbers, 200).uid("sum over event-time windows of 100 ms")).unwrap();
    assert_eq!(results.iter().map(|sum| sum.value).sum::<i64>(), 4950);
}

#[test]
fn a_changed_type_of_key_or_state_is_refused() {
    let mut job = Resumable::new();
    job.run(|numbers| numbers.key_by(|number| number % 20).reduce(i64::max)).unwrap();
    let as_text =
        job.run(|numbers| numbers.map(|n| n.to_string()).key_by(|_| 1i64).reduce(String::max)).map(drop);
    let unsigned =
        job.run(|numbers| numbers.key_by(|number| (number % 20) as u64).reduce(i64::max)).map(drop);
    assert_eq!(
        [as_text, unsigned].map(|result| result.unwrap_err().kind()),
        [ErrorKind::IncompatibleState; 2]
    );
}

#[test]
fn a_type_that_cannot_be_read_back_fails_at_the_first_checkpoint() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Lopsided(#[serde(deserialize_with = "from_text")] u8);

    fn from_text<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }

    let mut test =
        TestHarness::new(|records: DataStream<Lopsided>| records.key_by(|_| ()).reduce(|first, _| first))
            .unwrap();
    test.process_untimed(Lopsided(1)).unwrap();
    assert!(test.snapshot_and_restore().unwrap_err().to_string().contains("serialize_with"));
}

/// Counts its key's records, in state of the name that it is given.
struct Counter(&'static str);

impl KeyedProcessFunction<(), i64> for Counter {
    type Output = u32;

    fn process_element(
        &self,
        _: i64,
        ctx: &mut KeyedContext<'_, ()>,
        out: &mut Collector<u32>,
    ) -> Result<(), BoxError> {
        const SEEN: ListStateDescriptor<()> = ListStateDescriptor::new("seen");
        ctx.list_state(&SEEN)?.add(());
        out.collect(ctx.list_state(&SEEN)?.len().try_into()?);
        Ok(())
    }

    fn state_name(&self) -> String {
        self.0.to_owned()
    }
}

#[test]
fn a_process_function_can_name_its_state() {
    let mut job = Resumable::new();
    let mut count = |name| job.run(|numbers| numbers.key_by(|_| ()).process(Counter(name)));
    count("tally").unwrap();
    assert!(count("score").unwrap_err().to_string().contains("no place for: the state of tally"));
    assert_eq!(count("tally").unwrap().last(), Some(&100));
}

/// Tells each commit: the checkpoint, whether it was restored, and the records.
struct Commits(mpsc::Sender<(u64, bool, Vec<i64>)>);

struct Draft(Vec<i64>);

impl Sink for Commits {
    type Writer = Draft;

    fn create_writer(&self, _: &WriterContext) -> Result<Draft, BoxError> {
        Ok(Draft(Vec::new()))
    }

    fn commit(&self, drafts: Vec<Vec<i64>>, context: &CommitContext) -> Result<(), BoxError> {
        Ok(self.0.send((context.checkpoint(), context.is_restored(), drafts.concat()))?)
    }
}

impl SinkWriter for Draft {
    type Record = i64;
    type Committable = Vec<i64>;

    fn write(&mut self, record: i64, _: Option<Timestamp>) -> Result<(), BoxError> {
        self.0.push(record);
        Ok(())
    }

    fn prepare_commit(&mut self, context: &PrepareContext) -> Result<Option<Vec<i64>>, BoxError> {
        Ok(Some(std::mem::take(&mut self.0)).filter(|draft| context.is_last() && !draft.is_empty()))
    }
}

#[test]
fn a_source_and_a_sink_with_uids_keep_their_state_under_new_names() {
    let state = tempfile::tempdir().unwrap();
    let run = |source_name, sink_name| {
        let env = environment(1).with_checkpoints(state.path()).with_checkpoint_interval(ms(3_600_000));
        let (sender, commits) = mpsc::channel();
        let numbers = env.from_data([1, 2, 3]).name(source_name).uid("in");
        numbers.sink_to(Commits(sender)).name(sink_name).uid("out");
        let report = env.execute().unwrap();
        assert_eq!(report.sources[0].name, source_name);
        (report.read, commits.try_iter().collect::<Vec<_>>())
    };
    assert_eq!(run("numbers", "ledger"), (3, vec![(1, false, vec![1, 2, 3])]));
    assert_eq!(run("figures", "journal"), (0, vec![(1, true, vec![1, 2, 3])]));
}

/// Its commits work, or all fail.
struct Ledger(bool);

impl Sink for Ledger {
    type Writer = Draft;

    fn create_writer(&self, _: &WriterContext) -> Result<Draft, BoxError> {
        Ok(Draft(Vec::new()))
    }

    fn commit(&self, _: Vec<Vec<i64>>, _: &CommitContext) -> Result<(), BoxError> {
        if self.0 { Ok(()) } else { Err("the ledger is down".into()) }
    }
}

#[test]
fn a_sink_may_be_renamed_only_once_its_output_is_committed_or_given_up() {
    for (commits, gives_up) in [(true, "false"), (false, "true"), (false, "false")] {
        let state = tempfile::tempdir().unwrap();
        let run = |name, sink| {
            let env = environment(1)
                .with_checkpoints(state.path())
                .with_option("execution.state-recovery.ignore-unclaimed-state", gives_up);
            env.from_data([1, 2, 3]).sink_to(sink).name(name);
            env.execute().map(drop)
        };
        assert_eq!(run("ledger", Ledger(commits)).is_ok(), commits);
        let renamed = run("journal", Ledger(true));
        if commits || gives_up == "true" {
            renamed.unwrap();
        } else {
            let error = renamed.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::IncompatibleState);
            assert!(error.to_string().contains("the last output of ledger"), "{error}");
        }
    }
}
