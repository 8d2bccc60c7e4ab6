//! A graph that is ready to run, and the ways to end it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use floodmark_base::{Error, ErrorKind, Result};
use floodmark_state::StateResources;
use floodmark_state::store::lease::Release;

use crate::engine::{Fit, Launch, Signals, Topology, needs_regular_commits, preview};
use crate::monitor::Monitor;
use crate::restart::Failures;
use crate::{Context, Graph, RestartStrategy, Settings};

/// A job that has not started.
pub struct Job {
    pub(crate) topology: Topology,
    pub(crate) settings: Settings,
    context: Context,
}

/// How a job ended, if it did not fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its input ended, and every window has fired.
    Finished,
    /// Its input was ended for good where it stood, and every window has fired.
    Drained,
    /// It was stopped, and its open windows are in the last checkpoint, if it stores any.
    Stopped,
    /// It was cancelled, with no last commit.
    Cancelled,
}

/// Ends a job from another thread.
#[derive(Clone, Default)]
pub struct Control(Arc<Signals>);

impl Control {
    /// Takes a last checkpoint, commits, and ends without firing open windows.
    pub fn stop(&self) {
        self.0.raise(&self.0.stop);
    }

    /// Ends every partition where it is, so that all windows fire, and then commits.
    pub fn drain(&self) {
        self.0.raise(&self.0.drain);
    }

    /// Brings the next checkpoint forward, if the job takes any before its end.
    pub fn hasten_checkpoint(&self) {
        self.0.raise(&self.0.checkpoint);
    }

    /// The same, but not so often that checkpoints take more than a small share of the job's time.
    pub fn checkpoint_soon(&self) {
        self.0.raise(&self.0.checkpoint_soon);
    }

    /// Ends as soon as possible, as a crash would.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    pub(crate) fn fail(&self, error: Error) {
        self.0.fail(error);
    }

    /// Ends a job that [is stopping](Self::is_stopping) while a node is still being made, with nothing changed.
    pub fn give_up_start(&self) {
        self.0.give_up_start();
    }

    /// Whether the job has been told to stop, rather than to drain.
    pub fn is_stopping(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed)
    }

    /// Whether the job has failed or was cancelled, so that whatever blocks should give up.
    pub fn is_aborted(&self) -> bool {
        self.0.is_aborted()
    }

    /// Whether the job has been told to end in any way, so that endless retries should not go on.
    pub fn is_ending(&self) -> bool {
        self.is_aborted() || self.is_stopping_or_draining()
    }

    /// Unlike an abort, this is never taken back.
    pub fn is_stopping_or_draining(&self) -> bool {
        self.is_stopping() || self.0.drain.load(Ordering::Relaxed)
    }
}

impl Job {
    /// Checks the graph and settings. It reads no data.
    pub fn new(graph: Graph, mut settings: Settings) -> Result<Self> {
        settings.check()?;
        let topology = Topology::new(graph, &settings)?;
        settings.complete(needs_regular_commits(&topology));
        let context = Context {
            worker: 0,
            workers: settings.workers,
            order: settings.order,
            mode: settings.mode,
            is_checkpointing: settings.checkpoint_store.is_some(),
            retained_checkpoints: settings.checkpoint_store.as_ref().map_or(0, |store| store.retained()),
            is_restored: false,
            is_from_savepoint: false,
            is_replaying: settings.replay().is_some(),
            clock: Arc::clone(&settings.clock),
            monitor: Arc::new(Monitor::new(topology.describe(), &topology.source_nodes(), &settings)),
            control: Control::default(),
            state: StateResources::unlimited(),
        };
        Ok(Self { topology, settings, context })
    }

    /// What tells about the job, while it runs and afterwards.
    pub fn monitor(&self) -> Arc<Monitor> {
        Arc::clone(&self.context.monitor)
    }

    /// What can end the job.
    pub fn control(&self) -> Control {
        self.context.control.clone()
    }

    pub fn workers(&self) -> usize {
        self.settings.workers
    }

    /// How long results may wait before the user is told why.
    pub fn explain_after(&self) -> Duration {
        self.settings.explain_after
    }

    /// How it fits the checkpoint that it would go on from, and whether it would. A running job is not disturbed.
    pub fn preview_restore(&self) -> Result<Option<(Fit, Result<()>)>> {
        preview(&self.topology, &self.settings)
    }

    /// Fails if a sink cannot be written, or a replay cannot have its past. It changes nothing.
    pub fn check_for_rebuild(&self) -> Result<()> {
        let Self { topology, settings, context } = self;
        Launch { topology, settings, context, signals: &context.control.0 }.check_for_rebuild()
    }

    /// Runs the job on threads of its own, and returns once they have all ended.
    pub fn run(self) -> Result<Outcome> {
        self.settings.checkpoint_store.iter().for_each(|store| store.attach(Arc::new(self.context.clone())));
        let outcome = self.run_with_restarts();
        self.release_lease(&outcome);
        self.context.monitor.note_end();
        outcome
    }

    fn run_with_restarts(&self) -> Result<Outcome> {
        let Self { topology, settings, context } = self;
        let (signals, monitor) = (&*context.control.0, &context.monitor);
        let can_resume =
            context.is_checkpointing && topology.sources().all(|(_, source)| source.can_resume());
        let mut failures =
            Failures::new(settings.restart_strategy.filter(|_| can_resume).unwrap_or(RestartStrategy::None));
        // A standby comes with its lease, and goes on with a job that has run.
        let is_takeover = settings.lease.get().is_some();
        loop {
            let (starts, started_at) = (monitor.starts(), Instant::now());
            // A restart must not take the location back from a run that has come meanwhile.
            let is_still_ours = settings
                .lease
                .get()
                .filter(|_| starts > 0 || is_takeover)
                .map_or(Ok(()), |lease| lease.check());
            let error =
                match is_still_ours.and_then(|()| Launch { topology, settings, context, signals }.run()) {
                    // What has never started is likelier to have a wrong address than an outage.
                    Err(error) if error.may_pass() && (is_takeover || monitor.starts() > 0) => error,
                    outcome => return outcome,
                };
            if monitor.starts() > starts {
                failures.note_run(error.to_string(), started_at.elapsed());
            }
            signals.reset();
            let delay = failures.delay(Instant::now(), 2.0 * fastrand::f64() - 1.0);
            let Some(delay) = delay.filter(|_| !context.control.is_ending()) else {
                return Err(error);
            };
            monitor.note_restarting(error.to_string());
            monitor.warn(&format!(
                "{error}\nThe job starts again from its last checkpoint in {:.1} s.",
                delay.as_secs_f64()
            ));
            let failed_at = Instant::now();
            while failed_at.elapsed() < delay {
                if context.control.is_ending() {
                    return Err(signals.take_failure().unwrap_or(error));
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    /// A failure of this machine's is left to look like its death, so that a standby takes over.
    fn release_lease(&self, outcome: &Result<Outcome>) {
        let Some(lease) = self.settings.lease.get() else { return };
        let why = match outcome {
            Ok(Outcome::Finished | Outcome::Drained) => Release::Finished,
            Ok(_) => Release::Stopped,
            Err(_) if self.context.control.is_stopping() => Release::Stopped,
            Err(error)
                if matches!(error.kind(), ErrorKind::Io | ErrorKind::Checkpoint) && !self.is_in_cluster() =>
            {
                return;
            }
            Err(_) => Release::Failed,
        };
        if let Err(error) = lease.release(why) {
            self.context.monitor.warn(&format!("{error}; a standby will take this end for a crash"));
        }
    }

    fn is_in_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.settings.cluster.is_some();
        #[cfg(not(feature = "cluster"))]
        false
    }
}
