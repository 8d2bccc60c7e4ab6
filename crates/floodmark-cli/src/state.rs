//! `floodmark state`.

use floodmark_base::show::plural;
use floodmark_base::{Result, bail};
use floodmark_runtime::{CheckpointContents, StoredPosition, StoredState};
use floodmark_state::checkpoint::CheckpointStore;
use floodmark_state::store::DurableStore;
use floodmark_time::calendar::ShowTime;

use crate::console;

pub(crate) fn state(location: &str) -> Result<()> {
    let Some(checkpoint) = DurableStore::new(location)?.peek()? else {
        bail!(
            Invalid,
            "there is no checkpoint in {location}; give the location that the job has in --checkpoints"
        );
    };
    let contents = CheckpointContents::of(&checkpoint)?;
    let mut lines = vec![format!(
        "Checkpoint {}, in {}",
        checkpoint.id,
        plural(checkpoint.files.len() as u64 + 1, "file")
    )];
    for (source, positions) in &contents.sources {
        lines.push(format!("\nSource {source}"));
        lines.extend(positions.iter().map(describe_position));
    }
    lines.extend(contents.states.iter().map(describe_state));
    console::print_text(&(lines.join("\n") + "\n"))
}

fn describe_position(position: &StoredPosition) -> String {
    let read =
        position.offset.map_or("nothing read".to_owned(), |offset| format!("last record at offset {offset}"));
    let watermark =
        position.watermark.map_or(String::new(), |time| format!(", watermark {}", ShowTime(time)));
    let end = if position.has_ended { ", read to its end" } else { "" };
    format!("  {}: {read}{watermark}{end}", position.partition)
}

fn describe_state(state: &StoredState) -> String {
    let entries = state.entries.map_or(String::new(), |entries| format!(" in {}", plural(entries, "record")));
    let (size, held) = (plural(state.size_bytes, "byte"), plural(state.held_rows, "waiting row"));
    format!("\nState {}\n  {size}{entries}, and {held}", state.name)
}
