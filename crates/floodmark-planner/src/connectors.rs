//! What plans need to know about a table's connector and format. Their options are checked elsewhere.

use crate::plan::Table;

impl Table {
    pub(crate) fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub(crate) fn connector(&self) -> &str {
        self.option("connector").unwrap_or_default()
    }

    pub(crate) fn is_upsert(&self) -> bool {
        self.connector() == "upsert-kafka"
    }

    pub(crate) fn has_change_format(&self) -> bool {
        self.option("format").or(self.option("value.format")) == Some("debezium-json")
    }

    pub(crate) fn takes_only_inserts(&self) -> bool {
        matches!(self.connector(), "filesystem" | "kafka" | "socket") && !self.has_change_format()
    }

    /// Whether reading it is known to go on until the job is stopped.
    pub(crate) fn is_endless(&self) -> bool {
        match self.connector() {
            "filesystem" => self.option("source.monitor-interval").is_some(),
            "kafka" | "upsert-kafka" => {
                self.option("scan.bounded.mode").is_none_or(|mode| mode == "unbounded")
            }
            "datagen" => {
                self.option("number-of-rows").is_none()
                    && !self.options.values().any(|value| value == "sequence")
            }
            "socket" => true,
            _ => self.dropped_from.as_ref().is_some_and(|table| table.is_endless()),
        }
    }

    /// Whether what is written to one can be read from the other.
    pub(crate) fn shares_storage_with(&self, other: &Self) -> bool {
        fn path(table: &Table) -> Option<&std::path::Path> {
            table
                .option("path")
                .map(|path| path.trim_start_matches("file://").trim_start_matches("./").as_ref())
        }
        match (path(self), path(other)) {
            (Some(a), Some(b)) => a.starts_with(b) || b.starts_with(a),
            _ => self.option("topic").is_some_and(|topic| other.option("topic") == Some(topic)),
        }
    }
}
