//! Makes equal subplans one `Arc`, so that they run once.

use std::collections::HashMap;
use std::sync::Arc;

use crate::exprs::index_or_push;
use crate::plan::Plan;

pub(super) fn share(roots: &[Arc<Plan>]) -> Vec<Arc<Plan>> {
    let mut shared: HashMap<*const Plan, Arc<Plan>> = HashMap::new();
    let mut by_inputs: HashMap<Vec<*const Plan>, Vec<Arc<Plan>>> = HashMap::new();
    for old in Plan::inputs_first(roots) {
        let mut plan = Plan::clone(old);
        for input in plan.node.inputs_mut() {
            *input = shared[&Arc::as_ptr(input)].clone();
        }
        let siblings =
            by_inputs.entry(plan.node.inputs().into_iter().map(Arc::as_ptr).collect()).or_default();
        let index = index_or_push(siblings, Arc::new(plan));
        shared.insert(Arc::as_ptr(old), siblings[index].clone());
    }
    roots.iter().map(|root| shared[&Arc::as_ptr(root)].clone()).collect()
}
