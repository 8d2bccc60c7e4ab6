//! Catalogs that another system keeps. A table is declared from one when a statement first names it.

use floodmark_base::Result;

use crate::plan::Table;

/// Each method may wait for a server.
pub trait ExternalCatalog: Send + Sync {
    fn default_database(&self) -> &str;

    fn databases(&self) -> Result<Vec<String>>;

    fn names(&self, database: &str) -> Result<Vec<String>>;

    /// A table with only its columns, its primary key and its options.
    fn table(&self, database: &str, name: &str) -> Result<Option<Table>>;
}
