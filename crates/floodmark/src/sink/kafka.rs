//! Records to Kafka.

use std::collections::BTreeMap;

use floodmark_base::options::Options;
use floodmark_base::{AnyBatch, error};
use floodmark_connectors::kafka::{self, MessageEncoder, Outgoing, SinkSettings};

use super::{IntoSink, SinkNode};
use crate::data::{Stamped, function_error};
use crate::{BoxError, Data, Internal, Result, Timestamp};

type WriteField<T> = Box<dyn Fn(&T, &mut Outgoing) -> Result<()> + Send + Sync>;

/// What becomes of a [`KafkaSink`]'s output when its job crashes and goes on from a checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeliveryGuarantee {
    /// Messages may be lost or repeated.
    None,
    /// Messages are sent at once, and those since the last checkpoint may repeat.
    #[default]
    AtLeastOnce,
    /// Messages are sent at each checkpoint, in a transaction. It needs a
    /// [transactional id prefix](KafkaSink::with_transactional_id_prefix), and readers that are `read_committed`.
    ExactlyOnce,
}

/// Writes a message per record to a Kafka topic, with the record's timestamp. It needs the `kafka` feature.
///
/// ```no_run
/// use floodmark::sink::{DeliveryGuarantee, KafkaSink};
///
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Sale { shop: String, cents: u64 }
///
/// let env = floodmark::StreamExecutionEnvironment::new().with_checkpoints("state");
/// env.from_data([Sale { shop: "north".into(), cents: 250 }]).sink_to(
///     KafkaSink::json("localhost:9092", "sales")
///         .with_key(|sale: &Sale| sale.shop.clone())
///         .with_delivery_guarantee(DeliveryGuarantee::ExactlyOnce)
///         .with_transactional_id_prefix("sales-job"),
/// );
/// env.execute()?;
/// # Ok::<(), floodmark::Error>(())
/// ```
#[must_use]
pub struct KafkaSink<T> {
    /// As a SQL table would have them.
    options: BTreeMap<String, String>,
    encoder: RecordEncoder<T>,
}

opaque_debug!(KafkaSink<T>);

impl<T: Data> KafkaSink<T> {
    /// Writes each record as JSON. `bootstrap_servers` is a list such as `a:9092,b:9092`.
    pub fn json(bootstrap_servers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self::new(bootstrap_servers.into(), topic.into()).with_field(|record, message| {
            let written = message.value(|out| serde_json::to_writer(out, record));
            written.map_err(|cause| error!(Data, "cannot write a record as JSON: {cause}"))
        })
    }

    /// Writes the value that `serialize` gives for each record. `None` is a tombstone.
    pub fn serializing<V: AsRef<[u8]>>(
        bootstrap_servers: impl Into<String>,
        topic: impl Into<String>,
        serialize: impl Fn(&T) -> Result<Option<V>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(bootstrap_servers.into(), topic.into()).with_field(move |record, message| {
            if let Some(value) = serialize(record).map_err(function_error)? {
                message.value(|out| out.extend_from_slice(value.as_ref()));
            }
            Ok(())
        })
    }

    fn new(bootstrap_servers: String, topic: String) -> Self {
        let sink =
            Self { options: BTreeMap::from([("topic".into(), topic)]), encoder: RecordEncoder(Vec::new()) };
        sink.with_property("bootstrap.servers", bootstrap_servers)
    }

    /// Gives each message a key, which picks the same partition as it would in a Java client.
    pub fn with_key<K: AsRef<[u8]>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.with_field(move |record, message| {
            message.key(|out| out.extend_from_slice(key(record).as_ref()));
            Ok(())
        })
    }

    /// Gives each message a header.
    pub fn with_header<V: AsRef<[u8]>>(
        self,
        name: impl Into<String>,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        self.with_field(move |record, message| {
            message.header(&name, Some(value(record).as_ref()));
            Ok(())
        })
    }

    /// Gives each message this timestamp, instead of its record's.
    pub fn with_timestamp(self, timestamp: impl Fn(&T) -> Timestamp + Send + Sync + 'static) -> Self {
        self.with_field(move |record, message| message.timestamp(timestamp(record).as_millis()))
    }

    /// Chooses the guarantee, which is at least once by default.
    pub fn with_delivery_guarantee(self, guarantee: DeliveryGuarantee) -> Self {
        let name = match guarantee {
            DeliveryGuarantee::None => "none",
            DeliveryGuarantee::AtLeastOnce => "at-least-once",
            DeliveryGuarantee::ExactlyOnce => "exactly-once",
        };
        self.with_option("sink.delivery-guarantee", name)
    }

    /// Names the sink's transactions. No other job or sink may use the same prefix for the same topic.
    pub fn with_transactional_id_prefix(self, prefix: impl Into<String>) -> Self {
        self.with_option("sink.transactional-id-prefix", prefix)
    }

    /// Sets a property of the client, by its name in the Java client or in librdkafka, such as `linger.ms`.
    pub fn with_property(self, name: &str, value: impl Into<String>) -> Self {
        self.with_option(format!("properties.{name}"), value)
    }

    /// Sets a `sink.*` option of a SQL table, such as `sink.partitioner`. An unknown key is an error.
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    fn with_field(mut self, write: impl Fn(&T, &mut Outgoing) -> Result<()> + Send + Sync + 'static) -> Self {
        self.encoder.0.push(Box::new(write));
        self
    }
}

impl<T: Data> IntoSink for KafkaSink<T> {
    type Record = T;

    fn into_sink(self, _: Internal) -> Result<SinkNode> {
        let topic = self.options.get("topic").cloned().unwrap_or_default();
        let options: Options = self.options.into_iter().collect();
        let settings = SinkSettings::from_options(&options)?;
        options.refuse_unread()?;
        // Not named by its topic, so that pending messages are still sent after that has changed.
        Ok(SinkNode::new("kafka sink", kafka::KafkaSink::new(settings, self.encoder)?).writing_to(topic))
    }
}

struct RecordEncoder<T>(Vec<WriteField<T>>);

impl<T: Data> MessageEncoder for RecordEncoder<T> {
    fn encode(&self, batch: AnyBatch, messages: &mut Outgoing) -> Result<()> {
        for Stamped(record, timestamp_ms) in batch.downcast_ref::<Vec<Stamped<T>>>()? {
            // Without a timestamp that Kafka can store, the message gets the time of sending.
            if *timestamp_ms >= 0 {
                messages.timestamp(*timestamp_ms)?;
            }
            self.0.iter().try_for_each(|write| write(record, messages))?;
            messages.end_message();
        }
        Ok(())
    }
}
