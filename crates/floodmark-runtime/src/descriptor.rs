//! What a state means, as far as the front end can tell.
//!
//! A state's name gives its layout: the types of its keys and values. Two states of one layout can still differ, as when a
//! join's keys are crossed, and two of different names can be the same, as after a change of aliases. A descriptor settles
//! both. The runtime only compares descriptors; it does not know what their parts stand for.
//!
//! Checkpoints hold these structs.

use serde::{Deserialize, Serialize};

/// The hash of a part or column that only keeps its place. It can take any state, and what it leaves serves no other.
pub const UNUSED: u64 = 0;

/// One thing that a state depends on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    /// Such as `key 1`. Parts are compared with those of the same role.
    pub role: String,
    pub hash: u64,
    /// It may grow, but not shrink.
    pub width: u32,
    pub text: String,
}

impl Part {
    fn serves(&self, present: &Self) -> bool {
        present.hash == UNUSED || (self.hash == present.hash && self.width <= present.width)
    }

    /// Its role without the number.
    fn kind(&self) -> &str {
        self.role.trim_end_matches(|character: char| character.is_ascii_digit()).trim_end()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Descriptor {
    /// Where it is equal, so is the layout, whatever the names say. For a sink: where it writes to.
    pub shape: u64,
    /// The parts for each query that adds to the state.
    pub branches: Vec<Vec<Part>>,
    /// A hash of what else its past depends on, such as filters. That may change without making the state wrong.
    pub past: u64,
    /// Whether rows are retracted, so that none of the queries may come or go.
    pub is_updating: bool,
    /// Whether it goes wrong if a row is retracted that it has not had.
    pub needs_retracted_rows: bool,
    pub has_updating_results: bool,
    /// For each input: the hashes of each column, by branch.
    pub inputs: Vec<Vec<Vec<u64>>>,
    /// For a sink: the table that it writes.
    pub table: String,
}

/// The parts that have one role and differ: the stored one, and the present one.
fn differences<'a>(stored: &'a [Part], present: &'a [Part]) -> impl Iterator<Item = (&'a Part, &'a Part)> {
    let with_stored = |part: &'a Part| Some((stored.iter().find(|stored| stored.role == part.role)?, part));
    present.iter().filter_map(with_stored).filter(|(stored, present)| !stored.serves(present))
}

fn serves(stored: &[Part], present: &[Part]) -> bool {
    differences(stored, present).next().is_none()
}

fn was_and_is(stored: &Part, present: &Part) -> String {
    let or_none = |text: &str| if text.is_empty() { "none".to_owned() } else { text.to_owned() };
    let (was, is) = (or_none(&stored.text), or_none(&present.text));
    let is = match &is {
        _ if stored.hash == present.hash => "the same with a narrower type",
        is if *is == was => "the same of other rows",
        is => is,
    };
    format!("{} was: {was}; is now: {is}", stored.role)
}

/// Whether no part of that kind has its hash.
fn lacks(parts: &[Part], part: &Part) -> bool {
    part.hash != UNUSED && !parts.iter().any(|own| own.kind() == part.kind() && own.hash == part.hash)
}

impl Descriptor {
    /// Its branches that serve none of the present ones.
    fn lost_in<'a>(&'a self, present: &Self) -> impl Iterator<Item = &'a Vec<Part>> {
        self.branches.iter().filter(|own| !present.branches.iter().any(|other| serves(own, other)))
    }

    /// The present branches that none of its own serves.
    fn added_in<'a>(&self, present: &'a Self) -> impl Iterator<Item = &'a Vec<Part>> {
        present.branches.iter().filter(|other| !self.branches.iter().any(|own| serves(own, other)))
    }

    pub(crate) fn is_same(&self, present: &Self) -> bool {
        let is_as_many = self.branches.len() == present.branches.len() || !self.is_updating;
        is_as_many && self.lost_in(present).next().is_none() && self.added_in(present).next().is_none()
    }

    /// Whether state that was stored with this one is still right.
    pub(crate) fn serves(&self, present: &Self) -> bool {
        if self.is_updating {
            return self.is_same(present);
        }
        self.lost_in(present).next().is_none() || self.added_in(present).next().is_none()
    }

    /// The first part that has changed, in words.
    pub(crate) fn change_to(&self, present: &Self) -> Option<String> {
        let stored = self.lost_in(present).next()?;
        let nearest = self.added_in(present).min_by_key(|branch| differences(stored, branch).count())?;
        let is_replaced = |(old, new): &(&Part, &Part)| lacks(nearest, old) && lacks(stored, new);
        let replaced = differences(stored, nearest).find(is_replaced);
        replaced.or_else(|| differences(stored, nearest).next()).map(|(old, new)| was_and_is(old, new))
    }

    /// Why an operator cannot have the state that was stored with this one.
    pub(crate) fn obstacle_to(&self, present: &Self) -> String {
        let (stored, own) = (self.branches.concat(), present.branches.concat());
        let count = |parts: &[Part], like: &Part| {
            parts.iter().filter(|part| part.kind() == like.kind() && part.hash != UNUSED).count()
        };
        // Only numbered parts are places in a state's layout.
        let is_extra = |part: &Part, few: &[Part], many: &[Part]| {
            self.branches.len() == present.branches.len()
                && part.role != part.kind()
                && count(few, part) < count(many, part)
                && lacks(few, part)
        };
        let added = own.iter().find(|part| is_extra(part, &stored, &own));
        let removed = stored.iter().find(|part| is_extra(part, &own, &stored) && part.kind() != "aggregate");
        (added.map(|part| format!("it lacks the {} {}", part.kind(), part.text)))
            .or_else(|| {
                removed
                    .map(|part| format!("it has the {} {}, which the query has not", part.kind(), part.text))
            })
            .or_else(|| self.change_to(present))
            .unwrap_or_else(|| "its types, its settings or the number of its inputs have changed".to_owned())
    }

    /// For each present column of an input, where it is among the stored ones.
    pub(crate) fn places_of_columns(&self, present: &Self, input: usize) -> Option<Vec<Option<usize>>> {
        let (stored, present) = self.inputs.get(input).zip(present.inputs.get(input))?;
        let within = |few: &[u64], many: &[u64]| few.iter().all(|hash| many.contains(hash));
        let place = |(index, column): (usize, &Vec<u64>)| {
            let is_same = |old: &Vec<u64>| within(old, column) || within(column, old);
            let in_place = stored.get(index).filter(|old| is_same(old)).map(|_| index);
            in_place.or_else(|| stored.iter().position(is_same)).filter(|_| !column.contains(&UNUSED))
        };
        Some(present.iter().enumerate().map(place).collect())
    }

    /// Whether it would compute the same values in the same types.
    pub(crate) fn is_identical(&self, present: &Self) -> bool {
        self.is_same(present) && present.is_same(self)
    }
}
