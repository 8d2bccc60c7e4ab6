//! Gives each deletion and update of a table with a primary key the row that the key had.
//!
//! Whatever `before` holds, and from whichever partitions a key's changes come, its results are in order: each
//! retraction takes back the row that was added last. [`KeyHistory`] decides which row that is.

use arrow::compute::interleave;
use floodmark_base::{Result, bail};
use floodmark_expr::{RowKind, Rows, Value, arrow_error};
use floodmark_planner::plan::{ColumnSource, Table};
use floodmark_runtime::{Input, Operator, OperatorSpec, Output, Stream};
use floodmark_state::keyed::{Lifetimes, StateTable};
use floodmark_state::{Due, HotState, Origin, StateKey, StateWriter, Unsaved, Values, codec};
use floodmark_time::{EpochMillis, MIN_WATERMARK};
use xxhash_rust::xxh3::xxh3_64;

use super::key_history::{ABSENT, KeyHistory, Version};
use super::retraction_order::{REMEMBERED_MS, REMEMBERED_ROWS};
use crate::Environment;
use crate::common::encoding::{EncodedRows, RowDecoder, encode_key};
use crate::common::exchange::RowsExchange;
use crate::common::positions;
use crate::common::positions::{Demand, Position, Stated};
use crate::common::state_names::{describe_column, state_name};
use crate::inspect::{Format, Kind, OnRow, fields};
use crate::row_operator::{RowBytes, rows_without_nulls};

/// The changes that a scan has read.
pub struct Changes<'a> {
    pub stream: Stream,
    /// The name of the scan.
    pub name: &'a str,
    pub table: &'a Table,
    /// The table's columns that the stream has. Only the first `width` are passed on.
    pub columns: &'a [usize],
    pub width: usize,
    /// Where the primary key is among them.
    pub key: &'a [usize],
    /// Whether a retraction must have its row's metadata too, rather than its own, since an operator has kept that.
    pub repeats_metadata: bool,
}

/// The operator, which need not wait, and its name. If it `drops_unknown`, it leaves out the retraction of a row from before the
/// changelog began, which its readers have not had.
pub fn spec(
    changes: &Changes<'_>,
    drops_unknown: bool,
    demand: Demand,
    environment: &Environment,
) -> (String, OperatorSpec) {
    let &Changes { stream, name, table, columns: scanned, width, key, repeats_metadata } = changes;
    let key = key.to_vec();
    let columns: Vec<_> = scanned.iter().map(|&index| table.columns[index].column.clone()).collect();
    let remembered: Vec<_> = (0..width).filter(|column| !key.contains(column)).collect();
    // Metadata says something of the change, such as when it was made, rather than of the row.
    let of_event: Vec<_> = remembered
        .iter()
        .map(|&column| !repeats_metadata && table.metadata_in(scanned[column]).next().is_some())
        .collect();
    // An event time that is missing has been filled in.
    let is_stated = |column: &usize| {
        table.columns[scanned[*column]].source == ColumnSource::Physical
            && columns[*column].time_attribute.is_none()
    };
    let stated: Vec<_> = remembered.iter().copied().filter(is_stated).collect();
    let described: Vec<_> = remembered.iter().map(|&column| describe_column(&columns[column])).collect();
    let (name, exchange) = (format!("last rows of {name}"), RowsExchange::new(&columns, &key));
    let state_name = state_name(&name, &columns, &key, &described.join(", "));
    let decoder = RowDecoder::of(remembered.iter().map(|&column| &columns[column]));
    let [keys, rest] = [&key, &remembered].map(|own| fields(own.iter().map(|&column| &columns[column])));
    let format = Format { kind: Kind::LastRows, keys, inputs: vec![rest] };
    let ttl_ms = environment.hinted_ttl_ms(None);
    let spec = OperatorSpec::new(state_name, move |context| {
        Ok(Box::new(LastRows {
            key: key.clone(),
            remembered: remembered.clone(),
            stated: stated.clone(),
            width,
            of_event: of_event.clone(),
            drops_unknown: drops_unknown && !context.is_restored,
            wants_to_drop_unknown: drops_unknown,
            deleted_since_sweep: 0,
            states_positions: demand.exists(),
            decoder: decoder.clone(),
            rows: StateTable::default(),
            row_bytes: 0,
            lifetimes: Lifetimes::new(ttl_ms),
            now: context.clock.now(),
        }))
    });
    (name, spec.stored_as(format.to_bytes()).input(stream, exchange).auxiliary())
}

struct LastRows {
    key: Vec<usize>,
    remembered: Vec<usize>,
    /// For each of them, whether a retraction has its own value.
    of_event: Vec<bool>,
    /// Those of them that a change has just as it was read.
    stated: Vec<usize>,
    width: usize,
    /// After a restore from a checkpoint that lacks its state, it cannot know which rows its readers have had.
    drops_unknown: bool,
    wants_to_drop_unknown: bool,
    states_positions: bool,
    decoder: RowDecoder,
    /// With whether the key was already deleted at the last sweep.
    rows: StateTable<(KeyHistory, bool)>,
    row_bytes: usize,
    deleted_since_sweep: usize,
    lifetimes: Lifetimes,
    now: EpochMillis,
}

/// The results of one batch.
#[derive(Default)]
struct Completed {
    /// The change that each result comes from.
    sources: Vec<u32>,
    kinds: Vec<RowKind>,
    picks: Vec<(usize, usize)>,
    remembered: EncodedRows,
    positions: Stated,
}

impl Completed {
    /// Adds a result with the values of the change `source`, or else those that were `remembered`.
    fn push(&mut self, kind: RowKind, source: usize, remembered: Option<&[u8]>, position: &[u8]) {
        self.positions.set(self.sources.len(), [position, &[]]);
        self.sources.push(source as u32);
        self.kinds.push(kind);
        self.picks.push(remembered.map_or((ARRIVED, source), |_| (REMEMBERED, self.remembered.len())));
        remembered.into_iter().for_each(|row| self.remembered.push(row));
    }
}

/// Where the values of a result are: among those that arrive, or those that were remembered.
const ARRIVED: usize = 0;
const REMEMBERED: usize = 1;

/// Whether it may be what Debezium writes in place of a value that the database has not sent.
fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Null | Value::Boolean(false) | Value::Int(0) | Value::Decimal(0) => true,
        Value::Float(number) => *number == 0.0,
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        _ => false,
    }
}

impl LastRows {
    fn forget(&mut self, slot: u32) {
        self.row_bytes -= self.rows.remove(slot).0.size_bytes();
        self.lifetimes.forget(slot);
    }

    /// Forgets the keys that have been deleted since the sweep before, unless an earlier change may yet come.
    fn sweep(&mut self, watermark: EpochMillis, output: &Output) {
        let is_past = |position| watermark == MIN_WATERMARK || output.watermark_at(position) < watermark;
        let deleted = self.rows.iter().filter(|(_, _, (key, _))| key.plain_deletion().is_some_and(is_past));
        for slot in deleted.map(|(slot, ..)| slot).collect::<Vec<_>>() {
            if std::mem::replace(&mut self.rows.get_unmarked(slot).1, true) {
                self.forget(slot);
            }
        }
        self.deleted_since_sweep = 0;
    }

    fn has_values(&self, changes: &Rows, row: usize) -> bool {
        self.stated.iter().any(|&column| !is_placeholder(&Value::from_array(changes.column(column), row)))
    }

    fn complete(
        &mut self,
        changes: &Rows,
        keys: &EncodedRows,
        input: &Input<'_>,
        output: &mut Output,
    ) -> Result<()> {
        if rows_without_nulls(changes, &self.key).is_some_and(|valid| valid.null_count() > 0) {
            bail!(
                Data,
                "a change has no primary key in its `before`; declare the key that the database sends"
            );
        }
        let values = encode_key(changes, &self.remembered);
        let stated = encode_key(changes, &self.stated);
        let positions = positions::of_input(changes, 0, input.watermark, output);
        let (mut results, mut first_half) = (Completed::default(), None);
        for (row, given) in output.positions(0, input.watermark).enumerate() {
            let (kind, key, partition) = (changes.kind(row), keys.get(row), given.origin());
            let (slot, digest) = (self.rows.slot(key), xxh3_64(stated.get(row)));
            let is_new_here = !self.rows[slot].0.has_partition(partition);
            let before = match kind {
                RowKind::Insert => Some(ABSENT),
                RowKind::UpdateAfter => None,
                _ => (is_new_here || self.has_values(changes, row)).then_some(digest),
            };
            let version = Version {
                partition,
                position: Position::from_slice(positions.as_ref().map_or(&[], |all| all.get(row))),
                digest: if kind.is_addition() { digest } else { ABSENT },
                row: kind.is_addition().then(|| RowBytes::from_slice(values.get(row))),
            };
            let (history, was_deleted) = &mut self.rows[slot];
            let (old, retraction) = first_half.take().unwrap_or_else(|| (history.current().cloned(), row));
            self.row_bytes -= history.size_bytes();
            history.apply(version, before);
            self.row_bytes += history.size_bytes();
            *was_deleted = false;
            self.lifetimes.touch(slot, input.now);

            let next = Some(row + 1).filter(|&next| next < changes.len() && keys.get(next) == key);
            if kind == RowKind::UpdateBefore && next.is_some_and(|next| changes.kind(next).is_addition()) {
                first_half = Some((old, row));
            } else {
                self.deleted_since_sweep += usize::from(!kind.is_addition());
                self.report(old, slot, changes, [retraction, row], partition, &mut results);
            }
        }
        self.emit(changes, results, output)
    }

    /// Adds the results of a key's change from `old`. The change is the rows `first` to `last`, of one `partition`.
    fn report(
        &self,
        old: Option<Version>,
        slot: u32,
        changes: &Rows,
        [first, last]: [usize; 2],
        partition: u64,
        results: &mut Completed,
    ) {
        let Some(new) = self.rows[slot].0.current() else { return };
        let is_arrived = new.partition == partition;
        let retraction = match changes.kind(first) {
            RowKind::UpdateBefore => RowKind::UpdateBefore,
            _ if new.row.is_none() => RowKind::Delete,
            _ => RowKind::UpdateBefore,
        };
        match &old {
            Some(old) if old.partition == new.partition && !is_arrived => return,
            Some(Version { row: Some(row), position, .. }) => {
                results.push(retraction, first, Some(row), position);
            }
            None if !changes.kind(first).is_addition() && !self.drops_unknown => {
                results.push(retraction, first, None, &new.position);
            }
            _ => {}
        }
        if let Some(row) = &new.row {
            let replaces = old.is_some_and(|old| old.row.is_some());
            let kind = if replaces || !is_arrived { RowKind::UpdateAfter } else { changes.kind(last) };
            results.push(kind, last, (!is_arrived).then_some(row), &new.position);
        }
    }

    fn emit(&self, changes: &Rows, mut results: Completed, output: &mut Output) -> Result<()> {
        let Completed { sources, kinds, picks, remembered, positions } = &mut results;
        sources.iter().for_each(|&row| output.caused_by_row(0, 0, row as usize));
        let rows = changes.with_columns(changes.columns()[..self.width].to_vec())?.take(sources)?;
        let event_picks: Vec<_> =
            (0..picks.len())
                .map(|index| {
                    if kinds[index].is_addition() { picks[index] } else { (ARRIVED, sources[index] as usize) }
                })
                .collect();
        let mut columns = rows.columns().to_vec();
        for (index, old) in self.decoder.decode(remembered.iter())?.into_iter().enumerate() {
            let (column, picks) =
                (self.remembered[index], if self.of_event[index] { &event_picks } else { &*picks });
            columns[column] = interleave(&[changes.column(column), &old], picks).map_err(arrow_error)?;
        }
        let positions = if self.states_positions { positions.finish(sources.len())? } else { None };
        output.emit(0, rows.with_columns(columns)?.with_kinds(results.kinds).with_positions(positions));
        Ok(())
    }
}

impl Operator for LastRows {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        let changes = input.take::<Rows>(0)?.map(|rows| (encode_key(&rows, &self.key), rows));
        input.state.fetch(changes.iter().flat_map(|(keys, _)| keys.iter().map(StateKey::new)), self)?;
        self.now = input.now;
        self.lifetimes.expired(input.now).into_iter().for_each(|slot| self.forget(slot));
        if self.deleted_since_sweep > REMEMBERED_ROWS.max(self.rows.len() / 4) {
            self.sweep(input.watermark, output);
        }
        changes.map_or(Ok(()), |(keys, rows)| self.complete(&rows, &keys, &input, output))
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.lifetimes.next()
    }
}

impl HotState for LastRows {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.rows.save(writer, |slot, key, (history, _), out| {
            let forgotten_at = history.plain_deletion().map(|_| self.now.saturating_add(REMEMBERED_MS));
            codec::write(&(key, history, self.lifetimes.touched_at(slot), forgotten_at), out)?;
            Ok(Due::at(None, forgotten_at.into_iter().chain(self.lifetimes.deadline(slot)).min()))
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        let mut bytes = values.bytes();
        while !bytes.is_empty() {
            let (key, history, touched_at, forgotten_at): (
                &[u8],
                KeyHistory,
                Option<EpochMillis>,
                Option<EpochMillis>,
            ) = codec::read(&mut bytes)?;
            let slot = self.rows.slot(key);
            self.row_bytes += history.size_bytes();
            self.deleted_since_sweep += usize::from(history.plain_deletion().is_some());
            self.rows[slot].0 = history;
            self.rows.mark_loaded(slot, values.origin);
            self.lifetimes.touch(slot, touched_at.unwrap_or(values.now));
            if values.origin == Origin::Outdated && forgotten_at.is_some_and(|time| time <= values.now) {
                self.forget(slot);
            }
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.rows.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        (self.rows, self.row_bytes, self.deleted_since_sweep) = Default::default();
        self.lifetimes = self.lifetimes.fresh();
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.row_bytes + self.lifetimes.size_bytes(self.rows.len())
    }

    fn save_common(&self, out: &mut Vec<u8>) -> Result<()> {
        codec::write(&self.drops_unknown, out)
    }

    fn load_common(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.drops_unknown = codec::read::<bool>(&mut bytes)? && self.wants_to_drop_unknown;
        Ok(())
    }

    fn timing(&self) -> Vec<Option<i64>> {
        vec![self.lifetimes.ttl_ms()]
    }
}

pub(crate) fn list_rows(mut bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    let (_, history): (&[u8], KeyHistory) = codec::read(&mut bytes)?;
    let row = history.current().and_then(|version| version.row.as_deref());
    on_row(0, if row.is_some() { "current" } else { "deleted" }, row.unwrap_or_default());
    Ok(())
}
