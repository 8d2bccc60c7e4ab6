//! The files that a checkpoint names, and when they are removed.
//!
//! Workers put their files beside the log, under names that start with the attempt that wrote them. A run removes the
//! files that none of its retained checkpoints names, but only straight after it has published one, and never those of a
//! later attempt. A run that takes over starts from that very checkpoint or a later one, and names nothing else but
//! its own files. So however late a fenced run gets to its clean-up, it removes nothing that is live.

use std::collections::HashSet;

use floodmark_base::Result;

use super::format::{self, Unreadable};
use super::location::{Listing, Location};
use crate::checkpoint::{Checkpoint, Section, StoredFile};
use crate::codec;
use crate::disk::{SECTIONS_SUFFIX, attempt_of};

/// The name of the section that lists them.
const FILES: &str = "files";

pub(super) fn section(files: &[StoredFile]) -> Result<Section> {
    let mut bytes = Vec::new();
    codec::write(files, &mut bytes)?;
    Ok(Section { name: FILES.to_owned(), bytes })
}

/// Fills in the files of a checkpoint that has just been read, and adds the workers' sections. It returns what is wrong
/// if a file is missing or damaged. Damage within a state file shows only when that part is read.
pub(super) fn take_up(location: &Location, checkpoint: &mut Checkpoint) -> Result<Option<String>> {
    for section in checkpoint.sections.extract_if(.., |section| section.name == FILES) {
        checkpoint.files = codec::read(&mut &section.bytes[..])?;
    }
    let listing = if checkpoint.files.is_empty() { Listing::new() } else { location.list()? };
    for StoredFile { name, size_bytes } in &checkpoint.files {
        let damaged = |reason| Ok(Some(format!("{} is damaged ({reason})", location.describe(name))));
        match listing.get(name) {
            None => return damaged("it is missing"),
            Some(size) if size != size_bytes => return damaged("its size is wrong"),
            Some(_) if !name.ends_with(SECTIONS_SUFFIX) => continue,
            Some(_) => {}
        }
        match location.read(name)?.map(|bytes| format::decode(&bytes)) {
            Some(Ok((_, sections))) => checkpoint.sections.extend(sections),
            Some(Err(Unreadable::Damaged { reason, .. })) => return damaged(reason),
            Some(Err(Unreadable::Version(_))) => return damaged("its version is unknown"),
            None => return damaged("it is missing"),
        }
    }
    Ok(None)
}

/// The files that `attempt` may remove, if it retains the checkpoints that name these.
pub(super) fn unreferenced<'a>(
    listing: &'a Listing,
    attempt: u64,
    referenced: impl Iterator<Item = &'a StoredFile>,
) -> impl Iterator<Item = &'a String> {
    let referenced: HashSet<_> = referenced.map(|file| &file.name).collect();
    let is_own_or_earlier = move |name: &str| attempt_of(name).is_some_and(|writer| writer <= attempt);
    listing.keys().filter(move |name| is_own_or_earlier(name) && !referenced.contains(name))
}
