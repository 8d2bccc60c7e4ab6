//! One key's rows in the order of their ranks.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use floodmark_state::keyed::{KeyValue, SmallBytes, SmallSet, compare, tree_bytes};
use floodmark_state::order_by_key;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::row_operator::RowBytes;

#[derive(Serialize, Deserialize)]
pub(super) struct Ranked {
    /// Its sort key, and then its position if it has one.
    order: SmallBytes,
    position_len: u16,
    /// Decides between rows that still tie.
    sequence: i64,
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

/// What is needed only if rows can be taken back.
#[derive(Default, Serialize, Deserialize)]
struct Reserve {
    /// The rows that move up when a leader goes.
    followers: BTreeSet<Ranked>,
    /// Every row's hash, position and sequence, to find it among many that tie.
    hashes: BTreeSet<(u64, Box<[u8]>, i64)>,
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
            Box::new(Reserve {
                followers: followers.into_iter().map(migrate).collect(),
                hashes: hashes.collect(),
            })
        });
        Ok(Self { top, reserve, arrivals })
    }
}

impl KeyValue for Leaders {
    fn rows(&self) -> usize {
        self.top.len() + self.reserve.as_ref().map_or(0, |reserve| reserve.followers.len())
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        let reserve = self.reserve.as_ref().map_or(0, |reserve| {
            size_of::<Reserve>()
                + tree_bytes::<Ranked>(reserve.followers.len())
                + tree_bytes::<(u64, Box<[u8]>, i64)>(reserve.hashes.len())
        });
        self.top.allocated_bytes() + reserve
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
    ) {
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
            reserve.hashes.insert((xxh3_64(bytes), place.position.into(), sequence));
            reserve.followers.extend(follower);
        }
    }

    /// Takes back such a row: the one at that position, or else the earliest. If it was within the limit, `report`
    /// then sees the leaders as they are now, and the row.
    pub(super) fn retract(
        &mut self,
        place: Place<'_>,
        bytes: &[u8],
        report: impl FnOnce(&SmallSet<Ranked>, &Ranked),
    ) {
        let Some(reserve) = &mut self.reserve else { return };
        let hash = xxh3_64(bytes);
        let first_from = |position: &[u8]| {
            reserve.hashes.range((hash, position.into(), i64::MIN)..).next().filter(|found| found.0 == hash)
        };
        let own = first_from(place.position).filter(|found| *found.1 == *place.position);
        let Some(found) = own.or_else(|| first_from(&[])).cloned() else { return };
        reserve.hashes.remove(&found);
        let place = Ranked::new(Place { position: &found.1, ..place }, found.2, &[]);
        let Some(row) = self.top.take(&place) else {
            reserve.followers.remove(&place);
            return;
        };
        if let Some(follower) = reserve.followers.pop_first() {
            self.top.insert(follower);
        }
        report(&self.top, &row);
    }
}
