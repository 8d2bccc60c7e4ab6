//! What may cross threads. These are checked as they compile.

const fn is_send_and_sync<T: Send + Sync + 'static>() {}

const _: () = {
    is_send_and_sync::<floodmark::Advice>();
    is_send_and_sync::<floodmark::Error>();
    is_send_and_sync::<floodmark::JobClient>();
    is_send_and_sync::<floodmark::JobReport>();
    is_send_and_sync::<floodmark::RunningJob>();
    is_send_and_sync::<floodmark::sink::Collected<String>>();
};

#[cfg(feature = "dashboard")]
const _: () = is_send_and_sync::<floodmark::Dashboard>();
