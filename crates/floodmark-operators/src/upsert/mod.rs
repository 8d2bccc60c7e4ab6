//! Turns changes into one latest row per primary key, for sinks that overwrite by key.

mod delays;

use delays::Delays;
use floodmark_base::Result;
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::{Changelog, Node, Plan};
use floodmark_runtime::{Input, Operator, OperatorSpec, Output, Stream};
use floodmark_state::codec::write_record;
use floodmark_state::keyed::{KeyTable, Lifetimes, SmallBytes};
use floodmark_state::{KeyGroup, StateWriter, codec, group_of};
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use smallvec::SmallVec;

use crate::Environment;
use crate::common::encoding::{EncodedRows, RowDecoder, encode, encode_key};
use crate::common::exchange::RowsExchange;
use crate::common::positions::precedes;
use crate::common::state_names::state_name;
use crate::common::{positions, ties};

/// What has to be kept of each key to know its row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Memory {
    /// Its changes come in order, and each replaces the one before.
    Nothing,
    /// Each change replaces those before it, but may come out of turn: the position of the last.
    LastPosition,
    /// It may have several rows at once, so that taking one back uncovers another. If it `is_unique`, that is only
    /// because its changes come from several workers.
    Rows { is_unique: bool },
}

/// The plan that makes the rows which `plan` only filters and projects.
fn producer(plan: &Plan) -> &Plan {
    match &plan.node {
        Node::Calc { input, .. } => producer(input),
        _ => plan,
    }
}

/// Whether each key has at most one row, which the next change replaces.
pub fn replaces_by_key(plan: &Plan, key: &[usize]) -> bool {
    match &plan.changelog {
        Changelog::Retract { unique_key } => {
            unique_key.as_ref().is_some_and(|unique| unique.iter().all(|column| key.contains(column)))
        }
        Changelog::Append | Changelog::Upsert { .. } => true,
    }
}

/// Whether a run that reads the same input again is sure to write every key that this one writes, however batches end
/// and partitions interleave. A row of a join or a Top-N, for one, may exist in only one interleaving.
pub fn is_replay_safe(plan: &Plan, key: &[usize]) -> bool {
    match &plan.node {
        Node::Calc { input, filter: None, projection } if plan.is_updating() => {
            let key: Option<Vec<_>> = key.iter().map(|&column| projection[column].as_column()).collect();
            key.is_some_and(|key| is_replay_safe(input, &key))
        }
        Node::GroupAggregate { input, keys, .. } => {
            !input.is_updating() && key.len() == keys.len() && key.iter().all(|&column| column < keys.len())
        }
        Node::Deduplicate { input, keys, keep_last: true, .. } => {
            !input.is_updating() && key.len() == keys.len() && key.iter().all(|column| keys.contains(column))
        }
        _ => !plan.is_updating(),
    }
}

fn memory(plan: &Plan, key: &[usize], is_live: bool) -> Memory {
    let producer = producer(plan);
    match &producer.node {
        _ if !replaces_by_key(plan, key) => Memory::Rows { is_unique: false },
        _ if !is_live => Memory::Nothing,
        _ if !plan.is_updating() => Memory::LastPosition,
        // Its scan has put each key's changes in order.
        Node::Scan { table, .. } if table.primary_key.is_some() && table.may_retract_in_part() => {
            Memory::Nothing
        }
        Node::Scan { .. } => Memory::LastPosition,
        // Each of these has a key on one worker.
        Node::GroupAggregate { .. }
        | Node::WindowAggregate { .. }
        | Node::Deduplicate { .. }
        | Node::ChangelogNormalize { .. } => Memory::Nothing,
        Node::Rank(rank) if rank.with_row_number || rank.range.0 == rank.range.1 => Memory::Nothing,
        _ => Memory::Rows { is_unique: true },
    }
}

/// Whether it needs the positions of the rows of `plan`, which come out of turn if it `is_live`.
pub fn needs_positions(plan: &Plan, key: &[usize], is_live: bool) -> bool {
    memory(plan, key, is_live) != Memory::Nothing && (is_live || ties::leaves_position_order(plan))
}

/// The changes of `plan` as `+U` and `-D`, with each key's on one worker and in order.
pub fn spec(
    stream: Stream,
    plan: &Plan,
    key: &[usize],
    is_live: bool,
    environment: &Environment,
) -> OperatorSpec {
    let (memory, by_position) = (memory(plan, key, is_live), needs_positions(plan, key, is_live));
    let deletions_are_final =
        matches!(producer(plan).node, Node::Scan { .. } | Node::ChangelogNormalize { .. });
    let columns: Vec<_> = plan.columns.iter().map(|column| column.data_type.kind.to_string()).collect();
    let (own_key, decoder) = (key.to_vec(), RowDecoder::of(&plan.columns));
    let ttl_ms = environment.ttl_ms;
    let spec =
        OperatorSpec::new(state_name("UPSERT", &plan.columns, key, &columns.join(", ")), move |context| {
            Ok(Box::new(Upsert {
                key: own_key.clone(),
                decoder: decoder.clone(),
                by_position,
                deletions_are_final,
                keys: Keys::new(memory, ttl_ms),
                delays: Delays::default(),
                started_at: context.clock.now(),
            }))
        });
    spec.without_waiting().input(stream, RowsExchange::new(&plan.columns, key))
}

struct Kept {
    position: Box<[u8]>,
    /// Empty where only the position is kept.
    row: SmallBytes,
}

impl Kept {
    fn size_bytes(&self) -> usize {
        self.position.len() + self.row.len()
    }
}

/// The [`Memory`] of all keys.
struct Keys {
    memory: Memory,
    /// Each key's, the latest last.
    kept: KeyTable<SmallVec<[Kept; 1]>>,
    kept_bytes: usize,
    lifetimes: Lifetimes,
    /// How many keys the last sweep left, and the watermark then.
    last_sweep: (usize, EpochMillis),
}

impl Keys {
    fn new(memory: Memory, ttl_ms: Option<i64>) -> Self {
        let (kept, lifetimes) = (KeyTable::default(), Lifetimes::new(ttl_ms));
        Self { memory, kept, kept_bytes: 0, lifetimes, last_sweep: (0, MIN_WATERMARK) }
    }

    /// Notes a change's position, and returns whether it is the key's last so far.
    fn is_last(&mut self, key: &[u8], position: &[u8], now: EpochMillis) -> bool {
        if position.is_empty() {
            return true;
        }
        let slot = self.kept.slot(key);
        if self.kept[slot].last().is_some_and(|last| precedes(position, &last.position)) {
            return false;
        }
        self.kept_bytes -= self.kept[slot].pop().map_or(0, |last| last.size_bytes());
        self.kept_bytes += position.len();
        self.kept[slot].push(Kept { position: position.into(), row: SmallBytes::new() });
        self.lifetimes.touch(slot, now);
        true
    }

    /// Adds or takes back a row, and returns the key's latest row after that.
    fn apply(
        &mut self,
        key: &[u8],
        kind: RowKind,
        row: &[u8],
        position: &[u8],
        now: EpochMillis,
    ) -> Option<&[u8]> {
        let slot = self.kept.slot(key);
        let rows = &mut self.kept[slot];
        if kind.is_addition() {
            let later = rows.iter().rev().take_while(|kept| precedes(position, &kept.position)).count();
            self.kept_bytes += position.len() + row.len();
            rows.insert(
                rows.len() - later,
                Kept { position: position.into(), row: SmallBytes::from_slice(row) },
            );
        } else if let Some(index) = find_retracted(rows, row, position, self.memory) {
            self.kept_bytes -= rows.remove(index).size_bytes();
        }
        if rows.is_empty() {
            self.remove(slot);
            return None;
        }
        self.lifetimes.touch(slot, now);
        self.kept[slot].last().map(|latest| latest.row.as_slice())
    }

    fn remove(&mut self, slot: u32) {
        self.kept_bytes -= self.kept.remove(slot).iter().map(Kept::size_bytes).sum::<usize>();
        self.lifetimes.forget(slot);
    }

    /// Forgets the last positions that no change can precede any more, each time that their number has doubled.
    fn sweep(&mut self, watermark: EpochMillis, output: &Output) {
        let (survivors, last_watermark) = self.last_sweep;
        if self.memory == Memory::LastPosition
            && self.kept.len() > 2 * survivors
            && watermark > last_watermark
        {
            let is_past = |kept: &Kept| output.watermark_at(&kept.position) < watermark;
            let past = self.kept.iter().filter(|(_, _, kept)| kept.iter().all(is_past));
            past.map(|(slot, ..)| slot).collect::<Vec<_>>().into_iter().for_each(|slot| self.remove(slot));
            self.last_sweep = (self.kept.len(), watermark);
        }
    }
}

/// The row that a retraction means. Where it has a column such as `NOW()`, no row is equal to it.
fn find_retracted(rows: &[Kept], row: &[u8], position: &[u8], memory: Memory) -> Option<usize> {
    let is_equal = |kept: &Kept| kept.row.as_slice() == row;
    let is_at = |kept: &Kept| !position.is_empty() && *kept.position == *position;
    let is_only = memory == Memory::Rows { is_unique: true } && !rows.is_empty();
    (rows.iter().position(|kept| is_at(kept) && is_equal(kept)))
        .or_else(|| rows.iter().position(is_equal))
        .or_else(|| rows.iter().position(is_at))
        .or((is_only && position.is_empty()).then_some(0))
}

struct Upsert {
    key: Vec<usize>,
    decoder: RowDecoder,
    by_position: bool,
    /// Whether a `-D` is never half of an update, as it can be after a join.
    deletions_are_final: bool,
    keys: Keys,
    delays: Delays,
    /// Restored keys that had no time to live get one from here on.
    started_at: EpochMillis,
}

/// Upserts and deletions, encoded.
#[derive(Default)]
struct Changes {
    rows: EncodedRows,
    kinds: Vec<RowKind>,
}

impl Changes {
    fn push(&mut self, kind: RowKind, row: &[u8]) {
        self.rows.push(row);
        self.kinds.push(kind);
    }
}

impl Upsert {
    fn take_rows(&mut self, rows: &Rows, input: &Input<'_>, changes: &mut Changes, output: &mut Output) {
        let (keys, encoded) = (encode_key(rows, &self.key), encode(rows.columns(), rows.len()));
        let positions =
            self.by_position.then(|| positions::of_input(rows, 0, input.watermark, output)).flatten();
        for (row, (key, bytes)) in keys.iter().zip(encoded.iter()).enumerate() {
            let (kind, position) = (rows.kind(row), positions.as_ref().map_or(&[][..], |all| all.get(row)));
            if self.keys.memory == Memory::LastPosition && !self.keys.is_last(key, position, input.now) {
                continue;
            }
            let latest = match self.keys.memory {
                Memory::Rows { .. } => self.keys.apply(key, kind, bytes, position, input.now),
                _ => kind.is_addition().then_some(bytes),
            };
            let result = if latest.is_some() { RowKind::UpdateAfter } else { RowKind::Delete };
            if kind.is_addition() || (kind == RowKind::Delete && self.deletions_are_final) {
                self.delays.cancel(key);
                changes.push(result, latest.unwrap_or(bytes));
                output.caused_by_row(0, 0, row);
            } else if !(row + 1 < rows.len() && rows.kind(row + 1).is_addition() && keys.get(row + 1) == key)
            {
                self.delays.add(key, result, latest.unwrap_or(bytes), input.now);
            }
        }
    }
}

impl Operator for Upsert {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        self.keys.lifetimes.expired(input.now).into_iter().for_each(|slot| self.keys.remove(slot));
        self.keys.sweep(input.watermark, output);
        let mut changes = Changes::default();
        if let Some(rows) = input.take::<Rows>(0)? {
            self.take_rows(&rows, &input, &mut changes, output);
        } else if input.events.is_empty() {
            // Only a call by the clock says that all the rows which have come were handled.
            while let Some((kind, row)) = self.delays.pop_due(input.now) {
                changes.push(kind, &row);
                output.caused_by_clock(0);
            }
        }
        let Changes { rows, kinds } = changes;
        if !rows.is_empty() {
            output.emit(0, Rows::new(self.decoder.decode(rows.iter())?, rows.len())?.with_kinds(kinds));
        }
        Ok(())
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.keys.lifetimes.next().into_iter().chain(self.delays.next_due()).min()
    }

    fn before_barrier(&mut self) -> bool {
        self.delays.end()
    }

    fn snapshot(&mut self, writer: &mut StateWriter) -> Result<()> {
        for (slot, key, kept) in self.keys.kept.iter() {
            let (rows, positions): (Vec<_>, Vec<_>) =
                kept.iter().map(|kept| (&kept.row, &kept.position)).unzip();
            write_record(writer, key, &(key, self.keys.lifetimes.touched_at(slot), rows))?;
            if self.by_position {
                codec::write_extension(&positions, writer.group(group_of(key)))?;
            }
        }
        Ok(())
    }

    fn restore(&mut self, _: KeyGroup, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (key, touched_at, rows): (_, Option<EpochMillis>, Vec<&[u8]>) = codec::read(&mut bytes)?;
            let positions: Vec<&[u8]> = codec::read_extension(&mut bytes)?.unwrap_or_default();
            let touched_at = touched_at.unwrap_or(self.started_at);
            for (index, row) in rows.into_iter().enumerate() {
                let position = positions.get(index).copied().unwrap_or_default();
                match self.keys.memory {
                    Memory::Rows { .. } if !row.is_empty() => {
                        self.keys.apply(key, RowKind::Insert, row, position, touched_at);
                    }
                    Memory::LastPosition => _ = self.keys.is_last(key, position, touched_at),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.keys.kept.size_bytes() + self.keys.kept_bytes + self.delays.size_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a Kafka sink brings this operator into a script, so `tests/checkpoints` lacks it.
    #[test]
    fn a_stored_state_of_version_1_is_read() {
        let mut upsert = Upsert {
            key: Vec::new(),
            decoder: RowDecoder::new([]),
            by_position: true,
            deletions_are_final: false,
            keys: Keys::new(Memory::Rows { is_unique: false }, Some(10)),
            delays: Delays::default(),
            started_at: 0,
        };
        upsert.restore(0, b"\x01k\x01\x0a\x02\x03old\x03new").unwrap();
        assert!(upsert.next_processing_timer().is_some_and(|due| due >= 15));
        assert_eq!(upsert.keys.apply(b"k", RowKind::Delete, b"new", &[], 6), Some(&b"old"[..]));
    }
}
