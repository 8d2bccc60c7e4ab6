//! What a job logs, so that a night's trouble can be reconstructed. A healthy job is nearly silent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use floodmark_base::show::plural;
use floodmark_runtime::monitor::{NodeRole, Observer, PartitionState, Report};
use tracing::{info, warn};

use super::{Problem, ProblemKind};

/// The target of the events that someone at a terminal need not be told.
pub const ROUTINE: &str = "floodmark::routine";

/// The workers tell of the first partitions one by one.
const SETTLING: Duration = Duration::from_secs(1);
/// A watched folder finds files all the time.
const PARTITIONS_INTERVAL: Duration = Duration::from_mins(1);
const NAMED_PARTITIONS: usize = 3;

/// Logs what connectors have to say.
pub struct Log;

impl Observer for Log {
    fn on_notice(&self, text: &str) {
        info!(target: "floodmark", "{text}");
    }

    fn on_warning(&self, text: &str) {
        warn!(target: "floodmark", "{text}");
    }
}

/// Logs what changes from one report to the next.
#[derive(Default)]
pub(super) struct Changes {
    starts: u64,
    failed_checkpoints: u64,
    problems: Vec<Problem>,
    /// By source, the partitions that were last logged, and whether each had ended.
    partitions: BTreeMap<usize, BTreeMap<Arc<str>, bool>>,
    /// By source, how many it had had by then.
    partition_counts: BTreeMap<usize, u64>,
    next_partitions_at: Duration,
}

impl Changes {
    pub(super) fn log(&mut self, report: &Report, problems: &[Problem]) {
        if std::mem::replace(&mut self.starts, report.starts) != report.starts {
            self.next_partitions_at = report.elapsed + SETTLING;
            // A partition that new workers have yet to tell of is not lost.
            self.partitions.clear();
            self.partition_counts.clear();
            if let Some(checkpoint) = report.restored_checkpoint {
                info!(target: ROUTINE, checkpoint, "restored checkpoint {checkpoint}, with {} of state files", plural(report.restored_bytes, "byte"));
            }
        }
        if std::mem::replace(&mut self.failed_checkpoints, report.failed_checkpoints)
            != report.failed_checkpoints
        {
            warn!(target: ROUTINE, "a checkpoint has failed");
        }
        self.log_problems(report, problems);
        if report.starts > 0
            && (report.elapsed >= self.next_partitions_at || report.has_ended)
            && self.log_partitions(report)
        {
            self.next_partitions_at = report.elapsed + PARTITIONS_INTERVAL;
        }
    }

    /// Outages and restarts are told where they begin and end.
    fn log_problems(&mut self, report: &Report, problems: &[Problem]) {
        let of_kind = |problems: &[Problem], kind| {
            problems.iter().find(|problem| problem.kind == kind).map(|problem| problem.text.clone())
        };
        for kind in [ProblemKind::SlowCheckpoint, ProblemKind::FrozenWorker] {
            match (of_kind(&self.problems, kind), of_kind(problems, kind)) {
                (None, Some(text)) => warn!(target: ROUTINE, "{text}"),
                (Some(text), None) if !report.has_ended => info!(target: ROUTINE, "{text}, and that is over"),
                _ => {}
            }
        }
        self.problems = problems.to_vec();
    }

    fn log_partitions(&mut self, report: &Report) -> bool {
        let mut has_logged = false;
        for (index, source) in
            report.nodes.iter().enumerate().filter(|(_, node)| node.role == NodeRole::Source)
        {
            let present: BTreeMap<_, _> = source
                .activity
                .partitions
                .iter()
                .map(|own| (Arc::clone(&own.name), own.state == PartitionState::Ended))
                .collect();
            let known = self.partitions.entry(index).or_default();
            let found: BTreeSet<_> = present.keys().filter(|name| !known.contains_key(*name)).collect();
            // Those that have ended drop out of reports by themselves.
            let lost: BTreeSet<_> = known
                .iter()
                .filter(|(name, has_ended)| !**has_ended && !present.contains_key(*name))
                .map(|(name, _)| name)
                .collect();
            let count = present.len() as u64 + source.activity.unlisted_partitions.count;
            let new_count = count
                .saturating_sub(self.partition_counts.insert(index, count).unwrap_or(0))
                .max(found.len() as u64);
            for (verb, count, names) in
                [("found", new_count, found), ("no longer has", lost.len() as u64, lost)]
                    .into_iter()
                    .filter(|(.., names)| !names.is_empty())
            {
                let shown: Vec<_> = names
                    .iter()
                    .take(NAMED_PARTITIONS)
                    .map(|name| &***name)
                    .chain((names.len() > NAMED_PARTITIONS).then_some("..."))
                    .collect();
                info!(target: ROUTINE, table = &*source.name, "{} {verb} {}: {}", source.name, plural(count, "partition"), shown.join(", "));
                has_logged = true;
            }
            *known = present;
        }
        has_logged
    }
}
