//! What a job has done.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use floodmark_runtime::Outcome;
use floodmark_runtime::monitor::{NodeRole, Report};
use floodmark_ui::diagnosis::{Totals, Verdicts, Vocabulary};

use crate::Timestamp;

/// The counts of one run of a job. `Display` gives a summary, with the way to drop fewer records.
///
/// ```
/// # use std::time::Duration;
/// # use floodmark::prelude::*;
/// let env = StreamExecutionEnvironment::new();
/// let strategy = WatermarkStrategy::for_monotonous_timestamps()
///     .with_timestamp_assigner(|s| Timestamp::from_secs(*s));
/// let seconds = env.from_data([1, 70, 2]).assign_timestamps_and_watermarks(strategy);
/// seconds.window_all(TumblingEventTimeWindows::of(Duration::from_mins(1))).count().print();
/// let report = env.execute()?;
/// assert_eq!((report.read, report.late, report.written), (3, 1, 2));
/// # Ok::<(), floodmark::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(alias = "JobExecutionResult")]
pub struct JobReport {
    /// How the job has ended.
    pub status: JobStatus,
    /// How long it has run.
    pub elapsed: Duration,
    /// The records of all sources.
    pub read: u64,
    /// The records that operators have dropped as late. Those in a side output are not among them.
    pub late: u64,
    /// The records that reached a sink.
    pub written: u64,
    /// Each source, by name.
    pub sources: Vec<SourceReport>,
    /// Each operator that has state, in the order in which they were added.
    pub operators: Vec<OperatorReport>,
    /// The checkpoint that this run went on from.
    pub restored_checkpoint: Option<u64>,
    summary: Vec<String>,
}

/// How a job has ended, if it has not failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStatus {
    /// It is not known yet: the report is from [`JobClient::report`](crate::JobClient::report).
    Running,
    /// Its input has ended, or it was drained, and every window has fired.
    Finished,
    /// It was stopped, with its open windows in the last checkpoint if it stores any.
    Stopped,
    /// It was cancelled.
    Cancelled,
}

/// What has become of the records of a source or operator.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordCounts {
    /// All of them: the sum of the fields down to `pending`. One that several operators judge counts once,
    /// under the worst of their verdicts.
    pub read: u64,
    /// No operator has found them late.
    pub on_time: u64,
    /// They came after their window had fired, but within the allowed lateness.
    pub late_accepted: u64,
    /// They were too late for some of their windows, and count in the others.
    pub partly_late: u64,
    /// They were too late, and went to a side output for late data.
    pub late_diverted: u64,
    /// They were dropped as late.
    pub late: u64,
    /// They gave no record: they were malformed, or empty like a Kafka tombstone.
    pub skipped: u64,
    /// SQL has dropped them because they had no event time.
    pub no_timestamp: u64,
    /// They wait for slower partitions.
    pub pending: u64,
    /// They were skipped or, in SQL, kept with NULL for what could not be read.
    pub malformed: u64,
    /// They were so far ahead that they moved no watermark, and were then judged like any other.
    pub suspect: u64,
}

/// One source in a [`JobReport`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SourceReport {
    /// Its name, which [`DataStream::name`](crate::DataStream::name) can set.
    pub name: String,
    /// What has become of its records anywhere in the job.
    pub records: RecordCounts,
    /// The records that were older than an earlier one of their partition.
    pub out_of_order: u64,
}

/// One operator in a [`JobReport`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OperatorReport {
    /// Its name, which [`DataStream::name`](crate::DataStream::name) can set.
    pub name: String,
    /// What it has done with its input.
    pub records: RecordCounts,
    /// Its results.
    pub emitted: u64,
    /// Its watermark, the lowest over the workers.
    pub watermark: Timestamp,
    /// Roughly the memory that its state takes.
    pub state_bytes: u64,
    /// The size of its state files: what has spilled, and what checkpoints are made of.
    pub state_disk_bytes: u64,
}

fn counts(verdicts: Verdicts) -> RecordCounts {
    RecordCounts {
        read: verdicts.read,
        on_time: verdicts.on_time,
        late_accepted: verdicts.late_accepted,
        partly_late: verdicts.partly_late,
        late_diverted: verdicts.late_diverted,
        late: verdicts.late,
        skipped: verdicts.skipped,
        no_timestamp: verdicts.no_timestamp,
        pending: verdicts.pending,
        malformed: verdicts.malformed,
        suspect: verdicts.suspect,
    }
}

impl JobReport {
    pub(crate) fn new(
        report: &Report,
        outcome: Option<Outcome>,
        vocabulary: Vocabulary,
        dropped_file: Option<&Path>,
    ) -> Self {
        let totals = Totals::of([report]);
        let sources = totals.tables.iter().map(|(name, table)| SourceReport {
            name: name.to_string(),
            records: counts(table.verdicts),
            out_of_order: table.out_of_order,
        });
        let nodes = report.nodes.iter().filter(|node| node.role == NodeRole::Operator);
        let operators = totals.operators.iter().zip(nodes).map(|(operator, node)| OperatorReport {
            name: operator.name.to_string(),
            records: counts(operator.verdicts),
            emitted: operator.emitted,
            watermark: node.activity.watermark.map_or(Timestamp::MIN, Timestamp::from_millis),
            state_bytes: node.activity.state_bytes,
            state_disk_bytes: node.activity.state_disk_bytes,
        });
        Self {
            status: match outcome {
                None => JobStatus::Running,
                Some(Outcome::Finished | Outcome::Drained) => JobStatus::Finished,
                Some(Outcome::Stopped) => JobStatus::Stopped,
                Some(_) => JobStatus::Cancelled,
            },
            elapsed: report.elapsed,
            read: totals.read(),
            late: totals.late(),
            written: totals.written,
            sources: sources.collect(),
            operators: operators.collect(),
            restored_checkpoint: report.restored_checkpoint,
            summary: totals.summary(vocabulary, dropped_file),
        }
    }
}

impl fmt::Display for JobReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary.join("\n"))
    }
}
