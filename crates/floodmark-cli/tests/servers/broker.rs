//! The tests' own view of the broker, through plain `rdkafka`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::eventually;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn port() -> u16 {
    crate::setting("FLOODMARK_TEST_KAFKA_PORT").parse().unwrap()
}

pub(crate) fn servers() -> String {
    format!("127.0.0.1:{}", port())
}

pub(crate) fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers()).set("reconnect.backoff.max.ms", "200");
    config
}

fn consumer(group: &str) -> BaseConsumer {
    let mut config = config();
    config.set("group.id", group).set("enable.auto.commit", "false");
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap()
}

fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// A message to send.
pub(crate) type Record<'a> = BaseRecord<'a, str, str>;

pub(crate) struct Topic {
    pub(crate) name: String,
    partitions: i32,
}

impl Topic {
    /// A new topic, whose name starts with `stem`.
    pub(crate) fn new(stem: &str, partitions: i32) -> Self {
        Self::named(&format!("{stem}-{}", fastrand::u32(..)), partitions, &[])
    }

    /// A new topic of one partition.
    pub(crate) fn with_settings(stem: &str, settings: &[(&str, &str)]) -> Self {
        Self::named(&format!("{stem}-{}", fastrand::u32(..)), 1, settings)
    }

    pub(crate) fn named(name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let topic = settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
        wait(admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        Self { name: name.into(), partitions }.once_led()
    }

    pub(crate) fn delete(&self) {
        wait(admin().delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        let client: BaseConsumer = config().create().unwrap();
        let is_gone =
            || client.fetch_metadata(Some(&self.name), TIMEOUT).unwrap().topics()[0].error().is_some();
        eventually(|| is_gone().then_some(())).unwrap();
    }

    pub(crate) fn made_anew(self, partitions: i32) -> Self {
        self.delete();
        Self::named(&self.name, partitions, &[])
    }

    /// The file with the messages of partition 0, given the broker's `--data` folder.
    pub(crate) fn first_segment(&self, data: &Path) -> PathBuf {
        data.join(format!("logs/{}-0/00000000000000000000.log", self.name))
    }

    pub(crate) fn grown_to(self, partitions: i32) -> Self {
        let request = NewPartitions::new(&self.name, partitions as usize);
        wait(admin().create_partitions([&request], &AdminOptions::new())).unwrap().remove(0).unwrap();
        Self { partitions, ..self }.once_led()
    }

    fn once_led(self) -> Self {
        let client: BaseConsumer = config().create().unwrap();
        let is_led =
            |partition| client.fetch_watermarks(&self.name, partition, Duration::from_secs(1)).is_ok();
        eventually(|| (0..self.partitions).all(is_led).then_some(())).unwrap();
        self
    }

    /// The start of a table's options.
    pub(crate) fn options(&self, connector: &str) -> String {
        format!(
            "'connector' = '{connector}', 'topic' = '{}', 'properties.bootstrap.servers' = '{}'",
            self.name,
            servers()
        )
    }

    pub(crate) fn record(&self, partition: i32) -> Record<'_> {
        BaseRecord::to(&self.name).partition(partition)
    }

    pub(crate) fn send<'a>(&self, records: impl IntoIterator<Item = Record<'a>>) {
        let producer: BaseProducer = config().set("enable.idempotence", "true").create().unwrap();
        records.into_iter().for_each(|record| producer.send(record).map_err(|(error, _)| error).unwrap());
        producer.flush(TIMEOUT).unwrap();
    }

    /// Sends `{"n":N}` for each number, with the timestamp N seconds. librdkafka takes 0 for "now".
    pub(crate) fn send_numbers(&self, partition: i32, numbers: impl IntoIterator<Item = i64>) {
        let values: Vec<_> = numbers.into_iter().map(|n| (n, format!(r#"{{"n":{n}}}"#))).collect();
        self.send(
            values
                .iter()
                .map(|(n, value)| self.record(partition).payload(value.as_str()).timestamp(n * 1000)),
        );
    }

    /// Removes the records before `offset`, as retention would.
    pub(crate) fn remove_before(&self, partition: i32, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        wait(admin().delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    /// All committed messages.
    pub(crate) fn messages(&self) -> Vec<OwnedMessage> {
        let (consumer, mut assignment) = (consumer("tests"), TopicPartitionList::new());
        assignment.add_partition_range(&self.name, 0, self.partitions - 1);
        assignment.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&assignment).unwrap();
        let (mut messages, mut ended) = (Vec::new(), BTreeSet::new());
        while ended.len() < self.partitions as usize {
            match consumer.poll(TIMEOUT).unwrap() {
                Ok(message) => messages.push(message.detach()),
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                Err(error) => panic!("{error}"),
            }
        }
        messages
    }

    /// Waits for so many messages: a broker acknowledges a transaction before readers see it.
    pub(crate) fn await_messages(&self, count: usize) -> &Self {
        crate::support::eventually(|| (self.messages().len() >= count).then_some(()));
        self
    }

    /// The values of all committed messages, sorted.
    pub(crate) fn values(&self) -> Vec<String> {
        let mut values: Vec<_> = self.messages().iter().map(|message| text(message.payload())).collect();
        values.sort();
        values
    }

    /// Commits an offset of the first partition.
    pub(crate) fn set_group_offset(&self, group: &str, offset: i64, metadata: &str) {
        let mut offsets = TopicPartitionList::new();
        let mut element = offsets.add_partition(&self.name, 0);
        element.set_offset(Offset::Offset(offset)).unwrap();
        element.set_metadata(metadata);
        let consumer = consumer(group);
        eventually(|| consumer.commit(&offsets, rdkafka::consumer::CommitMode::Sync).ok()).unwrap();
    }

    pub(crate) fn group_offset(&self, group: &str, partition: i32) -> Offset {
        let mut query = TopicPartitionList::new();
        query.add_partition(&self.name, partition);
        consumer(group).committed_offsets(query, TIMEOUT).unwrap().elements()[0].offset()
    }
}

pub(crate) fn delete_group(group: &str) {
    wait(admin().delete_groups(&[group], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

pub(crate) fn text(bytes: Option<&[u8]>) -> String {
    bytes.map_or("null".into(), |bytes| String::from_utf8_lossy(bytes).into_owned())
}
