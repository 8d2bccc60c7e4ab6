//! `advise` foretells exactly what a run loses.

use serde_json::Value;

use crate::jobs::{FROM_FILES, FROM_STDIN, TEN_O_CLOCK_MS, event, events, table, windowed};
use crate::support::{Project, Running, assert_contains, floodmark, repository};

const RECORDS: u64 = 600;
const NO_DELAY: &str = "WATERMARK FOR ts AS ts";

fn advice(project: &Project, flags: &str) -> Value {
    let run = project.run(&format!("advise job.sql --output json {flags}")).exits(0);
    serde_json::from_str::<Value>(&run.stdout).unwrap()["tables"]["events"].take()
}

/// The records that a run with this WATERMARK clause loses from any window.
fn lost(project: &Project, watermark: &str) -> u64 {
    std::fs::write(project.path().join("delayed.sql"), project.read("job.sql").replace(NO_DELAY, watermark))
        .unwrap();
    project.run("run delayed.sql --summary s.json").exits(0);
    let totals = &project.json("s.json")["tables"]["events"];
    totals["late"].as_u64().unwrap() + totals["partly_late"].as_u64().unwrap()
}

fn delayed_by(ms: i64) -> String {
    format!("{NO_DELAY} - INTERVAL '{}.{:03}' SECOND(6)", ms / 1000, ms % 1000)
}

/// Three partitions with up to 40 s of disorder, and one record from a clock that is a day ahead.
fn disordered(script: &str, seed: u64) -> Project {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..3).fold(Project::new(script), |project, partition| {
        let record = |index: i64| {
            let lag_ms = if (partition, index) == (1, 150) { -86_400_000 } else { random.i64(0..200).pow(2) };
            event(["a", "b", "c"][random.usize(..3)], TEN_O_CLOCK_MS + index * 700 - lag_ms)
        };
        project.with(&format!("in/{partition}"), (0..RECORDS as i64 / 3).map(record).collect::<String>())
    })
}

fn counting(settings: &str, windows: &str) -> String {
    let events = table("events", &format!("{FROM_FILES}, 'watermark.max-jump' = '1 h'"));
    format!(
        "{settings} {events} CREATE VIEW wanted AS SELECT UPPER(k) AS k, ts FROM events WHERE k <> 'c';
         SELECT k, COUNT(*) FROM TABLE({windows}) GROUP BY window_start, window_end, k;"
    )
}

#[test]
fn the_advised_delay_is_the_shortest_that_keeps_the_share() {
    let kathmandu = "SET 'table.local-time-zone' = 'Asia/Kathmandu';";
    let lenient =
        "SET 'table.exec.emit.allow-lateness' = '3 s'; SET 'table.exec.emit.late-fire.enabled' = 'true';
                   SET 'table.exec.emit.late-fire.delay' = '0 s';";
    let scripts = [
        counting("", "TUMBLE(TABLE wanted, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '3' SECOND)"),
        counting(kathmandu, "TUMBLE(TABLE wanted, DESCRIPTOR(ts), INTERVAL '7' SECOND)"),
        counting(lenient, "TUMBLE(TABLE wanted, DESCRIPTOR(ts), INTERVAL '10' SECOND)"),
        counting("", "HOP(TABLE wanted, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '12' SECOND)"),
        counting("", "CUMULATE(TABLE wanted, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND)"),
    ];
    for (seed, script) in (0..).zip(&scripts) {
        let project = disordered(script, seed);
        let advice = advice(&project, "--keep 95");
        let (delay_ms, allowed) = (advice["delay_ms"].as_i64().unwrap(), RECORDS / 20);
        assert_eq!((&advice["read"], &advice["exact"]), (&RECORDS.into(), &true.into()));
        assert_eq!(lost(&project, &delayed_by(delay_ms)), advice["lost"], "{script}");
        assert!(
            advice["lost"].as_u64().unwrap() <= allowed
                && lost(&project, &delayed_by(delay_ms - 1)) > allowed
        );
        assert_eq!(lost(&project, NO_DELAY), advice["current"]["lost"], "{script}");
        assert_eq!(
            lost(&project, advice["watermark"].as_str().unwrap()),
            advice["rounded"]["lost"],
            "{script}"
        );
    }
}

#[test]
fn for_other_operators_the_advice_is_a_safe_bound() {
    let over = "SELECT COUNT(*) OVER (PARTITION BY k ORDER BY ts) FROM events;";
    let session = counting("", "SESSION(TABLE wanted PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' SECOND)");
    for script in [session, table("events", FROM_FILES) + over] {
        let project = disordered(&script, 9);
        let advice = advice(&project, "--keep 90");
        assert_eq!(advice["exact"], false);
        assert!(lost(&project, NO_DELAY) > RECORDS / 10);
        assert!(lost(&project, &delayed_by(advice["delay_ms"].as_i64().unwrap())) <= RECORDS / 10);
    }
}

#[test]
fn the_flights_need_three_hours_to_keep_99_percent() {
    let run = Running::start(&mut floodmark(&repository(), "advise examples/flights.sql --keep 99"))
        .finish()
        .exits(0);
    let words = run.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(
        &words,
        &["0 ms 77.6% 1,353", "1 h 93.0% 419", "4 h 99.45% 33", "10,800,002 ms", "3 h 1 min"],
    );
    assert!(words.ends_with("WATERMARK FOR scheduled AS scheduled - INTERVAL '181' MINUTE(3)"), "{words}");
}

#[test]
fn disorder_skew_and_outliers_are_told_per_partition() {
    let project = Project::new(&windowed(FROM_FILES))
        .with("in/<b>", events([1, 2, 3, 4, 7200, 5, 6, 7]))
        .with("in/calm", events([1, 2, 3]))
        .with("in/empty", "");
    let advice = advice(&project, "--html advice.html");
    let column = |name: &str| {
        advice["partitions"].as_array().unwrap().iter().map(|p| p[name].as_i64()).collect::<Vec<_>>()
    };
    assert_eq!(column("out_of_order"), [Some(3), Some(0), Some(0)]);
    assert_eq!(column("skew_ms"), [Some(0), Some(7_197_000), None]);
    let html = project.read("advice.html");
    assert_contains(
        &html,
        &[
            &format!("in/&lt;b&gt;, offset {}", events([1, 2, 3, 4]).len()),
            "leaves 3 records behind",
            "the jump of one record",
            "<svg",
            "WATERMARK FOR ts",
        ],
    );
    assert!(!html.contains("in/<b>") && !html.contains("http"));
}

#[test]
fn advice_on_an_endless_table_ends_and_writes_to_no_sink() {
    let script = table("events", &format!("{FROM_FILES}, 'source.monitor-interval' = '1 s'"))
        + "CREATE TABLE copy (k STRING) WITH ('connector' = 'print'); INSERT INTO copy SELECT k FROM events;";
    assert_eq!(advice(&Project::new(&script).with("in/a", events([2, 1])), "")["out_of_order"], 1);

    let project = Project::new(&windowed(FROM_STDIN));
    project.start("advise job.sql --for 100ms").stdout.wait_for("events: 0 records");
    let job = project.start("advise job.sql");
    job.stderr.wait_for("press Ctrl-C");
    assert_contains(&job.stop_with("INT").exits(0).stdout, &["events: 0 records"]);
}

#[test]
fn queries_that_could_not_run_in_turn_still_get_advice() {
    let script = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '1 s');
        SELECT * FROM t; SELECT ts FROM t;";
    let project = Project::new(script).with("in/a", "2024-03-01 10:00:00\n");
    project.run("check job.sql").exits(2);
    project.run("advise job.sql").exits(0);
}
