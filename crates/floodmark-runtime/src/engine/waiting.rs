//! Which stages wait, and for whom.
//!
//! The sequencer gives a stage its rows in order of position, at the price of waiting for the slowest partition.
//! An operator says whether it needs that ([`Waiting`]). One that does not still gets it in two cases, where
//! waiting costs nothing:
//!
//! - All its input is there already, as files are. Its changes then come in the same order on every run.
//! - Its results go to a stage that needs the sequence, and would wait there anyway.
//!
//! Every other stage takes its rows as they come. They still have their positions, unless a source has no order
//! to give, or an operator on the way runs by the clock.

use std::collections::BTreeSet;

use super::Topology;
use super::topology::{LinkRole, Stage};
use crate::Order;
use crate::graph::{NodeKind, SourceSpec, Waiting};
use crate::monitor::WaitsFor;

impl Topology {
    /// Decides for each stage whether it is ordered, and tells the sources who waits for them.
    pub(super) fn settle_waiting(&mut self, order: Order) {
        self.pass_positions_down(order);
        self.pass_need_for_order_up();
        self.pass_waiting_up();
    }

    fn waiting(&self, stage: usize) -> &Waiting {
        match &self.nodes[self.stages[stage].node].kind {
            NodeKind::Operator(spec) => &spec.waiting,
            _ => &Waiting::Always,
        }
    }

    fn pass_positions_down(&mut self, order: Order) {
        for index in 0..self.stages.len() {
            let by_arrival = matches!(self.waiting(index), Waiting::ArrivalOrder);
            self.stages[index].has_positions = order == Order::Position && !by_arrival;
        }
        for index in 0..self.stages.len() {
            for (generator, target) in self.stages[index].edges().collect::<Vec<_>>() {
                let stage = &self.stages[index];
                let (has_positions, lag_ms) = match &self.nodes[stage.node].kind {
                    // Without watermarks, each partition would wait for the end of the one before it.
                    NodeKind::Source(SourceSpec { source, .. }) => {
                        let has_watermarks = source.emits_watermarks() || generator > 0;
                        (has_watermarks || source.is_bounded() || source.is_one_log(), 0)
                    }
                    NodeKind::Operator(spec) => {
                        (stage.has_positions, stage.lag_ms.saturating_add(spec.watermark_delay_ms))
                    }
                    _ => (true, 0),
                };
                let target = &mut self.stages[target];
                target.has_positions &= has_positions;
                target.lag_ms = target.lag_ms.max(lag_ms);
            }
        }
    }

    fn pass_need_for_order_up(&mut self) {
        for index in (0..self.stages.len()).rev() {
            let stage = &self.stages[index];
            let is_live = self.nodes[stage.node].is_live;
            let can_do_without = is_live && matches!(self.waiting(index), Waiting::Never);
            let is_ordered = stage.has_positions && (!can_do_without || self.ordered_reader(stage).is_some());
            let passes_on_time_rows = is_live && matches!(self.waiting(index), Waiting::ForLateRows(_));
            self.stages[index].is_ordered = is_ordered;
            self.stages[index].passes_on_time_rows = is_ordered && passes_on_time_rows;
        }
    }

    /// A node that needs the results of a stage in order.
    fn ordered_reader(&self, stage: &Stage) -> Option<usize> {
        let reader = stage.links.iter().find(|link| match (link.role, &self.nodes[link.node].kind) {
            (LinkRole::Edge { stage, .. }, _) => self.stages[stage].is_ordered,
            (_, NodeKind::Transform(spec)) => spec.reads_watermarks && !spec.is_folding,
            _ => false,
        });
        reader.map(|link| link.node)
    }

    fn pass_waiting_up(&mut self) {
        for index in (0..self.stages.len()).rev() {
            let mut waiting = vec![BTreeSet::new(); self.stages[index].generators.len()];
            let mut links = self.stages[index].links.iter();
            let mut reaches_sink_at_once = links.any(|link| matches!(link.role, LinkRole::Sink { .. }));
            for (generator, target) in self.stages[index].edges() {
                let stage = &self.stages[target];
                waiting[generator].extend(stage.is_ordered.then_some(target));
                // After a gathering generator, positions have nothing to do with those before it.
                if matches!(self.nodes[stage.node].kind, NodeKind::Operator(_)) {
                    waiting[generator].extend(&stage.waiting_stages[0]);
                }
                let lets_rows_pass = !stage.is_ordered || stage.passes_on_time_rows;
                reaches_sink_at_once |= lets_rows_pass && stage.reaches_sink_at_once;
            }
            self.stages[index].waiting_stages = waiting;
            self.stages[index].reaches_sink_at_once = reaches_sink_at_once;
        }
    }

    /// What a quiet partition would hold up at a stage.
    pub(super) fn waits_for(&self, index: usize) -> WaitsFor {
        let stage = &self.stages[index];
        match self.waiting(index) {
            Waiting::Always if stage.is_ordered => WaitsFor::Sequence,
            Waiting::Always => WaitsFor::Watermark,
            Waiting::ForLateRows(_) if stage.is_ordered => WaitsFor::LateRows,
            Waiting::Never if stage.is_ordered && self.nodes[stage.node].is_live => {
                self.ordered_reader(stage).map_or(WaitsFor::Nothing, WaitsFor::Reader)
            }
            _ => WaitsFor::Nothing,
        }
    }

    /// The stages of the sources whose rows reach no sink but through these nodes.
    pub(super) fn sources_cut_off_by(&self, nodes: &[usize]) -> Vec<usize> {
        let mut is_needed = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if (is_needed[index] || matches!(node.kind, NodeKind::Sink(_))) && !nodes.contains(&index) {
                node.outlets().for_each(|outlet| is_needed[outlet.node] = true);
            }
        }
        let sources = self.sources().enumerate();
        sources.filter(|(_, (node, _))| !is_needed[*node]).map(|(stage, _)| stage).collect()
    }
}
