//! A scenario as its file has it. Lengths of time are milliseconds.

use std::time::Duration;

use floodmark::BoxError;
use serde::Deserialize;

use crate::process::Script;
use crate::row::Row;

/// A job and its input.
#[derive(Deserialize)]
pub struct Scenario {
    pub(crate) watermarks: Watermarks,
    #[serde(default)]
    pub(crate) events: Vec<Event>,
    pub(crate) partitions: Option<Vec<Vec<Event>>>,
    #[serde(default)]
    pub(crate) stages: Vec<Stage>,
    #[serde(default)]
    pub(crate) left: Vec<Event>,
    #[serde(default)]
    pub(crate) right: Vec<Event>,
    pub(crate) join: Option<Join>,
}

/// An id, a key, a timestamp and a value.
pub(crate) type Event = (i64, String, i64, i64);

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Watermarks {
    Bounded {
        #[serde(default)]
        delay: i64,
    },
    Monotonous {},
    Punctuated {
        #[serde(default)]
        delay: i64,
    },
    None {},
}

#[derive(Deserialize)]
pub(crate) struct Stage {
    #[serde(default)]
    pub(crate) by: By,
    #[serde(flatten)]
    pub(crate) op: Op,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Op {
    Filter,
    Watermarks(Watermarks),
    Window(Window),
    Process(Script),
    Fold,
    Batch { size: usize },
    Broadcast,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum By {
    #[default]
    Key,
    Initial,
    All,
}

impl By {
    pub(crate) fn selector(self) -> fn(&Row) -> String {
        match self {
            Self::Key => |row| row.key.clone(),
            Self::Initial => |row| row.key.chars().take(1).collect(),
            Self::All => |_| "*".to_owned(),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Window {
    pub(crate) assigner: Assigner,
    #[serde(default)]
    pub(crate) lateness: i64,
    pub(crate) trigger: Option<Trigger>,
    pub(crate) evictor: Option<Evictor>,
    pub(crate) function: Function,
}

#[derive(Deserialize)]
pub(crate) struct Assigner {
    pub(crate) kind: AssignerKind,
    #[serde(default)]
    pub(crate) size: i64,
    pub(crate) slide: Option<i64>,
    #[serde(default)]
    pub(crate) offset: i64,
    #[serde(default)]
    pub(crate) gap: i64,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AssignerKind {
    Tumbling,
    Sliding,
    Session,
    DynamicSession,
    Count,
    Global,
}

#[derive(Deserialize)]
pub(crate) struct Trigger {
    pub(crate) kind: TriggerKind,
    #[serde(default)]
    pub(crate) count: i64,
    #[serde(default)]
    pub(crate) interval: i64,
    #[serde(default)]
    pub(crate) purging: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TriggerKind {
    EventTime,
    Count,
    Continuous,
}

#[derive(Deserialize)]
pub(crate) struct Evictor {
    pub(crate) kind: EvictorKind,
    #[serde(default)]
    pub(crate) count: i64,
    #[serde(default)]
    pub(crate) size: i64,
    #[serde(default)]
    pub(crate) after: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EvictorKind {
    Count,
    Time,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Function {
    Reduce,
    Aggregate,
    Process,
    AggregateProcess,
    Changes,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Join {
    Interval(Interval),
    Window { assigner: Assigner },
    Cogroup { assigner: Assigner },
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Interval {
    pub(crate) lower: i64,
    pub(crate) upper: i64,
    pub(crate) lower_exclusive: bool,
    pub(crate) upper_exclusive: bool,
}

/// Lengths are read with their sign, because a scenario with a negative one is well-formed, and is rejected.
pub(crate) fn duration(millis: i64) -> Result<Duration, BoxError> {
    Ok(Duration::from_millis(
        millis.try_into().map_err(|_| format!("{millis} ms is a negative length of time"))?,
    ))
}

/// Flink takes a count below zero as it takes zero.
pub(crate) fn count(count: i64) -> u64 {
    count.try_into().unwrap_or(0)
}
