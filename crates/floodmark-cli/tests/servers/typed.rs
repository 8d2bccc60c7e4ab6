//! Kafka through the typed API.

use std::time::Duration;

use floodmark::prelude::*;
use floodmark::sink::{DeliveryGuarantee, KafkaSink};
use floodmark::source::{KafkaSource, OffsetsInitializer};
use rdkafka::Message;
use serde::{Deserialize, Serialize};

use crate::broker::{self, Topic, text};

#[derive(Clone, Serialize, Deserialize)]
struct Number {
    n: i64,
}

#[test]
fn windows_go_by_the_messages_timestamps_and_are_written_once_over_restarts() {
    let (input, output) = (Topic::new("typed-in", 2), Topic::new("typed-out", 2));
    input.send_numbers(0, (2..200).step_by(2));
    input.send_numbers(1, (1..200).step_by(2));
    let state = tempfile::TempDir::new().unwrap();
    for (workers, stop_after) in [(1, 30), (3, 30), (2, 1000), (2, 1000)] {
        let env = StreamExecutionEnvironment::new()
            .with_workers(workers)
            .with_checkpoints(state.path())
            .with_option("floodmark.batch-size", "200")
            .with_option("floodmark.stop-after-records", stop_after.to_string());
        let source = KafkaSource::<Number>::json(broker::servers())
            .with_topics([&input.name])
            .with_starting_offsets(OffsetsInitializer::timestamp(Timestamp::from_secs(10)))
            .with_stopping_offsets(OffsetsInitializer::latest());
        let sink = KafkaSink::json(broker::servers(), &output.name)
            .with_key(|sum: &Number| sum.n.to_string())
            .with_delivery_guarantee(DeliveryGuarantee::ExactlyOnce)
            .with_transactional_id_prefix("typed");
        env.from_source(source)
            .assign_timestamps_and_watermarks(WatermarkStrategy::for_monotonous_timestamps())
            .key_by(|_| ())
            .window(TumblingEventTimeWindows::of(Duration::from_secs(10)))
            .sum(|number| number.n)
            .map(|sum| Number { n: sum.value })
            .sink_to(sink);
        env.execute().unwrap();
    }

    let messages = output.await_messages(19).messages();
    let written = messages
        .iter()
        .map(|sum| (sum.timestamp().to_millis().unwrap(), text(sum.key()), text(sum.payload())));
    let mut written: Vec<_> = written.collect();
    written.sort();
    let expected = (1..20).map(|window| (window * 10_000 + 9999, window * 100 + 45));
    let expected = expected.map(|(last_ms, sum)| (last_ms, sum.to_string(), format!(r#"{{"n":{sum}}}"#)));
    assert_eq!(written, expected.collect::<Vec<_>>());
}

#[test]
fn your_own_functions_see_keys_headers_and_tombstones() {
    let topic = Topic::new("typed-own", 1);
    let env = StreamExecutionEnvironment::new();
    let value = |n: &u8| Ok((*n != 2).then_some([*n]));
    let sink = KafkaSink::serializing(broker::servers(), &topic.name, value);
    env.from_data([1, 2, 3]).sink_to(sink.with_key(|n| [n + 10]).with_header("h", |n| [n + 20]));
    env.execute().unwrap();

    let read = |end| {
        let source = KafkaSource::deserializing(broker::servers(), |record| {
            let value = record.value().map(|value| value[0]);
            let (_, header) = record.headers().next().unwrap();
            if value == Some(3) {
                Err("three".into())
            } else {
                Ok(Some((record.key().unwrap()[0], value, header.unwrap()[0])))
            }
        });
        let env = StreamExecutionEnvironment::new();
        let source = source
            .with_topics([&topic.name])
            .with_stopping_offsets(OffsetsInitializer::offsets([(&topic.name, 0, end)]));
        let records = env.from_source(source).collect();
        env.execute().map(|_| records.take())
    };
    assert_eq!(read(2).unwrap(), [(11, Some(1), 21), (12, None, 22)]);
    assert!(read(3).unwrap_err().to_string().contains("partition 0, offset 2: three"));
}

#[test]
fn advise_reads_a_topic_to_its_end_and_commits_no_offsets() {
    let topic = Topic::new("typed-advice", 2);
    topic.send_numbers(0, [1, 25, 2]);
    let env = StreamExecutionEnvironment::new();
    let source = KafkaSource::<Number>::json(broker::servers())
        .with_topics([&topic.name])
        .with_group_id(&topic.name)
        .with_property("enable.auto.commit", "true")
        .with_property("auto.commit.interval.ms", "1");
    env.from_source(source)
        .assign_timestamps_and_watermarks(WatermarkStrategy::for_monotonous_timestamps())
        .window_all(TumblingEventTimeWindows::of(Duration::from_secs(10)))
        .count()
        .print();
    let advice = env.advise(100.0).unwrap();
    assert_eq!((advice.streams[0].read, advice.streams[0].delay), (3, Duration::from_millis(15_001)));
    assert!(advice.to_string().contains("3 records in 2 partitions"), "{advice}");
    assert_eq!(topic.group_offset(&topic.name, 0), rdkafka::Offset::Invalid);
}
