//! What people look at, for SQL and the typed API alike: the live page with its metrics, and advice.
//!
//! Internal to floodmark, with no stable API. Use the `floodmark` crate.
//!
//! The runtime's `explain` module finds the facts. This crate only lays them out.

pub mod advice;
#[cfg(feature = "dashboard")]
pub mod dashboard;
pub mod grid;

const STYLE: &str = include_str!("dashboard/page/style.css");
