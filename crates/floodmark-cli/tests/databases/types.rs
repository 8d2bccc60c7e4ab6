//! Every common type through a scan, a snapshot, the log and the sink.

use serde_json::{Value, json};

use crate::server::{Database, Kind, PASSWORD, table_of};
use crate::support::{Project, assert_contains};

crate::on_both_servers!(each_type_is_the_same_on_every_way, a_value_that_does_not_fit_is_named);

/// The server's type, a value in its SQL, and what a job in Berlin prints.
fn cases(kind: Kind) -> Vec<(&'static str, &'static str, Value)> {
    let postgres = vec![
        ("bytea", r"'\x00ff5c'", json!("AP9c")),
        ("text", r"E'a\tb\\N\n''é😀'", json!("a\tb\\N\n'é😀")),
        ("char(3)", "'a'", json!("a  ")),
        ("numeric", "-1.5", json!(-1.5)),
        ("real", "'-Infinity'", json!("-Infinity")),
        ("timestamptz", "'2024-07-01 10:00:00.123456+00'", json!("2024-07-01 10:00:00.123456Z")),
        ("timestamp", "'1900-01-01 00:00:00.000001'", json!("1900-01-01 00:00:00.000001")),
        ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", json!("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("jsonb", r#"'{"a": [1.50]}'"#, json!(r#"{"a": [1.50]}"#)),
        ("mood", "'glad'", json!("glad")),
        ("mood[]", "'{glad}'", json!(["glad"])),
        ("positive", "5", json!(5)),
        ("text[]", r#"ARRAY['a,"b}', NULL, 'NULL', '']"#, json!(["a,\"b}", null, "NULL", ""])),
        ("int[]", "'{}'", json!([])),
        ("inet", "'10.0.0.1'", json!("10.0.0.1")),
        ("interval", "'1 day 2 hours'", json!("P1DT2H")),
        ("bit(3)", "'101'", json!("101")),
    ];
    let mysql = vec![
        ("binary(4)", "x'00ff5c'", json!("AP9cAA==")),
        ("blob", "x'ff'", json!("/w==")),
        ("text", r"'a\tb\\N\n''é😀'", json!("a\tb\\N\n'é😀")),
        ("varchar(300) CHARSET latin1", "'é€'", json!("é€")),
        ("char(100) CHARSET gbk", "'中 '", json!("中")),
        ("tinyint unsigned", "255", json!(255)),
        ("mediumint", "-8388608", json!(-8_388_608)),
        ("year", "0", json!(0)),
        ("int unsigned", "4294967295", json!(4_294_967_295_u32)),
        ("bigint unsigned", "18446744073709551615", json!(u64::MAX)),
        ("decimal(6, 2) zerofill", "0.5", json!(0.5)),
        ("decimal(50, 0)", "-7", json!("-7")),
        ("float", "1.2345678", json!(1.234_567_8)),
        ("bit(1)", "1", json!(true)),
        ("bit(10)", "513", json!("AgE=")),
        ("timestamp(6) NULL", "'2024-07-01 10:00:00.000456+00:00'", json!("2024-07-01 10:00:00.000456Z")),
        ("datetime(6)", "'1900-01-01 00:00:00.000001'", json!("1900-01-01 00:00:00.000001")),
        ("datetime", "'0000-00-00 00:00:00'", json!(null)),
        ("timestamp NULL", "0", json!(null)),
        (
            "json",
            "JSON_OBJECT('b', 1.50, 'aa', JSON_ARRAY(1e20, 'é'))",
            json!(r#"{"aa":[1e+20,"é"],"b":1.5}"#),
        ),
        ("enum('sad', 'glad')", "'glad'", json!("glad")),
        ("set('a', 'b', 'c')", "'c,a'", json!("a,c")),
    ];
    let shared = [
        ("boolean", "TRUE", json!(true)),
        ("smallint", "-32768", json!(-32768)),
        ("bigint", "-9223372036854775807", json!(-i64::MAX)),
        ("decimal(10, 3)", "-0.125", json!(-0.125)),
        ("double precision", "1e-300", json!(1e-300)),
        ("date", "'1582-10-10'", json!("1582-10-10")),
        ("time(3)", "'23:59:59.125'", json!("23:59:59.125")),
    ];
    kind.pick(postgres, mysql).into_iter().chain(shared).collect()
}

fn each_type_is_the_same_on_every_way(kind: Kind) {
    let cases = cases(kind);
    let columns: String =
        cases.iter().enumerate().map(|(index, (own, ..))| format!(", c{index} {own}")).collect();
    let values: String = cases.iter().map(|(_, value, _)| format!(", {value}")).collect();
    let lenient = kind.pick("", "SET sql_mode = '';");
    let types = kind.pick(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);",
        "",
    );
    let database = Database::new(
        kind,
        &format!(
            "{types} {lenient} CREATE TABLE every (id INT PRIMARY KEY{columns}); CREATE TABLE copy (id INT PRIMARY KEY{columns});
             INSERT INTO every VALUES (1{values}); INSERT INTO every (id) VALUES (2);"
        ),
    )
    .capturing(&["every"]);
    let project = Project::new("");
    let statement = |table: &str, connector: &str| {
        let init = format!(
            "init {}?user=floodmark&password={PASSWORD} {table} --with connector={connector}",
            database.url()
        );
        let statement = project.run(&init).exits(0).stdout;
        assert!(!statement.contains(PASSWORD), "{statement}");
        statement
            .replace("${DATABASE_PASSWORD}", PASSWORD)
            .replace("'slot.name' = '", &format!("'slot.name' = '{}", database.name))
    };
    let (changes, copy) =
        (statement("every", kind.pick("postgres-cdc", "mysql-cdc")), statement("copy", "jdbc"));
    let zone = "SET 'table.local-time-zone' = 'Europe/Berlin';";
    let project = project.with("job.sql", format!("{zone} {changes} SELECT * FROM every;"));
    let job = project.start("run job.sql --output jsonl");
    job.stdout.wait_for(r#""id":2"#);
    database.sql(&format!("{lenient} UPDATE every SET id = id + 2"));
    job.stdout.wait_for(r#""id":4"#);
    let table = table_of(&job.stop_with("TERM").exits(0).stdout);
    let check = |table: Vec<Value>, is_scan: bool| {
        let [full, empty] = [3, 4].map(|id| table.iter().find(|row| row["id"] == id).unwrap());
        for (index, (name, _, expected)) in
            cases.iter().enumerate().filter(|(_, (name, ..))| !is_scan || *name != "json")
        {
            assert_eq!(
                (&full[format!("c{index}")], &empty[format!("c{index}")]),
                (expected, &Value::Null),
                "{name}"
            );
        }
    };
    check(table, false);

    let snapshot = changes.replace("WITH (", "WITH ('scan.startup.mode' = 'snapshot',");
    let project = project.with(
        "job.sql",
        format!("{zone} {snapshot} {copy} INSERT INTO copy SELECT * FROM every; SELECT * FROM copy;"),
    );
    check(table_of(&project.run("run job.sql --output jsonl").exits(0).stdout), true);
}

fn a_value_that_does_not_fit_is_named(kind: Kind) {
    let database = Database::new(kind, "CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (3000000000)");
    let project =
        Project::new(&format!("CREATE TABLE t (n INT) WITH ({}); SELECT * FROM t;", database.jdbc("t")));
    assert_contains(&project.run("run job.sql").exits(1).stderr, &["`n`", "3000000000", "wider"]);
}
