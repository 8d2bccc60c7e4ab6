//! The position of each group's result, for a later operator that goes by order.

use floodmark_base::Result;
use floodmark_expr::RowKind;
use floodmark_state::codec;
use floodmark_state::keyed::SmallSet;

use crate::common::positions::Position;

/// The positions of a group's rows, each with a number that tells equal ones apart.
type Members = SmallSet<(Position, u64)>;

pub(super) struct GroupPositions {
    /// Whether a group is where its first row is, rather than its last.
    is_first: bool,
    /// If not, only the deciding position is kept.
    retracts: bool,
    /// By slot.
    groups: Vec<Members>,
    additions: u64,
    kept: usize,
}

impl GroupPositions {
    pub(super) fn new(is_first: bool, retracts: bool) -> Self {
        Self { is_first, retracts, groups: Vec::new(), additions: 0, kept: 0 }
    }

    /// The same with no groups.
    pub(super) fn fresh(&self) -> Self {
        Self::new(self.is_first, self.retracts)
    }

    pub(super) fn get(&self, slot: u32) -> &[u8] {
        let members = self.groups.get(slot as usize);
        let deciding =
            members.and_then(|members| if self.is_first { members.first() } else { members.last() });
        deciding.map_or(&[], |(position, _)| position)
    }

    /// A row of the group comes or goes.
    pub(super) fn apply(&mut self, slot: u32, kind: RowKind, position: &[u8]) {
        if self.groups.len() <= slot as usize {
            self.groups.resize_with(slot as usize + 1, Members::default);
        }
        let (members, position) = (&mut self.groups[slot as usize], Position::from_slice(position));
        self.kept -= members.len();
        self.additions += 1;
        if kind.is_addition() {
            members.insert((position, self.additions));
            if !self.retracts && members.len() > 1 {
                drop(if self.is_first { members.pop_last() } else { members.pop_first() });
            }
        } else if let Some(own) = members.floor(&(position.clone(), u64::MAX)).filter(|own| own.0 == position)
        {
            members.take(&own.clone());
        } else if self.is_first {
            members.pop_last();
        } else {
            // A source's retraction has a position of its own, and is the group's latest change.
            members.insert((position, self.additions));
            members.pop_first();
            if members.len() > 1 {
                members.pop_first();
            }
        }
        self.kept += members.len();
    }

    pub(super) fn clear(&mut self, slot: u32) {
        self.kept -= self.groups.get_mut(slot as usize).map_or(0, |members| std::mem::take(members).len());
    }

    pub(super) fn write(&self, slot: u32, out: &mut Vec<u8>) -> Result<()> {
        let Some(members) = self.groups.get(slot as usize) else { return Ok(()) };
        codec::write_extension(&members.iter().map(|(position, _)| position).collect::<Vec<_>>(), out)
    }

    /// Takes up what was written for a group. One without positions is before all rows to come.
    pub(super) fn restore(&mut self, slot: u32, stored: Option<Vec<&[u8]>>) {
        for position in stored.unwrap_or_else(|| vec![&[]]) {
            self.apply(slot, RowKind::Insert, position);
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&*self.groups)
            + self.kept.saturating_sub(self.groups.len()) * size_of::<(Position, u64)>()
    }
}
