//! Early and late results: what each window last said, and which windows have more to say.

use std::collections::{BTreeMap, BTreeSet};

use floodmark_base::{Result, bail};
use floodmark_expr::RowKind;
use floodmark_state::keyed::{KeyTable, SmallBytes};
use floodmark_time::EpochMillis;
use floodmark_time::lifecycle::cleanup_time;
use smallvec::SmallVec;

use super::Window;
use crate::common::encoding::EncodedRows;

/// About what a map's entry of two short byte strings takes.
const ENTRY_BYTES: usize = 112;

/// Six numbers need no allocation.
type Values = SmallVec<[u8; 56]>;

/// The encoded values of each key's last result in each window that is not closed.
#[derive(Default)]
pub(super) struct Revisions {
    windows: BTreeMap<Window, KeyTable<Option<Values>>>,
    size_bytes: usize,
    /// The keys that have had a result from a timer in this call, and so may have changed without a row.
    pub(super) revised_keys: EncodedRows,
    /// The errors of the results that are [held back](crate::common::failing), since later rows may mend them.
    pub(super) failures: BTreeMap<(Window, SmallBytes), String>,
}

fn entry_bytes(key: &[u8], values: &[u8]) -> usize {
    ENTRY_BYTES + key.len() + values.len()
}

fn last_results(results: &KeyTable<Option<Values>>) -> impl Iterator<Item = (&[u8], &[u8])> {
    results.iter().filter_map(|(_, key, values)| Some((key, values.as_deref()?)))
}

impl Revisions {
    /// Replaces a result, or removes it, and gives the changes that this makes to `emit`.
    pub(super) fn revise(
        &mut self,
        key: &[u8],
        window: Window,
        values: Option<&[u8]>,
        mut emit: impl FnMut(RowKind, &[u8]),
    ) {
        let results = self.windows.entry(window).or_default();
        let before = match values {
            Some(values) => {
                let slot = results.slot(key);
                results[slot].replace(Values::from_slice(values))
            }
            None => results.find(key).and_then(|slot| results.remove(slot)),
        };
        if results.is_empty() {
            self.windows.remove(&window);
        }
        self.size_bytes += values.map_or(0, |values| entry_bytes(key, values));
        self.size_bytes -= before.as_ref().map_or(0, |values| entry_bytes(key, values));
        match (before.as_deref(), values) {
            (None, Some(after)) => emit(RowKind::Insert, after),
            (Some(before), None) => emit(RowKind::Delete, before),
            (Some(before), Some(after)) if before != after => {
                emit(RowKind::UpdateBefore, before);
                emit(RowKind::UpdateAfter, after);
            }
            _ => {}
        }
    }

    /// Notes whether a window's latest result has failed.
    pub(super) fn set_failure(&mut self, key: &[u8], window: Window, error: Option<String>) {
        match error {
            Some(error) => drop(self.failures.insert((window, SmallBytes::from_slice(key)), error)),
            None if self.failures.is_empty() => {}
            None => drop(self.failures.remove(&(window, SmallBytes::from_slice(key)))),
        }
    }

    /// Fails if the last result of a closed window has.
    pub(super) fn forget_closed(&mut self, lateness_ms: i64, watermark: i64) -> Result<()> {
        if let Some(((window, _), error)) = self.failures.first_key_value()
            && cleanup_time(window.end, lateness_ms) <= watermark
        {
            bail!(Data, "{error}");
        }
        while let Some(first) = self.windows.first_entry()
            && cleanup_time(first.key().end, lateness_ms) <= watermark
        {
            self.size_bytes -=
                last_results(&first.remove()).map(|(key, values)| entry_bytes(key, values)).sum::<usize>();
        }
        Ok(())
    }

    /// Visits the last results of some keys, each with its number. `number_of` gives that of any key among them.
    pub(super) fn visit<'a>(
        &'a self,
        keys: &[&[u8]],
        number_of: impl Fn(&[u8]) -> Option<usize>,
        mut visit: impl FnMut(usize, Window, &'a [u8]),
    ) {
        for (&window, results) in &self.windows {
            if results.slot_count() < keys.len() {
                let own = last_results(results).filter_map(|(key, values)| Some((number_of(key)?, values)));
                own.for_each(|(number, values)| visit(number, window, values));
            } else {
                let values_of =
                    |(number, key): (usize, &&[u8])| Some((number, results[results.find(key)?].as_deref()?));
                keys.iter()
                    .enumerate()
                    .filter_map(values_of)
                    .for_each(|(number, values)| visit(number, window, values));
            }
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes + self.failures.len() * 2 * ENTRY_BYTES
    }
}

/// Windows that have taken rows since their last result, and wait for the clock.
#[derive(Default)]
pub(super) struct Delayed {
    pub(super) windows: BTreeSet<(Window, SmallBytes)>,
    /// When they all give a result.
    pub(super) due_at: Option<EpochMillis>,
}

impl Delayed {
    pub(super) fn add(&mut self, key: &[u8], window: Window, due_at: EpochMillis) {
        self.windows.insert((window, SmallBytes::from_slice(key)));
        self.due_at.get_or_insert(due_at);
    }

    /// As [`Revisions::visit`].
    pub(super) fn visit(
        &self,
        keys: &[&[u8]],
        number_of: impl Fn(&[u8]) -> Option<usize>,
        mut visit: impl FnMut(usize, Window),
    ) {
        let mut entries = self.windows.range(..);
        while let Some(first) = entries.next() {
            let window = first.0;
            let some =
                std::iter::once(first).chain(entries.clone()).take_while(|(other, _)| *other == window);
            if some.clone().nth(keys.len()).is_none() {
                some.filter_map(|(_, key)| number_of(key)).for_each(|number| visit(number, window));
            } else {
                let own =
                    (0..keys.len()).filter(|&number| self.windows.contains(&(window, keys[number].into())));
                own.for_each(|number| visit(number, window));
            }
            let Some(start) = window.start.checked_add(1) else { break };
            entries = self.windows.range((Window { start, ..window }, SmallBytes::new())..);
        }
    }

    /// Takes out the windows that are closed at a watermark.
    #[inline]
    pub(super) fn pop_closed(&mut self, lateness_ms: i64, watermark: i64) -> Option<(Window, SmallBytes)> {
        self.windows.first().filter(|(window, _)| cleanup_time(window.end, lateness_ms) <= watermark)?;
        self.windows.pop_first()
    }

    /// Takes out all windows, if their time has come.
    pub(super) fn take_due(&mut self, now: EpochMillis) -> BTreeSet<(Window, SmallBytes)> {
        self.due_at
            .take_if(|due_at| *due_at <= now)
            .map(|_| std::mem::take(&mut self.windows))
            .unwrap_or_default()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.windows.len() * ENTRY_BYTES
    }
}
