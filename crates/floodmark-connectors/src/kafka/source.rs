//! Kafka topics as a source of the runtime.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use floodmark_base::{Result, bail};
use floodmark_runtime::source::{Decoded, Partition, PartitionReader, Past, Rewound, Waker};
use floodmark_runtime::{Context, Source};
use parking_lot::Mutex;

use super::admin::TopicPartition;
use super::cursor::Progress;
use super::events::topic_id;
use super::reader::Reader;
use super::session::Session;
use super::watchdog::{WATCH_INTERVAL, Watchdog};
use super::{Incoming, Offsets, SourceSettings};
use crate::Attempt;

/// How often the runtime fetches the list that [`Discovery`](super::discovery::Discovery) keeps.
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(250);

/// Turns messages into rows.
pub trait MessageDecoder: Send + Sync + 'static {
    /// Headers cost time, so they are left out unless this asks for them.
    fn reads_headers(&self) -> bool;

    fn decode(&self, messages: &Incoming, attempt: &mut Attempt) -> Result<Decoded>;
}

/// Kafka topics, with a watermark per partition.
pub struct KafkaSource {
    settings: SourceSettings,
    decoder: Arc<dyn MessageDecoder>,
    /// Made on first use, so that checking a job needs no broker.
    running: Mutex<Option<(Arc<Session>, Vec<Watchdog>)>>,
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
        let mut watchdogs = vec![Watchdog::start(WATCH_INTERVAL, move || watched.watch(&mut last_commit))?];
        if let Some(interval) = self.settings.discovery_interval.filter(|_| self.settings.discovers()) {
            let session = Arc::clone(&session);
            let refresh = move || session.discovery.refresh(&session.admin, &session.settings.subscription);
            watchdogs.push(Watchdog::start(interval, refresh)?);
        }
        *running = Some((Arc::clone(&session), watchdogs));
        Ok(session)
    }

    fn running_session(&self) -> Option<Arc<Session>> {
        self.running.lock().as_ref().map(|(session, _)| Arc::clone(session))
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
        let Ok(at) = TopicPartition::parse(partition) else { return true };
        // A topic that the job has lost its rights to is not listed either, but asking about it fails.
        let is_deleted = |session: Arc<Session>| {
            !session.discovery.lists(&at)
                && session.admin.partitions_of(&at.topic).is_ok_and(|all| !all.contains(&at))
        };
        self.settings.subscription.includes(&at.topic) && !self.running_session().is_some_and(is_deleted)
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.settings
            .discovery_interval
            .filter(|_| self.settings.discovers())
            .map(|interval| interval.min(HAND_OVER_INTERVAL))
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let session = self.session(context)?;
        let (at, mut progress) =
            (TopicPartition::parse(&partition.name)?, Progress::read(&partition.cursor)?);
        session.admin.link.note_start();
        session.watch_topic(&at.topic);
        // The script may have gained or lost its bound since the checkpoint.
        if self.is_bounded() != progress.end.is_some() {
            progress.end = session.ends(std::slice::from_ref(&at))?.remove(&at);
        }
        Ok(Box::new(Reader::new(session, Arc::clone(&self.decoder), at, progress, waker)?))
    }

    fn past(&self) -> Past {
        Past::Stored
    }

    fn rewind(&self, context: &Context, partition: &Partition, first: Option<&[u8]>) -> Result<Rewound> {
        let (at, read) = (TopicPartition::parse(&partition.name)?, Progress::read(&partition.cursor)?);
        let admin = &self.session(context)?.admin;
        admin.partitions_of(&at.topic)?;
        if read.offset_shift > 0 || read.is_of_another_topic(topic_id(&admin.client, &at.topic).as_deref()) {
            return Ok(Rewound {
                cursor: None,
                gap: Some(format!("the log of {at} has been truncated or made anew")),
            });
        }
        let earliest = admin.link.persist("find the offsets", || admin.offsets_of(&at))?.start;
        let first = first.map(Progress::read).transpose()?.map(|first| first.next);
        let gap = match first.or((self.settings.start == Offsets::Earliest).then_some(0)) {
            Some(first) if first >= earliest => None,
            Some(first) => Some(format!("retention has removed offsets {first} to {} of {at}", earliest - 1)),
            None => Some(format!("the checkpoint does not say at which offset of {at} the job began")),
        };
        let next = first.map_or(earliest, |first| first.max(earliest));
        let cursor =
            Progress { next, end: read.end, topic_id: read.topic_id, ..Progress::default() }.write()?;
        Ok(Rewound { cursor: Some(cursor), gap })
    }

    fn on_checkpoint(&self, partitions: &[Partition]) -> Result<()> {
        let Some(session) = self.running_session() else { return Ok(()) };
        if session.commits_at_checkpoints() {
            let offset =
                |at: &Partition| Ok((TopicPartition::parse(&at.name)?, Progress::read(&at.cursor)?.next));
            let mut offsets: BTreeMap<_, _> = partitions.iter().map(offset).collect::<Result<_>>()?;
            offsets.retain(|at, _| session.discovery.lists(at));
            session.commit(offsets);
        }
        Ok(())
    }
}
