//! A table as its server describes it.

use std::fmt;

use floodmark_base::options::closest;
use floodmark_base::{Result, error};
use floodmark_expr::DataType;
use serde::{Deserialize, Serialize};

use super::address::Dialect;

/// For MySQL, `schema` is the database. An empty one stands for the connection's own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct TableName {
    pub(super) schema: String,
    pub(super) name: String,
}

impl TableName {
    pub(super) fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }

    /// `table` or `schema.table`, each part with or without quotes.
    pub(super) fn parse(text: &str) -> Self {
        let (mut parts, mut quote) = (vec![String::new()], None);
        for character in text.chars() {
            match character {
                '"' | '`' if quote.is_none() => quote = Some(character),
                _ if quote == Some(character) => quote = None,
                '.' if quote.is_none() && parts.len() == 1 => parts.push(String::new()),
                _ => parts.last_mut().into_iter().for_each(|part| part.push(character)),
            }
        }
        Self { name: parts.pop().unwrap_or_default(), schema: parts.pop().unwrap_or_default() }
    }

    pub(super) fn quoted(&self, dialect: Dialect) -> String {
        let name = dialect.quote(&self.name);
        if self.schema.is_empty() { name } else { format!("{}.{name}", dialect.quote(&self.schema)) }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.schema.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}.{}", self.schema, self.name)
        }
    }
}

/// What a column's text means. Checkpoints hold these, so variants are only ever added at the end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Boolean,
    Integer,
    /// MySQL's BIT of so many bytes, as a number.
    Bits(u8),
    /// With its scale, if it has a fixed one.
    Decimal(Option<u8>),
    Float,
    Double,
    Text,
    Enum,
    Set,
    Json,
    Bytes,
    /// Bytes as `\x` and hexadecimal digits.
    Hex,
    Date,
    /// These three have their digits of a second.
    Time(u8),
    Timestamp(u8),
    /// A point in time, in UTC.
    Instant(u8),
    Array(Box<Kind>),
    /// Text with rules of its own, such as a UUID.
    Other,
}

impl Kind {
    /// Whether a column that changes between the two keeps its values.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self == other
            || [self, other].iter().all(|kind| matches!(kind, Self::Text | Self::Enum | Self::Other))
    }
}

#[derive(Debug, Clone)]
pub(super) struct ServerColumn {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// The type to declare it with.
    pub(super) data_type: DataType,
    /// The SQL before and after a text that make it compare as the column's values do.
    pub(super) cast: [String; 2],
    pub(super) is_generated: bool,
    /// PostgreSQL's, which a later column of the same name does not have.
    pub(super) number: Option<i16>,
}

impl ServerColumn {
    pub(super) fn cast(&self, text: &str) -> String {
        format!("{}{text}{}", self.cast[0], self.cast[1])
    }
}

#[derive(Debug, Clone)]
pub(super) struct ServerTable {
    pub(super) name: TableName,
    pub(super) columns: Vec<ServerColumn>,
    /// Empty if it has no primary key.
    pub(super) key: Vec<usize>,
}

/// The place of a name, in another case if need be.
pub(super) fn find_name<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names
        .clone()
        .position(|name| name == wanted)
        .or_else(|| names.clone().position(|name| name.eq_ignore_ascii_case(wanted)))
}

impl ServerTable {
    pub(super) fn column(&self, name: &str) -> Result<usize> {
        let names = self.columns.iter().map(|column| column.name.as_str());
        find_name(name, names.clone()).ok_or_else(|| {
            let hint = closest(name, names)
                .map_or("remove it from CREATE TABLE, or add it to the table".to_owned(), |meant| {
                    format!("did you mean `{meant}`?")
                });
            error!(Invalid, "the database's table {} has no column `{name}`; {hint}", self.name)
        })
    }

    pub(super) fn columns<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<usize>> {
        names.into_iter().map(|name| self.column(name)).collect()
    }

    /// Takes the key that the script declares, if it has none of its own, as a view has not.
    pub(super) fn or_keyed_by(mut self, declared: &[String]) -> Result<Self> {
        if self.key.is_empty() {
            self.key = self.columns(declared)?;
        }
        Ok(self)
    }

    pub(super) fn kinds(&self, columns: &[usize]) -> Vec<Kind> {
        columns.iter().map(|&column| self.columns[column].kind.clone()).collect()
    }

    pub(super) fn names(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|&column| self.columns[column].name.clone()).collect()
    }

    /// The columns' quoted names, with commas between them.
    pub(super) fn list(&self, columns: &[usize], dialect: Dialect) -> String {
        columns.iter().map(|&column| dialect.quote(&self.columns[column].name)).collect::<Vec<_>>().join(", ")
    }
}
