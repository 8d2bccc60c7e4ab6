//! What operators are made of. Nothing here knows any operator.

pub mod dropped;
pub(crate) mod encoding;
pub mod exchange;
pub mod failing;
pub(crate) mod pacing;
pub(crate) mod pieces;
pub mod positions;
pub(crate) mod state_names;
pub mod ties;
pub mod transform;
pub mod window_clock;
