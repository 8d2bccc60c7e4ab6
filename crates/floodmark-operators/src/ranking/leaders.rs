//! One key's rows in the order of their ranks.

use std::cmp::Ordering;

use floodmark_base::Result;
use floodmark_state::keyed::{KeyValue, SmallBytes, SmallSet, compare};
use floodmark_state::order_by_key;
use floodmark_state::paged::{Pages, Paging};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::reserve::Reserve;
use crate::row_operator::RowBytes;

#[derive(Serialize, Deserialize)]
pub(super) struct Ranked {
    /// Its sort key, and then its position if it has one.
    pub(super) order: SmallBytes,
    position_len: u16,
    /// Decides between rows that still tie.
    pub(super) sequence: i64,
    pub(super) bytes: RowBytes,
}
order_by_key!(Ranked, |row| (Bytes(&row.order), row.sequence));

impl Ranked {
    fn new(Place { sort_key, position }: Place<'_>, sequence: i64, bytes: &[u8]) -> Self {
        let mut order = SmallBytes::from_slice(sort_key);
        order.extend_from_slice(position);
        Self { order, position_len: position.len() as u16, sequence, bytes: RowBytes::from_slice(bytes) }
    }

    #[inline]
    fn place(&self) -> Place<'_> {
        let (sort_key, position) =
            self.order.split_at(self.order.len().saturating_sub(self.position_len.into()));
        Place { sort_key, position }
    }

    #[inline]
    pub(super) fn position(&self) -> &[u8] {
        self.place().position
    }
}

/// What a row is ranked by.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) sort_key: &'a [u8],
    pub(super) position: &'a [u8],
}

impl Place<'_> {
    #[inline]
    fn cmp(self, other: Self) -> Ordering {
        compare(self.sort_key, other.sort_key).then_with(|| compare(self.position, other.position))
    }
}

/// Bytes that are ordered by [`compare`].
#[derive(PartialEq, Eq)]
struct Bytes<'a>(&'a [u8]);

impl Ord for Bytes<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.0, other.0)
    }
}

impl PartialOrd for Bytes<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// How rows are ranked.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// The last rank that is emitted.
    pub(super) limit: usize,
    pub(super) retracts: bool,
    pub(super) latest_wins_ties: bool,
}

#[derive(Default)]
pub(crate) struct Leaders {
    /// The rows up to the limit.
    pub(super) top: SmallSet<Ranked>,
    reserve: Option<Box<Reserve>>,
    arrivals: i64,
}

/// A row's sort key, sequence and bytes in checkpoint format 1.
type RankedV1 = (SmallBytes, i64, RowBytes);
/// The top rows, the followers with the hashes, and the arrivals in checkpoint format 1.
type LeadersV1 = (Vec<RankedV1>, Option<(Vec<RankedV1>, Vec<(u64, i64)>)>, i64);

/// Format 1 began with the tag of a [`SmallSet`], so the next tag is free for the present form.
#[derive(Serialize, Deserialize)]
enum Stored<Present> {
    FewV1(LeadersV1),
    ManyV1(LeadersV1),
    V2(Present),
}

impl Serialize for Leaders {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::V2((&self.top, &self.reserve, self.arrivals)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Leaders {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, reserve, arrivals) = match Stored::deserialize(deserializer)? {
            Stored::V2((top, reserve, arrivals)) => return Ok(Self { top, reserve, arrivals }),
            Stored::FewV1(old) | Stored::ManyV1(old) => old,
        };
        let migrate = |(order, sequence, bytes)| Ranked { order, position_len: 0, sequence, bytes };
        let mut top = SmallSet::default();
        rows.into_iter().for_each(|row| top.insert(migrate(row)));
        let reserve = reserve.map(|(followers, hashes)| {
            let hashes = hashes.into_iter().map(|(hash, sequence)| (hash, Box::default(), sequence));
            Box::new(Reserve::Memory {
                followers: followers.into_iter().map(migrate).collect(),
                hashes: hashes.collect(),
            })
        });
        Ok(Self { top, reserve, arrivals })
    }
}

impl KeyValue for Leaders {
    fn rows(&self) -> usize {
        self.top.len() + self.reserve.as_ref().map_or(0, |reserve| reserve.rows_in_memory())
    }

    fn is_vacant(&self) -> bool {
        self.top.is_empty() && self.reserve.as_ref().is_none_or(|reserve| reserve.is_empty())
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        self.top.allocated_bytes() + self.reserve.as_ref().map_or(0, |reserve| reserve.allocated_bytes())
    }
}

impl Leaders {
    /// Whether a row that arrives now would be beyond the limit.
    #[inline]
    pub(super) fn outrank(&self, place: Place<'_>, rules: Rules) -> bool {
        let is_ahead = |last: &Ranked| match last.place().cmp(place) {
            Ordering::Equal => !rules.latest_wins_ties,
            order => order.is_lt(),
        };
        self.top.len() >= rules.limit && self.top.last().is_none_or(is_ahead)
    }

    /// Adds a row. If it is within the limit, `report` first sees the leaders as they were, and the row.
    pub(super) fn add(
        &mut self,
        place: Place<'_>,
        bytes: &[u8],
        rules: Rules,
        report: impl FnOnce(&SmallSet<Ranked>, &Ranked),
    ) -> Result<()> {
        self.arrivals += 1;
        let sequence = if rules.latest_wins_ties { -self.arrivals } else { self.arrivals };
        let row = Ranked::new(place, sequence, bytes);
        let follower = if self.outrank(place, rules) {
            Some(row)
        } else {
            report(&self.top, &row);
            let displaced = if self.top.len() >= rules.limit { self.top.pop_last() } else { None };
            self.top.insert(row);
            displaced
        };
        if rules.retracts {
            let reserve = self.reserve.get_or_insert_default();
            reserve.add_hash((xxh3_64(bytes), place.position.into(), sequence))?;
            follower.map(|row| reserve.add_follower(row)).transpose()?;
        }
        Ok(())
    }

    /// Takes back such a row: the one at that position, or else the earliest. If it was within the limit, `report`
    /// then sees the leaders as they are now, and the row.
    pub(super) fn retract(
        &mut self,
        place: Place<'_>,
        bytes: &[u8],
        report: impl FnOnce(&SmallSet<Ranked>, &Ranked),
    ) -> Result<()> {
        let Some(reserve) = &mut self.reserve else { return Ok(()) };
        let Some((_, position, sequence)) = reserve.take_hash(xxh3_64(bytes), place.position)? else {
            return Ok(());
        };
        let place = Ranked::new(Place { position: &position, ..place }, sequence, &[]);
        let Some(row) = self.top.take(&place) else { return reserve.remove_follower(&place) };
        reserve.pop_follower()?.into_iter().for_each(|follower| self.top.insert(follower));
        report(&self.top, &row);
        Ok(())
    }

    /// Moves what it can into pages, if that is much. If it `emits_once` and no row is taken back, that is every row.
    pub(super) fn page_out(&mut self, paging: &Paging<'_>, rules: Rules, emits_once: bool) -> Result<()> {
        let moves_top = emits_once && !rules.retracts;
        let movable_bytes = self.allocated_bytes() - if moves_top { 0 } else { self.top.allocated_bytes() };
        if movable_bytes < paging.least_bytes || (self.reserve.is_none() && !moves_top) {
            return Ok(());
        }
        let reserve = self.reserve.get_or_insert_default();
        reserve.page_out(paging)?;
        while moves_top && let Some(row) = self.top.pop_first() {
            reserve.add_follower(row)?;
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, pages: &Pages) {
        self.reserve.iter_mut().for_each(|reserve| reserve.attach(pages));
    }

    /// Visits the rows up to the limit, in order.
    pub(super) fn visit_top(
        mut self,
        rules: Rules,
        mut visit: impl FnMut(usize, &Ranked) -> Result<()>,
    ) -> Result<()> {
        let Some(mut moved) = self.reserve.take().filter(|_| !rules.retracts) else {
            return self.top.iter().enumerate().try_for_each(|(index, row)| visit(index, row));
        };
        while let Some(row) = self.top.pop_first() {
            moved.add_follower(row)?;
        }
        moved.visit_followers(rules.limit, visit)
    }
}
