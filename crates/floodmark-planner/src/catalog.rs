//! The tables and views that a script has declared so far.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use floodmark_expr::DataType;

use crate::plan::{Column, ColumnSource, DROPPED_COLUMNS, Table, TableColumn};
use crate::problems::{Problems, Result, invalid};
use crate::rel::Rel;
use crate::syntax::ast::{Header, Name, Path};

const CATALOG: &str = "default_catalog";
const DEFAULT_DATABASE: &str = "default_database";

#[derive(Clone)]
pub(crate) enum Object {
    Table(Arc<Table>),
    View(Rc<Rel>),
    /// Its declaration has problems. Those are reported once, not again at every use.
    Broken,
}

pub(crate) struct Catalog {
    /// By full name, and whether the object is temporary. A temporary one hides the other.
    objects: BTreeMap<(String, bool), Object>,
    databases: BTreeSet<String>,
    current_database: String,
}

impl Catalog {
    pub(crate) fn new(tables: &[Arc<Table>]) -> Self {
        Self {
            objects: tables
                .iter()
                .map(|table| ((table.name.clone(), false), Object::Table(table.clone())))
                .collect(),
            databases: [DEFAULT_DATABASE.to_owned()].into(),
            current_database: DEFAULT_DATABASE.to_owned(),
        }
    }

    /// `table` in the default database, and `database.table` in any other.
    pub(crate) fn full_name(&self, path: &Path) -> Result<String> {
        let database = self.database_of(path)?;
        let name = &path.last.text;
        Ok(if database == DEFAULT_DATABASE { name.clone() } else { format!("{database}.{name}") })
    }

    pub(crate) fn database_of(&self, path: &Path) -> Result<&String> {
        match path.qualifiers.split_last() {
            Some((database, catalog)) => self.database(catalog, database),
            None => Ok(&self.current_database),
        }
    }

    fn database(&self, catalog: &[Name], name: &Name) -> Result<&String> {
        catalog.iter().try_for_each(check_catalog)?;
        self.databases.get(&name.text).ok_or_else(|| {
            invalid(name.span, format!("there is no database `{}`", name.text)).suggest(
                &name.text,
                "databases",
                self.databases(),
            )
        })
    }

    pub(crate) fn databases(&self) -> impl Iterator<Item = &str> {
        self.databases.iter().map(String::as_str)
    }

    pub(crate) fn current_database(&self) -> &str {
        &self.current_database
    }

    pub(crate) fn create_database(&mut self, path: &Path, if_not_exists: bool) -> Result<()> {
        path.qualifiers.iter().try_for_each(check_catalog)?;
        if self.databases.insert(path.last.text.clone()) || if_not_exists {
            return Ok(());
        }
        Err(invalid(path.span(), format!("the database `{}` exists already", path.last.text)))
    }

    pub(crate) fn use_database(&mut self, path: &Path) -> Result<()> {
        self.current_database = self.database(&path.qualifiers, &path.last)?.clone();
        Ok(())
    }

    /// The names of the tables and views, in order.
    pub(crate) fn names(&self, only_views: bool) -> BTreeSet<&str> {
        let listed =
            self.objects.iter().filter(|(_, object)| !only_views || matches!(object, Object::View(_)));
        listed.map(|((name, _), _)| name.as_str()).collect()
    }

    fn key(&self, name: &str) -> Option<(String, bool)> {
        [true, false]
            .map(|temporary| (name.to_owned(), temporary))
            .into_iter()
            .find(|key| self.objects.contains_key(key))
    }

    /// `others` are further names to suggest.
    pub(crate) fn get<'a>(&'a self, path: &Path, others: impl Iterator<Item = &'a str>) -> Result<Object> {
        let name = self.full_name(path)?;
        let find = |name: &str| self.objects.get(&self.key(name)?);
        match (find(&name), name.strip_suffix("$dropped").and_then(find)) {
            (Some(Object::Broken), _) | (None, Some(Object::Broken)) => Err(Problems::default()),
            (Some(object), _) => Ok(object.clone()),
            (None, Some(Object::Table(table))) => Ok(Object::Table(Arc::new(dropped_table(table)))),
            (None, Some(Object::View(_))) => {
                Err(invalid(path.span(), "a view has no dropped rows of its own")
                    .help("add $dropped to the name of the table that it reads"))
            }
            (None, None) => Err(invalid(path.span(), format!("there is no table or view `{name}`"))
                .help("declare it with CREATE TABLE before this statement")
                .suggest(&name, "tables and views", self.names(false).into_iter().chain(others))),
        }
    }

    /// A declared table, where a view will not do. `purpose` completes "a view cannot be ...".
    pub(crate) fn table(&self, path: &Path, purpose: &str) -> Result<Arc<Table>> {
        match self.get(path, std::iter::empty())? {
            Object::Table(table) if table.dropped_from.is_none() => Ok(table),
            _ => Err(invalid(
                path.span(),
                format!("`{}` is a view, which cannot be {purpose}", path.last.text),
            )),
        }
    }

    /// Whether the statement with this header has anything to do.
    pub(crate) fn admits(&self, header: &Header, view: bool) -> Result<bool> {
        let name = self.full_name(&header.name)?;
        match self.objects.get(&(name.clone(), header.temporary)) {
            None | Some(Object::Broken) => Ok(true),
            Some(object) if header.replace && matches!(object, Object::View(_)) != view => {
                let (old, new) = if view { ("table", "view") } else { ("view", "table") };
                Err(invalid(header.name.span(), format!("`{name}` is a {old}, which a {new} cannot replace"))
                    .help("choose another name, or DROP it first"))
            }
            Some(_) if header.replace || header.if_not_exists => Ok(header.replace),
            Some(_) => Err(invalid(header.name.span(), format!("`{name}` exists already"))
                .help("choose another name, or DROP it first")),
        }
    }

    pub(crate) fn insert(&mut self, header: &Header, object: Object) -> Result<()> {
        self.objects.insert((self.full_name(&header.name)?, header.temporary), object);
        Ok(())
    }

    pub(crate) fn replace(&mut self, table: Arc<Table>) {
        if let Some(key) = self.key(&table.name) {
            self.objects.insert(key, Object::Table(table));
        }
    }

    pub(crate) fn mark_broken(&mut self, path: &Path) {
        if let Ok(name) = self.full_name(path) {
            self.objects.entry((name, false)).or_insert(Object::Broken);
        }
    }

    pub(crate) fn remove(&mut self, path: &Path, view: bool, temporary: bool, if_exists: bool) -> Result<()> {
        let name = self.full_name(path)?;
        let Some(key) = self.key(&name) else {
            return if if_exists { Ok(()) } else { self.get(path, std::iter::empty()).map(drop) };
        };
        let is_view = matches!(self.objects[&key], Object::View(_));
        if (is_view, key.1) == (view, temporary) || matches!(self.objects[&key], Object::Broken) {
            self.objects.remove(&key);
        } else if !if_exists {
            let kind = format!(
                "{}{}",
                if key.1 { "TEMPORARY " } else { "" },
                if is_view { "VIEW" } else { "TABLE" }
            );
            return Err(
                invalid(path.span(), format!("`{name}` is a {kind}")).help(format!("use DROP {kind}"))
            );
        }
        Ok(())
    }
}

pub(crate) fn check_catalog(name: &Name) -> Result<()> {
    if name.text == CATALOG {
        return Ok(());
    }
    Err(invalid(name.span, format!("there is no catalog `{}`", name.text))
        .help(format!("the only one is {CATALOG}")))
}

/// `t$dropped`. Every column is nullable, since a malformed record has no values.
fn dropped_table(table: &Arc<Table>) -> Table {
    const STRING: DataType = DataType::STRING;
    let own =
        table.columns.iter().map(|own| (own.column.name.as_str(), own.column.data_type.with_nullable(true)));
    let types = [STRING, STRING, DataType::timestamp_ltz(3), STRING, DataType::BIGINT, DataType::BYTES];
    let columns = own.chain(DROPPED_COLUMNS.into_iter().zip(types)).map(|(name, data_type)| TableColumn {
        column: Column { name: name.to_owned(), data_type, time_attribute: None },
        source: ColumnSource::Physical,
    });
    Table {
        name: format!("{}$dropped", table.name),
        declaration_index: table.declaration_index,
        columns: columns.collect(),
        dropped_from: Some(table.clone()),
        span: table.span,
        ..Table::default()
    }
}
