//! What a table of changes needs before other operators can read it.
//!
//! Every operator takes a row back by its values: a sum subtracts them, and a join looks for them. Debezium gives
//! them in `before`, but by default PostgreSQL tells it only the key of a deleted row, and nothing of an updated one.
//!
//! - With a primary key, the scan remembers each key's row and [`complete`]s the changes from it.
//! - Without one the old row cannot be found, so the scan can only [`check`] that nothing is missing. And where a key has
//!   moved to another partition, its retraction can come before its row: [`retraction_order`] mends that.

pub mod check;
pub mod complete;
mod key_history;
pub mod retraction_order;
