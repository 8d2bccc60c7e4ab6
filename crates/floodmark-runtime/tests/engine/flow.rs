//! What jobs do around the contract: waiting, holding back, ending and failing.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use floodmark_base::{ErrorKind, Result};
use floodmark_runtime::monitor::{Monitor, PartitionState, Report};
use floodmark_runtime::*;
use floodmark_state::checkpoint::MemoryStore;

use crate::parts::{Collect, Partitions, ROW_BYTES, Row, Windows, flat_map};

fn at(times: impl IntoIterator<Item = i64>) -> Vec<Row> {
    times.into_iter().map(|time| Row { key: time as u8, time, ids: vec![time as u32] }).collect()
}

fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    settings.workers = 2;
    change(&mut settings);
    settings
}

fn windows_job(
    source: &Partitions,
    size: i64,
    watermarks: WatermarkSettings,
    settings: Settings,
) -> (Job, Collect) {
    let (mut graph, sink) = (Graph::default(), Collect::default());
    let rows = source.add_to(&mut graph, 0, watermarks);
    let results = graph.operator("windows", Windows::spec(size, 0, rows));
    graph.sink("results", results, Arc::new(sink.clone()));
    (Job::new(graph, settings).unwrap(), sink)
}

/// Windows of 10 ms over partitions that do not end.
struct Live {
    source: Partitions,
    sink: Collect,
    monitor: Arc<Monitor>,
    control: Control,
    thread: JoinHandle<Result<Outcome>>,
}

impl Live {
    fn start(partitions: &[Vec<Row>], watermarks: WatermarkSettings, settings: Settings) -> Self {
        let source = Partitions::new(partitions);
        source.is_open.store(true, Ordering::SeqCst);
        let (job, sink) = windows_job(&source, 10, watermarks, settings);
        Self {
            source,
            sink,
            monitor: job.monitor(),
            control: job.control(),
            thread: std::thread::spawn(|| job.run()),
        }
    }

    fn wait_until(&self, condition: impl Fn(&Report) -> bool) -> Report {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let report = self.monitor.report();
            if condition(&report) {
                return report;
            }
            assert!(Instant::now() < deadline, "{report:#?}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn end(self, how: fn(&Control)) -> (Outcome, Vec<u32>) {
        how(&self.control);
        let outcome = self.thread.join().unwrap().unwrap();
        let mut ids: Vec<_> = self.sink.0.lock().iter().flat_map(|row| row.ids.clone()).collect();
        ids.sort_unstable();
        (outcome, ids)
    }
}

fn states(report: &Report) -> Vec<PartitionState> {
    report.nodes[0].activity.partitions.iter().map(|partition| partition.state).collect()
}

fn written(report: &Report) -> u64 {
    report.nodes[3].activity.rows_in
}

#[test]
fn a_stop_fires_no_open_window_and_a_drain_fires_all() {
    for (how, expected) in [
        (Control::stop as fn(&Control), (Outcome::Stopped, vec![1])),
        (Control::drain, (Outcome::Drained, vec![1, 15])),
        (Control::cancel, (Outcome::Cancelled, vec![1])),
    ] {
        let live = Live::start(&[at([1, 15])], WatermarkSettings::default(), settings(|_| {}));
        live.wait_until(|report| written(report) == 1);
        assert_eq!(live.end(how), expected);
    }
}

#[test]
fn an_empty_partition_parks_the_other_until_it_has_records() {
    let small =
        settings(|settings| (settings.batch_bytes, settings.read_ahead_bytes) = (ROW_BYTES, 64 << 10));
    let live = Live::start(&[at(0..1000), vec![]], WatermarkSettings::default(), small);
    let report =
        live.wait_until(|report| states(report) == [PartitionState::Parked, PartitionState::CaughtUp]);
    assert!(report.nodes[0].activity.rows_in < 100 && written(&report) == 0, "{report:#?}");
    live.source.logs[1].lock().extend(at([5000]));
    live.wait_until(|report| written(report) == 1000);
    assert_eq!(live.end(Control::stop).1, Vec::from_iter(0..1000));
}

#[test]
fn an_idle_partition_holds_nothing_and_cannot_reopen_a_window() {
    let watermarks =
        WatermarkSettings { idle_timeout: Some(Duration::from_millis(20)), ..Default::default() };
    let live = Live::start(&[at([1, 25]), vec![]], watermarks, settings(|_| {}));
    live.wait_until(|report| written(report) == 1 && states(report)[1] == PartitionState::Idle);
    live.source.logs[1].lock().extend(at([2, 26]));
    live.wait_until(|report| {
        report.nodes[0].activity.counts.late == 1 && report.nodes[0].activity.rows_in == 4
    });
    assert_eq!(live.end(Control::drain).1, [1, 25, 26]);
}

#[test]
fn a_caught_up_source_can_follow_the_clock() {
    let watermarks =
        WatermarkSettings { follow_clock_after: Some(Duration::from_millis(20)), ..Default::default() };
    // One worker has an empty partition, and one has none.
    let live = Live::start(&[at([1, 21]), vec![]], watermarks, settings(|settings| settings.workers = 3));
    live.wait_until(|report| written(report) == 2);
    assert_eq!(live.end(Control::stop).1, [1, 21]);
}

#[test]
fn in_arrival_order_rows_do_not_wait_but_windows_do() {
    let arrival = settings(|settings| settings.order = Order::Arrival);
    let live = Live::start(&[at([50, 1]), vec![]], WatermarkSettings::default(), arrival);
    let report = live.wait_until(|report| report.nodes[2].activity.rows_in == 2);
    assert_eq!((written(&report), report.nodes[0].activity.counts.late), (0, 0));
    assert_eq!(live.end(Control::drain).1, [1, 50]);
}

#[test]
fn in_batch_mode_nothing_is_late_and_input_must_end() {
    let batch = || settings(|settings| settings.mode = RuntimeMode::Batch);
    let source = Partitions::new(&[at([50, 1])]);
    let (job, sink) = windows_job(&source, 10, WatermarkSettings::default(), batch());
    job.run().unwrap();
    assert_eq!(sink.0.lock().len(), 2);

    source.is_open.store(true, Ordering::SeqCst);
    let mut graph = Graph::default();
    source.add_to(&mut graph, 0, WatermarkSettings::default());
    assert!(Job::new(graph, batch()).err().unwrap().to_string().starts_with("rows has no end"));
}

#[test]
fn a_step_of_another_source_does_not_overtake_a_windows_result() {
    let (mut graph, sink) = (Graph::default(), Collect::default());
    let [jumping, other] = [at([8, 35]), at([21])]
        .map(|rows| Partitions::new(&[rows]).add_to(&mut graph, 0, WatermarkSettings::default()));
    let results = graph.operator("first", Windows::spec(10, 0, jumping));
    let both = graph.union(&[results, other]);
    let results = graph.operator("second", Windows::spec(20, 0, both));
    graph.sink("results", results, Arc::new(sink.clone()));
    Job::new(graph, settings(|_| {})).unwrap().run().unwrap();
    assert_eq!(sink.0.lock().len(), 3);
}

#[test]
fn a_panic_ends_the_job_with_the_name_of_its_node() {
    let mut graph = Graph::default();
    let rows = Partitions::new(&[at(0..500), at(0..10)]).add_to(&mut graph, 0, WatermarkSettings::default());
    let results = graph.operator("windows", Windows::spec(10, 0, rows));
    graph.transform(
        "check",
        results,
        flat_map(|row| if row.time > 200 { panic!("too late") } else { vec![row] }),
    );
    let error = Job::new(graph, settings(|settings| settings.workers = 3)).unwrap().run().unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string().as_str()),
        (ErrorKind::Function, "check: panicked: too late")
    );
}

#[test]
fn a_changed_operator_is_refused_unless_its_state_is_given_up() {
    let store = Arc::new(MemoryStore::default());
    let run = |size, ignore_unclaimed_state| {
        let settings = settings(|settings| {
            settings.checkpoint_store = Some(store.clone());
            settings.ignore_unclaimed_state = ignore_unclaimed_state;
        });
        windows_job(&Partitions::new(&[at(0..20)]), size, WatermarkSettings::default(), settings).0.run()
    };
    run(10, false).unwrap();
    let error = run(20, false).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleState);
    assert!(error.to_string().contains("no place for: the state of windows of 10"), "{error}");
    assert_eq!(run(20, true).unwrap(), Outcome::Finished);
}
