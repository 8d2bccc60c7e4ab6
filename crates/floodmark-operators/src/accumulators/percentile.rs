//! PERCENTILE, over sorted values with a cursor at each rank that was last asked for.
//!
//! One more or one fewer value moves a percentile by at most one place, so a result after each row costs a step or two, and
//! not a pass over all the values.

use std::ops::Bound::{Excluded, Included, Unbounded};

use floodmark_base::{Result, bail};
use floodmark_expr::Value;
use floodmark_state::keyed::SmallBytes;
use serde::{Deserialize, Serialize};

use super::collections::{Bag, Bagged, add_to_bag};
use super::function::Function;
use crate::common::encoding::{EncodedRows, RowDecoder, WORD_BYTES, decode_bigint};

/// Its arguments are a DOUBLE, one percentage or an array of them, and perhaps a frequency.
#[derive(Clone)]
pub(super) struct Percentile {
    pub(super) decoder: RowDecoder,
    pub(super) has_frequency: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ranks {
    bag: Bag,
    /// How often all values count together.
    #[serde(skip)]
    total: i128,
    /// One for each percentage.
    #[serde(skip)]
    cursors: Vec<Cursor>,
}

/// A place among the values, which need not be one of them.
#[derive(Default)]
struct Cursor {
    at: SmallBytes,
    /// How often the values before it count.
    below: i128,
}

impl Percentile {
    /// How often a value counts that has come so many times.
    fn weight(&self, value: &[u8], times: i64) -> i128 {
        let frequency = match value.last_chunk::<WORD_BYTES>() {
            Some(last) if self.has_frequency => decode_bigint(last).unwrap_or(0).max(0),
            _ => 1,
        };
        i128::from(frequency) * i128::from(times)
    }

    /// Moves the cursor to the value at a rank, which counts from 0 and is below the total.
    fn seek(&self, bag: &Bag, cursor: &mut Cursor, rank: i128) -> Result<f64> {
        let from = std::mem::take(&mut cursor.at);
        let found = if cursor.below > rank {
            bag.range::<[u8], _>((Unbounded, Excluded(&from[..]))).rev().find(|(value, times)| {
                cursor.below -= self.weight(value, **times);
                cursor.below <= rank
            })
        } else {
            bag.range::<[u8], _>((Included(&from[..]), Unbounded)).find(|(value, times)| {
                let through = cursor.below + self.weight(value, **times);
                cursor.below = if through > rank { cursor.below } else { through };
                through > rank
            })
        };
        let Some((value, _)) = found else { bail!(Internal, "a percentile has no value at its rank") };
        cursor.at = value.clone();
        Ok(self.decoder.value(value, 0)?.as_float().unwrap_or(f64::NAN))
    }

    fn one(&self, ranks: &mut Ranks, index: usize, percentage: &Value) -> Result<Value> {
        let Some(share) = percentage.as_float() else { return Ok(Value::Null) };
        if !(0.0..=1.0).contains(&share) {
            bail!(Data, "the percentage of PERCENTILE is {share}, but it must be from 0 to 1");
        }
        ranks.cursors.resize_with(ranks.cursors.len().max(index + 1), Cursor::default);
        let (last, cursor) = (ranks.total - 1, &mut ranks.cursors[index]);
        let rank = share * last as f64;
        let below = self.seek(&ranks.bag, cursor, last.min(rank.floor() as i128))?;
        let above = self.seek(&ranks.bag, cursor, last.min(rank.ceil() as i128))?;
        let between = (rank.ceil() - rank) * below + (rank - rank.floor()) * above;
        Ok(Value::Float(if below == above { below } else { between }))
    }
}

impl Function for Percentile {
    type Argument = EncodedRows;
    type State = Ranks;
    type Results = Vec<Value>;

    fn add(&self, ranks: &mut Ranks, value: &[u8], times: i64) {
        let weight = self.weight(value, add_to_bag(&mut ranks.bag, value, times));
        ranks.total += weight;
        ranks
            .cursors
            .iter_mut()
            .filter(|cursor| *value < *cursor.at)
            .for_each(|cursor| cursor.below += weight);
    }

    fn merge(&self, ranks: &mut Ranks, later: &Ranks) {
        later.bag.iter().for_each(|(value, &times)| self.add(ranks, value, times));
    }

    fn emit(&self, ranks: &mut Ranks, results: &mut Vec<Value>) -> Result<()> {
        let counted = ranks.bag.keys().rfind(|value| ranks.total > 0 && self.weight(value, 1) > 0);
        let percentages = counted.map_or(Ok(Value::Null), |value| self.decoder.value(value, 1))?;
        results.push(match percentages.as_list() {
            Some([]) => Value::Null,
            Some(many) => {
                let each =
                    many.iter().enumerate().map(|(index, percentage)| self.one(ranks, index, percentage));
                Value::List(each.collect::<Result<_>>()?)
            }
            None => self.one(ranks, 0, &percentages)?,
        });
        Ok(())
    }

    fn kept_values(ranks: &Ranks) -> usize {
        ranks.bag.len()
    }

    fn allocated_bytes(ranks: &Ranks) -> usize {
        Bagged::allocated_bytes(&ranks.bag) + ranks.cursors.capacity() * size_of::<Cursor>()
    }
}

#[cfg(test)]
mod tests {
    use floodmark_expr::DataType;

    use super::*;

    #[test]
    fn it_follows_a_sorted_list_as_values_come_and_go() {
        let decoder = RowDecoder::new([&DataType::DOUBLE, &DataType::DOUBLE, &DataType::BIGINT]);
        let function = Percentile { decoder: decoder.clone(), has_frequency: true };
        for share in [0.0, 0.3, 0.5, 1.0] {
            let (mut random, mut ranks, mut model) =
                (fastrand::Rng::with_seed(1), Ranks::default(), Vec::new());
            for _ in 0..1000 {
                let ((value, frequency), times) = if model.is_empty() || random.u8(..5) < 3 {
                    model.push((random.i32(-20..20), random.i64(-1..4)));
                    (model[model.len() - 1], 1)
                } else {
                    (model.swap_remove(random.usize(..model.len())), -1)
                };
                let row = [Value::Float(value.into()), Value::Float(share), Value::Int(frequency)];
                function.add(&mut ranks, &decoder.row_of(&row), times);
                let copies = |&(value, frequency): &(i32, i64)| (0..frequency).map(move |_| value);
                let (mut sorted, mut results) =
                    (model.iter().flat_map(copies).collect::<Vec<_>>(), Vec::new());
                sorted.sort_unstable();
                function.emit(&mut ranks, &mut results).unwrap();
                let Some(found) = results[0].as_float() else {
                    assert!(sorted.is_empty());
                    continue;
                };
                let rank = share * (sorted.len() - 1) as f64;
                let [below, above] = [rank.floor(), rank.ceil()].map(|rank| f64::from(sorted[rank as usize]));
                assert!((found - (below + (above - below) * rank.fract())).abs() < 1e-9);
            }
        }
    }
}
