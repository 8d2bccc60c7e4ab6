use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use floodmark::Cluster;
use floodmark::prelude::*;

use crate::{ascending, environment, ms};

/// Sums by key, of which some records are late, and then the best key of each window.
fn best_keys(env: StreamExecutionEnvironment) -> Vec<(Timestamp, String, i64)> {
    let partitions = (0..3).map(|first| (0..500).map(move |index| first + 3 * index - index % 7 * 5));
    let times = env.from_partitions(partitions).assign_timestamps_and_watermarks(ascending());
    let windows = TumblingEventTimeWindows::of(ms(100));
    let sums = times.key_by(|time| format!("key {}", time % 11)).window(windows).sum(|time| *time);
    let best = sums.window_all(windows).max_by(|sum| sum.value);
    let best = best.map(|best| (best.window.start(), best.value.key, best.value.value)).collect();
    env.execute().unwrap();
    best.take()
}

#[test]
fn two_nodes_give_the_results_of_one() {
    // These ports are below those that the system hands out, so nothing takes one before its node starts.
    let addresses = (20_000 + std::process::id() % 900..21_000).map(|port| format!("127.0.0.1:{port}"));
    let addresses: Vec<_> = addresses.filter(|address| TcpListener::bind(address).is_ok()).take(2).collect();
    let nodes = [0, 1].map(|node| {
        let cluster = Cluster::new(addresses.clone(), node).with_secret("a secret for this test alone");
        let (sender, results) = mpsc::channel();
        std::thread::spawn(move || sender.send(best_keys(environment(1).with_cluster(cluster))));
        results
    });
    let expected = best_keys(environment(1));
    assert_eq!(expected.len(), 15);
    assert_eq!(nodes.map(|results| results.recv_timeout(Duration::from_mins(2)).unwrap()).concat(), expected);
}
