//! Kafka topics as a source of the runtime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use floodmark_runtime::source::{Decoded, Partition, PartitionReader, Waker};
use floodmark_runtime::{Context, Result, Source, bail};
use parking_lot::Mutex;

use super::admin::{TopicPartition, Watchdog};
use super::offsets::Progress;
use super::reader::Reader;
use super::session::Session;
use super::{Incoming, Offsets, SourceSettings};
use crate::read_cursor;

/// Turns messages into rows.
pub trait MessageDecoder: Send + Sync + 'static {
    /// Headers cost time, so they are left out unless this asks for them.
    fn reads_headers(&self) -> bool;

    fn decode(&self, messages: &Incoming, context: &Context) -> Result<Decoded>;
}

/// Kafka topics, with a watermark per partition.
pub struct KafkaSource {
    settings: SourceSettings,
    decoder: Arc<dyn MessageDecoder>,
    /// Made on first use, so that checking a job needs no broker.
    running: Mutex<Option<(Arc<Session>, Watchdog)>>,
}

impl KafkaSource {
    pub fn new(settings: SourceSettings, decoder: impl MessageDecoder) -> Result<Self> {
        let needs_group = settings.start == Offsets::Committed || settings.end == Some(Offsets::Committed);
        if needs_group && settings.group.is_none() {
            bail!(
                Invalid,
                "reading from a group's offsets needs 'properties.group.id'; or set 'scan.startup.mode' = \
                 'earliest-offset'"
            );
        }
        Ok(Self { settings, decoder: Arc::new(decoder), running: Mutex::default() })
    }

    fn session(&self, context: &Context) -> Result<Arc<Session>> {
        let mut running = self.running.lock();
        if let Some((session, _)) = &*running {
            return Ok(Arc::clone(session));
        }
        let session = Arc::new(Session::new(self.settings.clone(), context)?);
        let (watched, mut last_commit) = (Arc::clone(&session), Instant::now());
        *running = Some((Arc::clone(&session), Watchdog::start(move || watched.watch(&mut last_commit))?));
        Ok(session)
    }
}

impl Source for KafkaSource {
    fn is_bounded(&self) -> bool {
        self.settings.end.is_some()
    }

    fn discover(&self, context: &Context, is_first: bool) -> Result<Vec<Partition>> {
        self.session(context)?.discover(is_first)
    }

    fn still_reads(&self, partition: &str) -> bool {
        // What is not Kafka's at all is refused when it is opened.
        TopicPartition::parse(partition).ok().is_none_or(|at| self.settings.subscription.includes(&at.topic))
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.settings.discovery_interval.filter(|interval| !interval.is_zero() && !self.is_bounded())
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let session = self.session(context)?;
        let (at, mut progress) =
            (TopicPartition::parse(&partition.name)?, read_cursor::<Progress>(&partition.cursor)?);
        // The script may have gained or lost its bound since the checkpoint.
        if self.is_bounded() != progress.end.is_some() {
            progress.end = session.ends(std::slice::from_ref(&at))?.remove(&at);
        }
        Ok(Box::new(Reader::new(session, Arc::clone(&self.decoder), at, progress, waker)))
    }

    fn on_checkpoint(&self, partitions: &[Partition]) -> Result<()> {
        let Some(session) = self.running.lock().as_ref().map(|(session, _)| Arc::clone(session)) else {
            return Ok(());
        };
        if session.commits_at_checkpoints() {
            let offset = |at: &Partition| {
                Ok((TopicPartition::parse(&at.name)?, read_cursor::<Progress>(&at.cursor)?.next))
            };
            session.commit(partitions.iter().map(offset).collect::<Result<_>>()?);
        }
        Ok(())
    }
}
