//! `postgres-cdc` and `mysql-cdc`.

use serde_json::json;

use crate::killing::newest_entry;
use crate::server::{Database, Kind, PASSWORD, table_of};
use crate::support::{Project, Running, assert_contains, eventually, json_lines};

crate::on_both_servers!(
    a_snapshot_is_followed_by_the_changes_of_all_matching_tables,
    columns_match_by_name_and_a_lost_one_is_an_error,
    a_truncation_is_an_error_unless_it_is_skipped,
    what_the_server_lacks_comes_with_the_statement_that_mends_it,
    a_quiet_table_does_not_stall_a_temporal_join,
    no_row_of_a_snapshot_is_late,
    an_edit_that_needs_the_past_must_start_afresh,
    the_start_up_mode_says_what_is_read,
    a_row_that_is_kept_with_its_commit_time_is_taken_back,
);

const RUN: &str =
    "run job.sql --output jsonl --checkpoints state --set execution.checkpointing.interval=50ms";

fn items(kind: Kind) -> Database {
    Database::new(
        kind,
        "CREATE TABLE items (id INT PRIMARY KEY, name TEXT); INSERT INTO items VALUES (1, 'first')",
    )
    .capturing(&["items"])
}

fn reading(options: &str) -> Project {
    Project::new(&format!(
        "CREATE TABLE t (id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED) WITH ({options}); SELECT * FROM t;"
    ))
}

/// Starts the job, and waits until a checkpoint has the snapshot.
fn started(project: &Project) -> Running {
    let job = project.start(RUN);
    job.stdout.wait_for("first");
    let seen = newest_entry(project);
    eventually(|| (newest_entry(project) > seen + 1).then_some(())).unwrap();
    job
}

fn a_snapshot_is_followed_by_the_changes_of_all_matching_tables(kind: Kind) {
    let database = items(kind);
    database
        .sql("CREATE TABLE items_2 (name TEXT, id INT PRIMARY KEY); CREATE TABLE other (id INT PRIMARY KEY)");
    let database = database.capturing(&["items_2"]);
    let project = Project::new(&format!(
        "CREATE TABLE t (id INT, name STRING, source STRING METADATA FROM 'table_name' VIRTUAL, PRIMARY KEY (id) NOT ENFORCED) WITH ({}); SELECT * FROM t;",
        database.cdc("items.*")
    ));
    let job = started(&project);
    database.sql("INSERT INTO other VALUES (1); UPDATE items SET name = 'it''s'; UPDATE items SET id = 2; DELETE FROM items; INSERT INTO items_2 VALUES (NULL, 3)");
    job.stdout.wait_for("items_2");
    let changes = json_lines(&job.stop_with("TERM").exits(0).stdout);
    let changes: Vec<_> = changes
        .iter()
        .map(|own| {
            format!("{} {} {} {}", own["op"], own["row"]["id"], own["row"]["name"], own["row"]["source"])
                .replace('"', "")
        })
        .collect();
    assert_eq!(
        changes,
        [
            "+I 1 first items",
            "-U 1 first items",
            "+U 1 it's items",
            "-D 1 it's items",
            "+I 2 it's items",
            "-D 2 it's items",
            "+I 3 null items_2"
        ]
    );

    // A table that is new at a start gets its snapshot then.
    database
        .sql("CREATE TABLE items_3 (id INT PRIMARY KEY, name TEXT); INSERT INTO items_3 VALUES (4, 'new')");
    let database = database.capturing(&["items_3"]);
    let job = project.start(RUN);
    job.stdout.wait_for("new");
    database.sql("INSERT INTO items_3 VALUES (5, 'last')");
    job.stdout.wait_for("last");
    assert_eq!(json_lines(&job.stop_with("TERM").exits(0).stdout).len(), 2);
}

fn columns_match_by_name_and_a_lost_one_is_an_error(kind: Kind) {
    let retype = kind.pick("ALTER name TYPE INT USING 0", "MODIFY name INT");
    for (change, said) in [("DROP name, ADD name TEXT", "has been dropped"), (retype, "has changed its type")]
    {
        let database = items(kind);
        let project = reading(&database.cdc("items"));
        let job = started(&project);
        database.sql(&format!(
            "ALTER TABLE items ADD extra INT {}; UPDATE items SET name = '77'",
            kind.pick("", "FIRST")
        ));
        job.stdout.wait_for(r#""name":"77""#);
        database.sql(&format!("ALTER TABLE items {change}; UPDATE items SET extra = 1"));
        assert_contains(&job.finish().exits(1).stderr, &["`name`", said]);
    }
}

fn a_truncation_is_an_error_unless_it_is_skipped(kind: Kind) {
    let database = items(kind);
    let project = reading(&database.cdc("items"));
    let job = started(&project);
    database.sql("TRUNCATE items; INSERT INTO items VALUES (2, 'after')");
    assert_contains(&job.finish().exits(1).stderr, &["TRUNCATE", "debezium.skipped.operations"]);

    let script = project.read("job.sql").replace("WITH (", "WITH ('debezium.skipped.operations' = 't', ");
    let project = project.with("job.sql", script);
    assert!(!project.start(RUN).stdout.wait_for("after").contains("first"));
}

fn what_the_server_lacks_comes_with_the_statement_that_mends_it(kind: Kind) {
    let database = Database::new(
        kind,
        "CREATE TABLE items (id INT PRIMARY KEY, name TEXT); INSERT INTO items VALUES (1, 'first')",
    );
    let user = &database.name;
    database.sql(&kind.pick(
        format!("CREATE USER {user} PASSWORD '{PASSWORD}'"),
        format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON items TO {user}"),
    ));
    let project = reading(&database.cdc("items").replace("'floodmark'", &format!("'{user}'")));
    for _ in 0..kind.pick(2, 1) {
        let said = project.run(RUN).exits(2).stderr;
        assert!(!said.contains(PASSWORD));
        for line in said.lines().filter_map(|line| line.split_once("run `")) {
            database.sql(line.1.rsplit_once('`').unwrap().0);
        }
    }
    started(&project).stop_with("TERM").exits(0);

    let refused =
        reading(&database.cdc("items").replace(PASSWORD, "mistaken-secret")).run(RUN).exits(2).stderr;
    assert!(refused.contains("floodmark") && !refused.contains("mistaken-secret"), "{refused}");
    assert_contains(
        &reading(&database.cdc("itms")).run(RUN).exits(2).stderr,
        &["no table matches", "items?"],
    );
}

fn a_quiet_table_does_not_stall_a_temporal_join(kind: Kind) {
    let database = items(kind);
    database.sql("CREATE TABLE sales (id INT PRIMARY KEY, item INT)");
    let (database, time) = (
        database.capturing(&["sales"]),
        "ts TIMESTAMP_LTZ(3) METADATA FROM 'op_ts' VIRTUAL, WATERMARK FOR ts AS ts",
    );
    let project = Project::new(&format!(
        "CREATE TABLE items (id INT, name STRING, {time}, PRIMARY KEY (id) NOT ENFORCED) WITH ({});
         CREATE TABLE sales (id INT, item INT, {time}) WITH ({});
         SELECT s.id, name FROM sales s JOIN items FOR SYSTEM_TIME AS OF s.ts i ON item = i.id;",
        database.cdc("items"),
        database.cdc("sales")
    ));
    // The sale's item is at the very end of a snapshot of several batches.
    database.sql(&format!(
        "INSERT INTO sales VALUES (1, 1); INSERT INTO items SELECT -n, 'other' FROM {}",
        Database::numbers(kind, 5000)
    ));
    let job = started(&project);
    database.sql("UPDATE items SET name = 'second' WHERE id = 1");
    database.sql("INSERT INTO sales VALUES (2, 1)");
    assert_eq!(
        table_of(&job.stdout.wait_for("second\"}}\n")),
        [json!({"id": 1, "name": "first"}), json!({"id": 2, "name": "second"})]
    );
}

fn no_row_of_a_snapshot_is_late(kind: Kind) {
    let database =
        Database::new(kind, "CREATE TABLE visits (id INT PRIMARY KEY, t INT)").capturing(&["visits"]);
    // By key, the latest comes first.
    database.sql(&format!("INSERT INTO visits SELECT n, 5000 - n FROM {}", Database::numbers(kind, 5000)));
    let project = Project::new(&format!(
        "CREATE TABLE t (id INT, t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts) WITH ({});
         SELECT MAX(t) AS latest, COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '2000' SECOND(4))
         GROUP BY window_start, window_end;",
        database.cdc("visits")
    ));
    let job = project.start(&format!("{RUN} --workers 1 --set floodmark.batch-size=2kb"));
    assert_eq!(
        table_of(&job.stdout.wait_for("3999,\"n\":2000}}\n")),
        [json!({"latest": 1999, "n": 2000}), json!({"latest": 3999, "n": 2000})]
    );
}

fn an_edit_that_needs_the_past_must_start_afresh(kind: Kind) {
    let database = items(kind);
    let script = |total: &str| {
        format!(
            "CREATE TABLE t (id INT, name STRING) WITH ({}); SELECT name, {total} FROM t GROUP BY name;",
            database.cdc("items")
        )
    };
    let project = Project::new(&script("SUM(id)"));
    started(&project).stop_with("TERM").exits(0);
    let project = project.with("job.sql", script("SUM(2 * id)"));
    for flag in ["--rebuild", "--rebuild=partial"] {
        assert_contains(&project.run(&format!("{RUN} {flag}")).exits(2).stderr, &["afresh"]);
    }
}

#[test]
fn a_key_that_may_repeat_within_a_transaction_is_refused_and_not_needed() {
    let tables = "CREATE TABLE items (id INT PRIMARY KEY DEFERRABLE, name TEXT); INSERT INTO items VALUES (1, 'first'), (2, 'second');
                  CREATE TABLE copies (id INT PRIMARY KEY, name TEXT)";
    let database = Database::new(Kind::Postgres, tables).capturing(&["items"]);
    assert_contains(
        &reading(&database.cdc("items")).run(RUN).exits(2).stderr,
        &["DEFERRABLE", "leave the PRIMARY KEY out"],
    );

    let project = Project::new(&format!(
        "CREATE TABLE t (id INT, name STRING) WITH ({});
         CREATE TABLE copies (id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED) WITH ({});
         INSERT INTO copies SELECT * FROM t;",
        database.cdc("items"),
        database.jdbc("copies")
    ));
    let (mut job, copies) = (project.start(RUN), "SELECT id, name FROM copies");
    database.await_rows(&mut job, copies, &["1,first", "2,second"]);
    database.sql("UPDATE items SET id = 3 - id");
    database.await_rows(&mut job, copies, &["1,second", "2,first"]);
}

fn a_row_that_is_kept_with_its_commit_time_is_taken_back(kind: Kind) {
    let database = items(kind);
    let script = |key: &str| {
        format!(
            "CREATE TABLE t (id INT, name STRING, ts TIMESTAMP_LTZ(3) METADATA FROM 'op_ts' VIRTUAL{key}) WITH ({});
             SELECT name, ts FROM t JOIN (VALUES 1, 2) AS wanted(n) ON id = n;",
            database.cdc("items")
        )
    };
    assert_contains(&Project::new(&script("")).run("check job.sql").exits(2).stderr, &["PRIMARY KEY"]);
    let project = Project::new(&script(", PRIMARY KEY (id) NOT ENFORCED"));
    let job = started(&project);
    database.sql("UPDATE items SET name = 'second'; DELETE FROM items; INSERT INTO items VALUES (2, 'last')");
    job.stdout.wait_for("last");
    let rows = table_of(&job.stop_with("TERM").exits(0).stdout);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["name"])), ["last"]);
}

#[test]
fn a_table_that_leaves_the_publication_is_an_error() {
    let database = items(Kind::Postgres);
    let project = reading(&database.cdc("items"));
    let job = started(&project);
    database.sql(&format!("ALTER PUBLICATION floodmark_{} DROP TABLE items", database.slot("items")));
    assert_contains(&job.finish().exits(1).stderr, &["has left the publication"]);
}

fn the_start_up_mode_says_what_is_read(kind: Kind) {
    let database = items(kind);
    let in_mode = |mode: &str| reading(&format!("{}, 'scan.startup.mode' = '{mode}'", database.cdc("items")));
    assert_eq!(table_of(&in_mode("snapshot").run(RUN).exits(0).stdout), [json!({"id": 1, "name": "first"})]);

    // Its place is taken before the first checkpoint.
    let project = in_mode("latest-offset");
    let job = project.start(RUN);
    eventually(|| (newest_entry(&project) >= 2).then_some(())).unwrap();
    job.stop_with("KILL");
    database.sql("INSERT INTO items VALUES (2, 'later')");
    assert!(!project.start(RUN).stdout.wait_for("later").contains("first"));

    database.sql("INSERT INTO items VALUES (3, 'last')");
    let read = in_mode(kind.pick("committed-offset", "earliest-offset")).start(RUN).stdout.wait_for("last");
    assert_eq!(read.contains("first"), kind == Kind::Mysql);
}

#[test]
fn an_unchanged_toast_value_is_in_the_result() {
    for (identity, mode) in [("FULL", "all"), ("DEFAULT", "upsert")] {
        let database = Database::new(
            Kind::Postgres,
            &format!(
                "CREATE TABLE items (id INT PRIMARY KEY, name TEXT, body TEXT); ALTER TABLE items ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY {identity};
                 INSERT INTO items VALUES (1, 'first', repeat('x', 50000)), (7, 'gone', '')"
            ),
        );
        let project = Project::new(&format!(
            "CREATE TABLE t (id INT, name STRING, body STRING, PRIMARY KEY (id) NOT ENFORCED) WITH ({}, 'changelog-mode' = '{mode}');
             SELECT id, CHAR_LENGTH(body) AS size, name FROM t;",
            database.cdc("items")
        ));
        let job = started(&project);
        database
            .sql("DELETE FROM items WHERE id = 7; UPDATE items SET id = 2; UPDATE items SET name = 'last'");
        job.stdout.wait_for("last");
        assert_eq!(
            table_of(&job.stop_with("TERM").exits(0).stdout),
            [json!({"id": 2, "size": 50000, "name": "last"})]
        );
    }
}

#[test]
fn the_slot_moves_while_the_table_is_quiet_and_goes_with_a_job_that_has_no_checkpoints() {
    let database = items(Kind::Postgres);
    let (project, slot) = (
        reading(&database.cdc("items")),
        format!("FROM pg_replication_slots WHERE slot_name = '{}'", database.slot("items")),
    );
    let job = project.start("run job.sql --output jsonl");
    job.stdout.wait_for("first");
    job.stop_with("TERM").exits(0);
    assert_eq!(database.sql(&format!("SELECT COUNT(*) {slot}")), ["0"]);

    let mut job = started(&project);
    project.run("savepoint state before").exits(0);
    let end = database.sql("CREATE TABLE other AS SELECT 1; SELECT pg_current_wal_lsn()").remove(0);
    database.await_rows(&mut job, &format!("SELECT confirmed_flush_lsn >= '{end}' {slot}"), &["t"]);
    job.stop_with("TERM").exits(0);
    let behind =
        project.run("run job.sql --checkpoints again --set execution.state-recovery.path=before").exits(1);
    assert_contains(&behind.stderr, &["has been moved"]);
}

#[test]
fn two_tables_cannot_share_a_slot() {
    let options = items(Kind::Postgres).cdc("items");
    let project = Project::new(&format!(
        "CREATE TABLE a (id INT) WITH ({options}); CREATE TABLE b LIKE a; SELECT * FROM a, b;"
    ));
    assert_contains(&project.run("check job.sql").exits(2).stderr, &["the same 'slot.name'"]);
    project
        .with(
            "job.sql",
            format!(
                "CREATE TABLE a (id INT, name STRING) WITH ({options}); SELECT x.id, y.name FROM a x, a y;"
            ),
        )
        .run("check job.sql")
        .exits(0);
}

#[test]
fn a_change_of_partitions_that_the_log_leaves_out_is_an_error() {
    let other = "CREATE TABLE high (id INT NOT NULL, name TEXT); ALTER TABLE high REPLICA IDENTITY FULL";
    let new = "CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20); INSERT INTO items VALUES (11, 'next')";
    let cases = [
        ("DROP TABLE low".to_owned(), "DROP or DETACH of a partition"),
        ("TRUNCATE low".to_owned(), "TRUNCATE of a partition"),
        (
            format!(
                "{other}; INSERT INTO high VALUES (11, 'x'); ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"
            ),
            "ATTACH PARTITION",
        ),
        (format!("{new}; DELETE FROM items WHERE id = 11"), "a change lacks its old row"),
        (format!("VACUUM FULL low; {new}"), "ALTER TABLE high REPLICA IDENTITY FULL"),
    ];
    let running = cases.map(|(change, said)| {
        let setup = "CREATE TABLE items (id INT PRIMARY KEY, name TEXT) PARTITION BY RANGE (id);
                     CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10); INSERT INTO items VALUES (1, 'first')";
        let database = Database::new(Kind::Postgres, setup).capturing(&["items", "low"]);
        let project = reading(&database.cdc("items"));
        let job = started(&project);
        database.sql(&change);
        (job, said, project)
    });
    for (job, said, _project) in running {
        assert_contains(&job.finish().stderr, &[said]);
    }
}

#[test]
fn changes_that_are_rolled_back_beside_a_table_without_transactions_never_show() {
    let database = items(Kind::Mysql);
    let project = reading(&database.cdc("items"));
    let job = started(&project);
    database.sql("CREATE TABLE notes (n INT) ENGINE = MyISAM");
    database.sql("BEGIN; UPDATE items SET name = 'kept'; SAVEPOINT s; INSERT INTO notes VALUES (1); ROLLBACK TO s; COMMIT");
    job.stdout.wait_for("kept");
    database.sql("BEGIN; UPDATE items SET id = 2; SAVEPOINT s; INSERT INTO notes VALUES (2); UPDATE items SET name = 'undone'; ROLLBACK TO s; COMMIT");
    database.sql("INSERT INTO items VALUES (3, 'last')");
    assert!(!job.stdout.wait_for("last").contains("undone"));
}
