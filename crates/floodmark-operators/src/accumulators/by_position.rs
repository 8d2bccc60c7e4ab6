//! The aggregates that go by the order of their rows, for a GROUP BY whose rows may come out of turn.
//!
//! Each value is kept with its row's [position](crate::common::positions), which is the function's last argument.
//! Checkpoint format 1 has the states of [`Picked`](super::extremes::Picked), [`Listed`] and
//! [`Distinct`](super::distinct::Distinct) in their place. Those values are read with no position.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use floodmark_base::{Result, bail};
use floodmark_expr::Value;
use floodmark_state::keyed::{SmallBytes, SmallSet, tree_bytes};
use floodmark_state::{codec, order_by_key};
use foldhash::{HashSet, HashSetExt};
use serde::{Deserialize, Serialize};

use super::arguments::Argument;
use super::collections::{List, Listed};
use super::distinct::Seen;
use super::function::Function;
use crate::common::encoding::{EncodedRows, encode};
use crate::common::positions::{Position, precedes};

/// Each row's encoded arguments, and its position.
#[derive(Default)]
pub(super) struct Positioned {
    values: EncodedRows,
    positions: Option<BinaryArray>,
}

impl Argument for Positioned {
    type Value<'a> = (&'a [u8], &'a [u8]);

    fn new(arguments: &[ArrayRef], len: usize) -> Result<Self> {
        let Some((positions, values)) = arguments.split_last() else {
            bail!(Internal, "rows have no positions")
        };
        Ok(Self { values: encode(values, len), positions: positions.as_binary_opt().cloned() })
    }

    #[inline]
    fn get(&self, row: usize) -> Self::Value<'_> {
        (self.values.get(row), self.positions.as_ref().map_or(&[], |positions| positions.value(row)))
    }

    fn to_bytes((value, _): Self::Value<'_>) -> SmallBytes {
        SmallBytes::from_slice(value)
    }

    fn from_bytes(bytes: &[u8]) -> Self::Value<'_> {
        (bytes, &[])
    }

    fn mean_bytes(&self) -> usize {
        self.values.mean_bytes() + size_of::<Position>()
    }
}

/// FIRST_VALUE or LAST_VALUE, where nothing is retracted.
#[derive(Clone)]
pub(super) struct PickedByPosition {
    pub(super) is_first: bool,
    /// The encoded NULL.
    pub(super) null: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pick {
    /// Empty until there is a value.
    value: SmallBytes,
    position: Position,
}

impl Function for PickedByPosition {
    type Argument = Positioned;
    type State = Pick;
    type Results = EncodedRows;

    #[inline]
    fn add(&self, kept: &mut Pick, (value, position): (&[u8], &[u8]), _: i64) {
        if kept.value.is_empty() || precedes(position, &kept.position) == self.is_first {
            *kept = Pick { value: SmallBytes::from_slice(value), position: Position::from_slice(position) };
        }
    }

    fn merge(&self, kept: &mut Pick, later: &Pick) {
        if !later.value.is_empty() {
            self.add(kept, (&later.value, &later.position), 1);
        }
    }

    fn emit(&self, kept: &mut Pick, results: &mut EncodedRows) -> Result<()> {
        results.push(if kept.value.is_empty() { &self.null } else { &kept.value });
        Ok(())
    }

    fn kept_values(kept: &Pick) -> usize {
        usize::from(kept.value.spilled())
    }

    fn write(kept: &Pick, out: &mut Vec<u8>) -> Result<()> {
        codec::write_extension(kept, out)
    }

    fn read(&self, bytes: &mut &[u8]) -> Result<Pick> {
        match codec::read_extension(bytes)? {
            Some(kept) => Ok(kept),
            None => Ok(Pick { value: codec::read(bytes)?, position: Position::new() }),
        }
    }
}

/// Which values of a list a function looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    First,
    Last,
    All,
}

/// A function of a list of values in the order of their positions.
#[derive(Clone)]
pub(super) struct ListedByPosition {
    pub(super) listed: Listed,
    pub(super) part: Part,
    /// Whether a value counts only where it comes first.
    pub(super) is_distinct: bool,
    pub(super) retracts: bool,
}

#[derive(Serialize, Deserialize)]
struct Member {
    position: Position,
    /// Decides between equal positions.
    arrival: u64,
    value: SmallBytes,
}
order_by_key!(Member, |member| (member.position.as_slice(), member.arrival));

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Members {
    in_order: SmallSet<Member>,
    /// The same members, where they have to be found by value.
    #[serde(skip)]
    by_value: BTreeSet<(SmallBytes, Position, u64)>,
    arrivals: u64,
}

impl Members {
    /// The members with a value, from a position on.
    fn find<'a>(
        &'a self,
        value: &'a [u8],
        from: &[u8],
    ) -> impl DoubleEndedIterator<Item = &'a (SmallBytes, Position, u64)> + use<'a> {
        let start = (SmallBytes::from_slice(value), Position::from_slice(from), 0);
        let next_value = value.iter().copied().chain([0]).collect();
        self.by_value.range(start..(next_value, Position::new(), 0))
    }

    fn remove(&mut self, member: (SmallBytes, Position, u64)) {
        self.by_value.remove(&member);
        let (value, position, arrival) = member;
        self.in_order.take(&Member { position, arrival, value });
    }
}

impl ListedByPosition {
    fn insert(&self, members: &mut Members, value: &[u8], position: &[u8]) {
        let position = match members.in_order.last() {
            Some(last) if position.is_empty() => last.position.clone(),
            _ => Position::from_slice(position),
        };
        if self.is_distinct && !self.retracts {
            let earlier = members.find(value, &[]).next().cloned();
            match earlier {
                Some((_, kept, _)) if kept <= position => return,
                Some(member) => members.remove(member),
                None => {}
            }
        }
        members.arrivals += 1;
        let (arrival, value) = (members.arrivals, SmallBytes::from_slice(value));
        if self.is_distinct || self.retracts {
            members.by_value.insert((value.clone(), position.clone(), arrival));
        }
        members.in_order.insert(Member { position, arrival, value });
    }

    /// A retraction that does not say which of several equal values it means takes the first, as in Flink.
    /// With DISTINCT it takes the last, so that the value keeps its place.
    fn retract(&self, members: &mut Members, value: &[u8], position: &[u8]) {
        let own =
            members.find(value, position).next().filter(|own| !position.is_empty() && own.1[..] == *position);
        let mut equal = members.find(value, &[]);
        let member =
            own.or_else(move || if self.is_distinct { equal.next_back() } else { equal.next() }).cloned();
        member.into_iter().for_each(|member| members.remove(member));
    }

    fn read_version_1(&self, bytes: &mut &[u8]) -> Result<List> {
        if !self.is_distinct {
            return codec::read(bytes);
        }
        // Without retractions, LAST_VALUE kept one value rather than a list.
        if self.part == Part::Last && !self.retracts {
            return Ok(codec::read::<Seen<SmallBytes>>(bytes)?.into_values(false));
        }
        Ok(codec::read::<Seen<List>>(bytes)?.into_values(self.retracts))
    }
}

impl Function for ListedByPosition {
    type Argument = Positioned;
    type State = Members;
    type Results = Vec<Value>;

    fn add(&self, members: &mut Members, (value, position): (&[u8], &[u8]), times: i64) {
        if times > 0 { self.insert(members, value, position) } else { self.retract(members, value, position) }
    }

    fn merge(&self, members: &mut Members, later: &Members) {
        later.in_order.iter().for_each(|member| self.insert(members, &member.value, &member.position));
    }

    fn emit(&self, members: &mut Members, results: &mut Vec<Value>) -> Result<()> {
        let mut values = members.in_order.iter().map(|member| &member.value);
        let list = match self.part {
            Part::First => values.take(1).cloned().collect(),
            _ if self.is_distinct && self.retracts => {
                let mut seen = HashSet::new();
                values.filter(|value| seen.insert(*value)).cloned().collect()
            }
            Part::Last => values.next_back().into_iter().cloned().collect(),
            Part::All => values.cloned().collect(),
        };
        results.push((self.listed.finish)(&list, &self.listed.decoder)?);
        Ok(())
    }

    fn kept_values(members: &Members) -> usize {
        members.in_order.len() + members.by_value.len()
    }

    fn allocated_bytes(members: &Members) -> usize {
        members.in_order.allocated_bytes() + tree_bytes::<(SmallBytes, Position, u64)>(members.by_value.len())
    }

    fn write(members: &Members, out: &mut Vec<u8>) -> Result<()> {
        codec::write_extension(members, out)
    }

    fn read(&self, bytes: &mut &[u8]) -> Result<Members> {
        if let Some(members) = codec::read_extension(bytes)? {
            return Ok(members);
        }
        let mut members = Members::default();
        self.read_version_1(bytes)?.iter().for_each(|value| self.insert(&mut members, value, &[]));
        Ok(members)
    }
}
