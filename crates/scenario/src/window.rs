//! The `window` stage.

use std::time::Duration;

use floodmark::prelude::*;
use floodmark::time::SignedDuration;
use floodmark::window::{
    ContinuousEventTimeTrigger, CountEvictor, CountTrigger, EventTimeTrigger, GlobalWindows, PurgingTrigger,
    TimeEvictor, TimeWindow, Trigger, WindowAssigner, WindowContext, WindowedStream,
};
use floodmark::{Key, KeyedStream};

use crate::format::{
    Assigner, AssignerKind, By, EvictorKind, Function, TriggerKind, Window, count, duration,
};
use crate::row::{Concat, Row};

const LATE: OutputTag<Row> = OutputTag::new("late");
const REPORTED: ValueStateDescriptor<i64> = ValueStateDescriptor::new("reported");

pub(crate) struct Windowed {
    pub(crate) results: DataStream<Row>,
    pub(crate) late: DataStream<Row>,
}

pub(crate) fn build(window: &Window, by: By, rows: &DataStream<Row>) -> Result<Windowed, BoxError> {
    let key = by.selector();
    let rows = rows.map(move |row| Row { key: key(&row), ..row });
    let spec = &window.assigner;
    let (size, slide) = (count(spec.size), spec.slide.map(count));
    if by == By::All {
        let windowed = match slide {
            _ if spec.kind != AssignerKind::Count => rows.window_all(assigner(spec, |row: &Row| row.sum)?),
            Some(slide) => rows.sliding_count_window_all(size, slide),
            None => rows.count_window_all(size),
        };
        return apply(window, windowed, |()| None);
    }
    let keyed: KeyedStream<String, Row> = rows.key_by(|row| row.key.clone());
    let windowed = match slide {
        _ if spec.kind != AssignerKind::Count => keyed.window(assigner(spec, |row: &Row| row.sum)?),
        Some(slide) => keyed.sliding_count_window(size, slide),
        None => keyed.count_window(size),
    };
    apply(window, windowed, |key| Some(key))
}

pub(crate) fn assigner<T: 'static>(
    spec: &Assigner,
    value: fn(&T) -> i64,
) -> Result<Box<dyn WindowAssigner<T>>, BoxError> {
    let offset = SignedDuration::from_millis(spec.offset);
    Ok(match spec.kind {
        AssignerKind::Tumbling => {
            Box::new(TumblingEventTimeWindows::of(duration(spec.size)?).with_offset(offset))
        }
        AssignerKind::Sliding => {
            let slide = duration(spec.slide.unwrap_or(0))?;
            Box::new(SlidingEventTimeWindows::of(duration(spec.size)?, slide).with_offset(offset))
        }
        AssignerKind::Session => Box::new(EventTimeSessionWindows::with_gap(duration(spec.gap)?)),
        AssignerKind::DynamicSession => Box::new(EventTimeSessionWindows::with_dynamic_gap(move |record| {
            Duration::from_millis(count(value(record)))
        })),
        AssignerKind::Global => Box::new(GlobalWindows),
        AssignerKind::Count => return Err("a count window is not an assigner".into()),
    })
}

/// `key_name` gives `None` for the key of `window_all`.
fn apply<K: Key>(
    window: &Window,
    mut windowed: WindowedStream<K, Row>,
    key_name: fn(&K) -> Option<&str>,
) -> Result<Windowed, BoxError> {
    if let Some(spec) = &window.trigger {
        windowed = match spec.kind {
            TriggerKind::EventTime => with_trigger(windowed, EventTimeTrigger, spec.purging),
            TriggerKind::Count => with_trigger(windowed, CountTrigger::of(count(spec.count)), spec.purging),
            TriggerKind::Continuous => {
                with_trigger(windowed, ContinuousEventTimeTrigger::of(duration(spec.interval)?), spec.purging)
            }
        };
    }
    if let Some(spec) = &window.evictor {
        windowed = match spec.kind {
            EvictorKind::Count if spec.after => {
                windowed.evictor(CountEvictor::of(count(spec.count)).after_function())
            }
            EvictorKind::Count => windowed.evictor(CountEvictor::of(count(spec.count))),
            EvictorKind::Time if spec.after => {
                windowed.evictor(TimeEvictor::of(duration(spec.size)?).after_function())
            }
            EvictorKind::Time => windowed.evictor(TimeEvictor::of(duration(spec.size)?)),
        };
    }
    let windowed = windowed.allowed_lateness(duration(window.lateness)?).side_output_late_data(&LATE);
    let describe = move |key: &K, ctx: &WindowContext, row: Row| {
        let bounds = Some(ctx.window()).filter(|window| *window != TimeWindow::GLOBAL);
        Row {
            key: key_name(key).unwrap_or("*").to_owned(),
            start: bounds.map(|window| window.start().as_millis()),
            end: bounds.map(|window| window.end().as_millis()),
            wm: key_name(key).map(|_| ctx.current_watermark().as_millis()),
            ..row
        }
    };
    let values = |results: DataStream<WindowResult<K, Row>>| {
        (results.side_output(&LATE), results.map(|result| result.value))
    };
    let with_late = |results: DataStream<Row>| (results.side_output(&LATE), results);
    let (late, results) = match window.function {
        Function::Reduce => values(windowed.reduce(|so_far, row| Row::concat([&so_far, &row]))),
        Function::Aggregate => values(windowed.aggregate(Concat)),
        Function::Process => with_late(windowed.process(move |key, ctx, rows, out| {
            out.collect(describe(key, ctx, Row::concat(rows)));
            Ok(())
        })),
        Function::Changes => with_late(windowed.process(move |key, ctx, rows, out| {
            let mut all = Row::concat(rows);
            all.sum -= ctx.window_state()?.state(&REPORTED)?.update(all.sum).unwrap_or(0);
            out.collect(describe(key, ctx, all));
            Ok(())
        })),
        Function::AggregateProcess => {
            with_late(windowed.aggregate_and_process(Concat, move |key, ctx, row, out| {
                out.collect(describe(key, ctx, row));
                Ok(())
            }))
        }
    };
    Ok(Windowed { results, late })
}

fn with_trigger<K: Key>(
    windowed: WindowedStream<K, Row>,
    trigger: impl Trigger<Row>,
    is_purging: bool,
) -> WindowedStream<K, Row> {
    if is_purging { windowed.trigger(PurgingTrigger::of(trigger)) } else { windowed.trigger(trigger) }
}
