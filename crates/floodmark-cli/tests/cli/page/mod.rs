//! The page of `--ui`, in a real browser.

mod browser;

use self::browser::Browser;
use crate::jobs::{
    FROM_FILES, IMPATIENT, TEN_O_CLOCK_MS, count_windows, event, events, table, typed_windows,
};
use crate::support::Project;

const NAME: &str = "<img src=x onerror=alert(1)>";
const KEY: &str = "</code><iframe src=key>";

#[test]
fn the_page_follows_a_job_and_keeps_markup_as_text() {
    let quoted = format!("`{NAME}`");
    let script = table(&quoted, FROM_FILES) + &count_windows(&quoted);
    let script = table("live", "'connector' = 'stdin'") + &count_windows("live") + &script;
    let late = events([1, 12]) + &event(KEY, TEN_O_CLOCK_MS + 2000);
    let project = Project::new(&script).with("in/<iframe>", events([1, 2, 3, 4, 5])).with("in/late", late);
    let flags = "--ui 0 --checkpoints state --set execution.checkpointing.interval=200ms";
    let mut job = project.start(&format!("run job.sql {IMPATIENT} {flags}"));
    let url = format!("http://{}/", job.page_address());
    let mut browser = Browser::open(&url);

    job.type_in(&events([1, 4]));
    browser.wait_for(".message.wait", "needs the watermark to reach 2024-03-01 10:00:09.999");
    browser.wait_for("#status", "waiting");
    browser.wait_for("#partitions", "holds time");
    browser.wait_for("#pending", "[2024-03-01 10:00:00, 10:00:10)");
    browser.wait_for("#graph .operator", "watermark 2024-03-01 10:00:04");
    browser.wait_for("#checkpoints", "took");
    assert_eq!([browser.count("#plot circle"), browser.count("#plot .watermark")], [2, 1]);

    job.end_input();
    browser.wait_for("#graph .source", NAME);
    browser.wait_for("#status", "ended");
    browser.wait_for("#tables", NAME);
    browser.wait_for("#dropped", KEY);
    browser.wait_for("#plotted", "in/<iframe>");
    assert_eq!([browser.count("#plot circle"), browser.count("#plot circle.late")], [5, 0]);
    browser.evaluate("document.querySelectorAll('#partitions button')[1].click()");
    browser.wait_for("#plotted", "in/late");
    assert_eq!([browser.count("#plot circle.late"), browser.count("#plot .bound")], [1, 1]);

    assert_eq!(browser.count("img, iframe"), 0);
    assert!(browser.errors.is_empty(), "{:#?}", browser.errors);
    assert!(browser.requests.iter().all(|request| request.starts_with(&url)), "{:#?}", browser.requests);
    job.stop_with("INT").exits(0);
    browser.wait_for("#status", "disconnected");
}

#[test]
fn the_page_of_a_typed_job_speaks_of_the_rust_api_and_shows_its_failure() {
    let dashboard = floodmark::Dashboard::on_port(0).unwrap();
    let (seconds, _job) = typed_windows(&dashboard, NAME);
    [1, 12, 2].into_iter().for_each(|second| seconds.send(second).unwrap());
    let mut browser = Browser::open(&dashboard.url());
    browser.wait_for(".message.wait", "WatermarkStrategy::with_follow_clock_after");
    browser.wait_for("#graph .source", NAME);
    browser.wait_for("#checkpoints", "use with_checkpoints");
    assert_eq!([browser.count("#plot circle.late"), browser.count("#plot .bound")], [1, 1]);

    seconds.send(-1).unwrap();
    browser.wait_for("#status", "failed");
    browser.wait_for(".message.failure", "try_map at jobs.rs");
    assert_eq!(browser.count("img"), 0);
    assert!(browser.errors.is_empty(), "{:#?}", browser.errors);
}
