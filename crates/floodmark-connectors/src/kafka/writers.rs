//! What takes a worker's rows: one writer sends them at once, and the other keeps them for the checkpoint.

use std::sync::Arc;

use floodmark_base::{AnyBatch, Result, bail};
use floodmark_runtime::sink::Committable;
use floodmark_runtime::{Control, SinkWriter};
use parking_lot::Mutex;

use super::limits::Limits;
use super::outgoing::OutgoingMessage;
use super::refusals::{Refusals, refusal};
use super::sender::{Sender, now_ms};
use super::sink::MAX_PENDING;
use super::transaction::Committer;
use super::{MessageEncoder, Outgoing};

/// With this much waiting for its checkpoint, a writer asks for one, and lets a running commit finish first.
const PENDING_TARGET_BYTES: usize = 32 << 20;
/// The most that is kept to be sent again before a writer waits for the broker to acknowledge it.
const UNACKNOWLEDGED_BYTES: usize = 8 << 20;

/// Sends each batch at once.
pub(super) struct DirectWriter {
    pub(super) encoder: Arc<dyn MessageEncoder>,
    /// A refused message takes its batch with it, so where it is diverted, these stay until they are acknowledged.
    pub(super) messages: Outgoing,
    pub(super) sender: Sender,
    pub(super) new_sender: Box<dyn Fn() -> Result<Sender>>,
    pub(super) refusals: Refusals,
    pub(super) waits_at_checkpoints: bool,
}

impl DirectWriter {
    /// Sends the messages from the byte `start` on, and if it `waits`, until all are acknowledged.
    fn send(&mut self, mut start: usize, waits: bool) -> Result<()> {
        loop {
            let refused = self.refusals.known_count();
            let mut outcome = self.sender.send(&self.messages.bytes[start..], &mut self.refusals);
            if waits {
                outcome = outcome.and_then(|()| self.sender.flush(&mut self.refusals));
            }
            if outcome.is_ok() || self.refusals.known_count() == refused {
                outcome?;
                break;
            }
            // Later batches may have arrived, so sending only the failed ones would change a key's order.
            self.sender = (self.new_sender)()?;
            self.refusals.rewind();
            start = 0;
        }
        if waits || !self.refusals.are_diverted() {
            self.messages.bytes.clear();
            self.refusals.settle()?;
        }
        Ok(())
    }
}

impl SinkWriter for DirectWriter {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        let start = self.messages.bytes.len();
        self.encoder.encode(batch, &mut self.messages)?;
        self.send(start, self.refusals.are_diverted() && self.messages.bytes.len() >= UNACKNOWLEDGED_BYTES)
    }

    fn flush(&mut self) -> Result<()> {
        // A job without checkpoints has no other time at which refusals come to light.
        if self.messages.bytes.is_empty() { Ok(()) } else { self.send(self.messages.bytes.len(), true) }
    }

    fn prepare_commit(&mut self, _checkpoint: u64, is_last: bool) -> Result<Option<Committable>> {
        self.send(self.messages.bytes.len(), self.waits_at_checkpoints || is_last).map(|()| None)
    }
}

/// Keeps its messages for the checkpoint.
pub(super) struct PendingWriter {
    pub(super) encoder: Arc<dyn MessageEncoder>,
    pub(super) messages: Outgoing,
    /// What a committable starts with.
    pub(super) head: Vec<u8>,
    /// `None` if refused messages are diverted, which the commit does.
    pub(super) screen: Option<Screen>,
    pub(super) committer: Arc<Mutex<Option<Committer>>>,
    pub(super) max_bytes: usize,
    /// Whether its readers expect messages sooner than the interval of checkpoints.
    pub(super) is_urgent: bool,
    pub(super) control: Control,
}

/// Keeps a message that is sure to be refused out of the checkpoint, where no change of the job could reach it.
pub(super) struct Screen {
    pub(super) limits: Arc<Limits>,
    pub(super) default_topic: String,
}

impl Screen {
    fn check(&self, mut bytes: &[u8]) -> Result<()> {
        let (mut message, now_ms) = (OutgoingMessage::default(), now_ms());
        while !bytes.is_empty() {
            message.read_from(&mut bytes)?;
            let topic = message.topic.unwrap_or(&self.default_topic);
            if let Some(reason) = self.limits.objection(topic, &message, now_ms) {
                return Err(refusal(topic, &message, &reason));
            }
        }
        Ok(())
    }
}

impl SinkWriter for PendingWriter {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        if self.messages.bytes.is_empty() {
            self.messages.bytes.extend_from_slice(&self.head);
            if self.is_urgent {
                self.control.checkpoint_soon();
            }
        }
        let start = self.messages.bytes.len();
        self.encoder.encode(batch, &mut self.messages)?;
        self.screen.iter().try_for_each(|screen| screen.check(&self.messages.bytes[start..]))?;
        if self.messages.bytes.len() > self.max_bytes {
            bail!(
                Limit,
                "the output that waits for one checkpoint is over the limit of {} bytes: take checkpoints, \
                 or more of them, with 'execution.checkpointing.interval', or raise '{MAX_PENDING}'",
                self.max_bytes
            );
        }
        if self.messages.bytes.len() >= PENDING_TARGET_BYTES {
            self.control.hasten_checkpoint();
            drop(self.committer.lock());
        }
        Ok(())
    }

    fn prepare_commit(&mut self, _checkpoint: u64, _is_last: bool) -> Result<Option<Committable>> {
        Ok(Some(std::mem::take(&mut self.messages.bytes)).filter(|bytes| bytes.len() > self.head.len()))
    }
}
