//! Checkpoints on a real S3 server, behind a proxy that makes requests go wrong.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};

use crate::proxy::{self, Fault};
use crate::s3::{SECRET, port, project, start_at};
use crate::support::{Project, assert_contains, eventually};

fn writes_entry(request: &str) -> bool {
    request.starts_with("PUT") && request.contains(".checkpoint")
}

/// Runs the job through the proxy until so many `writes` of the log have been tried, and then makes sure that it can be resumed.
/// Returns what the first run said.
fn survives(writes: usize, mut choose: impl FnMut(&str) -> Option<Fault> + Send + 'static) -> String {
    let (project, location) = project();
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&seen);
    let proxy = proxy::start(port(), move |request| {
        counter.fetch_add(usize::from(writes_entry(request)), SeqCst);
        choose(request)
    });
    let mut first = start_at(proxy, &project, &location, SECRET);
    eventually(|| (seen.load(SeqCst) >= writes || first.has_exited()).then_some(()));
    first.stdout.wait_for(r#""total":3"#);
    let said = first.stop_with("TERM").exits(0).stderr;
    assert_resumes(project, &location, proxy);
    said
}

fn assert_resumes(project: Project, location: &str, port: u16) {
    let project = project.with("in/b.csv", "10\n");
    let run = start_at(port, &project, location, SECRET);
    assert!(!run.stdout.wait_for(r#""total":13"#).contains("+I"));
    run.stop_with("TERM").exits(0);
}

#[test]
fn every_write_may_go_wrong_once_in_any_way() {
    use Fault::*;
    for fault in [ReplaceAnswer(500), ReplaceAnswer(409), Refuse(409), Refuse(503), Reset, LoseAnswer] {
        let mut seen = std::collections::HashSet::new();
        let said = survives(9, move |request| {
            let is_first_try = request.starts_with("PUT") && seen.insert(request.to_owned());
            is_first_try.then_some(fault)
        });
        assert!(!said.contains("another run"), "{fault:?}: {said}");
    }
}

#[test]
fn seeded_faults_in_all_requests_are_ridden_out() {
    use Fault::*;
    let mut random = fastrand::Rng::with_seed(14);
    survives(20, move |_| {
        let faults = [ReplaceAnswer(500), Refuse(429), Refuse(503), Reset, LoseAnswer, CutAnswer];
        faults.get(random.usize(..4 * faults.len())).copied()
    });
}

#[test]
fn an_outage_is_told_and_so_is_its_end() {
    let (project, location) = project();
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = Arc::clone(&is_down);
    let proxy = proxy::start(port(), move |_| switch.load(SeqCst).then_some(Fault::Refuse(503)));
    let run = start_at(proxy, &project, &location, SECRET);
    run.stdout.wait_for(r#""total":3"#);
    is_down.store(true, SeqCst);
    assert_contains(&run.stderr.wait_for("retrying"), &[&format!("cannot reach {location}"), "503"]);
    is_down.store(false, SeqCst);
    run.stderr.wait_for("answers again");
    run.stop_with("TERM").exits(0);
    assert_resumes(project, &location, port());
}

#[test]
fn a_clean_up_that_fails_is_told_once() {
    let is_removal = |request: &str| request.starts_with("POST") || request.starts_with("DELETE");
    let said = survives(8, move |request| is_removal(request).then_some(Fault::Refuse(403)));
    assert_eq!(said.matches("old checkpoints pile up").count(), 1, "{said}");
}

#[test]
fn a_run_that_is_taken_over_while_its_write_is_in_doubt_stops() {
    for fault in [Fault::Refuse(500), Fault::Refuse(409), Fault::LoseAnswer] {
        let (project, location) = project();
        let ((hold, is_held), (release, is_released)) = (mpsc::channel(), mpsc::channel());
        let mut writes = 0;
        let proxy = proxy::start(port(), move |request| {
            let is_write = writes_entry(request);
            if writes == 4 {
                // The request after the faulty one waits for the rival.
                writes += 1;
                hold.send(()).unwrap();
                is_released.recv().unwrap()
            }
            writes += usize::from(is_write);
            (is_write && writes == 4).then_some(fault)
        });
        let first = start_at(proxy, &project, &location, SECRET);
        is_held.recv_timeout(crate::broker::TIMEOUT).unwrap();
        let project = project.with("in/b.csv", "10\n");
        let second = start_at(port(), &project, &location, SECRET);
        second.stdout.wait_for(r#""total":13"#);
        release.send(()).unwrap();
        assert_contains(&first.finish().exits(1).stderr, &["another run has taken over"]);
        second.stop_with("TERM").exits(0);
    }
}
