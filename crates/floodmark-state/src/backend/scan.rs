//! Reads a stored state from end to end, without its operator.

use floodmark_base::Result;

use super::checkpoints::Manifest;
use super::{StateBackend, StateResources};
use crate::entry::{Kind, Space};
use crate::{KeyGroup, Origin, Values};

/// Calls `visit` with each key and all its values, or with the key and value of each timer, for each of `spaces` in turn.
pub fn scan_stored(
    resources: &StateResources,
    sections: &[&[u8]],
    spaces: &[Space],
    mut visit: impl FnMut(&[u8], &Values) -> Result<()>,
) -> Result<()> {
    let mut backend = StateBackend::new(resources, (0, KeyGroup::MAX));
    let (mut keys, mut timers, mut pages) = (Vec::new(), Vec::new(), Vec::new());
    for section in sections {
        let manifest = Manifest::read(section)?;
        keys.push(manifest.keys);
        timers.push(manifest.timers);
        pages.push(manifest.pages);
    }
    backend.keys.restore(keys);
    backend.timers.restore(timers);
    backend.pages.lock().tree.restore(pages);
    backend.pages.lock().empty()?;
    let (mut key, mut values) = (Vec::new(), backend.values(Origin::Saved));
    for &space in spaces {
        let is_timer = space == Space::Timers;
        let mut entries = if is_timer { &mut backend.timers } else { &mut backend.keys }.take_all()?;
        loop {
            let entry = entries.next_entry()?;
            // The namespaces of a key follow each other.
            let next = entry.as_ref().map(|entry| space.key_of(entry));
            if !values.is_empty() && (is_timer || next.is_none_or(|next| next.bytes != key)) {
                visit(&key, &values)?;
                values.clear();
            }
            let Some((entry, next)) = entry.zip(next) else { break };
            if entry.kind != Kind::Delete {
                next.bytes.clone_into(&mut key);
                values.push(next.group(), entry.value);
            }
        }
    }
    Ok(())
}
