//! The columnar operators that run SQL, a folder each.
//!
//! Internal to floodmark, with no stable API. Use the `floodmark` crate.
//!
//! An operator takes batches of rows, keeps keyed state, and gives batches of changes. Each folder turns a node of a
//! plan into a *spec*, which the runtime makes one instance of for each worker. No operator knows how a graph is put
//! together: what it must know of its neighbours, such as whether their rows come out of turn, it is told.
//!
//! Three invariants hold for all of them:
//!
//! - A key's rows and state are on one worker, and state is stored by key group, so that it can be split anew.
//! - The final results do not depend on where batches end, nor on how many workers there are.
//! - A retraction has exactly the values of the row that it takes back.
//!
//! Folders import one way. [`common`] comes first, then [`accumulators`] and [`row_operator`], and then the operators.

pub mod accumulators;
pub mod calc;
pub mod changelog;
pub mod common;
pub mod corrections;
mod environment;
pub mod group;
pub mod inspect;
pub mod joins;
pub mod not_null;
pub mod over;
pub mod patterns;
pub mod ranking;
pub mod row_operator;
pub mod scan;
pub mod time_sort;
pub mod unnest;
pub mod upsert;
pub mod window;

pub use environment::Environment;
