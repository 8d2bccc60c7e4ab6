//! A job that is stopped at some point and resumed with an edit is refused, or ends as if it had always had the edit.

use fastrand::Rng;
use floodmark_base::ErrorKind;
use floodmark_runtime::Outcome;

use crate::harness::{Workspace, random_budget};

const TABLE: &str = "
    CREATE TABLE t (a INT, b INT, c INT, d INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');";

/// Each reads the view `v`. Every result depends on `$KEY`, `$VALUE`, and `$HAVING` or `$ON` where it has them.
const QUERIES: [&str; 10] = [
    "SELECT $KEY, SUM($VALUE) FROM v GROUP BY $KEY",
    "SELECT $KEY, SUM($VALUE) FROM v GROUP BY $KEY HAVING COUNT(*) $HAVING",
    "SELECT n, COUNT(*), MAX(s) FROM (SELECT COUNT(*) AS n, SUM($VALUE) AS s FROM v GROUP BY $KEY) WHERE n $HAVING GROUP BY n",
    "SELECT $KEY, window_end, MAX($VALUE), LISTAGG(CAST(ms AS STRING))
     FROM TUMBLE(TABLE v, DESCRIPTOR(ts), INTERVAL '0.04' SECOND) GROUP BY $KEY, window_start, window_end",
    "SELECT $KEY, window_end, SUM($VALUE) FROM SESSION(TABLE v PARTITION BY $KEY, DESCRIPTOR(ts), INTERVAL '0.01' SECOND)
     GROUP BY $KEY, window_start, window_end",
    "SELECT l.$KEY, r.$VALUE FROM v l JOIN v r ON $ON",
    "SELECT l.$KEY, r.$VALUE FROM v l LEFT JOIN v r ON $ON AND l.ts BETWEEN r.ts - INTERVAL '0.02' SECOND AND r.ts",
    "SELECT $KEY, ms FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY $KEY ORDER BY $VALUE) AS place FROM v) WHERE place <= 2",
    "SELECT ms, SUM($VALUE) OVER (PARTITION BY $KEY ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM v",
    "SELECT * FROM (SELECT $KEY, $VALUE, ts FROM v) MATCH_RECOGNIZE (PARTITION BY $KEY ORDER BY ts
       MEASURES x.$VALUE AS low, y.$VALUE AS high PATTERN (x y) DEFINE y AS y.$VALUE > x.$VALUE)",
];

/// Each placeholder, whether its choices mean the same, and those choices.
const CHOICES: [(&str, bool, [&str; 3]); 7] = [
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
];

fn script(query: &str, picks: [usize; CHOICES.len()]) -> String {
    let view = "CREATE VIEW v AS SELECT $OF_KEY AS $KEY, $OF_VALUE AS $VALUE, ms, ts FROM t WHERE $WHERE;";
    let picked = CHOICES.iter().zip(picks).rev();
    picked.fold(format!("{TABLE}{view}{query}"), |text, ((name, _, choices), pick)| {
        text.replace(name, choices[pick])
    })
}

fn settings(random: &mut Rng) -> String {
    let (budget, workers) = (random_budget(random), random.usize(1..4));
    format!(
        "{budget} SET 'floodmark.workers' = '{workers}'; SET 'floodmark.batch-size' = '100'; SET 'floodmark.read-ahead' = '200';"
    )
}

#[test]
fn an_edit_is_refused_if_and_only_if_it_changes_what_a_state_means() {
    let pairs = std::env::var("FLOODMARK_EDITS").map_or(120, |count| count.parse().unwrap());
    let (mut resumed, mut refused) = (0, 0);
    for seed in 0..pairs {
        let random = &mut Rng::with_seed(seed);
        let mut line = |ms: u64| {
            format!("{},{},{},{},{ms}\n", random.u8(..7), random.u8(..7), random.u8(..7), random.u8(..7))
        };
        let files = [0, 1].map(|first| (0..60).map(|index| line(first + 2 * index)).collect::<String>());
        let (query, before) = (QUERIES[seed as usize % QUERIES.len()], CHOICES.map(|_| random.usize(..3)));
        let (mut after, mut is_same) = (before, true);
        for _ in 0..random.usize(1..3) {
            let edit = random.usize(..CHOICES.len());
            after[edit] = (before[edit] + random.usize(1..3)) % 3;
        }
        for (edit, (name, means_the_same, _)) in CHOICES.iter().enumerate() {
            let is_used = name.starts_with("$OF") || query.contains(name);
            is_same &= before[edit] == after[edit] || *means_the_same || !is_used;
        }
        let (before, after) = (script(query, before), script(query, after));
        let what = format!("seed {seed}:\n{before}\n{after}");

        let mut workspace = Workspace::new(&files);
        let stop = format!("SET 'floodmark.stop-after-records' = '{}';", random.usize(5..30));
        workspace.run(&format!("{}{stop}{before}", settings(random))).expect(&what);
        match workspace.run(&format!("{}{after}", settings(random))) {
            Ok(outcome) => {
                let mut undisturbed = Workspace::new(&files);
                undisturbed.run(&after).expect(&what);
                assert!(
                    is_same && outcome == Outcome::Finished && workspace.table() == undisturbed.table(),
                    "{what}"
                );
                resumed += 1;
            }
            Err(error) => {
                assert!(!is_same && error.kind() == ErrorKind::IncompatibleState, "{what}\n{error}");
                workspace.run(&before).expect(&what);
                refused += 1;
            }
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
            "SUM(x INT) (v1) as it was\n    aggregate 1 was: SUM(t.c); is now: SUM((t.c * 2))",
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
