//! DISTINCT: each value reaches the function once, however often it comes.

use arrow::array::Int64Builder;
use floodmark_base::Result;
use floodmark_state::keyed::SmallBytes;
use floodmark_state::paged::PagedMap;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::arguments::{Argument, Numbers};
use super::collections::List;
use super::function::{Function, Input};
use super::integer_set::IntegerSet;
use super::paged::{Pageable, emit_len};
use crate::common::encoding::EncodedRows;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Seen<State> {
    /// For each value: how often it is there, and its place among the values.
    values: HashMap<SmallBytes, (i64, u64)>,
    next_place: u64,
    inner: State,
}

impl<State> Seen<State> {
    /// The values in the order in which they first came: each once, or else as often as it is there.
    pub(super) fn into_values(self, repeats: bool) -> List {
        let mut values: Vec<_> = self.values.into_iter().collect();
        values.sort_unstable_by_key(|(_, (_, place))| *place);
        let copies =
            |(value, (count, _))| std::iter::repeat_n(value, if repeats { count as usize } else { 1 });
        values.into_iter().flat_map(copies).collect()
    }
}

/// Any function over distinct values.
#[derive(Clone)]
pub(super) struct Distinct<F>(pub(super) F);

impl<F: Function> Function for Distinct<F> {
    type Argument = F::Argument;
    type State = Seen<F::State>;
    type Results = F::Results;

    fn add(&self, seen: &mut Self::State, value: Input<'_, F>, times: i64) {
        let bytes = F::Argument::to_bytes(value);
        match seen.values.get_mut(&bytes) {
            Some((count, _)) if *count + times > 0 => *count += times,
            Some(_) => {
                seen.values.remove(&bytes);
                self.0.add(&mut seen.inner, value, -1);
            }
            None if times > 0 => {
                seen.values.insert(bytes, (times, seen.next_place));
                seen.next_place += 1;
                self.0.add(&mut seen.inner, value, 1);
            }
            None => {}
        }
    }

    fn merge(&self, seen: &mut Self::State, later: &Self::State) {
        let mut values: Vec<_> = later.values.iter().collect();
        if !self.ignores_order() {
            values.sort_unstable_by_key(|(_, (_, place))| place);
        }
        for (bytes, &(count, _)) in values {
            self.add(seen, F::Argument::from_bytes(bytes), count);
        }
    }

    fn emit(&self, seen: &mut Self::State, results: &mut F::Results) -> Result<()> {
        self.0.emit(&mut seen.inner, results)
    }

    fn kept_values(seen: &Self::State) -> usize {
        seen.values.len() + F::kept_values(&seen.inner)
    }

    fn allocated_bytes(seen: &Self::State) -> usize {
        hash_table_bytes::<(SmallBytes, (i64, u64))>(seen.values.capacity()) + F::allocated_bytes(&seen.inner)
    }

    fn ignores_order(&self) -> bool {
        self.0.ignores_order()
    }
}

impl<F: Function> Pageable for Distinct<F> {
    fn values(seen: &Self::State) -> impl Iterator<Item = (SmallBytes, i64)> {
        seen.values.iter().map(|(value, (count, _))| (value.clone(), *count))
    }

    fn forget_values(seen: &mut Self::State) {
        seen.values = HashMap::default();
    }

    fn on_presence(&self, seen: &mut Self::State, value: Input<'_, F>, times: i64) {
        self.0.add(&mut seen.inner, value, times);
    }

    fn emit_paged(&self, seen: &mut Self::State, _: &PagedMap, results: &mut F::Results) -> Result<()> {
        self.emit(seen, results)
    }
}

/// The memory of a hash table that has room for so many `T`s.
#[inline]
pub(super) fn hash_table_bytes<T>(capacity: usize) -> usize {
    (capacity + capacity.div_ceil(7)) * (size_of::<T>() + 1)
}

/// COUNT that reads its arguments, so that [`Distinct`] can tell them apart.
#[derive(Clone)]
pub(super) struct CountValues;

impl Function for CountValues {
    type Argument = EncodedRows;
    type State = i64;
    type Results = Int64Builder;

    fn add(&self, count: &mut i64, _: &[u8], times: i64) {
        *count += times;
    }

    fn merge(&self, count: &mut i64, later: &i64) {
        *count += later;
    }

    fn emit(&self, count: &mut i64, results: &mut Int64Builder) -> Result<()> {
        results.append_value(*count);
        Ok(())
    }
}

/// COUNT(DISTINCT) of integers, where nothing is retracted.
#[derive(Clone)]
pub(super) struct CountIntegerSet;

impl Function for CountIntegerSet {
    type Argument = Numbers<i64>;
    type State = IntegerSet;
    type Results = Int64Builder;

    const PREFETCHES: bool = true;

    #[inline]
    fn prefetch(set: &IntegerSet, value: i64) {
        set.prefetch(value);
    }

    #[inline]
    fn add(&self, set: &mut IntegerSet, value: i64, _: i64) {
        set.insert(value);
    }

    fn merge(&self, set: &mut IntegerSet, later: &IntegerSet) {
        later.iter().for_each(|value| _ = set.insert(value));
    }

    fn emit(&self, set: &mut IntegerSet, results: &mut Int64Builder) -> Result<()> {
        results.append_value(set.len() as i64);
        Ok(())
    }

    fn allocated_bytes(set: &IntegerSet) -> usize {
        set.capacity() * size_of::<i64>()
    }
}

impl Pageable for CountIntegerSet {
    fn values(set: &IntegerSet) -> impl Iterator<Item = (SmallBytes, i64)> {
        set.iter().map(|value| (Numbers::<i64>::to_bytes(value), 1))
    }

    fn emit_paged(&self, _: &mut Self::State, values: &PagedMap, results: &mut Int64Builder) -> Result<()> {
        emit_len(values, results)
    }
}
