//! Rewrites over all the plans of a job.

mod layout;
mod prune;
mod rearrange;
mod references;
mod share;

use std::sync::Arc;

pub use layout::{Layout, LayoutColumn};
pub(crate) use references::remap;

use crate::plan::Plan;

/// The same results, with equal subplans run once and unused columns never read.
pub(crate) fn optimize(roots: &[Arc<Plan>]) -> Vec<Arc<Plan>> {
    // Pruning makes subplans equal that differed only in unused columns.
    share::share(&prune::prune(&share::share(roots)))
}
