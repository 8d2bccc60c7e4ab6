//! A query on one table, with its values kept apart from its text.

use super::address::Dialect;
use super::cells::{Cells, Key};
use super::connection::{Attempt, Connection};
use super::schema::{Kind, ServerColumn, ServerTable};

#[derive(Clone)]
pub(super) enum Condition {
    /// Compares the columns, as a row, with the values.
    Compare(Vec<usize>, &'static str, Key),
    /// The columns are one of these rows, of which there is at least one.
    In(Vec<usize>, Cells),
    /// A column, and `IS NULL` or its opposite.
    Test(usize, &'static str),
    /// `AND` or `OR` of at least one.
    Join(&'static str, Vec<Condition>),
}

pub(super) struct Select<'a> {
    pub(super) table: &'a ServerTable,
    pub(super) columns: Vec<usize>,
    pub(super) conditions: Vec<Condition>,
    pub(super) is_in_key_order: bool,
    /// Whether it must give just what the log gives.
    pub(super) is_like_log: bool,
}

/// Takes the values of a statement, and gives the SQL that stands for them.
pub(super) trait Parameters {
    fn value(&mut self, column: &ServerColumn, text: &[u8]) -> String;

    /// What follows `IN`, without its parentheses.
    fn rows(&mut self, columns: &[&ServerColumn], rows: &Cells) -> String;
}

impl<'a> Select<'a> {
    pub(super) fn new(table: &'a ServerTable, columns: &[usize]) -> Self {
        Self {
            table,
            columns: columns.to_vec(),
            conditions: Vec::new(),
            is_in_key_order: false,
            is_like_log: false,
        }
    }

    pub(super) fn with(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    pub(super) fn all(&self, connection: &mut dyn Connection) -> Attempt<Cells> {
        connection.select(self, &mut |_| Ok(()))
    }

    /// Reads the rows after a key, in order of the key, whose columns it adds. `take` gets each batch with its last key,
    /// and the final one, which may be empty, with none.
    pub(super) fn in_batches(
        mut self,
        connection: &mut dyn Connection,
        after: Option<&Key>,
        batch_bytes: &dyn Fn() -> usize,
        take: &mut dyn FnMut(Cells, Option<Key>) -> Attempt<()>,
    ) -> Attempt<()> {
        let (key, width) = (&self.table.key, self.columns.len());
        self.columns.extend(key);
        self.is_in_key_order = !key.is_empty();
        self.conditions.extend(after.map(|last| Condition::Compare(key.clone(), ">", last.clone())));
        let rest = connection.select(&self, &mut |cells| {
            if cells.size_bytes() < batch_bytes() {
                return Ok(());
            }
            let last = cells.key(cells.len() - 1, width);
            take(cells.take(), Some(last))
        })?;
        take(rest, None)
    }

    pub(super) fn sql(&self, dialect: Dialect, parameters: &mut dyn Parameters) -> String {
        let table = self.table;
        let list = if self.columns.is_empty() { "1".to_owned() } else { table.list(&self.columns, dialect) };
        let mut sql = format!("SELECT {list} FROM {}", table.name.quoted(dialect));
        for (index, condition) in self.conditions.iter().enumerate() {
            sql += if index == 0 { " WHERE " } else { " AND " };
            sql += &condition.sql(table, dialect, parameters);
        }
        if self.is_in_key_order {
            // MySQL sorts these by their numbers, but compares their text.
            let order = |&column: &usize| match (table.list(&[column], dialect), &table.columns[column].kind)
            {
                (name, Kind::Enum | Kind::Set) if dialect == Dialect::Mysql => format!("CONCAT({name})"),
                (name, _) => name,
            };
            sql += &format!(" ORDER BY {}", table.key.iter().map(order).collect::<Vec<_>>().join(", "));
        }
        sql
    }
}

impl Condition {
    pub(super) fn sql(
        &self,
        table: &ServerTable,
        dialect: Dialect,
        parameters: &mut dyn Parameters,
    ) -> String {
        match self {
            Self::Compare(columns, operator, values) => {
                let values: Vec<_> = columns
                    .iter()
                    .zip(values)
                    .map(|(&column, text)| parameters.value(&table.columns[column], text))
                    .collect();
                format!("({}) {operator} ({})", table.list(columns, dialect), values.join(", "))
            }
            Self::In(columns, rows) => {
                let described: Vec<_> = columns.iter().map(|&column| &table.columns[column]).collect();
                format!("({}) IN ({})", table.list(columns, dialect), parameters.rows(&described, rows))
            }
            Self::Test(column, test) => format!("{} {test}", table.list(&[*column], dialect)),
            Self::Join(word, parts) => {
                let parts: Vec<_> = parts.iter().map(|part| part.sql(table, dialect, parameters)).collect();
                format!("({})", parts.join(&format!(" {word} ")))
            }
        }
    }
}
