//! Keeps a stage that multiplies rows from running ahead of the stages that take them.
//!
//! Sources stop reading when too much is in flight, which bounds every queue as long as a record leads to few
//! results. But one record can become a million, and one step of the watermark can fire a thousand windows. So a
//! stage that has [`PIECE_BYTES`] of results sends them as a *piece*, in the middle of its call, and waits:
//!
//! - until every receiver has taken the piece before, and
//! - while it is far ahead, by position, of another worker that is in the middle of the same stage, since a
//!   sequencer holds what is ahead.
//!
//! Meanwhile its worker runs the stages after it, further down the same stack. They may wait in turn.
//!
//! This cannot deadlock. Take the latest stage that waits on any worker. Its receivers are later still, so every
//! worker is running them, and of the workers that are in the middle of it, the lowest is ahead of none. A stage
//! never waits for a source, or for another input of its receiver, which might be the very call that is
//! underneath it on the stack. What a sequencer holds for their sake goes to disk: see [`spill`](super::spill).
//!
//! A receiver takes the messages of one epoch at a time. So that it never has to wait for a stage that is held up
//! in the next, an operator that has passed a barrier rests until the worker's other operators have.

use std::time::{Duration, Instant};

use floodmark_base::{Result, bail};

use super::mesh::{Epoch, Mesh, Receiver, Sender};
use super::message::{Barrier, Notification, Reply, WorkerSnapshot};
use super::operator_stage::OperatorStage;
use super::shared::Environment;
use super::upload::Upload;
use crate::position::Point;

/// Results are sent as a piece once they take this much.
pub(super) const PIECE_BYTES: usize = 4 << 20;
/// A message or a signal ends a wait sooner.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The stages after the one that is running, as that one sees them.
pub(super) trait Downstream {
    /// How far a stage's sequencer has come, and whether a quiet partition holds it there.
    fn bound(&self, stage: usize) -> (Point, bool);

    /// Runs them until the stage `sender`, which has just sent a piece over `edges`, may go on. An edge is its
    /// target and its number there. `is_far_ahead` is asked with the point of the slowest other worker.
    fn wait(
        &mut self,
        sender: usize,
        edges: &[(usize, usize)],
        is_far_ahead: &mut dyn FnMut(Point) -> bool,
    ) -> Result<()>;
}

/// A barrier that has passed a worker's sources.
struct Alignment {
    barrier: Barrier,
    snapshot: WorkerSnapshot,
    /// How many operators it has yet to pass.
    operators: usize,
    /// How long their snapshots have taken so far.
    pause: Duration,
}

/// What a worker needs to run its operators, from its loop or from within a stage that waits.
pub(super) struct Scheduler<'a> {
    env: Environment<'a>,
    pub(super) sender: Sender<Notification>,
    pub(super) receiver: Receiver<Notification>,
    /// Those that wait for the worker's loop.
    notifications: Vec<Notification>,
    /// That of the sources. Operators follow as the barrier reaches them.
    epoch: Epoch,
    alignment: Option<Alignment>,
    upload: Option<Upload>,
    pub(super) has_seen_last_barrier: bool,
    /// What each worker has sent that has been processed here, and that it has not been told of.
    pub(super) credits: Vec<usize>,
    /// By stage and then by worker: the messages of pieces that it has yet to take.
    untaken: Vec<Vec<usize>>,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(
        env: Environment<'a>,
        sender: Sender<Notification>,
        receiver: Receiver<Notification>,
    ) -> Self {
        let workers = env.context.workers;
        Self {
            env,
            sender,
            receiver,
            notifications: Vec::new(),
            epoch: 0,
            alignment: None,
            upload: None,
            has_seen_last_barrier: false,
            credits: vec![0; workers],
            untaken: vec![vec![0; workers]; env.topology().stages.len()],
        }
    }

    /// The notifications that have come, but for those about pieces.
    pub(super) fn take_notifications(&mut self) -> Vec<Notification> {
        self.receive();
        std::mem::take(&mut self.notifications)
    }

    fn receive(&mut self) {
        for notification in self.receiver.take(0) {
            match notification {
                Notification::PieceTaken { stage, worker } => self.untaken[stage][worker] -= 1,
                other => self.notifications.push(other),
            }
        }
    }

    /// A barrier has passed the sources, which have left their part in `snapshot`.
    pub(super) fn start_alignment(&mut self, barrier: Barrier, snapshot: WorkerSnapshot, operators: usize) {
        self.epoch += 1;
        self.has_seen_last_barrier = barrier.is_last;
        self.alignment = Some(Alignment { barrier, snapshot, operators, pause: Duration::ZERO });
    }

    /// Has a snapshot uploaded once it is whole, and tells the coordinator once it is. It returns whether it has done either.
    fn hand_in_snapshot(&mut self) -> Result<bool> {
        let (env, mut done) = (self.env, self.upload.as_ref().map(Upload::poll).transpose()?.flatten());
        if done.is_some() {
            self.upload = None;
        } else if let Some(Alignment { barrier, mut snapshot, pause, .. }) =
            self.alignment.take_if(|alignment| alignment.operators == 0)
        {
            snapshot.longest_pause = snapshot.longest_pause.max(pause);
            if env.context.is_checkpointing {
                env.context.monitor.tell(|_| true, |observer| observer.on_checkpoint())?;
            }
            match env.shared.settings.checkpoint_store.clone().filter(|_| !snapshot.state.sections.is_empty())
            {
                Some(store) => {
                    self.upload = Some(Upload::start(snapshot, barrier, store, env.context.clone())?)
                }
                None => done = Some(snapshot),
            }
        } else {
            return Ok(false);
        }
        self.sender.send(done.map(|snapshot| (0, Notification::Reply(Reply::Snapshot(snapshot)))));
        Ok(true)
    }
}

/// A worker's operators from some stage on.
pub(super) struct LaterStages<'w, 'a> {
    pub(super) scheduler: &'w mut Scheduler<'a>,
    pub(super) mesh: &'w mut Mesh,
    pub(super) stages: &'w mut [OperatorStage<'a>],
}

impl<'a> LaterStages<'_, 'a> {
    /// Gives each stage a turn, and passes a barrier on where it can. It returns whether there was any work.
    pub(super) fn run(&mut self) -> Result<bool> {
        let (env, mut has_worked) = (self.scheduler.env, false);
        let mut rest = &mut *self.stages;
        while let Some((stage, later)) = std::mem::take(&mut rest).split_first_mut() {
            rest = later;
            let is_behind = stage.epoch < self.scheduler.epoch;
            if !is_behind && (self.scheduler.alignment.is_some() || self.scheduler.has_seen_last_barrier) {
                continue;
            }
            // More messages may come while the turn waits, and those are for the next.
            let is_aligned = is_behind && stage.is_aligned();
            let mut later =
                LaterStages { scheduler: &mut *self.scheduler, mesh: &mut *self.mesh, stages: &mut *rest };
            has_worked |= stage.turn(&mut later)?;
            if is_aligned {
                stage.before_barrier(&mut later)?;
            }
            if let Some(alignment) = &mut self.scheduler.alignment
                && is_aligned
                // A turn that an abort cut short has left rows unprocessed.
                && !env.shared.signals.is_aborted()
            {
                let start = Instant::now();
                stage.end_epoch(alignment.barrier, &mut alignment.snapshot)?;
                alignment.pause += start.elapsed();
                alignment.operators -= 1;
                has_worked = true;
            }
        }
        Ok(self.scheduler.hand_in_snapshot()? || has_worked)
    }

    /// Tells a worker that a message of a piece from its `stage` has been processed.
    pub(super) fn acknowledge(&self, sender: usize, stage: usize) {
        let worker = self.scheduler.env.context.worker;
        self.scheduler.sender.send([(sender, Notification::PieceTaken { stage, worker })]);
    }

    fn stage(&self, index: usize) -> &OperatorStage<'a> {
        let first = self.scheduler.untaken.len() - self.stages.len();
        &self.stages[index - first]
    }
}

impl Downstream for LaterStages<'_, '_> {
    fn bound(&self, stage: usize) -> (Point, bool) {
        let sequencer = &self.stage(stage).sequencer;
        (sequencer.bound(), sequencer.is_quiet())
    }

    fn wait(
        &mut self,
        sender: usize,
        edges: &[(usize, usize)],
        is_far_ahead: &mut dyn FnMut(Point) -> bool,
    ) -> Result<()> {
        self.scheduler.untaken[sender].iter_mut().for_each(|messages| *messages += edges.len());
        loop {
            self.mesh.step();
            self.scheduler.receive();
            let has_worked = self.run()?;
            if self.scheduler.env.shared.signals.is_aborted() {
                // It unwinds the call. Whatever aborted the job is what gets reported.
                bail!(Internal, "the job was aborted");
            }
            let slowest = edges.iter().map(|&(stage, edge)| self.stage(stage).slowest_in_pieces(edge)).min();
            let has_room = self.scheduler.untaken[sender].iter().all(|messages| *messages <= edges.len());
            if !is_far_ahead(slowest.unwrap_or(Point::END)) && has_room {
                return Ok(());
            }
            if !has_worked {
                self.mesh.wait(LONGEST_WAIT);
            }
        }
    }
}
