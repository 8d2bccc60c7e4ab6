//! What runs a graph.
//!
//! The [`topology`] cuts it into *stages*: a source or an operator, and the [`chain`] of stateless nodes
//! after it. Every [`worker`] runs every stage. A record goes [`source_stage`] → [`chain`] → [`edge`] →
//! [`mesh`] → [`sequencer`] → [`operator_stage`] → [`chain`] → sink. One [`coordinator`] finds partitions,
//! starts barriers and commits.

mod backpressure;
mod chain;
#[cfg(feature = "cluster")]
mod cluster;
mod contents;
mod coordinator;
mod decode_pool;
mod discovery;
mod edge;
mod fit;
mod input_channels;
mod launch;
mod mesh;
mod message;
mod operator_stage;
mod partition;
mod partition_watermarks;
pub mod rebuild;
mod results;
mod sequencer;
mod shared;
mod snapshot;
mod source_stage;
mod spill;
mod state_assignment;
mod takeover;
mod topology;
mod unclaimed_output;
mod upload;
mod waiting;
mod worker;

#[cfg(feature = "cluster")]
pub use cluster::Cluster;
pub use contents::{CheckpointContents, StoredPosition, StoredState};
pub(crate) use coordinator::needs_regular_commits;
pub(crate) use fit::preview;
pub use fit::{Fate, Fit, StateFit};
pub(crate) use launch::Launch;
pub(crate) use shared::Signals;
pub(crate) use topology::Topology;
