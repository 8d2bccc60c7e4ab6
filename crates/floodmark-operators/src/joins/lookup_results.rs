//! Remembers the results of a lookup join over updating rows, so that a retraction takes back what its row has found, although
//! the table has changed since.
//!
//! The join gives at least one row for each of its input, with a [`Tag`] as the last column.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use floodmark_base::Result;
use floodmark_expr::{DataType, Rows};
use floodmark_planner::plan::{Changelog, Column, Join, Node, Plan};
use floodmark_state::keyed::{KeyValue, KeyedState};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::Environment;
use crate::inspect::{HoldsRows, Kind, OnRow, list_keyed};
use crate::row_operator::{
    Arrival, Blueprint, CallContext, Need, Reading, Results, RowBytes, RowOperator, keeps_state,
};

/// A digest of the left row, and two flags.
#[derive(Clone, Copy)]
pub(super) struct Tag(pub(super) i64);

impl Tag {
    const IS_FIRST: i64 = 1;
    const IS_RESULT: i64 = 2;

    /// A row that is no result stands for a left row without a partner in an inner join.
    pub(super) fn new(left: &[u8], is_first: bool, is_result: bool) -> Self {
        Self(
            (xxh3_64(left) as i64) << 2
                | (i64::from(is_first) * Self::IS_FIRST)
                | (i64::from(is_result) * Self::IS_RESULT),
        )
    }

    fn digest(self) -> i64 {
        self.0 >> 2
    }
}

/// Its input and its results have the columns of `plan`, and then the tag.
pub fn blueprint(plan: &Plan, join: &Join, environment: &Environment) -> Result<Blueprint> {
    let tag = Column { name: "$tag".to_owned(), data_type: DataType::BIGINT, time_attribute: None };
    let (columns, ttl_ms) = ([&plan.columns[..], &[tag]].concat(), environment.ttl_ms);
    let key =
        join.left.unique_key().map_or_else(|| Vec::from_iter(0..join.left.columns.len()), <[_]>::to_vec);
    let tagged = Plan {
        node: Node::Values { rows: Vec::new() },
        columns: columns.clone(),
        changelog: Changelog::Retract { unique_key: None },
    };
    let create = move || {
        Ok(LookupResults {
            state: KeyedState::new(ttl_ms),
            results: Results::new(&columns),
            tags: Vec::new(),
        })
    };
    Ok(Blueprint::new("Lookup results", "", vec![(Arc::new(tagged), Reading::by_keys(&key))], create)?
        .needing(Need::Nothing))
}

/// For each left row of a key, oldest first: its digest and its results.
#[derive(Default, Serialize, Deserialize)]
struct Found(SmallVec<[(i64, SmallVec<[RowBytes; 1]>); 1]>);

impl KeyValue for Found {
    fn rows(&self) -> usize {
        self.0.iter().map(|(_, rows)| rows.len()).sum()
    }

    fn allocated_bytes(&self) -> usize {
        (self.0.len().max(self.rows()).saturating_sub(1)) * size_of::<Self>()
    }

    fn is_vacant(&self) -> bool {
        self.0.is_empty()
    }
}

struct LookupResults {
    state: KeyedState<Found>,
    results: Results,
    tags: Vec<i64>,
}

impl RowOperator for LookupResults {
    keeps_state!(state: KeyedState<Found>);

    const STORED_AS: Kind = Kind::LookupResults;

    fn on_batch(&mut self, _: usize, rows: &Rows) {
        self.tags = rows
            .columns()
            .last()
            .map_or_else(Vec::new, |tags| tags.as_primitive::<Int64Type>().values().to_vec());
    }

    fn on_row(&mut self, row: Arrival<'_>, context: &mut CallContext<'_>) -> Result<()> {
        let (Self { state, results, tags }, kind) = (self, row.kind());
        let (tag, slot) = (Tag(tags[row.index()]), state.slot(row.key()));
        let (is_first, digest) = (tag.0 & Tag::IS_FIRST != 0, tag.digest());
        state.touch(slot, context.now);
        state.update(slot, |Found(found)| {
            found.extend((is_first && kind.is_addition()).then(|| (digest, SmallVec::new())));
            let same = found.iter().rposition(|(own, _)| *own == digest);
            if kind.is_addition() && tag.0 & Tag::IS_RESULT != 0 {
                same.into_iter().for_each(|index| found[index].1.push(RowBytes::from_slice(row.bytes())));
                results.push(kind, [row.bytes()], row.cause());
            } else if !kind.is_addition() && is_first && !found.is_empty() {
                // A retraction may have metadata of its own, and then goes by its key.
                found
                    .remove(same.unwrap_or(0))
                    .1
                    .iter()
                    .for_each(|result| results.push(kind, [result], row.cause()));
            }
        });
        results.flush_if_full(context)
    }

    fn flush(&mut self, context: &mut CallContext<'_>) -> Result<()> {
        self.results.flush(context)
    }
}

impl HoldsRows for Found {
    fn list_rows(&self, on_row: OnRow<'_>) {
        self.0.iter().flat_map(|(_, rows)| rows).for_each(|row| on_row(0, "result", row));
    }
}

pub(crate) fn list_rows(bytes: &[u8], on_row: OnRow<'_>) -> Result<()> {
    list_keyed::<Found, ()>(bytes, on_row)
}
