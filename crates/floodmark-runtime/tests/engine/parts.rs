//! Plain sources, operators and sinks over [`Row`]s.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use floodmark_base::{AnyBatch, Result};
use floodmark_runtime::exchange::{Pick, merge_vecs, split_vec};
use floodmark_runtime::sink::Run;
use floodmark_runtime::source::{Chunk, Decoded, Partition, PartitionReader, Read, Waker};
use floodmark_runtime::*;
use floodmark_state::keyed::StateTable;
use floodmark_state::{Due, HotState, KeyGroup, StateKey, StateWriter, Unsaved, Values, key_group};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A record, or a window's result with the ids of its records in the order they came.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) key: u8,
    pub(crate) time: i64,
    pub(crate) ids: Vec<u32>,
}

pub(crate) type Log = Arc<Mutex<Vec<Row>>>;

/// Partitions in memory, which may grow while `is_open`.
#[derive(Clone, Default)]
pub(crate) struct Partitions {
    pub(crate) logs: Vec<Log>,
    pub(crate) is_open: Arc<AtomicBool>,
}

impl Partitions {
    pub(crate) fn new(partitions: &[Vec<Row>]) -> Self {
        Self {
            logs: partitions.iter().map(|rows| Arc::new(Mutex::new(rows.clone()))).collect(),
            ..Self::default()
        }
    }

    /// Adds it with a generator that stays `delay` behind the largest time.
    pub(crate) fn add_to(&self, graph: &mut Graph, delay: i64, settings: WatermarkSettings) -> Stream {
        let rows =
            graph.source("rows", SourceSpec { source: Arc::new(self.clone()), declaration_index: 0 }).rows;
        graph.watermarks("watermarks", rows, bounded_disorder(delay, settings))
    }
}

impl Source for Partitions {
    fn is_bounded(&self) -> bool {
        !self.is_open.load(Ordering::SeqCst)
    }

    fn discover(&self, _: &Context, _: bool) -> Result<Vec<Partition>> {
        let cursor = 0usize.to_le_bytes().to_vec();
        Ok((0..self.logs.len())
            .map(|index| Partition { name: index.to_string(), cursor: cursor.clone() })
            .collect())
    }

    fn open(&self, _: &Context, partition: &Partition, _: Waker) -> Result<Box<dyn PartitionReader>> {
        Ok(Box::new(Reader {
            log: Arc::clone(&self.logs[partition.name.parse::<usize>().unwrap()]),
            next: usize::from_le_bytes(partition.cursor[..].try_into().unwrap()),
            is_open: Arc::clone(&self.is_open),
        }))
    }
}

struct Reader {
    log: Log,
    next: usize,
    is_open: Arc<AtomicBool>,
}

/// What a row counts as, so that a chunk of a few is large enough for other workers to decode.
pub(crate) const ROW_BYTES: usize = 8 << 10;

impl PartitionReader for Reader {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        let rows: Vec<_> =
            self.log.lock()[self.next..].iter().take(max_bytes.div_ceil(ROW_BYTES)).cloned().collect();
        if rows.is_empty() {
            return Ok(if self.is_open.load(Ordering::SeqCst) { Read::CaughtUp } else { Read::End });
        }
        let offsets = (self.next as u64..).take(rows.len()).collect();
        self.next += rows.len();
        Ok(Read::Chunk(Chunk {
            size_bytes: rows.len() * ROW_BYTES,
            cursor: self.next.to_le_bytes().to_vec(),
            decode: Box::new(move || Ok(Decoded::new(rows, offsets))),
        }))
    }
}

pub(crate) fn bounded_disorder(delay: i64, settings: WatermarkSettings) -> WatermarkSpec {
    struct Generator(i64);

    impl WatermarkGenerator for Generator {
        fn on_batch(&mut self, batch: AnyBatch, marks: &mut BatchWatermarks) -> Result<AnyBatch> {
            for (index, row) in batch.downcast_ref::<Vec<Row>>()?.iter().enumerate() {
                if marks.admit(index, row.time) {
                    marks.emit(index, row.time - self.0);
                }
            }
            Ok(batch)
        }
    }

    WatermarkSpec::new(settings, move |_| Ok(Box::new(Generator(delay)))).gathering(ByKey)
}

pub(crate) struct ByKey;

impl Exchange for ByKey {
    type Batch = Vec<Row>;

    fn key_groups(&self, batch: &Vec<Row>, groups: &mut Vec<KeyGroup>) -> Result<()> {
        groups.extend(batch.iter().map(|row| key_group(&[row.key])));
        Ok(())
    }

    fn split(&self, batch: Vec<Row>, parts: &[Vec<u32>]) -> Result<Vec<Vec<Row>>> {
        Ok(split_vec(batch, parts))
    }

    fn merge(&self, batches: &mut [&mut Vec<Row>], picks: &[Pick]) -> Result<Vec<Row>> {
        Ok(merge_vecs(batches.iter_mut().map(|batch| &mut **batch), picks))
    }

    fn encode(&self, batch: &Vec<Row>, bytes: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(bytes, batch).unwrap();
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<Row>> {
        Ok(serde_json::from_slice(bytes).unwrap())
    }
}

pub(crate) fn flat_map(function: fn(Row) -> Vec<Row>) -> TransformSpec {
    struct FlatMap(fn(Row) -> Vec<Row>);

    impl Transform for FlatMap {
        fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
            let rows = (0..).zip(batch.downcast::<Vec<Row>>()?);
            let results =
                rows.flat_map(|(parent, row)| self.0(row).into_iter().map(move |row| (parent, row)));
            let (parents, rows): (Vec<_>, Vec<_>) = results.unzip();
            output.emit(0, rows, Lineage::Rows(parents));
            Ok(())
        }
    }

    TransformSpec::new(move |_| Ok(Box::new(FlatMap(function))))
}

/// Tumbling windows that fire again for each record within the lateness.
#[derive(Default)]
pub(crate) struct Windows {
    size: i64,
    lateness: i64,
    /// By the key, and the last millisecond.
    open: StateTable<BTreeMap<i64, Vec<u32>>>,
    watermark: Option<i64>,
}

/// What a row did to its window.
pub(crate) enum Verdict {
    Added,
    Fired(Row),
    Late,
}

impl Windows {
    pub(crate) fn new(size: i64, lateness: i64) -> Self {
        Self { size, lateness, ..Self::default() }
    }

    pub(crate) fn spec(size: i64, lateness: i64, input: Stream) -> OperatorSpec {
        OperatorSpec::new(format!("windows of {size}"), move |_| Ok(Box::new(Self::new(size, lateness))))
            .input(input, ByKey)
    }

    pub(crate) fn add(&mut self, row: &Row, watermark: i64) -> Verdict {
        let time = row.time - row.time.rem_euclid(self.size) + self.size - 1;
        if time + self.lateness <= watermark {
            return Verdict::Late;
        }
        let slot = self.open.slot(&[row.key]);
        let ids = self.open[slot].entry(time).or_default();
        ids.extend(&row.ids);
        if time <= watermark {
            Verdict::Fired(Row { key: row.key, time, ids: ids.clone() })
        } else {
            Verdict::Added
        }
    }

    pub(crate) fn advance(&mut self, from: i64, to: i64) -> Vec<Row> {
        let mut fired = Vec::new();
        for (slot, key) in self.open.iter().map(|(slot, key, _)| (slot, key[0])).collect::<Vec<_>>() {
            let due = self.open[slot].iter().filter(|(time, _)| from < **time && **time <= to);
            fired.extend(due.map(|(&time, ids)| Row { key, time, ids: ids.clone() }));
            self.open[slot].retain(|time, _| time + self.lateness > to);
            if self.open[slot].is_empty() {
                self.open.remove(slot);
            }
        }
        fired.sort_by_key(|row| (row.time, row.key));
        fired
    }
}

impl Operator for Windows {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        let batch: Vec<Row> = input.take(0)?.unwrap_or_default();
        input.state.fetch(batch.iter().map(|row| StateKey::new(std::slice::from_ref(&row.key))), self)?;
        self.watermark = Some(input.last_watermark());
        let (mut watermark, mut results) = (input.watermark, Vec::new());
        for event in input.events {
            match event {
                Event::Rows { rows, .. } => {
                    for index in rows.clone() {
                        match self.add(&batch[index], watermark) {
                            Verdict::Added => {}
                            Verdict::Fired(row) => {
                                output.caused_by_row(0, 0, index);
                                results.push(row);
                            }
                            Verdict::Late => {
                                output.reporter.late((0, index), 0, watermark, || Ok(String::new()))?
                            }
                        }
                    }
                }
                Event::Watermark(next) => {
                    // The wrong way round, which the runtime has to mend.
                    let mut fired = self.advance(std::mem::replace(&mut watermark, *next), *next);
                    fired.sort_by_key(|row| std::cmp::Reverse(row.key));
                    for row in fired {
                        output.caused_by_timer(0, watermark, row.time, &[row.key]);
                        results.push(row);
                    }
                }
            }
        }
        output.emit(0, results);
        Ok(())
    }
}

impl HotState for Windows {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.open.save(writer, |_, key, windows, out| {
            serde_json::to_writer(out, &(key, &*windows)).unwrap();
            let next_step =
                |&time: &i64| if Some(time) > self.watermark { time } else { time + self.lateness };
            Ok(Due::at(windows.keys().map(next_step).min(), None))
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        for (_, value) in values.iter() {
            let (key, windows): (Vec<u8>, _) = serde_json::from_slice(value).unwrap();
            let slot = self.open.slot(&key);
            self.open[slot] = windows;
            self.open.mark_loaded(slot, values.origin);
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.open.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        self.open = StateTable::default();
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.open.iter().map(|(_, _, windows)| 100 * windows.len()).sum()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Collect(pub(crate) Log);

impl Sink for Collect {
    fn open(&self, _: &Context, _: &Run, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for Collect {
    fn write(&mut self, batch: AnyBatch) -> Result<()> {
        self.0.lock().extend(batch.downcast::<Vec<Row>>()?);
        Ok(())
    }
}
