//! Keeps a retraction in a live changelog from overtaking its row.
//!
//! Each partition's order holds, so that happens only if a row is added in one partition and retracted in another, as
//! after a topic has got more partitions. Waiting for the other partitions would prevent it. This operator instead
//! counts each distinct row by its hash, and passes on only the changes to how often the row is in the table:
//!
//! - While all changes of a row have come from one partition, their order is known. A retraction of a row that is
//!   not there is of one from before the changelog began, and is left out.
//! - Otherwise the row is there as often as it was added, less how often it was retracted, in whatever order.
//!
//! After a restore from a checkpoint that lacks its state, it cannot know which rows its readers have had, so it
//! passes every change on.

use floodmark_base::Result;
use floodmark_expr::{RowKind, Rows};
use floodmark_planner::plan::{ColumnSource, Plan, Table};
use floodmark_runtime::{Input, Operator, OperatorSpec, Output, Stream};
use floodmark_state::keyed::{SmallSet, StateTable};
use floodmark_state::{Due, HotState, Origin, StateKey, StateWriter, Unsaved, Values, codec, key_group};
use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::common::encoding::encode_key;
use crate::common::exchange::RowsExchange;
use crate::common::positions::{self, Demand, Position, Stated};
use crate::common::state_names::state_name;

/// At least this many rows that have left the table are remembered, in case another partition has changes of them.
pub(super) const REMEMBERED_ROWS: usize = 1 << 16;

/// One that has spilled is remembered for this long instead, since no sweep sees it.
pub(super) const REMEMBERED_MS: i64 = 24 * 3_600_000;

/// How many positions of a row's retracted copies are remembered.
const SPARE_POSITIONS: usize = 64;

/// The name and the operator for the changes of `scan`, which reads these columns of a table, with each retraction after its row.
pub fn spec(
    changes: Stream,
    scan: &Plan,
    table: &Table,
    projection: &[usize],
    demand: Demand,
) -> (String, OperatorSpec) {
    // A retraction has its own metadata, and so perhaps other computed columns than its row.
    let is_physical = |&index: &usize| table.columns[projection[index]].source == ColumnSource::Physical;
    let identity: Vec<_> = (0..projection.len()).filter(is_physical).collect();
    let name = format!("Changes of {}", table.name);
    let own_identity = identity.clone();
    let spec = OperatorSpec::new(state_name(&name, &scan.columns, &identity, ""), move |context| {
        Ok(Box::new(RetractionOrder {
            identity: own_identity.clone(),
            states_positions: demand.exists(),
            has_seen_all: !context.is_restored,
            now: context.clock.now(),
            rows: StateTable::default(),
            gone_since_sweep: 0,
            kept_positions: 0,
        }))
    });
    let spec = spec.input(changes, RowsExchange::new(&scan.columns, &identity)).without_waiting().auxiliary();
    (name, if identity.is_empty() { spec.without_keys() } else { spec })
}

/// The changes of one distinct row so far.
#[derive(Default, Serialize, Deserialize)]
struct Tally {
    /// The partition that they have all come from, or `None` for several.
    partition: Option<u64>,
    /// Additions less retractions.
    balance: i64,
    /// How often the readers have it.
    copies: u64,
    /// Whether it was out of the table at the last sweep, and has not changed since.
    is_stale: bool,
    positions: Option<Box<Copies>>,
}

/// The positions of a row's copies: those of its latest additions.
#[derive(Default, Serialize, Deserialize)]
struct Copies {
    /// Each with a number that tells equal positions apart.
    standing: SmallSet<(Position, u64)>,
    additions: u64,
    /// The latest of those that do not stand, since an addition that comes out of turn may bring one back.
    spare: SmallSet<(Position, u64)>,
}

impl Tally {
    /// Takes a change, and returns how many more copies the readers should have.
    fn count(&mut self, is_addition: bool, partition: u64) -> i64 {
        let step = if is_addition { 1 } else { -1 };
        self.partition.take_if(|only| *only != partition);
        self.balance += step;
        self.is_stale = false;
        let before = self.copies.cast_signed();
        let after = if self.partition.is_some() { before + step } else { self.balance }.max(0);
        self.copies = after.cast_unsigned();
        after - before
    }

    fn is_gone(&self) -> bool {
        self.copies == 0 && (self.balance == 0 || self.partition.is_some())
    }
}

impl Copies {
    /// Takes a change that adds `growth` copies. `emit` gets whether each result is an addition, and its position.
    fn change(&mut self, added: Option<&[u8]>, growth: i64, mut emit: impl FnMut(bool, &[u8])) {
        let wanted = self.standing.len().saturating_add_signed(growth as isize);
        if let Some(added) = added {
            self.additions += 1;
            self.spare.insert((Position::from_slice(added), self.additions));
        }
        let is_outdated =
            self.standing.first().zip(self.spare.last()).is_some_and(|(own, other)| own.0 < other.0);
        let staying = wanted.min(self.standing.len() - usize::from(is_outdated));
        while self.standing.len() > staying
            && let Some(earliest) = self.standing.pop_first()
        {
            emit(false, &earliest.0);
            self.spare.insert(earliest);
        }
        while self.standing.len() < wanted {
            self.additions += 1;
            let latest = self.spare.pop_last().unwrap_or((Position::new(), self.additions));
            emit(true, &latest.0);
            self.standing.insert(latest);
        }
        while self.spare.len() > SPARE_POSITIONS {
            self.spare.pop_first();
        }
    }

    fn len(&self) -> usize {
        self.standing.len() + self.spare.len()
    }
}

struct RetractionOrder {
    /// The columns that tell rows apart.
    identity: Vec<usize>,
    states_positions: bool,
    /// Whether it has had every change that its readers have.
    has_seen_all: bool,
    now: EpochMillis,
    /// By the key group and the hash of the row.
    rows: StateTable<Tally>,
    gone_since_sweep: usize,
    kept_positions: usize,
}

/// The hash of a row, whose first byte is the row's key group.
fn key_of(row: &[u8]) -> [u8; 16] {
    let mut key = xxh3_128(row).to_le_bytes();
    key[0] = key_group(row);
    key
}

fn state_key(key: &[u8]) -> StateKey<'_> {
    StateKey::new(key).in_group(key[0])
}

impl RetractionOrder {
    fn slot(&mut self, key: &[u8], partition: u64) -> u32 {
        self.rows.find(key).unwrap_or_else(|| {
            let slot = self.rows.slot(key);
            self.rows[slot].partition = Some(partition);
            slot
        })
    }

    fn forget(&mut self, slot: u32) {
        self.kept_positions -= self.rows.remove(slot).positions.map_or(0, |copies| copies.len());
    }

    /// Forgets the rows that have been out of the table since the sweep before.
    fn sweep(&mut self) {
        let gone = self.rows.iter().filter(|(_, _, tally)| tally.is_gone());
        for slot in gone.map(|(slot, ..)| slot).collect::<Vec<_>>() {
            if std::mem::replace(&mut self.rows.get_unmarked(slot).is_stale, true) {
                self.forget(slot);
            }
        }
        self.gone_since_sweep = 0;
    }
}

impl Operator for RetractionOrder {
    fn process(&mut self, mut input: Input<'_>, output: &mut Output) -> Result<()> {
        let Some(rows) = input.take::<Rows>(0)? else { return Ok(()) };
        let positions =
            self.states_positions.then(|| positions::of_input(&rows, 0, input.watermark, output)).flatten();
        let (mut picks, mut kinds, mut stated) = (Vec::new(), Vec::new(), Stated::default());
        let keys: Vec<_> = encode_key(&rows, &self.identity).iter().map(key_of).collect();
        input.state.fetch(keys.iter().map(|key| state_key(key)), self)?;
        self.now = input.now;
        for (row, given) in output.positions(0, input.watermark).enumerate() {
            let (kind, position) = (rows.kind(row), positions.as_ref().map(|positions| positions.get(row)));
            let mut emit = |is_addition: bool, position: &[u8]| {
                stated.set(picks.len(), [position, &[]]);
                picks.push(row as u32);
                kinds.push(if is_addition == kind.is_addition() { kind } else { RowKind::UpdateBefore });
            };
            if !self.has_seen_all {
                emit(kind.is_addition(), position.unwrap_or_default());
                continue;
            }
            let partition = given.origin();
            let slot = self.slot(&keys[row], partition);
            let tally = &mut self.rows[slot];
            let growth = tally.count(kind.is_addition(), partition);
            if let Some(position) = position {
                let copies = tally.positions.get_or_insert_default();
                self.kept_positions -= copies.len();
                copies.change(kind.is_addition().then_some(position), growth, emit);
                self.kept_positions += copies.len();
            } else {
                (0..growth.abs()).for_each(|_| emit(growth > 0, &[]));
            }
            self.gone_since_sweep += usize::from(tally.is_gone());
        }
        if self.gone_since_sweep > REMEMBERED_ROWS.max(self.rows.len() / 4) {
            self.sweep();
        }
        picks.iter().for_each(|&row| output.caused_by_row(0, 0, row as usize));
        output.emit(0, rows.take(&picks)?.with_kinds(kinds).with_positions(stated.finish(picks.len())?));
        Ok(())
    }
}

impl HotState for RetractionOrder {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.rows.save_as(writer, state_key, |_, key, tally, out| {
            let forgotten_at = tally.is_gone().then_some(self.now.saturating_add(REMEMBERED_MS));
            codec::write(&(key, tally, forgotten_at), out).map(|()| Due::at(None, forgotten_at))
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        let mut bytes = values.bytes();
        while !bytes.is_empty() {
            let (key, tally, forgotten_at): (_, Tally, Option<EpochMillis>) = codec::read(&mut bytes)?;
            self.kept_positions += tally.positions.as_ref().map_or(0, |copies| copies.len());
            self.gone_since_sweep += usize::from(tally.is_gone());
            let slot = self.rows.slot(key);
            self.rows[slot] = tally;
            self.rows.mark_loaded(slot, values.origin);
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
        (self.rows, self.gone_since_sweep, self.kept_positions) = Default::default();
        Ok(())
    }

    fn save_common(&self, out: &mut Vec<u8>) -> Result<()> {
        codec::write(&self.has_seen_all, out)
    }

    fn load_common(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.has_seen_all = codec::read(&mut bytes)?;
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        let boxes = if self.states_positions { self.rows.len() * size_of::<Copies>() } else { 0 };
        self.rows.size_bytes() + boxes + self.kept_positions * size_of::<(Position, u64)>()
    }
}
