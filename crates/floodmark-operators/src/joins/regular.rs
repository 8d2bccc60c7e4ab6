//! The join in which any two rows with the same key meet, however far apart they arrive.
//!
//! A side whose rows never change is only appended to. A key of it can therefore be larger than memory: its partners then
//! meet its rows as they are read from disk.

use floodmark_base::Result;
use floodmark_expr::Rows;
use floodmark_planner::plan::Join;
use floodmark_state::keyed::{LOOKAHEAD, Lifetimes, State, is_same};
use floodmark_state::{StateWriter, Unsaved, Values};
use floodmark_time::EpochMillis;
use xxhash_rust::xxh3::xxh3_64;

use super::log::{RowId, RowLog};
use super::matcher::Matcher;
use super::packing::{PackedRows, Packing};
use super::stored::{Record, RowTimes, Side, state_key};
use super::{LEFT, RIGHT, other};
use crate::Environment;
use crate::common::encoding::RowDecoder;
use crate::common::pieces::Piece;
use crate::common::positions::{attach, detach};
use crate::inspect::Kind;
use crate::row_operator::{Access, Arrival, CallContext, RowOperator, keeps_state};

pub(super) struct RegularJoin {
    matcher: Matcher,
    lifetimes: [Lifetimes; 2],
    /// A side that retracts keeps its rows by their hash, to find them again among those of a hot key.
    retracts: [bool; 2],
    /// The batches of this call, as they are kept.
    packed: [PackedRows; 2],
    /// For the rows that are loaded.
    decoders: [RowDecoder; 2],
    found: Vec<RowId>,
}

impl RegularJoin {
    pub(super) fn new(join: &Join, environment: &Environment) -> Result<Self> {
        let (inputs, mut matcher) = ([&join.left, &join.right], Matcher::new(join, environment)?);
        let lifetimes = join.ttl_hints_ms.map(|hint_ms| Lifetimes::new(environment.hinted_ttl_ms(hint_ms)));
        let retracts = inputs.map(|input| input.is_updating());
        let rows_can_go = [LEFT, RIGHT].map(|side| retracts[side] || lifetimes[side].is_enabled());
        matcher.packings = [LEFT, RIGHT].map(|side| Packing::new(&inputs[side].columns, rows_can_go[side]));
        matcher.logs =
            [LEFT, RIGHT].map(|side| RowLog::new(!rows_can_go[side] && !matcher.has_lone_results(side)));
        let decoders = inputs.map(|input| RowDecoder::of(&input.columns));
        Ok(Self { matcher, lifetimes, retracts, packed: Default::default(), decoders, found: Vec::new() })
    }

    /// Up to `limit` of a key's rows on one side.
    #[inline]
    fn find(&mut self, side: usize, key: &[u8], limit: usize) -> &[RowId] {
        self.found.clear();
        self.matcher.logs[side].find(key, i64::MIN..=i64::MAX, limit, &mut self.found);
        &self.found
    }

    /// `id` is among the kept rows.
    #[inline]
    fn meet(&mut self, id: RowId, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let is_large = |side| context.state.is_large(|| state_key(side, row.key()));
        let mut limit = match (self.matcher.needs_one_partner(), row.input()) {
            (true, LEFT) => 1,
            // Only a key's first right row to come, or last to go, changes anything.
            (true, _) if is_large(RIGHT) || self.find(RIGHT, row.key(), 2).len() > 1 => 0,
            _ => usize::MAX,
        };
        if limit > 0 && is_large(other(row.input())) {
            limit -= self.meet_on_disk(id, row, limit, context)?;
        }
        self.find(other(row.input()), row.key(), limit);
        self.matcher.meet((row.input(), id), &self.found, row.kind(), row.cause());
        Ok(())
    }

    /// Meets up to `limit` of the partners that are not in memory, and returns how many.
    #[cold]
    fn meet_on_disk(
        &mut self,
        id: RowId,
        row: Arrival<'_>,
        limit: usize,
        context: &mut CallContext<'_>,
    ) -> Result<usize> {
        let (side, mut piece, mut met) = (other(row.input()), Vec::new(), 0);
        let mut partners = context.state.read_large(state_key(side, row.key()))?;
        while met < limit && partners.next_piece(&mut piece)? {
            let mut records = std::mem::take(&mut Record::read_all(&piece)?[side]);
            records.truncate(limit - met);
            let (packed, first) = (self.pack(side, &records)?, self.matcher.logs[side].len() as RowId);
            for (index, record) in records.iter().enumerate() {
                self.matcher.lend(side, &attach(detach(record.bytes).0, packed.get(index)));
            }
            let lent = first..first + records.len() as RowId;
            self.matcher.meet_some((row.input(), id), lent, (row.kind(), row.cause()), context)?;
            self.matcher.logs[side].take_back(first);
            met += records.len();
        }
        Ok(met)
    }

    fn pack(&mut self, side: usize, records: &[Record<'_>]) -> Result<PackedRows> {
        let columns = self.decoders[side].decode(records.iter().map(|record| detach(record.bytes).1))?;
        let mut packed = PackedRows::default();
        self.matcher.packings[side].pack(&Rows::new(columns, records.len())?, &mut packed);
        Ok(packed)
    }
}

impl RowOperator for RegularJoin {
    keeps_state!(Self);

    const STORED_AS: Kind = Kind::Join;

    fn reads(&self, input: usize) -> [Access; 2] {
        let reads_own_side = input == RIGHT && self.matcher.needs_one_partner();
        [LEFT, RIGHT].map(|side| match self.matcher.logs[side].is_append_only() {
            true if side == input && !reads_own_side => Access::Nothing,
            true => Access::UnlessLarge,
            false => Access::Whole,
        })
    }

    fn on_batch(&mut self, side: usize, rows: &Rows) {
        self.matcher.packings[side].pack(rows, &mut self.packed[side]);
    }

    #[inline]
    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let (side, packed) = (row.input(), self.packed[row.input()].get(row.index()));
        let hash = if self.retracts[side] { xxh3_64(row.bytes()).cast_signed() } else { 0 };
        if !row.is_joinable() {
            self.matcher.pass_as(row, packed, &[]);
        } else if row.kind().is_addition() {
            let id = self.matcher.logs[side].keep(row.key(), &attach(row.position(), packed), hash)?;
            self.lifetimes[side].touch(id, context.now);
            self.meet(id, row, context)?;
        } else if let Some(id) =
            find_retracted(&mut self.matcher.logs[side], row.key(), row, hash, &mut self.found)
        {
            self.meet(id, row, context)?;
            self.matcher.logs[side].remove(id);
            self.lifetimes[side].forget(id);
        }
        self.matcher.flush_if_full(context)
    }

    #[inline]
    fn prefetch(&self, row: Arrival<'_>) {
        self.matcher.logs.iter().for_each(|log| log.prefetch(row.key()));
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.matcher.flush(context)?;
        self.matcher
            .logs
            .iter_mut()
            .zip(&mut self.lifetimes)
            .for_each(|(log, lifetimes)| reclaim(log, lifetimes));
        Ok(())
    }
}

/// Compacts a log if that pays.
pub(super) fn reclaim(log: &mut RowLog, lifetimes: &mut Lifetimes) {
    if log.is_sparse() {
        let before = std::mem::replace(lifetimes, lifetimes.fresh());
        log.compact(|_, old, new| {
            before.touched_at(old).into_iter().for_each(|time| lifetimes.touch(new, time));
            true
        });
    }
}

/// Among the equal rows of a key, which have this hash: the one at the retraction's position, or else the last to have come.
#[inline]
pub(super) fn find_retracted(
    log: &mut RowLog,
    key: &[u8],
    row: Arrival<'_>,
    hash: i64,
    found: &mut Vec<RowId>,
) -> Option<RowId> {
    found.clear();
    log.find(key, hash..=hash, if row.position().is_empty() { 1 } else { usize::MAX }, found);
    let own = found.iter().find(|&&id| is_same(detach(log.row(id)).0, row.position()));
    own.or(found.last()).copied()
}

impl State for RegularJoin {
    fn next_expiry(&self) -> Option<EpochMillis> {
        self.lifetimes.iter().filter_map(Lifetimes::next).min()
    }

    fn expire(&mut self, now: EpochMillis) {
        for (log, lifetimes) in self.matcher.logs.iter_mut().zip(&mut self.lifetimes) {
            lifetimes.expired(now).into_iter().for_each(|id| log.remove(id));
        }
    }

    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        let (logs, packings) = (&mut self.matcher.logs, &self.matcher.packings);
        [LEFT, RIGHT].into_iter().try_for_each(|side| {
            let times = &|id, _| RowTimes::living(&self.lifetimes[side], id);
            Side { side, packing: Some(&packings[side]), join_key: None, times }.save(&mut logs[side], writer)
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        for (side, records) in Record::read_all(values.bytes())?.into_iter().enumerate() {
            let mut piece = Piece::default();
            let ends_piece = |record: &Record<'_>| {
                piece.add(record.bytes.len());
                piece.end_if_full()
            };
            for records in records.split_inclusive(ends_piece) {
                let (packed, log) = (self.pack(side, records)?, &mut self.matcher.logs[side]);
                for (index, record) in records.iter().enumerate() {
                    records.get(index + LOOKAHEAD).inspect(|soon| log.prefetch(soon.key));
                    let id = log.keep(
                        record.key,
                        &attach(detach(record.bytes).0, packed.get(index)),
                        record.position,
                    )?;
                    log.set_matches(id, record.matches);
                    log.mark_loaded(id, values.origin);
                    self.lifetimes[side].touch(id, record.touched_at.unwrap_or(values.now));
                }
            }
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.matcher.logs.iter().map(RowLog::unsaved).sum()
    }

    fn timing(&self) -> Vec<Option<i64>> {
        self.lifetimes.iter().map(Lifetimes::ttl_ms).collect()
    }

    fn size_bytes(&self, _row_bytes: usize) -> usize {
        let lifetimes = self
            .lifetimes
            .iter()
            .zip(&self.matcher.logs)
            .map(|(lifetimes, log)| lifetimes.size_bytes(log.len()));
        self.matcher.size_bytes() + lifetimes.sum::<usize>()
    }
}
