//! What someone on call relies on: logs, health, counters and diagnoses.

use std::collections::BTreeMap;
use std::process::Stdio;

use crate::cluster::Nodes;
use crate::http::get;
use crate::jobs::{FROM_FILES, FROM_STDIN, Feed, IMPATIENT, count_windows, events, table, windowed};
use crate::support::{Captured, Project, Running, assert_contains, eventually, floodmark, json_lines};

const WATCHED: &str = "'connector' = 'filesystem', 'path' = 'in', 'source.monitor-interval' = '50 ms'";

/// The response, once it has `wanted` in it.
#[track_caller]
fn await_response(address: &str, path: &str, wanted: &str) -> String {
    let found = eventually(|| Some(get(address, address, path)).filter(|text| text.contains(wanted)));
    found.unwrap_or_else(|| panic!("{wanted} is missing from {}", get(address, address, path)))
}

#[test]
fn each_line_has_a_time_and_a_level_and_tells_the_story() {
    let project = Project::new(&windowed(WATCHED)).with("in/a", events([1]));
    let run = format!("run job.sql --checkpoints state {IMPATIENT}");
    let first = project.start(&run);
    first.stderr.wait_for("nothing is coming out");
    let log = first.stop_with("TERM").exits(0).stderr;
    assert!(
        log.lines()
            .all(|line| line[10..].starts_with('T') && ["Z INFO ", "Z WARN "].contains(&&line[23..30])),
        "{log}"
    );
    assert_contains(
        &log,
        &[env!("CARGO_PKG_VERSION"), "events found 1 partition: in/a", "a signal tells the job to stop"],
    );

    let second = project.start(&format!("{run} --log-format json"));
    second.stderr.wait_for("nothing is coming out");
    let project = project.with("in/b", events([12]));
    second.stderr.wait_for("is over");
    let _project = project.with("in/c", "{oops\n");
    let log = json_lines(&second.finish().exits(1).stderr);
    assert!(
        log.iter().all(|line| line["timestamp"].is_string())
            && log.iter().any(|line| line["checkpoint"].is_u64())
    );
    assert_eq!(log.last().unwrap()["level"], "ERROR");
}

#[test]
fn two_stalls_are_both_named_and_no_remedy_is_one_in_use() {
    let mut feed = Feed::new();
    let idle = ", 'scan.watermark.idle-timeout' = '1 h', 'watermark.follow-clock-after' = '2 h'";
    let insert =
        |name| format!("CREATE TABLE to_{name} WITH ('connector' = 'blackhole') AS {}", count_windows(name));
    let tables = table("typed", &format!("{FROM_STDIN}{idle}"))
        + &table("kept", FROM_FILES)
        + &table("fed", &(feed.options() + idle));
    let merged = "CREATE VIEW merged AS SELECT * FROM typed UNION ALL SELECT * FROM kept;";
    let project =
        Project::new(&(tables + merged + &insert("merged") + &insert("fed"))).with("in/a", events([2, 30]));
    let mut job = project.start(&format!("run job.sql {IMPATIENT}"));
    job.type_in(&events([1]));
    feed.send(&events([1]));
    job.stderr.wait_for("for its idle timeout of 1 h");
    let log = job.stderr.wait_for("follows the clock once all partitions have been so for 2 h");
    assert_contains(&log, &["of table typed holds it", "of table fed holds it"]);
    assert!(!log.contains("set the table option"), "{log}");
}

#[test]
fn no_stall_needs_a_watermark_that_has_come() {
    let queries = [
        "SELECT COUNT(*) OVER (ORDER BY ts) FROM t",
        "SELECT * FROM t ORDER BY ts",
        "SELECT k FROM t GROUP BY k, SESSION(ts, INTERVAL '5' SECOND)",
        "SELECT a.k FROM t a LEFT JOIN t b ON a.k <> b.k AND b.ts BETWEEN a.ts - INTERVAL '2' SECOND AND a.ts + INTERVAL '5' SECOND AND a.ms = b.ms",
        "SELECT COUNT(*) FROM (SELECT a.ts FROM t a JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '20' SECOND) GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)",
        "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES a.ms AS m PATTERN (a b) WITHIN INTERVAL '5' SECOND DEFINE b AS b.k = 'z')",
    ];
    let mut jobs = queries.map(|query| {
        let project =
            Project::new(&(table("t", FROM_STDIN).replace("AS ts)", "AS ts - INTERVAL '1' SECOND)") + query));
        (project.start(&format!("run job.sql {IMPATIENT}")), project)
    });
    jobs.iter_mut().for_each(|(job, _)| job.type_in(&events([1, 4, 4, 12, 13])));
    for (job, _) in jobs {
        let log = job.stderr.wait_for("has stood at");
        let time_after = |words| {
            log.split_once(words)
                .map(|(_, rest)| rest[..23].trim_end_matches(|c: char| !c.is_ascii_digit()).to_owned())
        };
        assert!(
            time_after("to reach ").is_none_or(|needed| Some(needed) > time_after("has stood at ")),
            "{log}"
        );
    }
}

#[test]
fn a_frozen_worker_is_unhealthy_but_is_not_killed_at_once() {
    let project = Project::new("CREATE TABLE t (s STRING) WITH ('connector' = 'datagen'); SELECT * FROM t;");
    let mut command = floodmark(
        project.path(),
        "run job.sql --output jsonl --ui 0 --checkpoints state --set floodmark.explain-after=2s --set execution.checkpointing.interval=1s",
    );
    let mut job = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let log = Captured::new(job.stderr.take().unwrap());
    let address = log.wait_for("/\n").split('/').nth(2).unwrap().to_owned();
    assert_contains(
        &await_response(&address, "/healthz", "a checkpoint has been under way"),
        &["503", "a worker has stood still"],
    );
    assert_contains(&get(&address, &address, "/metrics"), &["\nfloodmark_healthy 0\n"]);
    let manifest =
        std::fs::read_to_string(crate::support::repository().join("deploy/statefulset.yaml")).unwrap();
    assert_contains(&manifest, &["\"/healthz?live\""]);
    assert_contains(&get(&address, &address, "/healthz?live"), &["200 OK"]);
    let _rows = Captured::new(job.stdout.take().unwrap());
    await_response(&address, "/healthz", "ok: running");
    log.wait_for("and that is over");
    job.kill().unwrap();
    job.wait().unwrap();
}

fn counters(metrics: &str) -> BTreeMap<String, f64> {
    let lines = metrics.lines().filter(|line| line.starts_with("floodmark_") && line.contains("_total"));
    lines
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(series, value)| (series.to_owned(), value.parse().unwrap()))
        .collect()
}

#[test]
fn a_lost_node_is_an_outage_and_no_counter_falls_when_the_job_goes_back() {
    let (project, nodes) = (Project::new(&windowed(WATCHED)).with("in/a", events([1, 12, 2])), Nodes::new(2));
    let flags = "--checkpoints state --ui 0 --set execution.checkpointing.interval=100ms";
    let [first, second] = [0, 1].map(|node| nodes.start(&project, node, flags));
    let address = first.page_address();
    let before = counters(&await_response(&address, "/metrics", "records_late_total{table=\"events\"} 1"));
    drop(second);
    assert_contains(&await_response(&address, "/healthz", "cannot reach node 1"), &["503"]);
    assert_contains(&get(&address, &address, "/metrics"), &["\nfloodmark_unreachable_servers 1\n"]);
    let _second = nodes.start(&project, 1, flags);
    let after = counters(&await_response(&address, "/metrics", "\nfloodmark_restarts_total 1\n"));
    assert!(
        before.iter().all(|(series, value)| after.get(series).is_none_or(|later| later >= value)),
        "{before:#?} {after:#?}"
    );
    assert!(after["floodmark_records_read_total{table=\"events\"}"] >= 3.0);
}

#[test]
fn a_token_guards_all_but_the_metrics_and_the_health() {
    let project = Project::new(&windowed(FROM_STDIN));
    let job =
        Running::start(floodmark(project.path(), "run job.sql --ui 0").env("FLOODMARK_UI_TOKEN", "sesame"));
    let address = job.page_address();
    let status =
        |path: &str, header: &str| get(&address, &format!("{address}{header}"), path)[9..12].to_owned();
    let refused = ["/", "/page.js", "/state.json", "/state.json?token=sesam", "/?token="]
        .map(|path| status(path, "\r\nAuthorization: Bearer "));
    assert_eq!(refused, ["401"; 5]);
    assert_eq!(
        [
            status("/metrics", ""),
            status("/healthz", ""),
            status("/state.json", "\r\nAuthorization: Bearer sesame")
        ],
        ["200"; 3]
    );
    let admitted = get(&address, &address, "/?token=sesame");
    let cookie = admitted.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap();
    assert_eq!(status("/", &format!("\r\nCookie: other=1; {cookie}")), "200");
    assert!(!job.stop_with("TERM").stderr.contains("sesame"));
}
