//! Tests against real PostgreSQL and MySQL servers. `scripts/test-servers` runs them.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod capture;
mod crashes;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../cli/killing.rs"]
mod killing;
mod reading;
mod server;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../cli/support.rs"]
mod support;
mod types;
mod writing;

/// Runs each function, which takes a [`server::Kind`], as two tests.
macro_rules! on_both_servers {
    ($($name:ident),* $(,)?) => {
        mod postgres {
            $(#[test] fn $name() { super::$name(crate::server::Kind::Postgres) })*
        }
        mod mysql {
            $(#[test] fn $name() { super::$name(crate::server::Kind::Mysql) })*
        }
    };
}
use on_both_servers;
