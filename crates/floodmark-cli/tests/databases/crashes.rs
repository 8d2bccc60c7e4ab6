//! Changes through a join and a `GROUP BY` into a table, under constant writes, kills and restarts of the server.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;

use crate::killing::{checkpointed, kills, newest_entry};
use crate::server::{Database, Kind};
use crate::support::{Project, Running, assert_contains, eventually, repository};

crate::on_both_servers!(the_result_ends_as_the_databases_own_answer);

const ORDERS: u32 = 20_000;
const QUERY: &str =
    "SELECT region, COUNT(*), SUM(amount) FROM orders JOIN customers c ON customer = c.id GROUP BY region";

/// Some transactions. Orders have keys of text, whose order only the server knows.
fn writes(random: &mut Rng) -> String {
    let mut sql = String::new();
    for _ in 0..30 {
        let (order, other, customer) = (random.u32(1..=ORDERS), random.u64(..), random.u8(1..=60));
        let statement = match random.u8(..7) {
            0 => format!("INSERT INTO orders VALUES ('{}{other}', {customer}, 1)", random.alphabetic()),
            1 => format!("DELETE FROM orders WHERE id = 'o{order}'"),
            2 => format!("UPDATE orders SET id = '{}{other}' WHERE id = 'o{order}'", random.alphabetic()),
            3 => format!("UPDATE customers SET region = {} WHERE id = {customer}", random.u16(..500)),
            4 => format!("BEGIN; UPDATE orders SET amount = 0 WHERE id = 'o{order}'; ROLLBACK"),
            _ => format!(
                "UPDATE orders SET amount = amount + 1, customer = {customer} WHERE id BETWEEN 'o{order}' AND 'o{order}5'"
            ),
        };
        writeln!(sql, "{statement};").unwrap();
    }
    sql
}

/// Sets a flag at the end of its scope, also in a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn the_result_ends_as_the_databases_own_answer(kind: Kind) {
    let (mut server, mut random) = (kind.start_own(), Rng::with_seed(7));
    let setup = format!(
        "CREATE TABLE customers (id INT PRIMARY KEY, region INT);
         CREATE TABLE orders (id VARCHAR(40) {} PRIMARY KEY, customer INT, amount INT);
         CREATE TABLE totals (region INT PRIMARY KEY, orders BIGINT, amount BIGINT);
         INSERT INTO customers SELECT n, n % 7 FROM {};
         INSERT INTO orders SELECT CONCAT('o', n), n % 60, n % 100 FROM {};",
        kind.pick("COLLATE \"und-x-icu\"", ""),
        Database::numbers(kind, 50),
        Database::numbers(kind, ORDERS)
    );
    let database = Database::at(kind, kind.port() + 2, &setup).capturing(&["customers", "orders"]);
    let project = Project::new(&format!(
        "CREATE TABLE customers (id INT, region INT, PRIMARY KEY (id) NOT ENFORCED) WITH ({});
         CREATE TABLE orders (id STRING, customer INT, amount BIGINT, PRIMARY KEY (id) NOT ENFORCED) WITH ({});
         CREATE TABLE totals (region INT, orders BIGINT, amount BIGINT, PRIMARY KEY (region) NOT ENFORCED) WITH ({});
         INSERT INTO totals {QUERY};",
        database.cdc("customers"),
        database.cdc("orders"),
        database.jdbc("totals")
    ));
    let has_ended = AtomicBool::new(false);
    let mut job = std::thread::scope(|scope| {
        let _ending = Ending(&has_ended);
        scope.spawn(|| {
            let mut random = Rng::with_seed(8);
            while !has_ended.load(Relaxed) {
                let _ = database.try_sql(&writes(&mut random));
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let mut round = 0;
        loop {
            // The first runs stop early, so that the snapshot is in several parts.
            let limit = if round < 3 { "--set floodmark.stop-after-records=3000" } else { "" };
            let target = newest_entry(&project) + random.u64(2..40);
            let mut job = project.start(&format!("{} {limit}", checkpointed(random.usize(1..=3))));
            eventually(|| (newest_entry(&project) >= target || job.has_exited()).then_some(())).unwrap();
            round += 1;
            if round % 10 == 5 {
                // PostgreSQL's SIGQUIT is a crash that takes its other processes along.
                let signal =
                    if round % 20 == 5 { kind.pick("QUIT", "KILL") } else { kind.pick("INT", "TERM") };
                server.signal(signal);
                eventually(|| server.has_exited().then_some(())).unwrap();
                job.stderr.wait_for("trying again");
                server = kind.start_own();
                database.wait_until_ready();
                std::thread::sleep(Duration::from_millis(random.u64(..2000)));
            }
            if round > kills() {
                return job;
            }
            let finished = job.stop_with("KILL");
            assert!(finished.code.is_none_or(|code| code == 0), "{}", finished.stderr);
        }
    });
    database.await_rows(&mut job, "SELECT * FROM totals", &database.sql(QUERY));
    job.stop_with("TERM").exits(0);

    database.sql(&kind.pick(
        format!("SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots; SELECT pg_drop_replication_slot('{}')", database.slot("orders")),
        "RESET BINARY LOGS AND GTIDS TO 900".to_owned(),
    ));
    assert_contains(&project.run(&checkpointed(1)).exits(1).stderr, &["are lost", "afresh"]);
    server.stop_with(kind.pick("QUIT", "KILL"));
}

#[test]
fn the_example_runs() {
    let mut example = std::process::Command::new(repository().join("examples/database/run"));
    example
        .env("FLOODMARK", env!("CARGO_BIN_EXE_floodmark"))
        .env("PGPORT", (Kind::Postgres.port() + 4).to_string());
    assert_contains(&Running::start(&mut example).finish().exits(0).stdout, &["west     |      1 |   2.50"]);
}
