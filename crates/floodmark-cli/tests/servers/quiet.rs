//! With no option set, an empty partition or a quiet table holds up only what needs event time.

use std::collections::BTreeMap;

use rdkafka::Message;

use crate::broker::{Topic, text};
use crate::support::{Project, Running, assert_contains, eventually, json_lines};

/// A table of the numbers that [`Topic::send_numbers`] sends, which are also their times in seconds.
fn table(name: &str, topic: &Topic) -> String {
    format!(
        "CREATE TABLE {name} (n BIGINT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts)
         WITH ({}, 'format' = 'json', 'scan.startup.mode' = 'earliest-offset');",
        topic.options("kafka")
    )
}

/// Waits until the changes that the jobs have printed add up to these rows.
#[track_caller]
fn await_table(before: &str, job: &Running, expected: &[&str]) {
    let table = || {
        let (text, mut counts) = (before.to_owned() + &job.stdout.text(), BTreeMap::<_, i64>::new());
        for change in json_lines(&text[..text.rfind('\n').map_or(0, |end| end + 1)]) {
            let values = change["row"].as_object().unwrap().values().map(ToString::to_string);
            let step = if change["op"].as_str().unwrap().starts_with('+') { 1 } else { -1 };
            *counts.entry(values.collect::<Vec<_>>().join(" ")).or_default() += step;
        }
        counts.into_iter().filter(|(_, count)| *count != 0).map(|(row, _)| row).collect::<Vec<_>>()
    };
    eventually(|| (table() == expected).then_some(()));
    assert_eq!(table(), expected, "{}", job.stderr.text());
}

#[test]
fn a_join_and_a_running_total_show_their_results_and_correct_them_after_a_restore() {
    let (orders, buyers) = (Topic::new("orders", 3), Topic::new("buyers", 2));
    buyers.send_numbers(0, [1, 2]);
    orders.send_numbers(0, [100, 101, 102, 103]);
    let project = Project::new(&format!(
        "{}{} SELECT b.n AS a, SUM(o.n) AS b, LAST_VALUE(o.n) AS c FROM orders o JOIN buyers b ON o.n % 2 + 1 = b.n
         GROUP BY b.n",
        table("orders", &orders),
        table("buyers", &buyers)
    ));
    assert_contains(&project.run("check job.sql").stdout, &["No quiet partition holds up: GROUP BY, Join"]);
    let job = project.start("run job.sql --output jsonl --workers 2 --checkpoints state");
    await_table("", &job, &["1 202 102", "2 204 103"]);
    let before = job.stop_with("TERM").exits(0).stdout;

    // The first two come before the others in the time contract, so they are in the sums but are not last.
    orders.send_numbers(1, [10, 201, 203]);
    let job = project.start("run job.sql --output jsonl --workers 3 --checkpoints state");
    await_table(&before, &job, &["1 212 102", "2 608 203"]);
}

#[test]
fn the_pairs_of_an_interval_join_that_are_on_time_come_at_once() {
    let (orders, payments) = (Topic::new("orders", 2), Topic::new("payments", 2));
    orders.send_numbers(0, [10, 20, 9]);
    payments.send_numbers(0, [11, 12, 24]);
    let project = Project::new(&format!(
        "{}{} SELECT o.n AS a, p.n AS b FROM orders o JOIN payments p
         ON o.n % 2 = p.n % 2 AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND",
        table("orders", &orders),
        table("payments", &payments)
    ));
    let waits = "Interval join waits for the slowest partition of `orders` and `payments`, but only with rows that are late";
    assert_contains(&project.run("check job.sql").stdout, &[waits]);
    await_table("", &project.start("run job.sql --output jsonl --workers 2"), &["10 12", "20 24"]);
}

#[test]
fn a_window_that_waits_does_not_stop_the_reading_for_a_total_beside_it() {
    let clicks = Topic::new("clicks", 2);
    clicks.send_numbers(0, 1..=3000);
    let project = Project::new(&format!(
        "SET 'floodmark.read-ahead' = '1 kb'; SET 'floodmark.batch-size' = '1 kb'; {}
         SELECT COUNT(*) AS n FROM clicks UNION ALL
         SELECT LAST_VALUE(n) FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end",
        table("clicks", &clicks)
    ));
    await_table("", &project.start("run job.sql --output jsonl --workers 2"), &["3000"]);
}

#[test]
fn a_limit_prints_its_rows_and_lets_the_next_statement_run() {
    let clicks = Topic::new("clicks", 3);
    clicks.send_numbers(1, 1..=10);
    let script = format!(
        "{} SELECT n FROM clicks LIMIT 3; SELECT -n AS n FROM clicks LIMIT 1",
        table("clicks", &clicks)
    );
    let project = Project::new(&script);
    assert_contains(
        &project.run("check job.sql").stderr,
        &["LIMIT takes the rows of input without an end as they come"],
    );
    let printed = json_lines(&project.run("run job.sql --output jsonl").exits(0).stdout);
    assert_eq!(
        printed.iter().map(|change| change["row"]["n"].as_i64().unwrap()).collect::<Vec<_>>(),
        [1, 2, 3, -1]
    );
}

#[test]
fn a_row_that_fails_in_a_job_without_an_end_is_reported_while_it_stands() {
    let numbers = Topic::new("numbers", 2);
    numbers.send_numbers(0, [1, 2]);
    let project =
        Project::new(&format!("{} SELECT 12 / (COUNT(*) - 2) AS n FROM numbers", table("numbers", &numbers)));
    let job = project.start("run job.sql --output jsonl");
    assert_contains(&job.stderr.wait_for("the results lack 1 failing row"), &["division by zero"]);
    numbers.send_numbers(0, [3, 4]);
    job.stderr.wait_for("the rows that failed have been retracted");
    await_table("", &job, &["6"]);
}

#[test]
fn a_limit_of_distinct_values_ends_once_it_has_them() {
    let orders = Topic::new("orders", 2);
    orders.send_numbers(0, [3, 3, 4, 5]);
    let project =
        Project::new(&format!("{} SELECT DISTINCT n FROM orders LIMIT 2", table("orders", &orders)));
    let changes = json_lines(&project.run("run job.sql --output jsonl").exits(0).stdout);
    let additions = changes.iter().filter(|change| change["op"].as_str().unwrap().starts_with('+')).count();
    assert_eq!(2 * additions - changes.len(), 2);
}

/// The last value of each key of an upsert topic.
fn upserted(topic: &Topic) -> Vec<String> {
    let messages = topic.messages();
    let last: BTreeMap<_, _> = messages.iter().map(|message| (message.key(), message.payload())).collect();
    last.into_values().flatten().map(|value| text(Some(value))).collect()
}

#[test]
fn a_crash_leaves_no_upsert_that_the_next_run_does_not_make() {
    // The next run reads both records at once, so for it, neither 5 nor its key ever exists.
    for (query, expected) in [
        ("SELECT SUM(n), COUNT(*) FROM orders", r#"{"k":1,"v":3}"#),
        ("SELECT n * 0, SUM(n) FROM orders GROUP BY n * 0", r#"{"k":0,"v":1}"#),
    ] {
        let (orders, totals) = (Topic::new("orders", 1), Topic::new("totals", 1));
        let project = Project::new(&format!(
            "SET 'execution.checkpointing.interval' = '1 h'; {}
             CREATE TABLE totals (k BIGINT, v BIGINT, PRIMARY KEY (k) NOT ENFORCED)
             WITH ({}, 'key.format' = 'json', 'value.format' = 'json'); INSERT INTO totals {query}",
            table("orders", &orders),
            totals.options("upsert-kafka")
        ));
        let start = || project.start("run job.sql --checkpoints state");
        orders.send_numbers(0, [1]);
        let job = start();
        totals.await_messages(1);
        job.stop_with("TERM").exits(0);

        let job = start();
        orders.send_numbers(0, [4]);
        assert!(eventually(|| upserted(&totals).iter().any(|row| row.contains('5')).then_some(())).is_some());
        job.stop_with("KILL");
        orders.send_numbers(0, [-4]);
        let _job = start();
        eventually(|| (upserted(&totals) == [expected]).then_some(()));
        assert_eq!(upserted(&totals), [expected], "{query}");
    }
}
