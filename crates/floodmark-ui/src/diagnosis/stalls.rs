//! Why nothing is coming out: what waits, who holds it, and what would help.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use floodmark_base::show::plural;
use floodmark_runtime::monitor::{NodeReport, NodeRole, PartitionReport, PartitionState, Report};
use floodmark_runtime::source::Backlog;
use floodmark_time::calendar::{ShowTime, ShowWindow};
use floodmark_time::duration::millis;
use floodmark_time::{EpochMillis, MIN_WATERMARK};

use super::holders::open_partitions;
use super::{Remedies, holder, job_watermark};
use crate::show::{ShowDuration, show_backlog};

/// Why a watermark stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// The source has had no record at all.
    NoInput,
    /// The source's records reach the operator through no generator.
    NoWatermarks,
    /// A partition has never had a record.
    EmptyPartition,
    /// A partition is read to its end, and others have gone on.
    QuietPartition,
    /// Every partition is read to its end.
    AllQuiet,
    /// A partition gets records, but none is newer than an earlier one.
    StalePartition,
    /// Nothing arrives from where a partition is kept.
    UnansweredPartition,
    /// A partition has records that are not read yet.
    LaggingPartition,
    /// A generator over a merged stream emits nothing new.
    StillGenerator,
    /// A sink or operator does not return from a call.
    SlowNode,
}

/// Something that a job has been waiting for.
#[derive(Debug, Clone)]
pub struct Wait {
    cause: Cause,
    /// The node that waits.
    pub(super) node: usize,
    /// The source or node to blame, and its partition if it is one.
    culprit: (Arc<str>, Option<Arc<str>>),
    /// Whether any partition has stopped reading because it is too far ahead.
    has_parked: bool,
    /// What waits, who holds it, and what would help, on a line each.
    pub text: String,
}

impl Wait {
    fn new(cause: Cause, node: usize, culprit: &Arc<str>, text: String) -> Self {
        Self { cause, node, culprit: (Arc::clone(culprit), None), has_parked: false, text }
    }

    pub(super) fn has_the_cause_of(&self, other: &Self) -> bool {
        (self.cause, &self.culprit, self.has_parked) == (other.cause, &other.culprit, other.has_parked)
    }

    /// Whether it is put down to producers that send nothing.
    pub(super) fn blames_silence(&self) -> bool {
        matches!(self.cause, Cause::QuietPartition | Cause::AllQuiet)
    }

    /// The wait for a node that a worker is stuck in.
    pub(super) fn for_stuck(report: &Report, index: usize) -> Self {
        let node = &report.nodes[index];
        let (name, length) = (&node.name, whole_seconds(node.stuck_for.map_or(0, millis)));
        let trouble = match node.role {
            NodeRole::Sink if let Some(outage) = report.outages.first() => format!(
                "the sink {name} has waited for {length}, while the job cannot reach {}.\n\
                 The sources are held back, and nothing is lost.",
                outage.server
            ),
            NodeRole::Sink => format!(
                "the sink {name} is slow: one write has taken {length}.\n\
                 The sources are held back, and nothing is lost. Look at whatever reads or stores its output."
            ),
            _ => format!("{name} has been busy with one batch for {length}."),
        };
        let watermark =
            job_watermark(report).map(|time| format!("\nThe watermark stands at {}.", ShowTime(time)));
        let text = format!("nothing is coming out: {trouble}{}", watermark.unwrap_or_default());
        Self::new(Cause::SlowNode, index, name, text)
    }
}

fn whole_seconds(ms: i64) -> ShowDuration {
    ShowDuration(if ms < 1000 { ms } else { ms / 1000 * 1000 })
}

/// A node that has waited for too long.
pub(super) struct Overdue<'a> {
    pub(super) remedies: &'static Remedies,
    pub(super) patience: Duration,
    pub(super) report: &'a Report,
    pub(super) node: &'a NodeReport,
    pub(super) index: usize,
    pub(super) waited: Duration,
}

impl<'a> Overdue<'a> {
    /// The wait of a source that has had no record, in a job that has written nothing.
    pub(super) fn for_input(&self) -> Option<Wait> {
        let (name, activity) = (&self.node.name, &self.node.activity);
        let is_open = |partition: &PartitionReport| partition.state != PartitionState::Ended;
        let has_ended =
            !activity.may_grow && !activity.partitions.is_empty() && !activity.partitions.iter().any(is_open);
        let is_silent =
            self.report.nodes.iter().all(|node| node.role != NodeRole::Sink || node.activity.rows_in == 0);
        if self.node.role != NodeRole::Source || has_ended || !is_silent {
            return None;
        }
        let detail = match activity.partitions.iter().find(|p| p.state == PartitionState::Fetching) {
            Some(partition) => format!("Partition '{}' does not answer.", partition.name),
            None if activity.partitions.is_empty() => match self.report.outages.first() {
                Some(outage) => {
                    format!("It has no partitions yet, and the job waits for {}.", outage.server)
                }
                None if !activity.may_grow => {
                    "The job is still starting: it waits for its checkpoint location or a server.".to_owned()
                }
                None => "It has no partitions yet.".to_owned(),
            },
            None => {
                "Each of its partitions is empty, or has nothing new since the place where reading began."
                    .to_owned()
            }
        };
        let (noun, waited) = (self.remedies.source, whole_seconds(millis(self.waited)));
        let text = format!("nothing is coming out: {noun} {name} has had no records in {waited}.\n{detail}");
        Some(Wait::new(Cause::NoInput, self.index, name, text))
    }

    /// The wait of an operator that holds results or rows.
    pub(super) fn for_watermark(&self) -> Option<Wait> {
        if self.node.role != NodeRole::Operator {
            return None;
        }
        let blame = self
            .blame_missing_watermarks()
            .or_else(|| self.blame_folder())
            .or_else(|| self.blame_partition())
            .or_else(|| self.blame_finished_partitions())
            .or_else(|| self.blame_generator())?;
        let parked = self.describe_parked();
        let has_parked = parked.is_some();
        let lines: Vec<_> = [self.what_waits(), blame.text].into_iter().chain(parked).collect();
        Some(Wait { has_parked, text: lines.join("\n"), ..blame })
    }

    fn partitions(&self) -> impl Iterator<Item = (&'a NodeReport, &'a PartitionReport)> {
        open_partitions(self.report, &self.node.sources)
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

    /// The nearest generator on each path to the node, or the source if that path has none.
    fn watermark_origins(&self) -> impl Iterator<Item = &'a NodeReport> {
        let (mut unvisited, mut origins) = (BTreeSet::from_iter(self.node.inputs.clone()), Vec::new());
        // A node comes after those that it reads, so none is visited twice.
        while let Some(node) = unvisited.pop_last().map(|index| &self.report.nodes[index]) {
            match node.role {
                NodeRole::Source | NodeRole::Watermarks => origins.push(node),
                _ => unvisited.extend(&node.inputs),
            }
        }
        origins.into_iter()
    }

    fn blame_missing_watermarks(&self) -> Option<Wait> {
        let is_open = |source: &NodeReport| {
            source.activity.may_grow || self.partitions().any(|(other, _)| std::ptr::eq(other, source))
        };
        let source = self
            .watermark_origins()
            .find(|node| node.role == NodeRole::Source && !node.has_watermarks && is_open(node))?;
        let Remedies { source: noun, add_watermarks, .. } = self.remedies;
        let text = format!(
            "The {noun} {} has no watermarks, so event time moves only when it ends.\n\
             To give it some, {add_watermarks}.",
            source.name
        );
        Some(Wait::new(Cause::NoWatermarks, self.index, &source.name, text))
    }

    /// A watched folder whose files are all read, while another source has gone further.
    fn blame_folder(&self) -> Option<Wait> {
        let sources = || self.node.sources.iter().map(|&source| &self.report.nodes[source]);
        let highest = |source: &NodeReport| {
            source.activity.partitions.iter().map(|own| own.watermark).max().unwrap_or(MIN_WATERMARK)
        };
        let holds = |source: &&NodeReport| {
            let is_read = source.activity.partitions.iter().all(|own| own.state == PartitionState::Ended);
            source.has_watermarks
                && source.activity.may_grow
                && is_read
                && self.node.activity.watermark <= Some(highest(source))
        };
        let folder = sources().filter(holds).min_by_key(|source| highest(source))?;
        let is_lowest = holder(self.report, &self.node.sources)
            .is_none_or(|(_, other)| other.watermark > highest(folder));
        let text = format!(
            "The {} {} holds it: all its files are read, and it waits for more.\nTo go on without it, {}.",
            self.remedies.source, folder.name, self.remedies.idleness
        );
        let is_behind = is_lowest && sources().any(|other| highest(other) > highest(folder));
        is_behind.then(|| Wait::new(Cause::QuietPartition, self.index, &folder.name, text))
    }

    fn blame_partition(&self) -> Option<Wait> {
        let any_idle = || self.partitions().find(|(source, _)| source.has_watermarks);
        let (source, partition) = holder(self.report, &self.node.sources).or_else(any_idle)?;
        let cause = self.cause(partition);
        let (state, remedy) = self.describe(cause, partition);
        let (name, noun) = (&partition.name, self.remedies.source);
        let delay = match self.delay_behind(partition) {
            0 => String::new(),
            delay => format!(
                "Operators on the way, such as interval joins, keep it {} behind the {noun}'s, which is at {}.\n",
                ShowDuration(delay),
                ShowTime(partition.watermark)
            ),
        };
        let text =
            format!("{delay}Partition '{name}' of {noun} {} holds it: {state}.\n{remedy}", source.name);
        let culprit = (Arc::clone(&source.name), (cause != Cause::AllQuiet).then(|| Arc::clone(name)));
        Some(Wait { culprit, ..Wait::new(cause, self.index, &source.name, text) })
    }

    /// By how many milliseconds the node's watermark stays behind that of the slowest partition.
    fn delay_behind(&self, holder: &PartitionReport) -> i64 {
        // One that has just moved may still be on its way to the node.
        let has_settled = self.report.now.saturating_sub(holder.watermark_since) >= millis(self.patience / 2);
        let own = self.node.activity.watermark.filter(|&own| own != MIN_WATERMARK && has_settled);
        own.map_or(0, |own| holder.watermark.saturating_sub(own).max(0))
    }

    /// No partition is open, as in a watched folder whose files are all read.
    fn blame_finished_partitions(&self) -> Option<Wait> {
        let mut sources = self.node.sources.iter().map(|&source| &self.report.nodes[source]);
        let source = sources.find(|source| source.has_watermarks && source.activity.may_grow)?;
        let partitions = &source.activity.partitions;
        let last = partitions.iter().filter_map(|partition| Some((partition.last_record_at?, partition)));
        let last = last.max_by_key(|(at, _)| *at).map(|(at, partition)| {
            format!(": it has had no record {}, when it read '{}'", self.since(at), partition.name)
        });
        let text = format!(
            "The {} {} waits for a new file or partition{}.\nAll partitions are read to their end.\n{}",
            self.remedies.source,
            source.name,
            last.unwrap_or_default(),
            self.remedy_for_silence(partitions.first()),
        );
        Some(Wait::new(Cause::AllQuiet, self.index, &source.name, text))
    }

    fn blame_generator(&self) -> Option<Wait> {
        let generators = self.watermark_origins().filter(|node| node.role == NodeRole::Watermarks);
        let slowest = generators.filter_map(|node| Some((node.activity.watermark?, node)));
        let (_, generator) = slowest.min_by_key(|(watermark, _)| *watermark)?;
        let text = format!(
            "It comes from {}, which has had no record that would move it.\nTo fire all windows and stop, {}.",
            generator.name, self.remedies.drain
        );
        Some(Wait::new(Cause::StillGenerator, self.index, &generator.name, text))
    }

    fn cause(&self, holder: &PartitionReport) -> Cause {
        let is_read = |p: &PartitionReport| {
            matches!(p.state, PartitionState::CaughtUp | PartitionState::Idle | PartitionState::Ended)
        };
        // Without the holder, these would release the results.
        let is_ahead = |p: &PartitionReport| match &self.node.activity.pending {
            Some(pending) => p.watermark >= pending.needs_watermark.saturating_add(self.delay_behind(holder)),
            None => p.watermark > holder.watermark,
        };
        let all = self.node.sources.iter().flat_map(|&source| &self.report.nodes[source].activity.partitions);
        let mut others = all.filter(|other| !std::ptr::eq(*other, holder));
        let recently = self.report.now.saturating_sub(millis(self.patience));
        let recently = recently.max(holder.watermark_since.saturating_add(millis(self.patience / 2)));
        let has_backlog = !is_read(holder) && holder.backlog.is_some_and(|backlog| !backlog.is_empty());
        let gets_records = holder.last_record_at.is_some_and(|at| at > recently);
        // Bytes that give no records may lack the end of one.
        let is_catching_up =
            has_backlog && (gets_records || !matches!(holder.backlog, Some(Backlog::Bytes(_))));
        if holder.state == PartitionState::Fetching && (!is_catching_up || !self.report.outages.is_empty()) {
            Cause::UnansweredPartition
        } else if has_backlog {
            Cause::LaggingPartition
        } else if holder.state == PartitionState::Idle {
            Cause::AllQuiet
        } else if holder.records == 0 && holder.watermark == MIN_WATERMARK {
            Cause::EmptyPartition
        } else if gets_records {
            Cause::StalePartition
        } else if others.any(|other| !is_read(other) || is_ahead(other)) {
            Cause::QuietPartition
        } else {
            Cause::AllQuiet
        }
    }

    /// What a partition is doing, and what would help.
    fn describe(&self, cause: Cause, partition: &PartitionReport) -> (String, String) {
        let moved = self.since(partition.watermark_since);
        let last_record = self.since(partition.last_record_at.unwrap_or(partition.watermark_since));
        let go_on = match partition.idle_timeout {
            Some(timeout) => format!(
                "The job goes on without it once it has been so for its idle timeout of {}.",
                ShowDuration(millis(timeout))
            ),
            None => format!("To go on without it, {}.", self.remedies.idleness),
        };
        match cause {
            Cause::EmptyPartition => (format!("it is empty, with no record {moved}"), go_on),
            Cause::QuietPartition => (format!("it is quiet, with no record {last_record}"), go_on),
            Cause::AllQuiet => (
                format!("it is quiet, with no record {last_record}.\nAll partitions are read to their end"),
                self.remedy_for_silence(Some(partition)),
            ),
            Cause::StalePartition => (
                format!(
                    "it gets records, but none newer than {} {moved}",
                    ShowTime(partition.timestamps.largest)
                ),
                format!(
                    "Check that their event time advances. If one record was far ahead, {}.",
                    self.remedies.for_jump(partition)
                ),
            ),
            Cause::UnansweredPartition => {
                let servers: Vec<_> =
                    self.report.outages.iter().map(|outage| outage.server.as_str()).collect();
                let advice = if servers.is_empty() {
                    "Look at its server, or for a file, at its end: a line or a quote may be unfinished"
                        .to_owned()
                } else {
                    format!("The job cannot reach {}", servers.join(" or "))
                };
                (
                    format!("nothing arrives, with no record {last_record}"),
                    format!("It may have unread records, so no idle timeout applies. {advice}."),
                )
            }
            _ => {
                let backlog = partition.backlog.and_then(show_backlog);
                let backlog = backlog.map(|text| format!(" with a backlog of {text},")).unwrap_or_default();
                (
                    format!("it is lagging,{backlog} and its watermark has not moved {moved}"),
                    "It may have unread records, so no idle timeout applies. Look at the server or disk that \
                     holds it, or add workers."
                        .to_owned(),
                )
            }
        }
    }

    fn remedy_for_silence(&self, partition: Option<&PartitionReport>) -> String {
        let Remedies { follow_clock, drain, .. } = self.remedies;
        let clock = match partition.and_then(|partition| partition.follow_clock_after) {
            Some(delay) => format!(
                "The watermark follows the clock once all partitions have been so for {}, if it has a time to start from.",
                ShowDuration(millis(delay))
            ),
            None => {
                format!("Only a newer record moves a watermark. To move it with the clock, {follow_clock}.")
            }
        };
        format!("{clock}\nTo fire all windows and stop, {drain}.")
    }

    fn since(&self, at: EpochMillis) -> String {
        let ago = whole_seconds(self.report.now.saturating_sub(at));
        format!("since {} UTC, {ago} ago", ShowTime(at - at.rem_euclid(1000)))
    }

    fn describe_parked(&self) -> Option<String> {
        let parked = || self.partitions().map(|(_, p)| p).filter(|p| p.state == PartitionState::Parked);
        let furthest = parked().max_by_key(|partition| partition.watermark)?;
        let others = match parked().count() - 1 {
            0 => String::new(),
            more => format!(" (with {more} more)"),
        };
        Some(format!(
            "Partition '{}'{others} is parked at {}, too far ahead to read on. If a wrong clock took it there, {}.",
            furthest.name,
            ShowTime(furthest.watermark),
            self.remedies.for_jump(furthest),
        ))
    }
}
