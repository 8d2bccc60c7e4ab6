//! Scripts and records that several tests use.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use floodmark::prelude::*;
use floodmark::{Dashboard, RunningJob};

use crate::support::eventually;

/// 2024-03-01 10:00:00 UTC.
pub(crate) const TEN_O_CLOCK_MS: i64 = 1_709_287_200_000;
pub(crate) const FROM_FILES: &str = "'connector' = 'filesystem', 'path' = 'in'";
pub(crate) const FROM_STDIN: &str = "'connector' = 'stdin'";
/// Explains a wait sooner than after the usual ten seconds.
pub(crate) const IMPATIENT: &str = "--set floodmark.explain-after=1s";

/// A table of the records that [`events`] makes, with no watermark delay.
pub(crate) fn table(name: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} (k STRING, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
         WITH ({options}, 'format' = 'json');\n"
    )
}

/// Counts per key in windows of ten seconds.
pub(crate) fn count_windows(table: &str) -> String {
    format!(
        "SELECT window_start, k, COUNT(*) AS n
         FROM TABLE(TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL '10' SECOND))
         GROUP BY window_start, window_end, k;\n"
    )
}

pub(crate) fn windowed(options: &str) -> String {
    table("events", options) + &count_windows("events")
}

pub(crate) fn event(key: &str, ms: i64) -> String {
    format!("{}\n", serde_json::json!({ "k": key, "ms": ms }))
}

/// A record for each of these seconds after ten o'clock.
pub(crate) fn events(seconds: impl IntoIterator<Item = i64>) -> String {
    seconds.into_iter().map(|second| event("a", TEN_O_CLOCK_MS + second * 1000)).collect()
}

/// Starts a typed job that counts the seconds it is sent in windows of ten. A negative one makes it fail.
pub(crate) fn typed_windows(dashboard: &Dashboard, name: &str) -> (mpsc::Sender<i64>, RunningJob) {
    let (sender, receiver) = mpsc::channel();
    let env = StreamExecutionEnvironment::new().with_dashboard(dashboard).on_notice(|_| ());
    let env = env.with_option("floodmark.explain-after", "1 s");
    let strategy = WatermarkStrategy::for_monotonous_timestamps()
        .with_timestamp_assigner(|second: &u32| Timestamp::from_secs((*second).into()));
    let seconds = env.from_channel(receiver).name(name).try_map(u32::try_from);
    let windows = TumblingEventTimeWindows::of(Duration::from_secs(10));
    seconds.assign_timestamps_and_watermarks(strategy).window_all(windows).count().for_each(drop);
    (sender, env.execute_async().unwrap())
}

/// A socket on loopback for a job to read.
pub(crate) struct Feed {
    listener: TcpListener,
    connection: Option<TcpStream>,
}

impl Feed {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, connection: None }
    }

    pub(crate) fn options(&self) -> String {
        let port = self.listener.local_addr().unwrap().port();
        format!("'connector' = 'socket', 'hostname' = '127.0.0.1', 'port' = '{port}'")
    }

    pub(crate) fn send(&mut self, records: &str) {
        let accept = || eventually(|| self.listener.accept().ok()).unwrap().0;
        let connection = self.connection.get_or_insert_with(accept);
        connection.set_nonblocking(false).unwrap();
        connection.write_all(records.as_bytes()).unwrap();
    }
}
