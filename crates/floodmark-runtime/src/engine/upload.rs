//! Puts one worker's part of a checkpoint at the checkpoint location, while the worker goes on.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use floodmark_base::{Result, error, io_error};
use floodmark_state::StateFile;
use floodmark_state::checkpoint::{CheckpointStore, Section};

use super::message::{Barrier, WorkerSnapshot};
use crate::Context;
use crate::panics::catching;

/// The state of a worker's operators at a barrier.
#[derive(Default)]
pub(super) struct WorkerState {
    pub(super) sections: Vec<Section>,
    pub(super) files: Vec<Arc<StateFile>>,
}

/// An upload under way. Dropping it waits for its thread, which gives up once the job is aborted.
pub(super) struct Upload {
    outcome: mpsc::Receiver<Result<WorkerSnapshot>>,
    thread: Option<JoinHandle<()>>,
}

impl Upload {
    /// The calling thread is unparked when it is done.
    pub(super) fn start(
        snapshot: WorkerSnapshot,
        barrier: Barrier,
        store: Arc<dyn CheckpointStore>,
        context: Context,
    ) -> Result<Self> {
        let ((sender, outcome), worker) = (mpsc::channel(), std::thread::current());
        let work = move || {
            let failed = format!(
                "checkpoint {} failed, and a rerun will resume from the last good one",
                barrier.checkpoint
            );
            let uploaded =
                catching(|| upload(snapshot, store.as_ref(), &context)).map_err(|error| error.at(failed));
            // The worker may have ended.
            let _ = sender.send(uploaded);
            worker.unpark();
        };
        let thread = std::thread::Builder::new().name("floodmark-upload".into()).spawn(work);
        let thread =
            thread.map_err(|cause| io_error("cannot start a thread to store a checkpoint", cause))?;
        Ok(Self { outcome, thread: Some(thread) })
    }

    /// The snapshot with the names of its files, once they are all there.
    pub(super) fn poll(&self) -> Result<Option<WorkerSnapshot>> {
        self.outcome.try_recv().ok().transpose()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.thread.take().map(JoinHandle::join);
    }
}

fn upload(
    mut snapshot: WorkerSnapshot,
    store: &dyn CheckpointStore,
    context: &Context,
) -> Result<WorkerSnapshot> {
    let WorkerState { sections, files } = std::mem::take(&mut snapshot.state);
    for file in files {
        if context.control.is_aborted() {
            return Err(error!(Internal, "the job was aborted"));
        }
        snapshot.written_bytes += file.upload()?;
        snapshot.files.push(file.stored());
    }
    let own = store.upload_sections(context.state.storage.name_sections_file(), sections)?;
    snapshot.written_bytes += own.size_bytes;
    snapshot.files.push(own);
    Ok(snapshot)
}
