//! The statements of a job as text that can be stored, and planned again after the script has changed.
//!
//! Options can hold secrets, so a definition has none, and no comments. Whoever plans it again supplies the options.
//!
//! These structs are a stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Job;
use crate::plan::Table;
use crate::secrets::is_secret;
use crate::settings::{ORDER, RUNTIME_MODE};

/// A statement that has changed the catalog.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Declaration {
    /// The text on each side of its options.
    Table {
        name: String,
        before: Arc<str>,
        after: Arc<str>,
    },
    Other(Arc<str>),
}

/// An INSERT or SELECT.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryText {
    /// Empty for the query of a CREATE TABLE, which is part of its declaration.
    pub(crate) text: Arc<str>,
    /// How many declarations come before it.
    pub(crate) declared: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Those that can change results.
    pub settings: Vec<(String, String)>,
    declarations: Vec<Declaration>,
    /// Each after its [table's name](crate::Output::table_name).
    queries: Vec<(String, QueryText)>,
}

impl Job {
    pub fn definition(&self) -> Definition {
        let settings = self.settings.iter().filter(|(key, _)| Definition::holds_setting(key));
        let mut queries: Vec<_> =
            self.outputs.iter().map(|output| (output.table_name().to_owned(), output.text.clone())).collect();
        queries.sort_by_key(|(_, query)| query.declared);
        Definition {
            settings: settings.map(|(key, setting)| (key.to_owned(), setting.value.clone())).collect(),
            declarations: self.declarations[..queries.last().map_or(0, |(_, last)| last.declared)].to_vec(),
            queries,
        }
    }
}

impl Definition {
    pub fn holds_setting(key: &str) -> bool {
        let is_of_sql = key.starts_with("table.") || key.starts_with("floodmark.sql.");
        (is_of_sql || key == ORDER || key == RUNTIME_MODE) && !is_secret(key)
    }

    /// A script with the queries that write these tables. `present` gives the table that has a name now, for its options.
    pub fn script<'a>(&self, tables: &[String], present: impl Fn(&str) -> Option<&'a Table>) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let declare = |declaration: &Declaration| match declaration {
            Declaration::Other(text) => format!("{text};\n"),
            Declaration::Table { name, before, after } => {
                let options = present(name).into_iter().flat_map(|table| &table.options);
                let options: Vec<_> =
                    options.map(|(key, value)| quoted(key) + " = " + &quoted(value)).collect();
                format!("{before} WITH ({}) {after};\n", options.join(", "))
            }
        };
        let (mut script, mut declared) = (String::new(), 0);
        for (_, query) in self.queries.iter().filter(|(table, _)| tables.contains(table)) {
            script.extend(self.declarations.iter().take(query.declared).skip(declared).map(declare));
            script.extend([&query.text, ";\n"]);
            declared = query.declared;
        }
        script
    }
}
