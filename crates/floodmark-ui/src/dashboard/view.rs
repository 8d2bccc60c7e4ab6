//! The JSON that the page draws. It is not a stable interface.

use std::collections::BTreeSet;

use floodmark_runtime::monitor::{NodeReport, NodeRole, PartitionReport, PartitionState, Report};
use floodmark_time::calendar::{ShowTime, ShowWindow};
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use serde_json::{Value, json};

use super::Shown;
use crate::diagnosis::{Totals, holder, job_watermark, records_into};
use crate::show::{ShowDuration, show_backlog};

const MOST_PARTITIONS: usize = 100;
const MOST_CHECKPOINTS: usize = 5;

/// A partition with the index of its source's node.
type Placed<'a> = (usize, &'a PartitionReport);

pub(super) fn state(title: &str, job: &Shown, chosen: Option<&str>) -> Value {
    let latest = job.latest.lock().clone();
    let (report, remedies) = (&*latest.report, job.vocabulary.remedies());
    let totals = Totals::of([report]);
    let sources: Vec<_> =
        (0..report.nodes.len()).filter(|&node| report.nodes[node].role == NodeRole::Source).collect();
    let holder = holder(report, &sources).map(|(_, partition)| partition).filter(|_| !report.has_ended);
    let (partitions, partition_count) = shown_partitions(report, &sources);
    let chosen = partitions.iter().find(|placed| Some(id(placed).as_str()) == chosen);
    let plot = chosen.into_iter().chain(&partitions).find_map(|placed| plot(job, report, placed));
    let checkpoints = report.checkpoints.iter().rev().take(MOST_CHECKPOINTS).map(|checkpoint| {
        json!({
            "id": checkpoint.id,
            "age": ShowDuration((report.now - checkpoint.completed_at) / 1000 * 1000).to_string(),
            "took": ShowDuration(checkpoint.duration.as_millis() as i64).to_string(),
            "bytes": checkpoint.size_bytes,
            "written_bytes": checkpoint.written_bytes,
        })
    });
    json!({
        "title": title,
        "words": {
            "source": remedies.source,
            "see_dropped": remedies.see_dropped,
            "checkpoints": remedies.checkpoints,
        },
        "status": latest.status(),
        "elapsed_ms": totals.elapsed_ms,
        "elapsed": ShowDuration(totals.elapsed_ms as i64).to_string(),
        "workers": job.workers,
        "failure": latest.failure,
        "wait": latest.wait,
        "warnings": latest.warnings,
        "read": totals.read(),
        "late": totals.late(),
        "written": totals.written,
        "tables": totals.tables,
        "watermark": job_watermark(report).map(show),
        "nodes": report.nodes.iter().map(|each| node(report, each)).collect::<Value>(),
        "partitions": partitions.iter().map(|placed| partition(report, placed, holder)).collect::<Value>(),
        "partition_count": partition_count,
        "plot": plot,
        "checkpoints": checkpoints.collect::<Value>(),
        "dropped": job.samples.dropped(),
    })
}

/// Lowest for the partitions that hold time back.
pub(super) fn urgency(partition: &PartitionReport) -> (bool, bool, EpochMillis) {
    (partition.state == PartitionState::Ended, partition.state == PartitionState::Idle, partition.watermark)
}

/// The most urgent ones in their usual order, and how many there are in all.
fn shown_partitions<'a>(report: &'a Report, sources: &[usize]) -> (Vec<Placed<'a>>, usize) {
    let of_source =
        |&node: &usize| report.nodes[node].activity.partitions.iter().map(move |partition| (node, partition));
    let mut partitions: Vec<_> = sources.iter().flat_map(of_source).collect();
    let count = partitions.len();
    partitions.sort_by_key(|(_, partition)| urgency(partition));
    partitions.truncate(MOST_PARTITIONS);
    partitions.sort_by_key(|(node, partition)| (*node, partition.index));
    (partitions, count)
}

fn id((node, partition): &Placed<'_>) -> String {
    format!("{node}.{}", partition.index)
}

fn show(time: EpochMillis) -> String {
    ShowTime(time).to_string()
}

fn known(time: EpochMillis) -> Option<EpochMillis> {
    (time != MIN_WATERMARK).then_some(time)
}

fn node(report: &Report, node: &NodeReport) -> Value {
    let activity = &node.activity;
    let held_back = |partition: &&PartitionReport| partition.state == PartitionState::Backpressured;
    let pending = activity.pending.as_ref().map(|pending| {
        json!({
            "window": pending.window.map(|(start, end)| ShowWindow(start, end).to_string()),
            "needs": show(pending.needs_watermark),
            "results": pending.results,
        })
    });
    json!({
        "name": node.name,
        "role": node.role,
        "inputs": node.inputs.iter().collect::<BTreeSet<_>>(),
        "rows": records_into(report, node),
        "busy_ms": activity.busy.as_secs_f64() * 1000.0,
        "is_stuck": node.stuck_for.is_some(),
        "is_backpressured": activity.partitions.iter().any(|partition| held_back(&partition)),
        "watermark": activity.watermark.filter(|_| node.role == NodeRole::Operator).map(show),
        "state_bytes": activity.state_bytes,
        "state_disk_bytes": activity.state_disk_bytes,
        "held_rows": activity.held_rows,
        "late": activity.counts.late,
        "pending": pending,
    })
}

fn partition(report: &Report, placed: &Placed<'_>, holder: Option<&PartitionReport>) -> Value {
    let (node, partition) = *placed;
    json!({
        "id": id(placed),
        "table": report.nodes[node].name,
        "name": partition.name,
        "state": partition.state,
        "records": partition.records,
        "backlog": partition.backlog.and_then(show_backlog),
        "watermark": show(partition.watermark),
        "holds_time": holder.is_some_and(|holder| std::ptr::eq(holder, partition)),
    })
}

/// Each point is its time, the watermark after it, and its verdict.
fn plot(job: &Shown, report: &Report, placed: &Placed<'_>) -> Option<Value> {
    let (table, partition) = (&report.nodes[placed.0].name, &placed.1.name);
    let stretch = job.samples.stretch(table, partition)?;
    let points = stretch.points.iter().map(|point| {
        let verdict = match point {
            _ if point.is_dropped => "late",
            _ if point.is_suspect => "suspect",
            _ if point.timestamp < point.watermark => "behind",
            _ => "on-time",
        };
        json!([point.timestamp, known(point.watermark), verdict])
    });
    let bounds: BTreeSet<_> =
        stretch.points.iter().filter_map(|point| (job.window_ends)(table, point.timestamp)).collect();
    Some(json!({
        "id": id(placed),
        "partition": partition,
        "start": stretch.start,
        "points": points.collect::<Value>(),
        "bounds": bounds,
    }))
}
