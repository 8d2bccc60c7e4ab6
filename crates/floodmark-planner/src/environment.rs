//! What a script can use without declaring it.

use std::sync::Arc;

use floodmark_expr::{DataType, Session};

use crate::plan::Table;

/// The surroundings of a script.
#[derive(Clone, Default)]
pub struct Environment {
    /// Settings that win over the script's SET statements.
    pub overrides: Vec<(String, String)>,
    /// Tables that exist before the first statement. Their declaration indexes count from 0.
    pub tables: Vec<Arc<Table>>,
    pub aggregate_functions: Vec<AggregateSignature>,
    /// The scalar functions written in Rust, and the time zone until the script sets one.
    pub session: Session,
    /// The statements are only looked at, so none waits for another.
    pub runs_nothing: bool,
}

/// An aggregate function written in Rust. Plans call it by its name in upper case.
#[derive(Debug, Clone, PartialEq)]
pub struct AggregateSignature {
    pub name: String,
    pub argument_types: Vec<DataType>,
    pub result_type: DataType,
}
