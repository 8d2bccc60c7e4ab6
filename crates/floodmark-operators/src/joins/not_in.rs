//! `value NOT IN (subquery)` where either side may be NULL.
//!
//! The plan has it as an anti join on `(value = member) IS NOT FALSE`, for which every pair of a key's rows would have to
//! be tried. But a left row is hidden in just three cases, and each can be looked up:
//!
//! - An equal member is there.
//! - A NULL member is there.
//! - Its value is NULL, and any member is there.
//!
//! So rows are kept by their key and value together, and only the first or last member of such a kind changes anything.
//! A NULL member changes all the rows of its key, of which there is mostly just one, so this state does not spill.

use std::collections::BTreeSet;

use floodmark_base::Result;
use floodmark_expr::{Evaluator, RowKind, Rows, SessionContext, Value, canonical_floats};
use floodmark_planner::plan::{Join, JoinKind, Plan};
use floodmark_state::keyed::{KeyTable, Lifetimes, SmallBytes, State, tree_bytes};
use floodmark_state::{StateWriter, Unsaved, Values};
use floodmark_time::EpochMillis;
use xxhash_rust::xxh3::xxh3_64;

use super::log::{RowId, RowLog};
use super::regular::{find_retracted, reclaim};
use super::stored::{Record, RowTimes, Side};
use super::{LEFT, RIGHT};
use crate::Environment;
use crate::common::encoding::{RowDecoder, encode};
use crate::common::failing::Site;
use crate::common::pieces::BATCH_ROWS;
use crate::common::positions::{attach, detach};
use crate::inspect::Kind;
use crate::row_operator::{Arrival, CallContext, Cause, Results, RowOperator, keeps_state};

/// The value and the member, each over the columns of its own side, if this is such a join and their bytes can be compared.
pub(super) fn operands(join: &Join, session: &SessionContext) -> Option<[Evaluator; 2]> {
    let condition = join.condition.as_ref().filter(|_| join.kind == JoinKind::Anti)?;
    let ("IS NOT FALSE", [equality]) = condition.as_call()? else { return None };
    let ("=", [value, member]) = equality.as_call()? else { return None };
    let width = join.left.columns.len();
    let holds_back = |operand, side: &Plan| side.is_updating() && Site::of([operand]).is_some();
    let is_plain = equality.is_deterministic()
        && !holds_back(value, &join.left)
        && !holds_back(member, &join.right)
        && value.columns().iter().all(|column| *column < width)
        && member.columns().iter().all(|column| *column >= width)
        && !value.data_type.is_nested()
        && !value.data_type.is_null()
        && value.data_type.to_arrow() == member.data_type.to_arrow();
    let member = is_plain.then(|| member.remap_columns(|column| column - width))?;
    Some([Evaluator::new(value, session).ok()?, Evaluator::new(&member, session).ok()?])
}

/// What one key of the join has.
#[derive(Default)]
struct Group {
    members: usize,
    values: BTreeSet<SmallBytes>,
}

pub(super) struct NotInJoin {
    /// Their keys are [`joined`]. A left row's `matches` is 0 while it is in the result.
    logs: [RowLog; 2],
    groups: KeyTable<Group>,
    lifetimes: [Lifetimes; 2],
    retracts: [bool; 2],
    /// For restored rows, which come without their values.
    operands: [(RowDecoder, Evaluator); 2],
    null: Vec<u8>,
    /// It is encoded as NULL if the type has none.
    nan: Vec<u8>,
    found: Vec<RowId>,
    results: Results,
}

fn joined(key: &[u8], value: &[u8]) -> SmallBytes {
    let mut bytes = SmallBytes::from_slice(&(key.len() as u32).to_le_bytes());
    bytes.extend_from_slice(key);
    bytes.extend_from_slice(value);
    bytes
}

fn key_and_value(joined: &[u8]) -> (&[u8], &[u8]) {
    joined
        .split_first_chunk()
        .map_or((&[], &[]), |(len, rest)| rest.split_at(u32::from_le_bytes(*len) as usize))
}

impl NotInJoin {
    pub(super) fn new(join: &Join, [value, member]: [Evaluator; 2], environment: &Environment) -> Self {
        let decoder = RowDecoder::new([value.data_type()]);
        Self {
            logs: [LEFT, RIGHT].map(|_| RowLog::new(false)),
            groups: KeyTable::default(),
            lifetimes: join.ttl_hints_ms.map(|hint_ms| Lifetimes::new(environment.hinted_ttl_ms(hint_ms))),
            retracts: [&join.left, &join.right].map(|input| input.is_updating()),
            operands: [
                (RowDecoder::of(&join.left.columns), value),
                (RowDecoder::of(&join.right.columns), member),
            ],
            null: decoder.null_row(),
            nan: decoder.row_of([&Value::Float(f64::NAN)]),
            found: Vec::new(),
            results: Results::new(&join.left.columns),
        }
    }

    fn find(&mut self, side: usize, key: &[u8], value: &[u8], limit: usize) -> usize {
        self.found.clear();
        self.logs[side].find(&joined(key, value), i64::MIN..=i64::MAX, limit, &mut self.found);
        self.found.len()
    }

    fn members(&self, key: &[u8]) -> usize {
        self.groups.find(key).map_or(0, |slot| self.groups[slot].members)
    }

    fn is_hidden(&mut self, key: &[u8], value: &[u8]) -> bool {
        if value == self.null {
            return self.members(key) > 0;
        }
        let null = SmallBytes::from_slice(&self.null);
        self.find(RIGHT, key, &null, 1) > 0 || (value != self.nan && self.find(RIGHT, key, value, 1) > 0)
    }

    fn keep(
        &mut self,
        side: usize,
        (key, value): (&[u8], &[u8]),
        bytes: &[u8],
        hash: i64,
        now: EpochMillis,
    ) -> Result<RowId> {
        let (id, slot) = (self.logs[side].keep(&joined(key, value), bytes, hash)?, self.groups.slot(key));
        if side == LEFT {
            self.groups[slot].values.insert(SmallBytes::from_slice(value));
        } else {
            self.groups[slot].members += 1;
        }
        self.lifetimes[side].touch(id, now);
        Ok(id)
    }

    fn remove(&mut self, side: usize, id: RowId) {
        let joined = SmallBytes::from_slice(self.logs[side].key(id));
        let (key, value) = key_and_value(&joined);
        self.logs[side].remove(id);
        self.lifetimes[side].forget(id);
        let slot = self.groups.slot(key);
        if side == RIGHT {
            self.groups[slot].members -= 1;
        } else if self.find(LEFT, key, value, 1) == 0 {
            self.groups[slot].values.remove(value);
        }
        if self.groups[slot].members == 0 && self.groups[slot].values.is_empty() {
            self.groups.remove(slot);
        }
    }

    fn emit(&mut self, kind: RowKind, id: RowId, cause: Cause) {
        let (position, row) = detach(self.logs[LEFT].row(id));
        self.results.push_at(kind, [row], [position, &[]], cause);
    }

    /// Shows or hides the left rows with a value, as the members now say.
    fn revise(
        &mut self,
        key: &[u8],
        value: &[u8],
        cause: Cause,
        context: &mut CallContext<'_>,
    ) -> Result<()> {
        let is_hidden = self.is_hidden(key, value);
        for index in 0..self.find(LEFT, key, value, usize::MAX) {
            let id = self.found[index];
            if (self.logs[LEFT].matches(id) > 0) != is_hidden {
                self.logs[LEFT].set_matches(id, is_hidden.into());
                self.emit(if is_hidden { RowKind::Delete } else { RowKind::Insert }, id, cause);
                self.results.flush_if_full(context)?;
            }
        }
        Ok(())
    }

    /// A member has just been added or removed.
    fn follow_member(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let (key, member, count_if_alone) = (row.key(), row.order(), usize::from(row.kind().is_addition()));
        if self.find(RIGHT, key, member, 2) != count_if_alone {
            return Ok(());
        }
        let mut values = match self.groups.find(key) {
            Some(slot) if member == self.null => self.groups[slot].values.iter().cloned().collect(),
            _ => vec![SmallBytes::from_slice(member)],
        };
        values.extend((self.members(key) == count_if_alone).then(|| SmallBytes::from_slice(&self.null)));
        values.iter().try_for_each(|value| self.revise(key, value, row.cause(), context))
    }
}

impl RowOperator for NotInJoin {
    keeps_state!(Self);

    const STORED_AS: Kind = Kind::Join;

    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let (side, key, value, cause) = (row.input(), row.key(), row.order(), row.cause());
        let kind = if row.kind().is_addition() { RowKind::Insert } else { RowKind::Delete };
        let hash = if self.retracts[side] { xxh3_64(row.bytes()).cast_signed() } else { 0 };
        context.promise_order();
        if !row.is_joinable() {
            if side == LEFT {
                self.results.push_at(kind, [row.bytes()], [row.position(), &[]], cause);
            }
            return self.results.flush_if_full(context);
        }
        let id = if kind.is_addition() {
            self.keep(side, (key, value), &attach(row.position(), row.bytes()), hash, context.now)?
        } else if let Some(id) =
            find_retracted(&mut self.logs[side], &joined(key, value), row, hash, &mut self.found)
        {
            self.remove(side, id);
            id
        } else {
            return Ok(());
        };
        if side == RIGHT {
            return self.follow_member(row, context);
        }
        if kind.is_addition() && self.is_hidden(key, value) {
            self.logs[LEFT].set_matches(id, 1);
        }
        if self.logs[LEFT].matches(id) == 0 {
            self.emit(kind, id, cause);
        }
        self.results.flush_if_full(context)
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.logs.iter_mut().zip(&mut self.lifetimes).for_each(|(log, lifetimes)| reclaim(log, lifetimes));
        self.results.flush(context)
    }
}

impl State for NotInJoin {
    fn next_expiry(&self) -> Option<EpochMillis> {
        self.lifetimes.iter().filter_map(Lifetimes::next).min()
    }

    fn expire(&mut self, now: EpochMillis) {
        for side in [LEFT, RIGHT] {
            self.lifetimes[side].expired(now).into_iter().for_each(|id| self.remove(side, id));
        }
    }

    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.logs.iter_mut().enumerate().try_for_each(|(side, log)| {
            let times = &|id, _| RowTimes::living(&self.lifetimes[side], id);
            Side { side, packing: None, join_key: Some(|joined| key_and_value(joined).0), times }
                .save(log, writer)
        })
    }

    fn unsaved(&self) -> Unsaved {
        self.logs.iter().map(RowLog::unsaved).sum()
    }

    fn timing(&self) -> Vec<Option<i64>> {
        self.lifetimes.iter().map(Lifetimes::ttl_ms).collect()
    }

    fn can_spill(&self) -> bool {
        false
    }

    fn load(&mut self, stored: &Values) -> Result<()> {
        for (side, records) in Record::read_all(stored.bytes())?.into_iter().enumerate() {
            for records in records.chunks(BATCH_ROWS) {
                let (decoder, operand) = &self.operands[side];
                let rows = Rows::new(
                    decoder.decode(records.iter().map(|record| detach(record.bytes).1))?,
                    records.len(),
                )?;
                let values = encode(&[canonical_floats(&operand.evaluate(rows.batch())?)], rows.len());
                for (record, value) in records.iter().zip(values.iter()) {
                    let touched_at = record.touched_at.unwrap_or(stored.now);
                    let id =
                        self.keep(side, (record.key, value), record.bytes, record.position, touched_at)?;
                    self.logs[side].set_matches(id, if side == LEFT { record.matches } else { 0 });
                    self.logs[side].mark_loaded(id, stored.origin);
                }
            }
        }
        Ok(())
    }

    fn size_bytes(&self, _row_bytes: usize) -> usize {
        let values_bytes = tree_bytes::<SmallBytes>(self.logs[LEFT].len());
        self.logs.iter().map(RowLog::size_bytes).sum::<usize>() + self.groups.size_bytes() + values_bytes
    }
}
