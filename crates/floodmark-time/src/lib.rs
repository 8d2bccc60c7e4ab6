//! Event time without I/O, threads or a clock: the window lifecycle and watermark rules that SQL
//! and the typed API share.
//!
//! Internal to floodmark. Use the `floodmark` crate, which exports some of these types. **Their public
//! methods are part of its API**, so what only the other crates may call is a free function here.
#![warn(missing_docs, missing_debug_implementations)]

pub mod assigner;
pub mod calendar;
pub mod duration;
pub mod evictor;
pub mod lifecycle;
pub mod pattern;
pub mod slicing;
pub mod timestamp;
pub mod trigger;
pub mod wall_time;
pub mod window;

/// Milliseconds since 1970-01-01 00:00:00 UTC.
pub type EpochMillis = i64;

/// The watermark before any other.
pub const MIN_WATERMARK: EpochMillis = i64::MIN;

/// The watermark at the end of the input.
pub const MAX_WATERMARK: EpochMillis = i64::MAX;
