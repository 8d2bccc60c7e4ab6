//! The time contract: random jobs give what a short, sequential model gives.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use fastrand::Rng;
use floodmark_runtime::monitor::NodeRole;
use floodmark_runtime::{Graph, Job, Outcome, Settings, WatermarkSettings};
use floodmark_state::checkpoint::MemoryStore;

use crate::parts::{Collect, Partitions, ROW_BYTES, Row, Verdict, Windows, bounded_disorder, flat_map};

#[derive(Clone)]
enum Item {
    Row(Row),
    Watermark(i64),
}

/// Reads the partition with the lowest watermark, the first on a tie, and passes on every rise of the lowest.
fn merged(partitions: &[Vec<Row>], delay: i64) -> Vec<Item> {
    let mut readers: Vec<_> = partitions.iter().map(|rows| (i64::MIN, rows.iter())).collect();
    let (mut items, mut lowest) = (Vec::new(), i64::MIN);
    while lowest < i64::MAX {
        let (watermark, rows) = readers.iter_mut().min_by_key(|(watermark, _)| *watermark).unwrap();
        let row = rows.next();
        *watermark = row.map_or(i64::MAX, |row| (row.time - delay).max(*watermark));
        items.extend(row.cloned().map(Item::Row));
        let now = readers.iter().map(|(watermark, _)| *watermark).min().unwrap();
        items.extend((now > std::mem::replace(&mut lowest, now)).then_some(Item::Watermark(now)));
    }
    items
}

fn mapped(items: Vec<Item>, function: impl Fn(Row) -> Vec<Row>) -> Vec<Item> {
    let map = |item| match item {
        Item::Row(row) => function(row).into_iter().map(Item::Row).collect(),
        watermark => vec![watermark],
    };
    items.into_iter().flat_map(map).collect()
}

fn windowed(items: Vec<Item>, mut windows: Windows, lag: i64, late: &mut u64) -> Vec<Item> {
    let (mut watermark, mut results) = (i64::MIN, Vec::new());
    for item in items {
        match item {
            Item::Row(row) => match windows.add(&row, watermark) {
                Verdict::Added => {}
                Verdict::Fired(row) => results.push(Item::Row(row)),
                Verdict::Late => *late += 1,
            },
            Item::Watermark(step) => {
                let next = if step == i64::MAX { step } else { step - lag };
                results.extend(
                    windows.advance(std::mem::replace(&mut watermark, next), next).into_iter().map(Item::Row),
                );
                results.push(item);
            }
        }
    }
    results
}

fn rows(items: Vec<Item>) -> Vec<Row> {
    items.into_iter().filter_map(|item| if let Item::Row(row) = item { Some(row) } else { None }).collect()
}

fn thin_or_double(row: Row) -> Vec<Row> {
    let twin = Row { key: row.key ^ 1, ids: vec![row.ids[0] + 1_000_000], ..row };
    vec![vec![], vec![row.clone()], vec![row.clone(), twin]].swap_remove(row.ids[0] as usize % 3)
}

fn shift_key(row: Row) -> Vec<Row> {
    vec![Row { key: row.key + 1, ..row }]
}

fn fewer_keys(row: Row) -> Vec<Row> {
    vec![Row { key: row.key % 2, ..row }]
}

/// Windows into windows, with a flat map, and perhaps a fork that meets again or a second generator.
struct Case {
    partitions: Vec<Vec<Row>>,
    delay: i64,
    sizes: [i64; 2],
    lateness: i64,
    lag: i64,
    has_fork: bool,
    second_delay: Option<i64>,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let (mut id, disorder) = (0, rng.i64(1..40));
        let mut partition = |_| {
            let (mut time, pace) = (rng.i64(-50..50), rng.i64(1..8));
            let length = rng.usize(0..60);
            let row = |_| {
                (id, time) = (id + 1, time + rng.i64(0..=pace));
                Row { key: rng.u8(0..6), time: time - rng.i64(0..disorder), ids: vec![id] }
            };
            (0..length).map(row).collect()
        };
        Self {
            partitions: (0..1 + disorder % 5).map(&mut partition).collect(),
            delay: rng.i64(0..20),
            sizes: [rng.i64(1..15), rng.i64(15..50)],
            lateness: rng.i64(0..3) * 7,
            lag: rng.i64(0..2) * 9,
            has_fork: rng.bool(),
            second_delay: (rng.u8(0..4) == 0).then(|| rng.i64(0..10)),
        }
    }

    fn model(&self) -> (Vec<Row>, u64) {
        let mut late = 0;
        let mut items = mapped(merged(&self.partitions, self.delay), thin_or_double);
        if self.has_fork {
            items = mapped(items, |row| [shift_key(row.clone()), vec![row]].concat());
        }
        items = mapped(windowed(items, Windows::new(self.sizes[0], self.lateness), 0, &mut late), fewer_keys);
        let mut lag = self.lag;
        if let Some(delay) = self.second_delay {
            (items, lag) = (merged(&[rows(items)], delay), 0);
        }
        (rows(windowed(items, Windows::new(self.sizes[1], 0), lag, &mut late)), late)
    }

    fn run(&self, settings: Settings, sink: &Collect) -> (Outcome, u64) {
        let mut graph = Graph::default();
        let mut stream =
            Partitions::new(&self.partitions).add_to(&mut graph, self.delay, WatermarkSettings::default());
        stream = graph.transform("thin or double", stream, flat_map(thin_or_double));
        if self.has_fork {
            let shifted = graph.transform("shift", stream, flat_map(shift_key));
            stream = graph.union(&[shifted, stream]);
        }
        stream = graph.operator(
            "first",
            Windows::spec(self.sizes[0], self.lateness, stream).delaying_watermark(self.lag),
        );
        stream = graph.transform("fewer keys", stream, flat_map(fewer_keys));
        if let Some(delay) = self.second_delay {
            stream = graph.watermarks("again", stream, bounded_disorder(delay, WatermarkSettings::default()));
        }
        stream = graph.operator("second", Windows::spec(self.sizes[1], 0, stream));
        graph.sink("results", stream, Arc::new(sink.clone()));
        let job = Job::new(graph, settings).unwrap();
        let monitor = job.monitor();
        let outcome = job.run().unwrap();
        (
            outcome,
            monitor
                .report()
                .nodes
                .iter()
                .filter(|node| node.role == NodeRole::Operator)
                .map(|node| node.activity.counts.late)
                .sum(),
        )
    }
}

fn random_settings(rng: &mut Rng) -> Settings {
    let mut settings = Settings::default();
    settings.workers = rng.usize(1..=4);
    settings.batch_bytes = ROW_BYTES * [1, 2, 5, 100][rng.usize(0..4)];
    settings.read_ahead_bytes = [0, 64 << 10, 16 << 20][rng.usize(0..3)];
    settings.max_state_bytes = [None, None, Some(1), Some(500)][rng.usize(0..4)];
    settings
}

fn by_key(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| row.key);
    rows
}

#[test]
fn rows_and_late_counts_equal_the_models() {
    let mut all_late = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (case, sink) = (Case::random(rng), Collect::default());
        let (expected, expected_late) = case.model();
        assert_eq!(case.run(random_settings(rng), &sink), (Outcome::Finished, expected_late), "seed {seed}");
        assert_eq!(by_key(sink.0.lock().clone()), by_key(expected), "seed {seed}");
        all_late += expected_late;
    }
    assert!(all_late > 1000, "the cases have too few late rows to show anything");
}

#[test]
fn stops_and_restores_at_other_worker_counts_change_nothing() {
    let mut stops = 0;
    for seed in 1000..1100 {
        let rng = &mut Rng::with_seed(seed);
        let (case, sink, store) = (Case::random(rng), Collect::default(), Arc::new(MemoryStore::default()));
        let (mut late, mut finishes) = (0, 0);
        // The run after the one that finishes must add nothing.
        while finishes < 2 {
            let mut settings = random_settings(rng);
            settings.checkpoint_store = Some(store.clone());
            settings.checkpoint_interval = Some(std::time::Duration::from_millis(rng.u64(0..3)));
            settings.stop_after_records = Some(rng.u64(1..40));
            let (outcome, late_in_run) = case.run(settings, &sink);
            late += late_in_run;
            *(if outcome == Outcome::Finished { &mut finishes } else { &mut stops }) += 1;
        }
        let (expected, expected_late) = case.model();
        assert_eq!((by_key(sink.0.lock().clone()), late), (by_key(expected), expected_late), "seed {seed}");
    }
    assert!(stops > 100, "too few runs were stopped to show anything");
}
