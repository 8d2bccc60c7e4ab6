//! Starts the threads of a run, from its checkpoint if it has one, and waits for them.

use std::ops::Range;
use std::sync::Arc;

use super::coordinator::{Coordinator, Mailbox};
use super::decode_pool::DecodePool;
use super::memory::StateMemory;
use super::mesh::{self, Seat};
use super::shared::{Environment, Shared};
use super::{Signals, Topology, namesakes, orphans, snapshot, worker};
use crate::checkpoint::{Checkpoint, Claim, random_id};
use crate::error::catching;
use crate::sink::Run;
use crate::{Context, Outcome, Result, Settings, io_error};

/// Deep expressions and nested values recurse, and untouched stack costs nothing.
const WORKER_STACK_BYTES: usize = 16 << 20;

/// A job, on the thread that runs it.
pub(crate) struct Launch<'a> {
    pub(crate) topology: &'a Topology,
    pub(crate) settings: &'a Settings,
    pub(crate) context: &'a Context,
    pub(crate) signals: &'a Signals,
}

impl Launch<'_> {
    /// Runs the job to its end.
    pub(crate) fn run(&self) -> Result<Outcome> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.settings.cluster {
            return super::cluster::run(cluster, self);
        }
        let workers = self.settings.workers;
        self.run_workers(self.claim()?, 0..workers, workers, |_, _| mesh::local_seats(workers))
    }

    /// Takes over the checkpoint location, unless the job does not fit what is there.
    pub(super) fn claim(&self) -> Result<Claim> {
        let Some(store) = &self.settings.checkpoint_store else {
            return Ok(Claim { job_id: random_id(), attempt: 1, ..Claim::default() });
        };
        let fit = |checkpoint: &mut Checkpoint| -> Result<_> {
            let mut notices = namesakes::rename_states(self.topology, checkpoint)?;
            notices.extend(snapshot::check_fit(
                self.topology,
                checkpoint,
                self.settings.ignore_unclaimed_state,
            )?);
            notices.extend(orphans::check(self.topology, checkpoint, self.settings)?);
            Ok(notices)
        };
        // A wrong job must not fence off a right one that is running.
        store.latest()?.as_mut().map(fit).transpose()?;
        let (mut claim, monitor) = (store.claim()?, &self.context.monitor);
        claim.notice.iter().for_each(|notice| monitor.notice(notice));
        if let Some(checkpoint) = &mut claim.latest {
            fit(checkpoint)?.iter().for_each(|notice| monitor.notice(notice));
            monitor.note_restore(checkpoint.id);
        }
        Ok(claim)
    }

    /// Runs this machine's workers. On the machine of worker 0, the calling thread is the coordinator, and
    /// the sinks have recovered before `connect` is called.
    pub(super) fn run_workers(
        &self,
        Claim { job_id, attempt, latest, .. }: Claim,
        local_workers: Range<usize>,
        workers: usize,
        connect: impl FnOnce(&Run, Option<&Checkpoint>) -> Result<Vec<Seat>>,
    ) -> Result<Outcome> {
        let checkpoint = latest.map(Arc::new);
        let restored_checkpoint = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.id);
        let shared = Shared {
            topology: self.topology,
            settings: self.settings,
            signals: self.signals,
            run: Run { job_id, attempt, restored_checkpoint },
            local_workers,
            decode_pool: DecodePool::default(),
            state_memory: StateMemory::new(self.settings.max_state_bytes),
        };
        let (context, mailbox) = (Context { workers, ..self.context.clone() }, Mailbox::new());
        let start = || {
            let env = Environment { shared: &shared, context: &context };
            let coordinates = shared.local_workers.start == 0;
            let coordinator = coordinates.then(|| Coordinator::start(env, &mailbox, checkpoint.as_deref()));
            Ok((coordinator.transpose()?, connect(&shared.run, checkpoint.as_deref())?))
        };
        let outcome =
            start().map_err(|error| self.signals.fail(error)).ok().and_then(|(coordinator, seats)| {
                std::thread::scope(|scope| {
                    let mut threads = Vec::new();
                    for (index, seat) in shared.local_workers.clone().zip(seats) {
                        let context = Context { worker: index, ..context.clone() };
                        let (shared, mailbox, checkpoint) =
                            (&shared, (index == 0).then_some(&mailbox), checkpoint.clone());
                        let work = move || {
                            let env = Environment { shared, context: &context };
                            catching(|| worker::run(env, seat, mailbox, checkpoint))
                                .map_err(|error| shared.signals.fail(error))
                        };
                        let builder = std::thread::Builder::new().name(format!("floodmark-{index}"));
                        match builder.stack_size(WORKER_STACK_BYTES).spawn_scoped(scope, work) {
                            Ok(thread) => threads.push(thread),
                            Err(cause) => {
                                self.signals.fail(io_error("cannot start a worker; use fewer", cause))
                            }
                        }
                    }
                    drop(checkpoint);
                    if let Some(Err(error)) = coordinator.map(|coordinator| catching(|| coordinator.run())) {
                        self.signals.fail(error);
                    }
                    threads
                        .into_iter()
                        .map(|thread| thread.join().ok()?.ok())
                        .reduce(|first, _| first)
                        .flatten()
                })
            });
        self.signals.take_failure().map_or(Ok(outcome.unwrap_or(Outcome::Cancelled)), Err)
    }
}
