//! The order in which a window table function of Flink lists DISTINCT values.
//!
//! Flink aggregates such windows in two phases. The first keeps the values in a Java `HashMap` and hands
//! them on, in that map's order, whenever a slice in it fires. A slice that is merged into another hands on
//! all its values in the same way. So the list goes round by round, and within a round by hash bucket.
//! Each value comes here with its round as a second argument.

use floodmark_expr::Value;
use floodmark_runtime::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::collections::{List, Listed, value_of};
use super::function::Function;
use crate::encoding::{EncodedRows, WORD_BYTES};
use crate::keys::SmallBytes;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    first_round: usize,
    last_round: usize,
    arrival: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Rounds {
    places: HashMap<SmallBytes, Place>,
    /// How many values each round has, new or not. That decides its number of buckets.
    sizes: Vec<usize>,
    /// The second argument of the last round's values, unless they came from a merge.
    current: Option<[u8; WORD_BYTES]>,
}

impl Rounds {
    fn begin(&mut self, round: Option<[u8; WORD_BYTES]>) {
        self.current = round;
        self.sizes.push(0);
    }

    fn insert(&mut self, value: &[u8]) {
        let (round, arrival) = (self.sizes.len() - 1, self.places.len());
        let new = Place { first_round: round, last_round: usize::MAX, arrival };
        let place = self.places.entry(SmallBytes::from_slice(value)).or_insert(new);
        self.sizes[round] += usize::from(std::mem::replace(&mut place.last_round, round) != round);
    }
}

/// A list function over distinct values.
#[derive(Clone)]
pub(super) struct HashOrdered(pub(super) Listed);

impl Function for HashOrdered {
    type Argument = EncodedRows;
    type State = Rounds;
    type Results = Vec<Value>;

    fn add(&self, rounds: &mut Rounds, arguments: &[u8], _: i64) {
        let Some((value, round)) = arguments.split_last_chunk() else { return };
        if rounds.current != Some(*round) {
            rounds.begin(Some(*round));
        }
        rounds.insert(value);
    }

    fn merge(&self, rounds: &mut Rounds, later: &Rounds) {
        if rounds.places.is_empty() {
            return rounds.clone_from(later);
        }
        let mut values: Vec<_> = later.places.iter().collect();
        values.sort_unstable_by_key(|(_, place)| place.arrival);
        rounds.begin(None);
        values.into_iter().for_each(|(value, _)| rounds.insert(value));
    }

    fn emit(&self, rounds: &mut Rounds, results: &mut Vec<Value>) -> Result<()> {
        let mut entries = Vec::with_capacity(rounds.places.len());
        for (bytes, place) in &rounds.places {
            let hash = java_hash(&value_of(Some(bytes), &self.0.decoder)?);
            let buckets = (rounds.sizes[place.first_round] * 4).div_ceil(3).next_power_of_two().max(16);
            entries.push((place.first_round, (hash ^ hash >> 16) as usize % buckets, place.arrival, bytes));
        }
        entries.sort_unstable();
        self.0.emit(&mut entries.into_iter().map(|(.., bytes)| bytes.clone()).collect::<List>(), results)
    }

    fn kept_values(rounds: &Rounds) -> usize {
        2 * rounds.places.len()
    }

    fn ignores_order(&self) -> bool {
        false
    }
}

/// Flink's hash of a string or an integer. Values of other types stay in the order they came.
fn java_hash(value: &Value) -> u32 {
    match value {
        Value::String(text) => murmur(text.as_bytes()),
        Value::Int(number) => (number ^ number >> 32) as u32,
        _ => 0,
    }
}

/// MurmurHash3 with the seed 42, except that each byte after the last whole word counts as a word.
fn murmur(bytes: &[u8]) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let words =
        words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|&byte| byte as i8 as u32));
    let mix = |hash: u32, word: u32| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let hash = words.fold(42, mix) ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
