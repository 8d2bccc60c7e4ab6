//! What becomes of each state in a checkpoint when a job goes on from it.

use std::collections::BTreeSet;
use std::fmt;

use floodmark_base::{Result, bail};
use floodmark_state::checkpoint::Checkpoint;
use floodmark_state::stored_common;

use super::rebuild::READ_SO_FAR;
use super::snapshot::{self, GENERATOR, OF_OPERATOR, OPERATOR, SINK, SOURCE, STATE, nodes_with_state};
use super::state_assignment::Assignment;
use super::{Topology, state_assignment, unclaimed_output};
use crate::Settings;
use crate::graph::{AUXILIARY, NodeKind};
use crate::settings::ALLOW_UNCLAIMED_STATE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Kept,
    /// The checkpoint lacks it.
    New,
    /// The job has no place for it.
    Dropped,
    /// It lacks something, or would be wrong for what the job now computes.
    NeedsRebuild,
}

#[derive(Debug, Clone)]
pub struct StateFit {
    /// Such as `the offsets of clicks`.
    pub name: String,
    pub fate: Fate,
    /// What has changed.
    pub cause: Option<String>,
    pub(super) kind: String,
    /// `None` if it is dropped.
    pub(super) node: Option<usize>,
}

impl fmt::Display for StateFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.cause.iter().try_for_each(|cause| write!(f, "\n    {cause}"))
    }
}

/// How a job fits a checkpoint.
pub struct Fit {
    pub checkpoint: u64,
    pub states: Vec<StateFit>,
    pub(super) assignment: Assignment,
}

fn is_stored(topology: &Topology, checkpoint: &Checkpoint, node: usize) -> bool {
    !snapshot::sections(Some(checkpoint), OPERATOR, snapshot::stored_name(topology, node, checkpoint))
        .is_empty()
}

/// Whether it is an operator that only takes note of what others report, and has any such note.
pub(super) fn holds_notes(topology: &Topology, checkpoint: &Checkpoint, node: usize) -> bool {
    let sections = snapshot::sections(Some(checkpoint), STATE, &topology.state_names[node]);
    topology.is_note_taker(node)
        && sections.iter().any(|own| stored_common(own).is_ok_and(|own| !own.is_empty()))
}

/// Why an operator or sink would go wrong if it went on from the checkpoint.
fn obstacle(
    topology: &Topology,
    checkpoint: &Checkpoint,
    assignment: &Assignment,
    node: usize,
) -> Option<String> {
    let own = topology.nodes[node].descriptor.as_ref()?;
    if let Some(replaced) = assignment.replaced.get(&node) {
        return Some(replaced.descriptor.as_ref()?.obstacle_to(own));
    }
    let Some(kept) = assignment.kept.get(&node) else {
        let retracts = |provider: usize| {
            let descriptor = topology.nodes[provider].descriptor.as_ref();
            is_stored(topology, checkpoint, provider) && descriptor.is_none_or(|own| own.has_updating_results)
        };
        let is_exposed = own.needs_retracted_rows && topology.providers(node).into_iter().any(retracts);
        return is_exposed
            .then(|| "it is new, and would get retractions of rows from before its start".to_owned());
    };
    let stored = kept.descriptor.as_ref()?;
    if matches!(topology.nodes[node].kind, NodeKind::Sink(_)) {
        return stored.change_to(own).filter(|_| stored.shape == own.shape);
    }
    let is_edited = !stored.is_identical(own) || kept.name != topology.state_names[node];
    let has_failing_rows =
        || topology.readers(node).into_iter().any(|reader| holds_notes(topology, checkpoint, reader));
    (is_edited && has_failing_rows())
        .then(|| "results that fail are held back, and may no longer fail".to_owned())
}

impl Fit {
    /// It gives the checkpoint's states the names that they have in this job.
    pub(super) fn of(topology: &Topology, checkpoint: &mut Checkpoint) -> Result<Self> {
        let assignment = state_assignment::rename_states(topology, checkpoint)?;
        let stored = checkpoint.sections.iter().filter_map(|section| section.name.split_once('/'));
        let mut stored: BTreeSet<_> =
            stored.filter(|(kind, _)| !OF_OPERATOR.contains(kind) && *kind != READ_SO_FAR).collect();
        assignment
            .replaced
            .values()
            .for_each(|replaced| _ = stored.remove(&(OPERATOR, replaced.name.as_str())));
        let mut states = Vec::new();
        let mut add = |kind: &str, name: &str, node, fate, cause| {
            let name = match kind {
                SINK if fate != Fate::NeedsRebuild => return,
                _ if name.starts_with(AUXILIARY) => return,
                SINK => format!("the updating rows that {name} has been given"),
                SOURCE => format!("the offsets of {name}"),
                GENERATOR => format!("the watermark of {name}"),
                _ => format!("the state of {name}"),
            };
            states.push(StateFit { name, fate, cause, kind: kind.to_owned(), node });
        };
        for (kind, node) in nodes_with_state(topology) {
            let (name, cause) =
                (topology.state_names[node].as_str(), obstacle(topology, checkpoint, &assignment, node));
            let fate = if stored.remove(&(kind, name)) { Fate::Kept } else { Fate::New };
            add(kind, name, Some(node), if cause.is_some() { Fate::NeedsRebuild } else { fate }, cause);
        }
        stored.into_iter().for_each(|(kind, name)| add(kind, name, None, Fate::Dropped, None));
        Ok(Self { checkpoint: checkpoint.id, states, assignment })
    }

    pub(super) fn with_fate(&self, fates: &[Fate]) -> impl Iterator<Item = &StateFit> {
        self.states.iter().filter(|state| fates.contains(&state.fate))
    }

    /// Fails if state would be lost or wrong without the user's leave. It returns what else the user should know.
    pub(super) fn check(
        &self,
        topology: &Topology,
        settings: &Settings,
        checkpoint: &Checkpoint,
    ) -> Result<Vec<String>> {
        let lost = || self.with_fate(&[Fate::Dropped, Fate::NeedsRebuild]);
        if lost().next().is_some() && !settings.ignore_unclaimed_state {
            let lines = |label: &str, fate| {
                self.with_fate(&[fate]).map(|state| format!("\n  {label}: {state}")).collect::<String>()
            };
            let has_descriptors = self.assignment.kept.values().any(|kept| kept.descriptor.is_some());
            let rebuild = if self.with_fate(&[Fate::NeedsRebuild]).next().is_some() {
                "Run it with `floodmark run --rebuild` to compute that state again from the sources. Or undo"
            } else if has_descriptors && lost().all(|state| state.kind == OPERATOR) {
                "Run it with `floodmark run --rebuild` to drop that state, and compute any new one from the sources. Or undo"
            } else {
                "Undo"
            };
            bail!(
                IncompatibleState,
                "the job no longer fits checkpoint {}{}{}{}\n{rebuild} the change, start afresh in another checkpoint \
                 location, or set '{ALLOW_UNCLAIMED_STATE}' to 'true' to give that state up.",
                self.checkpoint,
                lines("it has no place for", Fate::Dropped),
                lines("it needs a rebuild of", Fate::NeedsRebuild),
                lines("it has instead", Fate::New)
            );
        }
        let mut notices = self.assignment.notices.clone();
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
