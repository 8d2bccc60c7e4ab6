//! How the rows of one operator input get to the worker that owns their key.

use floodmark_base::{AnyBatch, Batch, Result};
use floodmark_state::KeyGroup;

/// The next `rows` rows from the front of one of the batches being merged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pick {
    pub batch: usize,
    pub rows: usize,
}

/// Which workers get a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distribution {
    ByKey,
    /// The one that has it.
    Forward,
    /// All of them. Such rows come in calls of their own, with no other events.
    Broadcast,
}

/// What the runtime needs to move rows that it cannot look into.
pub trait Exchange: Send + Sync + 'static {
    /// The rows.
    type Batch: Batch;

    fn distribution(&self) -> Distribution {
        Distribution::ByKey
    }

    /// Appends each row's [`key_group`]. It is not called for an operator without keys, or on one worker.
    fn key_groups(&self, batch: &Self::Batch, groups: &mut Vec<KeyGroup>) -> Result<()>;

    /// One batch per part, with the rows it lists, in that order. Each row is in exactly one part.
    fn split(&self, batch: Self::Batch, parts: &[Vec<u32>]) -> Result<Vec<Self::Batch>>;

    /// Removes rows from the fronts of `batches` and joins them, pick by pick.
    fn merge(&self, batches: &mut [&mut Self::Batch], picks: &[Pick]) -> Result<Self::Batch>;

    /// Appends the rows as bytes, for a checkpoint or another machine. The form must stay readable.
    fn encode(&self, batch: &Self::Batch, bytes: &mut Vec<u8>) -> Result<()>;

    /// Reads what [`encode`](Self::encode) wrote. Rows of another type are an error.
    fn decode(&self, bytes: &[u8]) -> Result<Self::Batch>;

    /// The same for rows whose columns have moved. `columns` says where each one was, if it was there at all.
    fn decode_moved(&self, bytes: &[u8], _columns: &[Option<usize>]) -> Result<Self::Batch> {
        self.decode(bytes)
    }
}

/// An [`Exchange`] of any type of batch.
pub(crate) trait AnyExchange: Send + Sync {
    fn distribution(&self) -> Distribution;
    fn key_groups(&self, batch: &AnyBatch, groups: &mut Vec<KeyGroup>) -> Result<()>;
    fn split(&self, batch: AnyBatch, parts: &[Vec<u32>]) -> Result<Vec<AnyBatch>>;
    fn merge(&self, batches: &mut [AnyBatch], picks: &[Pick]) -> Result<AnyBatch>;
    fn encode(&self, batch: &AnyBatch) -> Result<Vec<u8>>;
    fn decode(&self, bytes: &[u8]) -> Result<AnyBatch>;
    fn decode_moved(&self, bytes: &[u8], columns: &[Option<usize>]) -> Result<AnyBatch>;
}

impl<E: Exchange> AnyExchange for E {
    fn distribution(&self) -> Distribution {
        Exchange::distribution(self)
    }

    fn key_groups(&self, batch: &AnyBatch, groups: &mut Vec<KeyGroup>) -> Result<()> {
        Exchange::key_groups(self, batch.downcast_ref()?, groups)
    }

    fn split(&self, batch: AnyBatch, parts: &[Vec<u32>]) -> Result<Vec<AnyBatch>> {
        Ok(Exchange::split(self, batch.downcast()?, parts)?.into_iter().map(AnyBatch::new).collect())
    }

    fn merge(&self, batches: &mut [AnyBatch], picks: &[Pick]) -> Result<AnyBatch> {
        let mut batches = batches.iter_mut().map(AnyBatch::downcast_mut).collect::<Result<Vec<_>>>()?;
        Exchange::merge(self, &mut batches, picks).map(AnyBatch::new)
    }

    fn encode(&self, batch: &AnyBatch) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        Exchange::encode(self, batch.downcast_ref()?, &mut bytes)?;
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<AnyBatch> {
        Exchange::decode(self, bytes).map(AnyBatch::new)
    }

    fn decode_moved(&self, bytes: &[u8], columns: &[Option<usize>]) -> Result<AnyBatch> {
        Exchange::decode_moved(self, bytes, columns).map(AnyBatch::new)
    }
}

/// [`Exchange::split`] for a vector.
pub fn split_vec<T>(rows: Vec<T>, parts: &[Vec<u32>]) -> Vec<Vec<T>> {
    let mut rows: Vec<Option<T>> = rows.into_iter().map(Some).collect();
    let take = |part: &Vec<u32>| {
        let mut taken = Vec::with_capacity(part.len());
        taken.extend(part.iter().filter_map(|&row| rows[row as usize].take()));
        taken
    };
    parts.iter().map(take).collect()
}

/// [`Exchange::merge`] for vectors.
pub fn merge_vecs<'a, T: 'a>(vectors: impl IntoIterator<Item = &'a mut Vec<T>>, picks: &[Pick]) -> Vec<T> {
    let vectors: Vec<_> = vectors.into_iter().collect();
    let mut totals = vec![0; vectors.len()];
    for pick in picks {
        totals[pick.batch] += pick.rows;
    }
    let mut merged = Vec::with_capacity(totals.iter().sum());
    let mut fronts: Vec<_> =
        vectors.into_iter().zip(totals).map(|(rows, total)| rows.drain(..total)).collect();
    for pick in picks {
        merged.extend(fronts[pick.batch].by_ref().take(pick.rows));
    }
    merged
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_leaves_the_rows_that_were_not_picked() {
        let mut parts = split_vec(vec!['a', 'b', 'c', 'd'], &[vec![0, 3], vec![2, 1]]);
        let picks = [Pick { batch: 1, rows: 1 }, Pick { batch: 0, rows: 2 }];
        assert_eq!(merge_vecs(&mut parts, &picks), ['c', 'a', 'd']);
        assert_eq!(parts, [vec![], vec!['b']]);
    }
}
