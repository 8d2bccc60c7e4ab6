//! Turns changes into one latest row per primary key, for sinks that overwrite by key.

mod delays;
mod keys;

use delays::Delays;
use floodmark_base::Result;
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::{Changelog, Node, Plan};
use floodmark_runtime::{Input, Operator, OperatorSpec, Output, Stream};
use floodmark_state::{HotState, StateKey, StateWriter, Unsaved, Values};
use floodmark_time::EpochMillis;
use keys::Keys;
pub(crate) use keys::list_rows;

use crate::Environment;
use crate::common::encoding::{EncodedRows, RowDecoder, encode, encode_key};
use crate::common::exchange::RowsExchange;
use crate::common::state_names::state_name;
use crate::common::{positions, ties};
use crate::inspect::{Format, Kind, fields};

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

/// Whether its state has the rows, and not only their keys.
pub fn keeps_rows(plan: &Plan, key: &[usize], is_live: bool) -> bool {
    matches!(memory(plan, key, is_live), Memory::Rows { .. })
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
    let spec = OperatorSpec::new(state_name("UPSERT", &plan.columns, key, &columns.join(", ")), move |_| {
        Ok(Box::new(Upsert {
            key: own_key.clone(),
            decoder: decoder.clone(),
            by_position,
            deletions_are_final,
            keys: Keys::new(memory, ttl_ms),
            delays: Delays::default(),
        }))
    });
    let keys = fields(key.iter().map(|&key| &plan.columns[key]));
    let format = Format { kind: Kind::Upsert, keys, inputs: vec![fields(&plan.columns)] };
    spec.stored_as(format.to_bytes()).without_waiting().input(stream, RowsExchange::new(&plan.columns, key))
}

struct Upsert {
    key: Vec<usize>,
    decoder: RowDecoder,
    by_position: bool,
    /// Whether a `-D` is never half of an update, as it can be after a join.
    deletions_are_final: bool,
    keys: Keys,
    delays: Delays,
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
    fn take_rows(
        &mut self,
        rows: &Rows,
        keys: &EncodedRows,
        input: &Input<'_>,
        changes: &mut Changes,
        output: &mut Output,
    ) {
        let encoded = encode(rows.columns(), rows.len());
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
        let rows = input.take::<Rows>(0)?.map(|rows| (encode_key(&rows, &self.key), rows));
        input.state.fetch(rows.iter().flat_map(|(keys, _)| keys.iter().map(StateKey::new)), self)?;
        self.keys.expire(input.now);
        self.keys.sweep(input.watermark, output);
        let mut changes = Changes::default();
        if let Some((keys, rows)) = rows {
            self.take_rows(&rows, &keys, &input, &mut changes, output);
        } else if input.events.is_empty() {
            // Only a call by the clock says that all the rows which have come were handled.
            while let Some((kind, row)) = self.delays.pop_due(input.now) {
                changes.push(kind, &row);
                output.caused_by_clock(0);
            }
        }
        self.keys.sweep_woken(input.last_watermark(), output);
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

    /// The delayed changes need no keys.
    fn before_spill(&mut self) -> bool {
        false
    }
}

impl HotState for Upsert {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.keys.save(writer, self.by_position)
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        self.keys.load(values)
    }

    fn unsaved(&self) -> Unsaved {
        self.keys.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        self.keys = Keys::new(self.keys.memory, self.keys.lifetimes.ttl_ms());
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + self.delays.size_bytes()
    }

    /// What it keeps depends on whether its input is live, and what it no longer needs must go.
    fn timing(&self) -> Vec<Option<i64>> {
        let memory =
            [Memory::Nothing, Memory::LastPosition].iter().position(|memory| *memory == self.keys.memory);
        vec![self.keys.lifetimes.ttl_ms(), memory.map(|index| index as i64)]
    }
}
