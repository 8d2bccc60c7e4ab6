//! Reads a partition on a thread of its own, since a query blocks and a worker must not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::JoinHandle;

use floodmark_base::{Result, bail, error};
use floodmark_runtime::source::{Backlog, Chunk, PartitionReader, Read, Waker};

use super::connection::{Attempt, Cancel, Failure};

const QUEUED_CHUNKS: usize = 4;
const FIRST_BATCH_BYTES: usize = 16 << 10;
const UNKNOWN: u64 = u64::MAX;

struct Shared {
    is_closed: AtomicBool,
    is_caught_up: AtomicBool,
    queued: AtomicUsize,
    batch_bytes: AtomicUsize,
    lag_bytes: AtomicU64,
}

/// The thread's end.
pub(super) struct Outlet {
    sender: SyncSender<Result<Option<Chunk>>>,
    shared: Arc<Shared>,
    waker: Waker,
}

impl Outlet {
    /// Waits for room.
    pub(super) fn send(&self, chunk: Chunk) -> Attempt<()> {
        self.shared.queued.fetch_add(1, Relaxed);
        self.sender.send(Ok(Some(chunk))).map_err(|_| Failure::cancelled())?;
        self.waker.wake();
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shared.queued.load(Relaxed) == 0
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.shared.batch_bytes.load(Relaxed)
    }

    pub(super) fn set_caught_up(&self, is_caught_up: bool) {
        self.shared.is_caught_up.store(is_caught_up, Relaxed);
    }

    pub(super) fn set_lag(&self, bytes: u64) {
        self.shared.lag_bytes.store(bytes, Relaxed);
    }

    /// Tells whether the reader has gone.
    pub(super) fn cancel(&self) -> Cancel {
        let shared = Arc::clone(&self.shared);
        Arc::new(move || shared.is_closed.load(Relaxed))
    }
}

/// The worker's end.
pub(super) struct Fetcher {
    receiver: Option<Receiver<Result<Option<Chunk>>>>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Fetcher {
    /// The partition ends when `fetch` returns.
    pub(super) fn start(
        waker: Waker,
        fetch: impl FnOnce(&Outlet) -> Result<()> + Send + 'static,
    ) -> Result<Box<dyn PartitionReader>> {
        let (sender, receiver) = sync_channel(QUEUED_CHUNKS);
        let shared = Arc::new(Shared {
            is_closed: false.into(),
            is_caught_up: false.into(),
            queued: 0.into(),
            batch_bytes: FIRST_BATCH_BYTES.into(),
            lag_bytes: UNKNOWN.into(),
        });
        let outlet = Outlet { sender, shared: Arc::clone(&shared), waker };
        let thread = std::thread::Builder::new().name("database".to_owned()).spawn(move || {
            let _ = outlet.sender.send(fetch(&outlet).map(|()| None));
            outlet.waker.wake();
        });
        let thread = thread.map_err(|cause| error!(Io, "cannot start a thread: {cause}"))?;
        Ok(Box::new(Self { receiver: Some(receiver), shared, thread: Some(thread) }))
    }
}

impl PartitionReader for Fetcher {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        self.shared.batch_bytes.store(max_bytes, Relaxed);
        match self.receiver.as_ref().map_or(Err(TryRecvError::Disconnected), Receiver::try_recv) {
            Ok(next) => {
                self.shared.queued.fetch_sub(1, Relaxed);
                Ok(next?.map_or(Read::End, Read::Chunk))
            }
            Err(TryRecvError::Empty) if self.shared.is_caught_up.load(Relaxed) => Ok(Read::CaughtUp),
            Err(TryRecvError::Empty) => Ok(Read::Fetching),
            Err(TryRecvError::Disconnected) => {
                bail!(Internal, "the thread that reads the database has failed")
            }
        }
    }

    fn backlog(&self) -> Option<Backlog> {
        Some(self.shared.lag_bytes.load(Relaxed)).filter(|bytes| *bytes != UNKNOWN).map(Backlog::Bytes)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        self.receiver = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
