//! COUNT(DISTINCT) in CUMULATE, where one slot gets the rows of each step and is counted again.
//!
//! Values gather in [buffers](super::distinct_buffers), which is also how they are stored. Each count moves them on to a
//! set, so that it costs only what has come since the last.

use arrow::array::Int64Builder;
use floodmark_base::Result;
use floodmark_state::codec;
use floodmark_state::keyed::SmallBytes;
use foldhash::HashSet;

use super::arguments::Numbers;
use super::distinct_buffers::{CountDistinctIntegers, CountDistinctValues, IntegerBuffer, ValueBuffer};
use super::function::Function;
use super::integer_set::IntegerSet;
use crate::common::encoding::EncodedRows;

#[derive(Clone)]
pub(super) struct CumulativeIntegers;

impl Function for CumulativeIntegers {
    type Argument = Numbers<i64>;
    type State = (IntegerBuffer, IntegerSet);
    type Results = Int64Builder;

    #[inline]
    fn add(&self, (new, _): &mut Self::State, value: i64, times: i64) {
        CountDistinctIntegers.add(new, value, times);
    }

    fn merge(&self, state: &mut Self::State, (new, counted): &Self::State) {
        CountDistinctIntegers.merge(&mut state.0, new);
        counted.iter().for_each(|value| self.add(state, value, 1));
    }

    fn emit(&self, (new, counted): &mut Self::State, results: &mut Int64Builder) -> Result<()> {
        std::mem::take(new).iter().for_each(|value| _ = counted.insert(value));
        results.append_value(counted.len() as i64);
        Ok(())
    }

    fn kept_values((new, counted): &Self::State) -> usize {
        CountDistinctIntegers::kept_values(new) + counted.capacity() / 4
    }

    fn write(state: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        let mut all = Self::State::default();
        Self.merge(&mut all, state);
        codec::write(&all.0, out)
    }

    fn read(&self, bytes: &mut &[u8]) -> Result<Self::State> {
        Ok((codec::read(bytes)?, IntegerSet::default()))
    }
}

#[derive(Clone)]
pub(super) struct CumulativeValues;

impl Function for CumulativeValues {
    type Argument = EncodedRows;
    type State = (ValueBuffer, HashSet<SmallBytes>);
    type Results = Int64Builder;

    #[inline]
    fn add(&self, (new, _): &mut Self::State, value: &[u8], times: i64) {
        CountDistinctValues.add(new, value, times);
    }

    fn merge(&self, state: &mut Self::State, (new, counted): &Self::State) {
        CountDistinctValues.merge(&mut state.0, new);
        counted.iter().for_each(|value| self.add(state, value, 1));
    }

    fn emit(&self, (new, counted): &mut Self::State, results: &mut Int64Builder) -> Result<()> {
        counted.extend(std::mem::take(new).iter().map(SmallBytes::from_slice));
        results.append_value(counted.len() as i64);
        Ok(())
    }

    fn kept_values((new, counted): &Self::State) -> usize {
        CountDistinctValues::kept_values(new) + counted.len()
    }

    fn write(state: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        let mut all = Self::State::default();
        Self.merge(&mut all, state);
        codec::write(&all.0, out)
    }

    fn read(&self, bytes: &mut &[u8]) -> Result<Self::State> {
        Ok((codec::read(bytes)?, HashSet::default()))
    }
}
