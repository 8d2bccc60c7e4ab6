//! The signals that end a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use floodmark_base::{Result, io_error};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::{flag, iterator, low_level};

/// `timeout` and wrappers such as `sudo` can deliver one request to stop twice, an instant apart.
const ECHO: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub(crate) struct Signals {
    interrupted: Arc<AtomicBool>,
    drain: Arc<AtomicBool>,
}

impl Signals {
    /// From now on the first SIGINT or SIGTERM is only noted. A later one ends the process at once.
    pub(crate) fn catch() -> Result<Self> {
        let signals = Self::default();
        let register = || {
            flag::register(SIGUSR1, Arc::clone(&signals.drain))?;
            let interrupts = iterator::Signals::new([SIGINT, SIGTERM])?;
            let interrupted = Arc::clone(&signals.interrupted);
            let thread = std::thread::Builder::new().name("floodmark-signals".into());
            thread.spawn(move || heed(interrupts, &interrupted))
        };
        register().map_err(|cause| io_error("cannot catch signals", cause))?;
        Ok(signals)
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    pub(crate) fn wants_drain(&self) -> bool {
        self.drain.load(Ordering::Relaxed)
    }
}

fn heed(mut interrupts: iterator::Signals, interrupted: &AtomicBool) {
    let mut first = None;
    for signal in interrupts.forever() {
        interrupted.store(true, Ordering::Relaxed);
        if first.get_or_insert_with(Instant::now).elapsed() >= ECHO {
            // It fails only for a signal that it does not know.
            drop(low_level::emulate_default_handler(signal));
        }
    }
}
