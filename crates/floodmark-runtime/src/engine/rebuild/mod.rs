//! Computes again the state that an edited job lacks.
//!
//! Results depend on the input alone. So a job that reads its sources again, and stops exactly where a checkpoint has them,
//! has the state that it would have in that checkpoint. A rebuild is a series of ordinary runs:
//!
//! 1. A [`Scope`] says which states are affected.
//! 2. [`Replay`]s run that part of the graph up to the checkpoint's [`Cut`]. They have no sinks, and their checkpoints go to a
//!    staging location. So the job's own stay as they are, and a replay that has crashed goes on.
//! 3. [`publish`] stores one checkpoint with the new states and the old unaffected ones. That completes the rebuild.
//! 4. An updating sink still has the old query's table. Replays have counted the rows of both tables in
//!    [correcting](crate::OperatorSpec::correcting) operators, which now [send the difference](Step::Correct).
//!
//! The front end makes the graph of each run, since only it can plan the query as it was.

mod checksums;
mod cut;
mod publishing;
mod replay;
mod scope;

use std::sync::Arc;

pub use checksums::{Checksum, Checksums};
pub use cut::Cut;
pub(super) use cut::{PartitionCut, READ_SO_FAR, ReadSoFar};
pub use publishing::publish;
pub use replay::{Replay, ReplayProgress};
pub use scope::Scope;

/// What a run is for.
#[derive(Clone)]
pub enum Step {
    Replay(Arc<Replay>),
    /// It reads nothing, and only correcting operators are called. It stops at once, with a checkpoint.
    Correct,
}
