//! Exactly-once output: each checkpoint's messages go out in one transaction, together with a marker.
//!
//! The marker is the offset of a consumer group named like the transactional id. After any failure, a new
//! producer fences the old one, which settles its transaction, and the marker then tells how that ended.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use floodmark_runtime::sink::Run;
use floodmark_runtime::store::crash_point;
use floodmark_runtime::{ErrorKind, Result, bail, io_error};
use rdkafka::consumer::Consumer as _;
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::admin::Admin;
use super::link::{Link, Producer, REQUEST_TIMEOUT, failure};
use super::sender::Sender;

/// How often a transaction may fail while the broker answers.
const ATTEMPTS: usize = 5;
const MARKER_TIMEOUT: Duration = Duration::from_secs(10);
/// Brokers forget the offsets of an idle group, by default after a week.
const MARKER_REFRESH: Duration = Duration::from_secs(600);

/// Whose transactions these are. Checkpoints store it with their messages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) transactional_id: String,
    /// Holds the marker, and gets the messages that name no topic.
    pub(super) topic: String,
}

/// The last checkpoint whose messages are committed, and who committed them.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Marker {
    checkpoint: u64,
    job_id: String,
    attempt: u64,
}

impl Marker {
    const TAG: &str = "floodmark";
    const VERSION: &str = "1";

    /// What is stored beside the offset, which is the checkpoint's number.
    fn metadata(&self) -> String {
        format!("{}/{}/{}/{}", Self::TAG, Self::VERSION, self.job_id, self.attempt)
    }

    fn read(group: &str, offset: i64, metadata: &str) -> Result<Self> {
        let checkpoint = offset.cast_unsigned();
        match metadata.split('/').collect::<Vec<_>>()[..] {
            [Self::TAG, Self::VERSION, job_id, attempt] if let Ok(attempt) = attempt.parse() => {
                Ok(Self { checkpoint, job_id: job_id.into(), attempt })
            }
            [Self::TAG, ..] => bail!(
                Checkpoint,
                "the progress marker in the group '{group}' was written by a later floodmark; upgrade this one"
            ),
            // Some other program uses the group, which is as if another job did.
            _ => Ok(Self { checkpoint, job_id: String::new(), attempt: 0 }),
        }
    }
}

pub(super) struct Committer {
    identity: Identity,
    run: Run,
    admin: Admin,
    /// `None` until the earlier producers are fenced, and after a failure.
    sender: Option<Sender>,
    marker: Option<Marker>,
    last_commit: Option<Instant>,
    /// Whether to send messages about which the marker says nothing.
    accepts_repeats: bool,
}

impl Committer {
    /// Fences all earlier producers of this identity.
    pub(super) fn new(
        link: &Arc<Link>,
        identity: Identity,
        run: &Run,
        accepts_repeats: bool,
    ) -> Result<Self> {
        let admin =
            Admin::new(link, Some(&identity.transactional_id), &[("isolation.level", "read_committed")])?;
        let mut committer = Self {
            identity,
            run: run.clone(),
            admin,
            sender: None,
            marker: None,
            last_commit: None,
            accepts_repeats,
        };
        committer.sender = Some(committer.fence()?);
        if committer.own_marker().is_some_and(|marker| marker.attempt == run.attempt) {
            bail!(
                Invalid,
                "the transactional id '{}' is in use already: give this sink its own 'sink.transactional-id-prefix'",
                committer.identity.transactional_id
            );
        }
        Ok(committer)
    }

    /// Commits the messages of a checkpoint, unless that has happened before.
    pub(super) fn commit(&mut self, checkpoint: u64, messages: &[&[u8]]) -> Result<()> {
        if messages.is_empty() && self.last_commit.is_some_and(|last| last.elapsed() < MARKER_REFRESH) {
            return Ok(());
        }
        let mut attempts = 0;
        loop {
            let mut sender = self.sender.take().map_or_else(|| self.fence(), Ok)?;
            let unsent = if self.is_sent(checkpoint, messages)? { &[] } else { messages };
            attempts += 1;
            match self.transact(&mut sender, checkpoint, unsent) {
                Ok(()) => {
                    self.marker = Some(self.marker_of(checkpoint));
                    (self.sender, self.last_commit) = (Some(sender), Some(Instant::now()));
                    return Ok(());
                }
                Err(error) if attempts == ATTEMPTS || error.kind() != ErrorKind::Io => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn marker_of(&self, checkpoint: u64) -> Marker {
        Marker { checkpoint, job_id: self.run.job_id.clone(), attempt: self.run.attempt }
    }

    fn own_marker(&self) -> Option<&Marker> {
        self.marker.as_ref().filter(|marker| marker.job_id == self.run.job_id)
    }

    fn is_sent(&self, checkpoint: u64, messages: &[&[u8]]) -> Result<bool> {
        let id = &self.identity.transactional_id;
        let remedy = "To go on, and accept that rows may repeat, set a new 'sink.transactional-id-prefix'";
        match self.own_marker() {
            Some(marker) if marker.attempt > self.run.attempt && !self.accepts_repeats => {
                bail!(
                    Checkpoint,
                    "a later run of this job has taken over the transactional id '{id}'. {remedy}"
                )
            }
            Some(marker) => Ok(marker.checkpoint >= checkpoint),
            None if self.accepts_repeats || (messages.is_empty() && self.last_commit.is_none()) => Ok(false),
            None if self.marker.is_some() => {
                bail!(Checkpoint, "another job has used the transactional id '{id}'. {remedy}")
            }
            None => bail!(
                Checkpoint,
                "Kafka no longer has the offset of the group '{id}', which tells whether the output of checkpoint \
                 {checkpoint} was sent. {remedy}"
            ),
        }
    }

    /// Starts a new producer, and reads the marker as the last one left it.
    fn fence(&mut self) -> Result<Sender> {
        let (link, Identity { transactional_id, topic }) = (&self.admin.link, &self.identity);
        // When librdkafka 2.16 bootstraps anew after an outage, it keeps the group's old coordinator, and
        // sending the marker waits for that one for ever. A failed producer is replaced here anyway.
        let required =
            [("transactional.id", transactional_id.as_str()), ("metadata.recovery.strategy", "none")];
        let sender = Sender::new(link, Some(topic), &[], &required)?;
        link.retry(&*sender.producer, "start transactions", |producer| {
            producer.init_transactions(REQUEST_TIMEOUT)
        })?;
        crash_point("kafka-fenced");

        let stored = link.retry(&self.admin.client, "read the progress marker", |client| {
            let mut query = TopicPartitionList::new();
            query.add_partition(topic, 0);
            let answer = client.committed_offsets(query, REQUEST_TIMEOUT)?;
            let Some(element) = answer.find_partition(topic, 0) else { return Ok(None) };
            element.error()?;
            let Offset::Offset(offset) = element.offset() else { return Ok(None) };
            Ok(Some((offset, element.metadata().to_owned())))
        })?;
        self.marker =
            stored.map(|(offset, metadata)| Marker::read(transactional_id, offset, &metadata)).transpose()?;
        Ok(sender)
    }

    fn transact(&self, sender: &mut Sender, checkpoint: u64, messages: &[&[u8]]) -> Result<()> {
        sender.producer.begin_transaction().map_err(|cause| failure("begin a transaction", &cause))?;
        for bytes in messages {
            sender.send(bytes)?;
        }
        sender.flush()?;
        crash_point("kafka-sent");

        self.send_marker(sender, checkpoint)?;
        crash_point("kafka-marked");

        let commit = |producer: &Producer| producer.commit_transaction(REQUEST_TIMEOUT);
        self.admin.link.retry(&*sender.producer, "commit a transaction", commit)?;
        crash_point("kafka-committed");
        Ok(())
    }

    fn send_marker(&self, sender: &Sender, checkpoint: u64) -> Result<()> {
        const ACTION: &str = "write the progress marker";
        let mut marker = TopicPartitionList::new();
        let mut element = marker.add_partition(&self.identity.topic, 0);
        element.set_offset(Offset::Offset(checkpoint as i64)).map_err(|cause| failure(ACTION, &cause))?;
        element.set_metadata(self.marker_of(checkpoint).metadata());
        let Some(group) = self.admin.client.group_metadata() else {
            bail!(Internal, "the marker has no group")
        };

        // The call ignores its time-out while the group's coordinator is down, so it gets a thread that can
        // be left behind. The next producer fences whatever it still does.
        let (producer, (done, outcome)) = (Arc::clone(&sender.producer), mpsc::channel());
        let send =
            move || drop(done.send(producer.send_offsets_to_transaction(&marker, &group, MARKER_TIMEOUT)));
        std::thread::Builder::new().spawn(send).map_err(|cause| io_error("cannot start a thread", cause))?;
        match outcome.recv_timeout(MARKER_TIMEOUT + REQUEST_TIMEOUT) {
            Ok(outcome) => outcome.map_err(|cause| failure(ACTION, &cause)),
            Err(_) => bail!(Io, "cannot {ACTION}: the group's coordinator does not answer"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_marker_of_version_1_is_read_and_a_later_one_refused() {
        let stored = "floodmark/1/00c0ffee00c0ffee/12";
        let marker = Marker { checkpoint: 7, job_id: "00c0ffee00c0ffee".into(), attempt: 12 };
        assert_eq!(Marker::read("group", 7, stored).unwrap(), marker);
        assert_eq!(marker.metadata(), stored);
        assert!(Marker::read("group", 7, "floodmark/2/a/1").unwrap_err().to_string().contains("upgrade"));
        assert_eq!(Marker::read("group", 7, "").unwrap().job_id, "");
    }
}
