//! Runs scripts through the planner, the operators and the runtime.

#![allow(clippy::unwrap_used)]

mod before_images;
mod dropped_records;
mod edges;
mod functions;
mod harness;
mod join_model;
mod live;
mod numbers;
mod options;
mod order_model;
mod passing_values;
mod pieces;
mod planner;
mod scripts;
mod streams;
mod ttl;
mod window_model;
