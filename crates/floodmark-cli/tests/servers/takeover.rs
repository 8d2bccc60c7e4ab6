//! A new version of a job that cannot work, and a job that goes back to an earlier checkpoint.

use crate::broker::{self, Topic};
use crate::source::EARLIEST;
use crate::support::{Project, assert_contains, copy_folder};

const RUN: &str = "run job.sql --checkpoints state --set execution.checkpointing.interval=50ms";

fn copying(source: &str, sink: &str) -> String {
    format!(
        "CREATE TABLE s (n INT) WITH ({source}, {EARLIEST}, 'format' = 'json');
         CREATE TABLE t (n INT) WITH ({sink}, 'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once',
            'sink.transactional-id-prefix' = 'p');
         INSERT INTO t SELECT n FROM s;"
    )
}

#[test]
fn a_version_that_cannot_work_leaves_the_running_one_alone() {
    let (from, to) = (Topic::new("from", 1), Topic::new("to", 1));
    from.send_numbers(0, [1]);
    let (source, sink) = (from.options("kafka"), to.options("kafka"));
    let mut project = Project::new(&copying(&source, &sink));
    let healthy = project.start(RUN);
    to.await_messages(1);

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let unreachable = |options: &str| {
        options.replace(&broker::servers(), &closed) + ", 'properties.default.api.timeout.ms' = '1'"
    };
    let as_guest = |options: &str| {
        options.replace(&broker::servers(), &format!("127.0.0.1:{}", broker::port() + 3))
            + ", 'properties.security.protocol' = 'SASL_PLAINTEXT', 'properties.sasl.jaas.config' =
               'PlainLoginModule required username=guest password=guest-secret;'"
    };
    let mistyped = |options: &str| {
        options.replace("'topic' = '", "'topic' = 'x") + ", 'properties.allow.auto.create.topics' = 'false'"
    };
    type Spoil<'a> = &'a dyn Fn(&str) -> String;
    let faults: [(Spoil<'_>, _); 3] =
        [(&unreachable, "cannot reach Kafka"), (&as_guest, "no rights"), (&mistyped, "does not exist")];
    let mut runs = Vec::new();
    for (spoil, complaint) in faults {
        for script in [copying(&spoil(&source), &sink), copying(&source, &spoil(&sink))] {
            let name = format!("wrong{}.sql", runs.len());
            project = project.with(&name, script);
            runs.push((project.start(&RUN.replace("job.sql", &name)), complaint));
        }
    }
    for (run, complaint) in runs {
        assert_contains(&run.finish().exits(1).stderr, &[complaint]);
    }

    from.send_numbers(0, [2]);
    assert_eq!(to.await_messages(2).values(), ["1", "2"]);
    healthy.stop_with("TERM").exits(0);
}

#[test]
fn a_rollback_says_what_will_repeat_on_each_try() {
    let (from, to) = (Topic::new("from", 1), Topic::new("to", 1));
    let project = Project::new(&copying(&from.options("kafka"), &to.options("kafka")));
    let (state, savepoint) = (project.path().join("state"), project.path().join("savepoint"));
    let run_until = |messages| {
        let run = project.start(RUN);
        to.await_messages(messages);
        run.stop_with("TERM").exits(0).stderr
    };
    from.send_numbers(0, [1]);
    run_until(1);
    copy_folder(&state, &savepoint);
    // The first try follows a run with a higher number than its own, and the second one with the same.
    for n in [2, 3] {
        from.send_numbers(0, [n]);
        assert!(!run_until(n as usize).contains("repeat"));
    }
    for messages in [5, 7] {
        copy_folder(&savepoint, &state);
        assert_contains(&run_until(messages), &["goes back to checkpoint", &to.name, "will repeat"]);
    }
    from.send_numbers(0, [4]);
    assert!(!run_until(8).contains("repeat"));
    assert_eq!(to.values(), ["1", "2", "2", "2", "3", "3", "3", "4"]);
}

#[test]
fn two_sinks_cannot_share_a_transactional_id() {
    let to = Topic::new("shared", 1);
    let table = |name| {
        format!(
            "CREATE TABLE {name} (n INT) WITH ({}, 'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once',
                'sink.transactional-id-prefix' = 'p');",
            to.options("kafka")
        )
    };
    let inserts = "EXECUTE STATEMENT SET BEGIN INSERT INTO a VALUES (1); INSERT INTO b VALUES (2); END;";
    let project = Project::new(&(table("a") + &table("b") + inserts));
    assert_contains(&project.run(RUN).exits(2).stderr, &["is in use already"]);
    assert!(to.values().is_empty());
}

#[test]
fn a_standby_that_takes_over_during_an_outage_keeps_trying() {
    let (from, to) = (Topic::new("from", 1), Topic::new("to", 1));
    from.send_numbers(0, [1]);
    let (source, sink) = (from.options("kafka"), to.options("kafka"));
    let project = Project::new(&copying(&source, &sink));
    let first = project.start(RUN);
    to.await_messages(1);

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let source = source.replace(&broker::servers(), &closed) + ", 'properties.default.api.timeout.ms' = '1'";
    let project = project.with("job.sql", copying(&source, &sink));
    let standby = project.start(&format!("{RUN} --standby"));
    standby.stderr.wait_for("watching the job");
    drop(first);
    assert_contains(
        &standby.stderr.wait_for("starts again from its last checkpoint"),
        &["cannot reach Kafka"],
    );
}
