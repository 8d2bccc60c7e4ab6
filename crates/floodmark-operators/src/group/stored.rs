//! A group outside memory: its key, its number of rows, when it was last written, its accumulators and its positions.

use floodmark_base::Result;
use floodmark_state::keyed::{LOOKAHEAD, StateTable};
use floodmark_state::{Due, HotState, StateWriter, Unsaved, Values, codec};
use floodmark_time::{EpochMillis, MAX_WATERMARK};

use super::GroupAggregate;
use super::positions::GroupPositions;
use crate::inspect::OnState;

impl HotState for GroupAggregate {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        let emitted_at = self.at_end.then_some(MAX_WATERMARK);
        let pager = writer.pager();
        self.groups.save(writer, |slot, key, group, out| {
            codec::write_bytes(key, out)?;
            codec::write(&(group.rows, self.lifetimes.touched_at(slot)), out)?;
            self.accumulators.save_state(slot, pager.as_ref().map(|pager| pager.for_key(key)), out)?;
            self.positions.iter().try_for_each(|positions| positions.write(slot, out))?;
            Ok(Due::at(emitted_at, self.lifetimes.deadline(slot)))
        })
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        self.accumulators.attach(&values.pages);
        let (mut bytes, mut soon) = (values.bytes(), values.iter().skip(LOOKAHEAD));
        while !bytes.is_empty() {
            if let Some((_, mut value)) = soon.next() {
                self.groups.prefetch_key(codec::read(&mut value)?);
            }
            let (key, rows, touched_at): (_, _, Option<EpochMillis>) = codec::read(&mut bytes)?;
            let slot = self.groups.slot(key);
            self.groups[slot].rows = rows;
            self.groups.mark_loaded(slot, values.origin);
            self.accumulators.merge_state(slot, &mut bytes)?;
            let stored_positions = codec::read_extension(&mut bytes)?;
            if let Some(positions) = &mut self.positions {
                positions.restore(slot, stored_positions);
            }
            self.lifetimes.touch(slot, touched_at.unwrap_or(values.now));
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.groups.unsaved()
    }

    fn clear(&mut self) -> Result<()> {
        self.groups = StateTable::default();
        self.accumulators = self.accumulators.fresh();
        self.positions = self.positions.as_ref().map(GroupPositions::fresh);
        self.lifetimes = self.lifetimes.fresh();
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.groups.size_bytes()
            + self.accumulators.size_bytes(self.groups.len())
            + self.lifetimes.size_bytes(self.groups.len())
            + self.positions.as_ref().map_or(0, GroupPositions::size_bytes)
            + self.gathered.as_ref().map_or(0, |gathered| gathered.size_bytes)
    }

    fn timing(&self) -> Vec<Option<i64>> {
        vec![self.lifetimes.ttl_ms()]
    }
}

pub(crate) fn list_state(mut bytes: &[u8], on_state: OnState<'_>) -> Result<()> {
    let _: (&[u8], i64, Option<EpochMillis>) = codec::read(&mut bytes)?;
    on_state(&[], &mut bytes)
}
