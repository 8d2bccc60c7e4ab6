//! The steps between a table's source and its first operator.

mod prepare;
mod watermarks;

pub use prepare::{Holding, NULL_TIMESTAMP, Prepare};
pub use watermarks::Generator;
