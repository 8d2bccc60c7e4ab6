//! Queries that would take quadratic time if they were run naively give the plain answer, with few changes.

use fastrand::Rng;
use floodmark_runtime::Outcome;
use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace};
use crate::streams::{Record, Streams, row};

const ROWS: i64 = 12_000;
const TABLE: &str = "
    CREATE TABLE t (id BIGINT, v BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');";

/// All differ.
fn value(id: i64) -> i64 {
    id * 7919 % 100_003
}

fn workspace() -> Workspace {
    let lines =
        |first: i64| (first..ROWS).step_by(2).map(|id| format!("{id},{}\n", value(id))).collect::<Vec<_>>();
    Workspace::new(&[lines(0).concat(), lines(1).concat()])
}

/// Checks the table over files and over live input, in small batches and through restores. Gives the changes over files.
fn check(query: &str, mut expected: Vec<Row>) -> usize {
    expected.sort();
    let mut changes = 0;
    for (is_live, workers, stop_after) in [(true, 2, 5000), (false, 3, 5000), (false, 2, ROWS + 1)] {
        let settings = format!(
            "SET 'floodmark.assume-live' = '{is_live}'; SET 'floodmark.workers' = '{workers}';
             SET 'floodmark.batch-size' = '3000'; SET 'floodmark.read-ahead' = '6000';
             SET 'floodmark.stop-after-records' = '{stop_after}';"
        );
        let mut workspace = workspace();
        while workspace.run(&format!("{settings}{TABLE}{query}")).unwrap() != Outcome::Finished {}
        assert!(workspace.table() == expected, "{settings}{query}");
        changes = workspace.changes().len();
    }
    changes
}

#[test]
fn a_list_is_written_ever_less_often_and_ends_whole() {
    let list = |key: i64| (key..ROWS).step_by(2).map(Value::Int).collect();
    let expected = (0..2).map(|key| vec![Value::Int(key), Value::List(list(key))]).collect();
    let changes = check("SELECT MOD(id, 2), ARRAY_AGG(id) FROM t GROUP BY MOD(id, 2)", expected);
    assert!(changes < 60, "{changes}");
}

#[test]
fn rows_meet_their_own_aggregate_a_few_times_each() {
    let mean = (0..ROWS).map(value).sum::<i64>() / ROWS;
    let expected = (0..ROWS).filter(|id| value(*id) > mean).map(|id| row([Some(id)])).collect();
    let changes = check("SELECT id FROM t WHERE v > (SELECT AVG(v) FROM t)", expected);
    assert!(changes < 8 * ROWS as usize, "{changes}");
}

#[test]
fn over_by_value_revises_each_row_a_few_times() {
    let mut ids: Vec<_> = (0..ROWS).collect();
    ids.sort_by_key(|id| value(*id));
    let expected = ids.into_iter().zip(1..).map(|(id, count)| row([Some(id), Some(count)])).collect();
    let changes = check("SELECT id, COUNT(*) OVER (ORDER BY v) FROM t", expected);
    assert!(changes < 10 * ROWS as usize, "{changes}");
}

#[test]
fn a_cumulative_window_counts_each_value_once() {
    let counts = |end: i64| row([Some(end.min(3500)), Some(end.min(700))]);
    check(
        "SELECT COUNT(DISTINCT MOD(id, 3500)), COUNT(DISTINCT CAST(MOD(id, 700) AS STRING))
         FROM CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.5' SECOND, INTERVAL '12' SECOND)
         GROUP BY window_start, window_end",
        (500..=ROWS).step_by(500).map(counts).collect(),
    );
}

#[test]
fn hopping_windows_that_fire_for_each_row_count_each_value_once() {
    let counts = |end: i64| row([Some((end.min(ROWS) - (end - 6000).max(0)).min(3500))]);
    check(
        "SET 'table.exec.emit.early-fire.enabled' = 'true'; SET 'table.exec.emit.early-fire.delay' = '0 s';
         SELECT COUNT(DISTINCT MOD(id, 3500)) FROM t GROUP BY HOP(ts, INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
        (2000..ROWS + 6000).step_by(2000).map(counts).collect(),
    );
}

#[test]
fn not_in_follows_members_and_nulls_that_come_and_go() {
    for seed in 0..40 {
        let (mut streams, mut random) = (Streams::new(seed), Rng::with_seed(seed));
        let (is_correlated, kept, cast) =
            (random.bool(), random.i64(1..5), ["BIGINT", "DOUBLE", "STRING"][random.usize(..3)]);
        let standing =
            |records: &[Record], kept: i64| records[records.len().saturating_sub(kept as usize)..].to_vec();
        let (values, members) = (standing(&streams.a, 20), standing(&streams.b, kept));
        let is_out = |left: &&Record| {
            let mut own = members.iter().filter(|right| !is_correlated || left.value % 2 == right.value % 2);
            own.all(|right| left.key.zip(right.key).is_some_and(|(left, right)| left != right))
        };
        let expected = values.iter().filter(is_out).map(|record| row([Some(record.id)])).collect();
        let last = |table, kept| {
            format!(
                "(SELECT id, MOD(v, 2) AS p, CAST(k AS {cast}) AS k FROM {table}
                  QUALIFY ROW_NUMBER() OVER (PARTITION BY MOD(id, {kept}) ORDER BY id DESC) = 1)"
            )
        };
        let condition = if is_correlated { "WHERE l.p = r.p" } else { "" };
        let query = format!(
            "SELECT id FROM {} l WHERE k NOT IN (SELECT k FROM {} r {condition})",
            last("a", 20),
            last("b", kept)
        );
        streams.check(&query, expected, 0);
    }
}

#[test]
fn all_agrees_with_comparing_each_member_as_members_and_nulls_come_and_go() {
    for seed in 0..32 {
        let (mut streams, kept) = (Streams::new(seed), 1 + seed as usize / 4 % 4);
        let (operator, holds): (_, fn(&i64, &i64) -> bool) =
            [(">", i64::gt as _), (">=", i64::ge as _), ("<", i64::lt as _), ("<=", i64::le as _)]
                [seed as usize % 4];
        let members = streams.b[streams.b.len().saturating_sub(kept)..].to_vec();
        let passes = |left: &&Record| {
            members
                .iter()
                .all(|right| left.key.zip(right.key).is_some_and(|(left, right)| holds(&left, &right)))
        };
        let expected = streams.a.iter().filter(passes).map(|record| row([Some(record.id)])).collect();
        let query = format!(
            "SELECT id FROM a WHERE k {operator} ALL (SELECT k FROM (
               SELECT k FROM b QUALIFY ROW_NUMBER() OVER (PARTITION BY MOD(id, {kept}) ORDER BY id DESC) = 1))"
        );
        streams.check(&query, expected, 0);
    }
}

#[test]
fn array_agg_leaves_out_nulls_only_if_it_is_told_to() {
    let rows = "(SELECT id, ts, NULLIF(id, 1) AS v FROM t WHERE id < 3)";
    let list = |values: &[Option<i64>]| {
        Value::List(values.iter().map(|value| value.map_or(Value::Null, Value::Int)).collect())
    };
    for keys in ["()", "TUMBLE(ts, INTERVAL '1' DAY)"] {
        check(
            &format!(
                "SELECT ARRAY_AGG(v), ARRAY_AGG(v IGNORE NULLS), ARRAY_AGG(DISTINCT v) IGNORE NULLS
                 FROM {rows} GROUP BY {keys}"
            ),
            vec![vec![list(&[Some(0), None, Some(2)]), list(&[Some(0), Some(2)]), list(&[Some(0), Some(2)])]],
        );
    }
}

#[test]
fn nan_is_not_in_any_list_of_numbers() {
    let mut workspace = Workspace::new(&["1,NaN\n2,0.0\n3,1.5\n", "4,NaN\n5,-0.0\n"]);
    let table = |name, file| {
        format!(
            "CREATE TABLE {name} (id BIGINT, x DOUBLE) WITH ('connector' = 'filesystem', 'path' = '$INPUT/{file}', 'format' = 'csv');"
        )
    };
    workspace
        .run(
            &(table("a", "part-0")
                + &table("b", "part-1")
                + "SELECT id FROM a WHERE x NOT IN (SELECT x FROM b)"),
        )
        .unwrap();
    assert_eq!(workspace.table(), [row([Some(1)]), row([Some(3)])]);
}
