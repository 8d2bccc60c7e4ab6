//! Reads one Kafka partition.

use std::sync::Arc;

use floodmark_runtime::source::{Backlog, Chunk, PartitionReader, Read, Waker};
use floodmark_runtime::{Result, bail};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::TopicPartition;
use super::native::Fetcher;
use super::offsets::Progress;
use super::session::Session;
use super::source_settings::SKIP_LOST_OFFSETS;
use super::{Incoming, MessageDecoder, Offsets};
use crate::write_cursor;

/// The most messages to take from librdkafka at once.
const MOST_TAKEN: usize = 1024;

pub(super) struct Reader {
    /// `None` before the first read, and at the end.
    fetcher: Option<Fetcher>,
    session: Arc<Session>,
    decoder: Arc<dyn MessageDecoder>,
    at: TopicPartition,
    topic: Arc<str>,
    progress: Progress,
    waker: Waker,
    /// Whether the broker's last word was that the partition has no more.
    is_caught_up: bool,
    /// The mean size of recent messages, to guess how many make a chunk.
    message_bytes: usize,
}

impl Reader {
    pub(super) fn new(
        session: Arc<Session>,
        decoder: Arc<dyn MessageDecoder>,
        at: TopicPartition,
        progress: Progress,
        waker: Waker,
    ) -> Self {
        let topic = at.topic.as_str().into();
        Self {
            fetcher: None,
            session,
            decoder,
            at,
            topic,
            progress,
            waker,
            is_caught_up: false,
            message_bytes: usize::MAX,
        }
    }

    fn has_ended(&self) -> bool {
        self.progress.end.is_some_and(|end| self.progress.next >= end)
    }

    fn start_fetching(&self) -> Result<Fetcher> {
        let waker = self.waker.clone();
        let wake = Box::new(move || waker.wake());
        Fetcher::start(&self.session.consumer()?, &self.at.topic, self.at.partition, self.progress.next, wake)
    }

    /// Moves up to `most` waiting messages to `messages`. `false` if no more are waiting.
    fn take(&mut self, most: usize, messages: &mut Incoming) -> Result<bool> {
        let mut fetcher = self.fetcher.take().map_or_else(|| self.start_fetching(), Ok)?;
        let (end, reads_headers) = (self.progress.end.unwrap_or(i64::MAX), self.decoder.reads_headers());
        let taken = fetcher.take(most);
        let may_have_more = taken.len() == most;
        messages.reserve(
            taken.len(),
            taken.as_slice().iter().map(|one| one.value().map_or(0, <[u8]>::len)).sum(),
        );
        let mut is_out_of_range = false;
        for fetched in taken {
            match fetched.event() {
                None if fetched.offset() >= end => self.progress.next = end,
                None => {
                    let headers = reads_headers.then(|| fetched.headers()).into_iter().flatten();
                    messages.push(fetched.key(), fetched.value(), headers, fetched.stamp());
                    (self.progress.next, self.is_caught_up) = (fetched.offset() + 1, false);
                }
                // The markers of transactions take up offsets too, so the end can be past the last message.
                Some(Code::PartitionEOF) => {
                    self.progress.next = self.progress.next.max(fetched.offset().min(end));
                    self.is_caught_up = true;
                }
                Some(Code::AutoOffsetReset) => is_out_of_range = true,
                Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition) => {
                    bail!(Io, "the partition {} no longer exists", self.at)
                }
                Some(code) => {
                    let detail = String::from_utf8_lossy(fetched.value().unwrap_or_default());
                    bail!(Io, "cannot read {} at offset {}: {code}: {detail}", self.at, self.progress.next)
                }
            }
        }
        if is_out_of_range {
            self.handle_missing_offset()?;
        } else if !self.has_ended() {
            self.fetcher = Some(fetcher);
        }
        Ok(may_have_more)
    }

    /// The broker does not have the next offset. Fails, or says where to go on.
    fn handle_missing_offset(&mut self) -> Result<()> {
        let (at, next) = (&self.at, self.progress.next);
        let look_up = |offsets: Offsets| {
            offsets.resolve(&self.session.admin, std::slice::from_ref(at)).map(|found| found.get(at).copied())
        };
        if let Some(latest) = look_up(Offsets::Latest)?.filter(|latest| *latest < next) {
            bail!(
                Io,
                "{at} ends at offset {latest}, but the job is at {next}: if the topic was truncated or made anew, \
                 start the job afresh"
            );
        }
        let Some(earliest) = look_up(Offsets::Earliest)?.filter(|earliest| *earliest > next) else {
            return Ok(());
        };
        let earliest = earliest.min(self.progress.end.unwrap_or(i64::MAX));
        let loss = format!(
            "{} offsets of {at} ({next} to {}) were removed by retention before they were read",
            earliest - next,
            earliest - 1
        );
        if !self.session.settings.skips_lost_offsets {
            bail!(Data, "{loss}; to go on without them, set '{SKIP_LOST_OFFSETS}' = 'true'");
        }
        self.session.admin.link.context.monitor.notice(&loss);
        self.progress.next = earliest;
        Ok(())
    }
}

impl PartitionReader for Reader {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        let before = self.progress;
        let mut messages = Incoming::new(Arc::clone(&self.topic), self.at.partition);
        let mut may_have_more = true;
        while may_have_more && messages.size_bytes() < max_bytes && !self.has_ended() {
            let most = (max_bytes - messages.size_bytes()).div_ceil(self.message_bytes).min(MOST_TAKEN);
            may_have_more = self.take(most, &mut messages)?;
            self.message_bytes =
                messages.size_bytes().checked_div(messages.len()).unwrap_or(self.message_bytes);
        }

        let link = &self.session.admin.link;
        if self.progress == before {
            link.check()?;
            return Ok(match self.has_ended() {
                true => Read::End,
                false if self.is_caught_up && !link.is_troubled() => Read::CaughtUp,
                false => Read::Fetching,
            });
        }
        self.session.has_read(&self.at, self.progress.next);
        let (decoder, link) = (Arc::clone(&self.decoder), Arc::clone(link));
        Ok(Read::Chunk(Chunk {
            size_bytes: messages.size_bytes(),
            cursor: write_cursor(&self.progress)?,
            decode: Box::new(move || decoder.decode(&messages, &link.context)),
        }))
    }

    fn backlog(&self) -> Option<Backlog> {
        let end = self.progress.end.or_else(|| self.fetcher.as_ref()?.known_end())?;
        u64::try_from(end - self.progress.next)
            .ok()
            .map(Backlog::Records)
            .filter(|_| !self.session.admin.link.is_troubled())
    }
}
