//! Aggregates that keep a set of values, and need only one of them at a time.
//!
//! A slot whose set is large when it spills gets a [`PagedMap`] from each value to how often it is there, and keeps that
//! from then on. As long as no slot has one, the function runs as it would without this.

use arrow::array::{ArrayRef, Int64Builder};
use floodmark_base::{Result, bail};
use floodmark_expr::Rows;
use floodmark_state::codec;
use floodmark_state::keyed::SmallBytes;
use floodmark_state::paged::{Change, PagedMap, Pages, Paging};
use foldhash::HashMap;

use super::arguments::Argument;
use super::function::{Call, Function, Input, States};
use super::{Accumulator, Failure, Step};

/// A function whose state is mostly its values, and which ignores their order.
pub(super) trait Pageable: Function {
    /// Each as [bytes](Argument::to_bytes), with how often it is there. They may repeat.
    fn values(state: &Self::State) -> impl Iterator<Item = (SmallBytes, i64)>;

    /// Leaves what it has besides them.
    fn forget_values(state: &mut Self::State) {
        *state = Self::State::default();
    }

    /// The first of a paged value has come, if `times` is 1, or its last has gone, if it is -1.
    fn on_presence(&self, _state: &mut Self::State, _value: Input<'_, Self>, _times: i64) {}

    fn emit_paged(
        &self,
        state: &mut Self::State,
        values: &PagedMap,
        results: &mut Self::Results,
    ) -> Result<()>;
}

/// [`Pageable::emit_paged`] of COUNT(DISTINCT).
pub(super) fn emit_len(values: &PagedMap, results: &mut Int64Builder) -> Result<()> {
    results.append_value(values.len().cast_signed());
    Ok(())
}

pub(super) struct Paged<F: Function> {
    states: States<F>,
    maps: Maps,
    pages: Option<Pages>,
}

struct Maps {
    by_slot: HashMap<u32, PagedMap>,
    /// If not, how often a value is there does not matter, and a repeat changes no page.
    retracts: bool,
}

impl<F: Pageable> Paged<F> {
    pub(super) fn boxed(function: F, call: Call, retracts: bool) -> Box<dyn Accumulator> {
        let maps = Maps { by_slot: HashMap::default(), retracts };
        Box::new(Self { states: States::new(function, call), maps, pages: None })
    }
}

/// Turns a value's bytes into its key, and back. Numbers that are near each other are likely to come together.
fn flip<F: Function>(bytes: &[u8]) -> SmallBytes {
    if F::Argument::IS_LITTLE_ENDIAN { bytes.iter().rev().copied().collect() } else { bytes.into() }
}

/// A count of one takes no bytes.
fn read_count(value: &[u8]) -> i64 {
    value.try_into().map_or(1, i64::from_le_bytes)
}

/// Changes how often a key is there, and returns 1 if it is new and -1 if it is gone.
fn count(map: &mut PagedMap, key: &[u8], times: i64, retracts: bool) -> Result<i64> {
    let len = map.len();
    map.update(key, |old| match old.map_or(0, read_count) + times {
        _ if old.is_some() && !retracts => Change::Keep,
        ..=0 => Change::Remove,
        new if new == 1 || !retracts => Change::Set(SmallBytes::new()),
        new => Change::Set(SmallBytes::from_slice(&new.to_le_bytes())),
    })?;
    Ok(map.len().cast_signed() - len.cast_signed())
}

impl Maps {
    /// Adds a value to a slot that has a map.
    fn add<F: Pageable>(
        &mut self,
        states: &mut States<F>,
        slot: u32,
        value: &[u8],
        times: i64,
    ) -> Result<()> {
        let Some(map) = self.by_slot.get_mut(&slot) else { bail!(Internal, "a slot has no paged map") };
        let presence = count(map, &flip::<F>(value), times, self.retracts)?;
        if presence != 0 {
            states.change(slot, |function, state| {
                function.on_presence(state, F::Argument::from_bytes(value), presence)
            });
        }
        Ok(())
    }

    /// Moves a slot's values into an empty map, in order as far as `scratch_bytes` allow.
    fn page_out<F: Pageable>(
        &mut self,
        states: &mut States<F>,
        slot: u32,
        mut map: PagedMap,
        scratch_bytes: usize,
    ) -> Result<()> {
        states.change(slot, |_, state| -> Result<()> {
            let mut values = F::values(state).map(|(value, times)| (flip::<F>(&value), times)).peekable();
            while values.peek().is_some() {
                let (mut lot, mut lot_bytes) = (Vec::new(), 0);
                while let Some(value) = values.next_if(|_| lot_bytes < scratch_bytes) {
                    lot_bytes += 2 * size_of_val(&value) + value.0.len();
                    lot.push(value);
                }
                lot.sort_unstable();
                lot.iter()
                    .try_for_each(|(key, times)| count(&mut map, key, *times, self.retracts).map(drop))?;
            }
            drop(values);
            F::forget_values(state);
            Ok(())
        })?;
        self.by_slot.insert(slot, map);
        Ok(())
    }

    fn merge<F: Pageable>(&mut self, states: &mut States<F>, from: u32, into: u32) -> Result<()> {
        const SCRATCH_BYTES: usize = 4 << 20;
        let Some(later) = self.by_slot.remove(&from) else {
            let values: Vec<_> = states.change(from, |_, state| F::values(state).collect());
            return values.iter().try_for_each(|(value, times)| self.add(states, into, value, *times));
        };
        if !self.by_slot.contains_key(&into) {
            self.page_out(states, into, later.sibling()?, SCRATCH_BYTES)?;
        }
        later.visit_from(&[], |key, times| {
            self.add(states, into, &flip::<F>(key), read_count(times)).map(|()| true)
        })?;
        self.by_slot.insert(from, later);
        Ok(())
    }

    /// Takes a step if it has to do with a map, and tells whether it has.
    fn divert<F: Pageable>(
        &mut self,
        states: &mut States<F>,
        step: Step,
        values: &F::Argument,
        results: &mut F::Results,
    ) -> Result<bool> {
        let has_map = |slot| self.by_slot.contains_key(&slot);
        let bytes = |row: u32| F::Argument::to_bytes(values.get(row as usize));
        match step {
            Step::Add { slot, row } if has_map(slot) => self.add(states, slot, &bytes(row), 1)?,
            Step::Retract { slot, row } if has_map(slot) => self.add(states, slot, &bytes(row), -1)?,
            Step::Merge { from, into } if has_map(from) || has_map(into) => self.merge(states, from, into)?,
            Step::Emit { slot } if let Some(map) = self.by_slot.get(&slot) => {
                states.change(slot, |function, state| function.emit_paged(state, map, results))?;
            }
            Step::Clear { slot } => {
                self.by_slot.remove(&slot);
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl<F: Pageable> Accumulator for Paged<F> {
    fn fresh(&self) -> Box<dyn Accumulator> {
        let maps = Maps { by_slot: HashMap::default(), retracts: self.maps.retracts };
        Box::new(Self { states: self.states.without_rows(), maps, pages: None })
    }

    fn run(&mut self, input: Option<&Rows>, steps: &[Step], failures: &mut Vec<Failure>) -> Result<ArrayRef> {
        let Self { states, maps, .. } = self;
        if maps.by_slot.is_empty() {
            return states.run(input, steps, failures);
        }
        states.run_unless(input, steps, failures, |states, step, values, results| {
            maps.divert(states, step, values, results)
        })
    }

    /// Only a fold calls it, and that never spills.
    fn add_rows(&mut self, rows: &Rows, slots: &[u32], slot_end: usize) -> Result<()> {
        self.states.add_rows(rows, slots, slot_end)
    }

    fn prefetch(&self, slots: &[u32]) {
        self.states.prefetch(slots);
    }

    fn write_state(&self, slot: u32, out: &mut Vec<u8>) -> Result<()> {
        self.maps.by_slot.get(&slot).map(|map| codec::write_extension(map, out)).transpose()?;
        self.states.write_state(slot, out)
    }

    fn merge_state(&mut self, slot: u32, bytes: &mut &[u8]) -> Result<()> {
        if let Some(mut map) = codec::read_extension::<PagedMap>(bytes)? {
            // Only an entry has a map, and an entry is loaded into an empty slot.
            let rest = self.states.function.read(bytes)?;
            self.pages.iter().for_each(|pages| map.attach(pages));
            self.states.change(slot, |_, state| *state = rest);
            self.maps.by_slot.insert(slot, map);
            return Ok(());
        }
        if !self.maps.by_slot.contains_key(&slot) {
            return self.states.merge_state(slot, bytes);
        }
        let later = self.states.function.read(bytes)?;
        F::values(&later).try_for_each(|(value, times)| self.maps.add(&mut self.states, slot, &value, times))
    }

    fn page_out(&mut self, slot: u32, paging: &Paging<'_>) -> Result<()> {
        if self.states.held_bytes(slot) < paging.least_bytes || self.maps.by_slot.contains_key(&slot) {
            return Ok(());
        }
        self.maps.page_out(&mut self.states, slot, PagedMap::new(paging), paging.scratch_bytes)
    }

    fn attach(&mut self, pages: &Pages) {
        self.pages = Some(pages.clone());
    }

    fn size_bytes(&self, live_slots: usize) -> usize {
        self.states.size_bytes(live_slots) + 2 * self.maps.by_slot.len() * size_of::<(u32, PagedMap)>()
    }

    fn ignores_order(&self) -> bool {
        true
    }
}
