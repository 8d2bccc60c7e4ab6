//! COUNT(DISTINCT) in CUMULATE, where one slot gets the rows of each step and is counted again.
//!
//! Values gather in [buffers](super::distinct_buffers), which is also how they are stored. Each count moves them on to a
//! set, so that it costs only what has come since the last.

use arrow::array::Int64Builder;
use floodmark_base::Result;
use floodmark_state::codec;
use floodmark_state::keyed::SmallBytes;
use floodmark_state::paged::PagedMap;
use foldhash::HashSet;

use super::arguments::{Argument, Numbers};
use super::distinct::hash_table_bytes;
use super::distinct_buffers::{CountDistinctIntegers, CountDistinctValues, IntegerBuffer, ValueBuffer};
use super::function::Function;
use super::integer_set::IntegerSet;
use super::paged::{Pageable, emit_len};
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

    fn allocated_bytes((new, counted): &Self::State) -> usize {
        CountDistinctIntegers::allocated_bytes(new) + counted.capacity() * size_of::<i64>()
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

    fn kept_values((_, counted): &Self::State) -> usize {
        counted.len()
    }

    fn allocated_bytes((new, counted): &Self::State) -> usize {
        CountDistinctValues::allocated_bytes(new) + hash_table_bytes::<SmallBytes>(counted.capacity())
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

impl Pageable for CumulativeIntegers {
    fn values((new, counted): &Self::State) -> impl Iterator<Item = (SmallBytes, i64)> {
        new.iter().chain(counted.iter()).map(|value| (Numbers::<i64>::to_bytes(value), 1))
    }

    fn emit_paged(&self, _: &mut Self::State, values: &PagedMap, results: &mut Int64Builder) -> Result<()> {
        emit_len(values, results)
    }
}

impl Pageable for CumulativeValues {
    fn values((new, counted): &Self::State) -> impl Iterator<Item = (SmallBytes, i64)> {
        new.iter().map(SmallBytes::from_slice).chain(counted.iter().cloned()).map(|value| (value, 1))
    }

    fn emit_paged(&self, _: &mut Self::State, values: &PagedMap, results: &mut Int64Builder) -> Result<()> {
        emit_len(values, results)
    }
}
