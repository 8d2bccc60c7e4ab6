//! Entries: the form that state has outside memory.
//!
//! Whatever an operator keeps of a key is written as bytes under that key. An entry replaces all that was written for
//! the key before, adds to it, or deletes it. So writing never needs a read, and files never change.
//!
//! An entry can also say when its key must be back in memory although no row has asked for it, because a window of it
//! fires or its time to live ends. That is its [`Due`].

use floodmark_time::EpochMillis;
use serde::{Deserialize, Serialize};

use crate::KeyGroup;

/// An encoded key with the hash by which files are ordered. The hash begins with the key group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StateKey<'a> {
    pub(crate) hash: u64,
    pub(crate) bytes: &'a [u8],
}

impl<'a> StateKey<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { hash: xxhash_rust::xxh3::xxh3_64(bytes), bytes }
    }

    #[inline]
    pub(crate) fn group(self) -> KeyGroup {
        (self.hash >> 56) as KeyGroup
    }

    /// The same key for another of an operator's states, such as the other side of a join.
    #[inline]
    #[must_use]
    pub fn in_namespace(self, namespace: u8) -> Self {
        Self { hash: self.hash ^ u64::from(namespace), ..self }
    }

    /// For a key that is not the one by which rows came to this worker.
    #[inline]
    #[must_use]
    pub fn in_group(self, group: KeyGroup) -> Self {
        Self { hash: self.hash << 8 >> 8 | u64::from(group) << 56, ..self }
    }
}

/// When a key has something to do, in each kind of time. It may be too early, but never too late.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    event: EpochMillis,
    processing: EpochMillis,
}

/// The last watermark is a time at which things are due too, so it is stored as the one before.
const NEVER: EpochMillis = EpochMillis::MAX;

impl Due {
    pub const NEVER: Self = Self { event: NEVER, processing: NEVER };

    /// At a watermark, or at a time on the clock, whichever comes first.
    #[inline]
    pub fn at(event: Option<EpochMillis>, processing: Option<EpochMillis>) -> Self {
        let [event, processing] =
            [event, processing].map(|time| time.map_or(NEVER, |time| time.min(NEVER - 1)));
        Self { event, processing }
    }

    pub fn event_time(self) -> Option<EpochMillis> {
        (self.event != NEVER).then_some(self.event)
    }

    pub fn processing_time(self) -> Option<EpochMillis> {
        (self.processing != NEVER).then_some(self.processing)
    }

    #[inline]
    pub(crate) fn earliest(self, other: Self) -> Self {
        Self { event: self.event.min(other.event), processing: self.processing.min(other.processing) }
    }

    /// Whether it has come. `now` has no time of a kind that stands still.
    #[inline]
    pub(crate) fn is_reached(self, now: Self) -> bool {
        (self.event <= now.event && now.event != NEVER)
            || (self.processing <= now.processing && now.processing != NEVER)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Put = 0,
    Append = 1,
    Delete = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    /// What files are sorted by, before the key: its hash, or for a timer its [time](time_order).
    pub(crate) order: u64,
    pub(crate) key: &'a [u8],
    pub(crate) kind: Kind,
    pub(crate) value: &'a [u8],
    pub(crate) due: Due,
    /// Only an `Append` has one. It is gone once the operator's time has come that far, with no `Delete`.
    pub(crate) expires_at: Option<EpochMillis>,
}

const KIND_BITS: u8 = 0b11;
const HAS_EVENT_DUE: u8 = 1 << 2;
const HAS_PROCESSING_DUE: u8 = 1 << 3;
const HAS_EXPIRY: u8 = 1 << 4;
/// Its two lengths take eight bytes each rather than one.
const IS_LONG: u8 = 1 << 5;
/// Set with [`IS_LONG`] if two bytes each are enough.
const IS_MEDIUM: u8 = 1 << 6;

impl<'a> Entry<'a> {
    /// Appends the order, a byte of flags, the lengths of the key and value, any times, and then the key and value.
    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let times = [self.due.event_time(), self.due.processing_time(), self.expires_at];
        let mut flags = self.kind as u8;
        for (time, flag) in times.iter().zip([HAS_EVENT_DUE, HAS_PROCESSING_DUE, HAS_EXPIRY]) {
            flags |= time.map_or(0, |_| flag);
        }
        out.extend_from_slice(&self.order.to_le_bytes());
        let lengths = [self.key.len(), self.value.len()];
        match lengths[0].max(lengths[1]) {
            0..=0xFF => out.extend_from_slice(&[flags, lengths[0] as u8, lengths[1] as u8]),
            0x100..=0xFFFF => {
                out.push(flags | IS_LONG | IS_MEDIUM);
                out.extend_from_slice(lengths.map(|len| (len as u16).to_le_bytes()).as_flattened());
            }
            _ => {
                out.push(flags | IS_LONG);
                out.extend_from_slice(lengths.map(|len| (len as u64).to_le_bytes()).as_flattened());
            }
        }
        for time in times.into_iter().flatten() {
            out.extend_from_slice(&time.to_le_bytes());
        }
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.value);
    }

    /// The entry at the front of `bytes`, and the rest. `None` if it is cut short.
    #[inline(always)]
    pub(crate) fn read(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (order, rest) = bytes.split_first_chunk()?;
        let (&flags, rest) = rest.split_first()?;
        let (key_len, value_len, mut rest) = if flags & IS_LONG == 0 {
            let (&[key_len, value_len], rest) = rest.split_first_chunk()?;
            (usize::from(key_len), usize::from(value_len), rest)
        } else if flags & IS_MEDIUM != 0 {
            let (&[a, b, c, d], rest) = rest.split_first_chunk()?;
            (u16::from_le_bytes([a, b]).into(), u16::from_le_bytes([c, d]).into(), rest)
        } else {
            let (key_len, rest) = rest.split_first_chunk()?;
            let (value_len, rest) = rest.split_first_chunk()?;
            let [key_len, value_len] =
                [key_len, value_len].map(|len| usize::try_from(u64::from_le_bytes(*len)));
            (key_len.ok()?, value_len.ok()?, rest)
        };
        let mut times = [None; 3];
        if flags & (HAS_EVENT_DUE | HAS_PROCESSING_DUE | HAS_EXPIRY) != 0 {
            for (time, flag) in times.iter_mut().zip([HAS_EVENT_DUE, HAS_PROCESSING_DUE, HAS_EXPIRY]) {
                if flags & flag != 0 {
                    let bytes;
                    (bytes, rest) = rest.split_first_chunk()?;
                    *time = Some(i64::from_le_bytes(*bytes));
                }
            }
        }
        let kind = match flags & KIND_BITS {
            0 => Kind::Put,
            1 => Kind::Append,
            _ => Kind::Delete,
        };
        let (key, rest) = rest.split_at_checked(key_len)?;
        let (value, rest) = rest.split_at_checked(value_len)?;
        let (order, due) = (u64::from_le_bytes(*order), Due::at(times[0], times[1]));
        Some((Self { order, key, kind, value, due, expires_at: times[2] }, rest))
    }

    #[inline]
    pub(crate) fn has_expired(&self, expired_through: EpochMillis) -> bool {
        self.expires_at.is_some_and(|time| time <= expired_through)
    }
}

/// The two kinds of entries, which are kept in separate files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// Ordered by the hash of the key.
    Keys,
    /// Ordered by time. An entry's key is the hash of the timer's key, big-endian, and then that key.
    Timers,
}

impl Space {
    /// The key that an entry belongs to.
    #[inline]
    pub(crate) fn key_of<'a>(self, entry: &Entry<'a>) -> StateKey<'a> {
        match (self, entry.key.split_first_chunk()) {
            (Self::Timers, Some((hash, bytes))) => StateKey { hash: u64::from_be_bytes(*hash), bytes },
            _ => StateKey { hash: entry.order, bytes: entry.key },
        }
    }
}

/// A number that is ordered as the time is.
pub(crate) fn time_order(time: EpochMillis) -> u64 {
    time.abs_diff(EpochMillis::MIN)
}

pub(crate) fn order_time(order: u64) -> EpochMillis {
    EpochMillis::MIN.wrapping_add_unsigned(order)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_of_every_length_read_back_and_a_cut_one_does_not() {
        for (len, kind) in [(0, Kind::Delete), (255, Kind::Put), (256, Kind::Append), (70_000, Kind::Put)] {
            for time in [None, Some(i64::MIN), Some(i64::MAX)] {
                let (value, due) = (vec![7; len], Due::at(time, time.map(|_| 5)));
                let entry =
                    Entry { order: u64::MAX, key: b"key", kind, value: &value, due, expires_at: time };
                let mut bytes = Vec::new();
                entry.write(&mut bytes);
                assert_eq!(Entry::read(&bytes), Some((entry, &[][..])));
                assert_eq!(Entry::read(&bytes[..bytes.len() - 1]), None);
            }
        }
    }

    #[test]
    fn the_last_watermark_makes_due_what_waits_for_it_and_nothing_else() {
        let end = Due::at(Some(i64::MAX), None);
        assert!(end.is_reached(end) && !end.is_reached(Due::at(Some(5), Some(i64::MAX))));
        assert!(!Due::NEVER.is_reached(end) && !Due::at(None, Some(0)).is_reached(end));
    }
}
