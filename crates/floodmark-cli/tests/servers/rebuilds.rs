//! `run --rebuild` from a topic to a topic.

use std::collections::BTreeMap;

use crate::broker::{Topic, text};
use crate::support::{Project, assert_contains, eventually};

fn script(input: &Topic, output: &Topic, modulus: i64) -> String {
    format!(
        "CREATE TABLE s (n BIGINT) WITH ({}, 'format' = 'json', 'scan.startup.mode' = 'earliest-offset');
         CREATE TABLE t (k BIGINT, total BIGINT, PRIMARY KEY (k) NOT ENFORCED)
         WITH ({}, 'key.format' = 'csv', 'value.format' = 'csv');
         INSERT INTO t SELECT MOD(n, {modulus}), SUM(n) FROM s GROUP BY MOD(n, {modulus});",
        input.options("kafka"),
        output.options("upsert-kafka")
    )
}

/// Runs a script until the topic's keys have these values.
#[track_caller]
fn run_until(project: &Project, arguments: &str, output: &Topic, expected: &[&str]) {
    let table = || {
        let messages = output.messages();
        let last: BTreeMap<_, _> = messages
            .iter()
            .map(|own| (text(rdkafka::Message::key(own)), rdkafka::Message::payload(own)))
            .collect();
        last.into_values().flatten().map(|value| text(Some(value))).collect::<Vec<_>>()
    };
    let mut job = project.start(&format!("run {arguments} --checkpoints state"));
    eventually(|| (table() == expected || job.has_exited()).then_some(()));
    let said = job.stop_with("TERM").stderr;
    assert_eq!(table(), expected, "{said}");
}

#[test]
fn keys_that_are_gone_are_deleted_and_lost_records_are_named() {
    let (input, output) = (Topic::new("rebuilt-in", 2), Topic::new("rebuilt-out", 1));
    input.send_numbers(0, 1..=4);
    input.send_numbers(1, 5..=6);
    let project = Project::new(&script(&input, &output, 3))
        .with("two.sql", script(&input, &output, 2))
        .with("one.sql", script(&input, &output, 1));
    run_until(&project, "job.sql", &output, &["0,9", "1,5", "2,7"]);
    input.send_numbers(1, [7]);
    run_until(&project, "two.sql --rebuild", &output, &["0,12", "1,16"]);

    input.remove_before(0, 2);
    let refused = project.run("run one.sql --checkpoints state --rebuild").exits(2);
    assert_contains(&refused.stderr, &["cannot give its past", "--rebuild=partial"]);
    run_until(&project, "one.sql --rebuild=partial", &output, &["0,25"]);
}

#[test]
fn a_renamed_key_column_needs_a_rebuild_that_deletes_the_old_keys() {
    let (input, output) = (Topic::new("renamed-in", 1), Topic::new("renamed-out", 1));
    input.send_numbers(0, [1, 3]);
    let old = script(&input, &output, 2).replace("'key.format' = 'csv'", "'key.format' = 'json'");
    let project = Project::new(&old).with("next.sql", old.replace("(k", "(parity"));
    run_until(&project, "job.sql", &output, &["1,4"]);
    assert_contains(
        &project.run("run next.sql --checkpoints state").exits(2).stderr,
        &["the key of the messages"],
    );
    input.send_numbers(0, [5]);
    run_until(&project, "next.sql --rebuild", &output, &["1,9"]);
}
