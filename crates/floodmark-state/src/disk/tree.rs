//! The runs of one state on one worker, and when they are merged.
//!
//! A lookup asks every run, and a replaced entry takes room until it meets its successor in a merge. But what is merged
//! is written again, and uploaded with the next checkpoint. So runs are merged on two occasions only:
//!
//! - Several neighbours have about the same size. An entry is then rewritten once each time that its run has grown
//!   severalfold, and the number of runs is the logarithm of the state's size.
//! - Most of all entries are garbage, or may be since the number of workers has changed. Then all runs become one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use floodmark_base::{Result, bail, error, io_error};
use floodmark_time::EpochMillis;

use super::run::{HashRange, Run, Slice, StoredRun};
use super::run_writer::{RunWriter, Target};
use super::{Buffer, Merge, StateFile, Storage, View};
use crate::entry::Space;
use crate::store::crash_point;

/// The fewest runs that are merged for their number, and the most that are merged at once.
const FEWEST_MERGED: usize = 6;
/// While all state is in memory, a large merge speeds up no lookup.
const FEWEST_MERGED_UNREAD: usize = 24;
const MOST_MERGED: usize = 64;
/// Beyond this many runs, a spill waits for the merges. Runs that are not read may be more.
const MOST_RUNS: usize = 24;
const MOST_UNREAD_RUNS: usize = 256;
/// A restored job that changes little does not rewrite all its state: it merges at most so many times what it has written.
const MERGED_PER_WRITTEN: u64 = 12;
/// A smaller merge is not worth a thread.
const BACKGROUND_BYTES: u64 = 256 << 10;

/// A merge under way. Dropping it ends its thread.
struct Compaction {
    /// The ids of neighbouring runs.
    inputs: Vec<u64>,
    thread: Option<JoinHandle<Result<Run>>>,
    is_cancelled: Arc<AtomicBool>,
}

impl Drop for Compaction {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

pub(crate) struct Tree {
    target: Target,
    /// The oldest first.
    runs: Vec<Run>,
    compactions: Vec<Compaction>,
    written_bytes: u64,
    merged_bytes: u64,
    /// Entries that expire by this time are gone.
    pub(crate) expired_through: EpochMillis,
    /// Where the state that is not in memory is read from.
    pub(crate) view: View,
}

impl Tree {
    pub(crate) fn new(space: Space, owned: HashRange, storage: &Arc<Storage>) -> Self {
        Self {
            target: Target { storage: Arc::clone(storage), space, owned, embeds: true },
            runs: Vec::new(),
            compactions: Vec::new(),
            written_bytes: 0,
            merged_bytes: 0,
            expired_through: EpochMillis::MIN,
            view: View::new(space),
        }
    }

    /// Takes this worker's part of the trees of all workers in a checkpoint.
    pub(crate) fn restore(&mut self, stored: Vec<Vec<StoredRun>>) {
        let Target { storage, space, owned, .. } = &self.target;
        // They share no keys, so their runs can be in any order. This one puts those of like size together.
        let mut runs: Vec<_> = stored.into_iter().flat_map(|runs| runs.into_iter().enumerate()).collect();
        runs.sort_by_key(|(age, _)| *age);
        self.runs = runs.into_iter().filter_map(|(_, run)| run.restore(*space, *owned, storage)).collect();
    }

    pub(crate) fn store(&self) -> Vec<StoredRun> {
        self.runs.iter().map(|run| run.store(self.expired_through)).collect()
    }

    /// The files that must be at the checkpoint location: its own, and those that the view still reads from there.
    pub(crate) fn checkpoint_files(&self) -> impl Iterator<Item = &Arc<StateFile>> {
        let viewed = self.outdated_runs().flat_map(Run::files).filter(|file| file.is_restored());
        self.runs.iter().flat_map(Run::files).chain(viewed)
    }

    /// The runs that only the view still has.
    fn outdated_runs(&self) -> impl Iterator<Item = &Run> {
        self.view.runs().filter(|viewed| self.runs.iter().all(|run| run.id != viewed.id))
    }

    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        self.runs.is_empty() && self.view.is_empty()
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.runs.iter().map(Run::size_bytes).sum()
    }

    pub(crate) fn outdated_bytes(&self) -> u64 {
        self.outdated_runs().map(Run::size_bytes).sum()
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.runs
            .iter()
            .chain(self.outdated_runs())
            .flat_map(Run::files)
            .map(|file| file.info.size_bytes)
            .sum()
    }

    pub(crate) fn entries(&self) -> u64 {
        self.runs.iter().map(Run::entries).sum()
    }

    /// Reads all its entries, and starts again without them.
    pub(crate) fn take_all(&mut self) -> Result<Merge> {
        Merge::new(&std::mem::take(&mut self.runs), self.target.space, 0, self.expired_through)
    }

    /// Adds a buffer's entries as the newest run. If they are `for_checkpoint`, a few may stay in memory.
    pub(crate) fn add(&mut self, buffer: &mut Buffer, for_checkpoint: bool) -> Result<()> {
        if buffer.len() == 0 {
            return Ok(());
        }
        self.target.embeds = for_checkpoint;
        let run = buffer.drain_into_run(self.target.clone(), self.runs.is_empty(), self.expired_through)?;
        self.written_bytes += run.size_bytes();
        self.runs.extend((!run.slices.is_empty()).then_some(run));
        self.compact()
    }

    /// Lets the view see all runs.
    pub(crate) fn renew_view(&mut self, filter_bytes: usize) -> Result<()> {
        let most_runs = if self.written_bytes == 0 { MOST_UNREAD_RUNS } else { MOST_RUNS };
        self.compact_to(most_runs)?;
        while self.runs.len() > most_runs && !self.compactions.is_empty() {
            self.finish_compaction(self.compactions.len() - 1)?;
            self.compact_to(most_runs)?;
        }
        self.view.renew(&self.runs, filter_bytes);
        Ok(())
    }

    /// Takes over the merges that are done, and starts those that are worth it.
    pub(crate) fn compact(&mut self) -> Result<()> {
        self.compact_to(MOST_UNREAD_RUNS)
    }

    fn compact_to(&mut self, most_runs: usize) -> Result<()> {
        let is_done =
            |compaction: &Compaction| compaction.thread.as_ref().is_none_or(JoinHandle::is_finished);
        while let Some(index) = self.compactions.iter().position(is_done) {
            self.finish_compaction(index)?;
        }
        self.drop_expired_files();
        while let Some(runs) = self.choose_runs(most_runs) {
            self.start_compaction(runs)?;
        }
        Ok(())
    }

    fn drop_expired_files(&mut self) {
        for run in &mut self.runs {
            run.slices.retain(|slice| !slice.has_expired(self.expired_through));
        }
        let compactions = &self.compactions;
        self.runs.retain(|run| !run.slices.is_empty() || is_being_merged(compactions, run));
        self.view.drop_expired_files(self.expired_through);
    }

    fn choose_runs(&self, most_runs: usize) -> Option<Range<usize>> {
        let is_free = |run: &Run| !is_being_merged(&self.compactions, run);
        let affordable_bytes = (MERGED_PER_WRITTEN * self.written_bytes).saturating_sub(self.merged_bytes);
        let is_affordable = |bytes: u64| bytes <= affordable_bytes || self.runs.len() > most_runs;
        let garbage: u64 = self.runs.iter().map(|run| run.garbage).sum();
        // How much of a shared file is garbage is not known.
        let has_shared_files = self.target.space == Space::Keys
            && self.runs.iter().take(MOST_MERGED).flat_map(|run| &run.slices).any(Slice::is_shared)
            && self.size_bytes() <= BACKGROUND_BYTES.max(affordable_bytes);
        if (has_shared_files || (garbage > 0 && 3 * garbage >= 2 * self.entries()))
            && self.compactions.is_empty()
        {
            return Some(0..self.runs.len().min(MOST_MERGED));
        }
        (FEWEST_MERGED..=self.runs.len()).rev().find_map(|end| {
            let mut bytes = 0;
            let neighbours = self.runs[..end].iter().rev().take(MOST_MERGED).take_while(|run| {
                let fits = bytes == 0 || 2 * run.size_bytes() <= 3 * bytes;
                bytes += run.size_bytes();
                fits && is_free(run) && is_affordable(bytes)
            });
            let len = neighbours.count();
            let size_bytes: u64 = self.runs[end - len..end].iter().map(Run::size_bytes).sum();
            let is_urgent =
                !self.view.is_empty() || size_bytes < BACKGROUND_BYTES || self.runs.len() > most_runs;
            (len >= if is_urgent { FEWEST_MERGED } else { FEWEST_MERGED_UNREAD }).then(|| end - len..end)
        })
    }

    fn start_compaction(&mut self, range: Range<usize>) -> Result<()> {
        let (runs, is_cancelled) = (self.runs[range.clone()].to_vec(), Arc::new(AtomicBool::new(false)));
        let inputs: Vec<_> = runs.iter().map(|run| run.id).collect();
        let size_bytes: u64 = runs.iter().map(Run::size_bytes).sum();
        // What is merged out of need leaves no debt.
        self.merged_bytes = (self.merged_bytes + size_bytes).min(MERGED_PER_WRITTEN * self.written_bytes);
        let (target, expired_through, flag) =
            (self.target.clone(), self.expired_through, is_cancelled.clone());
        let work = move || merge_runs(&runs, target, range.start == 0, expired_through, &flag);
        if size_bytes < BACKGROUND_BYTES {
            self.replace(&inputs, work()?);
            return Ok(());
        }
        let thread = std::thread::Builder::new().name("floodmark-merge".into()).spawn(|| {
            give_way_to_workers();
            work()
        });
        let thread = thread.map_err(|cause| io_error("cannot start a thread to merge state files", cause))?;
        self.compactions.push(Compaction { inputs, thread: Some(thread), is_cancelled });
        Ok(())
    }

    fn finish_compaction(&mut self, index: usize) -> Result<()> {
        let mut compaction = self.compactions.remove(index);
        let merged = compaction.thread.take().and_then(|thread| thread.join().ok());
        let merged = merged.ok_or_else(|| error!(Internal, "a merge of state files has panicked"))??;
        self.replace(&compaction.inputs, merged);
        Ok(())
    }

    fn replace(&mut self, inputs: &[u64], merged: Run) {
        self.view.replace(inputs, &merged);
        if let Some(first) = self.runs.iter().position(|run| run.id == inputs[0]) {
            self.runs.splice(first..first + inputs.len(), (!merged.slices.is_empty()).then_some(merged));
        }
    }
}

/// Only Linux has a priority for each thread.
fn give_way_to_workers() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}

fn is_being_merged(compactions: &[Compaction], run: &Run) -> bool {
    compactions.iter().any(|compaction| compaction.inputs.contains(&run.id))
}

fn merge_runs(
    runs: &[Run],
    target: Target,
    is_oldest: bool,
    expired_through: EpochMillis,
    is_cancelled: &AtomicBool,
) -> Result<Run> {
    let mut merge = Merge::new(runs, target.space, 0, expired_through)?;
    let mut writer = RunWriter::new(target, is_oldest);
    while let Some(entry) = merge.next_entry()? {
        if is_cancelled.load(Ordering::Relaxed) {
            bail!(Internal, "the merge was cancelled");
        }
        writer.add(&entry)?;
    }
    crash_point("merging-state");
    writer.finish(runs.iter().map(Run::entries).sum(), runs.iter().map(|run| run.garbage).sum())
}
