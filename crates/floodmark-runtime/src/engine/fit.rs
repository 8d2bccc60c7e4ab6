//! What becomes of each state in a checkpoint when a job goes on from it.

use std::collections::BTreeSet;
use std::fmt;

use floodmark_base::{Result, bail};
use floodmark_state::checkpoint::Checkpoint;

use super::snapshot::{GENERATOR, OF_OPERATOR, SINK, SOURCE, nodes_with_state};
use super::{Topology, state_assignment, unclaimed_output};
use crate::Settings;
use crate::graph::AUXILIARY;
use crate::settings::ALLOW_UNCLAIMED_STATE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Kept,
    /// The checkpoint lacks it.
    New,
    /// The job has no place for it.
    Dropped,
    /// It would be wrong for what the job now computes.
    Changed,
}

#[derive(Debug, Clone)]
pub struct StateFit {
    /// Such as `the offsets of clicks`.
    pub name: String,
    pub fate: Fate,
    /// What has changed.
    pub cause: Option<String>,
}

impl fmt::Display for StateFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.cause.iter().try_for_each(|cause| write!(f, "\n    {cause}"))
    }
}

/// How a job fits a checkpoint.
#[derive(Debug, Clone)]
pub struct Fit {
    pub checkpoint: u64,
    pub states: Vec<StateFit>,
    notices: Vec<String>,
}

impl Fit {
    /// It gives the checkpoint's states the names that they have in this job.
    pub(super) fn of(topology: &Topology, checkpoint: &mut Checkpoint) -> Result<Self> {
        let mut assignment = state_assignment::rename_states(topology, checkpoint)?;
        let wanted: BTreeSet<_> = nodes_with_state(topology)
            .map(|(kind, node)| (kind, topology.state_names[node].as_str()))
            .collect();
        let stored = checkpoint.sections.iter().filter_map(|section| section.name.split_once('/'));
        let stored: BTreeSet<_> = stored.filter(|(kind, _)| !OF_OPERATOR.contains(kind)).collect();
        let all = stored.union(&wanted).filter(|(kind, name)| *kind != SINK && !name.starts_with(AUXILIARY));
        let states = all.map(|state @ &(kind, name)| {
            let cause = assignment.changes.remove(name);
            let fate = match (stored.contains(state), wanted.contains(state)) {
                (true, true) => Fate::Kept,
                (false, _) => Fate::New,
                _ if cause.is_some() => Fate::Changed,
                _ => Fate::Dropped,
            };
            let name = match kind {
                SOURCE => format!("the offsets of {name}"),
                GENERATOR => format!("the watermark of {name}"),
                _ => format!("the state of {name}"),
            };
            StateFit { name, fate, cause }
        });
        let sinks = assignment.changed_sinks.into_iter().map(|(sink, cause)| StateFit {
            name: format!("the updating rows that {sink} has been given"),
            fate: Fate::Changed,
            cause: Some(cause),
        });
        Ok(Self {
            checkpoint: checkpoint.id,
            states: states.chain(sinks).collect(),
            notices: assignment.notices,
        })
    }

    fn with_fate(&self, fates: &[Fate]) -> impl Iterator<Item = &StateFit> {
        self.states.iter().filter(|state| fates.contains(&state.fate))
    }

    /// Fails if state would be lost or wrong without the user's leave. It returns what else the user should know.
    pub(super) fn check(
        &self,
        topology: &Topology,
        settings: &Settings,
        checkpoint: &Checkpoint,
    ) -> Result<Vec<String>> {
        let lost = || self.with_fate(&[Fate::Dropped, Fate::Changed]);
        if lost().next().is_some() && !settings.ignore_unclaimed_state {
            let lines = |label: &str, fate| {
                self.with_fate(&[fate]).map(|state| format!("\n  {label}: {state}")).collect::<String>()
            };
            bail!(
                IncompatibleState,
                "the job no longer fits checkpoint {}{}{}{}\nUndo the change, start afresh in another checkpoint \
                 location, or set '{ALLOW_UNCLAIMED_STATE}' to 'true' to give that state up.",
                self.checkpoint,
                lines("it has no place for", Fate::Dropped),
                lines("it changes the meaning of", Fate::Changed),
                lines("it has instead", Fate::New)
            );
        }
        let mut notices = self.notices.clone();
        notices.extend(lost().map(|state| format!("giving up {}", state.name)));
        notices.extend(
            self.with_fate(&[Fate::New])
                .map(|state| format!("the checkpoint lacks {state}, which starts afresh")),
        );
        notices.extend(unclaimed_output::check(topology, checkpoint, settings)?);
        Ok(notices)
    }
}

/// How a job fits the newest checkpoint at its location, if there is one, and whether it would start from there.
pub(crate) fn preview(topology: &Topology, settings: &Settings) -> Result<Option<(Fit, Result<()>)>> {
    let Some(mut checkpoint) = settings.checkpoint_store.as_ref().map_or(Ok(None), |store| store.peek())?
    else {
        return Ok(None);
    };
    let fit = Fit::of(topology, &mut checkpoint)?;
    let verdict = fit.check(topology, settings, &checkpoint).map(drop);
    Ok(Some((fit, verdict)))
}
