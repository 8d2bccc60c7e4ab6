//! How typed records get to the worker that owns their key.

use std::sync::Arc;

use floodmark_runtime::Exchange;
use floodmark_runtime::exchange::{Distribution, Pick, merge_vecs, split_vec};
use floodmark_state::{KeyGroup, key_group};

use crate::data::Stamped;
use crate::encoding::{decode, encode, encode_key};
use crate::{Data, Key, Result};

pub(crate) type KeySelector<K, T> = Arc<dyn Fn(&T) -> K + Send + Sync>;

pub(crate) struct ByKey<K, T>(pub(crate) KeySelector<K, T>);

impl<T> ByKey<(), T> {
    pub(crate) fn unkeyed() -> Self {
        Self(Arc::new(|_| ()))
    }
}

impl<K: Key, T: Data> Exchange for ByKey<K, T> {
    type Batch = Vec<Stamped<T>>;

    fn key_groups(&self, batch: &Self::Batch, groups: &mut Vec<KeyGroup>) -> Result<()> {
        /// Hashing bytes that were stored an instant ago would stall, so this many keys are encoded first.
        const KEYS: usize = 64;
        let (mut bytes, mut bounds) = (Vec::new(), [0; KEYS + 1]);
        for records in batch.chunks(KEYS) {
            bytes.clear();
            for (Stamped(record, _), end) in records.iter().zip(&mut bounds[1..]) {
                encode_key(&(self.0)(record), &mut bytes)?;
                *end = bytes.len();
            }
            groups.extend(bounds[..=records.len()].windows(2).map(|key| key_group(&bytes[key[0]..key[1]])));
        }
        Ok(())
    }

    fn split(&self, batch: Self::Batch, parts: &[Vec<u32>]) -> Result<Vec<Self::Batch>> {
        Ok(split_vec(batch, parts))
    }

    fn merge(&self, batches: &mut [&mut Self::Batch], picks: &[Pick]) -> Result<Self::Batch> {
        Ok(merge_vecs(batches.iter_mut().map(|batch| &mut **batch), picks))
    }

    fn encode(&self, batch: &Self::Batch, bytes: &mut Vec<u8>) -> Result<()> {
        encode(batch, bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Self::Batch> {
        decode(bytes)
    }
}

/// For records that go to workers whatever their keys.
pub(crate) struct Unkeyed<T>(Distribution, ByKey<(), T>);

impl<T> Unkeyed<T> {
    pub(crate) fn new(distribution: Distribution) -> Self {
        Self(distribution, ByKey::unkeyed())
    }
}

impl<T: Data> Exchange for Unkeyed<T> {
    type Batch = Vec<Stamped<T>>;

    fn distribution(&self) -> Distribution {
        self.0
    }

    fn key_groups(&self, batch: &Self::Batch, groups: &mut Vec<KeyGroup>) -> Result<()> {
        self.1.key_groups(batch, groups)
    }

    fn split(&self, batch: Self::Batch, parts: &[Vec<u32>]) -> Result<Vec<Self::Batch>> {
        self.1.split(batch, parts)
    }

    fn merge(&self, batches: &mut [&mut Self::Batch], picks: &[Pick]) -> Result<Self::Batch> {
        self.1.merge(batches, picks)
    }

    fn encode(&self, batch: &Self::Batch, bytes: &mut Vec<u8>) -> Result<()> {
        self.1.encode(batch, bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Self::Batch> {
        self.1.decode(bytes)
    }
}
