//! What a state means, as far as the front end can tell.
//!
//! A state's name gives its layout: the types of its keys and values. Two states of one layout can still differ, as when a
//! join's keys are crossed, and two of different names can be the same, as after a change of aliases. A descriptor settles
//! both. The runtime only compares descriptors; it does not know what their parts stand for.
//!
//! Checkpoints hold these structs.

use serde::{Deserialize, Serialize};

/// One thing that a state depends on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    /// Such as `key 1`. Parts are compared with those of the same role.
    pub role: String,
    pub hash: u64,
    pub text: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Descriptor {
    /// Where it is equal, so is the layout, whatever the names say.
    pub shape: u64,
    /// The parts for each query that adds to the state.
    pub branches: Vec<Vec<Part>>,
    /// Whether rows are retracted, so that none of the queries may come or go.
    pub is_updating: bool,
    /// For each input whose columns may move: the hashes of each column, by branch.
    pub inputs: Vec<Vec<Vec<u64>>>,
}

/// The parts that have one role and differ: the stored one, and the present one.
fn differences<'a>(stored: &'a [Part], present: &'a [Part]) -> impl Iterator<Item = (&'a Part, &'a Part)> {
    let with_stored = |part: &'a Part| Some((stored.iter().find(|stored| stored.role == part.role)?, part));
    present.iter().filter_map(with_stored).filter(|(stored, present)| stored.hash != present.hash)
}

impl Descriptor {
    /// Its branches that the other one lacks.
    fn missing_from<'a>(&'a self, other: &Self) -> impl Iterator<Item = &'a Vec<Part>> {
        let is_in_other =
            |own: &[Part]| other.branches.iter().any(|other| differences(own, other).next().is_none());
        self.branches.iter().filter(move |own| !is_in_other(own))
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let is_as_many = self.branches.len() == other.branches.len() || !self.is_updating;
        is_as_many && self.missing_from(other).chain(other.missing_from(self)).next().is_none()
    }

    /// Whether state that was stored with this one is still right.
    pub(crate) fn serves(&self, present: &Self) -> bool {
        if self.is_updating {
            return self.is_same(present);
        }
        self.missing_from(present).next().is_none() || present.missing_from(self).next().is_none()
    }

    /// The first thing that stands in the way: what is stored, and what is there now.
    pub(crate) fn change_to<'a>(&'a self, present: &'a Self) -> Option<(&'a Part, &'a Part)> {
        let stored = self.missing_from(present).next()?;
        let nearest = present.missing_from(self).min_by_key(|branch| differences(stored, branch).count())?;
        differences(stored, nearest).next()
    }

    /// For each present column of an input, where it is among the stored ones. `None` if they are as they were.
    pub(crate) fn moved_columns(&self, present: &Self, input: usize) -> Option<Vec<Option<usize>>> {
        let (stored, present) = self.inputs.get(input).zip(present.inputs.get(input))?;
        let within = |few: &[u64], many: &[u64]| few.iter().all(|hash| many.contains(hash));
        let is_same = |a: &Vec<u64>, b: &Vec<u64>| within(a, b) || within(b, a);
        let has_moved =
            stored.len() != present.len() || !stored.iter().zip(present).all(|(a, b)| is_same(a, b));
        has_moved.then(|| {
            present.iter().map(|column| stored.iter().position(|old| is_same(old, column))).collect()
        })
    }
}
