//! A window aggregate's keys outside memory. A key's value is a series of [`Stored`] records.

use std::sync::Arc;

use floodmark_base::Result;
use floodmark_state::{Due, HotState, StateKey, StateWriter, Unsaved, Values, codec};
use floodmark_time::lifecycle::cleanup_time;
use floodmark_time::{EpochMillis, MAX_WATERMARK};
use serde::{Deserialize, Serialize};

use super::Window;
use super::operator::{WindowOperator, WindowState};
use crate::inspect::OnState;

/// Windows are kept by time first, so keys are saved a lot at a time, with one pass over the windows for each lot.
const LOT_KEYS: usize = 8192;
const LOT_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    /// It is followed by the state of its accumulators.
    Part {
        key: &'a [u8],
        bounds: Window,
    },
    LastResult {
        key: &'a [u8],
        window: Window,
        values: &'a [u8],
    },
    Delayed {
        key: &'a [u8],
        window: Window,
        is_late: bool,
    },
    /// It belongs to no key. Only in processing time, where the runtime does not know it.
    Watermark(i64),
    Failure {
        key: &'a [u8],
        window: Window,
        error: &'a str,
    },
}

impl<S: WindowState> WindowOperator<S> {
    /// What these ascending keys have besides their parts, each with its key's number among them, and in that order.
    fn notes_of(&self, slots: &[u32]) -> Vec<(usize, Stored<'_>)> {
        let Some(revisions) = &self.results.revisions else { return Vec::new() };
        let keys: Vec<_> = slots.iter().map(|&slot| self.state.keys().key(slot)).collect();
        let number_of = |key: &[u8]| slots.binary_search(&self.state.keys().find(key)?).ok();
        let mut notes = Vec::new();
        revisions.visit(&keys, number_of, |number, window, values| {
            notes.push((number, Stored::LastResult { key: keys[number], window, values }));
        });
        for ((window, key), error) in &revisions.failures {
            notes.extend(
                number_of(key).map(|number| (number, Stored::Failure { key, window: *window, error })),
            );
        }
        for (delayed, is_late) in [(&self.early_results, false), (&self.late_results, true)] {
            delayed.visit(&keys, number_of, |number, window| {
                notes.push((number, Stored::Delayed { key: keys[number], window, is_late }));
            });
        }
        notes.sort_by_key(|(number, _)| *number);
        notes
    }

    /// `lot` has the slots of changed keys in ascending order, each with whether it has been saved before.
    fn save_lot(&mut self, lot: &[(u32, bool)], writer: &mut StateWriter) -> Result<()> {
        let slots: Vec<_> = lot.iter().map(|(slot, _)| *slot).collect();
        let parts = self.state.parts_of(&slots);
        if let Some(pager) = writer.pager() {
            for part in &parts {
                self.results
                    .accumulators
                    .page_out(part.slot, &pager.for_key(self.state.keys().key(part.key)))?;
            }
        }
        let notes = self.notes_of(&slots);
        let (mut parts, mut notes) = (&parts[..], &notes[..]);
        for (number, &(slot, was_saved)) in lot.iter().enumerate() {
            let (own_parts, own_notes);
            (own_parts, parts) = parts.split_at(parts.iter().take_while(|part| part.key == slot).count());
            (own_notes, notes) = notes.split_at(notes.iter().take_while(|note| note.0 == number).count());
            let key = self.state.keys().key(slot);
            writer.put(StateKey::new(key), was_saved, |out| {
                for part in own_parts {
                    codec::write(&Stored::Part { key, bounds: part.bounds }, out)?;
                    self.results.accumulators.write_state(part.slot, out)?;
                }
                own_notes.iter().try_for_each(|(_, note)| codec::write(note, out))?;
                Ok(self.due(self.state.due_of(own_parts, self.watermark), own_notes))
            })?;
        }
        Ok(())
    }

    /// When a key must be in memory whose parts are `due` at a time of the windows' clock.
    fn due(&self, mut due: i64, notes: &[(usize, Stored<'_>)]) -> Due {
        let mut by_clock: Option<EpochMillis> = None;
        for (_, note) in notes {
            if let Stored::Delayed { window, .. } | Stored::Failure { window, .. } = note {
                due = due.min(cleanup_time(window.end, self.spec.emit.allowed_lateness_ms));
            }
            if let Stored::Delayed { is_late, .. } = note {
                let delayed = if *is_late { &self.late_results } else { &self.early_results };
                by_clock = by_clock.into_iter().chain(delayed.due_at).min();
            }
        }
        let due = self.spec.clock.instant(due);
        match self.spec.clock_delay_ms {
            Some(delay_ms) => {
                Due::at(Some(MAX_WATERMARK), by_clock.into_iter().chain([due.saturating_add(delay_ms)]).min())
            }
            None => Due::at(Some(due), by_clock),
        }
    }

    fn load_records(&mut self, mut bytes: &[u8], mut loaded: impl FnMut(&mut S, u32)) -> Result<()> {
        while !bytes.is_empty() {
            match codec::read(&mut bytes)? {
                Stored::Part { key, bounds } => {
                    let key = self.state.key_slot(key);
                    let slot = self.state.slot_of(key, bounds, &mut self.results.slots);
                    let before = bytes.len();
                    self.results.accumulators.merge_state(slot, &mut bytes)?;
                    self.results.widest_bytes = self.results.widest_bytes.max(before - bytes.len());
                    loaded(&mut self.state, key);
                }
                Stored::LastResult { key, window, values } => {
                    self.results.revisions.get_or_insert_default().revise(
                        key,
                        window,
                        Some(values),
                        |_, _| {},
                    );
                }
                Stored::Delayed { key, window, is_late: false } => self.early_results.add(key, window, 0),
                Stored::Delayed { key, window, is_late: true } => self.late_results.add(key, window, 0),
                Stored::Failure { key, window, error } => {
                    self.results.revisions.get_or_insert_default().set_failure(
                        key,
                        window,
                        Some(error.to_owned()),
                    );
                }
                Stored::Watermark(watermark) => self.watermark = self.watermark.max(watermark),
            }
        }
        Ok(())
    }
}

impl<S: WindowState> HotState for WindowOperator<S> {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        let key_bytes = self.size_bytes() / self.state.keys().len().max(1);
        let lot_keys = (LOT_BYTES / key_bytes.max(1)).clamp(1, LOT_KEYS);
        self.state.keys_mut().save_deletions(writer, |key| StateKey::new(key));
        while !writer.is_full() {
            let keys = self.state.keys_mut();
            let mut lot: Vec<_> = std::iter::from_fn(|| keys.take_changed()).take(lot_keys).collect();
            if lot.is_empty() {
                break;
            }
            lot.sort_unstable();
            self.save_lot(&lot, writer)?;
        }
        Ok(())
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        self.results.accumulators.attach(&values.pages);
        self.load_records(values.bytes(), |state, key| state.keys_mut().mark_loaded(key, values.origin))
    }

    fn unsaved(&self) -> Unsaved {
        self.state.keys().unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        *self = Self::new(Arc::clone(&self.spec), self.state.fresh(), self.late.clone());
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.state.size_bytes()
            + self.results.accumulators.size_bytes(self.results.slots.len())
            + self.results.revisions.as_ref().map_or(0, |revisions| revisions.size_bytes())
            + self.early_results.size_bytes()
            + self.late_results.size_bytes()
    }

    fn save_common(&self, out: &mut Vec<u8>) -> Result<()> {
        self.spec.clock_delay_ms.map_or(Ok(()), |_| codec::write(&Stored::Watermark(self.watermark), out))
    }

    fn load_common(&mut self, bytes: &[u8]) -> Result<()> {
        self.load_records(bytes, |_, _| {})
    }

    fn timing(&self) -> Vec<Option<i64>> {
        vec![Some(self.spec.emit.allowed_lateness_ms)]
    }
}

pub(crate) fn list_states(mut bytes: &[u8], on_state: OnState<'_>) -> Result<()> {
    while !bytes.is_empty() {
        if let Stored::Part { bounds, .. } = codec::read(&mut bytes)? {
            on_state(&[bounds.start, bounds.end], &mut bytes)?;
        }
    }
    Ok(())
}
