//! A job that is stopped at some point and resumed with an edit is refused, or ends as if it had always had the edit.
//! After a rebuild, it ends so in any case.

use fastrand::Rng;
use floodmark_base::ErrorKind;
use floodmark_runtime::Outcome;
use floodmark_sql::Gaps;

use crate::harness::{Row, Workspace, random_budget};

pub(crate) const TABLE: &str = "
    CREATE TABLE t (a INT, b INT, c INT, d INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');";

/// Each reads the view `v`, with whether its results are updates. Every result depends on `$KEY`, `$VALUE`, and `$HAVING`
/// or `$ON` where it has them.
const QUERIES: [(bool, &str); 14] = [
    (true, "SELECT $KEY, SUM($VALUE) FROM v GROUP BY $KEY"),
    (true, "SELECT $KEY, SUM($VALUE) FROM v GROUP BY $KEY HAVING COUNT(*) $HAVING"),
    (true, "SELECT n, COUNT(*), MAX(s) FROM (SELECT COUNT(*) AS n, SUM($VALUE) AS s FROM v GROUP BY $KEY) WHERE n $HAVING GROUP BY n"),
    (false, "SELECT $KEY, window_end, MAX($VALUE), LISTAGG(CAST(ms AS STRING))
     FROM TUMBLE(TABLE v, DESCRIPTOR(ts), INTERVAL '0.04' SECOND) GROUP BY $KEY, window_start, window_end"),
    (false, "SELECT $KEY, window_end, SUM($VALUE) FROM SESSION(TABLE v PARTITION BY $KEY, DESCRIPTOR(ts), INTERVAL '0.01' SECOND)
     GROUP BY $KEY, window_start, window_end"),
    (false, "SELECT l.$KEY, r.$VALUE FROM v l JOIN v r ON $ON"),
    (false, "SELECT l.$KEY, r.$VALUE FROM v l LEFT JOIN v r ON $ON AND l.ts BETWEEN r.ts - INTERVAL '0.02' SECOND AND r.ts"),
    (true, "SELECT $KEY, ms FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY $KEY ORDER BY $VALUE) AS place FROM v) WHERE place <= 2"),
    (false, "SELECT ms, SUM($VALUE) OVER (PARTITION BY $KEY ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM v"),
    (false, "SELECT * FROM v MATCH_RECOGNIZE (PARTITION BY $KEY ORDER BY ts
       MEASURES x.$VALUE AS low, y.$VALUE AS high PATTERN (x y) DEFINE y AS y.$VALUE > x.$VALUE)"),
    (true, "SELECT $KEY, odd, s, n FROM (SELECT $KEY, odd, $AGGREGATES FROM v GROUP BY $KEYS)"),
    (true, "SELECT odd, SUM(s), MAX(n) FROM (SELECT odd, $AGGREGATES
       FROM HOP(TABLE v, DESCRIPTOR(ts), INTERVAL '0.01' SECOND, INTERVAL '0.02' SECOND) GROUP BY $KEYS, window_start, window_end)
     GROUP BY odd"),
    (true, "SELECT l.$KEY, l.odd, r.$VALUE, r.ms FROM v l FULL JOIN v r ON $ON"),
    (true, "SELECT $KEY, odd, $VALUE FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY $KEYS ORDER BY ts DESC) AS place FROM v)
     WHERE place = 1"),
];

/// Each placeholder, whether its choices mean the same, and those choices. Later ones may use earlier ones.
const CHOICES: [(&str, bool, [&str; 3]); 10] = [
    ("$KEY", true, ["k", "customer", "w"]),
    ("$VALUE", true, ["val", "amount", "z"]),
    ("$WHERE", true, ["TRUE", "d >= 0", "c < 99 AND ms >= 0"]),
    ("$OF_KEY", false, ["a", "b", "MOD(a, 3)"]),
    ("$OF_VALUE", false, ["c", "d", "c * 2"]),
    ("$HAVING", false, ["> 1", "> 2", "< 9"]),
    (
        "$ON",
        false,
        [
            "l.$KEY = r.$KEY AND l.$VALUE = r.$VALUE",
            "l.$KEY = r.$VALUE AND l.$VALUE = r.$KEY",
            "l.$KEY = r.$KEY",
        ],
    ),
    ("$KEYS", true, ["$KEY, odd", "odd, $KEY", "odd, ($KEY)"]),
    (
        "$AGGREGATES",
        true,
        [
            "SUM($VALUE) AS s, COUNT(DISTINCT ms) AS n",
            "COUNT(DISTINCT ms) AS n, SUM($VALUE) AS s",
            "MIN(ms) AS unread, COUNT(DISTINCT ms) AS n, SUM($VALUE) AS s",
        ],
    ),
    (
        "$COLUMNS",
        true,
        [
            "$OF_KEY AS $KEY, $OF_VALUE AS $VALUE, MOD(ms, 2) AS odd, ms, ts",
            "ts, ms, MOD(ms, 2) AS odd, $OF_VALUE AS $VALUE, $OF_KEY AS $KEY",
            "MOD(ms, 2) AS odd, a + b AS unread, $OF_VALUE AS $VALUE, ts, $OF_KEY AS $KEY, ms",
        ],
    ),
];

fn script(query: &str, picks: [usize; CHOICES.len()]) -> String {
    let view = "CREATE VIEW v AS SELECT $COLUMNS FROM t WHERE $WHERE;";
    let picked = CHOICES.iter().zip(picks).rev();
    picked.fold(format!("{TABLE}{view}{query}"), |text, ((name, _, choices), pick)| {
        text.replace(name, choices[pick])
    })
}

pub(crate) fn settings(random: &mut Rng, is_live: bool) -> String {
    let (budget, workers) = (random_budget(random), random.usize(1..4));
    format!(
        "{budget} SET 'floodmark.workers' = '{workers}'; SET 'floodmark.batch-size' = '100'; SET 'floodmark.read-ahead' = '200';
         SET 'floodmark.assume-live' = '{is_live}'; SET 'execution.checkpointing.dir' = '$INPUT/_state';"
    )
}

pub(crate) fn stop(random: &mut Rng) -> String {
    format!("SET 'floodmark.stop-after-records' = '{}';", random.usize(5..30))
}

pub(crate) fn files(random: &mut Rng) -> [String; 2] {
    let mut line = |ms: u64| {
        format!("{},{},{},{},{ms}\n", random.u8(..7), random.u8(..7), random.u8(..7), random.u8(..7))
    };
    [0, 1].map(|first| (0..60).map(|index| line(first + 2 * index)).collect())
}

/// Whether `rows` has each of `part`, as often. Both are sorted.
fn contains(rows: &[Row], part: &[Row]) -> bool {
    let mut rows = rows.iter();
    part.iter().all(|row| rows.any(|own| own == row))
}

#[test]
fn an_edit_is_refused_if_and_only_if_it_changes_what_a_state_means_and_then_can_be_rebuilt() {
    let pairs = std::env::var("FLOODMARK_EDITS").map_or(84, |count| count.parse().unwrap());
    let (mut resumed, mut refused) = (0, 0);
    let first = std::env::var("FLOODMARK_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + pairs {
        let random = &mut Rng::with_seed(seed);
        let (files, is_live) = (files(random), random.bool());
        let ((is_updating, query), before) =
            (QUERIES[seed as usize % QUERIES.len()], CHOICES.map(|_| random.usize(..3)));
        let (mut after, mut is_same) = (before, true);
        for _ in 0..random.usize(1..5) {
            let edit = random.usize(..CHOICES.len());
            after[edit] = (before[edit] + random.usize(1..3)) % 3;
        }
        for (edit, (name, means_the_same, _)) in CHOICES.iter().enumerate() {
            let is_used = name.starts_with("$OF") || query.contains(name);
            is_same &= before[edit] == after[edit] || *means_the_same || !is_used;
        }
        let (before, after) = (script(query, before), script(query, after));
        let what = format!("seed {seed}:\n{before}\n{after}");
        let mut undisturbed = Workspace::new(&files);
        undisturbed.run(&after).expect(&what);

        let mut workspace = Workspace::new(&files);
        workspace.run(&format!("{}{}{before}", settings(random, is_live), stop(random))).expect(&what);
        match workspace.run(&format!("{}{after}", settings(random, is_live))) {
            Ok(outcome) => {
                assert!(
                    is_same && outcome == Outcome::Finished && workspace.table() == undisturbed.table(),
                    "{what}"
                );
                resumed += 1;
                continue;
            }
            Err(error) => {
                assert!(!is_same && error.kind() == ErrorKind::IncompatibleState, "{what}\n{error}")
            }
        }
        refused += 1;
        workspace.run(&format!("{}{}{before}", settings(random, is_live), stop(random))).expect(&what);
        let written = workspace.changes().len();
        workspace.rebuild = Some(Gaps::Refuse);
        assert_eq!(
            workspace.run(&format!("{}{after}", settings(random, is_live))).expect(&what),
            Outcome::Finished
        );
        if is_updating {
            assert_eq!(workspace.table(), undisturbed.table(), "{what}");
        } else {
            let mut later: Vec<_> = workspace.changes().drain(written..).map(|(_, row)| row).collect();
            later.sort();
            assert!(contains(&undisturbed.table(), &later), "{what}");
        }
    }
    assert!(resumed > pairs / 5 && refused > pairs / 5, "{resumed} resumed, {refused} refused");
}

#[test]
fn a_refusal_names_the_state_and_the_cause() {
    for (before, after, cause) in [
        (
            "SELECT a, SUM(x) FROM (SELECT a, c AS x FROM t) GROUP BY a",
            "SELECT a, SUM(x) FROM (SELECT a, c * 2 AS x FROM t) GROUP BY a",
            "SUM(x INT) (v1)\n    aggregate 1 was: SUM(t.c); is now: SUM((t.c * 2))",
        ),
        (
            "SELECT l.c FROM t l JOIN t r ON l.a = r.a AND l.b = r.b",
            "SELECT l.c FROM t l JOIN t r ON l.a = r.b AND l.b = r.a",
            "key 1 was: t.a = t.a; is now: t.a = t.b",
        ),
    ] {
        let mut workspace = Workspace::new(&["1,2,3,4,5\n"]);
        workspace.run(&format!("{TABLE}{before}")).unwrap();
        let error = workspace.run(&format!("{TABLE}{after}")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        let give_up = "SET 'execution.state-recovery.ignore-unclaimed-state' = 'true';";
        workspace.run(&format!("{give_up}{TABLE}{after}")).unwrap();
    }
}

#[test]
fn a_union_may_gain_a_branch_but_not_change_one() {
    let query = |branches: &[&str]| {
        let branches: Vec<_> =
            branches.iter().map(|value| format!("SELECT a, {value} AS x FROM t")).collect();
        format!("{TABLE} SELECT a, SUM(x) FROM ({}) GROUP BY a", branches.join(" UNION ALL "))
    };
    let mut workspace = Workspace::new(&["1,2,3,4,5\n"]);
    for branches in [&["b"][..], &["b", "c"], &["c", "d", "b"]] {
        workspace.run(&query(branches)).unwrap();
    }
    assert_eq!(workspace.run(&query(&["c", "d", "b + 1"])).unwrap_err().kind(), ErrorKind::IncompatibleState);
}

#[test]
fn settings_and_keys_count_where_a_state_depends_on_them() {
    let zone = |zone: &str, key: &str| {
        format!("SET 'table.local-time-zone' = '{zone}'; {TABLE} SELECT COUNT(*) FROM t GROUP BY {key}")
    };
    let join = |is: &str| format!("{TABLE} SELECT l.b FROM t l JOIN t r ON l.a {is} r.a");
    let changes = |key: &str, branches: usize| {
        format!(
            "CREATE TABLE c (a INT, b INT, PRIMARY KEY ({key}) NOT ENFORCED)
             WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'debezium-json');
             SELECT SUM(a), SUM(b) FROM ({})",
            vec!["SELECT * FROM c"; branches].join(" UNION ALL ")
        )
    };
    for (before, after, is_refused) in [
        (zone("UTC", "CAST(ts AS DATE)"), zone("Asia/Tokyo", "CAST(ts AS DATE)"), true),
        (zone("UTC", "DATE_FORMAT(ts, 'HH')"), zone("Asia/Tokyo", "DATE_FORMAT(ts, 'HH')"), true),
        (zone("UTC", "ts"), zone("Asia/Tokyo", "ts"), false),
        (join("="), join("IS NOT DISTINCT FROM"), true),
        (changes("a", 1), changes("b", 1), true),
        (changes("a", 2), changes("a", 3), true),
        (changes("a", 3), changes("a", 2), true),
        (changes("a", 2), changes("a", 2), false),
    ] {
        let mut workspace = Workspace::new(&[""]);
        workspace.run(&before).unwrap();
        let refusal = workspace.run(&after).err().map(|error| error.kind());
        assert_eq!(refusal, is_refused.then_some(ErrorKind::IncompatibleState), "{after}");
    }
}

/// Stops the first script, and finishes with the second. It returns the table, or the refusal.
fn resumed(before: &str, after: &str) -> Result<Vec<Row>, String> {
    let random = &mut Rng::with_seed(7);
    let mut workspace = Workspace::new(&files(random));
    workspace.run(&format!("{}{}{before}", settings(random, false), stop(random))).unwrap();
    let written = workspace.changes().len();
    workspace.run(&format!("{}{after}", settings(random, false))).map_err(|error| error.to_string())?;
    // The last row of each key, since the earlier ones have other columns.
    let additions = workspace.changes().into_iter().skip(written).filter(|(kind, _)| kind.is_addition());
    let by_key: std::collections::BTreeMap<_, _> = additions.map(|(_, row)| (row[0].clone(), row)).collect();
    Ok(by_key.into_values().collect())
}

#[test]
fn an_aggregate_may_be_removed_and_a_type_may_grow() {
    let wide = |from: &str, to: &str| TABLE.replace(from, to);
    let (decimal, wider_decimal) = (wide("c INT", "c DECIMAL(5, 1)"), wide("c INT", "c DECIMAL(12, 1)"));
    let sum = "SELECT a, SUM(c) AS s FROM t GROUP BY a";
    let window = |aggregates: &str| {
        format!(
            "SELECT a, {aggregates} FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY a, window_start, window_end"
        )
    };
    for (before, after) in [
        (
            format!(
                "{TABLE} SELECT a, COUNT(DISTINCT b) AS n, SUM(c) AS s, LISTAGG(CAST(d AS STRING)) AS l FROM t GROUP BY a"
            ),
            format!("{TABLE}{sum}"),
        ),
        (TABLE.to_owned() + &window("MIN(d), SUM(c), COUNT(*)"), TABLE.to_owned() + &window("SUM(c)")),
        (format!("{TABLE}{sum}"), wide("c INT", "c BIGINT") + sum),
        (format!("{TABLE}{sum}"), TABLE.to_owned() + &sum.replace("(c)", "(CAST(c AS BIGINT))")),
        (TABLE.to_owned() + &window("MAX(c * 2)"), wide("c INT", "c BIGINT") + &window("MAX(c * 2)")),
        (
            decimal.clone() + &window("COUNT(DISTINCT c)"),
            wider_decimal.clone() + &window("COUNT(DISTINCT c)"),
        ),
        (wide("a INT", "a VARCHAR(3)") + sum, wide("a INT", "a STRING") + sum),
    ] {
        let mut undisturbed = Workspace::new(&files(&mut Rng::with_seed(7)));
        undisturbed.run(&after).unwrap();
        assert_eq!(resumed(&before, &after), Ok(undisturbed.table()), "{after}");
    }
    for (before, after, cause) in [
        (wider_decimal + sum, decimal + sum, "the same with a narrower type"),
        (format!("{TABLE}{sum}"), wide("a INT", "a BIGINT") + sum, "its types"),
        (
            format!("{TABLE}{sum}"),
            TABLE.to_owned() + &sum.replace("a, SUM", "a, MAX(d), SUM"),
            "it lacks the aggregate MAX(t.d)",
        ),
    ] {
        let refusal = resumed(&before, &after).unwrap_err();
        assert!(refusal.contains(cause) && refusal.contains("--rebuild"), "{refusal}");
    }
}

#[test]
fn an_aggregate_that_was_removed_does_not_come_back_with_a_gap() {
    let query = |aggregates: &str| format!("{TABLE} SELECT a, {aggregates} FROM t GROUP BY a");
    let mut workspace = Workspace::new(&["1,2,3,4,5\n"]);
    for aggregates in ["SUM(b) AS b, SUM(c) AS c", "SUM(c) AS c", "SUM(c) AS c"] {
        workspace.run(&query(aggregates)).unwrap();
    }
    let refusal = workspace.run(&query("SUM(b) AS b, SUM(c) AS c")).unwrap_err().to_string();
    assert!(refusal.contains("it lacks the aggregate SUM(t.b)"), "{refusal}");
}
