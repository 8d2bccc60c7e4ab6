//! Expressions as plans and errors show them. Checkpoints name state by this text, so it must not change.

use std::fmt;

use crate::text::show_value;
use crate::{DataType, Expr, ExprKind};

impl Expr {
    /// The expression in a form close to SQL. `column_name` gives the name of each column index.
    pub fn show(&self, column_name: &dyn Fn(usize) -> String) -> String {
        let (name, arguments) = match &self.kind {
            ExprKind::Column(index) => return column_name(*index),
            ExprKind::Literal(value) => return show_value(value, &self.data_type),
            ExprKind::Call(function, arguments) => (function.name(), arguments),
        };
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.show(column_name)).collect();
        show_call(name, &arguments, &self.data_type)
    }
}

pub(crate) fn show_call(name: &str, arguments: &[String], result: &DataType) -> String {
    let infix = matches!(name, "AND" | "OR" | "LIKE") || !name.starts_with(char::is_alphabetic);
    match arguments {
        [value] if matches!(name, "CAST" | "TRY_CAST") => format!("{name}({value} AS {})", result.kind),
        [value] if name.starts_with("IS ") => format!("({value} {name})"),
        [left, right] if infix || name.starts_with("IS ") => format!("({left} {name} {right})"),
        _ => format!("{name}({})", arguments.join(", ")),
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show(&|index| format!("${index}")))
    }
}
