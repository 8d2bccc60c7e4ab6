//! Hands each record and timer to its key's logic, and moves keys to and from disk.

use floodmark_base::bail;
use floodmark_runtime::monitor::Pending;
use floodmark_runtime::{Event, Input, Operator, Output, PassOn};
use floodmark_state::{HotState, StateBackend, StateKey, StateWriter, Unsaved, Values, key_group};
use floodmark_time::window::TimeDomain;
use floodmark_time::{EpochMillis, MAX_WATERMARK};

use super::table::{BLOCK_ROWS, KeyTable, Keyed, Slot};
use super::{KeyState, KeyedLogic, Scope, Timers, Times};
use crate::collector::SideOutput;
use crate::data::Stamped;
use crate::encoding::{decode, encode, encode_key};
use crate::exchange::KeySelector;
use crate::{Collector, Result};

/// The results of a large step of the watermark are passed on in batches of about this many rows.
const BATCH_ROWS: usize = 8192;

pub(crate) struct KeyedOperator<L: KeyedLogic> {
    logic: L,
    key_selector: KeySelector<L::Key, L::Input>,
    table: KeyTable<L>,
    out: Collector<L::Output>,
    /// Just after the last processing-time timer, so that no record joins a window in the millisecond it
    /// closed.
    min_processing_time: EpochMillis,
    /// How many more keys are read back as they are saved.
    unchecked_keys: usize,
}

/// All keys of an operator, outside the turn of any record.
pub(crate) struct Keys<'a, L: KeyedLogic> {
    operator: &'a mut KeyedOperator<L>,
    state: &'a mut StateBackend,
}

impl<L: KeyedLogic> Keys<'_, L> {
    /// Calls `change` with each item, and with the state of its key.
    pub(crate) fn change<T>(
        self,
        items: Vec<(L::Key, T)>,
        mut change: impl FnMut(T, &mut L::State, &mut Timers<L::Tag>),
    ) -> Result<()> {
        let slots = self.operator.find_slots(&items, |(key, _), out| encode_key(key, out), self.state)?;
        for ((key, item), &slot) in items.into_iter().zip(&slots) {
            let Keyed { state, timers, .. } = self.operator.table.open(slot, || key);
            change(item, state, timers);
            self.operator.table.settle(slot);
        }
        self.operator.table.tidy(&slots);
        Ok(())
    }
}

impl<L: KeyedLogic> KeyedOperator<L> {
    pub(crate) fn new(logic: L, key_selector: KeySelector<L::Key, L::Input>, sides: &[SideOutput]) -> Self {
        const CHECKED_KEYS: usize = 64;
        Self {
            logic,
            key_selector,
            table: KeyTable::default(),
            out: Collector::new(sides),
            min_processing_time: EpochMillis::MIN,
            unchecked_keys: CHECKED_KEYS,
        }
    }

    /// The slot of each item's key, whose state it brings into memory.
    fn find_slots<T>(
        &mut self,
        items: &[T],
        encode_key_of: impl Fn(&T, &mut Vec<u8>) -> Result<()>,
        state: &mut StateBackend,
    ) -> Result<Vec<Slot>> {
        let (mut bytes, mut bounds) =
            (Vec::with_capacity(16 * items.len()), Vec::with_capacity(items.len() + 1));
        bounds.push(0);
        for item in items {
            encode_key_of(item, &mut bytes)?;
            bounds.push(bytes.len());
        }
        let keys = bounds.windows(2).map(|bounds| &bytes[bounds[0]..bounds[1]]);
        state.fetch(keys.clone().map(StateKey::new), self)?;
        Ok(self.table.slots(keys))
    }

    #[inline]
    fn on_row(
        &mut self,
        row: usize,
        slots: &[Slot],
        record: Stamped<L::Input>,
        times: Times,
        output: &mut Output,
    ) -> Result<()> {
        if row.is_multiple_of(BLOCK_ROWS) {
            self.table.prefetch(&slots[row..]);
        }
        let (slot, Stamped(record, timestamp)) = (slots[row], record);
        let Keyed { key, state, timers } = self.table.open(slot, || (self.key_selector)(&record));
        let (out, reporter) = (&mut self.out, &mut output.reporter);
        out.set_timestamp(timestamp);
        let mut scope = Scope { key, state, timers, times, out, reporter, row: Some((0, row)) };
        self.logic.on_record(record, timestamp, &mut scope)?;
        self.out.claim_new_rows(|port| output.caused_by_row(port, 0, row));
        self.table.settle(slot);
        Ok(())
    }

    /// Fires the timers up to `limit` in order of time and key, those that they set included.
    #[inline]
    fn fire_until(
        &mut self,
        domain: TimeDomain,
        limit: EpochMillis,
        times: Times,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        while let Some(time) = self.table.next_due(domain).filter(|&time| time <= limit) {
            self.fire_at(domain, time, times, output, pass_on)?;
        }
        Ok(())
    }

    fn fire_at(
        &mut self,
        domain: TimeDomain,
        time: EpochMillis,
        times: Times,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        let slots = self.table.dequeue(domain, time);
        if domain == TimeDomain::ProcessingTime && !slots.is_empty() {
            self.min_processing_time = self.min_processing_time.max(time.saturating_add(1));
        }
        for slot in slots {
            let Some(Keyed { key, state, timers }) = self.table.get_mut(slot) else { continue };
            while let Some(timer) = timers.pop_due(domain, time) {
                let (out, reporter) = (&mut self.out, &mut output.reporter);
                self.logic
                    .on_timer(timer, &mut Scope { key, state, timers, times, out, reporter, row: None })?;
            }
            self.out.claim_new_rows(|port| match domain {
                TimeDomain::EventTime => {
                    output.caused_by_timer(port, times.watermark, time, self.table.bytes(slot))
                }
                TimeDomain::ProcessingTime => output.caused_by_clock(port),
            });
            self.table.settle(slot);
            if self.out.buffered() >= BATCH_ROWS {
                self.out.pass_on(output);
                pass_on(output)?;
            }
        }
        Ok(())
    }
}

impl<L: KeyedLogic> Operator for KeyedOperator<L> {
    fn process(&mut self, input: Input<'_>, output: &mut Output) -> Result<()> {
        self.process_in_parts(input, output, &mut |_| Ok(()))
    }

    fn process_in_parts(
        &mut self,
        mut input: Input<'_>,
        output: &mut Output,
        pass_on: PassOn<'_>,
    ) -> Result<()> {
        // Their windows are still open when their turn comes, so they can all go first.
        if let Some(partials) = input.batches.get_mut(1).and_then(Option::take) {
            self.logic.clone().on_partials(partials, Keys { operator: self, state: input.state })?;
        }
        let (rows, key_selector) =
            (input.take::<Vec<Stamped<L::Input>>>(0)?.unwrap_or_default(), self.key_selector.clone());
        let slots = self.find_slots(
            &rows,
            |Stamped(record, _), out| encode_key(&key_selector(record), out),
            input.state,
        )?;
        let mut rows = rows.into_iter();
        let processing_time = input.now.max(self.min_processing_time);
        let at = |watermark| Times { watermark, previous_watermark: watermark, processing_time };
        let mut times = at(input.watermark);
        for event in input.events {
            match *event {
                Event::Rows { input: 1.., .. } => {}
                Event::Rows { rows: ref range, .. } => {
                    for (row, record) in range.clone().zip(&mut rows) {
                        self.on_row(row, &slots, record, times, output)?;
                    }
                }
                Event::Watermark(watermark) => {
                    self.fire_until(
                        TimeDomain::EventTime,
                        watermark,
                        Times { watermark, ..times },
                        output,
                        pass_on,
                    )?;
                    times = at(watermark);
                }
            }
        }
        let drains = L::DRAINS_PROCESSING_TIMERS && times.watermark == MAX_WATERMARK;
        self.fire_until(
            TimeDomain::ProcessingTime,
            if drains { EpochMillis::MAX } else { input.now },
            times,
            output,
            pass_on,
        )?;
        self.out.pass_on(output);
        self.table.tidy(&slots);
        Ok(())
    }

    fn next_processing_timer(&self) -> Option<EpochMillis> {
        self.table.next_due(TimeDomain::ProcessingTime)
    }

    fn time_domain(&self) -> Option<TimeDomain> {
        Some(TimeDomain::EventTime)
    }

    fn pending(&self) -> Option<Pending> {
        let (timer, keys) = self.table.waiting()?;
        Some(Pending { needs_watermark: timer.time, window: L::window_of(timer.tag), results: keys as u64 })
    }
}

/// A value is a list of keys, each with its state and timers.
impl<L: KeyedLogic> HotState for KeyedOperator<L> {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.table.save(writer, |keyed, out| {
            encode(std::slice::from_ref(keyed), out)?;
            // Better to learn now than after a crash that a `deserialize_with` has no `serialize_with`.
            if self.unchecked_keys > 0 && decode::<Vec<Keyed<L>>>(out).is_err() {
                bail!(
                    Invalid,
                    "its state could not be restored, because the key or record type does not deserialize what \
                     it serializes; give each `deserialize_with` a matching `serialize_with`"
                );
            }
            self.unchecked_keys = self.unchecked_keys.saturating_sub(1 + out.len() / 4096);
            Ok(())
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        let (mut bytes, mut slots) = (Vec::new(), Vec::new());
        for (group, value) in values.iter() {
            for mut keyed in decode::<Vec<Keyed<L>>>(value)? {
                keyed.state.paged_parts().for_each(|part| part.attach(&values.pages));
                bytes.clear();
                encode_key(&keyed.key, &mut bytes)?;
                let is_in_group = key_group(&bytes) == group;
                let Some(slot) = is_in_group.then(|| self.table.load(&bytes, keyed, values.origin)).flatten()
                else {
                    bail!(
                        IncompatibleState,
                        "the type of its key has changed; change it back, or give the operator a new uid and run \
                         once with 'execution.state-recovery.ignore-unclaimed-state' to start it without its state"
                    );
                };
                slots.push(slot);
            }
        }
        self.table.weigh(&slots);
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.table.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        self.table.clear();
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.table.size_bytes()
    }
}
