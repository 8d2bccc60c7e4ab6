//! What `--ui` and a typed job's dashboard serve to programs.

use std::io::{Read, Write};
use std::net::TcpStream;

use floodmark::Dashboard;

use crate::jobs::{FROM_FILES, FROM_STDIN, IMPATIENT, count_windows, events, table, typed_windows, windowed};
use crate::support::{Project, assert_contains, eventually};

/// The whole response.
pub(crate) fn get(address: &str, host: &str, path: &str) -> String {
    let mut connection = TcpStream::connect(address).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn metrics_stay_up_after_a_bounded_job_and_keep_names_as_text() {
    let name = r#"`a"b\c`"#;
    let project =
        Project::new(&(table(name, FROM_FILES) + &count_windows(name))).with("in/a", events([1, 12, 2]));
    let job = project.start("run job.sql --ui 0");
    let address = job.page_address();
    assert!(address.starts_with("127.0.0.1:"));
    job.stderr.wait_for("The page stays up");
    let expected = [
        "# TYPE floodmark_records_read_total counter\n",
        "\nfloodmark_records_read_total{table=\"a\\\"b\\\\c\"} 3\n",
        "\nfloodmark_records_late_total{table=\"a\\\"b\\\\c\"} 1\n",
        "\nfloodmark_rows_written_total{sink=\"stdout\"} 2\n",
        "partition=\"in/a\"} 1709287212\n",
        "\nfloodmark_running 0\n",
    ];
    assert_contains(&get(&address, &address, "/metrics"), &expected);
    assert_contains(&get(&address, "localhost", "/healthz"), &["200 OK", "ok: ended"]);
    assert_contains(&get(&address, &address, "/"), &["content-security-policy: default-src 'self'"]);
    assert_contains(&get(&address, "other.test", "/state.json"), &["403 Forbidden"]);
    assert_contains(
        &project.run(&format!("run job.sql --ui {address}")).exits(1).stderr,
        &["--ui", &address],
    );
    job.stop_with("INT").exits(0);
}

#[test]
fn a_wait_shows_in_the_metrics_and_is_healthy() {
    let project = Project::new(&windowed(FROM_STDIN));
    let mut job = project.start(&format!("run job.sql --ui 0 {IMPATIENT}"));
    let address = job.page_address();
    job.type_in(&events([1]));
    let metrics =
        || Some(get(&address, &address, "/metrics")).filter(|text| text.contains("\nfloodmark_waiting 1\n"));
    assert_contains(&eventually(metrics).unwrap(), &["\nfloodmark_running 1\n"]);
    assert_contains(&get(&address, &address, "/healthz"), &["200 OK", "ok: waiting"]);
}

#[test]
fn a_typed_job_serves_the_same_until_its_dashboard_is_dropped() {
    let dashboard = Dashboard::on_port(0).unwrap();
    let address = dashboard.address().to_string();
    assert!(address.starts_with("127.0.0.1:"));
    let (seconds, job) = typed_windows(&dashboard, "clicks");
    [1, 12, 2].into_iter().for_each(|second| seconds.send(second).unwrap());
    let metrics = || Some(get(&address, &address, "/metrics")).filter(|text| text.contains("_waiting 1\n"));
    assert_contains(&eventually(metrics).unwrap(), &["\nfloodmark_records_late_total{table=\"clicks\"} 1\n"]);
    assert_contains(&get(&address, &address, "/healthz"), &["200 OK", "ok: waiting"]);
    assert_contains(
        &get(&address, &address, "/state.json"),
        &["with_follow_clock_after", "\"bounds\":[10000,20000]"],
    );

    seconds.send(-1).unwrap();
    job.wait().unwrap_err();
    assert_contains(&get(&address, &address, "/healthz"), &["503 Service Unavailable", "failed"]);
    assert!(Dashboard::on_address(dashboard.address()).unwrap_err().to_string().contains(&address));
    let freed = dashboard.address();
    drop(dashboard);
    // A process that another test is starting may hold the socket for a moment.
    assert!(eventually(|| Dashboard::on_address(freed).ok()).is_some());
}
