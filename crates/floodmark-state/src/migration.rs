//! Reads checkpoints of format 1, so that all other code knows one format.
//!
//! An entry of format 1 had the same head and sections as today's, but named no files: all state was in the entry. An
//! operator had a section `keys/STATE` for each key group, with the values of all the group's keys back to back, and
//! then the number of the group. Those values are laid out as an entry's are today. So a restore hands each group to
//! its operator as state that has yet to be saved, and the next checkpoint is in format 2.

use floodmark_base::Result;

use crate::checkpoint::Section;
use crate::{HotState, KeyGroup, Origin, StateBackend, Values};

/// The version in the head of such an entry.
pub(crate) const FORMAT_1: u32 = 1;
/// The kind of its sections that hold state.
pub const KEYS: &str = "keys";

/// The group of a section of that kind, and its values.
fn key_group(section: &[u8]) -> Option<(KeyGroup, &[u8])> {
    section.split_last().map(|(group, values)| (*group, values))
}

/// Whether a section holds a key group of format 1 that `is_wanted`.
pub fn holds_key_group(section: &Section, is_wanted: impl Fn(KeyGroup) -> bool) -> bool {
    section.name.split_once('/').is_some_and(|(kind, _)| kind == KEYS)
        && key_group(&section.bytes).is_some_and(|(group, _)| is_wanted(group))
}

fn values_of(section: &[u8], backend: &StateBackend) -> Option<Values> {
    let ((group, bytes), mut values) = (key_group(section)?, backend.values(Origin::Unsaved));
    values.push(group, bytes);
    Some(values)
}

/// Takes up those of an operator's sections whose groups it owns.
pub fn restore(sections: &[&[u8]], backend: &mut StateBackend, hot: &mut dyn HotState) -> Result<()> {
    for section in sections {
        if key_group(section).is_some_and(|(group, _)| backend.owns(group))
            && let Some(mut values) = values_of(section, backend)
        {
            backend.import(&mut values, hot)?;
        }
    }
    Ok(())
}

/// Loads the largest of an operator's sections, to see that it can be read.
pub fn try_sample(sections: &[&[u8]], backend: &StateBackend, hot: &mut dyn HotState) -> Result<()> {
    let largest = sections.iter().max_by_key(|section| section.len());
    largest.and_then(|section| values_of(section, backend)).map_or(Ok(()), |values| hot.load(&values))
}
