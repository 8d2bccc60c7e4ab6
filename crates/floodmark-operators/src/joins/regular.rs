//! The join in which any two rows with the same key meet, however far apart they arrive.

use floodmark_base::Result;
use floodmark_expr::Rows;
use floodmark_planner::plan::Join;
use floodmark_state::StateWriter;
use floodmark_state::keyed::{Lifetimes, State, is_same};
use floodmark_time::EpochMillis;
use xxhash_rust::xxh3::xxh3_64;

use super::log::{RowId, RowLog};
use super::matcher::{Matcher, Record};
use super::packing::{PackedRows, Packing};
use super::{LEFT, RIGHT, other};
use crate::Environment;
use crate::common::encoding::{RowDecoder, encode};
use crate::common::pieces::Piece;
use crate::common::positions::{attach, detach};
use crate::row_operator::{Arrival, CallContext, RowOperator, keeps_state};

pub(super) struct RegularJoin {
    matcher: Matcher,
    lifetimes: [Lifetimes; 2],
    /// A side that retracts keeps its rows by their hash, to find them again among those of a hot key.
    retracts: [bool; 2],
    /// The batches of this call, as they are kept.
    packed: [PackedRows; 2],
    /// For the rows of a snapshot.
    decoders: [RowDecoder; 2],
    found: Vec<RowId>,
}

impl RegularJoin {
    pub(super) fn new(join: &Join, environment: &Environment) -> Result<Self> {
        let (inputs, mut matcher) = ([&join.left, &join.right], Matcher::new(join, environment)?);
        let lifetimes = join.ttl_hints_ms.map(|hint_ms| Lifetimes::new(environment.hinted_ttl_ms(hint_ms)));
        let retracts = inputs.map(|input| input.is_updating());
        matcher.packings = [LEFT, RIGHT]
            .map(|side| Packing::new(&inputs[side].columns, retracts[side] || lifetimes[side].is_enabled()));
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
    fn meet(&mut self, id: RowId, row: Arrival<'_>) {
        let limit = match (self.matcher.needs_one_partner(), row.input()) {
            (true, LEFT) => 1,
            // Only a key's first right row to come, or last to go, changes anything.
            (true, _) if self.find(RIGHT, row.key(), 2).len() > 1 => 0,
            _ => usize::MAX,
        };
        self.find(other(row.input()), row.key(), limit);
        self.matcher.meet((row.input(), id), &self.found, row.kind(), row.cause());
    }
}

impl RowOperator for RegularJoin {
    keeps_state!(Self);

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
            self.meet(id, row);
        } else if let Some(id) =
            find_retracted(&mut self.matcher.logs[side], row.key(), row, hash, &mut self.found)
        {
            self.meet(id, row);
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

    fn snapshot(&self, writer: &mut StateWriter) -> Result<()> {
        for (side, (log, packing)) in self.matcher.logs.iter().zip(&self.matcher.packings).enumerate() {
            let (mut kept, growth_bytes) = (log.kept().peekable(), packing.growth_bytes());
            while kept.peek().is_some() {
                let (mut piece, mut ids) = (Piece::default(), Vec::new());
                while let Some(id) = kept.next_if(|_| !piece.end_if_full()) {
                    piece.add(log.row(id).len() + growth_bytes);
                    ids.push(id);
                }
                let mut rests: Vec<_> = ids.iter().map(|id| detach(log.row_onward(*id)).1).collect();
                for (id, row) in
                    ids.iter().copied().zip(encode(&packing.unpack(&mut rests, |_| true)?, ids.len()).iter())
                {
                    let bytes = attach(detach(log.row(id)).0, row);
                    Record::of(log, (side, id), log.key(id), &bytes, self.lifetimes[side].touched_at(id))
                        .write(writer)?;
                }
            }
        }
        Ok(())
    }

    fn restore(&mut self, bytes: &[u8], now: EpochMillis) -> Result<()> {
        for (side, records) in Record::read_all(bytes)?.into_iter().enumerate() {
            let mut piece = Piece::default();
            let ends_piece = |record: &Record<'_>| {
                piece.add(record.bytes.len());
                piece.end_if_full()
            };
            for records in records.split_inclusive(ends_piece) {
                let columns =
                    self.decoders[side].decode(records.iter().map(|record| detach(record.bytes).1))?;
                self.on_batch(side, &Rows::new(columns, records.len())?);
                for (index, record) in records.iter().enumerate() {
                    let (log, bytes) = (
                        &mut self.matcher.logs[side],
                        attach(detach(record.bytes).0, self.packed[side].get(index)),
                    );
                    let id = log.keep(record.key, &bytes, record.position)?;
                    log.set_matches(id, record.matches);
                    self.lifetimes[side].touch(id, record.touched_at.unwrap_or(now));
                }
            }
        }
        Ok(())
    }

    fn size_bytes(&self, _row_bytes: usize) -> usize {
        self.matcher.size_bytes()
    }
}
