//! State on disk: a log-structured merge tree of [entries](crate::entry).
//!
//! ```text
//! operator ─ save ─▶ buffer ─ sort ─▶ run  run  run ─ merge ─▶ larger run          the tree
//!     ▲                                │    │    │
//!     └───── load ◀─ lookup, due ◀──── view: the runs as they were at the last spill
//! ```
//!
//! Changes gather in a [`buffer`], which is sorted and written as a *run*: a series of immutable [`file`]s that do not
//! overlap. The [`tree`] is the list of runs, and has them [`merge`]d in the background. The same files serve two ends.
//! They hold the state that memory has no room for, and a checkpoint is little more than a list of them.

mod buffer;
mod due;
mod file;
mod filter;
mod folder;
mod lookup;
mod merge;
mod run;
mod run_writer;
mod storage;
mod tree;
mod view;

pub(crate) use buffer::Buffer;
pub use file::StateFile;
pub use folder::STATE_FOLDER;
pub(crate) use merge::Merge;
pub(crate) use run::{HashRange, StoredRun};
pub use storage::Storage;
pub(crate) use storage::{SECTIONS_SUFFIX, attempt_of};
pub(crate) use tree::Tree;
pub(crate) use view::View;
