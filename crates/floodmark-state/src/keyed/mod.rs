//! Keyed state in memory.
//!
//! A [`KeyTable`] gives each encoded key a *slot*: a small number that stays the key's until it is removed. Everything
//! else is indexed by slot, so an operator hashes a key once per row, and can keep each part of its state in a column.
//! A [`StateTable`] is one that also knows what has to be saved. [`Timers`] and [`Lifetimes`] refer to slots too, and
//! [`KeyedState`] puts the three together for operators that keep one value per key.

mod slot_set;
mod small_set;
mod state_table;
mod table;
mod time_to_live;
mod timers;
mod values;

pub use slot_set::SlotSet;
pub use small_set::{SmallSet, tree_bytes};
pub use state_table::StateTable;
pub use table::{KeyTable, LOOKAHEAD, Slots, SmallBytes, compare, is_same};
pub use time_to_live::Lifetimes;
pub use timers::{Fired, Timers};
pub use values::{KeyValue, KeyedState, State, read_stored};
