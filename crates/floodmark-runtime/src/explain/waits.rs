//! Why is nothing coming out?

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use floodmark_time::calendar::ShowTime;
use floodmark_time::duration::millis;
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use serde::Serialize;

use super::{ShowCount, ShowDuration, ShowWindow, Vocabulary, plural};
use crate::monitor::{NodeReport, NodeRole, PartitionReport, PartitionState, Report};

/// A wait that ends and comes back with the same cause is not news until this much later.
const REPEAT_AFTER: Duration = Duration::from_secs(600);

/// Why a watermark stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// The source has had no record at all.
    NoInput,
    /// A partition has never had a record.
    EmptyPartition,
    /// A partition is read to its end, and others have gone on.
    QuietPartition,
    /// Every partition is read to its end.
    AllQuiet,
    /// A partition gets records, but none is newer than an earlier one.
    StalePartition,
    /// A partition has records that are not read yet.
    LaggingPartition,
    SlowSink,
    SlowOperator,
}

/// Something that a job has been waiting for.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Wait {
    pub cause: Cause,
    /// The partition or node to blame.
    pub culprit: Option<Arc<str>>,
    /// The partitions that have stopped reading because they are too far ahead.
    pub parked: u64,
    /// What waits, who holds it, and what would help, on a line each.
    pub text: String,
}

impl Wait {
    fn has_the_cause_of(&self, other: &Self) -> bool {
        (self.cause, &self.culprit, self.parked > 0) == (other.cause, &other.culprit, other.parked > 0)
    }
}

pub(super) struct Waits {
    vocabulary: Vocabulary,
    patience: Duration,
    /// For each node with something waiting: the sign of progress, and since when it has been the same.
    standing: HashMap<usize, ((Option<EpochMillis>, u64), Duration)>,
    /// The sources that have ever had to wait for records.
    live_sources: HashSet<usize>,
    current: Option<Wait>,
    /// The last wait that was told, and when it last held.
    told: Option<(Wait, Duration)>,
}

impl Waits {
    pub(super) fn new(vocabulary: Vocabulary, patience: Duration) -> Self {
        Self {
            vocabulary,
            patience,
            standing: HashMap::new(),
            live_sources: HashSet::new(),
            current: None,
            told: None,
        }
    }

    pub(super) fn current(&self) -> Option<&Wait> {
        self.current.as_ref()
    }

    /// The explanation, if there is a wait and its cause is new.
    pub(super) fn review(&mut self, report: &Report) -> Option<String> {
        let found = self.find(report).filter(|_| !report.has_ended);
        let previous = std::mem::replace(&mut self.current, found)?;
        // A partition's state flickers as records come, so a cause must hold for two reviews.
        let wait = self.current.as_ref().filter(|wait| wait.has_the_cause_of(&previous))?;
        let told = self.told.replace((wait.clone(), report.elapsed));
        let is_known =
            told.is_some_and(|(told, at)| wait.has_the_cause_of(&told) && report.elapsed < at + REPEAT_AFTER);
        (!is_known).then(|| wait.text.clone())
    }

    fn find(&mut self, report: &Report) -> Option<Wait> {
        let is_live = |&index: &usize| {
            report.nodes[index].role == NodeRole::Source && !is_all_there(&report.nodes[index])
        };
        self.live_sources.extend((0..report.nodes.len()).filter(is_live));
        let mut overdue = Vec::new();
        for (index, node) in report.nodes.iter().enumerate() {
            let Some(progress) = progress(report, node, &self.live_sources) else {
                self.standing.remove(&index);
                continue;
            };
            let (known, since) = self.standing.entry(index).or_insert((progress, report.elapsed));
            if *known != progress {
                (*known, *since) = (progress, report.elapsed);
            }
            let waited = report.elapsed.saturating_sub(*since);
            if waited >= self.patience {
                overdue.push(Scene {
                    vocabulary: self.vocabulary,
                    patience: self.patience,
                    report,
                    node,
                    waited,
                });
            }
        }
        // A stuck worker publishes nothing, so all else that the report says may be old.
        let is_stuck = |node: &&NodeReport| node.stuck_for.is_some_and(|length| length >= self.patience);
        if let Some(node) = report.nodes.iter().rev().find(is_stuck) {
            return Some(stuck(report, node));
        }
        if report.nodes.iter().any(|node| node.role == NodeRole::Sink && node.stuck_for.is_some()) {
            return self.current.clone();
        }
        overdue.iter().find_map(Scene::held_results).or_else(|| overdue.iter().find_map(Scene::no_input))
    }
}

/// For a node that waits, something that changes whenever it gets closer.
fn progress(
    report: &Report,
    node: &NodeReport,
    live_sources: &HashSet<usize>,
) -> Option<(Option<EpochMillis>, u64)> {
    let activity = &node.activity;
    let waits = match node.role {
        NodeRole::Source => activity.rows_in == 0,
        NodeRole::Operator => activity.pending.is_some() || activity.held_rows > 0,
        _ => false,
    };
    // Input that ends will fire everything, so reading it is progress, as it is in batch mode.
    let read_from =
        |source: &usize| (!live_sources.contains(source)).then_some(report.nodes[*source].activity.rows_in);
    let read = node.sources.iter().map(read_from).sum::<Option<u64>>();
    waits.then_some((activity.watermark, read.unwrap_or(0)))
}

/// Whether a source ends and never waits for records. A pipe is taken to end, but may do the latter.
pub fn is_all_there(source: &NodeReport) -> bool {
    source.is_bounded && source.activity.partitions.iter().all(|p| p.state != PartitionState::CaughtUp)
}

fn partitions<'a>(
    report: &'a Report,
    sources: &'a [usize],
) -> impl Iterator<Item = (&'a NodeReport, &'a PartitionReport)> {
    let sources = sources.iter().map(|&source| &report.nodes[source]);
    let all = sources
        .flat_map(|source| source.activity.partitions.iter().map(move |partition| (source, partition)));
    all.filter(|(_, partition)| partition.state != PartitionState::Ended)
}

/// Of these sources' partitions, the one that holds the watermark back, with its source.
pub fn holder<'a>(report: &'a Report, sources: &'a [usize]) -> Option<(&'a NodeReport, &'a PartitionReport)> {
    let active = partitions(report, sources)
        .filter(|(source, p)| source.has_watermarks && p.state != PartitionState::Idle);
    active.min_by_key(|(_, partition)| partition.watermark)
}

/// How far event time has come in the slowest partition or, once all have ended, in the last one.
pub fn job_watermark(report: &Report) -> Option<EpochMillis> {
    let sources: Vec<_> = (0..report.nodes.len()).filter(|&node| report.nodes[node].has_watermarks).collect();
    let all = sources.iter().flat_map(|&source| &report.nodes[source].activity.partitions);
    let slowest = holder(report, &sources).map(|(_, partition)| partition.watermark);
    slowest.or_else(|| all.map(|partition| partition.watermark).max()).filter(|&time| time != MIN_WATERMARK)
}

fn stuck(report: &Report, node: &NodeReport) -> Wait {
    let (name, length) = (&node.name, whole_seconds(node.stuck_for.map_or(0, millis)));
    let (cause, trouble) = match node.role {
        NodeRole::Sink => (
            Cause::SlowSink,
            format!(
                "the sink {name} is slow: one write has taken {length}.\n\
                 The sources are held back, and nothing is lost. Look at whatever reads or stores its output."
            ),
        ),
        _ => (Cause::SlowOperator, format!("{name} has been busy with one batch for {length}.")),
    };
    let watermark = job_watermark(report);
    let watermark =
        watermark.map_or(String::new(), |time| format!("\nThe watermark stands at {}.", ShowTime(time)));
    let text = format!("nothing is coming out: {trouble}{watermark}");
    Wait { cause, culprit: Some(Arc::clone(name)), parked: 0, text }
}

fn whole_seconds(ms: i64) -> ShowDuration {
    ShowDuration(if ms < 1000 { ms } else { ms / 1000 * 1000 })
}

/// A node that has waited for too long.
struct Scene<'a> {
    vocabulary: Vocabulary,
    patience: Duration,
    report: &'a Report,
    node: &'a NodeReport,
    waited: Duration,
}

impl Scene<'_> {
    fn no_input(&self) -> Option<Wait> {
        let partitions = &self.node.activity.partitions;
        let has_ended = !partitions.is_empty() && partitions.iter().all(|p| p.state == PartitionState::Ended);
        let is_silent =
            self.report.nodes.iter().all(|node| node.role != NodeRole::Sink || node.activity.rows_in == 0);
        if self.node.role != NodeRole::Source || has_ended || !is_silent {
            return None;
        }
        let detail = match partitions.iter().find(|partition| partition.state == PartitionState::Fetching) {
            Some(partition) => format!("Partition '{}' does not answer.", partition.name),
            None if partitions.is_empty() => "It has no partitions yet.".to_owned(),
            None => {
                "Each of its partitions is empty, or has nothing new since the place where reading began."
                    .to_owned()
            }
        };
        let (noun, name) = (self.vocabulary.remedies().source, &self.node.name);
        let waited = whole_seconds(millis(self.waited));
        let text = format!("nothing is coming out: {noun} {name} has had no records in {waited}.\n{detail}");
        Some(Wait { cause: Cause::NoInput, culprit: Some(Arc::clone(name)), parked: 0, text })
    }

    fn held_results(&self) -> Option<Wait> {
        if self.node.role != NodeRole::Operator {
            return None;
        }
        let all = || partitions(self.report, &self.node.sources);
        let has_watermarks = |(source, _): &(&NodeReport, _)| source.has_watermarks;
        let has_no_partitions =
            |source: &&NodeReport| source.has_watermarks && source.activity.partitions.is_empty();
        let holder = holder(self.report, &self.node.sources);
        let mut sources = self.node.sources.iter().map(|&source| &self.report.nodes[source]);
        let (cause, culprit, blame) = if let Some(source) = sources.find(has_no_partitions) {
            let noun = self.vocabulary.remedies().source;
            (
                Cause::NoInput,
                Some(&source.name),
                format!("The {noun} {} holds it: it has no partitions yet.", source.name),
            )
        } else {
            let (source, partition) = holder.or_else(|| all().find(has_watermarks))?;
            let cause = self.cause(partition);
            (
                cause,
                Some(&partition.name).filter(|_| cause != Cause::AllQuiet),
                self.blame(cause, source, partition),
            )
        };
        let parked: Vec<_> = all().map(|(_, p)| p).filter(|p| p.state == PartitionState::Parked).collect();
        let lines = [Some(self.what_waits()), Some(blame), self.describe_parked(&parked)];
        let text = lines.into_iter().flatten().collect::<Vec<_>>().join("\n");
        Some(Wait { cause, culprit: culprit.cloned(), parked: parked.len() as u64, text })
    }

    fn what_waits(&self) -> String {
        let (name, activity) = (&self.node.name, &self.node.activity);
        let waited = whole_seconds(millis(self.waited));
        let what = match &activity.pending {
            Some(pending) => {
                let window = pending.window.map(|(start, end)| format!("window {}", ShowWindow(start, end)));
                let what = window.unwrap_or_else(|| "the next result".to_owned());
                format!("{what} of {name} needs the watermark to reach {}", ShowTime(pending.needs_watermark))
            }
            None => format!("{name} holds {} until the watermark moves", plural(activity.held_rows, "row")),
        };
        let stands = match activity.watermark {
            None | Some(MIN_WATERMARK) => format!("There is no watermark yet, after {waited}."),
            Some(watermark) => format!("The watermark has stood at {} for {waited}.", ShowTime(watermark)),
        };
        format!("nothing is coming out: {what}.\n{stands}")
    }

    fn cause(&self, holder: &PartitionReport) -> Cause {
        let activity = &self.node.activity;
        let is_read =
            |p: &PartitionReport| matches!(p.state, PartitionState::CaughtUp | PartitionState::Idle);
        // Without the holder, these would release the results.
        let is_ahead = |p: &PartitionReport| match &activity.pending {
            Some(pending) => p.watermark >= pending.needs_watermark,
            None => p.watermark > holder.watermark,
        };
        let mut all = partitions(self.report, &self.node.sources).map(|(_, partition)| partition);
        let recently = self.report.now.saturating_sub(millis(self.patience));
        let recently = recently.max(holder.watermark_since.saturating_add(millis(self.patience / 2)));
        if holder.state == PartitionState::Fetching
            || (!is_read(holder) && holder.backlog.is_some_and(|count| count > 0))
        {
            Cause::LaggingPartition
        } else if holder.state == PartitionState::Idle {
            Cause::AllQuiet
        } else if holder.records == 0 && holder.watermark == MIN_WATERMARK {
            Cause::EmptyPartition
        } else if holder.last_record_at.is_some_and(|at| at > recently) {
            Cause::StalePartition
        } else if all.any(|other| !std::ptr::eq(other, holder) && (!is_read(other) || is_ahead(other))) {
            Cause::QuietPartition
        } else {
            Cause::AllQuiet
        }
    }

    fn blame(&self, cause: Cause, source: &NodeReport, partition: &PartitionReport) -> String {
        let remedies = self.vocabulary.remedies();
        let since = |at: EpochMillis| {
            let ago = whole_seconds(self.report.now.saturating_sub(at));
            format!("since {} UTC, {ago} ago", ShowTime(at - at.rem_euclid(1000)))
        };
        let moved = since(partition.watermark_since);
        let last_record = since(partition.last_record_at.unwrap_or(partition.watermark_since));
        let go_on = format!("To go on without it, {}.", remedies.idleness);
        let (state, remedy) = match cause {
            Cause::EmptyPartition => (format!("it is empty, with no record {moved}"), go_on),
            Cause::QuietPartition => (format!("it is quiet, with no record {last_record}"), go_on),
            Cause::AllQuiet => (
                format!("it is quiet, with no record {last_record}.\nAll partitions are read to their end"),
                format!(
                    "Only a newer record moves a watermark. To move it with the clock, {}.\n\
                     To fire all windows and stop, {}.",
                    remedies.follow_clock, remedies.drain
                ),
            ),
            Cause::StalePartition => (
                format!(
                    "it gets records, but none newer than {} {moved}",
                    ShowTime(partition.timestamps.largest)
                ),
                format!(
                    "Check that their event time advances. If one record was far ahead, {}.",
                    remedies.max_jump
                ),
            ),
            _ => {
                let backlog = partition
                    .backlog
                    .filter(|&count| count > 0)
                    .map(|count| format!(" with a backlog of {},", ShowCount(count)));
                (
                    format!("it is lagging,{} and its watermark has not moved {moved}", backlog.unwrap_or_default()),
                    "It may have unread records, so no idle timeout applies. Look at the server or disk that holds it, \
                     or add workers."
                        .to_owned(),
                )
            }
        };
        format!(
            "Partition '{}' of {} {} holds it: {state}.\n{remedy}",
            partition.name, remedies.source, source.name
        )
    }

    fn describe_parked(&self, parked: &[&PartitionReport]) -> Option<String> {
        let furthest = parked.iter().max_by_key(|partition| partition.watermark)?;
        let others =
            if parked.len() > 1 { format!(" (with {} more)", parked.len() - 1) } else { String::new() };
        Some(format!(
            "Partition '{}'{others} is parked at {}, too far ahead to read on. If a wrong clock took it there, {}.",
            furthest.name,
            ShowTime(furthest.watermark),
            self.vocabulary.remedies().max_jump,
        ))
    }
}
