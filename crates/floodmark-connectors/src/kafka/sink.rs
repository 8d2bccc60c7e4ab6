//! Kafka topics as a sink of the runtime, with each of Flink's delivery guarantees.

use std::sync::Arc;

use floodmark_runtime::options::Options;
use floodmark_runtime::sink::{Committable, Run};
use floodmark_runtime::{AnyBatch, Context, Control, Result, Sink, SinkWriter, bail, error};
use parking_lot::Mutex;

use super::admin::{Admin, Watchdog};
use super::link::Link;
use super::sender::Sender;
use super::transaction::{Committer, Identity};
use super::{Outgoing, Properties, Subscription};

const MAX_PENDING: &str = "sink.max-pending-size";
/// With this much waiting for its checkpoint, a writer asks for one, and lets a running commit finish first.
const PENDING_TARGET_BYTES: usize = 32 << 20;
/// A committable is the tag, the version, the [`Identity`] and the bytes of an [`Outgoing`] buffer.
const TAG: &[u8] = b"kafka";
const VERSION: &[u8] = b"1";

/// Turns rows into messages.
pub trait MessageEncoder: Send + Sync + 'static {
    fn encode(&self, batch: AnyBatch, messages: &mut Outgoing) -> Result<()>;
}

/// What becomes of the output when a job crashes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Guarantee {
    /// Messages may be lost or repeated.
    None,
    /// A checkpoint waits until the broker has all earlier messages.
    AtLeastOnce,
    /// Messages are sent once their checkpoint is durable, in a transaction.
    ExactlyOnce { transactional_id_prefix: String },
}

/// Where and how to write.
#[derive(Clone)]
pub struct SinkSettings {
    /// Unless it is a single topic, each message names its own.
    pub topics: Subscription,
    pub guarantee: Guarantee,
    /// Flink's `fixed` partitioner: each worker writes to one partition.
    pub has_fixed_partitions: bool,
    /// The most that one worker keeps for one checkpoint, with [`Guarantee::ExactlyOnce`].
    pub max_pending_bytes: usize,
    properties: Properties,
}

impl SinkSettings {
    /// Writes at least once.
    pub fn new(properties: Properties, topics: Subscription) -> Self {
        let guarantee = Guarantee::AtLeastOnce;
        Self { topics, guarantee, has_fixed_partitions: false, max_pending_bytes: 1 << 30, properties }
    }

    /// Reads a table's options.
    pub fn from_options(options: &Options) -> Result<Self> {
        let mut settings =
            Self::new(Properties::from_options(options)?, Subscription::from_options(options)?);
        let names = ["none", "at-least-once", "exactly-once"].map(|name| (name, name));
        let prefix = options.get("sink.transactional-id-prefix");
        let guarantee =
            options.choice("sink.delivery-guarantee", &names)?.or(options.choice("sink.semantic", &names)?);
        settings.guarantee = match (guarantee, prefix) {
            (Some("none"), _) => Guarantee::None,
            (Some("exactly-once"), Some(prefix)) => {
                Guarantee::ExactlyOnce { transactional_id_prefix: prefix.into() }
            }
            (Some("exactly-once"), None) => {
                bail!(Invalid, "'exactly-once' needs a 'sink.transactional-id-prefix'")
            }
            _ => Guarantee::AtLeastOnce,
        };
        // In Flink too, `round-robin` leaves the choice to the client.
        let partitioners = [("default", false), ("round-robin", false), ("fixed", true)];
        settings.has_fixed_partitions = options.choice("sink.partitioner", &partitioners)?.unwrap_or(false);
        settings.max_pending_bytes = options.size_bytes(MAX_PENDING)?.unwrap_or(settings.max_pending_bytes);
        Ok(settings)
    }
}

/// Kafka topics to write to.
pub struct KafkaSink {
    settings: SinkSettings,
    /// `None` unless it writes exactly once.
    identity: Option<Identity>,
    encoder: Arc<dyn MessageEncoder>,
    /// Made on first use, so that checking a job needs no broker.
    running: Mutex<Option<(Arc<Link>, Watchdog)>>,
    /// Locked while it commits.
    committer: Arc<Mutex<Option<Committer>>>,
}

impl KafkaSink {
    pub fn new(settings: SinkSettings, encoder: impl MessageEncoder) -> Result<Self> {
        let identity = match (&settings.guarantee, settings.topics.first_topic()) {
            (Guarantee::ExactlyOnce { transactional_id_prefix: prefix }, Some(topic)) => {
                Some(Identity { transactional_id: format!("{prefix}-{topic}"), topic: topic.to_owned() })
            }
            (Guarantee::ExactlyOnce { .. }, None) => {
                bail!(
                    Unsupported,
                    "'exactly-once' does not work with 'topic-pattern': list the topics in 'topic'"
                )
            }
            _ => None,
        };
        if identity.is_some() && !waits_for_all_replicas(&settings.properties) {
            bail!(Invalid, "'exactly-once' needs 'properties.acks' = 'all'");
        }
        Ok(Self {
            settings,
            identity,
            encoder: Arc::new(encoder),
            running: Mutex::default(),
            committer: Arc::default(),
        })
    }

    fn link(&self, context: &Context) -> Result<Arc<Link>> {
        let mut running = self.running.lock();
        if let Some((link, _)) = &*running {
            return Ok(Arc::clone(link));
        }
        let link = Link::new(&self.settings.properties, context);
        let (admin, topic) =
            (Admin::new(&link, None, &[])?, self.settings.topics.first_topic().map(str::to_owned));
        // A refusal reaches the writers through the link.
        let watchdog = Watchdog::start(move || drop(admin.answers(topic.as_deref())))?;
        *running = Some((Arc::clone(&link), watchdog));
        Ok(link)
    }
}

fn waits_for_all_replicas(properties: &Properties) -> bool {
    matches!(properties.get("acks"), None | Some("all" | "-1"))
}

/// The messages in the committables of one checkpoint, and whose they are.
fn decode(committables: &[Committable]) -> Result<(Option<Identity>, Vec<&[u8]>)> {
    let parts = committables
        .iter()
        .map(|bytes| postcard::take_from_bytes(bytes.strip_prefix(TAG)?.strip_prefix(VERSION)?).ok());
    let unknown =
        || error!(Checkpoint, "its pending messages were stored by a later floodmark; upgrade this one");
    let (mut identities, messages): (Vec<_>, _) = parts.collect::<Option<_>>().ok_or_else(unknown)?;
    Ok((identities.pop(), messages))
}

impl Sink for KafkaSink {
    fn recover(&self, context: &Context, run: &Run, restored: &[Committable]) -> Result<()> {
        let link = self.link(context)?;
        let (earlier, mut messages) = decode(restored)?;
        // The topic, prefix or guarantee has changed, but the checkpoint's output goes where it was meant to.
        if let Some(earlier) = earlier.filter(|earlier| Some(earlier) != self.identity.as_ref()) {
            Committer::new(&link, earlier, run, true)?.commit(run.restored_checkpoint, &messages)?;
            messages.clear();
        }
        if let Some(identity) = self.identity.clone() {
            let mut committer = Committer::new(&link, identity, run, false)?;
            committer.commit(run.restored_checkpoint, &messages)?;
            *self.committer.lock() = Some(committer);
        }
        Ok(())
    }

    fn can_recover(&self, committable: &[u8]) -> bool {
        committable.starts_with(TAG)
    }

    fn open(&self, context: &Context, _run: &Run, _writer: usize) -> Result<Box<dyn SinkWriter>> {
        let partition = self.settings.has_fixed_partitions.then_some(context.worker as u32);
        let (encoder, messages) = (Arc::clone(&self.encoder), Outgoing { bytes: Vec::new(), partition });
        if let Some(identity) = &self.identity {
            let head = postcard::to_extend(identity, [TAG, VERSION].concat())
                .map_err(|cause| error!(Internal, "{cause}"))?;
            let (committer, max_bytes) = (Arc::clone(&self.committer), self.settings.max_pending_bytes);
            return Ok(Box::new(PendingWriter {
                encoder,
                messages,
                head,
                committer,
                max_bytes,
                control: context.control.clone(),
            }));
        }
        // Idempotence keeps retries from repeating or reordering messages. A time-out of 0 retries for ever.
        let is_idempotent = waits_for_all_replicas(&self.settings.properties)
            && self.settings.properties.get("retries") != Some("0");
        let defaults = [
            ("enable.idempotence", if is_idempotent { "true" } else { "false" }),
            ("delivery.timeout.ms", "0"),
        ];
        let sender = Sender::new(&self.link(context)?, self.settings.topics.only_topic(), &defaults, &[])?;
        let waits_at_checkpoints = self.settings.guarantee != Guarantee::None;
        Ok(Box::new(DirectWriter { encoder, messages, sender, waits_at_checkpoints }))
    }

    fn holds_output(&self) -> bool {
        self.identity.is_some()
    }

    fn commit(&self, checkpoint: u64, committables: &[Committable]) -> Result<()> {
        let (_, messages) = decode(committables)?;
        self.committer.lock().as_mut().map_or(Ok(()), |committer| committer.commit(checkpoint, &messages))
    }
}

/// Sends each batch at once.
struct DirectWriter {
    encoder: Arc<dyn MessageEncoder>,
    messages: Outgoing,
    sender: Sender,
    waits_at_checkpoints: bool,
}

impl SinkWriter for DirectWriter {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        self.messages.bytes.clear();
        self.encoder.encode(batch, &mut self.messages)?;
        self.sender.send(&self.messages.bytes)
    }

    fn prepare_commit(&mut self, _checkpoint: u64, is_last: bool) -> Result<Option<Committable>> {
        if self.waits_at_checkpoints || is_last {
            self.sender.flush()?;
        }
        Ok(None)
    }
}

/// Keeps its messages for the checkpoint.
struct PendingWriter {
    encoder: Arc<dyn MessageEncoder>,
    messages: Outgoing,
    /// What a committable starts with.
    head: Vec<u8>,
    committer: Arc<Mutex<Option<Committer>>>,
    max_bytes: usize,
    control: Control,
}

impl SinkWriter for PendingWriter {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        if self.messages.bytes.is_empty() {
            self.messages.bytes.extend_from_slice(&self.head);
        }
        self.encoder.encode(batch, &mut self.messages)?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::outgoing::OutgoingMessage;

    #[test]
    fn a_stored_committable_of_version_1_is_read() {
        let stored = [b"kafka1\x04id-t\x01t\
            \x01\x01\0\0\0k\x02\x01\0\0\0v\x03\x08\0\0\0\x09\0\0\0\0\0\0\0\x04\x01\0\0\0u\x05\x04\0\0\0\x02\0\0\0\
            \x06\x01\0\0\0h\x07\x01\0\0\0i\0"
            .to_vec()];
        let (identity, mut messages) = decode(&stored).unwrap();
        assert_eq!(identity, Some(Identity { transactional_id: "id-t".into(), topic: "t".into() }));
        let mut message = OutgoingMessage::default();
        message.read_from(&mut messages[0]).unwrap();
        let expected = OutgoingMessage {
            key: Some(b"k"),
            value: Some(b"v"),
            timestamp_ms: Some(9),
            topic: Some("u"),
            partition: Some(2),
            headers: vec![(b"h", Some(b"i"))],
        };
        assert_eq!((message, messages[0].len()), (expected, 0));
    }
}
