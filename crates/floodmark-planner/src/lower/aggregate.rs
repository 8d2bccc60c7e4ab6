//! Aggregates, with and without windows.

use std::collections::BTreeSet;
use std::sync::Arc;

use floodmark_expr::DataType;

use super::windows::{KeyedWindow, detach, window_in_keys};
use super::{Lowering, plain};
use crate::plan::{Aggregate, Column, Node, Plan, TimeAttribute, WindowKind, WindowProperty, Windowing};
use crate::problems::Result;
use crate::rel::{Aggregation, Rel, window_fields};

/// A window aggregate before its columns are known.
struct Windowed {
    input: Arc<Plan>,
    windowing: Windowing,
    keys: Vec<usize>,
    aggregates: Vec<Aggregate>,
}

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, rel: &Rel, aggregation: &Aggregation) -> Result<Arc<Plan>> {
        let Aggregation { keys, aggregates, window } = aggregation.clone();
        let input = self.input(rel)?;
        if let Some((time_column, kind)) = window {
            let input = self.with_time_attribute(input, time_column, "a window", rel.span)?;
            self.note_time(&input, time_column, rel.span);
            let windowing = Windowing::ByTime { time_column, kind, legacy: true };
            return self.window_aggregate(
                Windowed { input, windowing, keys, aggregates },
                rel,
                plain(&rel.fields),
            );
        }
        if let Some(window) = window_in_keys(&input, &keys) {
            return self.table_function_aggregate(rel, input, &window, aggregates);
        }
        let what = if aggregates.is_empty() { "DISTINCT" } else { "an aggregate without a window" };
        let keeps_values = |aggregate: &Aggregate| {
            let is_running_total = matches!(aggregate.function.as_str(), "COUNT" | "SUM" | "AVG");
            aggregate.distinct || (input.is_updating() && !is_running_total)
        };
        let [ttl_hint_ms, _] = self.ttl_hints_ms(rel);
        self.mark_hints_applied(rel);
        if !keys.is_empty() || aggregates.iter().any(keeps_values) {
            let kept = if keys.is_empty() { "every value" } else { "every key" };
            self.note_hinted_growth(what, kept, ttl_hint_ms, rel.span);
        }
        self.note_half_window(&input, &keys, rel.span);
        let node =
            Node::GroupAggregate { input, keys, aggregates, ttl_hint_ms, at_end: self.settings.is_batch() };
        Ok(self.track(Plan::new(node, plain(&rel.fields)), what))
    }

    /// GROUP BY window_start, window_end.
    fn table_function_aggregate(
        &mut self,
        rel: &Rel,
        input: Arc<Plan>,
        window: &KeyedWindow,
        aggregates: Vec<Aggregate>,
    ) -> Result<Arc<Plan>> {
        let (key_fields, aggregate_fields) = rel.fields.split_at(window.properties.len());
        let other_keys = key_fields.iter().zip(&window.properties).filter(|(_, property)| property.is_none());
        let mut fields: Vec<_> =
            other_keys.map(|(field, _)| field).chain(aggregate_fields).cloned().collect();
        let (key_count, first_property) = (window.other_keys.len(), fields.len());
        let time_type =
            if window.attached.local_time { DataType::timestamp_ltz(3) } else { DataType::timestamp(3) };
        fields.extend(window_fields(time_type.not_null()));

        let attached = Windowed {
            input,
            windowing: Windowing::Attached(window.attached),
            keys: window.other_keys.clone(),
            aggregates,
        };
        let windowed = by_time(&attached, window.origin.kind).unwrap_or(attached);
        let plan = self.window_aggregate(windowed, rel, plain(&fields))?;

        let mut next_key = 0..key_count;
        let position = |property: &Option<WindowProperty>| match property {
            Some(property) => WindowProperty::ALL
                .iter()
                .position(|known| known == property)
                .map(|index| first_property + index),
            None => next_key.next(),
        };
        Ok(plan.select(window.properties.iter().filter_map(position).chain(key_count..first_property)))
    }

    fn window_aggregate(
        &mut self,
        windowed: Windowed,
        rel: &Rel,
        mut columns: Vec<Column>,
    ) -> Result<Arc<Plan>> {
        let Windowed { input, windowing, keys, aggregates } = windowed;
        let time = match windowing {
            Windowing::ByTime { time_column, .. } => input.columns[time_column].time_attribute,
            Windowing::Attached(window) => Some(window.time),
        };
        let emit = self.emit(time == Some(TimeAttribute::Event), rel.span)?;
        if let Some(window_time) = columns.last_mut() {
            window_time.time_attribute = time;
        }
        let node = Node::WindowAggregate {
            input,
            windowing,
            keys,
            aggregates,
            properties: WindowProperty::ALL.to_vec(),
            emit,
        };
        Ok(self.track(Plan::new(node, columns), "the 'table.exec.emit.*' settings"))
    }
}

/// The same aggregate assigning its own windows, which lets it keep slices and fold rows early.
fn by_time(attached: &Windowed, kind: WindowKind) -> Option<Windowed> {
    let detached = detach(&attached.input)?;
    let moved = |columns: &[usize]| {
        columns.iter().map(|&column| detached.columns[column]).collect::<Option<Vec<_>>>()
    };
    let keys = moved(&attached.keys)?;
    if matches!(kind, WindowKind::Session { .. }) {
        let partition_by: BTreeSet<_> = detached.partition_by.iter().copied().collect::<Option<_>>()?;
        if partition_by != keys.iter().copied().collect() {
            return None;
        }
    }
    let aggregate = |aggregate: &Aggregate| {
        let filter = moved(aggregate.filter.as_slice())?.pop();
        Some(Aggregate { arguments: moved(&aggregate.arguments)?, filter, ..aggregate.clone() })
    };
    let aggregates = attached.aggregates.iter().map(aggregate).collect::<Option<_>>()?;
    let windowing = Windowing::ByTime { time_column: detached.time_column, kind, legacy: false };
    Some(Windowed { input: detached.plan, windowing, keys, aggregates })
}
