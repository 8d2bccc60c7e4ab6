//! The two stored forms of a list of DISTINCT values in a window table function.
//!
//! Version 1 was a map from each value to three numbers, of which the last counts arrivals, and then two fields that
//! served an order which no longer applies. It had no number of its own, so version 2 starts with [`MARK`].

use floodmark_base::Result;
use floodmark_expr::Value;
use floodmark_state::codec;

use super::collections::{List, Listed};
use super::distinct::{Distinct, Seen};
use super::function::Function;
use crate::common::encoding::{EncodedRows, WORD_BYTES};

/// In version 1 this would be an empty map and then a list of one, but a map was empty only with an empty list.
const MARK: [u8; 2] = [0, 1];

type Version1<'a> = (Vec<(&'a [u8], [usize; 3])>, Vec<usize>, Option<[u8; WORD_BYTES]>);

/// A list of distinct values that is written as version 2, and read from either version.
#[derive(Clone)]
pub(super) struct MarkedList(pub(super) Distinct<Listed>);

impl Function for MarkedList {
    type Argument = EncodedRows;
    type State = Seen<List>;
    type Results = Vec<Value>;

    fn add(&self, seen: &mut Self::State, value: &[u8], times: i64) {
        self.0.add(seen, value, times);
    }

    fn merge(&self, seen: &mut Self::State, later: &Self::State) {
        self.0.merge(seen, later);
    }

    fn emit(&self, seen: &mut Self::State, results: &mut Vec<Value>) -> Result<()> {
        self.0.emit(seen, results)
    }

    fn kept_values(seen: &Self::State) -> usize {
        Distinct::<Listed>::kept_values(seen)
    }

    fn allocated_bytes(seen: &Self::State) -> usize {
        Distinct::<Listed>::allocated_bytes(seen)
    }

    fn ignores_order(&self) -> bool {
        false
    }

    fn write(seen: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        out.extend(MARK);
        codec::write(seen, out)
    }

    fn read(&self, bytes: &mut &[u8]) -> Result<Self::State> {
        if let Some(rest) = bytes.strip_prefix(&MARK) {
            *bytes = rest;
            return codec::read(bytes);
        }
        let (mut values, ..): Version1<'_> = codec::read(bytes)?;
        values.sort_unstable_by_key(|(_, [.., arrival])| *arrival);
        let mut seen = Seen::default();
        values.into_iter().for_each(|(value, _)| self.add(&mut seen, value, 1));
        Ok(seen)
    }
}
