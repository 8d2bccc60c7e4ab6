//! How rows get their windows.

use super::AttachedWindow;

/// Where a node finds the window of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Windowing {
    /// It assigns windows by a time attribute. `legacy` is the `GROUP BY TUMBLE(...)` form.
    ByTime { time_column: usize, kind: WindowKind, legacy: bool },
    /// An earlier node has assigned them.
    Attached(AttachedWindow),
}

/// The shape of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WindowKind {
    Tumble { size_ms: i64, offset_ms: i64 },
    Hop { size_ms: i64, slide_ms: i64, offset_ms: i64 },
    Cumulate { max_size_ms: i64, step_ms: i64, offset_ms: i64 },
    Session { gap_ms: i64 },
}

/// A column that describes a result's window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WindowProperty {
    Start,
    End,
    /// The end less one millisecond, as a time attribute.
    Time,
}

impl WindowProperty {
    /// In the order of a window's columns.
    pub(crate) const ALL: [Self; 3] = [Self::Start, Self::End, Self::Time];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Start => "window_start",
            Self::End => "window_end",
            Self::Time => "window_time",
        }
    }
}

/// Flink's `table.exec.emit.*` settings. By default a window emits once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Emit {
    /// The processing time between results before the window fires; 0 is on every row.
    pub early_delay_ms: Option<i64>,
    /// The same after it has fired.
    pub late_delay_ms: Option<i64>,
    pub allowed_lateness_ms: i64,
}
