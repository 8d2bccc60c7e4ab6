//! Where partitions stop in a [replay](crate::rebuild::Replay).

use floodmark_base::Result;

use super::SourceStage;
use crate::engine::rebuild::PartitionCut;
use crate::monitor::PartitionState;
use crate::source::Decoded;

impl SourceStage<'_> {
    /// `None` outside a replay, and for a source that is new.
    fn cut_of(&self, index: usize) -> Option<PartitionCut> {
        let source = &self.env.topology().state_names[self.stage.node];
        self.env.shared.settings.replay()?.cut_of(source, self.partitions[index].index)
    }

    /// Leaves out the records that are not to be replayed, and tells whether any are past the cut.
    pub(super) fn trim_to_cut(&self, index: usize, decoded: &mut Decoded) -> bool {
        self.cut_of(index)
            .is_some_and(|cut| decoded.keep(self.partitions[index].next_offset..cut.next_offset))
    }

    pub(super) fn has_reached_cut(&self, index: usize) -> bool {
        self.cut_of(index).is_some_and(|cut| self.partitions[index].next_offset >= cut.next_offset)
    }

    /// Reads no more of a partition, and leaves it as it was at the cut. One of a new source is idle.
    pub(super) fn stop_at_cut(&mut self, index: usize) {
        let (cut, last) = (self.cut_of(index), self.stage.generators.len() - 1);
        let partition = &mut self.partitions[index];
        if let Some(cut) = cut {
            partition.next_offset = cut.next_offset;
            partition.generators[last].raise(self.env, cut.watermark, &mut self.chain.steps[last]);
            if !cut.holds {
                return self.end_partition(index);
            }
        }
        self.queued_chunks -= std::mem::take(&mut partition.queue).len();
        partition.state = if cut.is_some() { PartitionState::CaughtUp } else { PartitionState::Idle };
        (partition.reader, partition.is_at_cut) = (None, true);
        self.refile(index, self.env.context.clock.now());
        let held = self.partitions[index].holds[self.main_generator];
        self.lowest_at_cut = self.lowest_at_cut.into_iter().chain(held).min();
    }

    /// A partition has no more records. It returns whether that ends its part in a replay.
    pub(super) fn ends_replay(&mut self, index: usize, state: PartitionState) -> Result<bool> {
        let ends_anyway = state == PartitionState::Ended && self.cut_of(index).is_none();
        if !self.env.context.is_replaying || state == PartitionState::Fetching || ends_anyway {
            return Ok(false);
        }
        self.stop_at_cut(index);
        self.send(0).map(|()| true)
    }

    /// Whether it has read all that this run is to read.
    pub(in crate::engine) fn is_done(&self) -> bool {
        self.has_ended() || (self.env.context.is_replaying && self.has_started && self.turns.is_empty())
    }
}
