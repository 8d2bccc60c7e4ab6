//! Functions that keep all their values, either as they came or sorted and counted.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use floodmark_base::{Result, bail};
use floodmark_expr::Value;
use floodmark_state::keyed::{SmallBytes, tree_bytes};
use floodmark_state::paged::PagedMap;

use super::function::Function;
use super::paged::Pageable;
use crate::common::encoding::{EncodedRows, RowDecoder, WORD_BYTES};

/// Encoded values in the order in which they came.
pub(super) type List = VecDeque<SmallBytes>;

/// Encoded values in their own order, each with how often it came.
pub(super) type Bag = BTreeMap<SmallBytes, i64>;

/// Makes the result from the values that were kept.
pub(super) type Finish<Kept> = Arc<dyn Fn(&Kept, &RowDecoder) -> Result<Value> + Send + Sync>;

/// A function of a [`List`].
#[derive(Clone)]
pub(super) struct Listed {
    pub(super) finish: Finish<List>,
    pub(super) decoder: RowDecoder,
    /// Only this many of the latest values are needed.
    pub(super) max_len: usize,
}

impl Function for Listed {
    type Argument = EncodedRows;
    type State = List;
    type Results = Vec<Value>;

    fn add(&self, list: &mut List, value: &[u8], times: i64) {
        if times > 0 {
            list.push_back(SmallBytes::from_slice(value));
            if list.len() > self.max_len {
                list.pop_front();
            }
        } else if let Some(oldest) = list.iter().position(|kept| kept.as_slice() == value) {
            list.remove(oldest);
        }
    }

    fn merge(&self, list: &mut List, later: &List) {
        later.iter().for_each(|value| self.add(list, value, 1));
    }

    fn emit(&self, list: &mut List, results: &mut Vec<Value>) -> Result<()> {
        results.push((self.finish)(list, &self.decoder)?);
        Ok(())
    }

    fn kept_values(list: &List) -> usize {
        list.len()
    }

    fn allocated_bytes(list: &List) -> usize {
        list.capacity() * size_of::<SmallBytes>()
    }

    fn ignores_order(&self) -> bool {
        false
    }
}

/// Gives by how much the value's count has changed, which is never to below zero.
#[inline]
pub(super) fn add_to_bag(bag: &mut Bag, value: &[u8], times: i64) -> i64 {
    match bag.entry(SmallBytes::from_slice(value)) {
        Entry::Occupied(entry) if entry.get() + times <= 0 => return -entry.remove(),
        Entry::Occupied(mut entry) => *entry.get_mut() += times,
        Entry::Vacant(entry) if times > 0 => drop(entry.insert_entry(times)),
        Entry::Vacant(_) => return 0,
    }
    times
}

/// A function of a [`Bag`].
#[derive(Clone)]
pub(super) struct Bagged {
    pub(super) finish: Finish<Bag>,
    pub(super) decoder: RowDecoder,
}

impl Function for Bagged {
    type Argument = EncodedRows;
    type State = Bag;
    type Results = Vec<Value>;

    fn add(&self, bag: &mut Bag, value: &[u8], times: i64) {
        add_to_bag(bag, value, times);
    }

    fn merge(&self, bag: &mut Bag, later: &Bag) {
        later.iter().for_each(|(value, &times)| self.add(bag, value, times));
    }

    fn emit(&self, bag: &mut Bag, results: &mut Vec<Value>) -> Result<()> {
        results.push((self.finish)(bag, &self.decoder)?);
        Ok(())
    }

    fn kept_values(bag: &Bag) -> usize {
        bag.len()
    }

    fn allocated_bytes(bag: &Bag) -> usize {
        tree_bytes::<(SmallBytes, i64)>(bag.len())
    }
}

/// Only for MIN and MAX, which see no more than the least and the greatest value.
impl Pageable for Bagged {
    fn values(bag: &Bag) -> impl Iterator<Item = (SmallBytes, i64)> {
        bag.iter().map(|(value, times)| (value.clone(), *times))
    }

    fn emit_paged(&self, _: &mut Bag, values: &PagedMap, results: &mut Vec<Value>) -> Result<()> {
        let ends = [values.first_from(&[])?.map(|(value, _)| value), values.last_key()?];
        self.emit(&mut ends.into_iter().flatten().map(|value| (value.into(), 1)).collect(), results)
    }
}

/// The first argument in an encoded value, or NULL if there is none.
pub(super) fn value_of(encoded: Option<&SmallBytes>, decoder: &RowDecoder) -> Result<Value> {
    encoded.map_or(Ok(Value::Null), |bytes| Ok(decoder.values(bytes)?.swap_remove(0)))
}

pub(super) fn array(list: &List, decoder: &RowDecoder) -> Result<Value> {
    let elements = list.iter().map(|bytes| value_of(Some(bytes), decoder));
    Ok(if list.is_empty() { Value::Null } else { Value::List(elements.collect::<Result<_>>()?) })
}

pub(super) fn joined(list: &List, decoder: &RowDecoder, separator: &str) -> Result<Value> {
    let Value::List(texts) = array(list, decoder)? else { return Ok(Value::Null) };
    Ok(texts.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(separator).as_str().into())
}

/// The rows, each with its length, ordered by the timestamp that they start with.
pub(super) fn packed(list: &List) -> Result<Value> {
    let mut rows: Vec<&[u8]> = list.iter().map(SmallBytes::as_slice).collect();
    rows.sort_by_key(|row| row.first_chunk::<WORD_BYTES>());
    let mut bytes = Vec::new();
    floodmark_state::codec::write(&rows, &mut bytes)?;
    Ok(Value::Bytes(bytes.into()))
}

pub(super) fn single(list: &List, decoder: &RowDecoder) -> Result<Value> {
    if list.len() > 1 {
        bail!(Data, "a subquery that is used as a value has more than one row; aggregate it or add LIMIT 1");
    }
    value_of(list.front(), decoder)
}

/// The value `offset` rows before the last, or else the last row's second argument.
pub(super) fn lag(list: &List, decoder: &RowDecoder, offset: usize) -> Result<Value> {
    match (list.iter().nth_back(offset), list.back()) {
        (None, Some(last)) => Ok(decoder.values(last)?.into_iter().nth(1).unwrap_or(Value::Null)),
        (earlier, _) => value_of(earlier, decoder),
    }
}

pub(super) fn multiset(bag: &Bag, decoder: &RowDecoder) -> Result<Value> {
    let entries = bag.iter().map(|(bytes, &count)| Ok((value_of(Some(bytes), decoder)?, Value::Int(count))));
    entries.collect::<Result<_>>().map(Value::Map)
}
