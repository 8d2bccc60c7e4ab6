//! Keeping the first rows of each key: Top-N and deduplication.

pub mod deduplicate;
mod leaders;
mod reserve;
pub mod top_n;
