use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use floodmark::prelude::*;

use crate::{environment, ms};

#[test]
fn requests_overlap_up_to_the_capacity_and_results_keep_their_order() {
    let (env, [open, most]) = (environment(2), [(); 2].map(|()| Arc::new(AtomicUsize::new(0))));
    let seen = Arc::clone(&most);
    let request = move |number: u64| {
        let (open, most) = (Arc::clone(&open), Arc::clone(&most));
        async move {
            most.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(ms(20 - number % 8)).await;
            open.fetch_sub(1, SeqCst);
            Ok::<_, BoxError>(number)
        }
    };
    let results = env.from_data(0..40).map_async(8, Duration::from_mins(1), request).collect();
    env.execute().unwrap();
    assert_eq!(results.take(), Vec::from_iter(0..40));
    assert!((2..=8).contains(&seen.load(SeqCst)));
}

#[test]
fn a_request_without_an_answer_fails_the_job() {
    let env = environment(1);
    env.from_data([1]).map_async(1, ms(5), |_| std::future::pending::<Result<u8, BoxError>>()).for_each(drop);
    assert!(env.execute().unwrap_err().to_string().contains("no answer within 5ms"));
}
