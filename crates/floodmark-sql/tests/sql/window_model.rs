//! Windows and GROUP BY against a plain model of the time contract, for random partitions, disorder,
//! batch sizes, workers and restores.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use fastrand::Rng;
use floodmark_runtime::Outcome;
use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace, random_budget};

const SEEDS: u64 = 40;

#[derive(Debug, Clone, Copy)]
struct Record {
    key: i64,
    value: i64,
    time: i64,
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Tumble { size: i64, offset: i64 },
    Hop { size: i64, slide: i64 },
    Cumulate { size: i64, step: i64 },
    Session { gap: i64 },
}

struct Case {
    partitions: Vec<Vec<Record>>,
    delay: i64,
    lateness: i64,
    kind: Kind,
    /// Whether the query also lists each window's values in order, which rules out folding.
    lists: bool,
    early: bool,
}

/// The key, start and end of a window.
type WindowId = (i64, i64, i64);

/// What the contract says: each window's values in order, and how many records are late and partly late.
#[derive(Default)]
struct Model {
    windows: Vec<(WindowId, Vec<i64>)>,
    late: u64,
    partly_late: u64,
}

impl Case {
    fn random(random: &mut Rng, kind: impl Fn(&mut Rng) -> Kind) -> Self {
        let (keys, disorder) = (random.i64(1..12), [1, 8, 60][random.usize(..3)]);
        let partition = |random: &mut Rng| {
            let mut clock = random.i64(-60..60);
            let record = |random: &mut Rng| {
                clock += if random.u8(..40) == 0 { 70 } else { random.i64(0..4) };
                Record {
                    key: random.i64(0..keys),
                    value: random.i64(0..9),
                    time: clock - random.i64(0..disorder),
                }
            };
            (0..random.usize(..90)).scan(record, |record, _| Some(record(random))).collect()
        };
        let partitions = (0..random.usize(1..5)).map(|_| partition(random)).collect();
        let kind = kind(random);
        Self {
            partitions,
            delay: random.i64(0..10),
            lateness: if random.u8(..3) == 0 { random.i64(1..25) } else { 0 },
            kind,
            lists: matches!(kind, Kind::Tumble { .. }) && random.bool(),
            early: random.u8(..6) == 0,
        }
    }

    /// Each record with its arrival watermark, in order of position.
    fn in_order(&self) -> Vec<(i64, Record)> {
        let mut all = Vec::new();
        for partition in &self.partitions {
            let mut watermark = i64::MIN;
            for &record in partition {
                all.push((watermark, record));
                watermark = watermark.max(record.time - self.delay);
            }
        }
        all.sort_by_key(|(watermark, _)| *watermark);
        all
    }

    fn bounds(&self, time: i64) -> Vec<(i64, i64)> {
        let starts = (time - 100..=time).filter(|start| match self.kind {
            Kind::Tumble { size, offset } => (start - offset) % size == 0,
            Kind::Hop { slide: period, .. } | Kind::Cumulate { size: period, .. } => start % period == 0,
            Kind::Session { .. } => *start == time,
        });
        let windows = starts.flat_map(|start| match self.kind {
            Kind::Cumulate { size, step } => (1..=size / step).map(|n| (start, start + n * step)).collect(),
            Kind::Tumble { size, .. } | Kind::Hop { size, .. } | Kind::Session { gap: size } => {
                vec![(start, start + size)]
            }
        });
        windows.filter(|(_, end)| *end > time).collect()
    }

    fn model(&self) -> Model {
        let mut model = Model::default();
        for (watermark, record) in self.in_order() {
            let is_open = |end: i64| end - 1 + self.lateness > watermark;
            let (bounds, mut kept) = (self.bounds(record.time), 0);
            for &(start, end) in &bounds {
                let joins = |&mut ((key, other_start, other_end), _): &mut (WindowId, Vec<i64>)| {
                    let touches =
                        matches!(self.kind, Kind::Session { .. }) && other_start <= end && start <= other_end;
                    key == record.key
                        && is_open(other_end)
                        && (touches || (other_start, other_end) == (start, end))
                };
                let (mut id, mut values) = ((record.key, start, end), Vec::new());
                for ((_, start, end), earlier) in model.windows.extract_if(.., joins) {
                    id = (id.0, id.1.min(start), id.2.max(end));
                    values.extend(earlier);
                }
                if is_open(id.2) {
                    values.push(record.value);
                    model.windows.push((id, values));
                    kept += 1;
                }
            }
            model.late += u64::from(kept == 0 && !bounds.is_empty());
            model.partly_late += u64::from(kept > 0 && kept < bounds.len());
        }
        model
    }

    fn query(&self) -> String {
        let ms = |length: i64| format!("INTERVAL '0.{length:03}' SECOND");
        let (time, mut script) = ("DESCRIPTOR(ts)", String::new());
        let windows = match self.kind {
            Kind::Tumble { size, offset } => format!("TUMBLE(TABLE t, {time}, {}, {})", ms(size), ms(offset)),
            Kind::Hop { size, slide } => format!("HOP(TABLE t, {time}, {}, {})", ms(slide), ms(size)),
            Kind::Cumulate { size, step } => format!("CUMULATE(TABLE t, {time}, {}, {})", ms(step), ms(size)),
            Kind::Session { gap } => format!("SESSION(TABLE t PARTITION BY k, {time}, {})", ms(gap)),
        };
        let mut set =
            |key: &str, value: &str| writeln!(script, "SET 'table.exec.emit.{key}' = '{value}';").unwrap();
        if self.lateness > 0 {
            set("late-fire.enabled", "true");
            set("late-fire.delay", if self.lateness % 2 == 0 { "0 ms" } else { "1 h" });
            set("allow-lateness", &format!("{} ms", self.lateness));
        }
        if self.early {
            set("early-fire.enabled", "true");
            set("early-fire.delay", if self.delay % 2 == 0 { "0 ms" } else { "1 ms" });
        }
        let list = if self.lists { ", ARRAY_AGG(v)" } else { "" };
        let source = match self.kind {
            // The table function takes only sizes that are a multiple of the slide.
            Kind::Hop { size, slide } if size % slide != 0 => {
                let window = format!("(ts, {}, {})", ms(slide), ms(size));
                format!("HOP_START{window}, HOP_END{window} FROM t GROUP BY k, HOP{window}")
            }
            _ => {
                format!("window_start, window_end FROM TABLE({windows}) GROUP BY k, window_start, window_end")
            }
        };
        format!("{script}SELECT k, COUNT(*), SUM(v), MAX(v), COUNT(DISTINCT v){list}, {source};")
    }

    fn table(&self) -> String {
        format!(
            "CREATE TABLE t (k INT, v INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3),
               WATERMARK FOR ts AS ts - INTERVAL '0.{:03}' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');",
            self.delay
        )
    }

    fn workspace(&self) -> Workspace {
        let line = |record: &Record| format!("{},{},{}\n", record.key, record.value, record.time);
        let file = |records: &Vec<Record>| records.iter().map(line).collect::<String>();
        Workspace::new(&self.partitions.iter().map(file).collect::<Vec<_>>())
    }

    /// Runs a query to its end, with new workers and batch sizes after each restore.
    fn run(&self, query: &str, random: &mut Rng) -> Workspace {
        let (mut workspace, stops) = (self.workspace(), [usize::MAX, 40][random.usize(..2)]);
        loop {
            let budget = random_budget(random);
            let script = format!(
                "SET 'floodmark.workers' = '{}'; SET 'floodmark.batch-size' = '{}';
                 SET 'floodmark.stop-after-records' = '{stops}'; {budget} {} {query}",
                random.usize(1..4),
                [1, 60, 400, 100_000][random.usize(..4)],
                self.table()
            );
            if workspace.run(&script).unwrap_or_else(|error| panic!("{script}\n{error}")) == Outcome::Finished
            {
                return workspace;
            }
        }
    }
}

fn check_windows(kind: impl Fn(&mut Rng) -> Kind) {
    let mut late = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let case = Case::random(&mut random, &kind);
        let (model, workspace) = (case.model(), case.run(&case.query(), &mut random));
        let row = |((key, start, end), values): &(WindowId, Vec<i64>)| {
            let (largest, distinct) = (*values.iter().max().unwrap(), BTreeSet::from_iter(values).len());
            let mut row = [*key, values.len() as i64, values.iter().sum(), largest, distinct as i64]
                .map(Value::Int)
                .to_vec();
            row.extend(case.lists.then(|| Value::List(values.iter().copied().map(Value::Int).collect())));
            row.extend([*start, *end].map(Value::Int));
            row
        };
        let mut expected: Vec<Row> = model.windows.iter().map(row).collect();
        expected.sort();
        let what = format!("seed {seed}: {}", case.query());
        let table = workspace.table();
        assert_eq!(table.iter().zip(&expected).find(|(ours, right)| ours != right), None, "{what}");
        assert_eq!(table.len(), expected.len(), "{what}");
        assert_eq!(
            (workspace.counts.late, workspace.counts.partly_late),
            (model.late, model.partly_late),
            "{what}"
        );
        assert!(workspace.state_bytes == 0 || workspace.has_had_small_budget, "{what}");
        late += model.late;
    }
    assert!(late > 0, "no case had a late record");
}

#[test]
fn windows_of_thousands_of_keys_fire_in_parts_and_lose_none() {
    let record = |index: i64| Record { key: index * 7 % 2600, value: index % 9, time: index / 400 };
    for kind in [
        Kind::Tumble { size: 8, offset: 0 },
        Kind::Hop { size: 8, slide: 4 },
        Kind::Cumulate { size: 8, step: 4 },
    ] {
        let partitions = vec![(0..6000).map(record).collect()];
        let case = Case { partitions, delay: 1, lateness: 0, kind, lists: false, early: false };
        let mut expected = BTreeMap::<_, i64>::new();
        for record in &case.partitions[0] {
            for (start, end) in case.bounds(record.time) {
                *expected.entry([record.key, start, end]).or_default() += record.value;
            }
        }
        let mut workspace = case.workspace();
        workspace.run(&format!("SET 'floodmark.workers' = '1'; {} {}", case.table(), case.query())).unwrap();
        let int = |value: &Value| value.as_int().unwrap();
        let sum = |row: Row| ([0, 5, 6].map(|column| int(&row[column])), int(&row[2]));
        let mut sums: Vec<_> = workspace.table().into_iter().map(sum).collect();
        sums.sort_unstable();
        assert!(sums.into_iter().eq(expected), "{kind:?}");
    }
}

#[test]
fn tumbling_windows_follow_the_contract() {
    check_windows(|random| Kind::Tumble { size: random.i64(5..30), offset: random.i64(0..5) });
}

#[test]
fn hopping_windows_follow_the_contract() {
    check_windows(|random| {
        let slide = random.i64(2..12);
        Kind::Hop { size: if random.bool() { slide * random.i64(1..5) } else { random.i64(1..30) }, slide }
    });
}

#[test]
fn cumulative_windows_follow_the_contract() {
    check_windows(|random| {
        let step = random.i64(2..10);
        Kind::Cumulate { size: step * random.i64(1..6), step }
    });
}

#[test]
fn sessions_follow_the_contract() {
    check_windows(|random| Kind::Session { gap: random.i64(1..20) });
}

#[test]
fn nested_groups_end_up_as_a_batch_query_would() {
    let query = "SELECT n, COUNT(*), MIN(total), MAX(total), COUNT(DISTINCT total), SUM(DISTINCT k)
                 FROM (SELECT k, COUNT(*) % 4 AS n, SUM(v) AS total FROM t GROUP BY k) GROUP BY n;";
    for seed in 0..SEEDS / 2 {
        let mut random = Rng::with_seed(seed);
        let case = Case::random(&mut random, |_| Kind::Session { gap: 1 });
        let mut keys = BTreeMap::<i64, (i64, i64)>::new();
        for record in case.partitions.iter().flatten() {
            let (count, total) = keys.entry(record.key).or_default();
            (*count, *total) = (*count + 1, *total + record.value);
        }
        let group = |n: i64| {
            let members: Vec<_> = keys.iter().filter(|(_, (count, _))| count % 4 == n).collect();
            let totals: BTreeSet<_> = members.iter().map(|(_, (_, total))| *total).collect();
            let key_sum = members.iter().map(|(key, _)| **key).sum();
            let row =
                [n, members.len() as i64, *totals.first()?, *totals.last()?, totals.len() as i64, key_sum];
            Some(row.map(Value::Int).to_vec())
        };
        assert_eq!(
            case.run(query, &mut random).table(),
            (0..4).filter_map(group).collect::<Vec<_>>(),
            "seed {seed}"
        );
    }
}
