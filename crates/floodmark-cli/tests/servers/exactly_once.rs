//! From Kafka to Kafka, however the job is ended: no row lost or repeated.

use std::collections::BTreeMap;

use crate::broker::{self, Topic};
use crate::killing::{
    STORE_STEPS, assert_same_rows, checkpointed, crash_at, kill_somewhere, kills, newest_entry,
};
use crate::source::EARLIEST;
use crate::support::{Project, Running, assert_contains, eventually, repository};

const EVENTS_PER_FEED: u64 = 400;
const EVENTS_PER_WINDOW: u64 = 150;

/// A job that copies events and sums them per window. Of its four input partitions, two are busy, one has
/// only the first event, and one is empty.
pub(crate) struct Pipeline {
    pub(crate) project: Project,
    input: Topic,
    copies: Topic,
    sums: Topic,
    fed: u64,
}

impl Pipeline {
    pub(crate) fn new(guarantee: &str) -> Self {
        let (input, copies, sums) = (Topic::new("input", 4), Topic::new("copies", 3), Topic::new("sums", 2));
        let sink = format!(
            "'format' = 'csv', 'sink.delivery-guarantee' = '{guarantee}', 'sink.transactional-id-prefix' = 'p1'"
        );
        let project = Project::new(&format!(
            "CREATE TABLE events (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts)
             WITH ({}, {EARLIEST}, 'format' = 'csv', 'properties.group.id' = '{}', 'scan.watermark.idle-timeout' = '1 s');
             CREATE TABLE copies (id BIGINT) WITH ({}, {sink});
             CREATE TABLE sums (k BIGINT, total BIGINT) WITH ({}, {sink});
             EXECUTE STATEMENT SET BEGIN
                INSERT INTO copies SELECT id FROM events;
                INSERT INTO sums SELECT MOD(id, 5), SUM(id)
                FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '0.{EVENTS_PER_WINDOW}' SECOND)
                GROUP BY MOD(id, 5), window_start, window_end;
             END;",
            input.options("kafka"),
            input.name,
            copies.options("kafka"),
            sums.options("kafka"),
        ));
        Self { project, input, copies, sums, fed: 0 }
    }

    /// Adds events, whose time is their id. Call it while no job runs: a running one may find a partition
    /// idle just before its share arrives, and then rightly drop that share as late.
    pub(crate) fn feed(&mut self) {
        let ids: Vec<_> = (self.fed..self.fed + EVENTS_PER_FEED).map(|id| (id, id.to_string())).collect();
        let partition = |id| if id == 0 { 2 } else { id as i32 % 2 };
        self.input
            .send(ids.iter().map(|(id, text)| self.input.record(partition(*id)).payload(text.as_str())));
        self.fed += EVENTS_PER_FEED;
    }

    /// Adds events that a running job never finds late, since they share a partition.
    pub(crate) fn feed_while_running(&mut self) {
        let ids: Vec<_> = (self.fed..self.fed + EVENTS_PER_FEED).map(|id| id.to_string()).collect();
        self.input.send(ids.iter().map(|id| self.input.record(0).payload(id.as_str())));
        self.fed += EVENTS_PER_FEED;
    }

    /// The copies, and the sums of the windows that the last event of both busy partitions has closed.
    fn expected(&self) -> [Vec<String>; 2] {
        let mut sums = BTreeMap::new();
        for id in 0..self.fed / EVENTS_PER_WINDOW * EVENTS_PER_WINDOW {
            *sums.entry((id / EVENTS_PER_WINDOW, id % 5)).or_insert(0) += id;
        }
        let sums = sums.iter().map(|((_, key), total)| format!("{key},{total}")).collect();
        [(0..self.fed).map(|id| id.to_string()).collect(), sums].map(|mut rows: Vec<String>| {
            rows.sort();
            rows
        })
    }

    fn written(&self, ignores_repeats: bool) -> [Vec<String>; 2] {
        [&self.copies, &self.sums].map(|topic| {
            let mut rows = topic.values();
            rows.dedup_by(|a, b| ignores_repeats && a == b);
            rows
        })
    }

    /// Waits until the running job has written everything.
    pub(crate) fn await_output(&self) {
        assert!(self.catches_up(), "the job has not written everything");
    }

    fn catches_up(&self) -> bool {
        let expected = self.expected();
        let has_all =
            |rows: [Vec<String>; 2]| rows.iter().zip(&expected).all(|(rows, all)| rows.len() >= all.len());
        eventually(|| has_all(self.written(true)).then_some(())).is_some()
    }

    /// Lets `run` catch up, stops it, and compares what is committed with the model.
    pub(crate) fn assert_completes(&self, run: Running, ignores_repeats: bool) -> String {
        // If it does not, the comparison tells more.
        self.catches_up();
        let stderr = run.stop_with("TERM").exits(0).stderr;
        for (rows, expected) in self.written(ignores_repeats).iter().zip(self.expected()) {
            assert_same_rows(rows, &expected, &stderr);
        }
        stderr
    }

    fn assert_rerun_completes(&mut self, ignores_repeats: bool) {
        // A last event that ends its window exactly would leave the window to the quiet partner's timing.
        self.feed();
        while self.fed.is_multiple_of(EVENTS_PER_WINDOW) {
            self.feed();
        }
        self.assert_completes(self.project.start(&checkpointed(2)), ignores_repeats);
    }
}

fn survives_kills(guarantee: &str, kills: u64) {
    let (mut pipeline, mut random) = (Pipeline::new(guarantee), fastrand::Rng::with_seed(4));
    for kill in 1..=kills {
        pipeline.feed();
        assert!(kill_somewhere(&pipeline.project, &mut random));
        if kill % 10 == 5 {
            pipeline.assert_rerun_completes(guarantee != "exactly-once");
        }
    }
    pipeline.assert_rerun_completes(guarantee != "exactly-once");
}

#[test]
fn seeded_kills_lose_and_repeat_no_row() {
    survives_kills("exactly-once", kills());
}

#[test]
fn seeded_kills_lose_no_row_at_least_once() {
    survives_kills("at-least-once", kills().div_ceil(2));
}

#[test]
#[cfg(debug_assertions)]
fn a_crash_at_each_step_of_the_commit_loses_and_repeats_no_row() {
    let mut pipeline = Pipeline::new("exactly-once");
    for (index, step) in ["kafka-sent", "kafka-marked", "kafka-committed"].into_iter().enumerate() {
        // The two sinks pass each step once as they recover, so the third pass carries new rows. The
        // second crash then hits the recovery of those rows.
        for pass in [3, 1] {
            pipeline.feed();
            crash_at(&pipeline.project, step, pass, index + 1);
        }
    }
    for step in STORE_STEPS.into_iter().chain(["kafka-fenced"]) {
        pipeline.feed();
        crash_at(&pipeline.project, step, 1, 2);
    }
    pipeline.assert_rerun_completes(false);
}

#[test]
fn a_frozen_run_that_wakes_after_a_takeover_commits_nothing() {
    let mut pipeline = Pipeline::new("exactly-once");
    pipeline.feed();
    let mut first = pipeline.project.start(&checkpointed(2));
    eventually(|| (newest_entry(&pipeline.project) >= 3).then_some(())).unwrap();
    first.signal("STOP");
    pipeline.feed_while_running();
    let second = pipeline.project.start(&checkpointed(3));
    pipeline.await_output();

    first.signal("CONT");
    assert_contains(&first.finish().exits(1).stderr, &["taken over"]);
    pipeline.feed_while_running();
    pipeline.feed_while_running();
    pipeline.assert_completes(second, false);
}

#[test]
#[cfg(debug_assertions)]
fn a_lost_marker_stops_the_job_until_repeats_are_accepted() {
    let mut pipeline = Pipeline::new("exactly-once");
    pipeline.feed();
    crash_at(&pipeline.project, "kafka-sent", 3, 1);
    [&pipeline.copies, &pipeline.sums]
        .iter()
        .for_each(|topic| broker::delete_group(&format!("p1-{}", topic.name)));
    let stderr = pipeline.project.run(&checkpointed(1)).exits(1).stderr;
    assert_contains(&stderr, &["no longer has the offset", "set a new 'sink.transactional-id-prefix'"]);

    let script = pipeline.project.read("job.sql").replace("'p1'", "'p2'");
    std::fs::write(pipeline.project.path().join("job.sql"), script).unwrap();
    pipeline.assert_rerun_completes(true);
}

#[test]
fn the_messages_that_the_first_release_left_in_a_checkpoint_are_sent_once() {
    let case = repository().join("tests/checkpoints/0.1.0/kafka-pending");
    let text = |name| std::fs::read_to_string(case.join(name)).unwrap();
    let mut project = Project::new(&text("job.sql").replace("127.0.0.1:19092", &broker::servers()))
        .with("numbers.csv", text("numbers.csv"));
    for entry in case.join("checkpoint").read_dir().unwrap().map(Result::unwrap) {
        project = project
            .with(&format!("state/{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
    }
    let topic = Topic::named("stored-pending", 2, &[]);
    topic.set_group_offset("release-stored-pending", 0, &text("marker.txt"));

    let mut expected: Vec<_> = (1..=60).map(|n| format!(r#"{{"n":{n},"word":"row {n}"}}"#)).collect();
    expected.sort();
    for _ in 0..2 {
        assert_contains(&project.run(&checkpointed(2)).exits(0).stderr, &["from checkpoint"]);
        assert_same_rows(&topic.values(), &expected, "after the upgrade");
    }
}
