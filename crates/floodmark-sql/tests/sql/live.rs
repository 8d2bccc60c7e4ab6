//! Operators that take the rows of live input out of turn end with the table that the sequence gives.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::Arc;

use fastrand::Rng;
use floodmark_runtime::Outcome;
use floodmark_sql::RowKind;

use crate::harness::{Row, Stopped, Workspace, random_budget};
use crate::streams::row;

const SEEDS: u64 = 5;
const LIVE: &str = "SET 'floodmark.assume-live' = 'true';";

/// Three partitions of `a` and three of `b`, with disorder, equal times and few distinct values.
fn partitions(random: &mut Rng) -> Vec<String> {
    let mut id = 0;
    let mut partition = |_| {
        let (mut text, mut clock) = (String::new(), random.i64(0..10));
        for _ in 0..random.usize(0..25) {
            id += 1;
            clock += random.i64(0..4);
            let time = clock - [0, 0, 2, 9][random.usize(..4)];
            writeln!(text, "{id},{},{},{time}", random.i64(0..4), random.i64(0..4)).unwrap();
        }
        text
    };
    (0..6).map(&mut partition).collect()
}

fn tables(delay_ms: i64) -> String {
    let table = |(name, files)| {
        format!(
            "CREATE TABLE {name} (id BIGINT, k BIGINT, v BIGINT, t BIGINT, ts AS TO_TIMESTAMP_LTZ(t, 3), pt AS PROCTIME(),
               WATERMARK FOR ts AS ts - INTERVAL '0.{delay_ms:03}' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '$INPUT/part-[{files}]', 'format' = 'csv');"
        )
    };
    let latest = "CREATE VIEW latest AS SELECT id, k, v, ts FROM b
        QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1;";
    [("a", "012"), ("b", "345")].map(table).concat() + latest
}

/// Runs a script to its end, at random worker counts and batch sizes and through restores.
fn run_disturbed(workspace: &mut Workspace, script: &str, random: &mut Rng) {
    loop {
        let settings = format!(
            "SET 'floodmark.workers' = '{}'; SET 'floodmark.batch-size' = '{}';
             SET 'floodmark.stop-after-records' = '{}';",
            random.usize(1..4),
            [15, 80, 10_000][random.usize(..3)],
            random.usize(15..150),
        );
        if workspace
            .run(&(settings + &random_budget(random) + script))
            .unwrap_or_else(|error| panic!("{error}\n{script}"))
            == Outcome::Finished
        {
            return;
        }
    }
}

/// The tables and late counts of a run on `first`'s settings, and of a disturbed live one, are the same.
fn compare(first: &str, is_upsert: bool, queries: &[&str]) {
    for (query, seed) in queries.iter().flat_map(|query| (0..SEEDS).map(move |seed| (query, seed))) {
        let mut random = Rng::with_seed(seed + query.len() as u64);
        let (input, script) = (partitions(&mut random), tables([0, 1, 3][random.usize(..3)]) + query);
        let [mut plain, mut live] = [(); 2].map(|()| Workspace::new(&input));
        if is_upsert {
            (plain, live) = (plain.upserting(), live.upserting());
        }
        plain.run(&format!("SET 'floodmark.workers' = '1'; {first}{script}")).unwrap();
        run_disturbed(&mut live, &format!("{LIVE}{script}"), &mut random);
        assert_eq!(live.table(), plain.table(), "seed {seed}: {query}");
        assert_eq!(live.counts.late, plain.counts.late, "seed {seed}: {query}");
    }
}

fn agree_with_the_sequence(queries: &[&str]) {
    compare("", false, queries);
}

#[test]
fn aggregates_go_by_position() {
    agree_with_the_sequence(&[
        "SELECT k, COUNT(*), SUM(v), FIRST_VALUE(id), LAST_VALUE(id), LAST_VALUE(DISTINCT v) FROM a GROUP BY k",
        "SELECT k, ARRAY_AGG(id), LISTAGG(DISTINCT CAST(v AS STRING)), JSON_ARRAYAGG(v) FROM a GROUP BY ROLLUP (k)",
        "SELECT ARRAY_AGG(id) FROM (SELECT id FROM a UNION ALL SELECT id FROM b UNION ALL SELECT -id FROM a)",
        "SELECT FIRST_VALUE(id), LAST_VALUE(id), ARRAY_AGG(id) FROM latest",
        "SELECT FIRST_VALUE(v), LAST_VALUE(v), LISTAGG(CAST(v AS STRING)), ARRAY_AGG(v / 2) FROM latest",
        "SELECT a.k, LAST_VALUE(b.id), ARRAY_AGG(a.id * 1000 + b.id) FROM a JOIN b ON a.v = b.v GROUP BY a.k",
        "SELECT ARRAY_AGG(x) FROM a JOIN b ON a.v = b.v AND a.k = b.k CROSS JOIN UNNEST(ARRAY[b.id, a.id]) AS u (x)",
        "SELECT ARRAY_AGG(k * 10 + v), LAST_VALUE(top) FROM (SELECT k, v, MAX(t) AS top FROM a GROUP BY k, v)",
        "SELECT ARRAY_AGG(k * 10 + v) FROM (SELECT DISTINCT k, v FROM a)",
        "SELECT ARRAY_AGG(n) FROM (SELECT n, SUM(k) FROM (SELECT k, v, COUNT(*) AS n FROM a GROUP BY k, v) GROUP BY n)",
    ]);
}

#[test]
fn the_rows_that_one_result_becomes_keep_their_order_through_an_exchange() {
    let copies = [
        "SELECT COALESCE(v, 100 + k) AS g FROM counts GROUP BY GROUPING SETS ((v), (k))",
        "SELECT g FROM counts CROSS JOIN UNNEST(ARRAY[200 + v, v, 100 + v]) AS u (g)",
        "SELECT 100 + v AS g FROM counts UNION ALL SELECT v FROM counts UNION ALL SELECT 200 + v FROM counts",
        "SELECT 100 + b.id AS g FROM a JOIN b ON a.v = b.v UNION ALL SELECT b.id FROM a JOIN b ON a.v = b.v",
    ];
    let queries = copies.map(|copies| {
        format!(
            "CREATE VIEW counts AS SELECT k, v FROM a GROUP BY k, v HAVING COUNT(*) <> 2;
             SELECT ARRAY_AGG(g), SUM(n) FROM (SELECT g, COUNT(*) AS n FROM ({copies}) GROUP BY g)"
        )
    });
    agree_with_the_sequence(&queries.each_ref().map(String::as_str));
}

#[test]
fn ties_in_a_ranking_go_by_position() {
    agree_with_the_sequence(&[
        "SELECT id, n FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) AS n FROM a) WHERE n <= 3",
        "SELECT id FROM a ORDER BY v DESC LIMIT 4 OFFSET 2",
        "SELECT id FROM latest",
        "SELECT id FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k, v ORDER BY pt DESC) = 1",
        "SELECT id FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k, v ORDER BY pt) = 1",
        "SELECT id FROM latest ORDER BY v / 2 LIMIT 2",
        "SELECT k, v FROM (SELECT k, v, COUNT(*) AS n FROM a GROUP BY k, v) ORDER BY n LIMIT 5",
        "SELECT a.id, b.id FROM a LEFT JOIN b ON a.t = b.t ORDER BY a.v LIMIT 7",
        "SELECT id, SUM(id) OVER (PARTITION BY k ORDER BY v ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) FROM a",
        "SELECT id FROM a LIMIT 7",
    ]);
}

#[test]
fn joins_give_the_same_rows_in_any_order() {
    agree_with_the_sequence(&[
        "SELECT a.id, b.id FROM a FULL JOIN b ON a.t = b.t AND a.v <> b.v",
        "SELECT id FROM a WHERE v NOT IN (SELECT v FROM latest)",
        "SELECT a.id, l.id FROM a LEFT JOIN latest l ON a.v = l.v",
    ]);
}

#[test]
fn an_interval_join_gives_the_pairs_and_drops_of_the_sequence() {
    for (lower, upper) in [(0, 0), (0, 5), (-4, 3), (2, 6), (-7, -1)] {
        let [lower, upper] = [lower, upper].map(|ms: i64| {
            format!("a.ts {} INTERVAL '0.{:03}' SECOND", if ms < 0 { '-' } else { '+' }, ms.abs())
        });
        let on = format!("ON a.k = b.k AND b.ts BETWEEN {lower} AND {upper}");
        agree_with_the_sequence(&[
            &format!("SELECT a.id, b.id FROM a FULL JOIN b {on}"),
            &format!(
                "SELECT window_end, ARRAY_AGG(pair) FROM TUMBLE((SELECT a.ts, a.id * 1000 + b.id AS pair FROM a JOIN b {on}),
                 DESCRIPTOR(ts), INTERVAL '0.010' SECOND) GROUP BY window_start, window_end"
            ),
        ]);
    }
}

#[test]
fn a_view_serves_a_reader_that_waits_and_one_that_does_not() {
    agree_with_the_sequence(&[
        "SELECT a.id, l.id FROM a JOIN latest FOR SYSTEM_TIME AS OF a.ts l ON a.k = l.k UNION ALL SELECT 0, id FROM latest",
    ]);
}

#[test]
fn a_row_keeps_its_place_when_partners_and_rivals_come_and_go() {
    agree_with_the_sequence(&[
        "SELECT ARRAY_AGG(a.id), ARRAY_AGG(DISTINCT l.v) FROM a LEFT JOIN latest l ON a.v = l.v",
        "SELECT ARRAY_AGG(a.id) FROM a FULL JOIN b ON a.id + 20 = b.id",
        "SELECT ARRAY_AGG(id) FROM a WHERE v IN (SELECT v FROM latest)",
        "SELECT ARRAY_AGG(id) FROM a WHERE v IN (SELECT v FROM b WHERE k = 1)",
        "SELECT LAST_VALUE(id), FIRST_VALUE(id) FROM a WHERE NOT EXISTS (SELECT 1 FROM latest l WHERE l.v = a.v)",
        "SELECT ARRAY_AGG(id) FROM (SELECT id FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) <= 2)",
        "SELECT ARRAY_AGG(id), SUM(n) FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) AS n FROM a) WHERE n <= 3",
        "SELECT ARRAY_AGG(id) FROM (SELECT id FROM latest ORDER BY v LIMIT 2)",
        "SELECT ARRAY_AGG(id) FROM (SELECT id FROM a ORDER BY v LIMIT 3 OFFSET 2)",
        "SELECT a.id FROM a LEFT JOIN latest l ON a.v = l.v ORDER BY a.k LIMIT 3",
    ]);
}

#[test]
fn upserts_leave_each_key_its_last_row_by_position() {
    compare(
        "",
        true,
        &[
            "SELECT k, id FROM a",
            "SELECT v, id FROM latest",
            "SELECT a.k, a.id FROM a LEFT JOIN latest l ON a.v = l.v WHERE l.v IS NULL",
            "SELECT v, k, COUNT(*) FROM a GROUP BY k, v",
            "SELECT l.k, l.id, s.n FROM latest l JOIN (SELECT v, COUNT(*) AS n FROM a GROUP BY v) s ON l.v = s.v",
        ],
    );
}

#[test]
fn a_key_that_is_only_updated_never_vanishes() {
    for query in [
        "SELECT k, id FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY id DESC) = 1",
        "SELECT k, v FROM (SELECT k, v, COUNT(*) AS n FROM a GROUP BY k, v) QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n) = 1",
        "SELECT l.k, s.n FROM latest l LEFT JOIN (SELECT v, COUNT(*) AS n FROM a GROUP BY v) s ON l.v = s.v",
    ] {
        for (seed, mode) in (0..SEEDS).zip(["", LIVE].into_iter().cycle()) {
            let mut random = Rng::with_seed(seed);
            let mut workspace = Workspace::new(&partitions(&mut random)).upserting();
            workspace.clock = Some(Arc::new(Stopped));
            run_disturbed(&mut workspace, &format!("{mode}{}{query}", tables(0)), &mut random);
            let changes = workspace.changes();
            assert!(
                !changes.is_empty() && changes.iter().all(|(kind, _)| kind.is_addition()),
                "seed {seed}: {query}"
            );
        }
    }
}

#[test]
fn a_new_leader_of_a_top_1_is_an_update() {
    let mut workspace = Workspace::new(&["1,7,1,0\n2,7,2,0\n"; 6]);
    let query = "SELECT v FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) = 1";
    workspace.run(&(tables(0) + query)).unwrap();
    let kinds: Vec<_> = workspace.changes().into_iter().map(|(kind, _)| kind).collect();
    assert_eq!(kinds, [RowKind::Insert, RowKind::UpdateBefore, RowKind::UpdateAfter]);
}

/// The changes of a table of keys and values, each in a random one of three partitions, and the table at the end.
fn scattered_changelog(random: &mut Rng) -> (Vec<String>, Vec<(i64, i64)>) {
    let (mut partitions, mut table) = (vec![String::new(); 3], BTreeMap::new());
    for _ in 0..60 {
        let (key, value) = (random.i64(0..5), (random.u8(..5) > 0).then(|| random.i64(1..4)));
        let old = table.remove(&key);
        table.extend(value.map(|value| (key, value)));
        let image = |value: Option<i64>| {
            value.map_or("null".to_owned(), |value| format!(r#"{{"k":{key},"v":{value}}}"#))
        };
        let op = match (old, value) {
            (None, None) => continue,
            (None, Some(_)) => "c",
            (Some(_), Some(_)) => "u",
            (Some(_), None) => "d",
        };
        let partition = &mut partitions[random.usize(..3)];
        writeln!(partition, r#"{{"op":"{op}","before":{},"after":{}}}"#, image(old), image(value)).unwrap();
    }
    (partitions, table.into_iter().collect())
}

const CHANGES: &str = "CREATE TABLE c (k BIGINT, v BIGINT) WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'debezium-json');";

#[test]
fn a_retraction_never_overtakes_its_row_when_keys_move_between_partitions() {
    for seed in 0..4 * SEEDS {
        let mut random = Rng::with_seed(seed);
        let (input, table) = scattered_changelog(&mut random);
        let mut expected: Vec<Row> = (1..4)
            .filter_map(|value| {
                let keys = || table.iter().filter(|row| row.1 == value).map(|row| row.0);
                Some(row([Some(value), Some(keys().count() as i64), Some(keys().max()?)]))
            })
            .collect();
        expected.sort();
        let mut groups = Workspace::new(&input);
        run_disturbed(
            &mut groups,
            &format!("{LIVE}{CHANGES} SELECT v, COUNT(*), MAX(k) FROM c GROUP BY v"),
            &mut random,
        );
        assert_eq!(groups.table(), expected, "seed {seed}");

        let [first, second] = [(); 2].map(|()| {
            let mut list = Workspace::new(&input);
            run_disturbed(&mut list, &format!("{LIVE}{CHANGES} SELECT ARRAY_AGG(v) FROM c"), &mut random);
            list.table()
        });
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn a_changelog_that_begins_in_the_middle_gives_the_rows_that_it_has_shown() {
    let update = |key, old, new| {
        format!(r#"{{"op":"u","before":{{"k":{key},"v":{old}}},"after":{{"k":{key},"v":{new}}}}}"#)
    };
    let input = [update(1, 5, 6), update(2, 7, 7), update(1, 6, 5)].join("\n");
    let mut workspace = Workspace::new(&[input]);
    workspace.run(&format!("{LIVE}{CHANGES} SELECT COUNT(*), SUM(v), MAX(k) FROM c")).unwrap();
    assert_eq!(workspace.table(), [row([Some(2), Some(12), Some(2)])]);
}

#[test]
fn a_table_with_a_primary_key_ends_right_when_keys_move_between_partitions() {
    for (seed, mode) in (0..8 * SEEDS).zip(["", LIVE].into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let (input, table) = scattered_changelog(&mut random);
        let keyed = CHANGES.replace("v BIGINT", "v BIGINT, PRIMARY KEY (k) NOT ENFORCED");
        let mut sum = Workspace::new(&input);
        run_disturbed(&mut sum, &format!("{mode}{keyed} SELECT k, SUM(v) FROM c GROUP BY k"), &mut random);
        let expected: Vec<_> = table.iter().map(|&(key, value)| row([Some(key), Some(value)])).collect();
        assert_eq!(sum.table(), expected, "seed {seed}");
        let mut copy = Workspace::new(&input).upserting();
        run_disturbed(&mut copy, &format!("{mode}{keyed} SELECT * FROM c"), &mut random);
        assert_eq!(copy.table(), expected, "seed {seed}");
    }
}
