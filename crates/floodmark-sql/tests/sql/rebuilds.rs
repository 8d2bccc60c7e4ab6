//! A rebuild takes back exactly what a sink has been given, whatever was edited before, and repeats no final result.

use fastrand::Rng;
use floodmark_base::ErrorKind;
use floodmark_sql::Gaps;

use crate::edits::{TABLE, files, settings, stop};
use crate::harness::Workspace;

fn table_of(files: &[String], script: &str, upserts: bool) -> Vec<crate::harness::Row> {
    let mut workspace = if upserts { Workspace::new(files).upserting() } else { Workspace::new(files) };
    workspace.run(script).unwrap();
    workspace.table()
}

#[test]
fn a_table_that_several_filters_have_written_in_turn_becomes_that_of_the_last_query() {
    const QUERIES: [&str; 4] = [
        "SELECT a, SUM(c), MAX(ms) FROM t WHERE $FILTER GROUP BY a HAVING MOD(SUM(c), 3) > 0",
        "SELECT n, COUNT(*) FROM (SELECT COUNT(*) AS n FROM t WHERE $FILTER GROUP BY a, b) GROUP BY n",
        "SELECT l.ms, r.n FROM t l LEFT JOIN (SELECT a, COUNT(*) AS n FROM t WHERE $FILTER GROUP BY a) r ON l.b = r.a",
        "SELECT a, SUM(n) FROM (SELECT a, COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.01' SECOND)
           WHERE $FILTER GROUP BY a, window_start, window_end) GROUP BY a",
    ];
    for seed in 0..16 {
        let random = &mut Rng::with_seed(seed);
        let (files, is_live, upserts) = (files(random), random.bool(), random.bool());
        let mut workspace = if upserts { Workspace::new(&files).upserting() } else { Workspace::new(&files) };
        let script = |least: u8| {
            TABLE.to_owned() + &QUERIES[seed as usize % 4].replace("$FILTER", &format!("d > {least}"))
        };
        for _ in 0..2 {
            for least in 0..random.u8(1..4) {
                let stop = "SET 'floodmark.stop-after-records' = '8';";
                workspace.run(&format!("{}{stop}{}", settings(random, is_live), script(least))).unwrap();
            }
            // The rebuild itself is stopped now and then.
            for attempt in 0.. {
                workspace.rebuild = Some(Gaps::Refuse);
                let stop = if attempt < 3 {
                    stop(random)
                } else {
                    "SET 'floodmark.stop-after-records' = '999';".to_owned()
                };
                workspace.run(&format!("{}{stop}{}", settings(random, is_live), script(4))).unwrap();
                if !workspace.is_rebuilding() {
                    break;
                }
            }
        }
        workspace.run(&format!("{}{}", settings(random, is_live), script(4))).unwrap();
        assert_eq!(workspace.table(), table_of(&files, &script(4), upserts), "seed {seed}");
    }
}

#[test]
fn final_results_are_neither_repeated_nor_lost_whatever_the_watermark_was() {
    let window = |aggregates: &str, delay: &str| {
        TABLE.replace("FOR ts AS ts", &format!("FOR ts AS ts - INTERVAL '{delay}' SECOND"))
            + &format!(
                "SELECT window_end, {aggregates} FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.005' SECOND)
                 GROUP BY window_start, window_end"
            )
    };
    for seed in 0..18 {
        let random = &mut Rng::with_seed(seed);
        let (files, delays) = (files(random), ["0", "0.008", "0.02"]);
        let (before, after) = (
            window("COUNT(*)", delays[seed as usize % 3]),
            window("COUNT(*), MAX(c)", delays[seed as usize / 3 % 3]),
        );
        let mut workspace = Workspace::new(&files);
        workspace
            .run(&format!("{}SET 'floodmark.stop-after-records' = '25';{before}", settings(random, false)))
            .unwrap();
        workspace.rebuild = Some(Gaps::Refuse);
        workspace.run(&format!("{}{after}", settings(random, false))).unwrap();
        let (written, expected) = (workspace.table(), table_of(&files, &after, false));
        assert_eq!(written.len(), expected.len(), "seed {seed}");
        assert!(written.iter().zip(&expected).all(|(row, whole)| whole.starts_with(row)), "seed {seed}");
    }
}

#[test]
fn a_new_operator_over_results_that_are_under_way_needs_a_rebuild() {
    let random = &mut Rng::with_seed(1);
    let files = files(random);
    let before = format!(
        "{TABLE} CREATE VIEW v AS SELECT a, COUNT(*) AS n FROM t GROUP BY a;
         CREATE TABLE sink (a INT, n BIGINT) WITH ('connector' = 'blackhole');
         CREATE TABLE shown (n BIGINT, times BIGINT) WITH ('connector' = 'print');
         INSERT INTO sink SELECT * FROM v;"
    );
    let after = format!("{before} INSERT INTO shown SELECT n, COUNT(*) FROM v GROUP BY n");
    let mut workspace = Workspace::new(&files);
    workspace.run(&format!("{}{}{before}", settings(random, true), stop(random))).unwrap();
    let refusal = workspace.run(&format!("{}{after}", settings(random, true))).unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::IncompatibleState && refusal.to_string().contains("retractions"),
        "{refusal}"
    );
    workspace.rebuild = Some(Gaps::Refuse);
    workspace.run(&format!("{}{after}", settings(random, true))).unwrap();
    assert_eq!(workspace.table(), table_of(&files, &after, false));
}

#[test]
fn a_sum_that_has_overflowed_is_widened_by_a_rebuild() {
    let random = &mut Rng::with_seed(1);
    let files = ["1,1,2000000000,1,1\n".repeat(80)];
    let script = |value: &str| format!("{TABLE} SELECT a, SUM({value}) FROM t GROUP BY a");
    let mut workspace = Workspace::new(&files);
    workspace.run(&format!("{}{}{}", settings(random, true), stop(random), script("c"))).unwrap();
    let wide = settings(random, true) + &script("CAST(c AS BIGINT)");
    assert!(workspace.run(&wide).unwrap_err().to_string().contains("held back"));
    workspace.rebuild = Some(Gaps::Refuse);
    workspace.run(&wide).unwrap();
    assert_eq!(workspace.table(), table_of(&files, &script("CAST(c AS BIGINT)"), false));
}
