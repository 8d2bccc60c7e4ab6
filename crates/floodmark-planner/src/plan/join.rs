//! Joins of two relations.

use std::sync::Arc;

use floodmark_expr::Expr;

use super::{AttachedWindow, Plan};

/// A join on equal keys and a further condition.
#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub left: Arc<Plan>,
    pub right: Arc<Plan>,
    pub kind: JoinKind,
    /// Columns of the same types as `right_keys`, pair by pair.
    pub left_keys: Vec<usize>,
    pub right_keys: Vec<usize>,
    /// Per key, whether NULL matches NULL, as with IS NOT DISTINCT FROM.
    pub null_matches: Vec<bool>,
    /// Over the left columns and then the right ones.
    pub condition: Option<Expr>,
    pub strategy: JoinStrategy,
    /// How long a regular join keeps the rows of each side, from a STATE_TTL hint. 0 is for ever.
    pub ttl_hints_ms: [Option<i64>; 2],
}

/// Which rows a join keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

/// Which rows can meet, and so how long they are kept.
#[derive(Debug, Clone, PartialEq)]
pub enum JoinStrategy {
    /// Any two rows.
    Regular,
    /// `lower_ms <= left time - right time <= upper_ms`.
    Interval { left_time: usize, right_time: usize, lower_ms: i64, upper_ms: i64 },
    /// Rows of the same window. The keys leave the window out.
    Window { left: AttachedWindow, right: AttachedWindow },
    /// The version of the right row that was valid at the left row's event time.
    Temporal { left_time: usize, right_time: usize, right_primary_key: Vec<usize> },
    /// The right side is a bounded table, which is read whole or asked for keys.
    Lookup,
}
